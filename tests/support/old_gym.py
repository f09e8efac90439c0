"""Environments written for the `gym` package. They observe a random number, and then count."""

import gym
import numpy as np


class Version21(gym.Env):
    observation_space, action_space = gym.spaces.Box(0, 9, (1,)), gym.spaces.Discrete(2)

    def seed(self, seed):
        self.start = np.random.default_rng(seed).random(1, np.float32)

    def reset(self):
        self.time = 0
        return self.start

    def step(self, action):
        self.time += 1
        return self.start + self.time, 1.0, self.time == 3, {"TimeLimit.truncated": action == 1}

    def render(self, mode="human"):
        return np.full((4, 4, 3), self.time, np.uint8)


class Version26(Version21):
    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        self.seed(seed)
        return super().reset(), {}

    def step(self, action):
        observation, reward, done, _ = super().step(action)
        return observation, reward, done and action == 0, done and action == 1, {}
