"""A ReLU multilayer perceptron: building one, its two passes, and its gradient norms."""

import math
from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from genbounds.core.losses import Loss
from genbounds.support.devices import Device, resolve_device


class Layer(NamedTuple):
    """A linear layer: `weight` is (outputs, inputs), and `bias` is (outputs,) or None."""

    weight: Tensor
    bias: Tensor | None

    def to(self, device: torch.device, dtype: torch.dtype) -> "Layer":
        bias = None if self.bias is None else self.bias.to(device, dtype)
        return Layer(self.weight.to(device, dtype), bias)


def mlp(
    widths: Sequence[int],
    *,
    seed: int = 0,
    bias: bool = True,
    dtype: torch.dtype = torch.float32,
    device: Device = None,
) -> nn.Sequential:
    """Return linear layers with ReLU between them, under torch's default initialisation.

    The weights depend on `seed` alone, not on the precision, processor, device or global generator.

    >>> [type(module).__name__ for module in mlp([784, 128, 10], seed=0)]
    ['Linear', 'ReLU', 'Linear']
    """
    if len(widths) < 2 or not all(isinstance(w, Integral) and w >= 1 for w in widths):
        raise ValueError(f"widths must be two or more positive integers, not {list(widths)}")
    linears = [nn.Linear(*sizes, bias=bias, device="meta") for sizes in pairwise(widths)]
    draw_default_weights(linears, int(seed))
    modules = [module for linear in linears for module in (linear, nn.ReLU())]
    return nn.Sequential(*modules[:-1]).to(resolve_device(device), dtype)


def draw_default_weights(layers: Sequence[nn.Linear | nn.Conv2d], seed: int) -> None:
    """Give the layers torch's default float32 weights, with the same bits on every processor.

    torch's `uniform_` rounds once where it can fuse a multiplication with an addition, and twice
    elsewhere. In float64 both are exact, so this always rounds once.
    """
    generator = torch.Generator().manual_seed(seed)
    for layer in layers:
        limit = float(np.float32(1 / math.sqrt(math.prod(layer.weight.shape[1:]))))
        for name, old in list(layer.named_parameters()):
            shares = torch.rand(old.shape, generator=generator, dtype=torch.float32, device="cpu")
            setattr(layer, name, nn.Parameter(shares.double().mul_(2 * limit).sub_(limit).float()))


def gaussian_mlp(widths: Sequence[int], rng: np.random.Generator, leak: float = 0) -> nn.Sequential:
    """Return the sensitivity report's network: Glorot's Gaussian weights, and no biases."""
    model = mlp(widths, bias=False)
    for weight in model.parameters():
        values = rng.normal(0, math.sqrt(2 / sum(weight.shape)), weight.shape)
        weight.detach().copy_(torch.from_numpy(values))
    if leak:
        for k in range(1, len(model), 2):
            model[k] = nn.LeakyReLU(leak)
    return model


def initialise_as_he(model: nn.Module, seed: int) -> nn.Module:
    """Redraw the weights, in place, at the scale that keeps a deep ReLU network's signal alive.

    These are torch's float32 normal draws, whose last bit depends on whether it uses AVX2.
    """
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.parameters():
        if parameter.dim() == 1:
            nn.init.zeros_(parameter)
        else:
            nn.init.kaiming_normal_(parameter, generator=generator)
    return model


def with_weights(*matrices: list[list[float]]) -> nn.Sequential:
    """Return the float64 perceptron, without biases, that has these weight matrices."""
    weights = [nn.Parameter(torch.tensor(matrix, dtype=torch.float64)) for matrix in matrices]
    return chain([Layer(weight, None) for weight in weights])


def chain(layers: Sequence[Layer]) -> nn.Sequential:
    """Return the plain perceptron whose parameters are these very `nn.Parameter` objects."""
    modules: list[nn.Module] = []
    for layer in layers:
        linear = nn.Linear(layer.weight.shape[1], len(layer.weight), bias=False, device="meta")
        for name, parameter in layer._asdict().items():
            setattr(linear, name, parameter)
        modules += [linear, nn.ReLU()]
    return nn.Sequential(*modules[:-1])


