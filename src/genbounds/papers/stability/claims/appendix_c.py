"""Appendix C's statements, against problems small enough to solve exactly."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from genbounds.papers.claim import Basis, Claims, Finding, Verdict, judge, judge_proof, within
from genbounds.papers.stability.claims.recursion import worst_case_distances
from genbounds.papers.stability.claims.two_class import (
    Array,
    loss_gradient,
    output_and_gradient,
    weight_ratio,
)
from genbounds.theory import step_sizes
from genbounds.theory.second_moment import descent_budget, mean_gradient_sq, second_moment_stability

CLAIMS = Claims("second_moment", Basis.COUNTEREXAMPLE)
Weights = tuple[float, float, float]
# Theorem C.5's proof sets aside weights that are zero or equal, so these are neither.
_BREAKING = ((1.0, 1.1, 1.2), (1.0, -1.1, 1.2), (0.5, 0.6, 0.7))


class Quadratic(NamedTuple):
    """f(w, z) = K (w - z)^2 / 2, with z = +-spread. P1 holds with M = (K spread)^2 and M_G = 1."""

    smoothness: float
    spread: float
    start: float

    @property
    def constants(self) -> dict[str, Any]:
        return {
            "initial_excess": self.smoothness * self.start**2 / 2,
            "smoothness": self.smoothness,
            "noise": (self.smoothness * self.spread) ** 2,
        }

    def gradient_sq(self, steps: Array) -> tuple[Array, Array]:
        """Return E|grad F|^2 and E|grad f|^2 before each step, under independent sampling."""
        moment, full = self.start**2, np.empty(len(steps))
        for t, rate in enumerate(steps * self.smoothness):
            full[t] = self.smoothness**2 * moment
            moment = (1 - rate) ** 2 * moment + (rate * self.spread) ** 2
        return full, full + self.constants["noise"]


@CLAIMS.checked(
    "relu/theorem-C.1",
    "For one epoch, the change of loss obeys equation 8, which has the gradients' root mean "
    "square in place of their maximum.",
    control={"m": 100, "alpha0": 0.01},
)
def check_theorem_c1(m: int = 5, alpha0: float = 0.25) -> Finding:
    true = worst_case_distances(step_sizes("slow", alpha0=alpha0, m=m), 1.0).mean()
    bound = partial(
        second_moment_stability, m=m, alpha0=alpha0, gradient_rms=1, test_lipschitz=1, smoothness=1
    )
    printed, corrected = float(bound(as_printed=True)), float(bound())
    return Finding(
        judge(within(true, printed), within(true, corrected)),
        f"A factor 2 is lost. On the worst-case problem at m = {m} the loss changes by {true:.4f}, "
        f"the printed bound is {printed:.4f} and the corrected one {corrected:.4f}. The exponent "
        "is right. As in Theorem 4.3, K_S must be a secant constant.",
    )


CLAIMS.argued(
    "relu/theorem-C.2",
    "The inequality of Theorem 5.1 holds for one epoch with the β of Theorem C.1.",
    Verdict.UNPROVED,
    "Its proof is that of Theorem 5.1 with Theorem C.1 in place of Theorem 4.3, so it has the "
    "same three gaps. The lost factor 2 goes into c. As there, the inequality is true with a c "
    "that counts the weights, and unproved with the c of Theorem 3.2.",
)
CLAIMS.argued(
    "relu/assumption-P1",
    "The mean squared gradient is at most M + M_G times the squared mean gradient.",
    Verdict.HOLDS,
    "An assumption, fairly quoted. Bounded gradients meet it with M = L_S² and M_G = 0, so it "
    "helps only where a smaller M is known.",
)


@CLAIMS.checked(
    "relu/theorem-C.3",
    "Under P1, the step-weighted sum of the examples' squared gradients is at most twice the "
    "initial excess loss, plus K M Σ α².",
    control={"problem": Quadratic(1, 0, 1)},  # all examples agree
)
def check_theorem_c3(problem: Quadratic = Quadratic(1, 1, 0)) -> Finding:  # noqa: B008
    steps = step_sizes("inverse", alpha0=0.1, m=2)
    full, per_example = (float(steps @ values) for values in problem.gradient_sq(steps))
    budget = descent_budget(**problem.constants, step_sizes=steps)
    return Finding(
        judge(within(per_example, budget), within(full, budget)),
        f"A misquotation. For (w − z)²/2 on z = ±1, two steps give {per_example:.4f} on the left "
        f"and {budget:.4f} on the right. The cited theorem has the full gradient on the left, "
        f"which gives {full:.4f}, and that is all that the paper goes on to need. It asks for "
        "independent sampling and a smooth loss.",
    )


@CLAIMS.checked(
    "relu/corollary-C.4",
    "Under P1, the second moment of the gradients met in one epoch obeys equation 12.",
    control={"alpha0": 0.1},  # the first step lands on the minimum
)
def check_corollary_c4(alpha0: float = 1e-3) -> Finding:
    problem, steps = Quadratic(10, 0, 1), step_sizes("inverse", alpha0=alpha0, m=10)
    true = float(problem.gradient_sq(steps)[1].mean())
    bound = partial(mean_gradient_sq, **problem.constants, growth=1, step_sizes=steps)
    allowed, repaired = bound(as_printed=True), bound()
    return Finding(
        judge(within(true, allowed), within(true, repaired)),
        f"For 5w² from w = 1, ten steps have a mean squared gradient of {true:.1f}, and the "
        f"corollary allows {allowed:.1f}. With a division by T α_T it allows {repaired:,.0f}, and "
        "still does not grow with m. That is proved for independent sampling and a smooth loss, "
        "and bounds the gradients' mean, not their maximum over orders.",
    )


def _sides_of_c5(weights: Weights, x: Array, y: Array) -> dict[str, tuple[float, float]]:
    """Return (a, b) for each step of Theorem C.5's proof that asserts a <= b, with B = 2."""
    tiled, ratio, sizes = np.tile(weights, (len(x), 1, 1)), 2.0, np.abs(weights)
    output, signed = output_and_gradient(tiled, x)[1], loss_gradient(tiled, x, y)
    growth = 8 * ratio**4 * np.mean(x**2) / (ratio - 1) ** 2
    return {
        "equation 15": ((output**2).max((1, 2)).mean(), 2 * sizes.max() ** 2 * np.mean(x**2)),
        "equation 16": (
            (sizes.min() * (ratio - 1) / (2 * ratio)) ** 2,
            (output.mean(0) ** 2).min(),
        ),
        "P1 with M = 0": (
            (signed**2).sum((1, 2)).mean(),
            growth * (signed.mean(0).round(12) ** 2).sum(),
        ),
    }


