"""Runs the tasks of an experiment: packing, workers, retries and progress."""
