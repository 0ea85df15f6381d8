"""The sensitivity report's Theorem 1, the terms that it tracks, and a bound that can be proved."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genbounds.theory.bound import Bound, Kind, log, require_at_least, require_confidence
from genbounds.theory.sensitivity import log_product_less_one, parameter_sensitivity, require_layers


class Terms(NamedTuple):
    """The natural logarithms of terms 3, 4 and 5."""

    log_term_3: NDArray[np.float64]
    log_term_4: NDArray[np.float64]
    log_term_5: NDArray[np.float64]


def sensitivity_terms(
    *, steps: ArrayLike, spectral: ArrayLike, frobenius: ArrayLike, squared: bool = True
) -> Terms:
    """Return T3 = prod(1 + K / F^2), T4 = prod(s) and T5 = sqrt(sqrt(T3) + T4), after K steps.

    The norms have the layers on their last axis. `squared=False` puts F for F^2, as the report's
    code does.

    >>> np.exp(sensitivity_terms(steps=12, spectral=[2.5, 2], frobenius=[2, 2])).round(9).tolist()
    [16.0, 5.0, 3.0]
    """
    count, s, f = (np.asarray(part, dtype=np.float64) for part in (steps, spectral, frobenius))
    if s.shape != f.shape or s.ndim == 0 or count.shape not in ((), s.shape[:-1]):
        raise ValueError(
            "spectral and frobenius need one norm for each step and layer, but the shapes are "
            f"{s.shape} and {f.shape}, with {count.shape} for steps"
        )
    for name, values in (("steps", count), ("spectral", s), ("frobenius", f)):
        if not (np.isfinite(values) & (values >= 0)).all():
            raise ValueError(f"{name} must be finite and not negative")
    count, power = count[..., None], 2 if squared else 1
    with np.errstate(divide="ignore", invalid="ignore"):
        log_ratios = np.where(count > 0, np.log(count) - power * np.log(f), -np.inf)
        log_3, log_4 = np.logaddexp(0, log_ratios).sum(-1), np.log(s).sum(-1)
    return Terms(log_3, log_4, np.logaddexp(log_3 / 2, log_4) / 2)


def pointwise_gap(*, log_beta: float, m: int, delta: float, loss_bound: float = 1.0) -> float:
    """Return the logarithm of sqrt((M^2 + 12 M m beta) / (2 m delta)).

    This is Bousquet and Elisseeff's Theorem 11. Beta bounds the mean effect of a removal on the
    loss, both at the removed example and at a fresh one.
    """
    require_confidence(m=m, delta=delta)
    top = np.logaddexp(2 * log(loss_bound), log(12 * loss_bound * m) + log_beta)
    return float(top - math.log(2 * m * delta)) / 2


@dataclass(frozen=True, kw_only=True)
class Theorem1:
    """The report's bounds on the gap, for a loss in [0, 1]. None of them is proved.

    `slope` is the loss's Lipschitz constant L', `outputs` is t, and `steps` is K.
    """

    spectral_norms: Sequence[float]
    frobenius_norms: Sequence[float]
    steps: int
    m: int
    delta: float
    log_g: float
    slope: float
    outputs: int

    def __post_init__(self) -> None:
        require_layers(spectral_norms=self.spectral_norms, frobenius_norms=self.frobenius_norms)
        require_confidence(m=self.m, delta=self.delta)
        require_at_least(1, steps=self.steps, outputs=self.outputs)

    def log_beta(self, *, with_input: bool = True) -> float:
        """Return log of L' sqrt(t) (T4 + sqrt(G (T3 - 1))). Appendix 11.2 leaves T4 out."""
        return log(self.slope * math.sqrt(self.outputs)) + self._log_sum(self.log_g, with_input)

    def explicit(self) -> Bound:
        """The proof's last display, with all its constants."""
        value = pointwise_gap(log_beta=self.log_beta(), m=self.m, delta=self.delta)
        return self._bound(value, "Theorem 1, with its constants")

    def rate(self) -> Bound:
        """What the theorem puts inside O(.): sqrt((T4 + sqrt(T3 - 1)) / (2 m delta))."""
        return self._bound((self._log_sum(0.0, True) - self._log_divisor) / 2, "Theorem 1")

    def restored_rate(self, *, with_input: bool = True) -> Bound:
        """The explicit form less only the m of its numerator, which O(.) counts as a constant."""
        one = pointwise_gap(log_beta=self.log_beta(with_input=with_input), m=1, delta=self.delta)
        return self._bound(one - math.log(self.m) / 2, "Theorem 1, with every constant but m")

    def appendix_rate(self) -> Bound:
        """What appendix 11.2 puts inside O(.): T3^(1/4) / sqrt(2 m delta)."""
        log_3 = sum(math.log1p(self.steps / norm**2) for norm in self.frobenius_norms)
        return self._bound(log_3 / 4 - self._log_divisor / 2, "appendix 11.2")

    @property
    def _log_divisor(self) -> float:
        return math.log(2 * self.m * self.delta)

    def _log_sum(self, log_g: float, with_input: bool) -> float:
        excess = log_product_less_one([self.steps / norm**2 for norm in self.frobenius_norms])
        log_4 = sum(map(log, self.spectral_norms)) if with_input else -math.inf
        return float(np.logaddexp(log_4, (log_g + excess) / 2))

    @staticmethod
    def _bound(log_value: float, source: str) -> Bound:
        return Bound(log_value, source, Kind.NOT_APPLICABLE, trivial=1.0)


def travel_bound(
    *, initial_norms: Sequence[float], travel: float, slope: float, m: int, delta: float
) -> Bound:
    """Bound the gap by 2 L' D + sqrt(log(1 / delta) / 2m), where D is the parameter sensitivity.

    No layer may move further than `travel` from a start, with these spectral norms, that was chosen
    without the data. The loss lies in [0, 1], and no input is longer than 1.

    >>> print(travel_bound(initial_norms=[1, 1], travel=0.1, slope=0.5, m=1000, delta=0.1))
    0.244 (certificate; the distance travelled)
    """
    require_confidence(m=m, delta=delta)
    require_at_least(0, travel=travel, slope=slope)
    reach = parameter_sensitivity(
        spectral_norms=initial_norms, changes=[travel] * len(initial_norms)
    )
    sampling = math.sqrt(-math.log(delta) / (2 * m))
    value = float(np.logaddexp(log(2 * slope) + reach.log_value, log(sampling)))
    return Bound(value, "the distance travelled", Kind.CERTIFICATE, trivial=1.0)
