"""The progress display of a running job."""

import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from rlfleet.engine.pulse import Watcher
from rlfleet.settings import Json
from rlfleet.store.records import Heartbeat

_LINE_SECONDS = 10


@contextmanager
def progress_display() -> Iterator[Watcher]:
    printed = time.monotonic()

    def show(heartbeat: Heartbeat, labels: Mapping[str, Json]) -> None:
        nonlocal printed
        if heartbeat.state == "running" and time.monotonic() - printed < _LINE_SECONDS:
            return
        printed = time.monotonic()
        for stage, tasks in heartbeat.stages.items():
            ended = sum(task.state not in ("waiting", "running") for task in tasks.values())
            steps = sum(task.step for task in tasks.values())
            print(f"{stage}: {ended}/{len(tasks)} tasks, {steps:,} steps", file=sys.stderr)

    yield show
