"""Action distributions over [members, rows]. Actions are [members, rows, action size].

None draws random numbers: each member brings noise from its own stream.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)


class Distribution(ABC):
    @abstractmethod
    def mode(self) -> Tensor:
        """The deterministic action."""

    @abstractmethod
    def sample(self, noise: Tensor) -> Tensor:
        """The action that `noise`, as its head draws it, stands for."""

    def log_prob(self, actions: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} has no density.")

    def entropy(self) -> Tensor | None:
        """None where it has no closed form."""
        return None

    def kl(self, other: Self) -> Tensor:
        """KL(self ‖ other)."""
        raise NotImplementedError(f"{type(self).__name__} has no KL divergence.")


class Categorical(Distribution):
    """Independent choices, one among each of `sizes`, from concatenated logits."""

    def __init__(self, logits: Tensor, sizes: Sequence[int]) -> None:
        # Choices go before rows, since torch is slow along a short last axis.
        self.logits = logits.mT.contiguous().split(list(sizes), dim=1)

    @property
    def log_probs(self) -> list[Tensor]:
        """[members, choices, rows] for each entry of the action."""
        if not hasattr(self, "_log_probs"):
            shifted = [each - each.detach().amax(1, keepdim=True) for each in self.logits]
            self._log_probs = [each - each.exp().sum(1, keepdim=True).log() for each in shifted]
        return self._log_probs

    def mode(self) -> Tensor:
        return torch.stack([each.mT.argmax(dim=2) for each in self.logits], dim=2)

    def sample(self, noise: Tensor) -> Tensor:
        """Inverts each cumulative distribution at uniform `noise`."""
        choices = [
            (each[:, :-1].exp().cumsum(1) <= noise[:, None, :, entry]).sum(1)
            for entry, each in enumerate(self.log_probs)
        ]
        return torch.stack(choices, dim=2)

    def log_prob(self, actions: Tensor) -> Tensor:
        chosen = actions.long().mT.split(1, dim=1)
        return _total([p.gather(1, a)[:, 0] for p, a in zip(self.log_probs, chosen, strict=True)])

    def entropy(self) -> Tensor:
        return -_total([(each.exp() * each).sum(1) for each in self.log_probs])

    def kl(self, other: Self) -> Tensor:
        pairs = zip(self.log_probs, other.log_probs, strict=True)
        return _total([(p.exp() * (p - q)).sum(1) for p, q in pairs])


class Gaussian(Distribution):
    """Independent normal entries. `log_std` broadcasts to the shape of `mean`."""

    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self.mean, self.log_std = mean, log_std

    def mode(self) -> Tensor:
        return self.mean

    def sample(self, noise: Tensor) -> Tensor:
        return self.mean + self.log_std.exp() * noise

    def log_prob(self, actions: Tensor) -> Tensor:
        standardised = (actions - self.mean) * (-self.log_std).exp()
        return (-0.5 * standardised.square() - (self.log_std + HALF_LOG_TAU)).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + (0.5 + HALF_LOG_TAU)).sum(-1).expand(self.mean.shape[:-1])

    def kl(self, other: Self) -> Tensor:
        log_ratio = self.log_std - other.log_std
        distance = (self.mean - other.mean) * (-other.log_std).exp()
        return (0.5 * ((2 * log_ratio).exp() + distance.square() - 1) - log_ratio).sum(-1)


class Certain(Distribution):
    """Always the one action."""

    def __init__(self, action: Tensor) -> None:
        self.action = action

    def mode(self) -> Tensor:
        return self.action

    def sample(self, noise: Tensor) -> Tensor:
        return self.action


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], terms[0])
