"""The layers and the pooling of `InvariantNet` on a CPU.

Sets go a few hundred rows at a time, so that they stay in cache between BLAS's products, and all
that lies between two products is one compiled loop. The way back needs only each layer's inputs
and a byte for each ReLU.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlfleet.compiling import compiled
from rlfleet.state import Array

_ROWS_AT_A_TIME = 192


@compiled
def _mix(products: Array, bias: Array, count: int, outputs: Array, gates: Array) -> None:
    """One layer from its `products` [rows, 2 × width]. `gates` notes which ReLUs were open."""
    width, share, zero = outputs.shape[1], np.float32(1 / count), np.float32(0)
    total = np.empty(width, np.float32)
    for first in range(0, len(products), count):
        for unit in range(width):
            total[unit] = np.float32(count - 1) * bias[unit]
        for row in range(first, first + count):
            sent = products[row]
            for unit in range(width):
                total[unit] += sent[unit]
        for row in range(first, first + count):
            sent, kept, own_bias = products[row, :width], products[row, width:], bias[width:]
            output, gate = outputs[row], gates[row]
            for unit in range(width):
                received, own = (total[unit] - sent[unit]) * share, kept[unit] + own_bias[unit]
                output[unit] = (max(received, zero) + max(own, zero)) * share
                gate[unit] = np.uint8(received > 0) | np.uint8(own > 0) << 1


@compiled
def _pool_max(outputs: Array, count: int, pooled: Array, gates: Array) -> None:
    """Also shuts the gates of all rows but the first winner, as no gradient reaches them."""
    width = outputs.shape[1]
    sought = np.empty(width, np.float32)
    for index in range(len(pooled)):
        best = pooled[index]
        for unit in range(width):
            best[unit] = 0
        for row in range(index * count, (index + 1) * count):
            output = outputs[row]
            for unit in range(width):
                best[unit] = max(best[unit], output[unit])
        for unit in range(width):
            sought[unit] = best[unit]
        for row in range(index * count, (index + 1) * count):
            output, gate = outputs[row], gates[row]
            for unit in range(width):
                wins = output[unit] == sought[unit]
                gate[unit] *= np.uint8(wins)
                sought[unit] = np.float32(-1) if wins else sought[unit]


@compiled
def _unmix(
    gradient: Array, repeats: int, gates: Array, count: int, of_products: Array, of_bias: Array
) -> None:
    """The way back through `_mix`. A row of `gradient` serves `repeats` rows of the layer."""
    width, share = gates.shape[1], np.float32(1 / count)
    total = np.empty(width, np.float32)
    for first in range(0, len(gates), count):
        for unit in range(width):
            total[unit] = 0
        for row in range(first, first + count):
            above, gate = gradient[row // repeats], gates[row]
            sent, kept = of_products[row, :width], of_products[row, width:]
            for unit in range(width):
                scaled = above[unit] * share
                sent[unit] = scaled * share * np.float32(gate[unit] & 1)
                kept[unit] = scaled * np.float32(gate[unit] >> 1)
            for unit in range(width):
                total[unit] += sent[unit]
        for row in range(first, first + count):
            both = of_products[row]
            for unit in range(width):
                both[unit] = total[unit] - both[unit]
            for unit in range(2 * width):
                of_bias[unit] += both[unit]


def _blocks(sets: int, count: int) -> list[tuple[slice, slice]]:
    """Runs of sets, each with its rows."""
    size = max(1, _ROWS_AT_A_TIME // count)
    starts = range(0, sets, size)
    return [(slice(at, at + size), slice(at * count, (at + size) * count)) for at in starts]


class PooledLayers(torch.autograd.Function):
    """From `sets` [members, sets, rows, width] and each layer's weight and bias."""

    @staticmethod
    @np.errstate(all="ignore")
    def forward(context: Any, pooling: str, sets: Tensor, *layers: Tensor) -> Tensor:
        members, size, count, _ = sets.shape
        arrays = [tensor.detach().numpy() for tensor in layers]
        weights, biases = arrays[0::2], arrays[1::2]
        shapes = [(members, size * count, bias.shape[1] // 2) for bias in biases]
        inputs = [np.ascontiguousarray(sets.detach().numpy()).reshape(members, size * count, -1)]
        inputs += [np.empty(shape, np.float32) for shape in shapes[:-1]]
        gates = [np.empty(shape, np.uint8) for shape in shapes]
        pooled = np.empty((members, size, shapes[-1][2]), np.float32)
        for member in range(members):
            own = [
                (w[member].T.copy(), b[member].copy()) for w, b in zip(weights, biases, strict=True)
            ]
            for block, rows in _blocks(size, count):
                below = inputs[0][member, rows]
                for index, (matrix, bias) in enumerate(own):
                    products, gate = below @ matrix, gates[index][member, rows]
                    is_last = index == len(own) - 1
                    below = (
                        np.empty(gate.shape, np.float32)
                        if is_last
                        else inputs[index + 1][member, rows]
                    )
                    _mix(products, bias, count, below, gate)
                if pooling == "max":
                    _pool_max(below, count, pooled[member, block], gate)
                else:
                    pooled[member, block] = below.reshape(-1, count, below.shape[1]).mean(axis=1)
        context.saved = pooling, count, weights, inputs, gates
        return torch.from_numpy(pooled)

    @staticmethod
    @torch.autograd.function.once_differentiable
    @np.errstate(all="ignore")
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        pooling, count, weights, inputs, gates = context.saved
        of_pooled = np.ascontiguousarray(gradient.numpy() / (1 if pooling == "max" else count))
        members, size, _ = of_pooled.shape
        wants_inputs, wants_weights = context.needs_input_grad[1], any(context.needs_input_grad[2:])
        of_inputs = np.empty_like(inputs[0])
        of_layers = [
            np.zeros(shape, np.float32) for w in weights for shape in (w.shape, w.shape[:2])
        ]
        for member in range(members):
            for block, rows in _blocks(size, count):
                above, repeats = of_pooled[member, block], count
                for index in reversed(range(len(weights))):
                    gate = gates[index][member, rows]
                    of_products = np.empty((len(gate), 2 * gate.shape[1]), np.float32)
                    _unmix(
                        above, repeats, gate, count, of_products, of_layers[2 * index + 1][member]
                    )
                    if wants_weights:
                        of_layers[2 * index][member] += of_products.T @ inputs[index][member, rows]
                    if index > 0 or wants_inputs:
                        above, repeats = of_products @ weights[index][member], 1
                if wants_inputs:
                    of_inputs[member, rows] = above
        of_sets = torch.from_numpy(of_inputs).view(members, size, count, -1)
        of_weights = [torch.from_numpy(each) if wants_weights else None for each in of_layers]
        return None, of_sets if wants_inputs else None, *of_weights
