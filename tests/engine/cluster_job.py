"""Runs `rlfleet ARGUMENTS...` on a head without CPUs and two nodes that each claim a GPU."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from rlfleet.engine.embedded import private_environment

with tempfile.TemporaryDirectory() as home:
    os.environ |= private_environment(Path(home))
    from ray.cluster_utils import Cluster

    small = {"object_store_memory": 100 << 20}
    cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False, **small})
    try:
        for _ in range(2):
            cluster.add_node(num_cpus=1, num_gpus=1, **small)
        command = [sys.executable, "-m", "rlfleet", *sys.argv[1:]]
        status = subprocess.call(command, env=os.environ | {"RAY_ADDRESS": cluster.address})
    finally:
        cluster.shutdown()
sys.exit(status)
