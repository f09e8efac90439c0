"""Algorithms for several agents in one scene, and what they share."""
