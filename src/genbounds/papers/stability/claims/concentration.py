"""Lemma A.2, against a function of fair bits whose tails are known exactly."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import binom

from genbounds.papers.claim import Basis, Claims, Finding, judge, within
from genbounds.theory import concentration

CLAIMS = Claims("mcdiarmid", Basis.COUNTEREXAMPLE)


@dataclass(frozen=True)
class Cliff:
    """f = (1 - jump) * (share of ones) + jump * [at least `threshold` ones], for m fair bits."""

    m: int = 400
    threshold: int = 216
    jump: float = 1.0

    def __call__(self, ones: ArrayLike) -> NDArray[np.float64]:
        count = np.asarray(ones)
        return np.asarray((1 - self.jump) * count / self.m + self.jump * (count >= self.threshold))

    @property
    def beta(self) -> float:
        """The difference away from the cliff. Definition A.1 wants it positive."""
        return max((1 - self.jump) / self.m, 1e-6)

    @property
    def eta(self) -> float:
        """The chance that some one of the m replacements carries f over the cliff."""
        if self.jump == 0:
            return 0.0
        below, above = (binom.pmf(self.threshold - k, self.m, 0.5) for k in (1, 0))
        zeros, ones = self.m - self.threshold + 1, self.threshold
        return float(below * (1 - 0.5**zeros) + above * (1 - 0.5**ones))

    @property
    def over(self) -> float:
        """The chance of being over the cliff: Combes's p."""
        return float(binom.sf(self.threshold - 1, self.m, 0.5))

    @property
    def mean(self) -> float:
        return (1 - self.jump) / 2 + self.jump * self.over

    def tail(self, deviation: float) -> float:
        """Return P(f - E f >= deviation), exactly."""
        ones = np.arange(self.m + 1)
        return float(binom.pmf(ones, self.m, 0.5)[self(ones) - self.mean >= deviation].sum())

    def bounds(self, deviation: float) -> dict[str, float]:
        """Return what each inequality says about `tail(deviation)`."""
        # Combes centres on the mean below the cliff, which is at most E f.
        ones = np.arange(self.threshold)
        centre = np.average(self(ones), weights=binom.pmf(ones, self.m, 0.5))
        bounds = {
            "McDiarmid": concentration.mcdiarmid(
                deviation=deviation, m=self.m, difference=self.beta + self.jump
            ),
            "Lemma A.2": concentration.lemma_a2_as_printed(
                deviation=deviation, m=self.m, difference=self.beta, failure=self.eta
            ),
            "Combes": concentration.combes(
                deviation=max(0.0, deviation + self.mean - centre),
                m=self.m,
                difference=self.beta,
                failure=self.over,
            ),
        }
        return {name: float(bound) for name, bound in bounds.items()}


@CLAIMS.checked(
    "relu/lemma-A.2",
    "McDiarmid's inequality survives differences that exceed β with probability η, at the "
    "price of β + Mη in the exponent and an added η.",
    control={"cliff": Cliff(jump=0.0)},  # no cliff, so η = 0
)
def check_lemma_a2(cliff: Cliff = Cliff()) -> Finding:
    deviation = math.nextafter(float(cliff(cliff.threshold)) - cliff.mean, 0)
    tail, bounds = cliff.tail(deviation), cliff.bounds(deviation)
    return Finding(
        judge(within(tail, bounds["Lemma A.2"])),
        f"For a function of {cliff.m} fair bits that jumps by {cliff.jump:g} at {cliff.threshold} "
        f"ones, the exact tail is {tail:.4f} and the lemma allows {bounds['Lemma A.2']:.4f}. "
        f"Combes's own statement allows {bounds['Combes']:.4f}. The paper uses only η = 0, where "
        "the lemma is true.",
    )
