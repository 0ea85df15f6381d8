"""One example's loss, on a copy of a user's model, and the layer to blame where it has none."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from genbounds.core.autodiff import differentiate, trainable
from genbounds.core.losses import SoftmaxLoss
from genbounds.core.problem import Problem
from genbounds.engines.any_module.layers import Census, ParameterUse, count_custom_functions
from genbounds.inputs.models.checks import (
    describe,
    embeddings,
    failed_layer,
    first_line,
    require_stored_statistics,
    tensors_in,
)
from genbounds.inputs.models.copies import (
    WidenedCopyMode,
    model_outputs,
    random_state,
    shared_copy,
    unless_it_fails,
)
from genbounds.inputs.models.derivatives import DERIVATIVE, agree, untrue_derivatives


class ExampleLoss(nn.Module):
    """Maps a batch of one example to a number with its loss's first `order` derivatives."""

    def __init__(self, problem: Problem, order: int, dtype: torch.dtype = torch.float64) -> None:
        super().__init__()
        self.problem, self.order, self.dtype = problem, order, dtype
        self.network = shared_copy(problem, self.dtype)
        for table in embeddings(self.network):
            table.sparse = False

    @property
    def weights(self) -> dict[str, Tensor]:
        """The trainable parameters, by name."""
        return {name: w for name, w in self.network.named_parameters() if w.requires_grad}

    def outputs(self, x: Tensor) -> Tensor:
        return model_outputs(self.problem, self.network, x, self.dtype)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return self.of_outputs(self.outputs(x), y)

    def of_outputs(self, outputs: Tensor, y: Tensor) -> Tensor:
        loss = self.problem.loss
        if not isinstance(loss, SoftmaxLoss):
            with WidenedCopyMode(self.problem.model.parameters(), self.dtype):
                return loss(outputs, y.clone()).sum()
        # A Taylor polynomial, since autograd would lose 1 - p_y to rounding in a confident network.
        centre = outputs.detach()
        value = (loss.gradients(centre, y.clone()) * outputs).sum()
        if self.order == 2:
            move = torch.where(centre.isinf(), 0, outputs - centre)
            value = value + (move * loss.hessian_times(centre, y.clone())(move)).sum() / 2
        return value


@torch.no_grad()
def check_module(example_loss: ExampleLoss) -> ParameterUse:
    """Try a model on two examples, alone and together. In float32, a refusal may be rounding."""
    network, run, rows = example_loss.network, example_loss.outputs, example_loss.problem.x[:256]
    require_stored_statistics(network)
    other = next((k for k, row in enumerate(rows) if not row.equal(rows[0])), 0)
    x, _ = example_loss.problem.examples(torch.tensor([0, other]), example_loss.dtype)
    versions = {name: weight._version for name, weight in network.named_parameters()}
    with naming_faults(example_loss, x):
        with (census := Census()):
            first = run(x[:1])
        alone = torch.cat([first.reshape(-1), run(x[1:]).reshape(-1)])
    for name, weight in network.named_parameters():
        if weight._version != versions.get(name):
            owner = name.rpartition(".")[0]
            raise ValueError(
                f"{describe(owner, network.get_submodule(owner))} changes its own weights as it "
                "runs; turn that off, as with max_norm=None"
            )
    mixes = None  # a model that takes one example at a time mixes none
    with unless_it_fails():
        mixes = not agree(run(x), alone, max(1e-9, 32 * torch.finfo(example_loss.dtype).eps))
    # If the batch gave the same outputs, they have been seen twice already.
    if mixes is not False and not agree(run(x[:1]), first):
        raise ValueError(
            f"{_first_to_differ(example_loss, x[:1], [x[:1]])} gives another output each time; "
            "make it keep no state, and draw nothing at random, in evaluation mode"
        )

    def readings(rows: Tensor) -> list[Any]:
        with (watched := Census()):
            run(rows)
        return watched.readings

    # A model that branches on its input is measured on the branch that each example takes alone.
    if mixes and readings(x) == census.readings == readings(x[1:]):
        raise ValueError(
            f"{_first_to_differ(example_loss, x, [x[:1], x[1:]])} mixes the examples of a batch, "
            "so none has a loss of its own; check its dim or batch_first"
        )
    return census.use_of(example_loss.weights)


