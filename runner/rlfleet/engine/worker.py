"""Performing one cohort of tasks, in whichever process."""

import functools
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

from rlfleet.engine.allocator import keep_freed_memory
from rlfleet.engine.provenance import library_versions, processor
from rlfleet.errors import DamagedError, MemberFault, StoreError, describe
from rlfleet.settings import Json
from rlfleet.stages.tasks import Interrupted, Result, Task
from rlfleet.store import Store
from rlfleet.store.records import Progress, Record
from rlfleet.store.tasks import Attempt

if TYPE_CHECKING:
    import torch

_REPORT_SECONDS = 0.5


@dataclass(frozen=True)
class Ending:
    """How a cohort ended. It holds no tensor, so a driver without a GPU can read it."""

    kind: Literal["finished", "interrupted", "failed", "store failed", "lost"]
    cause: str = ""
    traceback: str = ""
    culprit: str | None = None
    """The id of the one task that is to blame."""
    concluded: Mapping[str, Record] = field(default_factory=dict)


class Line(Protocol):
    """A worker's connection to the driver."""

    @property
    def stopping(self) -> bool: ...

    def send(self, progress: Mapping[str, Progress]) -> None: ...


def progress_of(record: Record) -> Progress:
    return Progress(
        state=record.status,
        step=record.step,
        recent_return=record.recent_return,
        elapsed=record.elapsed,
        cause=record.cause,
    )


class Bench:
    """The `Workbench` of one cohort."""

    def __init__(self, store: Store, line: Line, *, on_gpu: bool) -> None:
        self.store, self._line, self._on_gpu = store, line, on_gpu
        self.concluded: dict[str, Record] = {}
        self._attempts: dict[str, Attempt] = {}
        self._unsent: dict[str, Progress] = {}
        self._sending = threading.Lock()
        self._began = self._sent = time.monotonic()

    @functools.cached_property
    def device(self) -> "torch.device":
        import torch

        return torch.device("cuda" if self._on_gpu and torch.cuda.is_available() else "cpu")

    @property
    def stopping(self) -> bool:
        return self._line.stopping

    @functools.cached_property
    def provenance(self) -> Json:
        import torch

        gpu = torch.cuda.get_device_name() if self.device.type == "cuda" else None
        return {"versions": library_versions(), "cpu": processor(), "gpu": gpu}

    def report(self, progress: Mapping[str, Progress] | None = None) -> None:
        if progress is None and time.monotonic() - self._sent < _REPORT_SECONDS:
            return
        with self._sending:
            self._unsent |= progress or {}
            if time.monotonic() - self._sent >= _REPORT_SECONDS / 2:
                self._line.send(self._unsent)
                self._unsent, self._sent = {}, time.monotonic()

    def attempt(self, task: Task) -> Attempt:
        if task.id not in self._attempts:
            self._attempts[task.id] = self.store.tasks.attempt(task.id)
        return self._attempts[task.id]

    def finish(self, task: Task, result: Result) -> None:
        attempt = self.attempt(task)
        for name, data in result.files.items():
            attempt.write(name, data)
        record = Record(
            task=task.id,
            status="done",
            elapsed=time.monotonic() - self._began,
            rows=tuple(result.rows),
            agents=tuple(result.agents),
            files=attempt.written,
            provenance=self.provenance,
        )
        self.conclude(record)

    def conclude(self, record: Record) -> None:
        self.store.tasks.conclude(record)
        # As a later reader will find it, with lists for tuples and null for NaN.
        self.concluded[record.task] = Record.decode(record.encode(), record.task)
        self.report({record.task: progress_of(record)})


def perform(load: Callable[[], tuple[Store, Sequence[Task]]], line: Line, on_gpu: bool) -> Ending:
    """Never raises for a fault of the work: it says what happened instead."""
    tasks: Sequence[Task] = ()
    concluded: dict[str, Record] = {}
    line.send({})
    keep_freed_memory()
    try:
        store, tasks = load()
        bench = Bench(store, line, on_gpu=on_gpu)
        concluded = bench.concluded
        with _one_thread():
            type(tasks[0]).perform(tasks, bench)
    except Interrupted:
        return Ending("interrupted", concluded=concluded)
    except (Exception, SystemExit) as error:
        if isinstance(error, StoreError) and not isinstance(error, DamagedError):
            return Ending("store failed", str(error), concluded=concluded)
        culprit = tasks[error.member].id if isinstance(error, MemberFault) else None
        advice = " See `rlfleet repair`." if isinstance(error, DamagedError) else ""
        cause = describe(error) + advice
        return Ending("failed", cause, traceback.format_exc(), culprit, concluded)
    return Ending("finished", concluded=concluded)


@contextmanager
def _one_thread() -> Iterator[None]:
    """A worker is allotted one CPU. More threads would also change the order of sums."""
    import threadpoolctl
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpoolctl.threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(before)
