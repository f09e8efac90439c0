"""Tiny PettingZoo environments with known answers, and small team studies."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

NAVIGATION = {"id": "rlfleet/Navigation-v0", "kwargs": {"max_cycles": 7}}
CHASE = {"id": "rlfleet/PredatorPrey-v0", "kwargs": {"predators": 2, "max_cycles": 7}}

TINY_LEARNER = {
    "algorithm": "ppo",
    "n_steps": 10,
    "batch_size": 9,
    "n_epochs": 1,
    "policy_kwargs": {"net_arch": [9]},
}
TINY_MADDPG = {
    "n_envs": 2,
    "train_freq": 5,
    "gradient_steps": 2,
    "batch_size": 13,
    "policy_kwargs": {"net_arch": [11, 7]},
}
TINY_MATRPO = {
    "n_envs": 2,
    "n_steps": 15,
    "admm_rounds": 3,
    "cg_max_steps": 2,
    "n_critic_updates": 1,
    "batch_size": 17,
    "sub_sampling_factor": 2,
    "policy_kwargs": {"net_arch": [7]},
}


def scene(name, **kwargs):
    return {"id": f"tests.support.scenes:{name}", "kwargs": kwargs}


class Relay(ParallelEnv):
    """Runners on the track at different times, each paid 1 for repeating the bit that it sees.

    `runner_0` acts in steps 0 and 1 and terminates, with a bonus of 10. `runner_1` acts in steps
    1 to 3 and is truncated. `runner_2` acts in step 2 if the seed is even, and just vanishes.
    """

    metadata = {"render_fps": 5}  # noqa: RUF012
    possible_agents = ("runner_0", "runner_1", "runner_2")

    def __init__(self, bonus=10, continuous=False, fault=None, render_mode=None):
        self.bonus, self.continuous, self.fault = bonus, continuous, fault

    def observation_space(self, agent):
        return Box(-1, 4, (2,))

    def action_space(self, agent):
        return Box(-1, 1, (1,)) if self.continuous else Discrete(2)

    def reset(self, seed=None, options=None):
        self.random = np.random.default_rng(None if self.fault == "unseeded" else seed)
        self.time, self.crowded, self.agents = 0, seed % 2 == 0, ["runner_0"]
        return self.look(self.agents), {}

    def look(self, agents):
        self.bits = {agent: int(self.random.integers(2)) for agent in agents}
        blur = self.random.random() * (self.fault == "unseeded")
        return {
            agent: np.array([2 * bit - 1, self.time + blur], np.float32)
            for agent, bit in self.bits.items()
        }

    def step(self, actions):
        assert list(actions) == self.agents, "exactly the agents on the track act"
        assert all(self.action_space(agent).contains(each) for agent, each in actions.items())
        if self.continuous:
            rewards = {a: float(x[0]) * (2 * self.bits[a] - 1) for a, x in actions.items()}
        else:
            rewards = {agent: float(bit == self.bits[agent]) for agent, bit in actions.items()}
        terminated, truncated = {"runner_0": self.time == 1}, {"runner_1": self.time == 3}
        if self.time == 1:
            rewards["runner_0"] += np.nan if self.fault == "nan" else self.bonus
        self.time += 1
        on_track = {"runner_0": self.time < 2, "runner_1": self.time < 4}
        on_track["runner_2"] = self.time == 2 and self.crowded
        on_track["stranger"] = self.fault == "stranger"
        self.agents = [agent for agent, there in on_track.items() if there]
        seen = self.look([agent for agent in on_track if agent in actions or agent in self.agents])
        return seen, rewards, terminated, truncated, {agent: {"laps": 1} for agent in actions}

    def render(self):
        return np.full((16, 16, 3), 40 * self.time, np.uint8)


class Favour(ParallelEnv):
    """One step. Giving costs an agent 1 and pays the other 3: only a team that agrees will give."""

    metadata = {}  # noqa: RUF012
    possible_agents = ("agent_0", "agent_1")

    def observation_space(self, agent):
        return Box(0, 1, (1,))

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return dict.fromkeys(self.agents, np.ones(1, np.float32)), {}

    def step(self, actions):
        first, second = actions.values()
        rewards = {"agent_0": 3.0 * second - first, "agent_1": 3.0 * first - second}
        seen, self.agents = self.reset()[0], []
        return seen, rewards, dict.fromkeys(seen, True), {}, {}


class Unlisted(Favour):
    possible_agents = ()


def unchanged(env):
    """A wrapper, so that a built-in runs through the PettingZoo adapter."""
    return env
