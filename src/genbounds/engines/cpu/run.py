"""From torch's tensors to the kernels' layout, and back."""

from itertools import pairwise
from typing import Self

import numpy as np
import torch
from torch import Tensor

from genbounds.core.hessian import reduced_hessian_norms
from genbounds.core.losses import (
    BoundedCrossEntropy,
    CrossEntropy,
    OneMinusSoftmax,
    SquaredLoss,
)
from genbounds.core.perceptron import Layer, Passes
from genbounds.core.problem import Problem
from genbounds.core.sgd import Plan, Script
from genbounds.engines.cpu import sgd
from genbounds.engines.cpu.sgd import Array, Net
from genbounds.theory.gate_aware import frozen_gate_expansion

_CHUNK_NUMBERS, _MOST_STEPS = 2**20, 512  # for a chunk's examples, and for a tape
_LOSS_CODES: dict[type, int] = {
    CrossEntropy: sgd.CROSS_ENTROPY,
    BoundedCrossEntropy: sgd.BOUNDED_CROSS_ENTROPY,
    OneMinusSoftmax: sgd.ONE_MINUS_SOFTMAX,
    SquaredLoss: sgd.SQUARED,
}


class CompiledRun:
    """`core.sgd.TextbookRun`, for a perceptron and one of our losses."""

    def __init__(self, problem: Problem) -> None:
        assert problem.layers is not None
        self.loss = loss = problem.loss
        widths = np.array([problem.x.shape[1], *(len(layer.weight) for layer in problem.layers)])
        starts = np.cumsum([0, *((widths[:-1] + 1) * widths[1:])])
        table = len(widths) - 1, widths.max() + 1
        self.net = Net(
            # torch starts an array on a cache line, so that no vector straddles two.
            weights=torch.zeros(starts[-1], dtype=torch.float64, device="cpu").numpy(),
            widths=widths,
            starts=starts,
            values=np.zeros((table[0] + 1, table[1])),
            deltas=np.zeros(table),
            live=np.zeros(table, dtype=np.uint32),
            counts=np.zeros(table[0], dtype=np.int64),
            loss=_LOSS_CODES[type(loss)],
            loss_setting=float(getattr(loss, "floor", getattr(loss, "scale", 0))),
        )
        self.layers = []  # views of the kernel's weights
        for k, layer in enumerate(problem.layers):
            rows = torch.from_numpy(sgd.matrix(self.net, k))
            weight = rows[:-1].T.copy_(layer.weight)
            bias = None if layer.bias is None else rows[-1].copy_(layer.bias)
            self.layers.append(Layer(weight, bias))
            self.net.values[k, widths[k]] = bias is not None
        self.weights = [tensor for layer in self.layers for tensor in layer if tensor is not None]
        self.chunk_steps = int(np.clip(_CHUNK_NUMBERS // widths[0], 1, _MOST_STEPS))
        self.columns = np.r_[widths[1:].repeat(2), np.diff(starts[1:])].tolist()  # of the tape

    def advance(self, script: Script, hessian_due: Tensor) -> Tensor:
        """Tape the steps whose Hessian is due, and solve a whole tape of them together."""
        arrays, table = _as_arrays(script), np.zeros((len(hessian_due), 2))
        width = sum(self.columns)
        fitting = max(1, _CHUNK_NUMBERS // width)
        for start, stop in pairwise(
            [0, *np.flatnonzero(hessian_due)[fitting::fitting], len(table)]
        ):
            due = hessian_due[start:stop].numpy()
            stretch = sgd.Script._make(part[start:stop] for part in arrays)
            tape, rows = np.empty((due.sum(), width)), start + np.flatnonzero(due)
            table[start:stop, 1] = sgd.run_steps(self.net, stretch, due, tape)
            if len(tape) > 0:
                passes = self._passes(tape, script.x[rows].cpu(), script.y[rows].cpu())
                table[rows, 0] = reduced_hessian_norms(passes)
        return torch.from_numpy(table)

    def advance_with(self, twin: Self, script: Script, twin_script: Script) -> Tensor:
        scripts = _as_arrays(script), _as_arrays(twin_script)
        return torch.from_numpy(sgd.run_twin_steps(self.net, twin.net, *scripts))

    def _passes(self, tape: Array, x: Tensor, y: Tensor) -> Passes:
        """Read what `sgd.run_steps` has taped."""
        parts, count = torch.from_numpy(tape).split(self.columns, dim=1), 2 * len(self.layers)
        (*hidden, outputs), deltas = parts[:count:2], list(parts[1:count:2])
        matrices = zip(parts[count:], deltas[1:], strict=True)
        upper = [flat.unflatten(1, (-1, delta.shape[1]))[:, :-1] for flat, delta in matrices]
        biases = [layer.bias is not None for layer in self.layers]
        return Passes([x, *hidden], deltas, biases, upper, self.loss, outputs, y)


def run_gate_aware(plan: Plan) -> tuple[Array, Array]:
    """Run the plan's one pair of twins, and return each step's q and alpha * e."""
    run, twin, spare = (CompiledRun(plan.problem) for _ in range(3))
    frozen, step_sizes = spare.net._replace(weights=twin.net.weights), plan.step_sizes.numpy()
    table = np.zeros((len(step_sizes), 6))
    for start in range(0, len(table), run.chunk_steps):
        chunk = slice(start, start + run.chunk_steps)
        scripts = [_as_arrays(plan.script(chunk, swap)) for swap in (None, *plan.swaps)]
        table[chunk] = sgd.run_gate_aware_steps(run.net, twin.net, frozen, *scripts)
    # Where no expansion applies, the norms are left at 0, which gives q = 1.
    terms = zip(step_sizes, *table.T[1:], strict=True)
    return np.array([frozen_gate_expansion(*each) for each in terms]), step_sizes * table[:, 0]


def _as_arrays(script: Script) -> sgd.Script:
    x, y = (part.cpu().double().reshape(len(part), -1).contiguous() for part in script[:2])
    return sgd.Script(x.numpy(), y.numpy(), script.step_sizes.numpy(), script.replaced.numpy())
