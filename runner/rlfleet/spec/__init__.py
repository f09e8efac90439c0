"""From an experiment file to a typed, checked `Experiment`."""
