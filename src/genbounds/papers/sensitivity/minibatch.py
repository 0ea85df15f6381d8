"""The sensitivity report's runs: a perceptron without biases, trained on minibatches."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.optimizer import Optimizer

from genbounds.core.perceptron import gaussian_mlp
from genbounds.core.spectral_ratio import SpectralRatioSGD
from genbounds.core.top_singular import top_triplet
from genbounds.experiments.spec import Spec, derived_seed, one_of, shared_dataset, stream
from genbounds.inputs.data.dataset import Split
from genbounds.measure import accuracy, losses
from genbounds.support.devices import Device
from genbounds.train import Cadence, train_minibatch

WATCHED = 10_000  # training examples on which the curves of loss and accuracy are measured


class SpectralNormSGD(SpectralRatioSGD):
    """A control for SpectralRatioSGD: the penalty sigma_1(W), not divided by |W|_F^2."""

    def _penalise(
        self, weight: Tensor, gradient: Tensor, size: float, length: float, group: dict[str, Any]
    ) -> tuple[Tensor, float]:
        # This penalty soon ties the top values, so tracking is no use, and any top pair will do.
        _, left, right, _ = top_triplet(weight.flatten(1).to(gradient.dtype), {}, tolerance=2.0)
        direction = gradient.flatten(1).addr(left, right, alpha=group["coefficient"])
        return direction.view(weight.shape), float(direction.norm())


_NORMALISED = {"spectral-ratio": SpectralRatioSGD, "spectral-norm": SpectralNormSGD}


def share_of(dataset: str, m: int) -> float:
    """Return the `share` with which a `Minibatch` trains on m examples, or on all if fewer."""
    available = len(shared_dataset(dataset).train)
    exact = min(m / available, 1.0)
    return exact if math.ceil(exact * available) <= m else math.nextafter(exact, 0)


@dataclass(frozen=True, kw_only=True)
class Minibatch(Spec):
    """Experiment 1 as the report's text gives it, by default. The rest follows its code.

    `hidden` lists the hidden widths, as in "2048-512-256". `share` is the part of the training
    set that is used. Random labels replace the test labels too. `data_seed` draws that part and
    those labels, and `seed` the start and the order. `coefficient` and `normalize` apply to the two
    spectral optimisers; `momentum` and `weight_decay` apply to "sgd".
    """

    hidden: str = "512"
    iterations: int = 6000
    batch_size: int = 512
    step_size: float = 0.01
    optimiser: str = one_of(("sgd", *_NORMALISED), default="sgd")
    momentum: float = 0.0
    weight_decay: float = 0.0
    coefficient: float = 1.0
    normalize: str = one_of(("norm", "squared", "none"), default="norm")
    share: float = 1.0
    random_labels: bool = False
    data_seed: int = 0
    float64: bool = False
    early_every: int = 1
    test_every: int = 100
    train_every: int = 250
    norms_every: int = 50

    def __post_init__(self) -> None:
        super().__post_init__()
        if not all(part.isdecimal() and int(part) > 0 for part in self.hidden.split("-")):
            raise ValueError(f"hidden must list widths, as in 512 or 512-256, not {self.hidden!r}")
        if not 0 < self.share <= 1:
            raise ValueError(f"share must be above 0 and at most 1, not {self.share}")
        if self.optimiser != "sgd" and (self.momentum or self.weight_decay):
            raise ValueError(f"the optimiser {self.optimiser} takes no momentum or weight_decay")

    def examples(self) -> tuple[Split, Split]:
        """Return both splits, shuffled, and standardised by the training set's channels."""
        data = shared_dataset(self.dataset)
        rng, labels = stream("data", self.data_seed), stream("labels", self.data_seed)
        train = data.train.sample(math.ceil(self.share * len(data.train)), rng, "share")
        test = data.test.sample(len(data.test), rng, "the test set", least=2)
        channels = train.x.view(len(train), data.channels, -1).unbind(1)
        moments = [torch.std_mean(channel.double()) for channel in channels]
        spread, mean = torch.tensor(moments, dtype=train.x.dtype).T[:, :, None]
        for part in (train, test):  # these are copies
            part.x.view(len(part), data.channels, -1).sub_(mean).div_(spread.where(spread > 0, 1))
        if self.random_labels:
            train, test = (part.with_random_labels(labels, data.classes) for part in (train, test))
        return train, test

    def make_optimiser(self, parameters: list[nn.Parameter]) -> Optimizer:
        if self.optimiser == "sgd":
            return torch.optim.SGD(
                parameters, self.step_size, self.momentum, weight_decay=self.weight_decay
            )
        kind = _NORMALISED[self.optimiser]
        return kind(parameters, self.step_size, self.coefficient, self.normalize)

    def measure(self, device: Device, checkpoint: Path | None = None) -> dict[str, Any]:
        """Return each curve, flattened, as `test_loss` and so on; and some values at the end."""
        data, (train, test) = shared_dataset(self.dataset), self.examples()
        widths = [data.features, *map(int, self.hidden.split("-")), data.classes]
        model = gaussian_mlp(widths, stream("initialisation", self.seed))
        history = train_minibatch(
            model.double() if self.float64 else model,
            train.x,
            train.y,
            test=(test.x, test.y),
            steps=self.iterations,
            batch_size=self.batch_size,
            optimizer=self.make_optimiser,
            seed=derived_seed("order", self.seed),
            cadences={
                "batch": Cadence(self.norms_every, self.early_every),
                "train": Cadence(self.train_every, max(self.early_every, self.train_every // 5)),
                "test": Cadence(self.test_every, self.early_every),
                "norms": Cadence(self.norms_every, self.early_every),
            },
            train_examples=WATCHED,
            checkpoint=checkpoint,
            device=device,
        )
        found: dict[str, Any] = {
            f"{group}_{name}": values.ravel().astype("int32" if name == "steps" else "float32")
            for group in ("batch", "train", "test", "norms")
            for name, values in getattr(history, group).items()
        }
        # A setting that is tuned on one half of the test set is judged on the other.
        halves = {"tuning": test[: len(test) // 2], "judging": test[len(test) // 2 :]}
        for name, part in halves.items():
            found[f"{name}_loss"] = losses(history.model, part.x, part.y).double().mean()
            found[f"{name}_accuracy"] = accuracy(history.model, part.x, part.y)
        found["smallest_singular"] = [
            float(torch.linalg.svdvals(weight.detach().double())[-1])
            for weight in history.model.parameters()
        ]
        return found
