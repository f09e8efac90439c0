"""Taking trained agents out of rlfleet."""
