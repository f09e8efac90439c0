"""Environments, stepped many at a time: adapters, and batched built-ins."""
