"""The three bounds by other authors that the report's section 3 quotes."""

import math

import numpy as np
from scipy import stats

from genbounds.papers.claim import Basis, Claims, Finding, Verdict, judge, within
from genbounds.theory.classical import Margins, pac_bayes_margin_bound

CLAIMS = Claims("bounds_side_by_side", Basis.COUNTEREXAMPLE)


CLAIMS.argued(
    "mlp/vc-bound",
    "The gap in error is of order √(d log(m/d) / m), for a VC dimension d of order WL log W.",
    Verdict.HOLDS,
    "This is the classical bound, for two classes and the 0-1 loss. The chapter proves a form "
    "with its constants, for any number of classes. The report's form hides a constant, so no "
    "run could contradict it.",
)
CLAIMS.argued(
    "mlp/covering-bound",
    "Bartlett, Foster and Telgarsky's bound has the factor Σ ‖W‖_1 / ‖W‖_2 under its root.",
    Verdict.CORRECTED,
    "The quotation loses two exponents: the theorem has (Σ (‖W‖_1 / ‖W‖_2)^(2/3))³. For L "
    "identity layers of size n, the printed factor is L n, and the theorem's is L³ n². We have "
    "no counterexample to the smaller expression.",
)


@CLAIMS.checked(
    "mlp/pac-bayes-bound",
    "Neyshabur, Bhojanapalli and Srebro's bound holds with ln(dm/γ) as its confidence term.",
    control={"delta": 0.05},
)
def check_pac_bayes(delta: float = 2.0**-1001) -> Finding:
    """Take the network x -> (x, -x) on x = +-1, where the labels are coin flips."""
    m = 1000
    # The gap that coin flips exceed with a chance above delta.
    errors = int(np.argmax(stats.binom.logcdf(np.arange(m + 1), m, 0.5) > math.log(delta)))
    gap = 0.5 - errors / m
    # The report's expression has B = d = 1, h = 2, and the margin 1.
    printed = math.sqrt((2 * math.log(2) * 2 + math.log(m)) / m)
    all_right = Margins(
        sizes=[1, 2],
        spectral=[math.sqrt(2)],
        frobenius=[math.sqrt(2)],
        row_sums=[2.0],
        log_levels=[math.log(2)],
        shares_below=[0.0],
        m=m,
        delta=delta,
    )
    repaired = float(pac_bayes_margin_bound(all_right))
    return Finding(
        judge(within(gap, printed), within(gap, repaired)),
        f"As printed, γ stands where δ should, so the bound is the same at every confidence. On "
        f"{m:,} coin flips, with a chance above δ = {delta:.1g}, a fixed network's gap is "
        f"{gap:.2f}. The printed expression is {printed:.3f}, and tends to 0 with m. With δ put "
        f"back the bound is {repaired:.2f}. Also, h is the width, not the parameter count.",
    )
