"""Performing cohorts as Ray tasks."""

import itertools
import logging
import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from rlfleet import timeouts
from rlfleet.engine.pool import Batch, Listener, Pool
from rlfleet.engine.worker import Ending
from rlfleet.errors import RlfleetError
from rlfleet.store import Store

log = logging.getLogger(__name__)

_COHORTS_PER_GPU = 4
_ASSUMED_GPU_MEMORY = 16 << 30  # while no GPU is there to be asked
_ASKING_SECONDS = 180
_POLL_SECONDS = 0.25


class _Started(NamedTuple):
    batch: Batch
    sender: int
    reservation: Any
    """The placement group of a cohort that has environment workers."""


class RayPool(Pool):
    """Uses the Ray that this process has joined, the one in RAY_ADDRESS, or else a private one."""

    def __init__(self, store: Store, code: Mapping[str, bytes], workers: int | None) -> None:
        self._limit, self._cleanup = workers, ExitStack()
        variables = {each.variable: str(each.seconds()) for each in timeouts.ALL}
        if not ("ray" in sys.modules and sys.modules["ray"].is_initialized()):
            variables |= self._connect()
        import ray

        from rlfleet.engine import ray_worker

        self._ray: Any = ray
        self._job = ray.put(ray_worker.Job(store.url, dict(code), variables))
        self._perform = ray.remote(max_retries=0, max_calls=0)(ray_worker.perform_cohort)
        # A process that has used CUDA keeps that GPU, whichever one its next task is given.
        self._perform_on_gpu = ray.remote(max_retries=0, max_calls=1)(
            ray_worker.perform_cohort_once
        )
        self._mailbox = ray_worker.new_mailbox()
        self._cleanup.callback(lambda: ray.kill(self._mailbox))
        self._running: dict[Any, _Started] = {}
        self._senders = itertools.count()
        self._gpu_memory: int | None = None

    def _connect(self) -> dict[str, str]:
        """Returns the variables that workers should set."""
        address = os.environ.get("RAY_ADDRESS", "local")
        if address in ("", "local"):
            from rlfleet.engine.embedded import embedded_ray

            self._cleanup.enter_context(embedded_ray(self._limit))
            return {"HOME": os.path.expanduser("~")}  # noqa: PTH111
        import ray

        try:
            ray.init(address=address, logging_level=logging.ERROR)
        except Exception as error:
            raise RlfleetError(f"Cannot join the Ray cluster at {address}: {error}") from error
        self._cleanup.callback(ray.shutdown)
        return {}

    def _resources(self) -> tuple[int, int]:
        """CPUs and GPUs. A rendered job states what its cluster has once every worker is up."""
        present = self._ray.cluster_resources()
        cpus, gpus = (
            int(max(present.get(name, 0), float(os.environ.get(f"RLFLEET_CLUSTER_{name}S") or 0)))
            for name in ("CPU", "GPU")
        )
        return max(1, min(cpus, self._limit or cpus)), gpus

    def _cohorts_per_gpu(self) -> int:
        cpus, gpus = self._resources()
        return min(_COHORTS_PER_GPU, max(1, cpus // gpus)) if gpus else 0

    def capacity(self, uses_gpu: bool) -> tuple[int, int]:
        cpus, gpus = self._resources()
        if not (uses_gpu and gpus):
            return cpus, 0
        sharing = self._cohorts_per_gpu()
        if self._gpu_memory is None:
            self._gpu_memory = self._smallest_gpu()
        return min(cpus, gpus * sharing), self._gpu_memory // sharing

    def _smallest_gpu(self) -> int:
        """The memory that goes with a GPU on any node: its own, or its part of the host's."""
        from rlfleet.engine import ray_worker

        ray, on_node = (
            self._ray,
            self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy,
        )
        ask = ray.remote(num_cpus=0, num_gpus=0.001, max_calls=1)(ray_worker.gpu_memory)
        nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
        questions = [
            ask.options(scheduling_strategy=on_node(node["NodeID"], soft=False)).remote()
            for node in nodes
        ]
        ready, late = ray.wait(questions, num_returns=len(questions), timeout=_ASKING_SECONDS)
        answers: list[int] = []
        for question in ready:
            with suppress(ray.exceptions.RayError):
                answers.append(ray.get(question))
        for question in late:
            ray.cancel(question, force=True)
        if 0 in answers:
            log.warning("Torch cannot use the GPUs of a worker, which will train on its CPUs.")
        hosts = [node["Resources"] for node in nodes if "memory" in node["Resources"]]
        on_host = [int(each["memory"] / each["GPU"]) for each in hosts]
        return min([*(answers or [_ASSUMED_GPU_MEMORY]), *on_host])

    def start(self, batch: Batch) -> None:
        sharing = self._cohorts_per_gpu() if batch.tasks[0].uses_gpu else 0
        # As bytes, since a worker can unpickle a user's classes only once it has their code.
        tasks = self._ray.cloudpickle.dumps(list(batch.tasks))
        share = (10_000 // sharing) / 10_000 if sharing else 0
        options: dict[str, Any] = {"num_cpus": 1, "num_gpus": share, "name": "rlfleet cohort"}
        reservation, sender = None, next(self._senders)
        if helpers := batch.tasks[0].env_workers:
            from rlfleet.engine.ray_hosts import placed, reserve

            reservation = reserve(helpers, self._resources()[0], share)
            options |= {"num_cpus": 0, "scheduling_strategy": placed(reservation, 0)}
        call = (self._perform_on_gpu if sharing else self._perform).options(**options)
        reference = call.remote(self._job, tasks, self._mailbox, sender, bool(sharing))
        self._running[reference] = _Started(batch, sender, reservation)

    def wait(self, listener: Listener) -> list[tuple[Batch, Ending]]:
        ready, _ = self._ray.wait(list(self._running), timeout=_POLL_SECONDS)
        batches = {each.sender: each.batch for each in self._running.values()}
        try:
            mail = self._ray.get(self._mailbox.collect.remote(), timeout=_POLL_SECONDS * 40)
        except self._ray.exceptions.RayError:
            mail = {}  # it is restarting; workers will report again
        for sender, progress in mail.items():
            if sender in batches:
                listener(batches[sender], progress)
        return [(self._release(reference), self._ending(reference)) for reference in ready]

    def _release(self, reference: Any) -> Batch:
        batch, _, reservation = self._running.pop(reference)
        if reservation is not None:
            self._ray.util.remove_placement_group(reservation)
        return batch

    def _ending(self, reference: Any) -> Ending:
        try:
            ending: Ending = self._ray.get(reference)
        except self._ray.exceptions.OutOfMemoryError:
            return Ending("lost", "Its worker ran out of memory.")
        except self._ray.exceptions.WorkerCrashedError:
            return Ending("lost", "Its worker process died: it crashed, or was killed.")
        except self._ray.exceptions.RayError as error:
            return Ending("lost", f"Its worker was lost: {str(error).strip().splitlines()[-1]}")
        return ending

    def abandon(self, batch: Batch) -> None:
        for reference in [key for key, each in self._running.items() if each.batch is batch]:
            self._ray.cancel(reference, force=True)
            self._release(reference)

    def ask_to_stop(self) -> None:
        self._mailbox.ask_to_stop.remote()

    def close(self) -> None:
        with self._cleanup:
            for started in list(self._running.values()):
                self.abandon(started.batch)
