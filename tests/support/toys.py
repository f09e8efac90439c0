"""Tiny environments whose right answers are known. Name them as tests.support.toys:Class."""

import os
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Counter(gymnasium.Env):
    """Pays 1 for `length` steps. It observes (episode seed, step), shifted by `offset`."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Discrete(2)

    def __init__(self, length=3, offset=0):
        self.length, self.offset = length, offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.tag, self.time = seed % 1009, 0
        return self._observe(), {}

    def step(self, action):
        self.time += 1
        return self._observe(), 1.0, self.time == self.length, False, {"action": action}

    def _observe(self):
        return np.array([self.tag, self.time]) + float(self.offset)


class FarSign(gymnasium.Env):
    """One step: say whether an observation near 1000 is above 1000."""

    observation_space = spaces.Box(-np.inf, np.inf, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = int(self.np_random.integers(2))
        return np.float32([999 + 2 * self.sign]), {}

    def step(self, action):
        return np.float32([1000]), 100.0 * (action == self.sign), True, False, {}


class Noisy(Counter):
    """Not deterministic: its observations ignore the seed."""

    def _observe(self):
        return np.random.default_rng().random(2)


def is_a_check(seed):
    """Whether an episode is one of those with which rlfleet tries an environment out."""
    return seed is not None and seed < 2**16


class Faulty(gymnasium.Wrapper):
    """Misbehaves in the episode with the seed `episode`, or whenever a file appears in `orders`.

    An order is a file named KIND.ANYTHING, which is carried out once.
    """

    def __init__(self, env, kind=None, episode=None, orders=None):
        super().__init__(env)
        self._kind, self._episode, self._orders = kind, episode, orders

    def reset(self, *, seed=None, options=None):
        self._doomed = self._kind and self._episode in (None, seed)
        self._is_checked = is_a_check(seed)  # orders are for the real work
        return super().reset(seed=seed)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        match self._kind if self._doomed else self._take_order():
            case "raise":
                raise RuntimeError("the simulator broke")
            case "hang":
                time.sleep(3600)
            case "crash":
                os._exit(139)
            case "nan":
                reward = float("nan")
            case "shape":
                observation = observation[:-1]
        return observation, reward, *rest

    def _take_order(self):
        for order in (
            Path(self._orders).glob("*.*") if self._orders and not self._is_checked else ()
        ):
            try:
                order.unlink()
            except FileNotFoundError:
                continue
            return order.stem
        return None


class Gated(gymnasium.Wrapper):
    """Pauses at each step while the file `gate` exists."""

    def __init__(self, env, gate, pause=0.1):
        super().__init__(env)
        self._gate, self._pause = Path(gate), pause

    def step(self, action):
        if self._gate.exists():
            time.sleep(self._pause)
        return super().step(action)
