"""The report's figure 13: whether its picture appears, and whether the penalty is the cause."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from genbounds.experiments.record import Record, load_record
from genbounds.experiments.statistics import interval
from genbounds.papers.claim import Basis, Claims, Finding, judge_experiment
from genbounds.papers.sensitivity.claims.experiments import over_seeds, over_thresholds
from genbounds.papers.sensitivity.readings import OVERFIT_RISE, arm, final, rise, span
from genbounds.papers.sensitivity.studies import MAIN_ARMS

CLAIMS = Claims("optimiser_trial", Basis.EXPERIMENT)
LEAST_GAIN = 0.01  # in test loss, for the penalty to count as helping


def _arms(record: Record | None, *names: str) -> list[Record]:
    return [arm(record or load_record("mlp-figure-13"), MAIN_ARMS[name]) for name in names]


def trial_picture_robustness() -> str:
    record = load_record("mlp-figure-13")
    check = partial(check_trial_picture, record=record)
    thresholds = over_thresholds(check, threshold=(0.001, 0.005, 0.01, 0.02, 0.03, 0.05, 0.07, 0.1))
    alone = (check_trial_picture(record=runs) for runs in record.by("seed").values())
    plain, ours = _arms(record, "SGD, momentum", "regulariser")
    lost = final(plain, "test_accuracy") - final(ours, "test_accuracy")
    return (
        f"As the threshold for a rise moves, the verdict is {thresholds}. "
        f"{over_seeds(check(), alone)} The accuracy lost is "
        f"{span(100 * lost, '.1f')} points. Against SGD without the momentum of the report's code, "
        f"the verdict is {check('SGD').verdict}."
    )


@CLAIMS.checked(
    "mlp/figure-13-picture",
    "The test loss turns up under SGD, and not under the new optimiser, which reaches about "
    "the same accuracy.",
    control={"baseline": "SGD"},
    robustness=trial_picture_robustness,
)
def check_trial_picture(
    baseline: str = "SGD, momentum",
    *,
    record: Record | None = None,
    threshold: float = OVERFIT_RISE,
) -> Finding:
    plain, ours = _arms(record, baseline, "regulariser")
    plain_accuracy, accuracy = (final(runs, "test_accuracy").mean() for runs in (plain, ours))
    only_plain_overfits = max(map(rise, ours)) <= threshold < min(map(rise, plain))
    return Finding(
        judge_experiment(only_plain_overfits and bool(accuracy > plain_accuracy - 0.02)),
        f"The test loss ends {span(map(rise, plain), '.3f')} above its lowest value under the "
        f"baseline ({baseline}), and {span(map(rise, ours), '.3f')} with the regulariser, at "
        f"accuracies of {plain_accuracy:.1%} and {accuracy:.1%}. The threshold was a rise of "
        f"{threshold:g}, with at most two points of accuracy lost.",
    )


def _gains(control: str) -> NDArray[np.float64]:
    """Return by how much the regulariser lowers the final test loss, for each seed."""
    other, ours = _arms(None, control, "regulariser")
    return final(other, "test_loss") - final(ours, "test_loss")


def figure_13_robustness() -> str:
    thresholds = over_thresholds(check_figure_13, threshold=(0, 0.01, 0.02, 0.05))
    gains = _gains("coefficient 0")
    return (
        f"As the threshold moves, the verdict is {thresholds}. The penalty lowers the test loss in "
        f"{np.sum(gains > 0)} of the {len(gains)} seeds; it changes it by {span(-gains, '+.3f')}."
    )


@CLAIMS.checked(
    "mlp/figure-13",
    "It is the new regularisation that prevents overfitting, and it can improve a network's "
    "performance.",
    control={"control": "SGD, momentum"},
    robustness=figure_13_robustness,
)
def check_figure_13(control: str = "coefficient 0", *, threshold: float = LEAST_GAIN) -> Finding:
    gain, (other,) = interval(_gains(control)), _arms(None, control)
    return Finding(
        judge_experiment(gain.low > 0 and gain.mean > threshold),
        f"Under the control ({control}), the test loss ends {span(map(rise, other), '.3f')} above "
        f"its lowest value. Against that control, the regulariser changes the final test loss by "
        f"{-gain.mean:+.3f} (95% interval {-gain.high:+.3f} to {-gain.low:+.3f}). The threshold "
        f"was a fall of {threshold:g}, with an interval that excludes zero.",
    )
