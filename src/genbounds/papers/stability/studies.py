"""The stability paper's recorded experiments."""

from dataclasses import replace
from typing import Any

from genbounds.experiments.spec import Study
from genbounds.papers.stability.single_example import VARIANTS
from genbounds.papers.stability.specs import AverageStability, TrainingConstants, Twins
from genbounds.papers.stability.two_digits import EveryTestSet, TwoDigits
from genbounds.papers.stability.zeroed_start import ZeroedStart
from genbounds.theory.stability import SCHEDULES

BOTH = ("mnist", "fashion-mnist")
LEARNING: dict[str, Any] = {"schedule": "constant", "alpha0": 1e-3}
# Each changes one of the things that the paper leaves open, or its schedule.
OPEN_SETTINGS: list[dict[str, Any]] = [
    {},
    {"width": 10},
    {"width": 32},
    {"width": 512},
    {"scaling": "standardised"},
    {"scaling": "symmetric"},
    {"initialisation": "he"},
    {"epochs": 5},
    {"schedule": "slow"},
    LEARNING,
]
LADDER = [("inverse", 1e-3), ("slow", 1e-3), ("slow", 1e-2), ("slow", 0.19), ("constant", 1e-3)]
MAP_STEP_SIZES = (1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1, 0.3, 1.0, 3.0)
# Each start makes one more change than the last.
STARTS: list[dict[str, Any]] = [
    {"zeroed": k >= 1, "centred": k >= 2, "balanced": k >= 3, "alpha0": alpha0}
    for k in range(4)
    for alpha0 in (1e-6, 1e-5, 1e-4, 3e-4, 1e-3, 1e-2)
]
# The paper's own schedule needs a larger first step for the same total.
STARTS += [{"schedule": "slow", "alpha0": alpha0} for alpha0 in (1e-3, 1e-2, 0.1)]
EXPERIMENT_3_SIZES = (50, 100, 200, 500, 1000, 2000)

_TINY: dict[str, Any] = {"m": 60, "n_test": 50, "width": 8}
_constants = TrainingConstants(m=20_000, blocks=20)
_variant = Twins(width=32, schedule="slow", alpha0=0.05, twins=6, hessian_every=20)
_zeroed = ZeroedStart(dataset="mnist", m=20_000, n_test=5000, twins=2, hessian_every=5)
_map = Twins(dataset="mnist", m=20_000, loss="bounded_cross_entropy", twins=12)
_ladder = Twins(dataset="mnist", m=20_000, twins=32, gate_aware=True)
_average = AverageStability(schedule="constant", alpha0=0.01, epochs=5)

STABILITY_STUDIES = [
    Study(
        "experiment-1",
        [
            replace(_constants, dataset=dataset, seed=seed, blocks=1000)
            for dataset in BOTH
            for seed in range(10)
        ],
        [replace(_constants, **_TINY)],
    ),
    Study(
        "experiment-1-settings",
        [
            replace(_constants, dataset=dataset, seed=seed, compare_norms=not change, **change)
            for dataset in BOTH
            for change in OPEN_SETTINGS
            for seed in range(10)
        ],
        [replace(_constants, compare_norms=True, **_TINY | change) for change in OPEN_SETTINGS],
    ),
    Study(
        "experiment-2",
        [
            replace(_constants, dataset=name, m=m, n_test=m // 20, seed=k, data_seed=k, **change)
            for name in BOTH
            for change in ({}, LEARNING)
            for m in (500, 1000, 2000, 5000, 10_000, 20_000)
            for k in range(10)
        ],
        [replace(_constants, data_seed=1, **_TINY)],
    ),
    Study(
        "experiment-2-untrained",
        [
            replace(_constants, dataset=name, m=m, n_test=m // 20, seed=k, data_seed=k, alpha0=0.0)
            for name in BOTH
            for m in (500, 2000, 20_000)
            for k in range(10)
        ],
        [replace(_constants, alpha0=0.0, **_TINY)],
    ),
    Study(
        "experiment-3",
        [
            TwoDigits(dataset="mnist", m=m, random_labels=random)
            for random in (False, True)
            for m in EXPERIMENT_3_SIZES
        ],
        [TwoDigits(m=20, random_labels=True, initialisations=2, samples=2, width=8, epochs=3)],
    ),
    Study(
        "experiment-3-test-sets",
        [
            # Random labels take hundreds of times as long to fit, and their effect is far larger.
            EveryTestSet(dataset="mnist", m=m, random_labels=random, initialisations=runs, seed=1)
            for random, runs in ((False, 100), (True, 6))
            for m in EXPERIMENT_3_SIZES
        ],
        [EveryTestSet(m=20, initialisations=2, width=8, epochs=3)],
    ),
    Study(
        "zeroed-start",
        [replace(_zeroed, seed=k, data_seed=k, **start) for start in STARTS for k in range(3)],
        [ZeroedStart(alpha0=0.01, twins=2, **_TINY)],
    ),
    Study(
        "step-size-map",
        [
            replace(_map, schedule=schedule, alpha0=alpha0, seed=seed)
            for schedule in SCHEDULES
            for alpha0 in MAP_STEP_SIZES
            for seed in range(3)
        ],
        [Twins(loss="bounded_cross_entropy", alpha0=0.1, twins=3, **_TINY)],
    ),
    Study(
        "ladder",
        [replace(_ladder, schedule=schedule, alpha0=alpha0) for schedule, alpha0 in LADDER],
        [Twins(schedule="slow", alpha0=0.1, twins=3, gate_aware=True, **_TINY)],
    ),
    Study(
        "average-stability",
        [
            replace(_average, dataset="mnist", random_labels=random, seed=k, data_seed=k)
            for random in (False, True)
            for k in range(40)
        ],
        [replace(_average, twins=3, random_labels=random, **_TINY) for random in (False, True)],
    ),
    Study(
        "conjectures",
        [
            replace(_variant, dataset="mnist", variant=variant, m=m, seed=seed, data_seed=seed)
            for variant in VARIANTS
            for m in (250, 1000, 4000)
            for seed in range(3)
        ],
        [replace(_variant, variant=variant, twins=2, **_TINY) for variant in VARIANTS],
    ),
]
