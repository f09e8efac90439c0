"""Monte Carlo spread beside a plain Python cascade, and the memory of a million edges."""

import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import networkx
import numpy as np

from rlfleet.stages.influence.graph import Graph
from rlfleet.stages.influence.spread import Cascades

SOURCES, P, SIMULATIONS = [0, 1, 2, 3, 4], 0.1, 3000
LARGE_SPEC = """
apiVersion: rlfleet.dev/v1
kind: Experiment
metadata: {name: large}
spec:
  stages:
    - name: sources
      influence: {graph: {edges: edges.txt}, methods: [degree_discount, celf]}
"""


def plain_cascade(graph):
    active, frontier = set(SOURCES), SOURCES
    while frontier:
        reached = []
        for node in frontier:
            for neighbour in graph.neighbors(node):
                if neighbour not in active and random.random() < P:
                    active.add(neighbour)
                    reached.append(neighbour)
        frontier = reached
    return len(active)


def timed(estimate):
    began = time.process_time()
    return estimate(), time.process_time() - began


def compare():
    graph = networkx.barabasi_albert_graph(1000, 3, seed=0)
    cascades = Cascades(Graph.of(range(1000), np.array(graph.edges), None, False), P)
    cascades.sizes(SOURCES, 1, 0)
    ratios = []
    for key in range(5):
        plain, slow = timed(
            lambda: statistics.fmean(plain_cascade(graph) for _ in range(SIMULATIONS))
        )
        ours, fast = timed(lambda key=key: cascades.sizes(SOURCES, SIMULATIONS, key).mean())
        ratios.append(slow / fast)
    print(f"spread {ours:.1f} against {plain:.1f}; {statistics.median(ratios):.1f} times as fast")


def million_edges():
    with tempfile.TemporaryDirectory() as folder:
        ends = np.random.default_rng(0).integers(200_000, size=(1_000_000, 2))
        np.savetxt(Path(folder, "edges.txt"), ends, "%d")
        Path(folder, "spec.yaml").write_text(LARGE_SPEC)
        command = [sys.executable, "-m", "rlfleet", "run", "spec.yaml", "--workers", "0"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds = used.ru_utime + used.ru_stime
    print(f"a million edges: {used.ru_maxrss / 2**20:.2f} GiB at most, {seconds:.0f} CPU-seconds")


if __name__ == "__main__":
    compare()
    million_edges()
