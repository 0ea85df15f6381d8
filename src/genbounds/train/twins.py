"""Twins: two coupled runs whose training sets differ in one example."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from genbounds.core.autodiff import trainable
from genbounds.core.losses import LossLike
from genbounds.core.problem import Problem
from genbounds.core.sgd import UNKNOWN, TwinTrace
from genbounds.inputs.data.intake import Labelled, Values
from genbounds.inputs.models.checks import check_problem
from genbounds.support.devices import Device
from genbounds.support.memory import explaining_memory
from genbounds.support.progress import tracked
from genbounds.train.history import QUIET, Tracker
from genbounds.train.minibatch import Training, check_test
from genbounds.train.sgd import Example, check_index, check_plan, check_swap, run_plans

_MINIBATCH = {"steps", "batch_size", "optimizer", "seed", "cadences"}


@dataclass(frozen=True, eq=False)
class MinibatchTwins:
    """Two finished runs, and what was measured along them, on the CPU."""

    model: nn.Module
    twin: nn.Module
    replaced: Tensor  # for each step, whether its batch held the example
    distances: Tensor  # |w - w'| after each step
    test_steps: Tensor  # the numbers of steps after which the test loss was taken
    test_differences: Tensor  # the twin's mean test loss less the model's


def train_twins(
    model: nn.Module,
    x: Values,
    y: Values,
    *,
    index: int,
    replacement: Example | None = None,
    test: Labelled | None = None,
    loss: LossLike = "cross_entropy",
    device: Device = None,
    **training: Any,
) -> TwinTrace | MinibatchTwins:
    """Train on (x, y), and on the same data with example `index` replaced or left out.

    `replacement` is one input and its target, without a batch dimension. None gives the example's
    loss the weight 0; its place in the batch, and the divisor, stay.

    `training` is `train_minibatch`'s `steps`, `batch_size`, `optimizer`, `seed` and `cadences`. The
    two runs share their batches and their dropout. With `test`, its loss is compared whenever
    `cadences["test"]` says so, and at the end.

    Or else `training` is `train_sgd`'s `order` and `step_sizes`, the stability paper's form. That
    needs a replacement, and returns a `TwinTrace`, with each step's gradients and gates.

    One step of 1/4 on (w - 1)^2 and (w - 3)^2 takes w from 0 to 1, or without the second to 1/4:

    >>> line = nn.Linear(1, 1, bias=False)
    >>> _ = nn.init.zeros_(line.weight)
    >>> x, y = torch.ones(2, 1), torch.tensor([1.0, 3.0])
    >>> train_twins(line, x, y, index=1, steps=1, batch_size=2, loss="squared",
    ...             optimizer=lambda p: torch.optim.SGD(p, 0.25)).distances.tolist()
    [0.75]
    """
    problem = check_problem(model, x, y, loss, device)
    if training.keys() == {"order", "step_sizes"}:
        if replacement is None or test is not None:
            raise ValueError(
                "twins with order and step_sizes need a replacement, and take no test; to leave an "
                "example out, or to follow a test loss, give steps and batch_size in their place"
            )
        plan = check_plan(problem, **training, replacements=[(index, replacement)])
        trace = run_plans([replace(plan, compare=True)], device)[0].comparisons[0]
        if (trace.differing_gates == UNKNOWN).any():
            warnings.warn(
                f"differing_gates is {UNKNOWN} at steps where they cannot be counted: the runs "
                "took different branches, or an autograd.Function hides its work",
                stacklevel=2,
            )
        return trace
    if not {"steps", "batch_size"} <= training.keys() <= _MINIBATCH:
        raise TypeError(
            "train_twins takes either order and step_sizes, or steps and batch_size with any of "
            f"optimizer, seed and cadences; it was given {', '.join(training) or 'none of these'}"
        )
    held_out = None if test is None else check_test(problem, test, like=x)
    with explaining_memory("batch_size, or the size of the model"):
        return _minibatch_twins(problem, held_out, index, replacement, training)


def _minibatch_twins(
    problem: Problem,
    test: Problem | None,
    index: int,
    new: Example | None,
    training: dict[str, Any],
) -> MinibatchTwins:
    check_index(problem, index)
    other, steps = problem, training["steps"]
    if new is not None:
        swap = check_swap(problem, index, new)
        x, y = (
            _with_row(*each, index, problem.dtype)
            for each in ((other.x, swap.x), (other.y, swap.y))
        )
        other = replace(problem, x=x, y=y)
    only_test = (training.pop("cadences", None) or {}) | QUIET
    first, second = runs = [Training(each, **training) for each in (problem, other)]
    second.left_out = index if new is None else None
    trackers = [Tracker(run.network, run.problem, test, only_test, None) for run in runs]
    pairs = list(zip(trainable(first.network), trainable(second.network), strict=True))
    replaced, distances = [], []
    for step in tracked(range(steps + 1), "Training twins", "steps"):
        for run, tracker in zip(runs, trackers, strict=True):
            run.take(step, tracker)
        if step < steps:
            replaced.append(index in first.rows(step))
            apart = [torch.dist(ours.detach(), theirs.detach()) for ours, theirs in pairs]
            distances.append(float(torch.stack(apart).norm()))
    if not math.isfinite(distances[-1]):
        raise FloatingPointError(f"training diverged at step {steps}; lower the step size")
    ours, theirs = (tracker.rows["test"] for tracker in trackers)
    differences = [b["loss"] - a["loss"] for a, b in zip(ours, theirs, strict=True)]
    return MinibatchTwins(
        first.finish(),
        second.finish(),
        torch.tensor(replaced),
        torch.tensor(distances, dtype=torch.float64),
        torch.tensor([row["steps"] for row in ours], dtype=torch.int64),
        torch.tensor(differences, dtype=torch.float64),
    )


def _with_row(values: Tensor, row: Tensor, index: int, dtype: torch.dtype) -> Tensor:
    """Return a copy, which turns whole numbers to fractions if the new row has any."""
    fractions = values.is_floating_point() or not row.equal(row.to(values.dtype).to(row))
    values = values.to(dtype if fractions else values.dtype, copy=True)
    values[index] = row[0].to(values)
    return values
