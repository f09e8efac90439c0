"""Keeping the workers busy, and deciding what to do when a cohort fails."""

import logging
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from rlfleet.engine.packing import pack
from rlfleet.engine.pool import Batch, Pool
from rlfleet.engine.signals import StopRequest
from rlfleet.engine.worker import Ending, progress_of
from rlfleet.errors import RlfleetError, StoreError
from rlfleet.stages.tasks import Interrupted, Task
from rlfleet.store import Store
from rlfleet.store.records import Progress, Record
from rlfleet.timeouts import STALL_LIMIT, START_LIMIT, STOP_GRACE

log = logging.getLogger(__name__)

TRIES = {"failed": 3, "lost": 5}
"""Tries in a row that save no progress, after which a task fails. Machines vanish more often."""


class Scheduler:
    def __init__(
        self,
        pool: Pool,
        store: Store,
        stop: StopRequest,
        report: Callable[[Mapping[str, Progress]], None],
    ) -> None:
        self._pool, self._store, self._stop, self._report = pool, store, stop, report
        self._queue: deque[Batch] = deque()
        self._last_heard: dict[Batch, float | None] = {}  # None until a worker has taken it up
        self._last_activity = time.monotonic()
        self._records: dict[str, Record] = {}

    def perform(self, tasks: Sequence[Task]) -> dict[str, Record]:
        """Returns a result or a failure for every task."""
        uses_gpu = any(task.uses_gpu for task in tasks)
        self._queue.extend(map(Batch, pack(tasks, *self._pool.capacity(uses_gpu))))
        while self._queue or self._last_heard:
            if self._stop:
                self._wind_down()
                raise Interrupted
            while self._queue and len(self._last_heard) < self._pool.capacity(uses_gpu)[0]:
                self._start(self._queue.popleft())
            for batch, ending in self._pool.wait(self._heard):
                self._ended(batch, ending)
            self._check_silence()
        return self._records

    def _start(self, batch: Batch) -> None:
        self._last_heard[batch] = None
        self._pool.start(batch)

    def _heard(self, batch: Batch, progress: Mapping[str, Progress]) -> None:
        if self._last_heard[batch] is None:
            self._report({task.id: Progress(state="running") for task in batch.tasks})
        self._last_heard[batch] = self._last_activity = time.monotonic()
        self._report(progress)

    def _check_silence(self) -> None:
        now, limit = time.monotonic(), STALL_LIMIT.seconds()
        for batch, heard in list(self._last_heard.items()):
            if heard and now - heard > limit and batch.tasks[0].reports_progress:
                self._pool.abandon(batch)
                self._ended(batch, Ending("failed", f"It hung: no progress for {limit:g} seconds."))
        if any(self._last_heard.values()):
            self._last_activity = now
        elif self._last_heard and now - self._last_activity > START_LIMIT.seconds():
            raise RlfleetError(
                f"No worker has been free for {START_LIMIT.seconds():g} seconds. "
                "Check that the cluster's workers are up, and have the CPUs and GPUs asked for."
            )

    def _wind_down(self) -> None:
        log.warning("Stopping: saving what has been done.")
        self._pool.ask_to_stop()
        deadline = time.monotonic() + STOP_GRACE.seconds()
        while any(self._last_heard.values()) and time.monotonic() < deadline:
            for batch, ending in self._pool.wait(self._heard):
                del self._last_heard[batch]
                self._accept(ending.concluded)

    def _accept(self, records: Mapping[str, Record]) -> None:
        self._records |= records
        self._report({task: progress_of(record) for task, record in records.items()})

    def _ended(self, batch: Batch, ending: Ending) -> None:
        del self._last_heard[batch]
        self._last_activity = time.monotonic()
        self._accept(ending.concluded)
        if ending.kind == "store failed":
            raise StoreError(ending.cause)
        if ending.kind != "finished":  # the worker may have finished some without telling us
            self._accept(self._store.tasks.finished([task.id for task in self._left(batch)]))
        if not (left := self._left(batch)):
            return
        self._report({task.id: Progress(state="waiting") for task in left})
        if ending.kind == "interrupted":
            self._queue.appendleft(replace(batch, tasks=left))
        elif ending.kind == "finished":
            self._retry(left, batch, Ending("failed", "The stage left it without a result."))
        else:
            self._retry(left, batch, ending)

    def _left(self, batch: Batch) -> list[Task]:
        return [task for task in batch.tasks if task.id not in self._records]

    def _retry(self, tasks: list[Task], batch: Batch, ending: Ending) -> None:
        """Narrows a fault down to the tasks that cause it, so that they fail alone."""
        if innocent := [task for task in tasks if ending.culprit not in (None, task.id)]:
            self._queue.appendleft(Batch(innocent))
            tasks = [task for task in tasks if task.id == ending.culprit]
        saved = sum(self._store.tasks.resume_steps([task.resumes_as for task in tasks]).values())
        strikes = 1 if saved > batch.saved_steps else batch.strikes + 1
        if len(tasks) == 1 and strikes >= TRIES[ending.kind]:
            self._give_up(tasks[0], ending)
            return
        who = f"Task {tasks[0].id}" if len(tasks) == 1 else f"A cohort of {len(tasks)}"
        log.warning("%s will be tried again. %s", who, ending.cause)
        if len(tasks) > 1 and (ending.kind == "failed" or strikes > 1):
            half = len(tasks) // 2
            self._queue.extend(Batch(part, 1, saved) for part in (tasks[:half], tasks[half:]))
        elif tasks:
            self._queue.appendleft(Batch(tasks, strikes, saved))

    def _give_up(self, task: Task, ending: Ending) -> None:
        why = {"cause": ending.cause, "traceback": ending.traceback or None}
        record = task.failure(self._store).model_copy(update=why)
        self._store.tasks.conclude(record)
        self._accept({task.id: record})
