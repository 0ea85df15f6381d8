"""Run a module so that a step of its training can be differentiated, or say why it cannot."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils import parameters_to_vector, vector_to_parameters
from torch.overrides import TorchFunctionMode

from genbounds.core.autodiff import differentiate, trainable
from genbounds.inputs.models.checks import first_line
from genbounds.inputs.models.copies import WidenedCopyMode, copy_module
from genbounds.train.minibatch import Training

_STEP = 1e-7  # of a difference of gradients in float64


class Statistic(NamedTuple):
    """Batch normalisation moves the buffer `running` this `share` of the way to `batch`."""

    running: Tensor
    batch: Tensor
    share: float


class Differentiable(TorchFunctionMode):
    """Supplies the derivatives that torch leaves out, and collects the batch's `statistics`."""

    def __init__(self) -> None:
        super().__init__()
        self.statistics: list[Statistic] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        options = kwargs or {}
        if func is torch._weight_norm:  # whose second derivative takes the length for a constant
            return args[0] * (args[1] / torch.norm_except_dim(args[0], 2, args[2]))
        if func is functional.batch_norm and args[1] is not None:
            x, mean, variance = args
            if options["training"]:
                axes, share = [0, *range(2, x.dim())], options["momentum"]
                self.statistics.append(Statistic(mean, x.mean(axes), share))
                self.statistics.append(Statistic(variance, x.var(axes), share))
            elif mean.requires_grad:
                x = (x.movedim(1, -1) - mean) / (variance + options["eps"]).sqrt()
                x = x if options["weight"] is None else x * options["weight"]
                x = x if options["bias"] is None else x + options["bias"]
                return x.movedim(-1, 1).contiguous()
        return func(*args, **options)


def require_second_derivative(run: Training) -> None:
    """Hold autograd's Hessian against a difference of gradients, on a few examples, in float64.

    The weights are moved a little first, off any kink and any layer of zeros.
    """
    network = copy_module(run.network).double()
    x, y = run.problem.examples(run.rows(0)[:8], torch.float64)
    weights, generator = trainable(network), torch.Generator().manual_seed(0)

    def gradient(point: Tensor, again: bool = False) -> Tensor:
        vector_to_parameters(point, weights)
        with run.seeded(0), WidenedCopyMode((), torch.float64), Differentiable():
            value = run.problem.loss(network(x.clone()), y).mean()
        return differentiate(value, weights, again=again)

    start = parameters_to_vector(weight.detach().contiguous() for weight in weights)
    shake, direction = torch.randn(2, len(start), generator=generator).to(start)
    start, direction = start + 1e-3 * shake, direction / direction.norm()
    try:
        slope = gradient(start, again=True)
        product = differentiate(slope @ direction, weights)
    except RuntimeError as error:
        raise ValueError(
            f"influence needs second derivatives, which torch cannot take here: {first_line(error)}"
        ) from error
    difference = (gradient(start + _STEP * direction) - slope.detach()) / _STEP
    if not torch.dist(product, difference) <= 1e-3 * difference.norm() + 1e-7 * slope.norm():
        raise ValueError(
            "influence needs second derivatives, and autograd's are wrong for this model and loss; "
            "look for detach(), no_grad(), spectral_norm, an autograd.Function or a counter"
        )
