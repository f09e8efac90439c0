"""Stages that study how agents move, after Peng's rl-interpretation."""
