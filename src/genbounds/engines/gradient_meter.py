"""Gradient norms of batch after batch, while a model's weights change and nothing else does.

On a small batch, checking and recognising the model costs several times the measurement. Here
that is done once. The gradient of the summed loss comes with them.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from genbounds.core.autodiff import trainable
from genbounds.core.losses import is_named
from genbounds.core.perceptron import Layer, Passes, both_passes, perceptron_gradient_norms
from genbounds.core.problem import Problem
from genbounds.engines.any_module.example_loss import ExampleLoss
from genbounds.engines.any_module.norms import checked_loss, chunk_size, together
from genbounds.inputs.models.copies import isolated_state, plain_kernels
from genbounds.support.checks import require_finite


class Gradients(NamedTuple):
    norms: Tensor  # each example's. One that is extreme may be wrong, or NaN
    summed: Iterable[tuple[Tensor, Tensor]]  # each parameter with its gradient, found only if read


Meter = Callable[[Tensor, Tensor], Gradients | None]  # None means that it cannot tell


def gradient_meter(problem: Problem) -> Meter:
    """Return a function of batches like the problem's, which reads the weights as they are then.

    Call it under `ordinary_arithmetic`.
    """
    return _ModuleMeter(problem) if problem.perceptron is None else _PerceptronMeter(problem)


class _PerceptronMeter:
    def __init__(self, problem: Problem) -> None:
        linears = [each for each in problem.network.children() if isinstance(each, nn.Linear)]
        self.problem, self.layers = problem, [Layer(each.weight, each.bias) for each in linears]
        self.guard = nullcontext if is_named(problem.loss) else isolated_state

    def __call__(self, x: Tensor, y: Tensor) -> Gradients:
        device, dtype, loss = self.problem.device, self.problem.dtype, self.problem.loss
        require_finite("y", y)
        y = loss.targets(y, len(self.layers[-1].weight))
        y = y.to(device, dtype if y.is_floating_point() else None)
        layers = [layer.to(device, dtype) for layer in self.layers]
        with self.guard():
            passes = both_passes(layers, loss, x.flatten(1).to(device, dtype), y)
        return Gradients(perceptron_gradient_norms(passes), self._summed(passes))

    def _summed(self, passes: Passes) -> Iterator[tuple[Tensor, Tensor]]:
        for layer, rows, delta in zip(self.layers, passes.inputs, passes.deltas, strict=True):
            yield layer.weight, delta.T @ rows
            if layer.bias is not None:
                yield layer.bias, delta.sum(0)


class _ModuleMeter:
    def __init__(self, problem: Problem) -> None:
        with isolated_state(), plain_kernels():
            example_loss, self.use = checked_loss(problem, order=1)
            x, _ = problem.examples(slice(1), problem.dtype)
            self.outputs = example_loss.outputs(x).numel()
        self.problem = problem
        self.confirmed = self.failed = False

    def __call__(self, x: Tensor, y: Tensor) -> Gradients | None:
        if self.failed:
            return None
        require_finite("x", x)
        require_finite("y", y)
        x, y = x.to(self.problem.x.dtype), self.problem.loss.targets(y, self.outputs)
        problem, parts = replace(self.problem, x=x, y=y, copies={}), []
        with isolated_state(), plain_kernels():
            example_loss = ExampleLoss(problem, 1, problem.dtype)
            for batch in problem.batches(chunk_size(example_loss, self.use), problem.dtype):
                norms = together(example_loss, self.use, *batch, confirm=not self.confirmed)
                self.confirmed, self.failed = True, norms is None
                if norms is None:
                    return None
                parts.append(norms)
        return Gradients(torch.cat(parts), summed_gradient(problem, problem.model))


def summed_gradient(problem: Problem, model: nn.Module) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each of the model's parameters, with the summed loss's gradient in evaluation mode."""
    with isolated_state(), plain_kernels():
        example_loss = ExampleLoss(problem, 1, problem.dtype)
        value = example_loss(*problem.examples(slice(None), problem.dtype))
        parts = torch.autograd.grad(value, trainable(example_loss), materialize_grads=True)
    yield from zip(trainable(model), parts, strict=True)
