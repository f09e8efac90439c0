"""Periodic evaluation during training. It touches neither weights nor training streams."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from rlfleet.algorithms.evaluator import play
from rlfleet.algorithms.policy import Agents
from rlfleet.envs.spec import EnvSpec
from rlfleet.seeding import derive
from rlfleet.stages.train.recipe import PeriodicEvaluation

Verdict = dict[str, dict[str, float]]
"""By agent: the mean `return`, and the mean of each metric."""


def evaluation_seeds(seed: int, episodes: int) -> list[int]:
    """In [2²⁹, 2³⁰): below the seeds of training, and above those that stages use by default."""
    return [2**29 + derive(seed, "evaluation", episode) % 2**29 for episode in range(episodes)]


def judge(
    settings: PeriodicEvaluation,
    training_env: EnvSpec,
    agents: Mapping[str, Agents],
    seeds: Sequence[int],
    alive: Callable[[], None],
) -> list[Verdict]:
    """A verdict for each member of `agents`, whose runs have these `seeds`."""
    episodes = np.array([evaluation_seeds(seed, settings.episodes) for seed in seeds])
    verdicts: list[Verdict] = [{} for _ in seeds]
    for name, stacked in agents.items():
        played = play(
            settings.env or training_env,
            stacked,
            episodes,
            deterministic=settings.deterministic,
            metrics=settings.metrics,
            watch=lambda _: alive(),
        )
        sums = {"return": played.returns} | played.metrics
        for member, verdict in enumerate(verdicts):
            verdict[name] = {key: float(values[member].mean()) for key, values in sums.items()}
    return verdicts


def curve_columns(verdict: Verdict) -> dict[str, float]:
    """Means over the agents, and each agent's own return where there are several."""
    columns = {
        f"eval_{key}": float(np.mean([scores[key] for scores in verdict.values()]))
        for key in next(iter(verdict.values()))
    }
    if len(verdict) > 1:
        columns |= {f"eval_return/{name}": scores["return"] for name, scores in verdict.items()}
    return columns
