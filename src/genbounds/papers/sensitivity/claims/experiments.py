"""The losses in the sensitivity report's three experiments, judged on the records."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import groupby

import numpy as np

from genbounds.experiments.record import Record, load_record
from genbounds.papers.claim import Basis, Claims, Finding, judge_experiment
from genbounds.papers.sensitivity.readings import (
    final,
    gap,
    noise_floor,
    rise,
    sensitivity_gap,
    series,
    span,
)
from genbounds.papers.sensitivity.studies import AUTHOR_MOMENTUM

CLAIMS = Claims("three_experiments", Basis.EXPERIMENT)


def as_coded(study: str) -> Record:
    """Return a study's runs that have the momentum of the report's code."""
    return load_record(study).where(momentum=AUTHOR_MOMENTUM)


def over_thresholds(check: Callable[..., Finding], style: str = "g", **one: Iterable[float]) -> str:
    """Say which verdict each stretch of one keyword's values gives: "reproduced at 1 to 3"."""
    ((name, thresholds),) = one.items()
    stretches = groupby(thresholds, key=lambda threshold: check(**{name: threshold}).verdict)
    return "; then ".join(f"{verdict} at {span(group, style)}" for verdict, group in stretches)


def over_seeds(whole: Finding, alone: Iterable[Finding]) -> str:
    """Say how many seeds reach the verdict of all the seeds when each is judged alone."""
    agree = [finding.verdict == whole.verdict for finding in alone]
    if len(agree) == 1:
        return "There is only one seed."
    return f"Judged alone, {sum(agree)} of the {len(agree)} seeds give the same verdict."


def _turns(record: Record) -> list[int]:
    return [series(run, "test_loss").lowest_step for run in record]


def experiment_1_robustness() -> str:
    record = as_coded("mlp-experiment-1")
    windows = over_thresholds(
        partial(check_experiment_1, record), ",", window=range(100, 2001, 100)
    )
    seeds = over_seeds(check_experiment_1(), map(check_experiment_1, record.by("seed").values()))
    plain = _turns(load_record("mlp-experiment-1").where(momentum=0.0))
    return (
        f"As the threshold moves, the verdict is {windows} steps. {seeds} The momentum is that of "
        f"the report's code; without it, as in the text, the lowest point is at step {span(plain)}."
    )


@CLAIMS.checked(
    "mlp/experiment-1",
    "On CIFAR-10, the test loss of a two-layer network starts to rise near step 3,000.",
    control={"momentum": 0.0},
    robustness=experiment_1_robustness,
)
def check_experiment_1(
    record: Record | None = None, *, momentum: float = AUTHOR_MOMENTUM, window: float = 1000
) -> Finding:
    record = record or load_record("mlp-experiment-1").where(momentum=momentum)
    return Finding(
        judge_experiment(all(abs(step - 3000) <= window for step in _turns(record))),
        f"With a momentum of {record.runs[0].spec['momentum']:g}, the test loss is lowest at step "
        f"{span(_turns(record))}, and ends {span(map(rise, record), '.3f')} higher. The threshold "
        f"was {window:,.0f} steps from step 3,000, for every seed.",
    )


def experiment_2_robustness() -> str:
    factors = over_thresholds(check_experiment_2, factor=(1, 2, 5, 10, 15, 20, 30))
    rises = [rise(run) for run in as_coded("mlp-experiment-1")]
    return (
        f"As the threshold moves, the verdict is {factors} times the rise. The larger network has "
        f"only one seed; the rises of Experiment 1's seeds differ by {np.ptp(rises):.3f}."
    )


@CLAIMS.checked(
    "mlp/experiment-2",
    "In its losses, a larger network that is trained for longer overfits much more.",
    control={"study": "mlp-experiment-3"},
    robustness=experiment_2_robustness,
)
def check_experiment_2(study: str = "mlp-experiment-2", factor: float = 2) -> Finding:
    run, first = as_coded(study).runs[0], as_coded("mlp-experiment-1")
    rises, gaps = list(map(rise, first)), [gap(each).values[-1] for each in first]
    return Finding(
        judge_experiment(rise(run) > factor * max(rises) and gap(run).values[-1] > max(gaps)),
        f"The test loss ends {rise(run):.2f} above its lowest value, and the gap at "
        f"{gap(run).values[-1]:.2f}. In Experiment 1 these are {span(rises, '.2f')} and "
        f"{span(gaps, '.2f')}. The threshold was {factor:g} times the rise, and a larger gap.",
    )


def experiment_3_robustness() -> str:
    record = as_coded("mlp-experiment-3")
    check = partial(check_experiment_3, record)
    tolerances = over_thresholds(check, tolerance=(0.001, 0.002, 0.005, 0.01, 0.02, 0.04))
    seeds = over_seeds(check(), map(check_experiment_3, record.by("seed").values()))
    return f"As the first threshold moves, the verdict is {tolerances}. {seeds}"


@CLAIMS.checked(
    "mlp/experiment-3",
    "On MNIST the accuracy is high, and the gap stays near 0.04 with no trend.",
    control={"study": "mlp-experiment-1"},
    robustness=experiment_3_robustness,
)
def check_experiment_3(
    record: Record | None = None, *, study: str = "mlp-experiment-3", tolerance: float = 0.02
) -> Finding:
    record = record or as_coded(study)

    def means(first: int, last: int) -> list[float]:
        return [float(sensitivity_gap(run).between(first, last).values.mean()) for run in record]

    level, drift = means(200, 1000), np.subtract(means(600, 1000), means(200, 600))
    floor = np.mean([noise_floor(run).between(200, 1000).values.mean() for run in record])
    signed = np.mean([gap(run).between(200, 1000).values.mean() for run in record])
    accuracy = final(record, "test_accuracy")
    steady = abs(np.mean(level) - 0.04) <= tolerance and abs(drift.mean()) < tolerance
    return Finding(
        judge_experiment(bool(steady and min(accuracy) > 0.9)),
        f"After step 200 the report's gap averages {span(level, '.3f')}, and drifts by "
        f"{drift.mean():.3f}; the test accuracy ends at {span(accuracy, '.1%')}. A minibatch's "
        f"noise alone would give {floor:.3f}, and the signed gap averages {signed:.3f}. The "
        f"thresholds were {tolerance:g} for the drift and for the distance from 0.04, and 90%.",
    )
