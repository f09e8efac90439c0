"""Running an experiment's stages in order."""

import functools
import signal
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from rlfleet.engine.context import BaseContext, distinct, take_snapshot
from rlfleet.engine.pool import InProcess, Pool
from rlfleet.engine.pulse import Pulse, Watcher
from rlfleet.engine.scheduler import Scheduler
from rlfleet.engine.signals import StopRequest, keeping_handlers
from rlfleet.engine.worker import progress_of
from rlfleet.errors import describe
from rlfleet.spec.experiment import Experiment, NamedStage
from rlfleet.stages.tasks import Interrupted, Task
from rlfleet.store import Store
from rlfleet.store.experiments import Entry, StoredExperiment
from rlfleet.store.records import Planned

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@dataclass(frozen=True)
class Failure:
    stage: str
    task: str
    cause: str


@dataclass(frozen=True)
class Outcome:
    """What a job did."""

    experiment: str
    """NAME@HASH."""
    store: str
    computed: int
    """Tasks that this job worked on."""
    reused: int
    """Tasks whose results were in the store already."""
    failures: tuple[Failure, ...]


class Stopped(KeyboardInterrupt):
    """A signal ended the job, after it had saved its work."""

    def __init__(self, signal_number: int) -> None:
        self.exit_status = 128 + signal_number


def run_experiment(
    experiment: Experiment, store: Store, workers: int | None = None, watcher: Watcher | None = None
) -> Outcome:
    snapshot = take_snapshot(experiment, store)
    for data in experiment.large_files:
        store.put_input(data)
    stored, stop = store.experiments.publish(snapshot), StopRequest()
    pulse = Pulse(stored, watcher)
    try:
        job = _Job(experiment, store, stored, pulse, stop, workers)
        with stop.listening(*_STOP_SIGNALS), closing(job):
            for stage in experiment.stages:
                job.run(stage)
    except (Interrupted, KeyboardInterrupt):
        pulse.end("interrupted", None)
        raise Stopped(stop.signal or signal.SIGINT) from None
    except Exception as error:
        pulse.end("failed", describe(error))
        raise
    failed = f"{len(job.failures)} of its tasks failed." if job.failures else None
    pulse.end("failed" if failed else "done", failed)
    return Outcome(snapshot.reference, store.url, job.computed, job.reused, tuple(job.failures))


class _Job(BaseContext):
    def __init__(
        self,
        experiment: Experiment,
        store: Store,
        stored: StoredExperiment,
        pulse: Pulse,
        stop: StopRequest,
        workers: int | None,
    ) -> None:
        super().__init__(experiment, store, stored.snapshot)
        self._code, self._stored, self._pulse = experiment.code, stored, pulse
        self._stop, self._workers = stop, workers
        self._pool: Pool | None = None
        self.computed = self.reused = 0
        self.failures: list[Failure] = []

    def run(self, stage: NamedStage) -> None:
        self._stage = stage
        self._resumes_as: dict[str, str] = {}
        rows = self.table_of(stage)
        self._stored.record_stage(stage.name, stage.kind, self._planned(), rows)

    def perform(self, tasks: Sequence[Task], *, replacing: Sequence[str] = ()) -> list[Entry]:
        name, unique = self._stage.name, distinct(tasks)
        report = functools.partial(self._pulse.update, name)
        self._pulse.add(name, unique, replacing)
        records = self.store.tasks.finished([task.id for task in unique])
        report({task: progress_of(record) for task, record in records.items()})
        waiting = [task for task in unique if task.id not in records]
        self.reused, self.computed = self.reused + len(records), self.computed + len(waiting)
        self._enter(name, [Entry(task.id, task.label, None) for task in tasks], replacing)
        self._resumes_as |= {t.id: t.resumes_as for t in unique if t.resumes_as != t.id}
        if waiting or not self._stored.has_ended(name):
            self._stored.record_stage(name, self._stage.kind, self._planned())
        if waiting:
            records |= Scheduler(self._started_pool(), self.store, self._stop, report).perform(
                waiting
            )
        entries = [Entry(task.id, task.label, records[task.id]) for task in tasks]
        self._enter(name, entries, list(records))
        self.failures += [
            Failure(name, task, record.cause or "")
            for task, record in records.items()
            if not record.succeeded
        ]
        return entries

    def _planned(self) -> list[Planned]:
        return [
            Planned(task=task, label=label, resumes_as=self._resumes_as.get(task))
            for task, label, _ in self._entries[self._stage.name]
        ]

    def _started_pool(self) -> Pool:
        """Started only when there is work, so that a finished spec costs next to nothing."""
        if self._pool is None and self._workers == 0:
            self._pool = InProcess(self.store, self._stop)
        elif self._pool is None:
            from rlfleet.engine.ray_pool import RayPool

            with keeping_handlers(*_STOP_SIGNALS):  # Ray installs its own
                self._pool = RayPool(self.store, self._code, self._workers)
        return self._pool

    def close(self) -> None:
        if self._pool:
            self._pool.close()
