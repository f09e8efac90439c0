"""The bit-flipping task of Andrychowicz et al. (2017): a goal environment in a few lines."""

import gymnasium
import numpy as np
from gymnasium import spaces


class BitFlip(gymnasium.Env):
    """Flip one bit a step until all match a random goal. Each other step costs 1."""

    def __init__(self, bits=10):
        self.bits = bits
        self.action_space = spaces.Discrete(bits)
        self.observation_space = spaces.Dict(
            achieved_goal=spaces.MultiBinary(bits), desired_goal=spaces.MultiBinary(bits)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.goal = self.np_random.integers(2, size=(2, self.bits), dtype=np.int8)
        self.steps = 0
        return self._observation(), {}

    def step(self, action):
        self.state[action] ^= 1
        self.steps += 1
        reward = float(self.compute_reward(self.state, self.goal, {}))
        success = reward == 0
        return self._observation(), reward, success, self.steps == self.bits, {"success": success}

    # Hindsight replay calls these two with batches of goals, so they reduce the last axis only.

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return (achieved_goal == desired_goal).all(axis=-1)

    def _observation(self):
        return {"achieved_goal": self.state.copy(), "desired_goal": self.goal}
