"""Tiny environments with known answers. A spec names one as `problem("Name", ...)`."""

import gymnasium
import numpy as np
from gymnasium import spaces


def problem(name, **kwargs):
    return {"id": f"{__name__}:{name}", "kwargs": kwargs}


class Quiz(gymnasium.Env):
    """Episodes of one step: `ask` gives an observation, and `mark` the reward of its answer."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.question = self.ask()
        return self.question, {}

    def ask(self):
        return np.zeros(1, np.float32)

    def step(self, action):
        return self.question, float(self.mark(action)), True, False, {}


class Echo(Quiz):
    """Repeat a number from 1 to 3 for a reward of 1. Chance earns a third."""

    observation_space = action_space = spaces.Discrete(3, start=1)

    def ask(self):
        return int(self.np_random.integers(1, 4))

    def mark(self, action):
        return action == self.question


class EchoBoth(Quiz):
    """Repeat both parts of a Dict for a reward of 1. Chance earns a sixth."""

    observation_space = spaces.Dict(bit=spaces.Box(0, 1, (1,)), number=spaces.Discrete(3))
    action_space = spaces.MultiDiscrete([2, 3])

    def ask(self):
        bit, number = self.np_random.integers([2, 3])
        return {"bit": np.array([bit], np.float32), "number": number}

    def mark(self, action):
        return list(action) == [self.question["bit"][0], self.question["number"]]


class Aim(Quiz):
    """The best action is half the observation, and earns 1. Standing still earns 0."""

    observation_space = action_space = spaces.Box(-1, 1, (2,))

    def ask(self):
        return self.np_random.choice(np.array([-1, 1], np.float32), 2)

    def mark(self, action):
        return 1 - 2 * np.square(action - self.question / 2).sum()


class Corner(Quiz):
    """Name the quarter of a noisy picture that holds a bright spot. Chance earns a quarter."""

    action_space = spaces.Discrete(4)

    def __init__(self, side=8, channels=1, channels_first=False, in_dict=False):
        self.side, self.channels = side, channels
        self.channels_first, self.in_dict = channels_first, in_dict
        shape = (channels, side, side) if channels_first else (side, side, channels)
        picture = spaces.Box(0, 255, shape, np.uint8)
        both = spaces.Dict(clock=spaces.Box(0, 1, (2,)), view=picture)
        self.observation_space = both if in_dict else picture

    def ask(self):
        random, half, spot = self.np_random, self.side // 2, self.side // 4
        picture = random.integers(0, 60, (self.side, self.side, self.channels), np.uint8)
        self.quarter = random.integers(4)
        top, left = np.multiply(divmod(self.quarter, 2), half) + random.integers(0, spot, 2)
        picture[top : top + spot, left : left + spot] = 255
        picture = picture.transpose(2, 0, 1) if self.channels_first else picture
        return {"clock": random.random(2, np.float32), "view": picture} if self.in_dict else picture

    def mark(self, action):
        return action == self.quarter


class Steady(gymnasium.Env):
    """A reward of 1 at every step, in one state. After `length` steps it ends as it is told."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def __init__(self, length=4, terminated=False, truncated=True):
        self.length, self.ending = length, (terminated, truncated)

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.time += 1
        ending = self.ending if self.time == self.length else (False, False)
        return np.ones(1, np.float32), 1.0, *ending, {}
