"""The description of a policy that is stored beside its weights."""

from pydantic import ConfigDict, Field

from rlfleet.envs.spaces import Space
from rlfleet.errors import InputError
from rlfleet.settings import Json, Settings

HEADS = {
    "categorical": "rlfleet.algorithms.heads.basic:CategoricalHead",
    "gaussian": "rlfleet.algorithms.heads.basic:GaussianHead",
    "mixture": "rlfleet.algorithms.heads.mixture:MixtureHead",
    "sde": "rlfleet.algorithms.heads.sde:SdeHead",
    "greedy": "rlfleet.algorithms.heads.greedy:GreedyHead",
    "squashed": "rlfleet.algorithms.heads.squashed:SquashedHead",
    "deterministic": "rlfleet.algorithms.heads.deterministic:DeterministicHead",
    "soft": "rlfleet.algorithms.heads.soft:SoftHead",
}
"""A store holds these names and never a module path, so opening one runs no code from it."""


class Blueprint(Settings):
    """With a checkpoint, all that it takes to act. It does not depend on the algorithm."""

    model_config = ConfigDict(extra="ignore")

    observation: Space
    action: Space
    hidden: tuple[int, ...]
    activation: str
    head: str
    head_options: Json = Field(default_factory=dict)
    critic: tuple[int, ...] | None = None
    """The hidden layers of the state-value network, if there is one."""
    clip_observations: float | None = None
    """If set, observations are standardised by stored statistics, then clipped to this."""

    def head_reference(self) -> str:
        if self.head not in HEADS:
            raise InputError(f"This agent has a '{self.head}' policy. Upgrade rlfleet to use it.")
        return HEADS[self.head]
