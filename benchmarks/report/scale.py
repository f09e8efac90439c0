"""How long reading a study of 1,000 runs takes on MinIO.

    python -m benchmarks.report.scale

The results are invented, but have the size of real ones: 500 rows of 15 scalars for each run.
Each command is a new process, so its times include starting Python.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.support.invented import beat, invent, label, publish
from tests.support.minio import Minio

SCALARS = ["return", "episodes", *(f"scalar_{index}" for index in range(11))]
LIMITS = {"status": 3, "results": 3, "report": 30}


def measure(title: str, *words: object) -> bool:
    def processor_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began, used = time.monotonic(), processor_seconds()
    subprocess.run(
        [sys.executable, "-m", "rlfleet", *map(str, words)], check=True, stdout=subprocess.DEVNULL
    )
    wall, cpu, limit = time.monotonic() - began, processor_seconds() - used, LIMITS[str(words[0])]
    print(f"{title:<26}{wall:6.1f} s{cpu:6.1f} CPU-s   limit {limit} s", flush=True)
    return wall <= limit


def main() -> None:
    random = np.random.default_rng(0)
    runs = [
        (label(seed, env=env, learning_rate=rate / 1e4), rate + 10 * random.normal())
        for env in ("First-v0", "Second-v0")
        for rate in range(1, 51)
        for seed in range(10)
    ]
    labels = [each for each, _ in runs]
    progress = {"state": "running", "step": 500, "steps_per_second": 9.5, "recent_return": 1.5}
    with tempfile.TemporaryDirectory() as folder, Minio(Path(folder, "minio")) as minio:
        os.environ |= minio.environment | {"RLFLEET_STORE": (store := minio.new_store())}
        ended = invent(store, runs, points=500, scalars=SCALARS)
        beat(ended, {each["run"]: {"state": "done", "step": 1000} for each in labels}, "done")
        # The same runs under a stage that has not ended, so that it has no table yet.
        beat(publish(store, labels, "live"), {each["run"]: progress for each in labels})
        met = [
            measure("status, during the job", "status", "live"),
            measure("status, afterwards", "status", "study"),
            measure("results, during the stage", "results", "live", "agents"),
            measure("results, afterwards", "results", "study", "agents"),
            measure("report", "report", "study", "--output", Path(folder, "report")),
        ]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