def _follow(
    example_loss: ExampleLoss, x: Tensor, observe: Callable[[Tensor], Any]
) -> list[tuple[str, Any]]:
    """Observe each tensor that enters or leaves a layer, beside the layer that made it."""
    model = example_loss.network
    labels = {module: describe(name, module) for name, module in model.named_modules()}
    running, seen = [labels[model]], list[tuple[str, Any]]()

    def enter(module: nn.Module, inputs: Any) -> None:
        seen.extend((running[-1], observe(each)) for each in tensors_in(inputs))
        running.append(labels[module])

    def leave(module: nn.Module, inputs: Any, outputs: Any) -> None:
        seen.extend((running[-1], observe(each)) for each in tensors_in(outputs))
        running.pop()

    with ExitStack() as hooks:
        for module in (each for each in labels if not isinstance(each, torch.jit.ScriptModule)):
            hooks.enter_context(module.register_forward_pre_hook(enter))
            hooks.enter_context(module.register_forward_hook(leave))
        outputs = example_loss.outputs(x)
    return [*seen, (labels[model], observe(outputs))]


def _first_to_differ(example_loss: ExampleLoss, whole: Tensor, parts: list[Tensor]) -> str:
    """Describe the first layer whose values on `whole` are not those on its `parts`."""
    trails = [_follow(example_loss, x, lambda t: t.flatten().clone()) for x in (whole, *parts)]
    # Sorted, since the batch may lie along any axis. A value may also not depend on the input.
    for (layer, joint), *apart in zip(*trails, strict=False):
        pooled = torch.cat([part for _, part in apart])
        if not (agree(joint.sort()[0], pooled.sort()[0]) or agree(joint, apart[0][1])):
            return str(layer)
    return describe("", example_loss.network)


def _first_layer(example_loss: ExampleLoss, x: Tensor, bad: Callable[[Tensor], bool]) -> str | None:
    """Describe the first layer that makes a `bad` tensor, as these examples pass one by one."""
    seen = (pair for row in x for pair in _follow(example_loss, row[None], bad))
    return next((layer for layer, found in seen if found), None)


@contextmanager
def naming_faults(example_loss: ExampleLoss, x: Tensor) -> Iterator[None]:
    """Name the layer that fails in some work on x, forwards or backwards, or draws at random."""
    before = random_state()
    try:
        yield
    except (RuntimeError, IndexError, TypeError, AssertionError) as error:
        if layer := failed_layer(example_loss.network, error):
            raise ValueError(f"{layer} fails: {first_line(error)}") from error
        fault = f"{underivable(example_loss, x)} has no {DERIVATIVE[example_loss.order]} in torch"
        raise ValueError(f"{fault}: {first_line(error)}") from error
    now = random_state()  # another thread may have drawn, so a layer must be found drawing again
    if now != before and (layer := _first_layer(example_loss, x, lambda _: random_state() != now)):
        raise ValueError(
            f"{layer} draws random numbers in evaluation mode; make it depend on self.training"
        )


def underivable(example_loss: ExampleLoss, x: Tensor) -> str:
    """Describe the first layer, or else the loss, whose derivative fails or is NaN."""
    layer = _first_layer(example_loss, x, lambda made: breaks(example_loss, made.square().sum()))
    return layer or "the loss"


def breaks(example_loss: ExampleLoss, value: Tensor) -> bool:
    """Say whether the value's derivative fails or is NaN, which a mere overflow is not."""
    weights = trainable(example_loss)
    with unless_it_fails():
        derivative = differentiate(value, weights, again=example_loss.order == 2)
        if example_loss.order == 2:
            derivative = differentiate(derivative.sum(), weights)
        return bool(derivative.isnan().any())
    return True


def require_true_second_derivatives(example_loss: ExampleLoss, x: Tensor) -> None:
    """Check a user's own autograd.Function, whose backward pass may not be differentiable."""
    run, weights = example_loss.outputs, trainable(example_loss)
    with naming_faults(example_loss, x):
        own = count_custom_functions(run(x))
        untrue = untrue_derivatives(lambda: run(x).square(), weights, 2, 1e-5) if own else []
    if 2 in untrue:
        layer = _first_layer(example_loss, x, lambda made: count_custom_functions(made) > 0)
        raise ValueError(
            f"{layer} uses an autograd.Function whose second derivative is missing or wrong; "
            "write it with torch's operations"
        )
