"""The report's Theorem 1, and the two arguments of its appendix."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from genbounds.papers.claim import Basis, Claims, Finding, judge, within
from genbounds.theory.sensitivity import log_constant_g
from genbounds.theory.sensitivity_bound import Theorem1

CLAIMS = Claims("leave_one_out", Basis.COUNTEREXAMPLE)


class Memoriser(NamedTuple):
    """A run of `memorise`. `largest_output` is the largest |f| on any input."""

    gap: float
    largest_output: float
    theorem: Theorem1


@cache
def memorise(m: int, *, steps: int | None = None, delta: float = 0.1, seed: int = 0) -> Memoriser:
    """Fit f = w.x to coin flips on the 10 m unit vectors, by sqrt(m) full-batch steps of length 1.

    The loss is (1 - y f) / 2, clipped to [0, 1], so that the risk is 1/2 whatever w is.
    """
    rng, dimension, steps = np.random.default_rng(seed), 10 * m, steps or math.isqrt(m)
    w = rng.normal(0, 1e-3 / math.sqrt(dimension), dimension)
    places, y = rng.integers(dimension, size=m), rng.choice([-1.0, 1.0], m)
    seen, slot = np.unique(places, return_inverse=True)
    moving = w[seen]  # no other coordinate has a gradient
    for _ in range(steps):
        descent = np.bincount(slot, y * (abs(moving[slot]) < 1))
        moving += descent / max(float(np.linalg.norm(descent)), 1.0)
    w[seen] = moving
    norm = [float(np.linalg.norm(w))]
    theorem = Theorem1(
        spectral_norms=norm,
        frobenius_norms=norm,
        steps=steps,
        m=m,
        delta=delta,
        log_g=log_constant_g(widths=[dimension, 1], condition=1.0, leak=1.0),
        slope=0.5,
        outputs=1,
    )
    training = float(np.clip((1 - y * w[places]) / 2, 0, 1).mean())
    return Memoriser(0.5 - training, float(abs(w).max()), theorem)


@CLAIMS.checked(
    "mlp/theorem-1",
    "For a fixed data set, the gap is of order the square root of (T_4 + √(T_3 − 1)) / (2mδ).",
    control={"steps": 1},
    chapter="sensitivity_bound",
)
def check_rate(*, appendix: bool = False, steps: int | None = None) -> Finding:
    """Give the rate every constant that the proof names, and compare it with the gap."""
    small, large = (memorise(m, steps=steps) for m in (1000, 100_000))
    before, after = (
        float(run.theorem.restored_rate(with_input=not appendix)) for run in (small, large)
    )
    return Finding(
        judge(within(small.gap, before) and within(large.gap, after)),
        f"A linear model memorises coin flips in dimension 10m. From m = 1,000 to 100,000 its gap "
        f"is {small.gap:.3f} and {large.gap:.3f}, while the rate, with all the proof's constants "
        f"but m, falls from {before:.3g} to {after:.3g}. A constant that may grow freely with the "
        "dimension is not ruled out. If the O(·) may hide m too, the statement is true and gives "
        "no rate.",
    )


def least_squares_changes(x: NDArray[np.float64], y: NDArray[np.float64]) -> tuple[float, float]:
    """Remove the last example from a minimum-norm fit. Return the change in absolute error on it,
    and in the mean absolute error on the training sample.
    """
    full, fewer = (abs(x @ np.linalg.pinv(x[:k]) @ y[:k] - y) for k in (len(y), len(y) - 1))
    return float(abs(full[-1] - fewer[-1])), float(abs(full.mean() - fewer[:-1].mean()))


@CLAIMS.checked(
    "mlp/appendix-11.1",
    "Removing an example changes its own loss by no more than it changes the sample's.",
    control={"second": (1.0, 0.0)},
)
def check_appendix_11_1(second: tuple[float, float] = (0.0, 1.0)) -> Finding:
    pointwise, whole = least_squares_changes(np.array([(1.0, 0.0), second]), np.ones(2))
    return Finding(
        judge(pointwise <= whole + 1e-9),
        f"Least squares fits two examples exactly, with or without the second. The sample's loss "
        f"changes by {whole:.0f}, and the loss at the removed example by {pointwise:.0f}. Appendix "
        "11.2 reaches pointwise stability without this step.",
    )


@CLAIMS.checked(
    "mlp/appendix-11.2",
    "By parameter sensitivity alone, the gap is of order T_3^(1/4) / √(2mδ).",
    control={"steps": 1},
)
def check_appendix_11_2(steps: int | None = None) -> Finding:
    return check_rate(appendix=True, steps=steps)
