"""Minibatch training, with a cadence for each measurement, that resumes after a kill."""

import copy
import math
import os
import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import Optimizer

from genbounds.core.losses import LossLike
from genbounds.core.problem import Problem
from genbounds.inputs.data.intake import Labelled, Values, as_split
from genbounds.inputs.models.checks import check_problem
from genbounds.inputs.models.copies import PROCESS, plain_kernels, random_state
from genbounds.inputs.models.derivatives import check_loss
from genbounds.support.checks import require_count
from genbounds.support.devices import Device, full_precision
from genbounds.support.memory import explaining_memory
from genbounds.support.progress import tracked
from genbounds.train.history import Cadence, History, Tracker
from genbounds.train.resume import Resumer, identify

MakeOptimizer = Callable[[list[nn.Parameter]], Optimizer]
PLAIN_SGD = partial(torch.optim.SGD, lr=0.01)
_EXAMPLE = "for example, lambda parameters: torch.optim.SGD(parameters, lr=0.01)"
_RESIDENT_BYTES = 2**30  # examples up to this size move to the device once, and not batch by batch


@explaining_memory("batch_size, or the size of the model")
def train_minibatch(
    model: nn.Module,
    x: Values,
    y: Values,
    *,
    steps: int,
    batch_size: int,
    test: Labelled | None = None,
    optimizer: MakeOptimizer = PLAIN_SGD,
    loss: LossLike = "cross_entropy",
    seed: int = 0,
    cadences: dict[str, Cadence | None] | None = None,
    train_examples: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    device: Device = None,
) -> History:
    """Train a copy of the model. Each epoch is shuffled afresh, and may end in a short batch.

    `test` is a pair (x, y), or a data set's split. `cadences` says when "batch", "train", "test"
    and "norms" are measured; None means never. The last three are also measured at the end. "train"
    uses the first `train_examples` examples.

    With `checkpoint`, both state dicts go to that file twice a minute and at the end. The same call
    then resumes from it, to the same result, and a call with more `steps` trains on.

    >>> from genbounds import mlp
    >>> x, y = torch.eye(4), torch.tensor([0, 1, 0, 1])
    >>> history = train_minibatch(mlp([4, 8, 2]), x, y, steps=3, batch_size=2)
    >>> history.train["steps"].tolist(), history.norms["spectral"].shape
    ([0, 1, 2, 3], (4, 2))
    """
    problem = check_problem(model, x, y, loss, device)
    held_out = None if test is None else check_test(problem, test, like=x)
    run = Training(problem, steps=steps, batch_size=batch_size, optimizer=optimizer, seed=seed)
    tracker = Tracker(run.network, run.problem, held_out, cadences or {}, train_examples)
    resumer, start = None, 0
    if checkpoint is not None:
        identity = identify(run.stepper, tracker, batch_size=int(batch_size), seed=int(seed))
        path = Path(checkpoint).expanduser()
        resumer = Resumer(path, identity, run.first_losses, run.stepper, tracker)
        start = resumer.restore(steps, partial(run.take, tracker=tracker))

    for step in tracked(range(start, steps + 1), "Training", "steps"):
        if resumer is not None:
            resumer.save_if_due(step, last=step == steps)
        run.take(step, tracker)
    run.finish()
    return tracker.history()


