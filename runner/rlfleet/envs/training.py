"""A cohort's training environments: seeded resets, episode statistics and exact resume."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from rlfleet.envs.simulator import EnvFault, Simulator
from rlfleet.errors import MemberFault
from rlfleet.seeding import derive
from rlfleet.state import Array, Composite, Parts, State, nested, under

log = logging.getLogger(__name__)


class Transition(NamedTuple):
    """One step of every environment. Shapes begin with [members, envs]."""

    outcomes: Array
    """The observations that the actions led to, even where the episode then ended."""
    rewards: Array
    terminated: Array
    truncated: Array
    observations: Array
    """What to act on next: `outcomes`, but the start of a new episode where one ended."""
    active: Array | None = None
    """In a team, whether the agent took part in this step. Elsewhere None."""


def episode_seeds(streams: Array, episodes: Array) -> Array:
    """Seeds for numbered episodes of 63-bit `streams`, mixed by SplitMix64's finaliser.

    They lie in [2³⁰, 2³¹): small enough for any environment, and clear of evaluation seeds.
    """
    mixed = streams.astype(np.uint64) + episodes.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return (mixed >> np.uint64(34)).astype(np.int64) + 2**30


class EpisodeTally(Composite):
    """Returns and lengths of the episodes that ended since they were last taken."""

    def __init__(self, members: int, envs: int) -> None:
        self._open = np.zeros((members, envs, 2))  # return and length so far
        self._ended = np.zeros((members, 3))  # sum of returns, sum of lengths, episodes

    def add(self, rewards: Array, ended: Array) -> None:
        """Counts one step of [members, envs]."""
        self._open[..., 0] += rewards
        self._open[..., 1] += 1
        if ended.any():
            self._ended[:, :2] += (self._open * ended[..., None]).sum(axis=1)
            self._ended[:, 2] += ended.sum(axis=1)
            self._open[ended] = 0

    def add_whole(self, returns: Array, lengths: Array) -> None:
        """Counts whole episodes, each array [members, episodes]."""
        self._ended += np.stack([returns, lengths, np.ones_like(returns)], axis=2).sum(axis=1)

    def abandon(self, member: int, envs: Array) -> None:
        self._open[member, envs] = 0

    def take(self, member: int) -> dict[str, float]:
        returns, lengths, count = self._ended[member].tolist()
        self._ended[member] = 0
        means = {"return": returns / count, "episode_length": lengths / count} if count else {}
        return means | {"episodes": count}

    def parts(self) -> Parts:
        return {"open": self._open, "ended": self._ended}


class TrainingEnvs(Composite):
    """`n_envs` environments for each member, in a simulator with that many slots in all."""

    def __init__(self, simulator: Simulator, seeds: Sequence[int], n_envs: int) -> None:
        self.simulator, self.spaces = simulator, simulator.spaces
        self.tally = EpisodeTally(len(seeds), n_envs)
        self._slots = np.arange(len(seeds) * n_envs).reshape(len(seeds), n_envs)
        self._streams = np.array(
            [[derive(seed, "episodes", env) for env in range(n_envs)] for seed in seeds]
        )
        self._episodes = np.zeros_like(self._slots)
        first = self._start_episodes(np.ones(self._slots.shape, bool))
        self.observations = first.reshape(*self._slots.shape, -1)  # [members, envs, size]

    def step(self, actions: Array) -> Transition:
        """Takes flat `actions` [members, envs, action size]."""
        shape = self._slots.shape
        with self._blaming_members():
            step = self.simulator.step(self._slots.ravel(), actions.reshape(self._slots.size, -1))
        outcomes, rewards = step.observations.reshape(*shape, -1), step.rewards.reshape(shape)
        terminated, truncated = step.terminated.reshape(shape), step.truncated.reshape(shape)
        ended = terminated | truncated
        self.tally.add(rewards, ended)
        self.observations = outcomes
        if ended.any():
            self.observations = outcomes.copy()
            self.observations[ended] = self._start_episodes(ended)
        return Transition(outcomes, rewards, terminated, truncated, self.observations)

    def _start_episodes(self, where: Array) -> Array:
        seeds = episode_seeds(self._streams[where], self._episodes[where])
        self._episodes[where] += 1
        with self._blaming_members():
            return self.simulator.reset(self._slots[where], seeds.tolist())

    @contextmanager
    def _blaming_members(self) -> Iterator[None]:
        try:
            yield
        except EnvFault as fault:
            raise MemberFault(str(fault), fault.slot // self._slots.shape[1]) from fault

    def parts(self) -> Parts:
        return {"tally": self.tally, "episodes": self._episodes, "observations": self.observations}

    def save(self, member: int) -> State:
        return super().save(member) | nested("simulator", self.simulator.save(self._slots[member]))

    def load(self, member: int, state: State) -> None:
        super().load(member, state)
        strayed = np.zeros(self._slots.shape, bool)
        strayed[member] = ~self.simulator.restore(self._slots[member], under("simulator", state))
        if strayed.any():
            log.warning(
                "The environment is not deterministic: its saved episodes played out differently. "
                "Training goes on from fresh episodes, so the result is not an unbroken run's."
            )
            self.tally.abandon(member, strayed[member])
            self.observations[strayed] = self._start_episodes(strayed)

    def close(self) -> None:
        self.simulator.close()
