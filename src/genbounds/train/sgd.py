"""Single-example SGD that records the norms it meets, alone or beside a twin."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from genbounds.core.losses import LossLike
from genbounds.core.problem import Problem
from genbounds.core.sgd import Outcome, Plan, Swap, Trace
from genbounds.engines import choose_engine
from genbounds.engines.cpu.run import run_gate_aware
from genbounds.inputs.data.intake import Values, as_tensor
from genbounds.inputs.models.checks import check_problem
from genbounds.inputs.models.derivatives import check_loss
from genbounds.inputs.models.recognise import recognised
from genbounds.support.checks import require_count
from genbounds.support.devices import Device
from genbounds.support.memory import explaining_memory

Example = tuple[Tensor, Tensor | float]  # one input and its target, without a batch dimension


def train_sgd(
    model: nn.Module,
    x: Values,
    y: Values,
    *,
    order: ArrayLike,
    step_sizes: ArrayLike,
    loss: LossLike = "cross_entropy",
    hessian_every: int | None = 1,
    device: Device = None,
) -> Trace:
    """Train a copy of `model`: step t uses example order[t] and step size step_sizes[t].

    The run itself is in float64, because late steps of 0.001/t are below float32's rounding.
    Results come back in the model's precision. A run that overflows raises FloatingPointError.

    >>> import torch
    >>> line = nn.Sequential(nn.Linear(1, 1, bias=False))
    >>> _ = nn.init.zeros_(line[0].weight)
    >>> trace = train_sgd(line, torch.ones(1, 1), torch.ones(1), order=[0, 0],
    ...                   step_sizes=[0.25, 0.25], loss="squared")
    >>> trace.gradient_norms, trace.model[0].weight.item()
    (tensor([2., 1.]), 0.75)
    """
    if hessian_every is not None:
        require_count("hessian_every", hessian_every, 1)
    plan = check_plan(check_problem(model, x, y, loss, device), order, step_sizes)
    return run_plans([replace(plan, hessian_every=hessian_every)], device)[0].trace


def gate_aware_terms(
    model: nn.Module,
    x: Values,
    y: Values,
    *,
    index: int,
    replacement: Example,
    order: ArrayLike,
    step_sizes: ArrayLike,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Run `train_twins` on the CPU, and return the q and alpha * e of `theory.gate_aware`."""
    problem = check_problem(model, x, y, "cross_entropy", "cpu")
    plan = check_plan(problem, order, step_sizes, [(index, replacement)])
    if plan.problem.layers is None or len(plan.problem.layers) != 2:
        raise ValueError("the gate-aware bound needs a ReLU perceptron with one hidden layer")
    return run_gate_aware(plan)


@explaining_memory("the size of the model, or the number of examples or steps")
def run_plans(plans: Sequence[Plan], asked: Device = None) -> list[Outcome]:
    """Carry out plans that share their model's shape, their loss and their device.

    `asked` is that device as the user named it. Results come back on it, whichever engine runs.
    """
    check_loss(plans[0].problem, order=2 if any(plan.hessian_every for plan in plans) else 1)
    runs = sum(1 + len(plan.swaps) for plan in plans) if asked == "auto" else None
    return choose_engine(plans[0].problem, training=True, runs=runs).train(plans)


def check_plan(
    problem: Problem,
    order: ArrayLike,
    step_sizes: ArrayLike,
    replacements: Sequence[tuple[int, Example]] = (),
) -> Plan:
    """Return the plan of a run, with a twin for each (index, example to put there)."""
    rows, steps = _check_steps(order, step_sizes, len(problem.x))
    swaps = [check_swap(problem, index, example) for index, example in replacements]
    problem = recognised(problem)
    if problem.perceptron is not None:
        swaps = [swap._replace(x=swap.x.flatten(1)) for swap in swaps]
    return Plan(problem, rows, steps, swaps=swaps)


def _check_steps(order: ArrayLike, step_sizes: ArrayLike, examples: int) -> tuple[Tensor, Tensor]:
    """Return the order and the step sizes as CPU tensors, or say what is wrong with them."""
    rows, steps = (
        value.detach().cpu() if isinstance(value, Tensor) else torch.tensor(np.array(value))
        for value in (order, step_sizes)
    )
    if rows.dim() != 1 or steps.shape != rows.shape:
        raise ValueError(
            f"order and step_sizes must have one entry per step, but their shapes are "
            f"{tuple(rows.shape)} and {tuple(steps.shape)}"
        )
    if len(rows) > 0 and (rows.is_floating_point() or rows.dtype == torch.bool):
        raise ValueError(f"order must hold whole-number indices, not {rows.dtype}")
    rows, steps = rows.long().contiguous(), steps.double().contiguous()
    for name, values, wrong, wanted in (
        ("order", rows, (rows < 0) | (rows >= examples), f"an index from 0 to {examples - 1}"),
        ("step_sizes", steps, ~steps.isfinite() | (steps < 0), "finite and not negative"),
    ):
        if wrong.any():
            t = int(wrong.nonzero()[0])
            raise ValueError(f"{name}[{t}] is {values[t].item()}, but it must be {wanted}")
    return rows, steps


def check_index(problem: Problem, index: int) -> None:
    if not 0 <= index < len(problem.x) or index != int(index):
        raise ValueError(f"index must be between 0 and {len(problem.x) - 1}, not {index}")


def check_swap(problem: Problem, index: int, replacement: Example) -> Swap:
    """Hold the replacement to the same checks as the problem's own examples."""
    check_index(problem, index)
    exact = (np.float64(part) if isinstance(part, float) else part for part in replacement)
    x, y = (as_tensor(part, "the replacement")[None] for part in exact)
    if x.shape[1:] != problem.x.shape[1:]:
        raise ValueError(
            f"the replacement's input has shape {tuple(x.shape[1:])}, but an example's is "
            f"{tuple(problem.x.shape[1:])}"
        )
    try:
        checked = check_problem(problem.model, x, y, problem.loss, problem.device)
    except ValueError as error:
        raise ValueError(f"in the replacement, {error}") from error
    return Swap(int(index), *checked.examples(slice(1), torch.float64))
