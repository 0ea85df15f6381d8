"""How Pick-to-Learn trains, and the declared family of such recipes that a certificate pays for.

A union bound covers the family, so the choice within it may depend on the data in any way. It holds
every recipe that was tried on the named data sets. Trying one outside it means widening it.
"""

import math
from dataclasses import dataclass, fields
from typing import Any

from torch import Tensor

from genbounds.support.checks import require_count, unknown_name

MOST_ROUNDS = 250  # the best round is chosen among so many
AUGMENTATIONS = ("auto", "none", "warp", "shift", "shift-flip")
FAMILY: dict[str, tuple[Any, ...]] = {
    "network": (
        *("perceptron-256", "perceptron-512", "table-128"),
        *("cnn-16", "cnn-24", "cnn-32", "deep-16", "deep-32"),
    ),
    "augment": AUGMENTATIONS,
    "strength": (0.5, 1.0, 1.5),
    "step_size": (0.001, 0.003, 0.01),
    "weight_decay": (0.01, 0.1, 0.3),
    "smoothing": (0.0, 0.1),
    "batch_size": (32, 64, 128),
    "effort": (1, 2, 4, 6, 8, 12, 16, 24, 32),
    "growth": (0.05, 0.1),
    "near": (0.25, 0.5, 1.0, 2.0, 1000.0),
    "bfloat16": (False, True),
    "float64": (False, True),
    "seed": (0, 1),
}
# How many recipes the declared family has. They share the chance of failure equally.
FAMILY_SIZE = math.prod(map(len, FAMILY.values()))


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """With p examples picked, a round adds `growth` p more, and takes `effort` sqrt(p) steps.

    A mistake whose label's score is within `near` of the top score is picked before the others,
    which are more often mislabelled. `strength` scales the augmentation. `smoothing` is the labels'
    smoothing. With `bfloat16` the training steps use that type; examples are never judged in it.
    """

    augment: str = "auto"
    strength: float = 1.0
    step_size: float = 0.003
    weight_decay: float = 0.1
    smoothing: float = 0.1
    batch_size: int = 64
    effort: int = 6
    growth: float = 0.05
    near: float = 1.0
    bfloat16: bool = False

    def __post_init__(self) -> None:
        if self.augment not in AUGMENTATIONS:
            raise unknown_name(f"{self.augment!r} is no augmentation", self.augment, AUGMENTATIONS)
        require_count("batch_size", self.batch_size, 2)
        require_count("effort", self.effort, 1)
        for name in ("strength", "step_size", "growth", "near"):
            if not 0 < (value := getattr(self, name)) < math.inf:
                raise ValueError(f"{name} must be positive and finite, not {value}")
        for name in ("weight_decay", "smoothing"):
            if not 0 <= (value := getattr(self, name)) < 1:
                raise ValueError(f"{name} must lie in [0, 1), not {value}")

    def round_picks(self, picked: int) -> int:
        return math.ceil(self.growth * picked)

    def round_steps(self, picked: int) -> int:
        return math.ceil(self.effort * math.sqrt(picked))


def checked_recipe(settings: dict[str, Any]) -> TrainingSettings:
    names = [field.name for field in fields(TrainingSettings)]
    if unknown := sorted(settings.keys() - set(names)):
        raise unknown_name(f"{unknown[0]!r} is no setting of compression", unknown[0], names)
    return TrainingSettings(**settings)


def may_be_named_data(x: Tensor) -> bool:
    """Say whether these rows could be images of a data set on which the defaults were tuned.

    Those have 256 levels in each channel, and no container, subset or rescaling hides that.
    """
    levels = {784: 256, 3072: 3 * 256}.get(x.shape[1], 0)
    return all(len(row.unique()) <= levels for row in x[:16])


def failure_share(delta: float, choices: int, *, best_round: bool) -> float:
    """Divide the chance of failure among the recipes, and the rounds, that could be chosen."""
    return delta / choices / (MOST_ROUNDS if best_round else 1)
