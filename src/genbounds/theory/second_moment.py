"""Appendix C: stability from the gradients' second moment, and bounds on that moment."""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genbounds.theory.bound import Bound, Kind, log, require_at_least
from genbounds.theory.stability import UNCHECKED, as_step_sizes, rho


def second_moment_stability(
    *,
    m: int,
    alpha0: float,
    gradient_rms: float,
    test_lipschitz: float,
    smoothness: float,
    as_printed: bool = False,
) -> Bound:
    """Return Theorem C.1, for one epoch: 2 alpha0 L_g rms sqrt(U' / m) exp(a (log m - 1)).

    Here a = kappa / rho, kappa = alpha0 K_S and U' = 1 + (1 - exp(-2 a (log m - 1))) / (2 kappa).
    As printed, the factor 2 is missing, and U' is known only to be at most 1 + 1 / (2 kappa).
    """
    require_at_least(0, alpha0=alpha0, smoothness=smoothness)
    require_at_least(0, gradient_rms=gradient_rms, test_lipschitz=test_lipschitz)
    kappa, span = alpha0 * smoothness, (math.log(m) - 1) / rho(m=m, epochs=1)

    def log_value(factor: float) -> float:
        return log(alpha0 * test_lipschitz * gradient_rms) + math.log(factor / m) / 2 + kappa * span

    if as_printed:
        most = 1 + 1 / (2 * kappa) if kappa > 0 else math.inf
        source = "Theorem C.1 as printed"
        return Bound(log_value(most), source, Kind.NOT_APPLICABLE, trivial=1.0)
    integral = -math.expm1(-2 * kappa * span) / (2 * kappa) if kappa > 0 else span
    value = log_value(4 * (1 + integral))
    return Bound(value, "Theorem C.1, corrected", Kind.ESTIMATE, dict(UNCHECKED), 1.0)


def descent_budget(
    *, initial_excess: float, smoothness: float, noise: float, step_sizes: ArrayLike
) -> float:
    """Return the right side of equation 11: 2 (F(w_0) - inf F) + K M sum alpha_t^2, M = noise."""
    return float(2 * initial_excess + smoothness * noise * np.sum(as_step_sizes(step_sizes) ** 2))


def mean_gradient_sq(
    *,
    initial_excess: float,
    smoothness: float,
    noise: float,
    growth: float,
    step_sizes: ArrayLike,
    as_printed: bool = False,
) -> float:
    """Bound the mean of E|grad f|^2 over the steps, under P1 with M = noise and M_G = growth.

    As printed this is Corollary C.4, divided by alpha0. The version that is true assumes
    independent sampling, a smooth F, and non-increasing steps of at most 1 / (K M_G).
    """
    steps = as_step_sizes(step_sizes)
    if as_printed:
        spent = smoothness * noise * np.sum(steps**2) / steps[0]
        return float(noise + growth * (2 * initial_excess + spent))
    budget = descent_budget(
        initial_excess=initial_excess, smoothness=smoothness, noise=noise, step_sizes=steps
    )
    return float(noise + growth * budget / (len(steps) * steps[-1]))


def equation_13(*, ratio: float, width: int, mean_sq: float, mean_abs: float) -> float:
    """Return Theorem C.5's bound, with B = ratio, k = width, sigma^2 = mean_sq, mu_p = mean_abs."""
    if not ratio > 1:
        raise ValueError(f"ratio must exceed 1, not {ratio}")
    return (
        16 * ratio**4 * mean_sq * (1 + 4 * width * mean_sq * mean_abs / math.pi) / (ratio - 1) ** 2
    )


def two_class_gradient_sq(
    *, width: int, mean_sq: float, step_sizes: ArrayLike
) -> NDArray[np.float64]:
    """Bound E|grad f|^2 at each step of one epoch on Theorem C.5's problem, with no need of X3."""
    log_growth = 2 * np.log1p(math.sqrt(2 * mean_sq) * as_step_sizes(step_sizes))
    with np.errstate(over="ignore"):
        return np.asarray(6 * width * mean_sq * np.exp(np.cumsum(log_growth) - log_growth))
