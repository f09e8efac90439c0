"""What the shared suite in test_contract.py runs. Each file here defines `CASES`.

A case is a `train` block of at least three iterations. Its `grid` holds one scalar setting with
two values, which must be able to differ within a cohort.
"""

SMALL = {"n_envs": 2, "n_steps": 25, "batch_size": 17, "n_epochs": 2}
NARROW = {"policy_kwargs": {"net_arch": [13, 7]}}

CASES = {
    "ppo-discrete": {
        "algorithm": "ppo",
        "env": "CartPole-v1",
        "steps": 200,
        "params": SMALL | {"clip_range": "lin_0.2", "ent_coef": 0.01, "target_kl": 2e-5},
        "grid": {"learning_rate": [3e-4, "lin_0.01"]},
    },
    "ppo-continuous-adapter": {
        "algorithm": "ppo",
        "env": {"id": "Pendulum-v1", "kwargs": {"max_episode_steps": 30}},
        "steps": 200,
        "params": SMALL | NARROW | {"normalize": True, "clip_range_vf": 0.3},
        "grid": {"gamma": [0.9, 0.99]},
    },
}
