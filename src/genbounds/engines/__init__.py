"""The same results as `core`, faster. `choose_engine` is the one place that picks among them."""

import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from genbounds.core.hessian import reduced_hessian_norms
from genbounds.core.losses import is_named
from genbounds.core.perceptron import Passes, both_passes, perceptron_gradient_norms
from genbounds.core.problem import Problem
from genbounds.core.sgd import Outcome, Plan, TextbookRun
from genbounds.engines.any_module.layers import read_gates
from genbounds.engines.any_module.norms import NotFiniteError, autograd_hessian_norm, general_norms
from genbounds.engines.cpu.run import CompiledRun
from genbounds.engines.in_turn import run_in_turn
from genbounds.engines.stacked.sgd import run_together
from genbounds.inputs.models.copies import working_copy
from genbounds.inputs.models.derivatives import check_loss

_BATCH_NUMBERS = 2**24  # in a batch's largest array
_UNDERFLOW = 1e-18  # below this, a square is lost in float32
# A stacked step is dozens of small kernels, however few its runs. `make gpu-check` times this.
FEWEST_STACKED = 16


class Engine(NamedTuple):
    """Each example's gradient norm (order 1) or Hessian norm (2), and SGD with its twins."""

    norms: Callable[[Problem, int], Tensor]
    train: Callable[[Sequence[Plan]], list[Outcome]]


def choose_engine(problem: Problem, *, training: bool = False, runs: int | None = None) -> Engine:
    """Return the fastest engine that can do the work.

    `runs` counts the SGD runs, twins included, if the user left the device to "auto".

    1. A model that is not known to be a ReLU perceptron takes `any_module`.
    2. So does training under a loss of the user's own, whose derivatives no kernel has.
    3. Under "auto", a few runs take `cpu` wherever the model is: they would not fill a GPU.
    4. Off the CPU, a perceptron takes `stacked`, which steps all its plans at once.
    5. On the CPU it takes `cpu`, whose compiled loop beats a stack of any size there.

    Nothing else picks an engine, and the choice never depends on what has run or been compiled
    before. Minibatch stacks (`stacked.minibatch`) and `gradient_meter` are other jobs, which are
    done in one way on every device.
    """
    if problem.perceptron is None or (training and not is_named(problem.loss)):
        return ENGINES["any_module"]
    if runs is not None and runs < FEWEST_STACKED:
        return ENGINES["cpu"]
    return ENGINES["stacked" if stacks_runs(problem.device) else "cpu"]


def stacks_runs(device: torch.device) -> bool:
    """Answer rule 4 before there is a problem: should `Engine.train` get many plans at once?"""
    return device.type != "cpu"


def example_norms(problem: Problem, order: int) -> Tensor:
    """Return each example's gradient norm (order 1) or Hessian norm (order 2), and never NaN.

    What is out of float32's range is done again in float64, and stays so if it does not fit.
    """
    check_loss(problem, order)
    measure, wide = choose_engine(problem).norms, replace(problem, dtype=torch.float64)
    try:
        norms = measure(problem, order)
    except NotFiniteError:  # perhaps only an overflow
        if problem.dtype == wide.dtype:
            raise
        norms = measure(wide, order)
    if norms.dtype != wide.dtype:
        doubtful = ~norms.isfinite() if order == 2 else ~norms.isfinite() | (norms < _UNDERFLOW)
        rows = doubtful.nonzero()[:, 0].cpu()
        if len(rows) > 0:
            norms = norms.double()
            norms[doubtful] = measure(replace(wide, x=problem.x[rows], y=problem.y[rows]), order)
    if not norms.isfinite().all():
        if problem.perceptron is not None and not is_named(problem.loss):
            return example_norms(replace(wide, model=problem.network, perceptron=None), order)
        warnings.warn("some norms overflow even float64, and are given as inf", stacklevel=2)
        norms = norms.nan_to_num(math.inf, math.inf)
    narrow = norms.to(problem.dtype)
    return narrow if torch.equal(narrow.isfinite(), norms.isfinite()) else norms


def perceptron_norms(
    problem: Problem, order: int, of_hessians: Callable[[Passes], Tensor] = reduced_hessian_norms
) -> Tensor:
    """Apply `core`'s formulas to a perceptron's examples, in batches of bounded size."""
    layers, loss = problem.layers or [], problem.loss
    widths = [len(layer.weight) for layer in layers]
    formula: Callable[[Passes], Tensor] = perceptron_gradient_norms
    dtype, most, numbers = problem.dtype, 1024, sum(widths)
    if order == 2:
        dense = 0 if is_named(loss) else widths[-1] ** 2  # a user's loss forms its Hessian
        formula, dtype, most, numbers = of_hessians, torch.float64, 256, 64 * numbers + dense
    layers = [layer.to(problem.device, dtype) for layer in layers]
    batches = problem.batches(max(1, min(most, _BATCH_NUMBERS // numbers)), dtype)
    return problem.join(formula(both_passes(layers, loss, x, y)) for x, y in batches)


def _textbook_run(problem: Problem) -> TextbookRun:
    network = working_copy(problem, torch.float64)
    gates = partial(read_gates, network)
    if problem.perceptron is None:
        by_autograd = partial(autograd_hessian_norm, network, problem.loss)
        return TextbookRun(network, problem, by_autograd, gates)

    def hessian_norm(x: Tensor, y: Tensor) -> Tensor:  # which is quick under any loss
        now = replace(problem, perceptron=network, x=x, y=y, dtype=torch.float64)
        return perceptron_norms(now, order=2)

    return TextbookRun(network, problem, hessian_norm, gates)


ENGINES = {
    "cpu": Engine(perceptron_norms, partial(run_in_turn, start=CompiledRun)),
    "stacked": Engine(perceptron_norms, run_together),
    "any_module": Engine(general_norms, partial(run_in_turn, start=_textbook_run)),
}
