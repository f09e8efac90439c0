"""Ray clusters of several nodes on one machine. Use them only under `sealed`."""

from contextlib import suppress


def add_node(cluster, **resources):
    """The first node is the head. Ray's own limit on starting is short, so this tries again."""
    options = {"wait": False, "object_store_memory": 100 << 20} | resources
    for _ in range(2):
        with suppress(Exception):
            return cluster.add_node(**options)
    return cluster.add_node(**options)
