"""Any Gymnasium environment as a `Simulator`."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from rlfleet.envs.simulator import EnvFault, Simulator, Step, check_finite
from rlfleet.envs.spaces import Space, Spaces
from rlfleet.errors import describe
from rlfleet.state import Array, State


@contextmanager
def blaming(slot: int, doing: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise EnvFault(f"The environment failed {doing}: {describe(error)}", slot) from error


class Adapter(Simulator):
    """A simulator's state cannot be saved in general, so an episode is saved as its seed and its
    actions, and restored by playing them again."""

    def __init__(
        self,
        make: Callable[[], Any],
        slots: int,
        metrics: Sequence[str] = (),
        *,
        fresh_each_episode: bool = False,
    ) -> None:
        self._make, self._metrics, self._fresh = make, metrics, fresh_each_episode
        self._envs = [make() for _ in range(slots)]
        first = self._envs[0]
        self.spaces = Spaces(Space.of(first.observation_space), Space.of(first.action_space))
        self.frames_per_second = first.metadata.get("render_fps") or self.frames_per_second
        self._seeds = np.full(slots, -1, np.int64)
        self._actions: list[list[Array]] = [[] for _ in range(slots)]
        observation = self.spaces.observation
        self._latest: Array = np.zeros((slots, observation.size), observation.flat_dtype)

    def reset(self, slots: Array, seeds: Sequence[int]) -> Array:
        for slot, seed in zip(slots.tolist(), seeds, strict=True):
            with blaming(slot, "in reset"):
                if self._fresh and self._seeds[slot] >= 0:
                    self._envs[slot].close()
                    self._envs[slot] = self._make()
                observation, _ = self._envs[slot].reset(seed=int(seed))
                self._latest[slot] = self.spaces.observation.flatten(observation)
            self._seeds[slot], self._actions[slot] = seed, []
        return check_finite(self._latest[slots], slots, "The environment returned an observation")

    def step(self, slots: Array, actions: Array) -> Step:
        # Some simulators hang or crash the process on NaN.
        actions = check_finite(actions.copy(), slots, "The policy diverged: it chose an action")
        rewards = np.empty(len(slots))
        terminated, truncated = np.empty((2, len(slots)), bool)
        metrics = {name: np.empty(len(slots)) for name in self._metrics}
        flatten, unflatten = self.spaces.observation.flatten, self.spaces.action.action
        for row, slot in enumerate(slots.tolist()):
            try:
                outcome = self._envs[slot].step(unflatten(actions[row]))
                observation, rewards[row], terminated[row], truncated[row], info = outcome
                self._latest[slot] = flatten(observation)
                for name, values in metrics.items():
                    values[row] = info.get(name, math.nan)
            except Exception:
                with blaming(slot, "in step"):
                    raise
            self._actions[slot].append(actions[row])
        check_finite(rewards, slots, "The environment returned a reward")
        observations = check_finite(
            self._latest[slots], slots, "The environment returned an observation"
        )
        return Step(observations, rewards, terminated, truncated, metrics)

    def save(self, slots: Array) -> State:
        taken = [action for slot in slots for action in self._actions[slot]]
        return {
            "seeds": self._seeds[slots],
            "lengths": np.array([len(self._actions[slot]) for slot in slots]),
            "actions": np.array(taken).reshape(len(taken), self.spaces.action.action_size),
            "observations": self._latest[slots],
        }

    def part_of(self, state: State, rows: slice) -> State:
        first, last = state["lengths"][: rows.start].sum(), state["lengths"][: rows.stop].sum()
        return super().part_of(state, rows) | {"actions": state["actions"][first:last]}

    def restore(self, slots: Array, state: State) -> Array:
        self.reset(slots, state["seeds"].tolist())
        exact = np.ones(len(slots), bool)
        for row, actions in enumerate(np.split(state["actions"], np.cumsum(state["lengths"])[:-1])):
            for action in actions:
                step = self.step(slots[row : row + 1], action[None])
                if step.terminated[0] or step.truncated[0]:
                    exact[row] = False
                    break
        return np.asarray(exact & (self._latest[slots] == state["observations"]).all(axis=1))

    def render(self, slot: int) -> Array:
        return picture_of(self._envs[slot], slot)

    def close(self) -> None:
        for env in self._envs:
            env.close()


def picture_of(env: Any, slot: int) -> Array:
    with blaming(slot, "to render"):
        frame = np.asarray(env.render())
        if frame.ndim != 3:
            raise ValueError("render_mode='rgb_array' should give a picture")
    return frame
