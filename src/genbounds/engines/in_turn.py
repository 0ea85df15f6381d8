"""Carry out a plan one run at a time, in chunks; and turn any engine's table into an outcome."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from genbounds.core.autodiff import trainable
from genbounds.core.problem import Problem
from genbounds.core.sgd import ALONE, PAIRED, Outcome, Plan, Steps, TextbookRun, Trace, TwinTrace
from genbounds.engines.cpu.run import CompiledRun
from genbounds.support.progress import Advance, progress

_LARGEST_NORM = torch.finfo(torch.float32).max  # whatever the precision, beyond this is divergence
Run = TypeVar("Run", TextbookRun, CompiledRun)


def run_in_turn(plans: Sequence[Plan], start: Callable[[Problem], Run]) -> list[Outcome]:
    total = sum(len(plan.order) - parting for plan in plans for parting in plan.partings())
    with progress("Training", total, "steps") as advance:
        return [_run_plan(plan, start, advance) for plan in plans]


def _run_plan(plan: Plan, start: Callable[[Problem], Run], advance: Advance) -> Outcome:
    """Make the first run. Each twin then sets out from the weights at which it parts."""
    total, due = len(plan.order), plan.hessian_due()
    partings: list[int] = plan.partings()
    table = torch.zeros(total, len(partings), len(Steps._fields), dtype=torch.float64)
    run, done = start(plan.problem), 0
    kept: dict[int, list[Tensor]] = {}  # the first run's weights, after these numbers of steps

    def chunks(first: int, stop: int) -> Iterator[slice]:
        for low in range(first, stop, run.chunk_steps):
            chunk = slice(low, min(low + run.chunk_steps, stop))
            yield chunk
            require_no_divergence(table, chunk)
            advance(chunk.stop - low)

    def resume(step: int) -> Run:
        resumed = start(plan.problem)
        for weight, value in zip(resumed.weights, kept[step], strict=True):
            weight.copy_(value)
        return resumed

    for stop in sorted({*plan.checkpoints, *partings[1:], total}):
        for chunk in chunks(done, stop):
            table[chunk, :, ALONE] = run.advance(plan.script(chunk), due[chunk])[:, None]
        done, kept[stop] = stop, [weight.clone() for weight in run.weights]

    ends = [run.weights]
    for k, swap in enumerate(plan.swaps, start=1):
        first, twin = resume(partings[k]), resume(partings[k])
        for chunk in chunks(partings[k], total):
            script = plan.script(chunk, swap)
            if plan.compare:
                table[chunk, k, PAIRED] = first.advance_with(twin, plan.script(chunk), script)
            else:
                table[chunk, k, ALONE] = twin.advance(script, torch.zeros_like(due[chunk]))
        ends.append(twin.weights)
    return outcome(plan, table, ends, [kept[step] for step in plan.checkpoints])


def outcome(
    plan: Plan, table: Tensor, ends: list[list[Tensor]], checkpoints: list[list[Tensor]]
) -> Outcome:
    """Collect a table of shape (steps, runs, `Steps`), and each run's weights at the end."""
    problem, every, total = plan.problem, plan.hessian_every, len(plan.order)
    model, *twins = models = [_model_with(problem, weights) for weights in ends]
    if not all(weight.isfinite().all() for each in models for weight in trainable(each)):
        raise _divergence(total, total)
    first, *others = (Steps(*columns.T) for columns in table.unbind(1))
    comparisons = [
        TwinTrace(
            model,
            twin,
            replaced=plan.order == swap.row,
            distances=own.distance.clone(),
            differing_gates=own.differing_gates.long(),
            gradient_norms=torch.stack([first.gradient_norm, own.gradient_norm]),
            gradient_gaps=own.gradient_gap.clone(),
        )
        for swap, twin, own in zip(plan.swaps, twins, others, strict=True)
        if plan.compare
    ]

    def result(norms: Tensor) -> Tensor:
        return norms.to(problem.device, problem.dtype).clone()

    hessian_norms = None if every is None else result(first.hessian_norm[::every])
    trace = Trace(model, result(first.gradient_norm), hessian_norms)
    return Outcome(trace, [_model_with(problem, each) for each in checkpoints], twins, comparisons)


def _model_with(problem: Problem, values: Sequence[Tensor]) -> nn.Module:
    """Return a copy of the caller's model, in its precision and mode, with the given weights."""
    names = {weight: name for name, weight in problem.model.named_parameters()}
    model = copy.deepcopy(problem.model).to(problem.device)
    # A wrapper may list its layers in another order than they run.
    for original, value in zip(trainable(problem.network), values, strict=True):
        weight = model.get_parameter(names[original])
        weight.grad = None
        weight.detach().copy_(value)
    return model


def require_no_divergence(table: Tensor, chunk: slice) -> None:
    """Name the chunk's first step whose measurements have blown up."""
    broken = ~(table[chunk] <= _LARGEST_NORM).flatten(1).all(1)
    if broken.any():
        raise _divergence(chunk.start + int(broken.nonzero()[0]) + 1, len(table))


def _divergence(step: int, total: int) -> FloatingPointError:
    return FloatingPointError(
        f"SGD diverged at step {step} of {total}: its numbers overflow; lower the step size"
    )
