"""Every example's effect on a test loss, and the gap, to first order and from one training run."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from genbounds.core.losses import LossLike, is_named
from genbounds.core.problem import Problem
from genbounds.inputs.data.dataset import Split
from genbounds.inputs.data.intake import Labelled, Values
from genbounds.inputs.data.repeats import row_hashes
from genbounds.inputs.models.checks import check_problem
from genbounds.inputs.models.copies import isolated_state, plain_kernels, unwrap
from genbounds.support.checks import require_count
from genbounds.support.devices import Device
from genbounds.support.memory import explaining_memory
from genbounds.support.progress import progress
from genbounds.train.gap import GapEstimate
from genbounds.train.history import evaluating
from genbounds.train.minibatch import (
    PLAIN_SGD,
    MakeOptimizer,
    Training,
    check_test,
    require_finite_losses,
)
from genbounds.train.sweep import Sweep
from genbounds.train.twice import Differentiable, require_second_derivative
from genbounds.train.updates import State, require_rule


@dataclass(frozen=True, eq=False)
class Influence(GapEstimate):
    """A trained model, with estimates of each example's effect and of the gap. None is a bound."""

    model: nn.Module
    effects: Tensor | None  # the first-order rise in the mean test loss if an example is left out

    def __repr__(self) -> str:
        effects = "" if self.effects is None else f"{len(self.effects):,} first-order effects, and "
        gap = f"a gap of {self.gap:.3g}, with a standard error of {self.gap_error:.2g}"
        gap = f"no gap, since {self.withheld}" if self.withheld else gap
        return f"Estimates, and not bounds: {effects}{gap}"


@explaining_memory("batch_size, probes, or the size of the model")
@isolated_state()
@plain_kernels()
def influence(
    model: nn.Module,
    x: Values,
    y: Values,
    *,
    steps: int,
    batch_size: int,
    test: Labelled | None = None,
    probes: int = 8,
    optimizer: MakeOptimizer = PLAIN_SGD,
    loss: LossLike = "cross_entropy",
    seed: int = 0,
    device: Device = None,
) -> Influence:
    """Train as `train_minibatch` does, and estimate each example's effect, and the gap.

    Give example i's loss the weight s_i, and let F be the mean loss on `test` after training.
    `effects[i]` is -dF/ds_i at s = 1: to first order, the rise in F if example i is left out, so a
    helpful example has a positive effect. One backward sweep gives all of them (Hara, Nitanda and
    Maehara, 2019).

    The mean rise in an example's *own* loss estimates the gap. Each of the `probes` draws signs
    e_j, and sweeps from F = sum_j e_j loss_j; then -mean_i e_i dF/ds_i has that mean as its
    expectation, to first order. `GapEstimate` corrects it for the higher orders, or withholds it.
    `test` plays no part in this. The examples must be independent, but for exact copies, which
    share a sign and so are left out together.

    The optimiser is torch's SGD, Adam or AdamW, and may have a scheduler hooked onto it.

    One step of 1/4 on (w - 1)^2 and (w - 3)^2 takes w from 0 to 1, in parts of 1/4 and 3/4:

    >>> line = nn.Linear(1, 1, bias=False)
    >>> _ = nn.init.zeros_(line.weight)
    >>> x, y = torch.ones(2, 1), torch.tensor([1.0, 3.0])
    >>> influence(line, x, y, test=(x[1:], y[1:]), steps=1, batch_size=2, loss="squared",
    ...           optimizer=lambda p: torch.optim.SGD(p, 0.25)).effects.tolist()
    [1.0, 3.0]
    """
    require_count("probes", probes, 0)
    problem = check_problem(unwrap(model), x, y, loss, device)
    held_out = None if test is None else check_test(problem, test, like=x)
    run = Training(problem, steps=steps, batch_size=batch_size, optimizer=optimizer, seed=seed)
    require_rule(run.stepper)
    require_second_derivative(run)
    drawn = np.random.default_rng([seed, 0, 1]).choice([-1.0, 1.0], (probes, len(problem.x)))
    hashes = row_hashes(Split(problem.x, problem.y))
    _, first, content = np.unique(hashes, return_index=True, return_inverse=True)
    signs = torch.from_numpy(drawn[:, first[content]]).to(problem.device)

    with progress("Influence", steps * (2 + probes + (test is not None)), "passes") as advance:
        sweep = Sweep(run, advance)
        sweep.train()
        adjoints, train_loss, floor = _final_adjoints(sweep, run.problem, signs)
        if held_out is not None:
            mean = signs.new_full((1, len(held_out.x)), 1 / len(held_out.x))
            adjoints += _final_adjoints(sweep, held_out, mean)[0]
        rises = -sweep.back(adjoints)

    if not rises.isfinite().all():
        raise FloatingPointError("the derivatives of training overflow; lower the step size")
    draws = [float((signs[k] * rises[k]).mean()) for k in range(probes)]
    effects, classifies = None if test is None else rises[-1], not problem.y.is_floating_point()
    return Influence(draws, train_loss, run.finish(), effects, floor=floor, classifies=classifies)


def _final_adjoints(
    sweep: Sweep, split: Problem, mixes: Tensor
) -> tuple[list[State], float, float]:
    """Differentiate each row of `mixes` times the final losses. Return their mean and floor too."""
    run, total, scores = sweep.run, 0.0, []
    leaves = {name: tensor.detach().requires_grad_() for name, tensor in sweep.followed.items()}
    adjoints = [{name: torch.zeros_like(leaf) for name, leaf in leaves.items()} for _ in mixes]
    # Batches of nearly equal size, so that none holds a lone example.
    parts = math.ceil(len(split.x) / max(run.batch_size, 100))
    for rows in torch.arange(len(split.x)).tensor_split(parts):
        x, y = split.examples(rows, split.dtype)
        with evaluating(run.network), run.seeded(run.steps), Differentiable():
            outputs = functional_call(run.network, leaves, x)
            losses = split.loss(outputs, y)
        scores.append(outputs.detach())
        require_finite_losses(losses, run.steps)
        total += float(losses.detach().double().sum())
        for adjoint, mix in zip(adjoints, mixes[:, rows].to(losses), strict=True):
            got = torch.autograd.grad(losses, [*leaves.values()], mix, True, materialize_grads=True)
            for name, part in zip(leaves, got, strict=True):
                adjoint[name] += part
    return adjoints, total / len(split.x), 0.0 if is_named(split.loss) else _floor(split, scores)


def _floor(split: Problem, scores: list[Tensor]) -> float:
    """Return the least mean loss that any outputs give, which label smoothing lifts above 0."""
    free, y = torch.cat(scores).requires_grad_(), split.examples(slice(None), split.dtype)[1]
    search = torch.optim.LBFGS([free], max_iter=50, history_size=5, line_search_fn="strong_wolfe")

    def total() -> Any:
        value = split.loss(free, y).sum()
        (free.grad,) = torch.autograd.grad(value, free)
        return value.detach()

    with suppress(RuntimeError, IndexError):  # the search may leave the range of probabilities
        search.step(total)
        return max(0.0, float(total()) / len(y))
    return 0.0
