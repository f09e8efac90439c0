"""The files and the function that cases name."""

import random

import numpy as np


def write_inputs(folder):
    import stable_baselines3 as sb3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    def model(kind, env, **settings):
        return kind("MlpPolicy", env, seed=0, policy_kwargs={"net_arch": [5]}, **settings)

    for name, env in {"DQN": "CartPole-v1", "SAC": "Pendulum-v1", "TD3": "Pendulum-v1"}.items():
        model(getattr(sb3, name), env, buffer_size=1).save(folder / name)
    normalised = VecNormalize(make_vec_env("Pendulum-v1", seed=0))
    model(sb3.PPO, normalised, n_steps=64).learn(64).save(folder / "PPO")
    normalised.save(folder / "statistics.pkl")
    edges = [f"{node},{node**2 % 23},{1 + node % 3}" for node in range(40)]
    (folder / "edges.csv").write_text("\n".join(["source,target,weight", *edges]))


def draw(scale, seed):
    """A `python` stage seeds the global generators."""
    import torch

    draws = [random.random(), np.random.random(), torch.rand(()).item()]
    return {"draws": [scale * each for each in draws], "given": seed, "file.txt": b"kept"}
