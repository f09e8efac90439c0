from tests.support.problems import problem

SMALL = {"algorithm": "a2c", "steps": 60, "grid": {"learning_rate": [7e-4, "lin_0.01"]}}
CNN = {"features_extractor_kwargs": {"features_dim": 11}, "optimizer_class": "RMSpropTFLike"}

CASES = {
    "a2c-sde": SMALL
    | {
        "env": "Pendulum-v1",
        "params": {"n_envs": 3, "use_sde": True, "sde_sample_freq": 2, "ent_coef": 0.01},
    },
    "a2c-cnn": SMALL
    | {
        "env": problem("Corner", side=36, channels=2),
        "params": {"n_envs": 3, "policy_kwargs": CNN},
    },
}
