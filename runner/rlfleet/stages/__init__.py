"""The kinds of stage. Each plans tasks, which the engine runs."""
