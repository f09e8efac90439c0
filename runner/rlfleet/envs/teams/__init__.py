"""Environments in which several agents act at once."""
