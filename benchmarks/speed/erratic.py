"""A stand-in for a slow simulator."""

import random
import time

import gymnasium


class Erratic(gymnasium.Wrapper):
    """Waits an exponentially distributed time in each step, and leaves the CPU free meanwhile."""

    def __init__(self, env, mean_seconds):
        super().__init__(env)
        self._rate = 1 / mean_seconds

    def step(self, action):
        time.sleep(random.expovariate(self._rate))
        return super().step(action)
