"""Where cohorts are performed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from rlfleet.engine.signals import StopRequest
from rlfleet.engine.worker import Ending, perform
from rlfleet.stages.tasks import Task
from rlfleet.store import Store
from rlfleet.store.records import Progress


@dataclass(eq=False)
class Batch:
    """A cohort of tasks, and its history of trouble."""

    tasks: Sequence[Task]
    strikes: int = 0
    saved_steps: int = 0
    """How far its resume points had got at the last strike."""


Listener = Callable[[Batch, Mapping[str, Progress]], None]


class Pool(ABC):
    @abstractmethod
    def capacity(self, uses_gpu: bool) -> tuple[int, int]:
        """How many cohorts can run at once, and the GPU memory of each in bytes."""

    @abstractmethod
    def start(self, batch: Batch) -> None: ...

    @abstractmethod
    def wait(self, listener: Listener) -> list[tuple[Batch, Ending]]:
        """Passes on what workers report for a moment, and returns the batches that have ended."""

    def abandon(self, batch: Batch) -> None:  # noqa: B027
        """Ends a batch by force."""

    def ask_to_stop(self) -> None:  # noqa: B027
        """Has every batch save and end."""

    def close(self) -> None:  # noqa: B027
        """Leaves no process behind."""


class InProcess(Pool):
    """Works in the calling thread, where a debugger can follow."""

    def __init__(self, store: Store, stop: StopRequest) -> None:
        self._store, self._stop = store, stop
        self._started: list[Batch] = []

    def capacity(self, uses_gpu: bool) -> tuple[int, int]:
        import torch

        has_gpu = uses_gpu and torch.cuda.is_available()
        return 1, torch.cuda.get_device_properties(0).total_memory if has_gpu else 0

    def start(self, batch: Batch) -> None:
        self._started.append(batch)

    def wait(self, listener: Listener) -> list[tuple[Batch, Ending]]:
        batch = self._started.pop(0)
        line = _DirectLine(self._stop, lambda progress: listener(batch, progress))
        return [(batch, perform(lambda: (self._store, batch.tasks), line, batch.tasks[0].uses_gpu))]


@dataclass
class _DirectLine:
    stop: StopRequest
    receive: Callable[[Mapping[str, Progress]], None]

    @property
    def stopping(self) -> bool:
        return bool(self.stop)

    def send(self, progress: Mapping[str, Progress]) -> None:
        self.receive(progress)
