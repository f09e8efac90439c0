"""The switch for the pipelined mode, which PPO and A2C share."""

from typing import Self

from pydantic import model_validator

from rlfleet.algorithms.settings.base import AlgorithmSettings

_CAN_BE_PIPELINED = ("rlfleet.algorithms.a2c:A2C", "rlfleet.algorithms.ppo:PPO")


class Pipelining(AlgorithmSettings):
    pipelined: bool = False
    """Collect each rollout while learning from the one before. It pays with `env_workers`."""

    @model_validator(mode="after")
    def _check_pipelined(self) -> Self:
        if self.pipelined and self.implementation not in _CAN_BE_PIPELINED:
            raise ValueError("pipelined is only for ppo and a2c")
        return self


def is_pipelined(settings: AlgorithmSettings) -> bool:
    return isinstance(settings, Pipelining) and settings.pipelined
