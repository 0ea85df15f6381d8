"""Send several examples through a model at once, each as a batch of one.

Only the forward pass is under vmap, which keeps the examples apart however the model orders or
folds its axes. One plain backward pass then gives every example's gradient in any tensor that it
has a copy of.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge
from torch.func import vmap
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from genbounds.engines.any_module.example_loss import ExampleLoss
from genbounds.engines.any_module.layers import Call, Convolution, Kind, Lookup, read_call

Named = dict[str, Tensor]
Rule = Callable[[Any, Tensor, Tensor], Tensor]  # a layer's kind, weight and inputs to its outputs
_ABOUT_AUTOGRAD = (Tensor.requires_grad, Tensor.grad_fn)


def tapped_losses(
    loss: Callable[[Tensor, Tensor], Tensor],
    weights: Named,
    rules: Mapping[str, Rule],
    copied: list[str],
    x: Tensor,
    y: Tensor,
) -> tuple[Tensor, list[Tensor]]:
    """Return each example's loss, and its copies of the `copied` weights, which share memory.

    A layer whose weight has a rule is run by that, without its bias, on all the examples at once.
    """
    originals = [weights[name] for name in copied]
    copies = [each.detach().expand(len(x), *each.shape).requires_grad_() for each in originals]
    by_id = {id(weights[name]): rule for name, rule in rules.items()}

    def one(own: list[Tensor], x: Tensor, y: Tensor) -> Tensor:
        with _Tap(dict(zip(map(id, originals), own, strict=True)), by_id, y):
            return loss(x[None], y[None])

    return vmap(one)(copies, x, y), copies


class _Tap(TorchFunctionMode):
    """Put one example's copies in place of those weights, and run the layers by their rules."""

    def __init__(self, copies: dict[int, Tensor], rules: dict[int, Rule], y: Tensor) -> None:
        super().__init__()
        self.copies, self.rules, self.y = copies, rules, y
        self.own = {id(each) for each in copies.values()}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if any(getattr(func, "__self__", None) is asked for asked in _ABOUT_AUTOGRAD):
            raise NotImplementedError("vmap hides the graph, so a backward hook would be skipped")
        args, kwargs = self._swap(args), {k: self._swap(v) for k, v in (kwargs or {}).items()}
        if call := read_call(func, args, kwargs):
            return self._layer(call)
        if func in (functional.embedding, functional.embedding_bag):
            raise NotImplementedError("vmap applies its options to the first example only")
        if func is functional.batch_norm and not kwargs["training"]:
            return _batch_norm(*args, **kwargs)
        if func is functional.max_pool2d and args[0].dim() == 4 and args[0].is_cpu:
            return _on_all(partial(_max_pool, args[1:], kwargs), args[0])
        return func(*args, **kwargs)

    def _swap(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._swap, value))
        return self.copies.get(id(value), value)

    def _layer(self, call: Call) -> Tensor:
        kind, x, weight, bias = call
        if rule := self.rules.get(id(weight)):  # y differs between the examples, even if x does not
            outputs = _on_all(lambda x, _: rule(kind, weight.detach(), x), x, self.y)
        elif isinstance(kind, Convolution) and kind.stride and id(weight) in self.own:
            outputs = _on_all(partial(_convolve_each, kind), x, weight)
        else:
            outputs, bias = kind(x, weight, bias), None
        if isinstance(kind, Lookup) and kind.padding is not None:  # vmap would get this wrong too
            padded = x == kind.padding % len(weight)
            return torch.where(padded[..., None], outputs.detach(), outputs)
        return outputs if bias is None else outputs + bias.view(-1, *[1] * (weight.dim() - 2))


def gradients_in(
    total: Tensor, places: list[Any], weights: Named, *, again: bool = False
) -> tuple[Tensor | None, ...]:
    """Return the gradients in some tensors or edges, if no weight has got round the tap."""
    found = torch.autograd.grad(
        total, [*places, *weights.values()], create_graph=again, allow_unused=True
    )
    if any(gradient is not None for gradient in found[len(places) :]):
        raise NotImplementedError("a weight is used where the tap cannot see it")
    return found[: len(places)]


class Met(NamedTuple):
    """What one call of a layer met, with the examples on axis 0."""

    kind: Kind
    inputs: Tensor
    deltas: Tensor  # the loss's gradient in the call's output


