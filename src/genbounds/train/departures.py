"""Short phrases for whatever makes a user's run other than plain SGD."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import Optimizer

from genbounds.core.autodiff import trainable
from genbounds.core.problem import Problem
from genbounds.inputs.models.copies import (
    copy_module,
    model_outputs,
    ordinary_arithmetic,
    plain_kernels,
    random_state,
)

DROPOUT = "dropout in training mode"
BATCH_NORM = "BatchNorm in training mode"
RANDOMNESS = "dropout or other randomness in training mode"
UNPAIRED = "steps that were not recorded exactly once"
OTHER_GRADIENT = "a gradient other than the batch's mean loss's (clipping, a penalty, another loss)"

_SGD_OPTIONS = {"momentum": "momentum", "maximize": "maximize=True"}


def of_optimizer(optimizer: Optimizer) -> Iterator[str]:
    groups = active_groups(optimizer)
    plain = type(optimizer) is torch.optim.SGD
    if not plain:
        name = type(optimizer).__name__
        yield "an optimiser that is not torch's SGD" if name == "SGD" else name
    options = {"weight_decay": "weight decay"} | (_SGD_OPTIONS if plain else {})
    for option, phrase in options.items():
        if any(group.get(option) for group in groups):
            yield phrase
    if len({float(group["lr"]) for group in groups}) > 1:
        yield "different rates by group"


def of_parameters(optimizer: Optimizer, model: nn.Module) -> Iterator[str]:
    groups = optimizer.param_groups
    stepped = {weight for group in groups for weight in group["params"] if weight.requires_grad}
    own = set(trainable(model))
    if own - stepped:
        yield "trainable parameters that the optimiser does not update"
    if stepped - own:
        yield "parameters outside the model"


def active_groups(optimizer: Optimizer) -> list[dict[str, Any]]:
    return [g for g in optimizer.param_groups if any(p.requires_grad for p in g["params"])]


def of_layers(model: nn.Module) -> Iterator[str]:
    for module in model.modules():
        if module.training and isinstance(module, nn.modules.dropout._DropoutNd) and module.p > 0:
            yield DROPOUT
        if module.training and isinstance(module, nn.modules.batchnorm._BatchNorm):
            yield BATCH_NORM


@plain_kernels()
@torch.no_grad()
def of_randomness(problem: Problem) -> list[str]:
    network = copy_module(problem.model)
    network.to(dtype=problem.dtype)
    before = random_state()
    model_outputs(problem, network, problem.examples(slice(None), problem.dtype)[0], problem.dtype)
    return [] if random_state() == before else [RANDOMNESS]


class ExpectedGradient:
    """The gradient of a batch's mean loss, to hold against the one that the step goes on to use."""

    @ordinary_arithmetic()
    def __init__(self, summed: Iterable[tuple[Tensor, Tensor]], count: int, typical: float) -> None:
        """`typical` is an example's gradient norm."""
        self.typical = typical
        self.means = {weight: gradient.to_dense() / count for weight, gradient in summed}

    @ordinary_arithmetic()
    @torch.no_grad()
    def was_not_used(self) -> bool:
        lengths = []
        for weight, mean in self.means.items():
            used = 0 if weight.grad is None else weight.grad.to_dense().to(mean)
            lengths.append(torch.stack([(mean - used).norm(), mean.norm()]))
        gap, size = torch.stack(lengths).norm(dim=0).tolist()
        share = 0.1 if lengths[0].is_cuda else 0.01  # TF32's rounding flips gates
        # The last two terms are for float32's rounding of 1 - p once the loss is tiny.
        return bool(gap > share * size + 1e-3 * self.typical + 1e-4)
