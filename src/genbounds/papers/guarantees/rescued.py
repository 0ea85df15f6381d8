"""Two ways to rescue the twins' recursion: no gate can flip, or noise drowns the flips."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from genbounds.core.autodiff import differentiate, trainable
from genbounds.core.perceptron import Layer, forward_pass, mlp, require_relu_layers
from genbounds.experiments.record import Result
from genbounds.experiments.spec import derived_seed, stream
from genbounds.inputs.data.dataset import Split
from genbounds.measure import gradient_norms
from genbounds.papers.guarantees.descent import error_of, margins
from genbounds.papers.guarantees.gradient_specs import PerceptronSpec
from genbounds.support.devices import Device
from genbounds.theory.bound import Bound
from genbounds.theory.small_gradients import last_layer_estimate, noisy_descent_estimate
from genbounds.train import train_sgd

MARGINS = (0.25, 0.5, 1.0, 2.0, 4.0)
_FRESH = 1000  # test examples that stand in for a fresh one
_BATCH = 2048


@dataclass(frozen=True, kw_only=True)
class LastLayer(PerceptronSpec):
    """One pass of SGD on the last layer alone, from zero, over the start's hidden layers."""

    step_size: float = 0.3

    def measure(self, device: Device, checkpoint: Path | None = None) -> dict[str, Any]:
        layers = require_relu_layers(self.start(device))
        train, test = (Split(unit_features(layers, part.x), part.y) for part in self.sample())
        last = mlp([self.width, len(layers[-1].weight)], bias=False, dtype=torch.float64)
        nn.init.zeros_(next(last.parameters()))
        plan: dict[str, Any] = {"order": np.arange(len(train)), "hessian_every": None}
        plan |= {"step_sizes": np.full(len(train), self.step_size), "device": device}
        trace = train_sgd(last, train.x, train.y, **plan)
        found = margins(trace.model, train)
        return self.sizes(train) | {
            "gradient_sum": trace.gradient_norms.sum(),
            "ramp_losses": [float((1 - found / margin).clamp(0, 1).mean()) for margin in MARGINS],
            "train_error": error_of(trace.model, train),
            "test_error": error_of(trace.model, test),
        }


def unit_features(layers: list[Layer], x: Tensor) -> Tensor:
    """Return each example's last hidden layer, less its own mean, at a length of at most 1."""
    features = torch.empty(len(x), layers[-1].weight.shape[1], dtype=torch.float64)
    for part, rows in zip(features.split(_BATCH), x.split(_BATCH), strict=True):
        hidden = forward_pass(layers, rows.to(layers[0].weight))[0][-1]
        part.copy_(nn.functional.normalize(hidden - hidden.mean(1, keepdim=True)))
    return features


def last_layer_reading(run: Result) -> Bound:
    """Return the estimate for a `LastLayer` run, at the best of `MARGINS`."""
    met = {"step_sizes": [run.spec["step_size"]], "gradient_norms": [float(run["gradient_sum"])]}
    estimates = [
        last_layer_estimate(ramp_loss=float(loss), margin=margin, m=int(run["m"]), **met)
        for margin, loss in zip(MARGINS, run["ramp_losses"], strict=True)
    ]
    return min(estimates, key=float)


@dataclass(frozen=True, kw_only=True)
class NoisyDescent(PerceptronSpec):
    """Full-batch descent on gradients clipped to length 1, with Gaussian noise on every weight.

    The noise's standard deviation is `noise` times step_size / m, one example's largest pull.
    """

    width: int = 64
    step_size: float = 2.0
    epochs: int = 60
    noise: float = 100.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.noise == 0:
            raise ValueError("noise must be positive")

    def measure(self, device: Device, checkpoint: Path | None = None) -> dict[str, Any]:
        (train, test), model = self.sample(), self.start(device)
        generator = torch.Generator().manual_seed(derived_seed("order", self.seed))
        fresh = test.sample(min(_FRESH, len(test)), stream("twins", self.seed), "fresh examples")
        weights, differences = [weight.detach() for weight in model.parameters()], []
        for _ in range(self.epochs):
            (ours, ours_sq), (other, other_sq) = (clipped_mean(model, s) for s in (train, fresh))
            differences.append(max(0.0, ours_sq + other_sq - 2 * float(ours @ other)))
            noise = torch.randn(len(ours), generator=generator, dtype=torch.float64).to(ours)
            move = self.step_size * (self.noise / len(train) * noise - ours)
            for weight, part in zip(weights, move.split([w.numel() for w in weights]), strict=True):
                weight += part.view_as(weight)
        return self.sizes(train) | {
            "differences_sq": differences,
            "train_error": error_of(model, train),
            "test_error": error_of(model, test),
        }


@torch.enable_grad()
def clipped_mean(model: nn.Module, examples: Split) -> tuple[Tensor, float]:
    """Clip each example's gradient to length 1. Return their mean, and their mean squared norm."""
    norms, parts = gradient_norms(model, examples.x, examples.y), []
    for rows in torch.arange(len(examples)).split(_BATCH):
        outputs, y = model(examples.x[rows].to(norms)), examples.y[rows].to(norms.device)
        clipped = nn.functional.cross_entropy(outputs, y, reduction="none") / norms[rows].clamp(
            min=1
        )
        parts.append(differentiate(clipped.sum() / len(examples), trainable(model)))
    return torch.stack(parts).sum(0), float(norms.clamp(max=1).square().mean())


def noisy_descent_reading(run: Result) -> Bound:
    """Return the estimate for a `NoisyDescent` run."""
    m = int(run["m"])
    return noisy_descent_estimate(
        train_error=float(run["train_error"]),
        step_over_noise=m / run.spec["noise"],
        differences_sq=run["differences_sq"],
        m=m,
    )
