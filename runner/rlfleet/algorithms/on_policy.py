"""Collecting rollouts and estimating advantages, for the algorithms that learn from fresh data."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from rlfleet.algorithms.base import SOLE_AGENT, Cohort, Learner, Scalars
from rlfleet.algorithms.normaliser import Normaliser
from rlfleet.algorithms.policy import Agents, Policy
from rlfleet.algorithms.returns import advantages, explained_variance
from rlfleet.algorithms.settings.on_policy import OnPolicySettings
from rlfleet.envs.training import Transition
from rlfleet.nets.parameters import Parameters
from rlfleet.state import Array, Parts, State

S = TypeVar("S", bound=OnPolicySettings, covariant=True)


@dataclass(frozen=True)
class Batch:
    """Experience to learn from. Shapes begin with [members, rows]."""

    inputs: Tensor
    actions: Tensor
    log_probs: Tensor
    values: Tensor
    advantages: Tensor
    returns: Tensor
    active: Tensor | None = None
    """1 for rows that count and 0 for the rest, where an agent can sit out steps."""

    def mean(self, x: Tensor) -> Tensor:
        """Of [members, rows] over the rows that count."""
        if self.active is None:
            return x.mean(1)
        return (x * self.active).sum(1) / self.active.sum(1).clamp(min=1)

    def standardised(self, x: Tensor) -> Tensor:
        """`x` [members, rows] with mean 0 and sample standard deviation 1."""
        if x.shape[1] == 1:
            return x
        centred = x - self.mean(x)[:, None]
        count = x.shape[1] if self.active is None else self.active.sum(1).clamp(min=2)
        std = (self.mean(centred.square()) * (count / (count - 1))).sqrt()
        return centred / (std[:, None] + 1e-8)

    def split(self, order: Tensor, size: int) -> Iterator["Batch"]:
        """Minibatches of `size` rows, taken in each member's `order` [members, rows]."""
        members, rows = order.shape
        flat = {name: x.flatten(0, 1) for name, x in vars(self).items() if x is not None}
        for chosen in (order + torch.arange(members, device=order.device)[:, None] * rows).split(
            size, 1
        ):
            index = chosen.flatten()
            yield Batch(
                **{
                    name: x.index_select(0, index).unflatten(0, chosen.shape)
                    for name, x in flat.items()
                }
            )


class OnPolicy(Learner[S]):
    """A subclass supplies `update`."""

    def __init__(self, cohort: Cohort[S]) -> None:
        settings = cohort.settings[0]
        super().__init__(cohort, settings.n_envs)
        self.policy = Policy(settings.blueprint(self.envs.spaces))
        network = settings.policy_kwargs
        initial = [
            self.policy.initial(random, orthogonal=network.ortho_init, log_std=network.log_std_init)
            for random in cohort.streams("weights").generators
        ]
        self.weights = Parameters(initial, cohort.device)
        self.normaliser = Normaliser(cohort, settings.normalize, self.envs.observations)
        self.action_noise, self.shuffling = cohort.streams("actions"), cohort.streams("batches")
        self._noise: tuple[Tensor, ...] = ()
        self._acted: list[tuple[Tensor, Tensor]] = []  # inputs and actions
        self._transitions: list[Transition] = []
        self._cut_short: dict[int, Tensor] = {}  # by time: the values of truncated outcomes

    @abstractmethod
    def update(self, rollout: Batch) -> Scalars:
        """Improves `weights` from one rollout."""

    @torch.no_grad()
    def act(self, observations: Array) -> Array:
        if not self._acted:
            shape = self.settings.n_steps, self.n_envs
            noise = self.action_noise.draw(lambda random: self.policy.head.noise(random, *shape))
            self._noise = self.cohort.tensor(noise).unbind(1)
        inputs = self._inputs(observations)
        actions = self.policy.distribution(self.weights, inputs).sample(
            self._noise[len(self._acted)]
        )
        self._acted.append((inputs, actions))
        return self.policy.head.to_env(actions.cpu().numpy())

    def observe(self, transition: Transition) -> None:
        self.normaliser.update(transition)
        if transition.truncated.any():
            self._cut_short[len(self._transitions)] = self._value(transition.outcomes)
        self._transitions.append(
            transition._replace(rewards=self.normaliser.rewards(transition.rewards))
        )

    def learn(self) -> Scalars:
        rollout = self._rollout()
        fit = explained_variance(rollout.values, rollout.returns)
        return {**self.update(rollout), "explained_variance": fit}

    @torch.no_grad()
    def _rollout(self) -> Batch:
        def over_time(field: str) -> Tensor:
            return self.cohort.tensor(np.stack([getattr(t, field) for t in self._transitions], 1))

        rewards, terminated, truncated = map(over_time, ("rewards", "terminated", "truncated"))
        inputs, actions = (torch.cat(each, dim=1) for each in zip(*self._acted, strict=True))
        values = self.policy.value(self.weights, inputs).view_as(rewards)
        last = self._transitions[-1]
        next_values = torch.cat([values[:, 1:], self._value(last.observations)[:, None]], dim=1)
        for time, final_values in self._cut_short.items():
            next_values[:, time] = final_values.where(truncated[:, time], next_values[:, time])
        discounts = self.scalar("gamma"), self.scalar("gae_lambda")
        estimates = advantages(rewards, values, next_values, terminated, truncated, *discounts)
        active = None if last.active is None else over_time("active").flatten(1).float()
        self._acted, self._transitions, self._cut_short = [], [], {}
        return Batch(
            inputs=inputs,
            actions=actions,
            log_probs=self.policy.distribution(self.weights, inputs).log_prob(actions),
            values=values.flatten(1),
            advantages=estimates.flatten(1),
            returns=(estimates + values).flatten(1),
            active=active,
        )

    def minibatches(self, rollout: Batch, size: int) -> Iterator[Batch]:
        """One shuffled pass over the rollout."""
        order = self.shuffling.permutation(rollout.values.shape[1])
        return rollout.split(self.cohort.tensor(order), size)

    def _inputs(self, observations: Array) -> Tensor:
        return self.policy.inputs(self.normaliser.statistics(), self.cohort.tensor(observations))

    @torch.no_grad()
    def _value(self, observations: Array) -> Tensor:
        return self.policy.value(self.weights, self._inputs(observations))

    def agents(self) -> Mapping[str, Agents]:
        return {SOLE_AGENT: Agents(self.policy, {**self.weights, **self.normaliser.statistics()})}

    def start_from(self, member: int, parent: State) -> None:
        super().start_from(member, parent)
        self.normaliser.start_from(member, parent)

    def parts(self) -> Parts:
        return {
            "weights": self.weights.flat,
            "envs": self.envs,
            "normaliser": self.normaliser,
            "action_noise": self.action_noise,
            "shuffling": self.shuffling,
        }
