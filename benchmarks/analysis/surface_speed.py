"""A 31 × 31 CartPole surface with 10 episodes a point: rlfleet against Stable-Baselines3.

Both score the same weights along the same directions. Stable-Baselines3 sets the weights and calls
`evaluate_policy` point by point. Times are CPU seconds, without imports and training.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import torch
from safetensors.torch import load_file
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import rlfleet

SIDE, EPISODES = 31, 10
PARAMS = {"n_envs": 8, "n_steps": 128, "batch_size": 256}
TRAIN = {"env": "CartPole-v1", "algorithm": "ppo", "steps": 32768, "params": PARAMS}
SB3_LAYERS = {
    "policy.0": "mlp_extractor.policy_net.0",
    "policy.1": "mlp_extractor.policy_net.2",
    "policy.2": "action_net",
}


def run(store, **surface):
    stages = [
        {"name": "agent", "train": TRAIN},
        {"name": "plane", "surface": {"agents": "agent", "episodes": EPISODES} | surface},
    ]
    spec = {"apiVersion": "rlfleet.dev/v1", "kind": "Experiment", "metadata": {"name": "speed"}}
    began = time.process_time()
    outcome = rlfleet.run(spec | {"spec": {"stages": stages}}, store, workers=0, report=False)
    assert not outcome.failures, outcome.failures
    return time.process_time() - began, rlfleet.results("speed", "plane", store)


def point_by_point(store, rows):
    """CPU seconds, and each point's episode lengths."""
    weights, x, y = (
        load_file(max(Path(store).rglob(name), key=lambda path: path.stat().st_mtime))
        for name in ("agent_0-*.safetensors", "x.safetensors", "y.safetensors")
    )
    model = PPO("MlpPolicy", Monitor(gymnasium.make("CartPole-v1")), seed=0, device="cpu")
    names = {
        f"{theirs}.{part}": f"{ours}.{part}"
        for ours, theirs in SB3_LAYERS.items()
        for part in ("weight", "bias")
    }
    began, lengths = time.process_time(), []
    for row in rows:
        moved = {k: weights[n] + row["x"] * x[n] + row["y"] * y[n] for k, n in names.items()}
        model.policy.load_state_dict(moved, strict=False)
        scored = evaluate_policy(model, model.get_env(), EPISODES, return_episode_rewards=True)
        lengths.append(scored[1])
    return time.process_time() - began, np.array(lengths)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--sample",
        type=int,
        default=SIDE**2,
        help="points for Stable-Baselines3 in each round; its time is scaled up by steps",
    )
    options = parser.parse_args()
    torch.set_num_threads(1)
    ratios = []
    with tempfile.TemporaryDirectory() as store:
        run(store, grid_size=3)  # trains, and loads the libraries
        for seed in range(options.rounds):
            ours, rows = run(store, grid_size=SIDE, direction_seed=seed)
            steps = EPISODES * sum(row["length_mean"] for row in rows)
            chosen = np.random.default_rng(seed).permutation(rows)[: options.sample]
            seconds, lengths = point_by_point(store, chosen)
            theirs = seconds * steps / lengths.sum()
            ratios.append(theirs / ours)
            agreement = np.corrcoef(lengths.mean(1), [row["length_mean"] for row in chosen])[0, 1]
            print(
                f"{steps:,.0f} steps: rlfleet {ours:.2f} s, Stable-Baselines3 {theirs:.0f} s "
                f"({seconds:.1f} s for {len(chosen)} points), ratio {ratios[-1]:.0f}, "
                f"correlation of returns {agreement:.3f}"
            )
    print(f"Median ratio: {statistics.median(ratios):.0f}")


if __name__ == "__main__":
    main()
