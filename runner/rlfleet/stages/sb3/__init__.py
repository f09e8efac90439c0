"""Importing agents that Stable-Baselines3 saved. It need not be installed."""
