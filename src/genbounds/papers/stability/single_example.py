"""The set-up that the single-example experiments share: a sample, a network and a plan of steps."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from genbounds.core.losses import NAMED_LOSSES, LossLike, logistic
from genbounds.core.perceptron import initialise_as_he, mlp
from genbounds.core.sgd import Outcome, Plan, Steps, Trace
from genbounds.experiments.spec import (
    Spec,
    derived_seed,
    fitted_size,
    one_of,
    shared_dataset,
    stream,
)
from genbounds.inputs.data.dataset import Split
from genbounds.inputs.models.checks import check_problem
from genbounds.measure import accuracy
from genbounds.papers.stability import variants
from genbounds.support.devices import Device, resolve_device
from genbounds.theory.stability import SCHEDULES, step_sizes
from genbounds.train.sgd import check_plan, run_plans

# The kinds of network that a `SingleExampleSpec` can train.
VARIANTS = ("relu", "one-output", "tanh", "weight-decay", "cnn")
WEIGHT_DECAY = 1e-2
_WEIGHT_COPIES = 3  # of a run: in the stack, in a twin's distance, and in the result
_CHECKPOINT_COPIES = 20  # ten in the stack, and ten in the result


@dataclass(frozen=True, eq=False)
class Instance:
    """One random instance of a setting. The model is in float64."""

    train: Split
    test: Split
    model: nn.Module
    loss: LossLike
    order: NDArray[np.int64]
    step_sizes: NDArray[np.float64]
    device: Device = None  # as it was asked for, since "auto" also chooses the engine

    def train_sgd(self, hessian_every: int | None = None) -> Trace:
        """Make the run, as `genbounds.train_sgd` does with these examples and steps."""
        return run_plans([replace(self.plan(), hessian_every=hessian_every)], self.device)[0].trace

    def plan(self, replacements: Sequence[tuple[int, int]] = ()) -> Plan:
        """Describe the run, and a twin for each (training row, test row to put there)."""
        problem = check_problem(self.model, self.train.x, self.train.y, self.loss, None)
        examples = [(row, (self.test.x[new], self.test.y[new])) for row, new in replacements]
        return check_plan(problem, self.order, self.step_sizes, examples)

    def part(self, model: nn.Module, steps: slice) -> "Instance":
        """Return the same draw, resumed from `model` for some of the steps."""
        return replace(
            self, model=model, order=self.order[steps], step_sizes=self.step_sizes[steps]
        )

    def test_accuracy(self, model: nn.Module) -> float:
        classifier = model.model if isinstance(model, variants.Penalised) else model
        return accuracy(classifier, self.test.x, self.test.y)


@dataclass(frozen=True, kw_only=True)
class SingleExampleSpec(Spec):
    """A perceptron, trained one example at a time. `seed` sets the weights and the order."""

    m: int = 2000
    n_test: int = 1000
    data_seed: int = 0
    width: int = 128
    hidden_layers: int = 1
    epochs: int = 1
    alpha0: float = 1e-3
    schedule: str = one_of(SCHEDULES, default="inverse")
    loss: str = one_of(NAMED_LOSSES, default="cross_entropy")
    scaling: str = one_of(("unit", "standardised", "symmetric"), default="unit")
    initialisation: str = one_of(("torch", "he"), default="torch")
    variant: str = one_of(VARIANTS, default="relu")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.m < 3:
            raise ValueError(f"m must be at least 3, so that rho is positive, not {self.m}")
        if self.variant in ("one-output", "weight-decay") and self.loss != "cross_entropy":
            raise ValueError(f"the variant {self.variant} takes cross_entropy, not {self.loss}")
        if self.variant == "cnn" and self.hidden_layers != 1:
            raise ValueError(f"the variant cnn has one hidden layer, not {self.hidden_layers}")

    @property
    def steps(self) -> int:
        return self.m * self.epochs

    def step_sizes(self) -> NDArray[np.float64]:
        return step_sizes(self.schedule, alpha0=self.alpha0, m=self.m, epochs=self.epochs)

    def sample(self) -> tuple[Split, Split]:
        data, rng = shared_dataset(self.dataset), stream("data", self.data_seed)
        n_test = fitted_size(self.n_test, SingleExampleSpec.n_test, data.test)
        return data.train.sample(self.m, rng, "m", 3), data.test.sample(n_test, rng, "n_test")

    def draw(self, device: Device = None) -> Instance:
        resolved = resolve_device(device)
        train, test = self.sample()
        if self.scaling != "unit":
            shift = scale = 0.5
            if self.scaling == "standardised":
                shift, scale = float(train.x.double().mean()), float(train.x.double().std())
            train, test = (Split((part.x - shift) / scale, part.y) for part in (train, test))
        if self.variant == "one-output":  # odd against even, as +1 and -1
            train, test = (Split(part.x, part.y % 2 * 2 - 1) for part in (train, test))
        model, loss = self._network(train.x.shape[1], shared_dataset(self.dataset).classes)
        rng = stream("order", self.seed)
        order = np.concatenate([rng.permutation(self.m) for _ in range(self.epochs)])
        return Instance(
            train, test, model.to(resolved, torch.float64), loss, order, self.step_sizes(), device
        )

    def measure(self, device: Device, checkpoint: Path | None = None) -> dict[str, Any]:
        return self.measure_together([self], device)[0]

    @classmethod
    def measure_together(cls, specs: Sequence[Self], device: Device) -> list[dict[str, Any]]:
        draws = [spec.draw(device) for spec in specs]
        plans = [spec.plan(draw) for spec, draw in zip(specs, draws, strict=True)]
        outcomes = run_plans(plans, device)
        return [
            spec.summarise(draw, outcome)
            for spec, draw, outcome in zip(specs, draws, outcomes, strict=True)
        ]

    def stack_key(self) -> Hashable | None:
        if self.variant != "relu" or type(self).measure is not SingleExampleSpec.measure:
            return None
        # Kinds could mix, but all would then pay for the Hessians and distances that one asks for.
        data = shared_dataset(self.dataset)
        shape = data.features, self.width, self.hidden_layers, data.classes
        return type(self), self.loss, self.steps, shape

    def bytes_held(self) -> int:
        data, runs = shared_dataset(self.dataset), 1 + getattr(self, "twins", 0)
        weights = (
            data.features + (self.hidden_layers - 1) * self.width + data.classes
        ) * self.width
        traces = 2 * len(Steps._fields) * self.steps * runs
        in_float64 = weights * (_WEIGHT_COPIES * runs + _CHECKPOINT_COPIES) + traces
        return 4 * (self.m + self.n_test) * data.features + 8 * in_float64

    def plan(self, draw: Instance) -> Plan:
        """Say what to train. This is apart from `summarise`, so that specs can train together."""
        return draw.plan()

    def summarise(self, draw: Instance, outcome: Outcome) -> dict[str, Any]:
        return {"accuracy": draw.test_accuracy(outcome.trace.model)}

    def _network(self, features: int, classes: int) -> tuple[nn.Module, LossLike]:
        seed = derived_seed("initialisation", self.seed)
        outputs = 1 if self.variant == "one-output" else classes
        model = mlp([features, *[self.width] * self.hidden_layers, outputs], seed=seed)
        if self.variant == "cnn":
            model = variants.small_cnn(features, classes, seed)
        if self.initialisation == "he":
            initialise_as_he(model, seed)
        if self.variant == "tanh":
            for k in range(1, len(model), 2):
                model[k] = nn.Tanh()
        if self.variant == "weight-decay":
            return variants.Penalised(model, WEIGHT_DECAY), variants.penalised_cross_entropy
        return model, logistic if self.variant == "one-output" else self.loss
