"""Hindsight experience replay (Andrychowicz et al., 2017)."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rlfleet.algorithms.replay.buffer import Experience, ReplayBuffer
from rlfleet.algorithms.settings.off_policy import HindsightKwargs
from rlfleet.envs.catalogue import make_env
from rlfleet.envs.spaces import Space
from rlfleet.envs.spec import EnvSpec
from rlfleet.errors import MemberFault, describe
from rlfleet.seeding import Streams
from rlfleet.state import Array, Composite, Parts


class Hindsight(Composite):
    """Replays steps as if their goal had been one that their episode did achieve."""

    def __init__(
        self, env: EnvSpec, space: Space, settings: HindsightKwargs, streams: Streams
    ) -> None:
        self._env, self._settings, self._streams = make_env(env), settings, streams
        self._reward = self._env.get_wrapper_attr("compute_reward")
        self._terminated = None
        if self._env.has_wrapper_attr("compute_terminated"):
            self._terminated = self._env.get_wrapper_attr("compute_terminated")
        columns, start = {}, 0
        for name, part in space.parts:
            columns[name] = slice(start, start := start + part.size)
        self._achieved, self._desired = columns["achieved_goal"], columns["desired_goal"]
        self._goal = dict(space.parts)["achieved_goal"]

    def relabel(self, buffer: ReplayBuffer, places: Array, batch: Experience) -> None:
        """Gives new goals, in place, to the set share of `batch`, which came from `places`."""
        size, per_real_goal = places.shape[1], self._settings.n_sampled_goal
        count = size * per_real_goal // (per_real_goal + 1)
        if not count:
            return
        # Shuffled, since a prioritised draw is in order of place.
        chosen = np.arange(len(places))[:, None], self._streams.permutation(size)[:, :count]
        goals = buffer.take("outcomes", self._goal_places(buffer, places[chosen]))
        goals = goals[..., self._achieved]
        batch.observations[*chosen, self._desired] = batch.outcomes[*chosen, self._desired] = goals
        achieved = batch.outcomes[*chosen, self._achieved]
        for member, rows in enumerate(chosen[1]):
            pair = achieved[member], goals[member]
            rewards = self._ask(self._reward, member, *pair)
            if rewards.shape != (count,):
                raise MemberFault(
                    f"compute_reward should give one reward for each of {count} pairs of goals, "
                    f"but gave the shape {rewards.shape}. Reduce over the last axis only.",
                    member,
                )
            batch.rewards[member, rows] = rewards
            if self._terminated and (ended := self._ask(self._terminated, member, *pair)).ndim:
                batch.discounts[member, rows] = np.where(ended, 0, buffer.gamma[member])

    def _goal_places(self, buffer: ReplayBuffer, places: Array) -> Array:
        (rows, envs), (first, last) = buffer.locate(places), buffer.stretch(places)
        strategy = self._settings.goal_selection_strategy
        earliest = {"future": rows, "episode": first, "final": last}[strategy]
        shares = self._streams.draw(lambda random: random.random(places.shape[1]))
        return buffer.places(earliest + (shares * (last + 1 - earliest)).astype(np.int64), envs)

    def _ask(self, method: Callable[..., Any], member: int, achieved: Array, goals: Array) -> Array:
        dtype = np.int8 if self._goal.kind == "binary" else self._goal.dtype
        pair = [each.astype(dtype).reshape(-1, *self._goal.shape) for each in (achieved, goals)]
        try:
            return np.asarray(method(*pair, [{} for _ in goals]))
        except Exception as error:
            problem = f"The environment failed to judge a batch of goals: {describe(error)}"
            raise MemberFault(problem, member) from error

    def close(self) -> None:
        self._env.close()

    def parts(self) -> Parts:
        return {"streams": self._streams}
