"""One seed of PPO with RLlib, sampling and learning in this process, which is its cheapest way.

The time and memory of Ray's own processes are not counted.
"""

import os
import tempfile
from pathlib import Path

from protocol import answer, cpu_seconds, read_work


def measure():
    import ray
    import torch
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    torch.set_num_threads(1)
    work = read_work()
    params = work["params"]
    rollout = params["n_envs"] * params["n_steps"]
    network = DefaultModelConfig(
        fcnet_hiddens=[64, 64], fcnet_activation="tanh", vf_share_layers=False
    )
    config = (
        PPOConfig()
        .environment(work["env"])
        .env_runners(num_env_runners=0, num_envs_per_env_runner=params["n_envs"])
        .rl_module(model_config=network)
        .debugging(seed=0)
        .training(
            train_batch_size_per_learner=rollout,
            minibatch_size=params["batch_size"],
            num_epochs=params["n_epochs"],
            lr=3e-4,
            lambda_=0.95,
            clip_param=0.2,
            vf_loss_coeff=0.5,
            vf_clip_param=float("inf"),
            grad_clip=0.5,
            use_kl_loss=False,
        )
    )
    ray.init(address="local", num_cpus=1, include_dashboard=False, object_store_memory=100 << 20)
    algorithm = config.build_algo()
    results = [algorithm.train()]
    rounds = max(1, work["steps"] // rollout - 1)
    seconds = cpu_seconds(lambda: results.extend(algorithm.train() for _ in range(rounds)))
    training_return = results[-1]["env_runners"]["episode_return_mean"]
    algorithm.stop()
    ray.shutdown()
    answer(rounds * rollout, seconds, training_return, ray.__version__)


with tempfile.TemporaryDirectory() as home:
    # These keep Ray on loopback, and away from cloud metadata services.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
    os.environ.update(HOME=home, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
    measure()
