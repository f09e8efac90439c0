"""An environment with Dict observations, and a wrapper for it."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Beacon(gymnasium.Env):
    """Walk along a line to the end that a beacon names."""

    def __init__(self, length=5):
        self.length = length
        self.observation_space = spaces.Dict(
            position=spaces.Box(-1, 1, (1,)), beacon=spaces.Discrete(2)
        )
        self.action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.beacon = 0, int(self.np_random.integers(2))
        return self._observe(), {}

    def step(self, action):
        self.position += 1 if action else -1
        at_an_end = abs(self.position) == self.length
        found = at_an_end and (self.position > 0) == self.beacon
        return self._observe(), float(found), at_an_end, False, {"found": found}

    def _observe(self):
        return {"position": np.float32([self.position / self.length]), "beacon": self.beacon}


class Hurry(gymnasium.RewardWrapper):
    """Charges for every step."""

    def __init__(self, env, cost):
        super().__init__(env)
        self.cost = cost

    def reward(self, reward):
        return reward - self.cost
