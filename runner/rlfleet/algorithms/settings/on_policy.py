"""Settings that the on-policy algorithms share. Names and defaults are Stable-Baselines3's."""

from typing import TYPE_CHECKING, Any

from pydantic import model_validator

from rlfleet.algorithms.settings.base import (
    NO_NORMALISATION,
    Activation,
    AlgorithmSettings,
    Normalize,
)
from rlfleet.settings import Count, Fraction, Real, Schedule, Settings

if TYPE_CHECKING:
    from rlfleet.algorithms.blueprint import Blueprint
    from rlfleet.envs.spaces import Spaces
    from rlfleet.envs.spec import EnvSpec


class ActorCriticLayers(Settings):
    """Hidden layers. One list stands for both networks."""

    pi: tuple[Count, ...] = (64, 64)
    """Of the policy."""
    vf: tuple[Count, ...] = (64, 64)
    """Of the value function."""

    @model_validator(mode="before")
    @classmethod
    def _from_list(cls, value: Any) -> Any:
        return {"pi": value, "vf": value} if isinstance(value, list | tuple) else value

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: Any, handler: Any) -> Any:
        return {"anyOf": [{"type": "array"}, handler(schema)]}


class ActorCriticKwargs(Settings):
    net_arch: ActorCriticLayers = ActorCriticLayers()
    """Hidden layers: a list, or `{pi: [...], vf: [...]}`."""
    activation_fn: Activation = "tanh"
    """Between the layers."""
    ortho_init: bool = True
    """Start from orthogonal weights."""
    log_std_init: Real = 0
    """The first log standard deviation of continuous actions."""


class OnPolicySettings(AlgorithmSettings):
    n_envs: Count = 1
    """Environments per run."""
    n_steps: Count = 2048
    """Steps of each environment in a rollout."""
    learning_rate: Schedule = 3e-4
    """A number, or `lin_X` to fall from X to 0."""
    gamma: Fraction = 0.99
    """The discount."""
    gae_lambda: Fraction = 0.95
    """Trades bias for variance in the advantage estimate."""
    normalize: Normalize = NO_NORMALISATION
    """Normalise observations and rewards: `true`, or a mapping."""
    policy_kwargs: ActorCriticKwargs = ActorCriticKwargs()
    """The networks."""

    def steps_per_iteration(self) -> int:
        return self.n_envs * self.n_steps

    def memory(self, env: "EnvSpec", steps: int) -> int:
        from rlfleet.envs.make import spaces_of

        layers, inputs = self.policy_kwargs.net_arch, spaces_of(env).observation.size
        rows = self.steps_per_iteration() * (3 * inputs + max(sum(layers.pi), sum(layers.vf)))
        weights = sum(width * max(width, inputs) for width in (*layers.pi, *layers.vf))
        return 4 * (rows + 8 * weights)

    def blueprint(self, spaces: "Spaces") -> "Blueprint":
        from rlfleet.algorithms.blueprint import Blueprint

        return Blueprint(
            observation=spaces.observation,
            action=spaces.action,
            hidden=self.policy_kwargs.net_arch.pi,
            critic=self.policy_kwargs.net_arch.vf,
            activation=self.policy_kwargs.activation_fn,
            head="categorical" if spaces.action.categories else "gaussian",
            clip_observations=self.normalize.observation_limit,
        )
