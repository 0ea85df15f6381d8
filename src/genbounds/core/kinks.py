"""Where a ReLU perceptron's gates switch. All of it runs in float64, where the model is."""

import math

import torch
from scipy import optimize
from torch import Tensor, nn

from genbounds.core.perceptron import Layer, forward_pass, input_norms_sq, require_relu_layers
from genbounds.core.weight_norms import largest_singular_value
from genbounds.support.devices import usable_model, usable_tensor


def _trace(model: nn.Module, x: Tensor) -> tuple[list[Layer], list[Tensor], list[Tensor]]:
    """Return the hidden layers, their inputs and their pre-activations."""
    model, x = usable_model(model), usable_tensor(x)
    layers = [layer.to(layer.weight.device, torch.float64) for layer in require_relu_layers(model)]
    if len(layers) < 2:
        raise ValueError("a network with no hidden layer has no gates")
    inputs = forward_pass(layers, x.to(layers[0].weight))[0][:-1]
    hidden = layers[:-1]
    pairs = zip(inputs, hidden, strict=True)
    return hidden, inputs, [nn.functional.linear(a, *layer) for a, layer in pairs]


def pre_activations(model: nn.Module, x: Tensor) -> list[Tensor]:
    """Return each hidden layer's pre-activations, of shape (n, width). Positive means open."""
    return _trace(model, x)[2]


def gates(model: nn.Module, x: Tensor) -> Tensor:
    """Return which gates are open, of shape (n, hidden units)."""
    return torch.cat(pre_activations(model, x), dim=1) > 0


def kink_distances(model: nn.Module, x: Tensor) -> Tensor:
    """Return the distance from each input to the edge of its linear region, of shape (n,).

    The region is a polyhedron, so this is the least |z| / |grad_x z| over the pre-activations z.
    A unit with z = 0 is on a kink, unless closed gates cut it off from every weight.
    """
    widest = max(len(layer.weight) for layer in require_relu_layers(model))
    rows = max(1, 2**22 // (widest * x.shape[1]))
    return torch.cat([_kink_distances(model, batch) for batch in x.split(rows)])


def _kink_distances(model: nn.Module, x: Tensor) -> Tensor:
    distances = []
    jacobian = None
    for layer, inputs, z in zip(*_trace(model, x), strict=True):
        if jacobian is None:
            jacobian, reachable = layer.weight[None], torch.ones_like(z[:, :1], dtype=torch.bool)
        else:
            jacobian = layer.weight @ (jacobian * (inputs > 0)[:, :, None])
            reachable = input_norms_sq(inputs, layer.bias is not None)[:, None] > 0
        ratios = torch.where(z == 0, 0, z.abs() / jacobian.norm(dim=2))
        distances.append(torch.where(reachable, ratios, math.inf))
    return torch.cat(distances, dim=1).amin(1)


def safe_radius(model: nn.Module, x: Tensor) -> float:
    """Return a radius in weight space within which no gate switches at the one input `x`.

    This is an explicit epsilon for Observation D.1, exact for one hidden layer. Within radius r a
    layer's pre-activations move by at most e = (|W| + r) e_before + r |input|.
    """
    hidden, inputs, pre = _trace(model, x[None])
    norms = [largest_singular_value(layer.weight) for layer in hidden]
    biases = [layer.bias is not None for layer in hidden]
    lengths = [float(each.sqrt()) for each in map(input_norms_sq, inputs, biases)]
    margins = [float(z.abs().min()) for z in pre]
    if min(margins) == 0:
        return 0.0

    def excess(radius: float) -> float:
        moved = [0.0]
        for norm, length in zip(norms, lengths, strict=True):
            moved.append((norm + radius) * moved[-1] + radius * length)
        return max(move - margin for move, margin in zip(moved[1:], margins, strict=True))

    return float(optimize.bisect(excess, 0, 2 * margins[0] / lengths[0], xtol=1e-300, maxiter=2000))
