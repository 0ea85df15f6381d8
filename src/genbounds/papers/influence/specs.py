"""The runs of the chapter on influence: an estimate of the gap, and effects beside true twins."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from scipy import stats
from torch import Tensor, nn

from genbounds.core.perceptron import mlp
from genbounds.experiments.spec import Spec, derived_seed, one_of, shared_dataset, stream
from genbounds.inputs.data.dataset import Split
from genbounds.inputs.models.checks import check_problem
from genbounds.measure import gradient_norms, hessian_norms, spectral_norm
from genbounds.support.devices import Device, resolve_device
from genbounds.theory.bound import require_probability
from genbounds.train import influence
from genbounds.train.history import QUIET, Tracker, evaluating
from genbounds.train.minibatch import Training

OPTIMIZERS: dict[str, Any] = {
    "sgd": torch.optim.SGD,
    "momentum": partial(torch.optim.SGD, momentum=0.9),
    "adam": torch.optim.Adam,
    "adamw": partial(torch.optim.AdamW, weight_decay=0.1),
}
ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU, "tanh": nn.Tanh}
_GRADIENTS, _HESSIANS = 200, 4  # examples on which the paper's constants are observed


@dataclass(frozen=True, kw_only=True)
class Trained(Spec):
    """Minibatch training of a perceptron with one hidden layer, or of a small CNN.

    The data set's two splits are pooled and dealt afresh, so that the test examples have the
    sample's distribution, which MNIST's own do not quite. A label is redrawn with the chance
    `noise`.
    """

    m: int = 4000
    n_test: int = 20_000  # or all the others, if they are fewer
    network: str = one_of(("perceptron", "cnn"), default="perceptron")
    width: int = 32  # hidden units, or the CNN's channels in its second layer
    activation: str = one_of(ACTIVATIONS, default="relu")
    noise: float = 0.0
    epochs: int = 10
    batch_size: int = 100
    optimizer: str = one_of(OPTIMIZERS, default="sgd")
    step_size: float = 0.2
    float64: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_probability(noise=self.noise)

    @property
    def steps(self) -> int:
        return self.epochs * math.ceil(self.m / self.batch_size)

    @property
    def training(self) -> dict[str, Any]:
        """The arguments that `train_minibatch`, `train_twins` and `influence` share."""
        optimizer = partial(OPTIMIZERS[self.optimizer], lr=self.step_size)
        counts = {"steps": self.steps, "batch_size": self.batch_size, "seed": self.seed}
        return counts | {"optimizer": optimizer}

    def deal(self, device: Device) -> tuple[Split, Split]:
        """Return the sample and the test examples, with their true labels."""
        data = shared_dataset(self.dataset)
        first, second, size = data.train, data.test, len(data.train) + len(data.test)
        if self.m >= size:
            raise ValueError(f"m must be below {size}, the examples at hand, not {self.m}")
        order = torch.from_numpy(stream("data", self.seed).permutation(size))

        def take(rows: Tensor) -> Split:
            parts = first[rows[rows < len(first)]], second[rows[rows >= len(first)] - len(first)]
            x, y = torch.cat([part.x for part in parts]), torch.cat([part.y for part in parts])
            return Split(x.double() if self.float64 else x, y).to(resolve_device(device))

        return take(order[: self.m]), take(order[self.m : self.m + self.n_test])

    def noisy(self, split: Split, part: int) -> Split:
        rng, classes = stream("labels", self.seed, part), shared_dataset(self.dataset).classes
        redrawn = torch.from_numpy(rng.random(len(split)) < self.noise)
        labels = torch.from_numpy(rng.integers(classes, size=len(split)))
        return Split(split.x, torch.where(redrawn, labels, split.y.cpu()).to(split.y.device))

    def start(self, device: Device) -> nn.Sequential:
        data, seed = shared_dataset(self.dataset), derived_seed("initialisation", self.seed)
        activation = ACTIVATIONS[self.activation]
        first, _, last = mlp([data.features, self.width, data.classes], seed=seed)
        layers = [first, activation(), last]
        if self.network == "cnn":
            if data.features != 28 * 28:
                raise ValueError("the CNN takes images of 28 by 28 pixels, in one colour")
            half = math.ceil(self.width / 2)
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(seed)
                layers = [nn.Unflatten(1, (1, 28, 28)), nn.Conv2d(1, half, 5, 2), activation()]
                layers += [nn.Conv2d(half, self.width, 5, 2), activation(), nn.Flatten()]
                layers += [nn.Linear(16 * self.width, data.classes)]
        dtype = torch.float64 if self.float64 else torch.float32
        return nn.Sequential(*layers).to(resolve_device(device), dtype)


@dataclass(frozen=True, kw_only=True)
class EstimatedGap(Trained):
    """`influence`'s estimate of the gap, beside the gap and the norms that the papers use."""

    probes: int = 4

    def measure(self, device: Device, checkpoint: Path | None = None) -> dict[str, Any]:
        train, test = (self.noisy(split, part) for part, split in enumerate(self.deal(device)))
        found = influence(self.start(device), train.x, train.y, probes=self.probes, **self.training)
        model = found.model
        measured: dict[str, Any] = {"draws": found.draws}
        for name, split in (("train", train), ("test", test)):
            few = split[:_GRADIENTS]
            losses, wrong = _score(model, split)
            measured[f"{name}_loss"], measured[f"{name}_error"] = losses.mean(), wrong.mean()
            measured[f"{name}_lipschitz"] = gradient_norms(model, few.x, few.y).max()
        few, weights = train[:_HESSIANS], [w.detach() for w in model.parameters() if w.dim() > 1]
        return measured | {
            "hessian_max": hessian_norms(model, few.x, few.y).max(),
            "spectral": [spectral_norm(weight.flatten(1)) for weight in weights],
            "frobenius": [float(weight.norm()) for weight in weights],
            "parameters": sum(weight.numel() for weight in model.parameters()),
        }


