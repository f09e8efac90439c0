"""Running one program on one piece of work, in a process of its own."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import yaml

HERE = Path(__file__).parent
HEADLINE = yaml.safe_load((HERE / "speed.yaml").read_text())["spec"]["stages"][0]["train"]


class Program(NamedTuple):
    title: str
    module: str
    batches_seeds: bool = False
    on_gpu: bool = False


PROGRAMS = {
    "rlfleet": Program("rlfleet", "rlfleet", batches_seeds=True),
    "rlfleet-cuda": Program("rlfleet, on the GPU", "rlfleet", batches_seeds=True, on_gpu=True),
    "sb3": Program("Stable-Baselines3", "stable_baselines3"),
    "sbx": Program("SBX", "sbx"),
    "rejax": Program("Rejax", "rejax", batches_seeds=True),
    "rllib": Program("RLlib", "ray.rllib.algorithms"),
}


def interpreter(program: str, peers: Path | None) -> str | None:
    """That of the program's own environment, or this one if it has the program."""
    if peers and (own := peers / program / "bin" / "python").exists():
        return str(own.absolute())
    if PROGRAMS[program].on_gpu and not shutil.which("nvidia-smi"):
        return None
    # Ray comes with RLlib's code, but not with what that needs.
    if program != "rllib" and importlib.util.find_spec(PROGRAMS[program].module):
        return sys.executable
    return None


class Usage(NamedTuple):
    output: str
    wall_seconds: float
    cpu_seconds: float
    peak_bytes: int


def execute(arguments: list, cpus: list[int], on_gpu: bool = False) -> Usage:
    """Runs a command that may use only `cpus`. Thread pools size themselves by those."""
    device = {"RLFLEET_DEVICE": "cuda"} if on_gpu else {"CUDA_VISIBLE_DEVICES": ""}
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("w+") as log:
        began = time.monotonic()
        process = subprocess.Popen(
            list(map(str, arguments)),
            cwd=folder,
            env=os.environ | device,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            preexec_fn=lambda: os.sched_setaffinity(0, cpus),
        )
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        wall_seconds, process.returncode = time.monotonic() - began, status
        if status:
            log.seek(0)
            raise SystemExit(f"{log.read()[-3000:]}\nThis failed: {process.args}")
    return Usage(output, wall_seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)


def first_cpus(count: int) -> list[int]:
    available = sorted(os.sched_getaffinity(0))
    if len(available) < count:
        raise SystemExit(f"This needs {count} CPUs.")
    return available[:count]


def measure(program: str, python: str, work: dict, cpus: int = 1) -> dict:
    script = HERE.absolute() / "programs" / f"with_{program.removesuffix('-cuda')}.py"
    usage = execute([python, script, json.dumps(work)], first_cpus(cpus), PROGRAMS[program].on_gpu)
    answer = json.loads(next(x for x in usage.output.splitlines()[::-1] if x.startswith('{"steps')))
    return {
        "program": program,
        "version": answer["version"],
        "steps": work["steps"],
        "seeds": work["seeds"] if PROGRAMS[program].batches_seeds else 1,
        "speed": round(answer["steps"] / answer["seconds"], 1),
        "start_up": round(usage.cpu_seconds - answer["seconds"], 2),
        "wall": round(usage.wall_seconds, 2),
        "peak_mb": round(usage.peak_bytes / 1e6),
        "return": round(answer["return"], 1),
    }
