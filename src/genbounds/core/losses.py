"""Per-example losses that know their range and their derivatives in the network's output."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.functional import hessian, jacobian

from genbounds.support.checks import unknown_name

LossFunction = Callable[[Tensor, Tensor], Tensor]


class Loss(ABC):
    """A map from outputs (n, C) and targets to one loss per example.

    `upper` (M) and `slope` (G1) bound the value and the gradient's norm over all outputs. Each is
    infinite where no bound is known.
    """

    @property
    def upper(self) -> float:
        return math.inf

    @property
    def slope(self) -> float:
        return math.inf

    @abstractmethod
    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor: ...

    def targets(self, y: Tensor, outputs: int) -> Tensor:
        """Return `y` in the form that the loss takes, or say why it does not fit the outputs."""
        return y

    def gradients(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Return the gradients in the outputs, of shape (n, C)."""
        return self._for_each(torch.func.grad(self._of_one), jacobian, outputs, y)

    def hessian_times(self, outputs: Tensor, y: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the map from rows v, of shape (..., n, C), to each example's Hessian times v."""
        together = torch.func.jacrev(torch.func.grad(self._of_one))
        hessians = self._for_each(together, hessian, outputs, y)
        return lambda v: torch.einsum("...nc,ncd->...nd", v, hessians)

    def _of_one(self, output: Tensor, target: Tensor) -> Tensor:
        return self(output[None], target[None])[0]

    def _for_each(
        self, together: LossFunction, alone: Callable[..., Any], outputs: Tensor, y: Tensor
    ) -> Tensor:
        try:
            return torch.as_tensor(torch.func.vmap(together)(outputs, y))
        except (RuntimeError, ValueError):  # as for a loss that branches on its values
            pairs = zip(outputs, y, strict=True)
            return torch.stack([alone(partial(self._of_one, target=t), o) for o, t in pairs])


@dataclass(frozen=True)
class CallableLoss(Loss):
    """A user's function (outputs, y) -> one loss per example."""

    function: LossFunction

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        values = self.function(outputs, y)
        if not isinstance(values, Tensor) or values.dim() == 0 or values.numel() != len(outputs):
            shape = tuple(values.shape) if isinstance(values, Tensor) else type(values).__name__
            raise ValueError(
                f"the loss must return one value per example, but gave {shape} for "
                f'{len(outputs)} of them; with torch\'s losses, pass reduction="none"'
            )
        return values.reshape(-1)


class SoftmaxLoss(Loss):
    """A function psi of q = log softmax(scale * output)[y]."""

    scale: float = 1.0

    @abstractmethod
    def psi(self, q: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return psi(q) and its first two derivatives."""

    def targets(self, y: Tensor, outputs: int) -> Tensor:
        if outputs < 2:
            raise ValueError(f"{self} needs two or more outputs, but the model has {outputs}")
        return _class_labels(y, outputs)

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self.psi((self.scale * outputs).log_softmax(1).gather(1, y[:, None])[:, 0])[0]

    def _parts(self, outputs: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        log_p = (self.scale * outputs).log_softmax(1)
        p = log_p.exp()
        _, first, second = self.psi(log_p.gather(1, y[:, None]))
        # 1 - p_y as the sum of the others, which stays accurate for a confident network.
        others = p.scatter(1, y[:, None], 0)
        return p, (-others).scatter(1, y[:, None], others.sum(1, keepdim=True)), first, second

    def gradients(self, outputs: Tensor, y: Tensor) -> Tensor:
        _, residual, first, _ = self._parts(outputs, y)
        return self.scale * first * residual

    def hessian_times(self, outputs: Tensor, y: Tensor) -> Callable[[Tensor], Tensor]:
        p, residual, first, second = self._parts(outputs, y)
        likeliest = p.argmax(1, keepdim=True)

        def times(v: Tensor) -> Tensor:
            # This shift changes nothing, but keeps 1 - p accurate.
            v = v - v.gather(-1, likeliest.expand(*v.shape[:-1], 1))
            covariance = p * (v - (p * v).sum(-1, keepdim=True))
            outer = residual * (residual * v).sum(-1, keepdim=True)
            return self.scale**2 * (second * outer - first * covariance)

        return times


@dataclass(frozen=True)
class CrossEntropy(SoftmaxLoss):
    """-log p_y, which is unbounded."""

    slope = math.sqrt(2)

    def psi(self, q: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return -q, -torch.ones_like(q), torch.zeros_like(q)


@dataclass(frozen=True)
class BoundedCrossEntropy(SoftmaxLoss):
    """log(floor + (1 - floor) p_y) / log(floor): smooth, and within [0, 1]."""

    floor: float = 1e-3
    upper = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.floor < 1:
            raise ValueError(f"floor must lie strictly between 0 and 1, not {self.floor}")

    @property
    def slope(self) -> float:
        return math.sqrt(2) / -math.log(self.floor)

    def psi(self, q: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        log_floor, kept = math.log(self.floor), (1 - self.floor) * q.exp()
        share = kept / (self.floor + kept)
        value = (self.floor + kept).log()
        return value / log_floor, share / log_floor, share * (1 - share) / log_floor


@dataclass(frozen=True)
class OneMinusSoftmax(SoftmaxLoss):
    """1 - softmax(scale * output)[y], the loss of the stability paper's section 5.2."""

    scale: float = 6.0
    upper = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.scale < math.inf:
            raise ValueError(f"scale must be positive and finite, not {self.scale}")

    @property
    def slope(self) -> float:
        return self.scale * math.sqrt(2) / 4

    def psi(self, q: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return -q.expm1(), -q.exp(), -q.exp()


@dataclass(frozen=True)
class SquaredLoss(Loss):
    """|output - y|^2. With several outputs, class labels stand for their one-hot vectors."""

    def targets(self, y: Tensor, outputs: int) -> Tensor:
        if y.dim() == 1 and outputs > 1:
            return torch.nn.functional.one_hot(_class_labels(y, outputs), outputs)
        if y.numel() != len(y) * outputs:
            raise ValueError(f"y has shape {tuple(y.shape)}, but the model has {outputs} outputs")
        return y.reshape(len(y), outputs)

    def __call__(self, outputs: Tensor, y: Tensor) -> Tensor:
        return self._residuals(outputs, y).square().sum(1)

    def gradients(self, outputs: Tensor, y: Tensor) -> Tensor:
        return 2 * self._residuals(outputs, y)

    def hessian_times(self, outputs: Tensor, y: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda v: 2 * v

    def _residuals(self, outputs: Tensor, y: Tensor) -> Tensor:
        outputs = outputs.reshape(len(outputs), -1)
        return outputs - self.targets(y, outputs.shape[1]).to(outputs.dtype)


LossLike = str | Loss | LossFunction
NAMED_LOSSES: dict[str, Loss] = {
    "cross_entropy": CrossEntropy(),
    "bounded_cross_entropy": BoundedCrossEntropy(),
    "one_minus_softmax": OneMinusSoftmax(),
    "squared": SquaredLoss(),
}


def as_loss(loss: LossLike) -> Loss:
    """Return the loss that a name or a callable stands for."""
    if isinstance(loss, Loss):
        return loss
    if callable(loss):
        return CallableLoss(loss)
    if loss not in NAMED_LOSSES:
        raise unknown_name(f"unknown loss {loss!r}", str(loss), NAMED_LOSSES)
    return NAMED_LOSSES[loss]


def is_named(loss: Loss) -> bool:
    """Say whether the loss is one of the four, with any setting of its own."""
    return type(loss) in map(type, NAMED_LOSSES.values())


def loss_name(loss: LossLike) -> str:
    known = as_loss(loss)
    return next((name for name, named in NAMED_LOSSES.items() if named == known), "custom")


def _class_labels(y: Tensor, classes: int) -> Tensor:
    if y.shape[1:] not in ((), (1,)) or (y.is_floating_point() and (y != y.round()).any()):
        raise ValueError("y must hold one whole-number class label for each example")
    labels = y.reshape(-1).long()
    if len(labels) > 0 and not 0 <= int(labels.min()) <= int(labels.max()) < classes:
        row = int(((labels < 0) | (labels >= classes)).nonzero()[0])
        raise ValueError(
            f"y[{row}] is {int(labels[row])}, but the model has {classes} outputs, so labels "
            f"run from 0 to {classes - 1}"
        )
    return labels


def logistic(outputs: Tensor, y: Tensor) -> Tensor:
    """Return log(1 + exp(-y o)) for one output and y = +-1. Its G1 is 1, and its G2 is 1/4."""
    return nn.functional.softplus(-y * outputs[:, 0])


def label_margins(outputs: Tensor, y: Tensor) -> Tensor:
    """Return the label's output less the largest other one, which is positive if it is right."""
    others = outputs.scatter(1, y[:, None], -torch.inf)
    return outputs.gather(1, y[:, None])[:, 0] - others.amax(1)
