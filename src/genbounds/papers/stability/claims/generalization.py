"""Definition 3.1 and Theorem 3.2, with two learners whose stability is plain to see."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from scipy.stats import binom

from genbounds.papers.claim import Basis, Claims, Verdict

CLAIMS = Claims("support_stability", Basis.PROOF)


def local_average(x: ArrayLike, y: ArrayLike, at: ArrayLike, reach: float) -> NDArray[np.float64]:
    """Predict at each point `at` a mean of the labels y, weighted by a Gaussian in the distance.

    The last axis runs over examples or points, and any before it over samples.

    >>> local_average([0, 1], [0, 1], [0, 0.5], reach=0.01).tolist()
    [0.0, 0.5]
    """
    distances = np.asarray(at)[..., :, None] - np.asarray(x)[..., None, :]
    weights = softmax(-((distances / reach) ** 2) / 2, axis=-1)
    return np.asarray((weights * np.asarray(y)[..., None, :]).sum(-1))


@dataclass(frozen=True)
class MeanLearner:
    """Predict the sample's mean, and pay |prediction - z|.

    Examples may be anywhere in [0, 1], but the distribution has two points, `spread` apart, and
    gives the upper one the probability `chance`.
    """

    m: int
    spread: float = 0.2
    chance: float = 0.3

    @property
    def support(self) -> tuple[float, float]:
        return (1 - self.spread) / 2, (1 + self.spread) / 2

    def exact_stabilities(self) -> dict[str, float]:
        mixed = 2 * self.chance * (1 - self.chance)
        return {
            "uniform": 1 / self.m,
            "support": self.spread / self.m if mixed > 0 else 0.0,
            "hypothesis": mixed * self.spread / self.m,
        }

    def measured_stabilities(self, draws: int, rng: np.random.Generator) -> dict[str, float]:
        """Estimate each notion from random samples, replacements and test points."""

        def changes(points: ArrayLike) -> NDArray[np.float64]:
            low, high = np.asarray(points)
            others = rng.binomial(self.m - 1, self.chance, draws)
            old, new, z = rng.random((3, draws)) < self.chance
            before, after = (low + (high - low) * (others + last) / self.m for last in (old, new))
            target = np.where(z, high, low)
            return np.asarray(np.abs(np.abs(before - target) - np.abs(after - target)))

        on_support = changes(self.support)
        return {
            "uniform": float(changes((0, 1)).max()),
            "support": float(on_support.max()),
            "hypothesis": float(on_support.mean()),
        }

    def gap_quantile(self, delta: float) -> float:
        """Return the least value that the gap exceeds with probability at most delta."""
        ones = np.arange(self.m + 1)
        gaps = self.spread * (ones / self.m - self.chance) * (2 * ones / self.m - 1)
        descending = np.argsort(-gaps)
        above = np.cumsum(binom.pmf(ones, self.m, self.chance)[descending])
        return float(gaps[descending][min(int(np.searchsorted(above, delta, "right")), self.m)])


CLAIMS.argued(
    "relu/definition-3.1",
    "Almost sure support stability asks for less than uniform stability, and for more than "
    "hypothesis stability.",
    Verdict.HOLDS,
    "Each notion bounds the same change of loss: everywhere, almost everywhere, or on average. "
    "The definition sees only which events are possible, so once every label has some chance "
    "at every input, it gives true labels and random ones the same β.",
)
CLAIMS.argued(
    "relu/theorem-3.2",
    "Support stability β bounds the gap, averaged over the algorithm's randomness, by "
    "c (β log m log(m/δ) + √(log(1/δ)/m)) with probability 1 − δ.",
    Verdict.HOLDS,
    "The chapter reduces it to Feldman and Vondrák's theorem, for m ≥ 2. Its constant c is not "
    "given, so no run could break it.",
)
