"""The stability paper's three experiments, judged from the records at its own scale."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from genbounds.experiments.record import Record, load_record
from genbounds.experiments.statistics import Interval, interval
from genbounds.papers.claim import Basis, Claims, Finding, Verdict, judge_experiment
from genbounds.papers.stability.readings import (
    crossed_interval,
    figure_2_bound,
    largest_norms,
    log_slopes,
)
from genbounds.theory import rho

CLAIMS = Claims("gap_and_labels", Basis.EXPERIMENT)
# L_S and K_S, quoted from the paper's section 5.1.1.
PAPER_CONSTANTS = {"mnist": (8.1174, 58.185), "fashion-mnist": (12.5737, 102.7096)}
PLATEAU = 0.9  # the share of its final value that a running maximum must have at half time
AGREEMENT = 0.25  # how near, relatively, a constant must be to the paper's


def _tally(verdicts: Iterable[Verdict]) -> str:
    return ", ".join(f"{verdict} for {n}" for verdict, n in Counter(verdicts).most_common())


def _without_each_seed(record: Record, judge: Callable[[Record], Verdict]) -> str:
    seeds = record.by("seed")
    rests = (replace(record, runs=[r for r in record if r.spec["seed"] != k]) for k in seeds)
    return f"Without one of the {len(seeds)} seeds, it is {_tally(map(judge, rests))}."


def _half_time_share(record: Record) -> float:
    """Return the least share of its final value that a running maximum has at half time."""
    curves = (g[f"{n}_max"] for g in record.by("dataset").values() for n in ("gradient", "hessian"))
    return min(float(norms[:, : norms.shape[1] // 2].max() / norms.max()) for norms in curves)


def _disagreement(record: Record) -> float:
    """Return the largest relative distance of a constant from the paper's."""
    groups = record.by("dataset").items()
    ratios = [np.divide(largest_norms(group), PAPER_CONSTANTS[name]) for name, group in groups]
    return float(np.abs(np.array(ratios) - 1).max())


def _judge_experiment_1(record: Record) -> Verdict:
    spec = record.runs[0].spec
    small = spec["alpha0"] * largest_norms(record)[1] <= rho(m=spec["m"], epochs=spec["epochs"])
    if not small or _half_time_share(record) < PLATEAU:
        return Verdict.NOT_REPRODUCED
    return Verdict.REPRODUCED if _disagreement(record) <= AGREEMENT else Verdict.INCONCLUSIVE


def robustness_of_experiment_1() -> str:
    record = load_record("experiment-1")
    return (
        f"A maximum must have {PLATEAU:.0%} of its final value at half time; asking for more than "
        f"{_half_time_share(record):.1%} would give not-reproduced. The constants must be within "
        f"{AGREEMENT:.0%} of the paper's; allowing {_disagreement(record):.0%} would give "
        f"reproduced. {_without_each_seed(record, _judge_experiment_1)}"
    )


@CLAIMS.checked(
    "relu/experiment-1",
    "Along training, the largest gradient and Hessian norms level off at the stated values, "
    "low enough for α0 ≤ ρ / K_S.",
    control={"schedule": "constant"},  # runs that learn
    robustness=robustness_of_experiment_1,
    chapter="training_constants",
)
def check_experiment_1(schedule: str = "inverse") -> Finding:
    """Judge the runs with this schedule. The paper's is alpha0 / t."""
    name = "experiment-1" if schedule == "inverse" else "experiment-1-settings"
    record = load_record(name).where(schedule=schedule)
    verdict, notes = _judge_experiment_1(record), []
    for name, group in record.by("dataset").items():
        ours, theirs = largest_norms(group), PAPER_CONSTANTS[name]
        notes.append(
            f"{name}: L_S = {ours[0]:.1f} and K_S = {ours[1]:.1f} against the paper's "
            f"{theirs[0]:.1f} and {theirs[1]:.1f}, "
            f"at {group['accuracy'][:, -1].mean():.1%} accuracy"
        )
    settled = verdict != Verdict.NOT_REPRODUCED
    return Finding(
        verdict,
        f"The maxima {'level off and meet' if settled else 'do not both level off and meet'} the "
        f"step-size condition. On {'; on '.join(notes)}. The paper leaves width, scaling and the "
        "Hessian's norm open.",
    )


def _figure_2(record: Record) -> dict[str, tuple[list[float], list[Interval]]]:
    """Return each data set's bounds with c = 1, and its absolute gaps, by rising sample size."""
    curves = {}
    for name, by_data in record.by("dataset").items():
        groups = by_data.by("m").values()
        gaps = [interval(abs(group["test_loss"] - group["train_loss"])) for group in groups]
        curves[name] = [float(figure_2_bound(group)) for group in groups], gaps
    return curves


def _judge_figure_2(record: Record) -> Verdict:
    return judge_experiment(
        all(
            all(gap.high <= bound for gap, bound in zip(gaps, bounds, strict=True))
            and bounds[-1] < bounds[0]
            and gaps[-1].mean < gaps[0].mean
            for bounds, gaps in _figure_2(record).values()
        )
    )


def _describe_figure_2(record: Record) -> str:
    sizes = list(record.by("m"))
    return f"as m goes from {sizes[0]} to {sizes[-1]:,}, " + "; ".join(
        f"on {name} the bound goes from {bounds[0]:.2g} to {bounds[-1]:.2g} "
        f"and the gap from {gaps[0].mean:.2g} to {gaps[-1].mean:.2g}"
        for name, (bounds, gaps) in _figure_2(record).items()
    )


