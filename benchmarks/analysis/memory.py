"""Peak memory of a small and a large surface, and of a small and a large gallery.

Each runs in a process of its own, with the driver and the worker in one, over stored agents.
"""

import argparse
import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor

import rlfleet

PARAMS = {"n_envs": 8, "n_steps": 128, "batch_size": 256}
TRAIN = {"env": "CartPole-v1", "algorithm": "ppo", "steps": 8192, "params": PARAMS}


def gallery(agents, steps):
    children = {"agents": "agent", "children": agents - 1, "std": 0.3, "episodes": 1}
    films = {"agents": "children", "max_steps": steps, "clips": ["clip"]}
    return [{"name": "children", "mutate": children}, {"name": "films", "gallery": films}]


def surface(side):
    return [{"name": "plane", "surface": {"agents": "agent", "grid_size": side}}]


def measure(store, stages):
    spec = {"apiVersion": "rlfleet.dev/v1", "kind": "Experiment", "metadata": {"name": "memory"}}
    spec["spec"] = {"stages": [{"name": "agent", "train": TRAIN}, *stages]}
    outcome = rlfleet.run(spec, store, workers=0, report=False)
    assert not outcome.failures, outcome.failures
    own, ffmpeg = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    seconds = sum(each.ru_utime + each.ru_stime for each in (own, ffmpeg))
    return f"peak {own.ru_maxrss >> 10} MiB, {seconds:.0f} CPU-seconds"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=500, help="to film of each agent, at most")
    parser.add_argument("--store", help="by default, a temporary folder")
    options = parser.parse_args()
    cases = {
        "training alone": [],
        "31 × 31 surface": surface(31),
        "101 × 101 surface": surface(101),
        "gallery of 10": gallery(10, options.steps),
        "gallery of 300": gallery(300, options.steps),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, stages in cases.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                figures = process.submit(measure, options.store or folder, stages).result()
            print(f"{name}: {figures}", flush=True)


if __name__ == "__main__":
    main()
