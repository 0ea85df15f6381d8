"""Experiment 3 of the stability paper: the test Lipschitz constant, on true and random labels."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch

from genbounds.core.losses import OneMinusSoftmax
from genbounds.core.perceptron import mlp
from genbounds.engines.stacked.minibatch import StackedRun, train_stack
from genbounds.experiments.spec import Spec, derived_seed, fitted_size, shared_dataset, stream
from genbounds.inputs.data.dataset import Split
from genbounds.measure import accuracy, gradient_norms, losses
from genbounds.support.devices import Device

_LOSS = OneMinusSoftmax()


@dataclass(frozen=True, kw_only=True)
class TwoDigits(Spec):
    """Classes 0 and 1, with section 5.2's values as defaults, all runs in one float32 stack.

    Each result has one entry per run: the samples of the first initialisation come first.
    """

    m: int = 200
    random_labels: bool = False
    initialisations: int = 10
    samples: int = 5
    n_test: int = 50
    width: int = 128
    hidden_layers: int = 1
    step_size: float = 0.003
    batch_size: int = 8
    epochs: int = 500
    stop_accuracy: float = 0.98

    def pool_and_test(self, name: str = "m") -> tuple[Split, Split]:
        """Return the examples that training sets are drawn from, and the test set.

        `name` is what an error calls m.
        """
        pool, test = self._two_classes(name)
        n_test = fitted_size(self.n_test, TwoDigits.n_test, test)
        return pool, test.sample(n_test, stream("data", self.seed), "n_test")

    def measure(self, device: Device, checkpoint: Path | None = None) -> dict[str, Any]:
        pool, test = self.pool_and_test()
        stack = self._train(pool, device)
        each = torch.stack([losses(run.model, test.x, test.y, _LOSS) for run in stack])
        by_initialisation = each.view(self.initialisations, self.samples, -1)
        variance = by_initialisation.var(1, correction=min(1, self.samples - 1)).mean()
        return _summarise(stack, test)[0] | {"loss_variance": variance}

    def _two_classes(self, name: str = "m") -> tuple[Split, Split]:
        data, labels = shared_dataset(self.dataset), stream("labels", self.seed)
        pool, test = data.train[data.train.y < 2], data.test[data.test.y < 2]
        if self.random_labels:
            pool, test = (part.with_random_labels(labels, 2) for part in (pool, test))
        if self.m > len(pool):
            raise ValueError(
                f"{name} must be at most {len(pool)}, the examples of classes 0 and 1 in "
                f"{self.dataset}, not {self.m}"
            )
        return pool, test

    def _train(self, pool: Split, device: Device) -> list[StackedRun]:
        runs = list(product([self.seed], range(self.initialisations), range(self.samples)))
        widths = [pool.x.shape[1], *[self.width] * self.hidden_layers, 2]
        samples = [stream("data", *run).permutation(len(pool))[: self.m] for run in runs]
        return train_stack(
            [mlp(widths, seed=derived_seed("initialisation", *run[:2])) for run in runs],
            pool.x,
            pool.y,
            samples=torch.from_numpy(np.stack(samples)),
            seeds=[derived_seed("order", *run) for run in runs],
            batch_size=self.batch_size,
            step_size=self.step_size,
            epochs=self.epochs,
            stop_accuracy=self.stop_accuracy,
            loss=_LOSS,
            device=device,
        )


@dataclass(frozen=True, kw_only=True)
class EveryTestSet(TwoDigits):
    """The same training, measured on all test examples of the two classes.

    They are also cut into as many disjoint sets of `n_test` as they fill. `set_lipschitz` has the
    largest gradient norm on each set, for the first run and then for the next.
    """

    samples: int = 1

    def measure(self, device: Device, checkpoint: Path | None = None) -> dict[str, Any]:
        (pool, test), size = self._two_classes(), len(self.pool_and_test()[1])
        test = test.sample(len(test), stream("data", self.seed), "n_test")
        found, norms = _summarise(self._train(pool, device), test)
        by_set = norms.unfold(1, size, size).amax(2).flatten()
        return found | {"set_lipschitz": by_set, "test_examples": len(test)}


def _summarise(stack: list[StackedRun], test: Split) -> tuple[dict[str, Any], torch.Tensor]:
    """Return what both experiments record, and each run's gradient norms on the test set."""
    norms = torch.stack([gradient_norms(run.model, test.x, test.y, _LOSS) for run in stack])
    return {
        "test_lipschitz": norms.amax(1),
        "mean_gradient": norms.mean(1),
        "epochs": [run.epochs for run in stack],
        "train_accuracy": [run.accuracy for run in stack],
        "accuracy": [accuracy(run.model, test.x, test.y) for run in stack],
    }, norms
