"""What a learner is told of a step, where that differs from what the episode scores.

Atari agents learn from clipped rewards, and take a lost life for the end. Curves and tables still
show the raw score of whole games.
"""

from collections.abc import Mapping

from rlfleet.envs.spec import EnvSpec
from rlfleet.state import Array

ATARI_WRAPPER = "rlfleet/Atari"
LEARNING_REWARD, LEARNING_TERMINATED = "learning_reward", "learning_terminated"


def learning_signals(env: EnvSpec) -> tuple[str, ...]:
    """The keys of `info` that training must collect."""
    is_preprocessed = any(wrapper.id == ATARI_WRAPPER for wrapper in env.wrappers)
    return (LEARNING_REWARD, LEARNING_TERMINATED) if is_preprocessed else ()


def as_learnt(metrics: Mapping[str, Array], terminated: Array) -> tuple[Array, Array]:
    """Rewards and terminations for the learner, in the shape of `terminated`."""
    rewards, ends = (metrics[key] for key in (LEARNING_REWARD, LEARNING_TERMINATED))
    return rewards.reshape(terminated.shape), terminated | (ends.reshape(terminated.shape) > 0)