class Training:
    """A copy of a model, with its optimiser. A step's number decides its batch and its dropout."""

    def __init__(
        self,
        problem: Problem,
        *,
        steps: int,
        batch_size: int,
        optimizer: MakeOptimizer = PLAIN_SGD,
        seed: int = 0,
    ) -> None:
        require_count("steps", steps, 1)
        require_count("batch_size", batch_size, 1)
        require_count("the number of examples", len(problem.x), 1)
        require_count("seed", seed, 0)
        self.problem, self.steps, self.batch_size = _resident(problem), steps, batch_size
        self.seed, self._epoch = seed, -1
        self.left_out: int | None = None  # an example whose loss has the weight 0
        self.network = copy.deepcopy(problem.model).to(problem.device, problem.dtype)
        if not self.network.training:  # otherwise a layer in evaluation mode is there on purpose
            self.network.train()
        self.stepper = _make_optimizer(optimizer, self.network)
        check_loss(self.problem, order=1, in_batches=True)
        _require_whole_batches(self.network, len(problem.x), batch_size)
        self._seeds_all = True
        self.first_losses, self._seeds_all = self._rehearse()

    def rows(self, step: int) -> Tensor:
        """Return the indices of a step's examples."""
        epoch, index = divmod(step, math.ceil(len(self.problem.x) / self.batch_size))
        if epoch != self._epoch:
            order = np.random.default_rng([self.seed, epoch]).permutation(len(self.problem.x))
            self._epoch, self._order = epoch, torch.from_numpy(order).to(self.problem.x.device)
        return self._order[index * self.batch_size : (index + 1) * self.batch_size]

    def examples(self, step: int) -> tuple[Tensor, Tensor]:
        return self.problem.examples(self.rows(step), self.problem.dtype)

    @contextmanager
    def seeded(self, step: int) -> Iterator[None]:
        """Make dropout depend on the step alone, and leave the caller's generators as they were."""
        value = int(np.random.SeedSequence([self.seed, step]).generate_state(1)[0])
        gpus = [self.problem.device] if self.problem.device.type == "cuda" else []
        with PROCESS, torch.random.fork_rng(gpus, device_type="cuda"), ExitStack() as stack:
            if self._seeds_all:  # which would slow a small network's step by a third
                stack.callback(random.setstate, random.getstate())
                stack.callback(np.random.set_state, np.random.get_state(legacy=False))  # noqa: NPY002
                random.seed(value)
                np.random.seed(value)  # noqa: NPY002
            torch.default_generator.manual_seed(value)
            for gpu in gpus:
                with torch.cuda.device(gpu):
                    torch.cuda.manual_seed(value)
            yield

    def take(self, step: int, tracker: Tracker) -> None:
        """Measure what is due after so many steps, and take the next one if there is one."""
        if due := tracker.due(step, last=step == self.steps):
            with self.seeded(step):
                tracker.measure(step, due)
        if step < self.steps:
            with self.seeded(step):
                _update(step, self, tracker)

    def finish(self) -> nn.Module:
        """Return the network, in the mode in which the model came."""
        self.network.zero_grad()
        if not self.problem.model.training:
            self.network.eval()
        return self.network

    @torch.enable_grad()
    @plain_kernels()
    @full_precision()  # so that a checkpoint is recognised under any setting of TF32
    def _rehearse(self) -> tuple[Tensor, bool]:
        """Return a copy's first losses, and whether it draws from Python's or NumPy's generator."""
        x, y = self.examples(0)
        with self.seeded(0):
            before = random_state()[:-1]  # the last entry is torch's
            losses = self.problem.loss(copy.deepcopy(self.network)(x), y).detach().cpu()
            return losses, random_state()[:-1] != before


@torch.enable_grad()
def _update(step: int, run: Training, tracker: Tracker) -> None:
    x, y = run.examples(step)
    run.network.zero_grad()
    outputs = run.network(x)
    losses = run.problem.loss(outputs, y)
    require_finite_losses(losses, step)
    counted = (
        losses if run.left_out is None else losses * (run.rows(step) != run.left_out).to(losses)
    )
    torch.autograd.backward(counted.mean())
    tracker.measure_batch(step, losses, outputs, y)
    run.stepper.step()


def require_finite_losses(losses: Tensor, step: int) -> None:
    if not math.isfinite(losses.detach().sum()):
        raise FloatingPointError(f"training diverged at step {step}; lower the step size")


def _make_optimizer(make: MakeOptimizer, network: nn.Module) -> Optimizer:
    if not callable(make):
        raise ValueError(f"optimizer must be a function of the parameters: {_EXAMPLE}")
    stepper, own = make(list(network.parameters())), set(network.parameters())
    if any(weight not in own for group in stepper.param_groups for weight in group["params"]):
        raise ValueError(
            "a copy of the model is trained, so optimizer must use the parameters that it is "
            f"given: {_EXAMPLE}"
        )
    if isinstance(stepper, torch.optim.LBFGS):
        raise ValueError("LBFGS evaluates the loss many times in a step, which is not supported")
    return stepper


def check_test(problem: Problem, test: Labelled, like: Values) -> Problem:
    notes: list[str] = []
    split = as_split(test, "test", notes, like)
    if notes and isinstance(test, tuple | list):  # its columns were matched
        warnings.warn(" ".join(notes), stacklevel=2)
    x = split.x
    if len(x) > 0 and x[0].numel() == problem.x[0].numel() and 2 in (x.dim(), problem.x.dim()):
        x = x.reshape(len(x), *problem.x.shape[1:])  # a data set's rows are flat
    try:
        held_out = check_problem(problem.model, x, split.y, problem.loss, problem.device)
        require_count("the number of examples", len(held_out.x), 1)
    except ValueError as error:
        raise ValueError(f"in test, {error}") from error
    return _resident(replace(held_out, dtype=problem.dtype))


def _require_whole_batches(network: nn.Module, examples: int, batch_size: int) -> None:
    normalised = any(isinstance(m, nn.BatchNorm1d) and m.training for m in network.modules())
    if normalised and (examples - 1) % batch_size == 0:
        raise ValueError(
            f"with {examples} examples and a batch_size of {batch_size}, a batch would hold one "
            "example, which BatchNorm1d cannot normalise; change batch_size"
        )


def _resident(problem: Problem) -> Problem:
    device = problem.device if problem.x.nbytes <= _RESIDENT_BYTES else problem.x.device
    return replace(problem, x=problem.x.to(device), y=problem.y.to(device))
