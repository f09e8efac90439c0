"""Multi-agent trust region policy optimisation (Li and He, 2020), and its two baselines.

All three are sets of *controllers*, each with a critic, a policy and a trust region:

    mode          controllers     observes   policy over        reward
    consensus     one per agent   its own    the joint action   its own
    independent   one per agent   its own    its own action     its own
    central       one             all        the joint action   the mean of all

Under `consensus`, neighbours must also agree on the log-ratio of every agent's action.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlfleet.algorithms.base import Cohort, Scalars
from rlfleet.algorithms.policy import Agents, Policy
from rlfleet.algorithms.returns import advantages
from rlfleet.algorithms.settings.matrpo import MATRPOSettings
from rlfleet.algorithms.teams.base import TeamAlgorithm, inherit
from rlfleet.algorithms.teams.consensus import Consensus
from rlfleet.algorithms.teams.joint_policy import JointPolicy
from rlfleet.algorithms.trust_region import (
    Step,
    conjugate_gradient,
    dot,
    fisher_product,
    gradient,
    line_search,
)
from rlfleet.nets.distributions import Distribution
from rlfleet.nets.mlp import Mlp
from rlfleet.nets.optim import Adam
from rlfleet.nets.parameters import Parameters
from rlfleet.seeding import generator
from rlfleet.state import Array, Composite, Parts, State

_HALVINGS, _KL_TOLERANCE = 10, 1.5


class Rollout(NamedTuple):
    """Lists are by seat, of [members, rows, size]. The rest are [members, rows, seats]."""

    observations: list[Tensor]
    actions: list[Tensor]
    outcomes: list[Tensor]
    rewards: Tensor
    active: Tensor
    remaining: Tensor
    truncated: Tensor


class Controller(Composite):
    def __init__(
        self,
        cohort: Cohort[MATRPOSettings],
        policies: Sequence[Policy],
        opinions: Mapping[int, Sequence[int]],
    ) -> None:
        network, self.seats = cohort.settings[0].policy_kwargs, list(opinions)
        randoms = cohort.streams(f"weights of {self.seats[0]}").generators
        self.policy = JointPolicy(policies, opinions)
        initial = [self.policy.initial(random, network.log_std_init) for random in randoms]
        self.weights = Parameters(initial, cohort.device)
        inputs = sum(policies[seat].blueprint.observation.size for seat in self.seats)
        self.critic = Mlp("value", (inputs, *network.net_arch.vf, 1), network.activation_fn)
        self.critic_weights = Parameters(
            [self.critic.initial(r, 1) for r in randoms], cohort.device
        )
        self.optimiser = Adam(self.critic_weights)

    def inputs(self, observations: Sequence[Tensor]) -> Tensor:
        return torch.cat([observations[seat] for seat in self.seats], dim=2)

    def values(self, inputs: Tensor) -> Tensor:
        return self.critic(self.critic_weights, inputs)[..., 0]

    def parts(self) -> Parts:
        flat = {"policy": self.weights.flat, "critic": self.critic_weights.flat}
        return {**flat, "optimiser": self.optimiser}


class LocalProblem:
    """One controller's trust region on one rollout. Every step starts from the old policy."""

    def __init__(
        self, team: "MATRPO", controller: Controller, rollout: Rollout, advantages: Tensor
    ) -> None:
        self._team, self._controller, self._rollout = team, controller, rollout
        self._advantages, self.start = advantages, controller.weights.flat.clone()
        active, factors = rollout.active, controller.policy.factors
        self._counts = torch.stack([active[..., i] * active[..., n] for i, n in factors], dim=1)
        self._active = active[..., controller.seats].amax(2)
        with torch.no_grad():
            self._old = self._distributions(self.start)
            self._old_log_probs = self._log_probs(self._old)
        self.log_ratios = torch.zeros_like(self._old_log_probs)
        """[members, factors, rows], at the latest step."""
        self.latest = Step(self.start, *self.start.new_zeros(3, len(self.start)))

        few, at = slice(None, None, team.settings.sub_sampling_factor), self._variable()
        with torch.no_grad():
            fixed = self._distributions(self.start, few, plain=True)
        kl = self._kl(fixed, self._distributions(at, few, plain=True), few)
        self._fisher = fisher_product(kl, at, team.scalar("cg_damping"))

    def _variable(self) -> Tensor:
        return self.start.clone().requires_grad_()

    def _distributions(
        self, parameters: Tensor, rows: slice = slice(None), *, plain: bool = False
    ) -> list[Distribution]:
        weights = self._controller.weights.views(parameters)
        observations = [each[:, rows] for each in self._rollout.observations]
        return self._controller.policy.distributions(weights, observations, plain=plain)

    def _log_probs(self, distributions: Sequence[Distribution]) -> Tensor:
        pairs = zip(self._controller.policy.factors, distributions, strict=True)
        return torch.stack([each.log_prob(self._rollout.actions[n]) for (_, n), each in pairs], 1)

    def _log_ratios(self, distributions: Sequence[Distribution]) -> Tensor:
        return (self._log_probs(distributions) - self._old_log_probs) * self._counts

    def _kl(
        self, old: Sequence[Distribution], new: Sequence[Distribution], rows: slice = slice(None)
    ) -> Tensor:
        each = torch.stack([p.kl(q) for p, q in zip(old, new, strict=True)], dim=1)
        total = (each * self._counts[..., rows]).sum(1).sum(1)
        return total / self._active[:, rows].sum(1).clamp(min=1)

    def gain(self, log_ratios: Tensor) -> Tensor:
        """How far the surrogate, the mean of ratio × advantage, lies above the old policy's."""
        return ((log_ratios.sum(1).exp() - 1) * self._advantages).mean(1)

    def step(self, penalty: Callable[[Tensor], Tensor]) -> None:
        """Raises the gain less a `penalty` on the log-ratios."""

        def objective(distributions: Sequence[Distribution]) -> Tensor:
            log_ratios = self._log_ratios(distributions)
            return self.gain(log_ratios) - penalty(log_ratios)

        def measure(parameters: Tensor) -> tuple[Tensor, Tensor]:
            moved = self._old if parameters is self.start else self._distributions(parameters)
            return objective(moved), self._kl(self._old, moved)

        at, delta = self._variable(), self._team.scalar("target_kl")
        slope = gradient(objective(self._distributions(at)), at)
        direction = conjugate_gradient(self._fisher, slope, self._team.settings.cg_max_steps)
        curvature = dot(slope, direction)
        full = torch.where(curvature > 0, (2 * delta / curvature).sqrt(), 0)[:, None] * direction
        half = torch.full_like(delta, 0.5)
        self.latest = line_search(measure, self.start, full, _KL_TOLERANCE * delta, half, _HALVINGS)
        with torch.no_grad():
            self.log_ratios = self._log_ratios(self._distributions(self.latest.parameters))


