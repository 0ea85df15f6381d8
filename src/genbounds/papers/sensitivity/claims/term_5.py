"""The slope and the bend of term 5 squared: whether the pictures appear, and what they mark."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from genbounds.experiments.record import Result, load_record
from genbounds.papers.claim import Basis, Claims, Finding, Verdict, judge_experiment
from genbounds.papers.sensitivity.claims.experiments import as_coded, over_seeds, over_thresholds
from genbounds.papers.sensitivity.readings import (
    EARLY_STEPS,
    OVERFIT_RISE,
    bend,
    flattening_step,
    frozen,
    rise,
    sensitivity_gap,
    span,
)

CLAIMS = Claims("term_5", Basis.EXPERIMENT)
NEARBY = 50  # steps by which a landmark may come after the report's
REPORTED_STEP = {1: 153, 2: 179}  # by experiment
RISE_THRESHOLDS = (0.005, 0.01, 0.02, 0.03, 0.04, 0.05, 0.07, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0, 2.0)
SENSITIVITY, CONTROLLED = "the report's experiments", "one network and one horizon"
_ALLOWANCES = (0, 10, 25, 50, 75, 100)
_SHARES = (0.8, 0.85, 0.9, 0.95)
_WINDOWS = (150, 300, 400, 500, 600, 1000)


def _runs(experiment: int) -> list[Result]:
    record = as_coded(f"mlp-experiment-{experiment}")
    return record.where(hidden=record.runs[0].spec["hidden"]).runs  # the report's own network


def _level_steps(
    runs: Sequence[Result], share: float, window: float = EARLY_STEPS
) -> list[list[float]]:
    """Return where each run's slope levels off: with term 3 as printed, and then as coded."""

    def level(run: Result, squared: bool) -> float:
        step = flattening_step(run, squared=squared, share=share, window=window)
        # A slope that changes steadily makes that share of its change at that share of the window.
        return step if step < 0.95 * share * window else math.inf

    return [[level(run, squared) for run in runs] for squared in (True, False)]


def _when(steps: Sequence[float]) -> str:
    return "never levels off" if min(steps) == math.inf else f"is level by step {span(steps)}"


def plateau_robustness(experiment: int) -> str:
    runs = _runs(experiment)
    check = partial(check_plateau, experiment, runs)
    return (
        "As the allowance after the report's step moves, the verdict is "
        f"{over_thresholds(check, nearby=_ALLOWANCES)} steps. As the share of its early change "
        f"that counts as level moves, it is {over_thresholds(check, '.0%', share=_SHARES)}. As the "
        f"window moves, it is {over_thresholds(check, window=_WINDOWS)} steps. "
        + over_seeds(check(), (check_plateau(experiment, [run]) for run in runs))
    )


@CLAIMS.checked(
    "mlp/figure-4-picture",
    "In Experiment 1, the slope of term 5 squared has levelled off by about step 153.",
    given={"experiment": 1},
    control={"experiment": 2},
    robustness=partial(plateau_robustness, 1),
)
@CLAIMS.checked(
    "mlp/figure-9-picture",
    "The same happens in the larger network of Experiment 2, near step 179.",
    given={"experiment": 2},
    control={"experiment": 1},
    robustness=partial(plateau_robustness, 2),
)
def check_plateau(
    experiment: int,
    runs: list[Result] | None = None,
    *,
    nearby: float = NEARBY,
    share: float = 0.9,
    window: float = EARLY_STEPS,
) -> Finding:
    """The text and the code have two forms of term 3. If they disagree, so does the evidence."""
    runs, step = runs or _runs(experiment), REPORTED_STEP[experiment]
    printed, coded = _level_steps(runs, share, window)
    lowest = [sensitivity_gap(run).lowest_step for run in runs]
    appears = [max(level) <= step + nearby for level in (printed, coded)]
    return Finding(
        judge_experiment(appears[0]) if appears[0] == appears[1] else Verdict.INCONCLUSIVE,
        f"A slope counts as level once it has made {share:.0%} of its change over the first "
        f"{window:g} steps. With term 3 as printed it {_when(printed)}, and with term 3 as coded "
        f"it {_when(coded)}. The threshold was step {step + nearby:g}. The report finds its gap "
        f"lowest at step {step}, and ours is within {nearby:g} steps of that in "
        f"{sum(abs(each - step) <= nearby for each in lowest)} of {len(runs)} runs.",
    )


def _never_level() -> Result:
    """A made-up run in which the slope of term 5 squared grows steadily."""
    steps = np.arange(301)
    norms = {"norms_spectral": 1.0 + steps**2, "norms_frobenius": np.full(301, 1e6)}
    return Result({}, {"norms_steps": steps, **norms})


