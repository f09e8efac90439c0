"""All seeds of PPO as one compiled program, on gymnax's version of the environment."""

from importlib.metadata import version

import jax
from protocol import EVALUATION_EPISODES, answer, cpu_seconds, read_work
from rejax import PPO
from rejax.evaluate import evaluate

work = read_work()
params = work["params"]
algorithm = PPO.create(
    env=work["env"],
    total_timesteps=work["steps"],
    eval_freq=work["steps"],
    skip_initial_evaluation=True,
    num_envs=params["n_envs"],
    num_steps=params["n_steps"],
    num_epochs=params["n_epochs"],
    num_minibatches=params["n_envs"] * params["n_steps"] // params["batch_size"],
    learning_rate=3e-4,
    ent_coef=0.0,
    max_grad_norm=0.5,
    agent_kwargs={"activation": "tanh", "hidden_layer_sizes": (64, 64)},
)


def mean_return(algorithm, state, key):
    """Of sampled actions: Rejax's policies have no deterministic mode."""
    scene = algorithm.env, algorithm.env_params
    return evaluate(algorithm.make_act(state), key, *scene, EVALUATION_EPISODES)[1].mean()


keys = jax.random.split(jax.random.PRNGKey(0), work["seeds"])
train = jax.jit(jax.vmap(algorithm.replace(eval_callback=mean_return).train)).lower(keys).compile()
returns = []
seconds = cpu_seconds(lambda: returns.append(float(train(keys)[1].mean())))
answer(work["steps"] * work["seeds"], seconds, returns[0], version("rejax"))
