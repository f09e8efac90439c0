"""The stacked MLP's passes in NumPy, whose matmul and tanh are several times faster than torch's.

Members go a few at a time, so that their activations stay in cache.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

ACTIVATIONS = ("tanh", "relu")
_ROWS_AT_A_TIME = 1024


def _blocks(inputs: Any) -> list[slice]:
    size = max(1, _ROWS_AT_A_TIME // max(1, inputs.shape[1]))
    return [slice(start, start + size) for start in range(0, len(inputs), size)]


class StackedMlp(torch.autograd.Function):
    @staticmethod
    @np.errstate(all="ignore")
    def forward(context: Any, activation: str, inputs: Tensor, *layers: Tensor) -> Tensor:
        arrays = [tensor.detach().numpy() for tensor in layers]
        weights, biases = arrays[0::2], arrays[1::2]
        values = [np.ascontiguousarray(inputs.detach().numpy())]
        values += [np.empty((*inputs.shape[:2], bias.shape[1]), np.float32) for bias in biases]
        for block in _blocks(inputs):
            for index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
                below, out, matrix = (
                    values[index][block],
                    values[index + 1][block],
                    weight[block].mT,
                )
                if torch.is_inference_mode_enabled():  # row by row: the same bits for any batch
                    np.matmul(below[:, :, None], matrix[:, None], out=out[:, :, None])
                else:
                    np.matmul(below, matrix, out=out)
                out += bias[block, None]
                if index < len(weights) - 1:
                    np.tanh(out, out=out) if activation == "tanh" else np.maximum(out, 0, out=out)
        context.saved = activation, weights, values[:-1]
        return torch.from_numpy(values[-1])

    @staticmethod
    @torch.autograd.function.once_differentiable
    @np.errstate(all="ignore")
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        activation, weights, values = context.saved
        of_outputs = np.ascontiguousarray(gradient.numpy())
        of_inputs = np.empty_like(values[0]) if context.needs_input_grad[1] else None
        of_layers = [
            np.empty(shape, np.float32) for w in weights for shape in (w.shape, w.shape[:2])
        ]
        ones = np.ones(of_outputs.shape[1], np.float32)
        for block in _blocks(of_outputs):
            delta = of_outputs[block]
            for index in reversed(range(len(weights))):
                below = values[index][block]
                np.matmul(delta.mT, below, out=of_layers[2 * index][block])
                np.matmul(ones, delta, out=of_layers[2 * index + 1][block])
                if index > 0:
                    delta = delta @ weights[index][block]
                    delta *= 1 - below * below if activation == "tanh" else below > 0
                elif of_inputs is not None:
                    of_inputs[block] = delta @ weights[0][block]
        first = None if of_inputs is None else torch.from_numpy(of_inputs)
        return None, first, *map(torch.from_numpy, of_layers)
