"""What runs inside Ray's processes."""

import functools
import logging
import os
import pickle
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from rlfleet.engine.ray_hosts import RayHost
from rlfleet.engine.signals import StopRequest
from rlfleet.engine.worker import Ending, perform
from rlfleet.envs.hosts import start_host
from rlfleet.spec.code import activate
from rlfleet.stages.tasks import Task
from rlfleet.store import Store
from rlfleet.store.records import Progress


@dataclass(frozen=True)
class Job:
    store_url: str
    code: dict[str, bytes]
    variables: dict[str, str]


class Mailbox:
    """Carries progress to the driver, and its request to stop back."""

    def __init__(self) -> None:
        self._mail: dict[int, dict[str, Progress]] = {}
        self._stopping = False

    def post(self, sender: int, progress: Mapping[str, Progress]) -> bool:
        self._mail.setdefault(sender, {}).update(progress)
        return self._stopping

    def collect(self) -> dict[int, dict[str, Progress]]:
        mail, self._mail = self._mail, {}
        return mail

    def ask_to_stop(self) -> None:
        self._stopping = True


def new_mailbox() -> Any:
    beside_the_driver = NodeAffinitySchedulingStrategy(
        ray.get_runtime_context().get_node_id(), True
    )
    options = {"num_cpus": 0, "max_restarts": -1, "scheduling_strategy": beside_the_driver}
    return ray.remote(Mailbox).options(**options).remote()


class _MailLine:
    """Never waits for the mailbox: it reads each answer when it next has something to send."""

    def __init__(self, mailbox: Any, sender: int, signalled: StopRequest) -> None:
        self._mailbox, self._sender, self._signalled = mailbox, sender, signalled
        self._answers: list[Any] = []
        self._asked_to_stop = False

    @property
    def stopping(self) -> bool:
        return self._asked_to_stop or bool(self._signalled)

    def send(self, progress: Mapping[str, Progress]) -> None:
        if self._answers:
            ready, self._answers = ray.wait(
                self._answers, num_returns=len(self._answers), timeout=0
            )
            with suppress(ray.exceptions.RayError):
                self._asked_to_stop |= any(ray.get(answer) for answer in ready)
        self._answers.append(self._mailbox.post.remote(self._sender, progress))


def perform_cohort(
    job: Job, pickled_tasks: bytes, mailbox: Any, sender: int, on_gpu: bool
) -> Ending:
    def load() -> tuple[Store, Sequence[Task]]:
        logging.basicConfig(format="%(message)s")
        start_host.set(functools.partial(RayHost, job.code, job.variables))
        os.environ.update(job.variables)
        activate(job.code)
        return _store(job.store_url), pickle.loads(pickled_tasks)

    signalled = StopRequest()
    with signalled.listening(signal.SIGTERM):
        return perform(load, _MailLine(mailbox, sender, signalled), on_gpu)


def perform_cohort_once(*arguments: Any) -> Ending:
    """The same under another name, since Ray keeps one `max_calls` for each function."""
    return perform_cohort(*arguments)


_store = functools.cache(Store.reopen)


def gpu_memory() -> int:
    """In bytes, of the GPU that this task was given. 0 if torch cannot use it."""
    import torch

    return torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else 0