@dataclass(frozen=True, kw_only=True)
class TwinEffects(Trained):
    """Some examples' first-order effects on a test loss with true labels, and their real ones.

    On a ReLU network each twin is trained a second time, with the first run's gates. With `noise`,
    the effects compete with the loss, averaged over the epochs, at finding the wrong labels.
    """

    n_test: int = 2000
    twins: int = 24

    def measure(self, device: Device, checkpoint: Path | None = None) -> dict[str, Any]:
        (true, test), start = self.deal(device), self.start(device)
        train = self.noisy(true, 0)
        effects = influence(start, train.x, train.y, test=test, probes=0, **self.training).effects
        assert effects is not None
        chosen = stream("twins", self.seed).permutation(self.m)[: self.twins].tolist()

        def rises(begin: nn.Module) -> Tensor:
            ends = [self._train(begin, train, index)[0] for index in (None, *chosen)]
            losses = torch.stack([_score(model, test)[0].mean() for model in ends])
            return losses[1:] - losses[0]

        model, mean_losses = self._train(start, train, None, follow=True)
        measured: dict[str, Any] = {"effects": effects[chosen], "rises": rises(start)}
        measured["test_error"] = _score(model, test)[1].mean()
        if self.activation == "relu":
            taped = nn.Sequential(*(TapedReLU() if type(f) is nn.ReLU else f for f in start))
            for ours, first in zip(
                taped, self._train(taped, train, None)[0].children(), strict=True
            ):
                if isinstance(ours, TapedReLU) and isinstance(first, TapedReLU):
                    ours.tape = first.tape
            measured["replayed_rises"] = rises(taped)
        if (flipped := train.y != true.y).any():
            measured["effects_auc"] = auc(-effects, flipped)
            measured["losses_auc"] = auc(mean_losses, flipped)
        return measured

    def _train(
        self, start: nn.Module, train: Split, left_out: int | None, follow: bool = False
    ) -> tuple[nn.Module, Tensor]:
        """Return the network and, if they are followed, the losses averaged over the epochs."""
        problem = check_problem(start, train.x, train.y, "cross_entropy", None)
        run, losses = Training(problem, **self.training), torch.zeros_like(train.y).double()
        run.left_out = left_out
        quiet = Tracker(run.network, problem, None, QUIET, None)
        for step in range(self.steps):
            run.take(step, quiet)
            if follow and (step + 1) % (self.steps // self.epochs) == 0:
                losses += _score(run.network, train)[0] / self.epochs
        return run.finish(), losses


class TapedReLU(nn.Module):
    """In training it takes its gates from its tape, or writes them there if it has run out."""

    def __init__(self) -> None:
        super().__init__()
        self.tape: list[Tensor] = []
        self.place = 0

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return x.relu()
        if self.place == len(self.tape):
            self.tape.append(x > 0)
        self.place += 1
        return x * self.tape[self.place - 1]


def auc(scores: Tensor, marked: Tensor) -> float:
    """Return the chance that a marked example scores above an unmarked one; a tie counts a half.

    >>> auc(torch.tensor([1.0, 2, 3, 4]), torch.tensor([False, True, False, True]))
    0.75
    """
    ours, others = scores[marked].cpu(), scores[~marked].cpu()
    return float(stats.mannwhitneyu(ours, others).statistic) / (len(ours) * len(others))


@torch.no_grad()
def _score(model: nn.Module, split: Split) -> tuple[Tensor, Tensor]:
    """Return each example's loss, and whether it is misclassified."""
    with evaluating(model):
        outputs = torch.cat([model(part) for part in split.x.split(500)]).double()
    losses = nn.functional.cross_entropy(outputs, split.y, reduction="none")
    return losses, (outputs.argmax(1) != split.y).double()