def _figure_2_margins(study: str, judge: Callable[[Record], Verdict]) -> str:
    record = load_record(study).where(schedule="inverse")
    curves = _figure_2(record).values()
    least = max(g.high / b for bounds, gaps in curves for b, g in zip(bounds, gaps, strict=True))
    fall = min(gaps[0].mean / gaps[-1].mean for _, gaps in curves)
    return (
        f"The bound is above every gap's 95% interval for any c over {least:.2g}. The gap need "
        f"only fall, and does so by a factor of at least {fall:.1f}. "
        f"{_without_each_seed(record, judge)}"
    )


@CLAIMS.checked(
    "relu/experiment-2",
    "The bound lies above the measured gap, and both fall as m grows.",
    control={"schedule": "constant"},
    robustness=partial(_figure_2_margins, "experiment-2", _judge_figure_2),
)
def check_experiment_2(schedule: str = "inverse") -> Finding:
    """Judge the runs with this schedule, taking 1 for the theorem's unknown c."""
    record = load_record("experiment-2").where(schedule=schedule)
    return Finding(
        _judge_figure_2(record),
        f"With the unknown c set to 1, {_describe_figure_2(record)}. The "
        f"networks' mean accuracy is {record['accuracy'][:, -1].mean():.0%}.",
    )


def _judge_against(others: Record) -> Verdict:
    """Figure 2 is evidence about training only if `others` fail to draw the same picture."""
    same = _judge_figure_2(others) == Verdict.REPRODUCED
    return Verdict.INCONCLUSIVE if same else Verdict.REPRODUCED


@CLAIMS.checked(
    "relu/experiment-2-evidence",
    "That the bound falls along with the gap validates the reasoning behind it.",
    control={"record": "experiment-2", "schedule": "constant"},
    robustness=partial(_figure_2_margins, "experiment-2-untrained", _judge_against),
)
def check_experiment_2_evidence(
    record: str = "experiment-2-untrained", schedule: str = "inverse"
) -> Finding:
    others = load_record(record).where(schedule=schedule)
    return Finding(
        _judge_against(others),
        f"For networks that are never trained, {_describe_figure_2(others)}. Their gap has mean "
        "zero, so what falls is sampling error. The figure agrees with the theorem and cannot "
        "test it; besides, c is free and the loss is unbounded.",
    )


def _judge_slopes(random: Interval, true: Interval) -> Verdict:
    if random.low > 0 > true.high:
        return Verdict.REPRODUCED
    return Verdict.NOT_REPRODUCED if random.high < 0 or true.low > 0 else Verdict.INCONCLUSIVE


def _both_slopes(measurement: str, swap_labels: bool = False) -> list[NDArray[np.float64]]:
    """Return the slopes on random labels and on true ones, each as (networks, test sets)."""
    record = load_record("experiment-3-test-sets")
    groups = (record.where(random_labels=flag != swap_labels) for flag in (True, False))
    return [log_slopes(group, measurement) for group in groups]


def _check_slopes(where: str, measurement: str, swap_labels: bool) -> Finding:
    random, true = map(crossed_interval, _both_slopes(measurement, swap_labels))
    return Finding(
        _judge_slopes(random, true),
        f"{where}, the largest gradient's slope against m, on log scales, is {random.mean:.2f} on "
        f"random labels (95% interval {random.low:.2f} to {random.high:.2f}) and {true.mean:.3f} "
        f"on true ones ({true.low:.3f} to {true.high:.3f}).",
    )


def _slope_margins(measurement: str) -> str:
    slopes = _both_slopes(measurement)
    random, true = (abs(i.mean) / (i.high - i.mean) for i in map(crossed_interval, slopes))
    halves = (_judge_slopes(*(crossed_interval(each[k::2]) for each in slopes)) for k in (0, 1))
    return (
        f"A slope counts if its 95% interval excludes zero. That would change if the intervals' "
        f"widths were multiplied by {random:.1f} on random labels, or by {true:.1f} on true ones. "
        f"There are {len(slopes[0])} and {len(slopes[1])} seeds; on their two halves, it is "
        f"{_tally(halves)}."
    )


def robustness_of_experiment_3() -> str:
    random, true = _both_slopes("set_lipschitz")
    alone = (_judge_slopes(interval(a), interval(b)) for a, b in zip(random.T, true.T, strict=True))
    return (
        f"{_slope_margins('set_lipschitz')} On just one of the {true.shape[1]} test sets, it is "
        f"{_tally(alone)}."
    )


@CLAIMS.checked(
    "relu/experiment-3",
    "The largest gradient on 50 test images grows with m on random labels, and falls on true ones.",
    control={"swap_labels": True},
    robustness=robustness_of_experiment_3,
)
def check_experiment_3(swap_labels: bool = False) -> Finding:
    return _check_slopes("Averaged over test sets of 50 images", "set_lipschitz", swap_labels)


@CLAIMS.checked(
    "relu/experiment-3-supremum",
    "The picture carries over from 50 test images to all of them: the largest gradient grows "
    "on random labels, and falls on true ones.",
    control={"measurement": "mean_gradient"},
    robustness=partial(_slope_margins, "test_lipschitz"),
)
def check_experiment_3_supremum(measurement: str = "test_lipschitz") -> Finding:
    found = _check_slopes("On all test images of the two digits", measurement, False)
    caution = "Such maxima only bound the supremum L_g from below, so its trend is not settled."
    return Finding(found.verdict, f"{found.evidence} {caution}")
