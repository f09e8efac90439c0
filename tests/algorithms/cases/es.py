CASES = {
    "es": {
        "algorithm": "es",
        "env": "CartPole-v1",
        "steps": 900,
        "params": {"min_episodes": 4, "min_steps": 100, "policy_kwargs": {"net_arch": [7]}},
        "grid": {"sigma": [0.02, 0.1]},
    },
}
