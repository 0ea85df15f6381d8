"""Lemma 4.2 and Theorem 5.1, against a learner of parities and a neuron on its kink."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import expit

from genbounds.papers.claim import Basis, Claims, Finding, Verdict, judge, judge_proof, within
from genbounds.theory import step_sizes
from genbounds.theory.generalization import theorem_3_2

CLAIMS = Claims("main_theorem", Basis.COUNTEREXAMPLE)
FIRST_STEP = 0.1
NEAR_THE_KINK = (0.05, 1.0)


def parity_gaps(m: int, buckets: int, draws: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """Return gaps of the learner that predicts the parity of the other labels in a hash bucket.

    Labels are fair bits. A bucket's training points are all right or all wrong together.
    """
    sizes = rng.multinomial(m, np.full(buckets, 1 / buckets), draws)
    return np.asarray(0.5 - (sizes * rng.integers(2, size=sizes.shape)).sum(1) / m)


CLAIMS.argued(
    "relu/lemma-4.2",
    "A bounded, locally Lipschitz function has one Lipschitz constant on any finite set of "
    "weights.",
    Verdict.HOLDS,
    "Twice the bound, over the least distance in the set, is such a constant. That needs no "
    "local hypothesis at all, so the lemma does not tie its constant to any derivative.",
)


@CLAIMS.checked(
    "relu/theorem-5.1",
    "Under N1 to N3, with probability 1 − 1/m, E_r|gap| is at most "
    "c (β log² m + √(log m / m)), for the β of equation 7.",
    control={"bucket_power": 1.0},  # β = 2/m, and the step survives
)
def check_theorem_5_1(bucket_power: float = 0.5) -> Finding:
    """Test the step from E_r[gap] to E_r|gap|, on the parity learner with m^power buckets."""

    def least_constant(m: int) -> float:
        buckets = m**bucket_power
        absolute_gap = (8 * buckets) ** -0.5 - 0.5 / m
        return float(absolute_gap / float(theorem_3_2(beta=2 / buckets, m=m, delta=1 / m)))

    growth, buckets = least_constant(10**16) / least_constant(10**8), round(1e4**bucket_power)
    simulated = np.abs(parity_gaps(10**4, buckets, 400, np.random.default_rng(0))).mean()
    return Finding(
        judge_proof(within(growth, 1)),
        f"Stability does not give the stated rate for E_r|gap|. A learner with β ≤ {2 / buckets:g} "
        f"has {simulated:.3f}, of order √β, and the c that it needs grows {growth:.0f}-fold from "
        "m = 1e8 to 1e16. The proof also needs a K_S that is free of m, and one β for almost all "
        "samples where it has this sample's constants. The inequality is true with a c that counts "
        "the weights, by a different argument, and unproved with the c of Theorem 3.2, which the "
        "paper's proof uses.",
    )


def neuron_gradient(weights: ArrayLike, x: ArrayLike) -> NDArray[np.float64]:
    """Return the gradient of the loss sigmoid(v relu(u x)) in (u, v), the weights' last axis."""
    u, v = np.moveaxis(np.asarray(weights, dtype=np.float64), -1, 0)
    hidden = np.maximum(u * x, 0)
    slope = expit(v * hidden) * expit(-v * hidden)
    return np.stack([slope * v * x * (hidden > 0), slope * hidden], axis=-1)


class Chatter(NamedTuple):
    """An epoch that drives that neuron onto its kink, so that the secant grows with the sample.

    Row t of `weights` is (u, v) after t steps, and step t + 1 meets `x[t]`.
    """

    x: NDArray[np.float64]
    steps: NDArray[np.float64]
    weights: NDArray[np.float64]

    @classmethod
    def run(cls, m: int, seed: int = 0, start: tuple[float, float] = NEAR_THE_KINK) -> "Chatter":
        """Train the neuron for one epoch, on m inputs that are +1 or -1 at random."""
        x = np.random.default_rng(seed).choice([-1.0, 1.0], m)
        steps = step_sizes("slow", alpha0=FIRST_STEP, m=m)
        path = [start]
        for sign, step in zip(x.tolist(), steps.tolist(), strict=True):
            u, v = path[-1]
            # In plain floats, which are far quicker than arrays of two.
            rate = step / (2 + 2 * math.cosh(v * u)) if u * sign > 0 else 0.0
            path.append((u - rate * v * sign, v - rate * abs(u)))
        return cls(x, steps, np.array(path))

    def secants(self) -> NDArray[np.float64]:
        """Return, for each step but the last, the next step's secant to a twin that parted there.

        The twin's sample has the opposite input at that step.
        """
        before, ours = self.weights[:-2], self.weights[1:-1]
        twins = before - self.steps[:-1, None] * neuron_gradient(before, -self.x[:-1])
        change = neuron_gradient(ours, self.x[1:]) - neuron_gradient(twins, self.x[1:])
        return np.asarray(np.linalg.norm(change, axis=1) / np.linalg.norm(ours - twins, axis=1))

    @property
    def proved_secant(self) -> float:
        """The chapter's lower bound on K_S, for m >= 1000 and a start near the kink."""
        return len(self.x) / (6 * FIRST_STEP * math.log(len(self.x)))


@CLAIMS.checked(
    "relu/theorem-5.1-smoothness",
    "Under N1 to N3, K_S is constant in m. (Theorems 5.1 and C.2 both say so.)",
    control={"start": (2.0, 1.0)},  # too far to reach the kink
)
def check_constant_smoothness(start: tuple[float, float] = NEAR_THE_KINK) -> Finding:
    runs = [Chatter.run(m, start=start) for m in (1000, 10_000, 100_000)]
    secants = [float(run.secants().max()) for run in runs]
    largest = max(float(np.abs(run.weights).max()) for run in runs)
    return Finding(
        judge(within(secants[-1], 2 * secants[0])),
        f"One neuron with inputs ±1 meets N1 to N3, and no weight exceeds {largest:g}. Its twins' "
        f"secant is {', '.join(f'{value:,.0f}' for value in secants)} at m = 1,000, 10,000 and "
        "100,000. The chapter proves K_S ≥ m / (6 α0 log m) there, which makes the theorem's "
        "right side vacuous. Only the Hessian within one linear piece is bounded.",
    )
