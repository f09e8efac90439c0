"""Optimisers over `Parameters`, with a learning rate and a state for each member."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from rlfleet.nets.parameters import Parameters
from rlfleet.state import Composite, Parts


def clip_gradient(parameters: Parameters, max_norm: Tensor) -> Tensor:
    """Scales each member's gradient down to `max_norm` [members]. Returns the norms before."""
    norms = parameters.grad.square().sum(dim=1).sqrt()
    parameters.grad.mul_((max_norm / (norms + 1e-6)).clamp(max=1)[:, None])
    return norms


def polyak(target: Tensor, source: Tensor, tau: Tensor) -> None:
    """Moves `target` [members, size] the share `tau` [members] of the way to `source`."""
    target.lerp_(source, tau[:, None])


class Optimiser(Composite, ABC):
    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters

    def step(self, learning_rate: Tensor, active: Tensor | None = None) -> None:
        """Descends the gradient. Members that are not `active` [members] change in no way."""
        if active is None:
            self._descend(learning_rate[:, None])
            return
        tensors = [self.parameters.flat, *self.parts().values()]
        before = [tensor.clone() for tensor in tensors]
        self._descend(learning_rate[:, None])
        for tensor, old in zip(tensors, before, strict=True):
            torch.where(active[:, None], tensor, old, out=tensor)

    @abstractmethod
    def _descend(self, learning_rate: Tensor) -> None: ...


class Adam(Optimiser):
    """Kingma and Ba (2015), as in `torch.optim.Adam`."""

    def __init__(self, parameters: Parameters, eps: float = 1e-8) -> None:
        super().__init__(parameters)
        self._eps = eps
        self._mean, self._square = torch.zeros(
            2, *parameters.flat.shape, device=parameters.flat.device
        )
        self._betas = parameters.flat.new_tensor([0.9, 0.999], dtype=torch.float64)
        self._powers = self._betas.new_ones(len(parameters.flat), 2)  # each β to the step count

    def _descend(self, learning_rate: Tensor) -> None:
        gradient = self.parameters.grad
        self._mean.lerp_(gradient, 1 - 0.9)
        self._square.mul_(0.999).addcmul_(gradient, gradient, value=1 - 0.999)
        unbiased = (1 - self._powers.mul_(self._betas)).float()
        scale = self._square.sqrt().div_(unbiased[:, 1:].sqrt()).add_(self._eps)
        self.parameters.flat.addcdiv_(self._mean * (-learning_rate / unbiased[:, :1]), scale)

    def parts(self) -> Parts:
        return {"mean": self._mean, "square": self._square, "powers": self._powers}


class RMSprop(Optimiser):
    """As `torch.optim.RMSprop` without momentum."""

    def __init__(self, parameters: Parameters, eps: float = 1e-5, alpha: float = 0.99) -> None:
        super().__init__(parameters)
        self._eps, self._alpha = eps, alpha
        self._square = torch.zeros_like(parameters.flat)

    def _descend(self, learning_rate: Tensor) -> None:
        gradient = self.parameters.grad
        self._square.mul_(self._alpha).addcmul_(gradient, gradient, value=1 - self._alpha)
        self.parameters.flat.addcdiv_(
            gradient * -learning_rate, self._square.sqrt().add_(self._eps)
        )

    def parts(self) -> Parts:
        return {"square": self._square}
