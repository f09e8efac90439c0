"""Kueue's objects for one team."""

from tests.support.control_plane import resource

API = "kueue.x-k8s.io/v1beta2"
NODE_LABELS = {"kubernetes.io/os": "linux"}
TOLERATION = {"key": "flavor", "operator": "Exists", "effect": "NoSchedule"}


def add_queue(client, jobs):
    """The LocalQueue `team`, with room for so many jobs of three pods."""
    name = client.namespace
    quotas = {"pods": 3 * jobs, "cpu": 100, "memory": "100Gi"}
    flavor = {
        "name": name,
        "resources": [{"name": k, "nominalQuota": v} for k, v in quotas.items()],
    }
    queue = {
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": list(quotas), "flavors": [flavor]}],
    }
    nodes = {"nodeLabels": NODE_LABELS, "tolerations": [TOLERATION]}
    client.create(
        resource(API, "ResourceFlavor", name, spec=nodes),
        resource(API, "ClusterQueue", name, spec=queue),
        resource(API, "LocalQueue", "team", spec={"clusterQueue": name}),
    )
