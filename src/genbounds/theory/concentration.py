"""Tail bounds for a function of m independent variables with bounded differences."""

import math

from genbounds.theory.bound import Bound, Kind, log, require_at_least, require_probability


def _log_gaussian_tail(deviation: float, m: int, difference: float) -> float:
    require_at_least(0, deviation=deviation, difference=difference)
    require_at_least(1, m=m)
    if difference == 0:
        return -math.inf if deviation > 0 else 0.0
    return -2 * (deviation / difference) ** 2 / m


def mcdiarmid(*, deviation: float, m: int, difference: float) -> Bound:
    """Bound P(f - E f >= deviation) when no variable can move f by more than `difference`.

    >>> round(float(mcdiarmid(deviation=0.1, m=100, difference=0.01)), 4)
    0.1353
    """
    log_tail = _log_gaussian_tail(deviation, m, difference)
    return Bound(log_tail, "McDiarmid (1989)", Kind.CERTIFICATE, trivial=1.0)


def lemma_a2_as_printed(*, deviation: float, m: int, difference: float, failure: float) -> Bound:
    """Evaluate Lemma A.2, for a function of range M = 1, with beta = difference and eta = failure.

    The lemma is false for eta > 0, where the result is marked as not applicable.
    """
    require_probability(failure=failure)
    require_at_least(0, difference=difference)
    log_tail = _log_gaussian_tail(deviation, m, difference + failure)
    kind = Kind.CERTIFICATE if failure == 0 else Kind.NOT_APPLICABLE
    return Bound(log(math.exp(log_tail) + failure), "Lemma A.2", kind, {"eta = 0": failure == 0}, 1)


def combes(*, deviation: float, m: int, difference: float, failure: float) -> Bound:
    """Bound P(f - E[f | Y] >= deviation), for a set Y that has probability 1 - failure.

    Any two points of Y that differ in k places must have values within k * difference.
    """
    require_probability(failure=failure)
    require_at_least(0, deviation=deviation)
    log_tail = _log_gaussian_tail(max(0.0, deviation - failure * m * difference), m, difference)
    return Bound(log(math.exp(log_tail) + failure), "Combes (2015)", Kind.CERTIFICATE, trivial=1.0)
