"""Norms of a perceptron's weight matrices, and its margins with the biases folded in."""

from typing import Any

import torch
from torch import Tensor, nn

from genbounds.core.losses import label_margins
from genbounds.core.perceptron import Layer, require_relu_layers
from genbounds.support.checks import require_finite
from genbounds.support.devices import usable_tensor

_LEVELS = 11  # of the positive margins, from the smallest to the median


def largest_singular_value(matrix: Tensor) -> float:
    """Return it for a finite matrix, working in the matrix's own precision."""
    scale = float(matrix.abs().max()) if matrix.numel() else 0.0
    if scale == 0:
        return 0.0
    # The smaller Gram matrix is far cheaper than an SVD; scaling keeps its entries in range.
    scaled = matrix / scale
    gram = scaled @ scaled.T if len(scaled) <= scaled.shape[1] else scaled.T @ scaled
    return scale * float(torch.linalg.eigvalsh(gram)[-1].sqrt())


def layer_norms(model: nn.Module) -> tuple[list[float], list[float]]:
    """Return the spectral and the Frobenius norms of a perceptron's weight matrices."""
    weights = [usable_tensor(layer.weight).double() for layer in require_relu_layers(model)]
    for weight in weights:
        require_finite("matrix", weight)
    return [largest_singular_value(w) for w in weights], [float(w.norm()) for w in weights]


def fold_biases(layers: list[Layer]) -> list[Tensor]:
    """Return matrices that compute the same outputs from (x, 1), in float64 on the CPU.

    Each hidden layer gains a unit that carries the 1 on. With no biases, nothing is added.
    """
    weights = [layer.weight.cpu().double() for layer in layers]
    if all(layer.bias is None for layer in layers):
        return weights
    folded = [torch.block_diag(weight, weight.new_ones(1, 1)) for weight in weights]
    for matrix, layer in zip(folded, layers, strict=True):
        if layer.bias is not None:
            matrix[:-1, -1] = layer.bias.cpu()
    return [*folded[:-1], folded[-1][:-1]]


def log_margins(matrices: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
    """Return the log of each margin over its input's norm, and -inf for an error or a tie."""
    found = []
    for inputs, labels in zip(x.split(2048), y.cpu().split(2048), strict=True):
        values = torch.ones(len(inputs), matrices[0].shape[1], dtype=torch.float64)
        values[:, : inputs[0].numel()] = inputs.flatten(1).cpu()
        log_gain = torch.zeros(len(inputs), dtype=torch.float64)
        # The network is homogeneous, so rescaling at each layer keeps any depth in range.
        for k, matrix in enumerate(matrices):
            norms = values.norm(dim=1).clamp(min=torch.finfo(torch.float64).tiny)
            values = (values.relu() if k else values) / norms[:, None] @ matrix.T
            log_gain += norms.log() if k else 0
        found.append(label_margins(values, labels).clamp(min=0).log() + log_gain)
    return torch.cat(found)


def margin_profile(layers: list[Layer], x: Tensor, y: Tensor) -> dict[str, list[Any]]:
    """Return the folded layers' sizes and norms, and the share of margins below some levels."""
    matrices = fold_biases(layers)
    ordered = log_margins(matrices, x, y).sort().values
    errors = int(ordered.isneginf().sum())
    ranks = torch.linspace(errors, (errors + len(y) - 1) // 2, _LEVELS, dtype=torch.float64).long()
    levels = ordered[ranks] if errors < len(y) else ordered[:0]
    return {
        "sizes": [matrices[0].shape[1], *map(len, matrices)],
        "spectral": [largest_singular_value(matrix) for matrix in matrices],
        "frobenius": [float(matrix.norm()) for matrix in matrices],
        "row_sums": [float(matrix.norm(dim=1).sum()) for matrix in matrices],
        "log_levels": levels.tolist(),
        "shares_below": (torch.searchsorted(ordered, levels).double() / len(y)).tolist(),
    }