def theorem_c5_steps(weights: Sequence[Weights] = _BREAKING) -> dict[str, tuple[float, float]]:
    """Return (a, b) for three steps that assert a <= b, each at its own weights (u1, u2, v).

    Both samples meet X1.
    """
    centres = np.array([[2.0, 2.0], [-1.0, -1.0]]), np.array([1.0, -1])
    spread = np.array([[1.0, 1.0], [3, 3], [-1, -1], [-1, -1]]), np.array([1.0, 1, -1, -1])
    cases = {"equation 15": centres, "equation 16": centres, "P1 with M = 0": spread}
    return {
        step: _sides_of_c5(own, *sample)[step]
        for (step, sample), own in zip(cases.items(), weights, strict=True)
    }


@CLAIMS.checked(
    "relu/theorem-C.5",
    "On a two-class problem in the plane, the gradients' second moment obeys equation 13.",
    control={"weights": [(1.9, -1.0, 1.2)] * 3},
)
def check_theorem_c5(weights: Sequence[Weights] = _BREAKING) -> Finding:
    steps = theorem_c5_steps(weights)
    broken = [f"{name} ({a:g} ≤ {b:g})" for name, (a, b) in steps.items() if not within(a, b)]
    violating = np.mean(weight_ratio(np.random.default_rng(0).normal(size=(20_000, 1, 3))) > 3)
    return Finding(
        judge_proof(not broken),
        f"Its hypotheses conflict: {violating:.0%} of Gaussian initialisations break X3 for B = 3, "
        f"and some do for every B. The proof relies on Corollary C.4 as printed, and would need "
        f"{', '.join(broken)}. The chapter proves a replacement.",
    )
