"""The runs of the comparison: a measured perceptron, and a PAC-Bayes certificate."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from genbounds.certificate.certification import certify, default_settings
from genbounds.core.losses import NAMED_LOSSES
from genbounds.core.perceptron import initialise_as_he, mlp, require_relu_layers
from genbounds.core.weight_norms import layer_norms, margin_profile
from genbounds.experiments.spec import Spec, derived_seed, one_of, shared_dataset, stream
from genbounds.inputs.data.dataset import Dataset, Split
from genbounds.measure import accuracy, gradient_norms, hessian_norms, losses
from genbounds.support.devices import Device, resolve_device
from genbounds.theory.bound import require_probability
from genbounds.theory.stability import SCHEDULES, step_sizes
from genbounds.train import TwinTrace, train_sgd, train_twins

_INITIAL_HESSIANS = 32


@dataclass(frozen=True, kw_only=True)
class MeasuredNetwork(Spec):
    """Single-example SGD, until the training error is below `stop_error` or the epochs run out.

    Epoch e measures a Hessian every e * hessian_every steps. With `twin`, a second run has one
    example replaced, halfway through the first epoch.

    The distribution is a uniform draw from the whole data set, whose label is then redrawn at
    random with the chance `noise`. So samples are truly independent, and the true error is an exact
    average.
    """

    m: int = 2000
    n_test: int = 1000
    width: int = 64
    hidden_layers: int = 1
    noise: float = 0.0
    epochs: int = 5
    stop_error: float = 0.0
    alpha0: float = 1.0
    schedule: str = one_of(SCHEDULES, default="slow")
    loss: str = one_of(NAMED_LOSSES, default="bounded_cross_entropy")
    hessian_every: int = 50
    twin: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_probability(noise=self.noise)

    def draw(self, size: int, part: int) -> Split:
        data, rng = shared_dataset(self.dataset), stream("data", self.seed, part)
        rows = torch.from_numpy(rng.integers(len(data.train) + len(data.test), size=size))
        trained, tested = rows[rows < len(data.train)], rows[rows >= len(data.train)]
        first, second = data.train[trained], data.test[tested - len(data.train)]
        drawn = Split(torch.cat([first.x, second.x]), torch.cat([first.y, second.y]))
        redrawn = torch.from_numpy(rng.random(size) < self.noise)
        labels = torch.where(redrawn, torch.tensor(rng.integers(data.classes, size=size)), drawn.y)
        return Split(drawn.x, labels)[torch.from_numpy(rng.permutation(size))]

    def measure(self, device: Device, checkpoint: Path | None = None) -> dict[str, Any]:
        data, train = shared_dataset(self.dataset), self.draw(self.m, 0)
        widths = [data.features, *[self.width] * self.hidden_layers, data.classes]
        start = initialise_as_he(mlp(widths), derived_seed("initialisation", self.seed))
        start.to(resolve_device(device), torch.float64)
        rates = step_sizes(self.schedule, alpha0=self.alpha0, m=self.m, epochs=self.epochs)
        rng, model = stream("order", self.seed), start
        orders, gradients, hessians = [], [], []
        for epoch, steps in enumerate(rates.reshape(self.epochs, -1), start=1):
            orders.append(rng.permutation(self.m))
            plan: dict[str, Any] = {"order": orders[-1], "step_sizes": steps, "loss": self.loss}
            every = epoch * self.hessian_every
            trace = train_sgd(model, train.x, train.y, **plan, hessian_every=every, device=device)
            assert trace.hessian_norms is not None
            model = trace.model
            gradients.append(trace.gradient_norms)
            hessians.append(trace.hessian_norms)
            error = 1 - accuracy(model, train.x, train.y)
            if error < self.stop_error:
                break

        test, first = self.draw(self.n_test, 1), train[:_INITIAL_HESSIANS]
        profile = margin_profile(require_relu_layers(model), train.x, train.y)
        spectral, frobenius = layer_norms(model)
        measured = {f"folded_{name}": np.array(values, float) for name, values in profile.items()}
        if self.twin:
            order, fresh = np.concatenate(orders), self.draw(1, 2)
            plan |= {"order": order, "step_sizes": rates[: len(order)]}
            plan |= {"index": int(order[self.m // 2]), "replacement": (fresh.x[0], fresh.y[0])}
            pair = train_twins(start, train.x, train.y, **plan, device=device)
            assert isinstance(pair, TwinTrace)
            measured["secant"] = pair.secants.max().numpy()
        return measured | {
            "widths": widths,
            "epochs": len(orders),
            "train_error": error,
            "true_error": self._true_mean(model, data, _is_wrong),
            "held_out_errors": losses(model, test.x, test.y, _is_wrong).sum(),
            "train_loss": losses(model, train.x, train.y, self.loss).mean(),
            "true_loss": self._true_mean(model, data, NAMED_LOSSES[self.loss]),
            "gradient_max": torch.cat(gradients).max(),
            "gradient_rms": torch.cat(gradients).square().mean().sqrt(),
            "hessian_max": torch.cat(hessians).max(),
            "initial_hessian": hessian_norms(start, first.x, first.y, self.loss).mean(),
            "test_lipschitz": gradient_norms(model, test.x, test.y, self.loss).max(),
            "spectral": spectral,
            "frobenius": frobenius,
        }

    def _true_mean(self, model: nn.Module, data: Dataset, loss: Any) -> float:
        def over_noise(outputs: Tensor, y: Tensor) -> Tensor:
            redrawn = sum(loss(outputs, torch.full_like(y, c)) for c in range(data.classes))
            return torch.as_tensor(
                (1 - self.noise) * loss(outputs, y) + self.noise * redrawn / data.classes
            )

        parts = [losses(model, part.x, part.y, over_noise) for part in (data.train, data.test)]
        return float(torch.cat(parts).mean())


def _is_wrong(outputs: Tensor, y: Tensor) -> Tensor:
    return (outputs.argmax(1) != y).to(outputs.dtype)


@dataclass(frozen=True, kw_only=True)
class Certified(Spec):
    """`certify`. Each kind of prior reads only the settings that it has."""

    prior: str = "learnt"
    hidden: str = "512-256"
    basis: str = "cosines"
    field: float = 0.1
    share: float = 0.6
    prior_epochs: int = 50
    dropout: float = 0.0
    warp: float = 0.05
    epochs: int = 5
    step_size: float = 0.003
    passes: int = 20
    random_labels: bool = False
    float64: bool = False

    def measure(self, device: Device, checkpoint: Path | None = None) -> dict[str, Any]:
        data = shared_dataset(self.dataset)
        if self.random_labels:
            rng = stream("labels", self.seed)
            train, test = (s.with_random_labels(rng, data.classes) for s in (data.train, data.test))
            data = replace(data, train=train, test=test)
        settings = {name: getattr(self, name) for name in default_settings(data, self.prior)}
        dtype = torch.float64 if self.float64 else torch.float32
        found = certify(data, self.prior, dtype=dtype, device=device, **settings)
        counts = {k: v for k, v in asdict(found.evidence).items() if k not in ("prior", "declared")}
        return counts | {
            "test_error": found.test_error,
            "log2_scales": found.posterior.log2_scales.detach(),
            "layer_kl": torch.stack([layer.kl for layer in found.posterior.gaussians()]),
            "path_error": found.path[:, 0],
            "path_kl": found.path[:, 1],
        }
