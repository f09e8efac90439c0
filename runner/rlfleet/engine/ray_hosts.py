"""A cohort's environment workers as Ray actors, on whichever nodes have room."""

import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rlfleet.envs.hosts import CLOSING_SECONDS, HostLost, Resident
from rlfleet.spec.code import activate


def reserve(env_workers: int, cluster_cpus: int, gpu_share: float) -> Any:
    """Room for a cohort and its workers, granted all at once so that cohorts cannot deadlock.

    Each process gets a CPU, or an equal share of one where the cluster has too few.
    """
    per_cpu = -(-(1 + env_workers) // cluster_cpus)
    worker = {"CPU": (10_000 // per_cpu) / 10_000}
    learner = worker | ({"GPU": gpu_share} if gpu_share else {})
    return ray.util.placement_group([learner, *[worker] * env_workers])


def placed(reservation: Any, bundle: int) -> Any:
    return PlacementGroupSchedulingStrategy(reservation, bundle)


class RayResident(Resident):
    def __init__(self, code: Mapping[str, bytes], variables: Mapping[str, str]) -> None:
        os.environ.update(variables)
        activate(code)
        super().__init__()


class RayHost:
    def __init__(
        self, code: Mapping[str, bytes], variables: Mapping[str, str], number: int
    ) -> None:
        reservation = ray.util.get_current_placement_group()
        # The reservation holds its CPU already.
        options = {"num_cpus": 0, "scheduling_strategy": placed(reservation, 1 + number)}
        self._actor: Any = ray.remote(RayResident).options(**options).remote(code, variables)
        self._reply: Any = None

    def send(self, request: bytes) -> None:
        self._reply = self._actor.answer.remote(request)

    def receive(self) -> bytes:
        try:
            reply: bytes = ray.get(self._reply)
        except ray.exceptions.RayError as error:
            raise HostLost from error
        return reply

    def close(self) -> None:
        with suppress(ray.exceptions.RayError):
            ray.get(self._actor.close.remote(), timeout=CLOSING_SECONDS)
        ray.kill(self._actor)