def slope_robustness() -> str:
    runs, calm = _runs(1), _runs(3)
    check = partial(check_slope, runs, calm=calm)
    deadlines = over_thresholds(check, deadline=range(25, 251, 25))
    shares = over_thresholds(check, ".0%", share=_SHARES)
    alone = (check_slope([run], calm=[other]) for run, other in zip(runs, calm, strict=False))
    return (
        f"As that step moves, the verdict is {deadlines}. As the share of its early change that "
        f"counts as level moves, it is {shares}. {over_seeds(check(), alone)}"
    )


@CLAIMS.checked(
    "mlp/term-5-slope",
    "The level slope goes with the start of overfitting, and a network that does not overfit "
    "behaves very differently.",
    control={"calm": [_never_level()]},
    robustness=slope_robustness,
)
def check_slope(
    runs: list[Result] | None = None,
    *,
    calm: list[Result] | None = None,
    deadline: float = REPORTED_STEP[1] + NEARBY,
    share: float = 0.9,
) -> Finding:
    """A mark of overfitting must show in `runs`, which overfit, and not in `calm`, which do not."""
    runs, calm = runs or _runs(1), calm or _runs(3)
    marked, unmarked = _level_steps(runs, share), _level_steps(calm, share)
    still = _level_steps([frozen(run) for run in runs], share)
    tells = [max(a) <= deadline < min(b) for a, b in zip(marked, unmarked, strict=True)]
    return Finding(
        judge_experiment(any(tells)),
        f"With term 3 as printed, the slope levels off at step {span(marked[0])} in Experiment 1, "
        f"which overfits, and at step {span(unmarked[0])} in the report's own control, Experiment "
        f"3, which does not. With frozen weights it does so at step {span(still[0])}. As coded, "
        f"the three are {span(marked[1])}, {span(unmarked[1])} and {span(still[1])}. The test was "
        f"whether, in either form, only the runs that overfit are level by step {deadline:g}.",
    )


def _compared(comparison: str) -> list[Result]:
    if comparison == CONTROLLED:
        return load_record("mlp-curvature").runs
    return [run for experiment in (1, 2, 3) for run in _runs(experiment)]


def curvature_robustness(comparison: str) -> str:
    runs = _compared(comparison)
    limits = [limit for limit in RISE_THRESHOLDS if limit < max(map(rise, runs))]
    check = partial(check_curvature, runs)
    coded = over_thresholds(check, threshold=limits)
    printed = over_thresholds(partial(check, squared=True), threshold=limits)
    seeds = {run.spec["seed"] for run in runs if rise(run) > OVERFIT_RISE}
    alone = (check_curvature([run for run in runs if run.spec["seed"] == seed]) for seed in seeds)
    return (
        f"As that threshold moves, the verdict is {coded}. With term 3 as printed and not as "
        f"coded, it is {printed}. {over_seeds(check(), alone)}"
    )


@CLAIMS.checked(
    "mlp/figure-6-picture",
    "Term 5 squared is curved in the two experiments that overfit, and nearly straight in the "
    "one that does not.",
    given={"comparison": SENSITIVITY},
    control={"comparison": CONTROLLED},
    robustness=partial(curvature_robustness, SENSITIVITY),
)
@CLAIMS.checked(
    "mlp/term-5-curvature",
    "This suggests that term 5 is curved when a network overfits, and might be straight when "
    "it does not.",
    control={"comparison": SENSITIVITY},
    robustness=partial(curvature_robustness, CONTROLLED),
)
def check_curvature(
    runs: list[Result] | None = None,
    *,
    comparison: str = CONTROLLED,
    threshold: float = OVERFIT_RISE,
    squared: bool = False,
) -> Finding:
    """Ask whether every run that overfits bends more than every run that does not."""
    runs = runs or _compared(comparison)
    bends = np.array([bend(run, squared=squared) for run in runs])
    overfits = np.array([rise(run) > threshold for run in runs])
    over, others = bends[overfits], bends[~overfits]
    if not (len(over) and len(others)):
        return Finding(Verdict.INCONCLUSIVE, f"Every rise is on one side of {threshold:g}.")
    return Finding(
        judge_experiment(over.min() > others.max()),
        f"Term 5 squared strays from a straight line by {span(over, '.1%')} of its range in the "
        f"{len(over)} runs that overfit, and by {span(others, '.1%')} in the {len(others)} that do "
        f"not. The run that overfits is the more bent in {np.mean(over[:, None] > others):.0%} of "
        f"the pairs; the test asked for all. A run overfits if its test loss ends more than "
        f"{threshold:g} above its lowest value.",
    )
