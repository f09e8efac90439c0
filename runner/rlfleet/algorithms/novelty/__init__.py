"""Populations of PPO agents that seek to differ from one another."""