def rows_of(calls: list[Met], examples: slice = slice(None)) -> tuple[Tensor, Tensor]:
    """Return the rows of all the deltas, and of all the inputs."""
    deltas = [call.kind.output_rows(call.deltas[examples]) for call in calls]
    inputs = [call.kind.input_rows(call.inputs[examples]) for call in calls]
    if len(calls) == 1:
        return deltas[0], inputs[0]
    return torch.cat(deltas, dim=2), torch.cat(inputs, dim=2)


def backpropagate(
    example_loss: ExampleLoss, tapped: list[str], x: Tensor, y: Tensor
) -> tuple[dict[str, list[Met]], list[Tensor]]:
    """Return what the `tapped` weights met, and each example's gradient in the other parameters.

    Whatever does not reach the loss is left out.
    """
    weights, calls, edges = example_loss.weights, [], []

    def watch(name: str, kind: Kind, weight: Tensor, inputs: Tensor) -> Tensor:
        leading = inputs.dim() - (0 if isinstance(kind, Lookup) else weight.dim() - 1)
        # The output must be in the graph, but nothing asks for this stand-in's gradient.
        flat = kind(inputs.flatten(0, leading - 1), weight.requires_grad_(), None).contiguous()
        # Reshape as torch's layers do, so that an operation in place finds no base to rewrite.
        outputs: Tensor = torch.ops.aten._unsafe_view(flat, inputs.shape[:leading] + flat.shape[1:])
        if outputs.requires_grad:
            calls.append((name, kind, inputs.detach(), inputs._version))
            edges.append(get_gradient_edge(outputs))  # which stays put if they are overwritten
        return outputs

    rules = {name: partial(watch, name) for name in tapped}
    others = [name for name in weights if name not in rules]
    losses, copies = tapped_losses(example_loss, weights, rules, others, x, y)
    if any(inputs._version != version for _, _, inputs, version in calls):
        raise NotImplementedError("the model overwrites a layer's input")
    found = gradients_in(losses.sum(), [*edges, *copies], weights)
    met: dict[str, list[Met]] = {}
    for (name, kind, inputs, _), deltas in zip(calls, found, strict=False):
        if deltas is not None:
            met.setdefault(name, []).append(Met(kind, inputs, deltas))
    return met, [gradient for gradient in found[len(edges) :] if gradient is not None]


class _Stacked(torch.autograd.Function):
    """A rule for vmap is handed ordinary tensors, and autograd follows whatever it does to them."""

    @staticmethod
    def forward(*arguments: Any) -> Tensor:
        raise NotImplementedError("no argument differs between the examples")

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, axes: Any, function: Any, *tensors: Tensor) -> tuple[Tensor, int]:
        stacked = [
            each.expand(info.batch_size, *each.shape) if axis is None else each.movedim(axis, 0)
            for each, axis in zip(tensors, axes[1:], strict=True)
        ]
        return function(*stacked), 0


def _on_all(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """From under vmap, call a function whose arguments and result have the examples on axis 0."""
    result: Tensor = _Stacked.apply(function, *tensors)
    return result


def _convolve_each(kind: Convolution, x: Tensor, kernels: Tensor) -> Tensor:
    """With a kernel for each example, torch would gather the patches again for every product."""
    matrices = kernels.reshape(len(x), kind.groups, kind.shape[0] // kind.groups, -1)
    return kind.by_rows(x, lambda rows: (matrices @ rows.mT).mT)


def _batch_norm(x: Tensor, mean: Tensor, variance: Tensor, **options: Any) -> Tensor:
    """Take one pass over x, where vmap would take three."""
    scale = (variance + options["eps"]).rsqrt()
    scale = scale if options["weight"] is None else options["weight"] * scale
    shift = -mean * scale if options["bias"] is None else options["bias"] - mean * scale
    shape = (-1, *[1] * (x.dim() - 2))
    return torch.addcmul(shift.view(shape), x, scale.view(shape))


def _max_pool(args: Any, options: dict[str, Any], x: Tensor) -> Tensor:
    """Find the maxima with the channels last, where a CPU is several times quicker."""
    images = x.detach().flatten(0, 1).contiguous(memory_format=torch.channels_last)
    places = functional.max_pool2d(images, *args, **options | {"return_indices": True})[1]
    places = places.contiguous().view(*x.shape[:3], *places.shape[2:])
    return x.flatten(3).gather(3, places.flatten(3)).view(places.shape)
