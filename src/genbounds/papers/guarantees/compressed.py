"""The recorded certificates by compression: their runs, and how to read them."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch

from genbounds.certificate.compression import certify_by_compression
from genbounds.certificate.grid import TOTAL_FAILURE
from genbounds.certificate.pick_to_learn.networks import network_shape, untrained_network
from genbounds.certificate.pick_to_learn.recipe import (
    FAMILY,
    FAMILY_SIZE,
    MOST_ROUNDS,
    TrainingSettings,
    failure_share,
)
from genbounds.experiments.record import Result
from genbounds.experiments.spec import Spec, Study, shared_dataset
from genbounds.support.devices import Device
from genbounds.theory.bound import Bound
from genbounds.theory.compression import compression_bound


@dataclass(frozen=True, kw_only=True)
class Compressed(Spec, TrainingSettings):
    """`certify_by_compression` on a built-in network, with a recipe from the declared family."""

    network: str = "cnn-16"
    best_round: bool = True
    rounds: int = 1  # if not the best
    float64: bool = False

    def __post_init__(self) -> None:
        Spec.__post_init__(self)
        TrainingSettings.__post_init__(self)
        if self.rounds > MOST_ROUNDS:
            raise ValueError(f"rounds must be at most {MOST_ROUNDS}, not {self.rounds}")
        for name in (name for name in FAMILY if getattr(self, name) not in FAMILY[name]):
            raise ValueError(
                f"{name} must be one of {', '.join(map(str, FAMILY[name]))}: the union bound "
                "covers only that family of recipes"
            )

    def measure(self, device: Device, checkpoint: Path | None = None) -> dict[str, Any]:
        data = shared_dataset(self.dataset)
        model = untrained_network(self.network, network_shape(data.train), data.classes, self.seed)
        found = certify_by_compression(
            model.to(torch.float64 if self.float64 else torch.float32),
            data,
            seed=self.seed,
            rounds=None if self.best_round else self.rounds,
            checkpoint=checkpoint,
            device=device,
            **{field.name: getattr(self, field.name) for field in fields(TrainingSettings)},
        )
        return {
            "n": found.n,
            "compression": found.compression.int(),
            "picked": found.picked,
            "rounds": found.rounds,
            "repeats": found.repeats,
            "parameters": sum(weight.numel() for weight in model.parameters()),
            "n_test": len(data.test),
            "test_error": found.test_error,
            "path_round": found.path[:, 0],
            "path_picked": found.path[:, 1],
            "path_wrong": found.path[:, 2],
        }


def certificate_of(run: Result) -> Bound:
    """Return a recorded run's certificate, which pays for every recipe and every round."""
    delta = failure_share(TOTAL_FAILURE, FAMILY_SIZE, best_round=True)
    return compression_bound(k=len(run["compression"]), m=int(run["n"]), delta=delta)


# Counting every round's mistakes would double a convolutional run's time, so its last is given.
_deep = Compressed(dataset="mnist", network="deep-16", bfloat16=True, best_round=False)
_tiny = Compressed(best_round=False, rounds=4, effort=1, batch_size=32, float64=True)
_digits = replace(_deep, augment="warp", effort=32, rounds=70)
_clothes = replace(
    _deep, dataset="fashion-mnist", augment="shift-flip", strength=0.5, effort=8, rounds=109
)
COMPRESSION_STUDIES = [
    Study(
        "compression",
        [
            Compressed(dataset="mnist", network="perceptron-256", augment="warp", effort=8),
            _digits,
            _clothes,
            replace(
                _deep,
                dataset="cifar10-jpeg",
                network="deep-32",
                augment="shift-flip",
                strength=1.5,
                growth=0.1,
                effort=8,
                rounds=69,
            ),
        ],
        [
            replace(_tiny, augment="warp"),
            replace(_tiny, network="perceptron-256", augment="shift-flip"),
        ],
    ),
    Study(
        "compression-wider",
        [
            replace(_digits, network="deep-32", rounds=68),
            replace(_clothes, network="deep-32", effort=12, rounds=108),
        ],
        [replace(_tiny, network="deep-32", augment="warp", rounds=2)],
    ),
]
