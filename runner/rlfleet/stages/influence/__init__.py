"""Influence maximisation (Kempe, Kleinberg and Tardos, 2003). It needs the `graphs` extra."""