class MATRPO(TeamAlgorithm[MATRPOSettings]):
    Settings = MATRPOSettings

    def __init__(self, cohort: Cohort[MATRPOSettings]) -> None:
        settings = cohort.settings[0]
        super().__init__(cohort, settings.n_envs)
        policies = [Policy(settings.blueprint(spaces)) for spaces in self.roster.spaces]
        seats = list(range(len(self.roster)))
        opinions = {
            "consensus": [{seat: seats} for seat in seats],
            "independent": [{seat: [seat]} for seat in seats],
            "central": [{seat: [seat] for seat in seats}],
        }[settings.mode]
        self.controllers = [Controller(cohort, policies, each) for each in opinions]
        self._players = [
            each.policy.agents(each.weights.frozen, seat)
            for each in self.controllers
            for seat in each.seats
        ]
        self._edges = settings.edges(self.roster)
        self._noise, self._shuffling = cohort.streams("actions"), cohort.streams("batches")

    def iterate(self) -> Scalars:
        rollout = self.collect()
        estimates, value_losses = zip(
            *(self._evaluate(each, rollout) for each in self.controllers), strict=True
        )
        active = torch.stack([rollout.active[..., c.seats].amax(2) for c in self.controllers], 1)
        scaled = standardised(torch.stack(estimates, 1), active, together=bool(self._edges))
        problems = [
            LocalProblem(self, controller, rollout, scaled[:, index])
            for index, controller in enumerate(self.controllers)
        ]
        scalars = self._agree(problems, rollout) if self._edges else {}
        for controller, problem in zip(self.controllers, problems, strict=True):
            if not self._edges:
                problem.step(lambda log_ratios: log_ratios.new_zeros(()))
            controller.weights.flat.copy_(problem.latest.parameters)
        each = {
            "kl": [problem.latest.kl for problem in problems],
            "surrogate_gain": [problem.gain(problem.log_ratios) for problem in problems],
            "value_loss": list(value_losses),
        }
        return scalars | {name: torch.stack(values, 1).mean(1) for name, values in each.items()}

    @torch.no_grad()
    def collect(self) -> Rollout:
        shape, roster = (self.settings.n_steps, self.settings.n_envs), self.roster
        noise = [
            np.stack([policy.head.noise(random, *shape) for random in self._noise.generators], 1)
            for policy, _ in self._players
        ]
        seen, steps = [], []
        samples: list[list[Array]] = [[] for _ in self._players]
        for time in range(self.settings.n_steps):
            seen.append(self.scenes.observations * self.scenes.present[..., None])
            actions = self.scenes.blank_actions()
            for seat, (policy, weights) in enumerate(self._players):
                own = roster.observed(seen[-1][:, :, seat], seat)
                samples[seat].append(sample := policy.act(weights, own, noise[seat][time]))
                actions[:, :, seat, : sample.shape[2]] = policy.head.to_env(sample)
            steps.append(self.scenes.step(actions))

        def rows(over_time: Sequence[Array]) -> Tensor:
            return self.cohort.tensor(np.concatenate(over_time, axis=1))

        def by_seat(over_time: Sequence[Array]) -> list[Tensor]:
            whole = np.concatenate(over_time, axis=1)
            own = (roster.observed(whole[:, :, seat], seat) for seat in range(len(roster)))
            return [self.cohort.tensor(each) for each in own]

        return Rollout(
            by_seat(seen),
            [rows(each) for each in samples],
            by_seat([step.outcomes * step.remaining[..., None] for step in steps]),
            *(rows([getattr(s, name) for s in steps]).float() for name in Rollout._fields[3:]),
        )

    def _evaluate(self, controller: Controller, rollout: Rollout) -> tuple[Tensor, Tensor]:
        """Returns the advantages [members, rows], then fits the critic and returns its loss."""
        seats, inputs = controller.seats, controller.inputs(rollout.observations)
        remaining = rollout.remaining[..., seats]
        with torch.no_grad():
            values = controller.values(inputs)
            over_time = (
                rollout.rewards[..., seats].mean(2),
                values,
                controller.values(controller.inputs(rollout.outcomes)),
                remaining.amax(2) == 0,
                (remaining * (1 - rollout.truncated[..., seats])).amax(2) == 0,
            )
            estimates = advantages(
                *(each.unflatten(1, (self.settings.n_steps, -1)) for each in over_time),
                *(self.scalar("gamma"), self.scalar("gae_lambda")),
            ).flatten(1)
        returns, active = estimates + values, rollout.active[..., seats].amax(2)
        learning_rate, losses = self.scalar("learning_rate"), []
        for _ in range(self.settings.n_critic_updates):
            order = self.cohort.tensor(self._shuffling.permutation(returns.shape[1]))
            shuffled = (
                inputs.gather(1, order[..., None].expand_as(inputs)),
                returns.gather(1, order),
                active.gather(1, order),
            )
            batches = (each.split(self.settings.batch_size, 1) for each in shuffled)
            for seen, targets, counts in zip(*batches, strict=True):
                errors = (controller.values(seen) - targets).square()
                loss = (errors * counts).sum(1) / counts.sum(1).clamp(min=1)
                controller.critic_weights.backward(loss)
                controller.optimiser.step(learning_rate)
                losses.append(loss.detach())
        return estimates, torch.stack(losses, 1).mean(1)

    def _agree(self, problems: Sequence[LocalProblem], rollout: Rollout) -> dict[str, Tensor]:
        """The ADMM rounds. Returns the disagreement in each, and at the end on each edge."""
        counts = rollout.active.mT[:, :, None].unbind(1)
        consensus = Consensus(self._edges, self.scalar("rho"), problems[0].log_ratios, counts)
        scalars = {}
        for number, edge in enumerate(self._schedule(), start=1):
            for seat in self._edges[edge]:
                problems[seat].step(partial(consensus.penalty, seat))
            log_ratios = [problem.log_ratios for problem in problems]
            consensus.exchange(edge, log_ratios)
            scalars[f"round_disagreement/{number}"] = consensus.disagreement(edge, log_ratios)
        names = self.roster.names
        final = {
            f"disagreement/{names[i]}-{names[j]}": consensus.disagreement(edge, log_ratios)
            for edge, (i, j) in enumerate(self._edges)
        }
        return scalars | final | {"disagreement": torch.stack([*final.values()], 1).mean(1)}

    def _schedule(self) -> list[int]:
        """The edge of each round. A cohort steps as one, so no run's seed decides it."""
        random, edges, rounds = (
            generator("edges", self.iterations),
            len(self._edges),
            self.settings.admm_rounds,
        )
        one_pass = random.permutation if self.settings.edge_order == "random" else np.arange
        return [int(edge) for _ in range(0, rounds, edges) for edge in one_pass(edges)][:rounds]

    def agents(self) -> Mapping[str, Agents]:
        return dict(zip(self.roster.names, self._players, strict=True))

    def healthy(self) -> Array:
        sums = [w.flat.sum(1) for c in self.controllers for w in (c.weights, c.critic_weights)]
        return torch.stack(sums).isfinite().all(dim=0).cpu().numpy()

    def start_seat(self, member: int, seat: int, parent: State) -> None:
        inherit(self._players[seat], member, parent)

    def parts(self) -> Parts:
        return {
            "scenes": self.scenes,
            "controllers": {str(index): each for index, each in enumerate(self.controllers)},
            "noise": self._noise,
            "shuffling": self._shuffling,
        }


def standardised(estimates: Tensor, active: Tensor, *, together: bool) -> Tensor:
    """[members, controllers, rows] with mean 0 and spread 1 where `active`, and 0 elsewhere.

    Agents that must agree use one scale, so that their advantages still add up to the team's.
    """

    def mean(x: Tensor) -> Tensor:
        total, count = (x * active).sum(2, keepdim=True), active.sum(2, keepdim=True)
        if together:
            total, count = total.sum(1, keepdim=True), count.sum(1, keepdim=True)
        return total / count.clamp(min=1)

    centred = estimates - mean(estimates)
    return centred * active / (mean(centred.square()).sqrt() + 1e-8)
