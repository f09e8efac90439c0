"""Stable-Baselines3's DQN on the settings of dqn-cartpole.yaml, scored on the same episodes.

python benchmarks/scores/sb3_dqn.py [SEED...]
"""

import sys
from pathlib import Path

import gymnasium
import numpy as np
import torch
import yaml
from stable_baselines3 import DQN

from rlfleet.algorithms.settings.dqn import DQNSettings

FIRST_EPISODE, EPISODES = 1_000_000, 100


def score(model, env_id):
    envs = [gymnasium.make(env_id) for _ in range(EPISODES)]
    going = {env: env.reset(seed=FIRST_EPISODE + index)[0] for index, env in enumerate(envs)}
    total = 0.0
    while going:
        actions, _ = model.predict(np.array(list(going.values())), deterministic=True)
        for env, action in zip(list(going), actions, strict=True):
            going[env], reward, terminated, truncated, _ = env.step(action)
            total += reward
            if terminated or truncated:
                del going[env]
    return total / EPISODES


def main():
    torch.set_num_threads(1)
    spec = yaml.safe_load(Path(__file__).with_name("dqn-cartpole.yaml").read_text())
    train = spec["spec"]["stages"][0]["train"]
    params = DQNSettings.parse(train["params"]).written()
    for seed in map(int, sys.argv[1:] or range(train["seeds"])):
        model = DQN("MlpPolicy", train["env"], seed=seed, device="cpu", **params)
        model.learn(int(float(train["steps"])))
        print(f"seed {seed}: {score(model, train['env']):.1f}", flush=True)


if __name__ == "__main__":
    main()
