SMALL = {"n_envs": 3, "n_steps": 11, "pipelined": True, "policy_kwargs": {"net_arch": [13, 7]}}

CASES = {
    "ppo-pipelined": {
        "algorithm": "ppo",
        "env": {"id": "Pendulum-v1", "kwargs": {"max_episode_steps": 14}},
        "steps": 160,
        "params": SMALL | {"n_epochs": 2, "normalize": True},
        "grid": {"learning_rate": [3e-4, "lin_0.01"]},
    },
    "a2c-pipelined": {
        "algorithm": "a2c",
        "env": "CartPole-v1",
        "steps": 160,
        "params": SMALL,
        "grid": {"gamma": [0.9, 0.99]},
    },
}
