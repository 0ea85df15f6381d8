"""Gradient norms, a layer at a time, mostly without forming the gradients.

A weight that meets the rows a_t, and gets back the deltas d_t, has the gradient G = sum d_t a_t'.
So |G|^2 = sum over s and t of (d_s . d_t)(a_s . a_t). With few rows those two Gram matrices are far
smaller than G, and with many G itself is cheaper. Tied weights, and a layer that is called twice,
just meet more rows. Any other parameter has its gradient formed, for each example.
"""

import math

import torch
from torch import Tensor

from genbounds.engines.any_module.example_loss import ExampleLoss
from genbounds.engines.any_module.layers import Lookup, ParameterUse, TappedLayer
from genbounds.engines.any_module.vmapped import backpropagate, rows_of

_CANCELLATION = 1e-2  # a Gram sum below this share of its diagonal has lost too many digits
_CACHED_NUMBERS = 2**18  # about what a CPU's own cache holds


def batch_gradient_norms(
    example_loss: ExampleLoss, use: ParameterUse, x: Tensor, y: Tensor
) -> Tensor:
    """Return the norms, in float64."""
    passes, gradients = backpropagate(example_loss, list(use.layers), x, y)
    parts = [torch.zeros(len(x), dtype=torch.float64, device=x.device), *map(lengths, gradients)]
    while passes:  # which frees each layer's tensors as it goes
        name, met = passes.popitem()
        layer = use.layers[name]
        if isinstance(met[0].kind, Lookup):
            parts.append(_by_index(*rows_of(met)))
        elif _suits_gram(layer):
            parts.append(_by_gram(*rows_of(met)))
        else:  # a few examples at a time, so that their patches stay in the cache
            few = 1 + _CACHED_NUMBERS // (layer.rows * layer.widths[1]) if x.is_cpu else len(x)
            pieces = (rows_of(met, slice(k, k + few)) for k in range(0, len(x), few))
            parts.append(torch.cat([lengths(deltas.mT @ inputs) for deltas, inputs in pieces]))
    return lengths(torch.stack(parts, dim=1))


def numbers_for_gradient(use: ParameterUse) -> int:
    """Return about how many numbers one example needs at once."""
    formed = sum(size for name, size in use.sizes.items() if name not in use.layers)
    passing = [
        layer.rows * sum(layer.widths)
        + (3 * layer.kind.groups * layer.rows**2 if _suits_gram(layer) else use.sizes[name])
        for name, layer in use.layers.items()
        if not isinstance(layer.kind, Lookup)
    ]
    return 3 * (use.activations + formed) + 2 * max(passing, default=0)


def _suits_gram(layer: TappedLayer) -> bool:
    outputs, inputs = layer.widths
    return layer.rows == 1 or layer.rows * layer.kind.groups * (outputs + inputs) < outputs * inputs


def lengths(parts: Tensor) -> Tensor:
    """Return the length of each example's part, in float64."""
    parts = parts.reshape(len(parts), -1)
    width = math.gcd(parts.shape[1], 512)
    if parts.dtype != torch.float64 and width >= 8:  # short sums are safe in float32, and quicker
        found = lengths(torch.linalg.vector_norm(parts.view(len(parts), -1, width), dim=2).double())
        if ((found > 1e-12) & (found < 1e15)).all():
            return found
    exact: Tensor = torch.linalg.vector_norm(parts, dim=1, dtype=torch.float64)
    return exact


def _by_gram(deltas: Tensor, inputs: Tensor) -> Tensor:
    if deltas.shape[1:3] == (1, 1):
        return lengths(deltas) * lengths(inputs)
    of_deltas, of_inputs = deltas @ deltas.mT, inputs @ inputs.mT
    terms = of_deltas * of_inputs
    squares = terms.sum((1, 2, 3)).double()
    diagonal = terms.diagonal(dim1=2, dim2=3).sum((1, 2))
    tiny = torch.finfo(deltas.dtype).tiny ** 0.75
    smallest = torch.stack([part.amax((1, 2, 3)) for part in (of_deltas, of_inputs, terms)]).amin(0)
    sound = (squares >= _CANCELLATION * diagonal) & (smallest > tiny) & squares.isfinite()
    for k in (~sound).nonzero()[:, 0].tolist():
        squares[k] = (deltas[k].mT.double() @ inputs[k].double()).square().sum()
    return squares.sqrt()


def _by_index(deltas: Tensor, indices: Tensor) -> Tensor:
    """Add up an embedding's deltas at equal indices, at the first of their places."""
    deltas, (ordered, places) = deltas[:, 0], indices.flatten(1).long().sort(dim=1)
    slots = torch.empty_like(places).scatter_(1, places, torch.searchsorted(ordered, ordered))
    merged = torch.zeros_like(deltas).scatter_add_(1, slots[..., None].expand_as(deltas), deltas)
    return lengths(merged)