def relu_layers(model: nn.Module) -> list[Layer] | None:
    """Return the layers if `model` is provably a plain ReLU perceptron, and None otherwise.

    Subclasses, hooks, and frozen, shared or stray parameters all change the function or its
    gradient, so none of them may reach a path that assumes this form.
    """
    if type(model) is not nn.Sequential or len(model) % 2 == 0:
        return None
    modules = list(model)
    if any(type(module) is not nn.Linear for module in modules[::2]):
        return None
    if any(type(module) is not nn.ReLU for module in modules[1::2]):
        return None
    if any(is_altered(module) for module in (model, *modules)):
        return None
    tensors = [t for linear in modules[::2] for t in (linear.weight, linear.bias) if t is not None]
    parameters = list(model.parameters())
    if list(map(id, tensors)) != list(map(id, parameters)):
        return None
    if not all(type(p) is nn.Parameter and p.requires_grad for p in parameters):
        return None
    return [
        Layer(linear.weight.detach(), None if linear.bias is None else linear.bias.detach())
        for linear in modules
        if isinstance(linear, nn.Linear)
    ]


def require_relu_layers(model: nn.Module) -> list[Layer]:
    """Return the layers of a plain ReLU perceptron, and refuse any other model."""
    layers = relu_layers(model)
    if layers is None:
        raise ValueError("this needs a plain nn.Sequential of Linear layers with ReLU between them")
    return layers


def is_altered(module: nn.Module) -> bool:
    """Say whether a hook, or a replaced `forward`, may change what the module's class does."""
    hooks = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    return "forward" in vars(module) or any(
        getattr(module, name) or getattr(nn.modules.module, f"_global{name}") for name in hooks
    )


def forward_pass(layers: Sequence[Layer], x: Tensor) -> tuple[list[Tensor], Tensor]:
    """Return each layer's input, of shape (n, width), and the network's output."""
    inputs = [x]
    for layer in layers[:-1]:
        inputs.append(nn.functional.linear(inputs[-1], *layer).relu_())
    return inputs, nn.functional.linear(inputs[-1], *layers[-1])


def backward_pass(layers: Sequence[Layer], inputs: Sequence[Tensor], slope: Tensor) -> list[Tensor]:
    """Return the loss's gradient in each layer's output, given `slope`, that in the last one's."""
    deltas = [slope]
    for layer, activation in zip(layers[:0:-1], inputs[:0:-1], strict=True):
        deltas.append((deltas[-1] @ layer.weight) * activation.sign())  # a mask of bools is slower
    return deltas[::-1]


def input_norms_sq(inputs: Tensor, bias: bool) -> Tensor:
    """Return each |input|^2, counting the constant 1 that a bias multiplies."""
    norms: Tensor = torch.linalg.vector_norm(inputs, dim=-1)
    return norms.square() + float(bias)


class Passes(NamedTuple):
    """The forward and backward passes of n examples. Each list runs over the layers."""

    inputs: list[Tensor]  # (n, inputs)
    deltas: list[Tensor]  # (n, outputs): the loss's gradient in the layer's output
    biases: list[bool]
    upper_weights: list[Tensor]  # all but the first: (inputs, outputs), or that for each example
    loss: Loss
    outputs: Tensor  # (n, C)
    y: Tensor

    @property
    def lengths(self) -> list[Tensor]:
        """The length of each layer's input, with the 1 that a bias multiplies, as (n, 1)."""
        return [each.sqrt()[:, None] for each in map(input_norms_sq, self.inputs, self.biases)]


@torch.no_grad()
def both_passes(layers: list[Layer], loss: Loss, x: Tensor, y: Tensor) -> Passes:
    """Send the examples forwards and backwards through one network."""
    inputs, outputs = forward_pass(layers, x)
    deltas = backward_pass(layers, inputs, loss.gradients(outputs, y))
    biases = [layer.bias is not None for layer in layers]
    upper_weights = [layer.weight.T for layer in layers[1:]]
    return Passes(inputs, deltas, biases, upper_weights, loss, outputs, y)


def perceptron_gradient_norms(passes: Passes) -> Tensor:
    """Return each example's gradient norm, sqrt(sum over the layers of |delta|^2 |input|^2).

    A layer's gradient is the outer product of its delta and its input, so it is never formed.
    """
    terms = [
        delta.double().norm(dim=1).square() * input_norms_sq(inputs, bias)
        for inputs, delta, bias in zip(passes.inputs, passes.deltas, passes.biases, strict=True)
    ]
    return torch.stack(terms).sum(0).sqrt()
