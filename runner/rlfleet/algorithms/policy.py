"""Acting from a blueprint and stacked weights: the one way that any agent acts."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlfleet.algorithms.blueprint import Blueprint
from rlfleet.algorithms.heads.base import Head
from rlfleet.nets.distributions import Distribution
from rlfleet.nets.mlp import Mlp
from rlfleet.nets.parameters import Weights
from rlfleet.registry import resolve
from rlfleet.state import Array, State

OBSERVATION_MEAN, OBSERVATION_STD = "observations.mean", "observations.std"


class Policy:
    """Holds no weights. They are `policy.*`, `value.*`, the head's and the observation statistics.

    `plain` gives second derivatives, at some cost in speed.
    """

    def __init__(self, blueprint: Blueprint, *, plain: bool = False) -> None:
        self.blueprint = blueprint
        self.head: Head = resolve(blueprint.head_reference())(blueprint)
        inputs, activation = blueprint.observation.size, blueprint.activation
        self.actor = Mlp(
            "policy", (inputs, *blueprint.hidden, self.head.outputs), activation, plain
        )
        self.critic = Mlp("value", (inputs, *(blueprint.critic or ()), 1), activation, plain)

    def initial(
        self, random: np.random.Generator, *, orthogonal: bool = False, log_std: float = 0
    ) -> State:
        """One member's trainable weights, with Stable-Baselines3's gains if `orthogonal`."""
        weights = self.actor.initial(random, 0.01 if orthogonal else None)
        weights |= self.head.initial(random, log_std)
        if self.blueprint.critic is not None:
            weights |= self.critic.initial(random, 1 if orthogonal else None)
        return weights

    def inputs(self, statistics: Weights, observations: Tensor) -> Tensor:
        """What the networks read, from flat `observations` [members, rows, size]."""
        if (limit := self.blueprint.clip_observations) is not None:
            centred = observations - statistics[OBSERVATION_MEAN][:, None]
            return (centred / statistics[OBSERVATION_STD][:, None]).clamp(-limit, limit)
        return observations / 255 if self.blueprint.observation.is_image else observations

    def distribution(self, weights: Weights, inputs: Tensor) -> Distribution:
        if not self.head.needs_latent:
            return self.head.distribution(weights, self.actor(weights, inputs), None)
        *_, latent, outputs = inputs, *self.actor.layers(weights, inputs)
        return self.head.distribution(weights, outputs, latent)

    def value(self, weights: Weights, inputs: Tensor) -> Tensor:
        """[members, rows]."""
        return self.critic(weights, inputs)[..., 0]

    def activations(self, weights: Weights, inputs: Tensor) -> list[Tensor]:
        """The policy network's hidden layers and then its outputs, each [members, rows, units]."""
        return self.actor.layers(weights, inputs)

    @torch.inference_mode()
    def act(self, weights: Weights, observations: Array, noise: Array | None = None) -> Array:
        """The distribution's actions for flat observations: sampled by `noise`, or its mode.

        `head.to_env` turns them into the environment's.
        """
        device = next(iter(weights.values())).device
        inputs = self.inputs(weights, torch.from_numpy(observations).to(device))
        distribution = self.distribution(weights, inputs)
        if noise is None:
            return distribution.mode().cpu().numpy()
        return distribution.sample(torch.from_numpy(noise).to(device)).cpu().numpy()


class Agents(NamedTuple):
    """Stacked agents of one blueprint."""

    policy: Policy
    weights: Weights

    @property
    def members(self) -> int:
        return len(next(iter(self.weights.values())))

    def select(self, members: Array | list[int] | slice) -> "Agents":
        return Agents(self.policy, {name: w.detach()[members] for name, w in self.weights.items()})
