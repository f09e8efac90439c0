"""A user's files, and studies of them."""

import rlfleet
from tests.support.processes import write_spec
from tests.support.studies import command, run, study

TOY = """
import os, pathlib
import gymnasium, numpy as np
HERE = pathlib.Path(__file__).parent
{top}

class Toy(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, **options):
        self.options, self.steps = options, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.zeros(1, np.float32), {{}}

    def step(self, action):
        self.t, self.steps = self.t + 1, self.steps + 1
        return np.zeros(1, np.float32), {reward}, False, self.t >= 10, {{}}
{bottom}
"""
PARAMS = {"n_steps": 64, "batch_size": 64, "n_epochs": 1, "policy_kwargs": {"net_arch": [4]}}


def toy(reward="1", top="", bottom=""):
    """An environment whose episodes have ten steps, each with this `reward`."""
    return TOY.format(reward=reward, top=top, bottom=bottom)


def train(env="toy:Toy", **changes):
    return {"train": {"env": env, "algorithm": "ppo", "steps": 64, "params": PARAMS} | changes}


def call(function="work:compute", **settings):
    return {"python": {"function": function} | settings}


class Project:
    def __init__(self, folder, store):
        self.folder, self.store = folder, store
        (folder / "lib").mkdir(parents=True)

    def write(self, path, text):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text)

    def study(self, code=(), **stages):
        """By default it trains on `toy:Toy`, and then evaluates."""
        stages = stages or {"agents": train(), "final": {"evaluate": {"agents": "agents"}}}
        self.spec = write_spec(self.folder, study(spec={"code": list(code)}, **stages))

    def run(self, **options):
        """The number of tasks that were computed."""
        self.outcome = run(self.spec, self.store, **options)
        return self.outcome.computed

    def command(self, name, *options):
        return command(name, self.spec, "--store", self.store, *options)

    def column(self, column, stage, snapshot="study"):
        return [row[column] for row in rlfleet.results(snapshot, stage, self.store)]

    def returns(self, snapshot="study"):
        """In training and then in evaluation."""
        trained = self.column("train_return", "agents", snapshot)
        return trained + self.column("return_mean", "final", snapshot)
