"""The controller, which turns Experiments into RayJobs. It runs as `python -m` of this package."""
