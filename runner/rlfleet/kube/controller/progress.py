"""How far a job has come, by its heartbeat in the store."""

import logging
import time

from rlfleet.errors import InputError, StoreError
from rlfleet.kube.jobs import Job
from rlfleet.kube.profile import StoreProfile
from rlfleet.store import Store
from rlfleet.store.records import Heartbeat, Progress

log = logging.getLogger(__name__)

_REST_SECONDS = 60


class Heartbeats:
    def __init__(self, store: StoreProfile) -> None:
        self._url = store.configured() if store.is_bucket else None
        self._store: Store | None = None
        self._resting_until = 0.0

    def latest(self, experiment: str, job: Job) -> Heartbeat | None:
        """None if there is none yet. A store that is down must not hold up the controller."""
        if self._url is None or time.monotonic() < self._resting_until:
            return None
        try:
            self._store = self._store or Store.open(self._url)
            heartbeat = self._store.experiments.open(experiment).heartbeat()
        except InputError:  # the job has not published its experiment yet
            return None
        except StoreError as error:
            log.warning("Progress is not known. %s", error)
            self._resting_until = time.monotonic() + _REST_SECONDS
            return None
        return heartbeat if job.wrote(heartbeat) else None


def summary(heartbeat: Heartbeat) -> str | None:
    """Such as `ppo (1/3) 42%`: the current stage, its place, and the share of it that is done."""
    stages = list(enumerate(heartbeat.stages.items(), start=1))
    for place, (name, tasks) in reversed(stages):
        if tasks:
            share = sum(map(_share_done, tasks.values())) / len(tasks)
            return f"{name} ({place}/{len(stages)}) {int(100 * share)}%"
    return None


def _share_done(task: Progress) -> float:
    if task.state in ("done", "stopped", "failed"):
        return 1
    return min(1, task.step / task.steps) if task.steps else 0
