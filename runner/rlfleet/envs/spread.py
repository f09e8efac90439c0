"""One simulator whose slots are spread over several processes."""

import functools
import itertools
import operator
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rlfleet.envs.hosts import Host, Reply, start_host
from rlfleet.envs.make import make_simulator
from rlfleet.envs.simulator import EnvFault, Simulator, Step
from rlfleet.envs.spec import EnvSpec
from rlfleet.errors import RlfleetError
from rlfleet.state import Array, State

Calls = Mapping[int, tuple[Any, ...]]
"""By host: a function of its simulator, and the function's further arguments."""


class Spread(Simulator):
    """Behaves and saves exactly as one simulator does. Each host holds a range of the slots."""

    def __init__(self, env: EnvSpec, slots: int, metrics: Sequence[str], workers: int) -> None:
        workers = min(workers, slots)
        self._edges = [host * slots // workers for host in range(workers + 1)]
        self.ranges = [slice(*ends) for ends in itertools.pairwise(self._edges)]
        self._hosts: list[Host] = []
        self._turn = threading.Lock()  # members are saved from several threads
        make = functools.partial(make_simulator, env, metrics=metrics)
        try:
            self._hosts.extend(map(start_host.get(), range(workers)))
            calls = {host: (make, own.stop - own.start) for host, own in enumerate(self.ranges)}
            self.spaces = self._call(calls)[0]
        except BaseException:
            self.close()
            raise

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        calls = {host: _ask("reset", own, seeds[rows]) for host, own, rows in self._route(slots)}
        return np.concatenate(self._call(calls))

    def step(self, slots: Array, actions: Array) -> Step:
        calls = {host: _ask("step", own, actions[rows]) for host, own, rows in self._route(slots)}
        return joined(self._call(calls))  # type: ignore[no-any-return]

    def save(self, slots: Array) -> State:
        calls = {host: _ask("save", own) for host, own, _ in self._route(slots)}
        return joined(self._call(calls))  # type: ignore[no-any-return]

    def restore(self, slots: Array, state: State) -> Array:
        calls = {host: (_restore, own, state, rows) for host, own, rows in self._route(slots)}
        return np.concatenate(self._call(calls))

    def begin(self, calls: Calls) -> Callable[[], list[Any]]:
        """Sets hosts to work, and returns a function that waits for their results."""
        for host, call in calls.items():
            self._hosts[host].send(pickle.dumps(call))
        return functools.partial(self._results, list(calls))

    def close(self) -> None:
        closing = [threading.Thread(target=host.close) for host in self._hosts]
        for thread in closing:
            thread.start()
        for thread in closing:
            thread.join()
        self._hosts = []

    def _route(self, slots: Array) -> Iterator[tuple[int, Array, slice]]:
        """For each host concerned: its own numbers for its slots, and their rows in `slots`."""
        cuts = np.searchsorted(slots, self._edges).tolist()
        for host, (start, stop) in enumerate(itertools.pairwise(cuts)):
            if start < stop:
                yield host, slots[start:stop] - self._edges[host], slice(start, stop)

    def _call(self, calls: Calls) -> list[Any]:
        with self._turn:
            return self.begin(calls)()

    def _results(self, hosts: list[int]) -> list[Any]:
        replies: list[Reply] = [pickle.loads(self._hosts[host].receive()) for host in hosts]
        for host, (_, error, slot) in zip(hosts, replies, strict=True):
            if error is not None and slot is not None:
                raise EnvFault(error, self._edges[host] + slot)
            if error is not None:
                raise RlfleetError(error)
        return [reply.result for reply in replies]


def _ask(method: str, *arguments: Any) -> tuple[Any, ...]:
    return (operator.methodcaller(method, *arguments),)


def _restore(simulator: Simulator, slots: Array, state: State, rows: slice) -> Array:
    return simulator.restore(slots, simulator.part_of(state, rows))


def joined(parts: Sequence[Any]) -> Any:
    """Concatenates like arrays, or the arrays within like mappings and named tuples."""
    first = parts[0]
    if isinstance(first, Mapping):
        return {name: joined([part[name] for part in parts]) for name in first}
    if isinstance(first, tuple):
        return type(first)(*map(joined, zip(*parts, strict=True)))
    return np.concatenate(parts)
