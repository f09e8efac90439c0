"""Policy search by importance sampling: cautious (POIS) and optimistic (OPTIMIST)."""
