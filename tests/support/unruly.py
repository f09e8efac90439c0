"""Environments that break what a batch of copies takes for granted."""

import os
import random
import time
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from pettingzoo import ParallelEnv


def unruly(name, *wrapped_in, **kwargs):
    return {"id": f"{__name__}:{name}", "kwargs": kwargs, "wrappers": list(wrapped_in)}


class Steps(gymnasium.Env):
    """Observes the time, and pays `reward()` for `length` steps."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Discrete(2)

    def __init__(self, length=6):
        self.length = length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.float32([self.time]), self.reward(), self.time >= self.length, False, self.info()

    def reward(self):
        return 1.0

    def info(self):
        return {}


class OneWorld(Steps):
    """All copies in a process share the time."""

    world: ClassVar = {"time": 0}
    time = property(lambda self: self.world["time"], lambda self, t: self.world.update(time=t))


class NoisyOneWorld(OneWorld):
    def reward(self):
        return np.random.default_rng().random()


class OneGoal(Steps):
    """Only what `reset` draws is shared."""

    def reset(self, *, seed=None, options=None):
        OneGoal.goal = seed % 1000
        return super().reset(seed=seed)

    def reward(self):
        return OneGoal.goal


class OneTally(Steps):
    """What is shared shows only in the last reward."""

    tally = 0

    def reset(self, *, seed=None, options=None):
        OneTally.tally = 0
        return super().reset(seed=seed)

    def reward(self):
        OneTally.tally += 1
        return OneTally.tally * (self.time == self.length)


class OneMeter(OneTally):
    """What is shared shows only in `info`, beside a clock."""

    def reward(self):
        return super().reward() * 0

    def info(self):
        return {"cost": OneTally.tally, "clock": time.perf_counter()}


class Exclusive(Steps):
    running = False

    def __init__(self):
        if Exclusive.running:
            raise RuntimeError("the simulator is already running")
        super().__init__()
        Exclusive.running = True

    def close(self):
        Exclusive.running = False


class Fatal(Steps):
    """A second copy ends the process, or waits for ever."""

    running = False

    def __init__(self, blocks):
        if Fatal.running:
            time.sleep(3600 * blocks)
            os._exit(139)
        super().__init__()
        Fatal.running = True

    def close(self):
        Fatal.running = False


class Forgetful(Steps):
    """Never seeds its `np_random`."""

    def reset(self, *, seed=None, options=None):
        return super().reset()

    def reward(self):
        return self.np_random.random()


class Coin(Steps):
    """Independent, but not repeatable."""

    def reward(self):
        return np.random.default_rng().integers(2)


class Fussy(Steps):
    def step(self, action):
        assert self.time < 3 or action == 0
        return super().step(action)


class Dice(Steps):
    """Pays a draw from a global generator, from the step `start` on. `seeds` seeds NumPy's."""

    def __init__(self, source="numpy", start=0, length=6, seeds=False):
        super().__init__(length)
        self.source, self.start, self.seeds = source, start, seeds
        self.bonus = 0 if seeds else random.random()

    def reset(self, *, seed=None, options=None):
        if self.seeds:
            np.random.seed(seed)
        return super().reset(seed=seed)

    def reward(self):
        if self.time < self.start:
            return 0
        if self.source == "torch":
            import torch

            return self.bonus + torch.rand(1)
        return self.bonus + (np.random.randn() if self.source == "numpy" else random.gauss(0, 1))


class Pays(Steps):
    def __init__(self, shape):
        super().__init__(3)
        self.reward = lambda: np.ones(shape)


class Visits(Steps):
    """Is at its goal in the steps `during`. If `terse`, it says so only then."""

    def __init__(self, during, terse=False):
        super().__init__()
        self.during, self.terse = during, terse

    def info(self):
        there = self.time in self.during
        return {} if self.terse and not there else dict.fromkeys(["is_success", "near"], there)


class Pair(ParallelEnv):
    """Two agents who share one environment of this module. The second leaves after four steps."""

    metadata: ClassVar = {}
    possible_agents = ("pair_0", "pair_1")

    def __init__(self, of, **kwargs):
        self.inner = globals()[of](**kwargs)

    def observation_space(self, agent):
        return self.inner.observation_space

    def action_space(self, agent):
        return self.inner.action_space

    def reset(self, seed=None, options=None):
        self.agents, self.steps = list(self.possible_agents), 0
        return tuple(dict.fromkeys(self.agents, each) for each in self.inner.reset(seed=seed))

    def step(self, actions):
        outcome = [dict.fromkeys(self.agents, each) for each in self.inner.step(actions["pair_0"])]
        self.steps += 1
        if self.steps == 4 and "pair_1" in self.agents:
            outcome[2]["pair_1"] = True
        self.agents = [agent for agent in self.agents if not outcome[2][agent]]
        return outcome

    def close(self):
        self.inner.close()


class Cue(gymnasium.Env):
    """Shows `offset` ± 1, and pays 1 for saying which."""

    action_space = spaces.Discrete(2)

    def __init__(self, offset=0, dtype="float32"):
        self.observation_space = spaces.Box(-(2**62), 2**62, (1,), np.dtype(dtype).type)
        self.offset = offset

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue = int(self.np_random.integers(2))
        self.seen = np.array([self.offset + 2 * self.cue - 1], self.observation_space.dtype)
        return self.seen, {}

    def step(self, action):
        return self.seen, float(action == self.cue), True, False, {}


def normalised_cue(then="clip"):
    """Wrapped inside its factory, as single-file implementations of PPO do."""
    env = wrappers.NormalizeObservation(Cue(5))
    change = {"clip": lambda x: np.clip(x, -7, 7), "square": np.square}[then]
    env = wrappers.TransformObservation(env, change, env.observation_space)
    return wrappers.ClipReward(wrappers.NormalizeReward(env, gamma=0.9), -8, 8)


class Flip(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return -observation


class Contrary(gymnasium.Wrapper):
    def step(self, action):
        return super().step(1 - action)


class Bonus(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + 1, *rest


class Order(gymnasium.Env):
    """Pays what is ordered."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Box(0, 3, (1,), np.int64)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), float(action[0]), True, False, {}


class Toll(gymnasium.Env):
    """A goal task whose reward is minus what `info` says that the step cost: its new place."""

    place = spaces.Box(0, 99, (1,))
    observation_space = spaces.Dict(observation=place, achieved_goal=place, desired_goal=place)
    action_space = spaces.Discrete(2)

    def compute_reward(self, achieved_goal, desired_goal, info):
        costs = np.array([each["toll"]["cost"] for each in info])
        assert (costs == achieved_goal).all() and costs.dtype == np.float32
        return -costs[:, 0]

    def look(self):
        return dict.fromkeys(self.observation_space, np.float32([self.at]))

    def reset(self, *, seed=None, options=None):
        self.at, self.left = seed % 50, 5
        return self.look(), {}

    def step(self, action):
        self.at, self.left = self.at + 1 + action, self.left - 1
        info = {"toll": {"cost": np.float32([self.at]), "booth": object()}}
        return self.look(), -self.at, False, not self.left, info
