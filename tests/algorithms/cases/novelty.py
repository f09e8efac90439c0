"""See ppo.py."""

SMALL = {
    "population": 3,
    "joint_states": 7,
    "n_envs": 2,
    "n_steps": 15,
    "batch_size": 17,
    "n_epochs": 1,
    "policy_kwargs": {"net_arch": [13]},
}
SHORT_PENDULUM = {"id": "Pendulum-v1", "kwargs": {"max_episode_steps": 12}}


def case(env, grid, **params):
    return {
        "algorithm": "novelty",
        "env": env,
        "steps": 360,
        "params": SMALL | params,
        "grid": grid,
    }


CASES = {
    "novelty-adaptive": case(
        "Pendulum-v1",
        {"adaptive_increment": [1e-4, 10]},
        weighting="adaptive",
        adaptive_window=1,
        normalize=True,
    ),
    "novelty-smart": case(
        "CartPole-v1",
        {"gamma": [0.9, 0.99]},
        weighting="smart",
        smart_window=1,
        distance="kl",
        joint_dataset=False,
    ),
    "novelty-bisector": case(
        "CartPole-v1", {"learning_rate": [3e-4, "lin_0.01"]}, method="bisector", aggregate="min"
    ),
    "novelty-termination": case(
        SHORT_PENDULUM, {"threshold": [0.7, 3]}, method="pool_termination", grace_steps=4
    ),
    "novelty-reward": case("CartPole-v1", {"threshold": [0, 0.9]}, method="pool_reward"),
}
