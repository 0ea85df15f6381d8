"""Every prior that a certificate may use, and its share of the chance of failure.

The union bound covers this grid, so the choice within it may depend on the data in any way. A
change here, or in how a recipe becomes a prior, makes a new grid that has to be paid for too.
"""

import math
import re
from dataclasses import dataclass
from typing import Any

from genbounds.support.checks import require_count

PAC_BAYES_FAILURE = 0.025
MONTE_CARLO_FAILURE = 0.01
TOTAL_FAILURE = round(PAC_BAYES_FAILURE + MONTE_CARLO_FAILURE, 12)
ESTIMATES = 1000  # the Monte Carlo allowance holds for this many posteriors at once
LOG2_SCALES = tuple(k / 3 for k in range(-48, 16))

_SEEDS = tuple(range(10))
# For each prior, the settings that may be tried on the same examples. All of them are paid for.
GRID: dict[str, dict[str, tuple[Any, ...]]] = {
    "data-free": {
        "hidden": (
            *("32", "64", "100", "256", "512", "1024", "2048", "4096"),
            *("128-128", "1024-128", "600-600-600"),
        ),
        "basis": ("pixels", "cosines"),
        "field": (0.0, 0.06, 0.1, 0.2),
        "seed": _SEEDS,
    },
    "learnt": {
        "hidden": ("32", "256", "512-256", "512-512", "1024-512", "600-600-600"),
        "share": (0.5, 0.6, 0.7, 0.8),
        "prior_epochs": (5, 20, 50, 100, 200),
        "dropout": (0.0, 0.1, 0.3),
        "warp": (0.0, 0.01, 0.025, 0.05),
        "seed": _SEEDS,
    },
}


@dataclass(frozen=True, kw_only=True)
class PriorSettings:
    """How to make a prior, but for its scales. `field` and `warp` are parts of an image's side."""

    prior: str
    hidden: str
    seed: int = 0
    basis: str = "pixels"
    field: float = 0.0
    share: float = 0.0
    prior_epochs: int = 0
    dropout: float = 0.0
    warp: float = 0.0
    declared: bool = False  # fixed before the data were seen, so it need not be in the grid

    def __post_init__(self) -> None:
        for name, choices in GRID[self.prior].items():
            value = getattr(self, name)
            if self.declared:
                _require_possible(name, value)
            elif value not in choices:
                raise ValueError(
                    f"{name} must be one of {', '.join(map(str, choices))}, not {value!r}: the "
                    f"union bound covers only that grid of {self.prior} priors, unless you declare "
                    "one in advance with --declared (declared=True)"
                )

    @property
    def widths(self) -> list[int]:
        return [int(width) for width in self.hidden.split("-")]


def _require_possible(name: str, value: Any) -> None:
    if name in ("seed", "prior_epochs"):
        require_count(name, value, 0 if name == "seed" else 1)
    elif name == "hidden":
        if not re.fullmatch(r"[1-9]\d*(-[1-9]\d*)*", value):
            raise ValueError(f"hidden must list widths, as in 512-256, not {value!r}")
    elif name == "basis":
        if value not in GRID["data-free"]["basis"]:
            raise ValueError(f"basis must be pixels or cosines, not {value!r}")
    elif not (0 < value < 1 or (value == 0 and name != "share")):
        raise ValueError(f"{name} must lie between 0 and 1, not {value!r}")


def count_recipes(prior: str) -> int:
    return math.prod(map(len, GRID[prior].values()))


def prior_failure(prior: str, scales: int, *, declared: bool = False) -> float:
    """Return one prior's share: equal parts for the kinds, their recipes, and their scales.

    A declared recipe has no rivals. Its scales are still fitted to the data, and so paid for.
    """
    recipes = 1 if declared else len(GRID) * count_recipes(prior)
    priors = recipes * float(len(LOG2_SCALES)) ** scales
    return PAC_BAYES_FAILURE / priors
