"""One trained agent, for use outside rlfleet."""

from typing import Any

import numpy as np

from rlfleet.algorithms.policy import Agents
from rlfleet.errors import InputError


class Predictor:
    def __init__(self, agents: Agents) -> None:
        self._policy, self._weights = agents
        self._random = np.random.default_rng()

    def predict(self, observation: Any, deterministic: bool = True) -> Any:
        """The action for one raw observation, in the form that the environment takes."""
        blueprint, head = self._policy.blueprint, self._policy.head
        try:
            flat = blueprint.observation.flatten(observation)
        except (ValueError, KeyError, IndexError, TypeError) as error:
            raise InputError(f"This is not an observation that the agent knows: {error}") from None
        noise = None if deterministic else head.noise(self._random, 1, 1)
        chosen = self._policy.act(self._weights, flat[None, None].copy(), noise)
        return blueprint.action.action(head.to_env(chosen[0])[0])
