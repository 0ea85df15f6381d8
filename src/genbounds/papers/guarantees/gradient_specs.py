"""The runs of one-pass and of skipping SGD, and the families of recipes that they pay for.

Each family gets half of the chance of failure.

A union bound covers each family, so the choice within it may depend on the data in any way. A
change to a family, or to how a recipe becomes a run, makes a new one that has to be paid for too.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from genbounds.certificate.counting import independent_rows
from genbounds.certificate.grid import TOTAL_FAILURE
from genbounds.core.perceptron import initialise_as_he, mlp
from genbounds.experiments.record import Result
from genbounds.experiments.spec import Spec, derived_seed, one_of, shared_dataset, stream
from genbounds.inputs.data.dataset import Split
from genbounds.papers.guarantees.descent import SkippingTrace, error_of, one_pass, skipping_sgd
from genbounds.support.devices import Device, resolve_device
from genbounds.theory.bound import Bound
from genbounds.theory.compression import compression_bound
from genbounds.theory.small_gradients import MISTAKE_GRADIENT, one_pass_bound
from genbounds.theory.stability import SCHEDULES, step_sizes

Family = Mapping[str, tuple[Any, ...]]
BLOCKS = 20  # a pass is recorded in this many equal parts
WINDOWS = (1.0, 0.5, 0.25, 0.1)  # the last shares of a pass that a certificate may cover
_NETWORKS: Family = {
    "width": (32, 64, 128, 256, 512, 1024),
    "hidden_layers": (1, 2, 3),
    "initialisation": ("torch", "he"),
    "step_size": (0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.1, 0.3, 1.0),
    "seed": (0, 1, 2, 3, 4),
}
ONE_PASS_FAMILY: Family = {**_NETWORKS, "schedule": (*SCHEDULES, "linear")}
SKIPPING_FAMILY: Family = {
    **_NETWORKS,
    "first_threshold": (0.5, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99),
    "later_threshold": (0.003, 0.01, 0.03, 0.1, 0.2, 0.5),
    "epochs": tuple(range(1, 31)),
}


def count_recipes(family: Family) -> int:
    return math.prod(map(len, family.values()))


def in_family(run: Result, family: Family) -> bool:
    """Say whether the union bound covers this run, which must also have had all the examples."""
    return bool(run["whole"]) and all(run.spec[name] in values for name, values in family.items())


@dataclass(frozen=True, kw_only=True)
class PerceptronSpec(Spec):
    """A start, and up to m of the training examples, in an order that ignores their content."""

    m: int = 60_000
    width: int = 256
    hidden_layers: int = 1
    initialisation: str = one_of(("torch", "he"), default="he")
    step_size: float = 0.01
    random_labels: bool = False

    def sample(self) -> tuple[Split, Split]:
        data = shared_dataset(self.dataset)
        rows = independent_rows(data.train)
        train = rows.sample(min(self.m, len(rows)), stream("data", self.seed), "m")
        if not self.random_labels:
            return train, data.test
        rng = stream("labels", self.seed)
        train, test = (part.with_random_labels(rng, data.classes) for part in (train, data.test))
        return train, test

    def start(self, device: Device = None) -> nn.Module:
        data, seed = shared_dataset(self.dataset), derived_seed("initialisation", self.seed)
        model = mlp([data.features, *[self.width] * self.hidden_layers, data.classes], seed=seed)
        if self.initialisation == "he":
            initialise_as_he(model, seed)
        return model.to(resolve_device(device), torch.float64)

    def sizes(self, train: Split) -> dict[str, Any]:
        return {"m": len(train), "whole": len(train) == len(shared_dataset(self.dataset).train)}


@dataclass(frozen=True, kw_only=True)
class OnePass(PerceptronSpec):
    """One pass, with sums over each of its blocks, and the test error of one iterate from each.

    The schedule "linear" falls from `step_size` to 0. The others are the stability paper's.
    """

    schedule: str = one_of(ONE_PASS_FAMILY["schedule"], default="linear")

    def step_sizes(self, m: int) -> NDArray[np.float64]:
        if self.schedule == "linear":
            return np.linspace(self.step_size, 0, m, endpoint=False)
        return step_sizes(self.schedule, alpha0=self.step_size, m=m)

    def measure(self, device: Device, checkpoint: Path | None = None) -> dict[str, Any]:
        train, test = self.sample()
        if len(train) < BLOCKS:
            raise ValueError(f"a pass needs at least {BLOCKS} examples, not {len(train)}")
        edges = np.arange(BLOCKS + 1) * len(train) // BLOCKS
        drawn = stream("order", self.seed).integers(edges[:-1], edges[1:])
        trace = one_pass(self.start(device), train, self.step_sizes(len(train)), set(drawn))
        met = {
            "mistakes": trace.mistakes.double(),
            "output_gradients": trace.output_gradient_norms,
            "gradients": trace.gradient_norms,
        }
        return {
            **self.sizes(train),
            **{name: np.add.reduceat(values.numpy(), edges[:-1]) for name, values in met.items()},
            "block_steps": np.diff(edges),
            "test_errors": [error_of(iterate, test) for iterate in trace.iterates],
            "test_error": error_of(trace.model, test),
        }


def one_pass_certificate(run: Result, window: float = 0.25, counting: str = "mistakes") -> Bound:
    """Bound the error of an iterate drawn from the last `window` of a `OnePass` run.

    Counting "output_gradients" or "gradients" only raises the count, so it needs no more delta.
    """
    if window not in WINDOWS:
        raise ValueError(f"the union bound covers the windows {WINDOWS}, not {window}")
    blocks = slice(-round(window * BLOCKS), None)
    count = float(run[counting][blocks].sum()) / (1 if counting == "mistakes" else MISTAKE_GRADIENT)
    delta = TOTAL_FAILURE / (2 * count_recipes(ONE_PASS_FAMILY) * len(WINDOWS))
    return one_pass_bound(mistakes=count, steps=int(run["block_steps"][blocks].sum()), delta=delta)


@dataclass(frozen=True, kw_only=True)
class Skipping(PerceptronSpec):
    """`skipping_sgd`, and with `replay` a second run on its compression set alone."""

    epochs: int = 12
    first_threshold: float = 0.8
    later_threshold: float = 0.1
    replay: bool = False

    def train(self, examples: Split, device: Device = None) -> SkippingTrace:
        return skipping_sgd(
            self.start(device),
            examples,
            step_size=self.step_size,
            epochs=self.epochs,
            first_threshold=self.first_threshold,
            later_threshold=self.later_threshold,
            seed=self.seed,
        )

    def summarise(self, trace: SkippingTrace, train: Split, test: Split) -> dict[str, Any]:
        return self.sizes(train) | {
            "k": len(trace.compression),
            "used": int(trace.used.sum()),
            "steps_taken": trace.steps,
            "train_error": float(trace.wrong.double().mean()),
            "test_error": error_of(trace.model, test),
        }

    def measure(self, device: Device, checkpoint: Path | None = None) -> dict[str, Any]:
        train, test = self.sample()
        trace = self.train(train, device)
        found = self.summarise(trace, train, test)
        if self.replay:
            twin = self.train(train[trace.compression], device)
            found["replay_distance"] = torch.dist(trace.path[-1], twin.path[-1])
        return found


def skipping_certificate(run: Result) -> Bound:
    """Bound the error of a `Skipping` run's final network."""
    delta = TOTAL_FAILURE / (2 * count_recipes(SKIPPING_FAMILY))
    return compression_bound(k=int(run["k"]), m=int(run["m"]), delta=delta)
