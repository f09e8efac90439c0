SMALL = {"n_envs": 2, "n_steps": 25, "batch_size": 17, "n_critic_updates": 2, "cg_max_steps": 6}
MIXTURE = {"policy_kwargs": {"net_arch": [13, 7], "n_components": 3}}

CASES = {
    "trpo-discrete": {
        "algorithm": "trpo",
        "env": "CartPole-v1",
        "steps": 200,
        "params": SMALL | {"sub_sampling_factor": 2},
        "grid": {"target_kl": [0.01, 5]},
    },
    "trpo-mixture": {
        "algorithm": "trpo",
        "env": "Pendulum-v1",
        "steps": 200,
        "params": SMALL | MIXTURE | {"normalize": True},
        "grid": {"cg_damping": [0.1, 1e-3]},
    },
}
