"""Theorem 4.3 and its smoothness constant, on two problems whose twins can all be enumerated."""

import math
from functools import cache, partial
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from genbounds.papers.claim import Basis, Claims, Finding, Verdict, judge, within
from genbounds.theory import sgd_stability, step_sizes
from genbounds.theory.stability import log_envelope, log_equation_6

CLAIMS = Claims("sgd_recursion", Basis.PROOF)


def worst_case_distances(steps: NDArray[np.float64], smoothness: float) -> NDArray[np.float64]:
    """Return the twins' final distance for each position of the replaced example, in one epoch.

    The loss is f(w, z) = z w for z = +-1, and -K w^2 / 2 for z = 0. The sample is all 0 but for a
    single 1, which the twin sees as -1. Both start at 0, so the twin is always at -w.
    """
    w = np.zeros(len(steps))
    for t, step in enumerate(steps):
        w[:t] += step * smoothness * w[:t]
        w[t] -= step
    if smoothness * np.abs(w).max() > 1:
        raise ValueError("the gradients have outgrown L = 1; lower alpha0 or the smoothness")
    return 2 * np.abs(w)


class GateFlip(NamedTuple):
    """Exact values over every position of the replaced example."""

    loss_change: float  # the mean, at the test point
    lipschitz: float  # the largest gradient norm, or secant of the test loss
    hessian: float  # the largest Hessian norm
    secant: float  # the largest secant of the gradient between the two runs
    bound_with_hessian: float  # equation 7
    log_bound_with_secant: float


@cache  # several claims rest on the same runs
def gate_flip(
    m: int, alpha0: float = 0.01, start: float = -1e-6, schedule: str = "slow"
) -> GateFlip:
    """Run all twins of the network v relu(u.x), with loss sigmoid(-output), for one epoch.

    It starts at u = (start, 1) and v = 1. The sample is m copies of x = (1, 0), which is also the
    test point, and the twin sees (0.6, 0.8) once.
    """
    # Row 0 is the first run. Each step adds a row, for the twin that meets the replacement there.
    weights, usual = np.array([[start, 1.0, 1.0]]), np.array([1.0, 0.0])
    lipschitz = hessian = secant = 0.0
    for step in step_sizes(schedule, alpha0=alpha0, m=m):
        x = np.vstack([np.tile(usual, (len(weights), 1)), (0.6, 0.8)])
        weights = np.vstack([weights, weights[0]])
        _, gradients, hessians = _one_neuron(weights, x)
        lipschitz = max(lipschitz, np.linalg.norm(gradients, axis=1).max())
        hessian = max(hessian, hessians.max())
        secant = max(secant, _largest_secant(gradients[:-1], weights[:-1]))
        weights -= step * gradients

    losses = _one_neuron(weights, usual)[0]
    lipschitz = float(max(lipschitz, _largest_secant(losses[:, None], weights)))
    bound = partial(
        sgd_stability,
        m=m,
        epochs=1,
        alpha0=alpha0,
        train_lipschitz=lipschitz,
        test_lipschitz=lipschitz,
    )
    with_hessian, with_secant = float(bound(smoothness=hessian)), bound(smoothness=secant).log_value
    mean = float(np.abs(losses[1:] - losses[0]).mean())
    return GateFlip(mean, lipschitz, float(hessian), secant, with_hessian, with_secant)


class NeuronTwins(NamedTuple):
    """Each array has a row for each step, which holds the first run and then its twin."""

    weights: NDArray[np.float64]  # (u_1, u_2, v), after the step
    gradients: NDArray[np.float64]  # before the step
    hessian_norms: NDArray[np.float64]  # before the step


def neuron_twins(steps: NDArray[np.float64], position: int, start: float) -> NeuronTwins:
    """Follow the one pair of `gate_flip`'s twins that parts at step `position`, counted from 1."""
    weights, rows = np.tile([start, 1.0, 1.0], (2, 1)), []
    for t, step in enumerate(steps, start=1):
        x = np.array([(1.0, 0.0), (0.6, 0.8) if t == position else (1.0, 0.0)])
        _, gradients, hessians = _one_neuron(weights, x)
        weights = weights - step * gradients
        rows.append((weights, gradients, hessians))
    return NeuronTwins(*map(np.array, zip(*rows, strict=True)))


def _one_neuron(
    weights: NDArray[np.float64], x: NDArray[np.float64]
) -> tuple[NDArray[np.float64], ...]:
    """Return the losses, gradients and Hessian norms at inputs of length 1."""
    z, v = (weights[:, :2] * x).sum(1), weights[:, 2]
    a, gated = np.maximum(z, 0), v * (z > 0)
    loss = expit(-v * a)
    first = -loss * (1 - loss)
    second = -first * (1 - 2 * loss)
    gradients = first[:, None] * np.column_stack([gated[:, None] * x, a])
    # The Hessian is [[p, r], [r, q]], in the coordinates (u along x, v).
    p, q, r = second * gated**2, second * a**2, second * gated * a + first * (z > 0)
    return loss, gradients, np.abs(p + q) / 2 + np.hypot((p - q) / 2, r)


def _largest_secant(values: NDArray[np.float64], weights: NDArray[np.float64]) -> float:
    """Return the steepest chord from the first row to another."""
    changes, moves = (np.linalg.norm(rows[1:] - rows[0], axis=1) for rows in (values, weights))
    return float((changes / moves).max(initial=0))


@CLAIMS.checked(
    "relu/equations-5-7",
    "Given bounds on the gradients and on their secants between two coupled runs, the runs "
    "stay within equations 5 and 6, and on average within equation 7.",
    control={"steepness": 2.0},
)
def check_equations_5_to_7(steepness: float = 1.0) -> Finding:
    """The problem's hill is `steepness` times as curved as the bounds are told."""
    shares = []
    for m, alpha0, k in product((3, 30, 300), (1e-3, 0.1), (0.0, 0.1, 0.5)):
        steps = step_sizes("slow", alpha0=alpha0, m=m)
        distances = worst_case_distances(steps, steepness * k)
        five = [
            log_envelope(step_sizes=steps, replaced=met, lipschitz=1, smoothness=k)[-1]
            for met in np.eye(m)
        ]
        six = [
            log_equation_6(position=t, m=m, epochs=1, alpha0=alpha0, lipschitz=1, smoothness=k)
            for t in range(1, m + 1)
        ]
        seven = sgd_stability(
            m=m, epochs=1, alpha0=alpha0, train_lipschitz=1, test_lipschitz=1, smoothness=k
        )
        each = (distances / np.exp([five, six])).max(1)
        shares.append([*each, distances.mean() / float(seven)])
    worst = np.max(shares, axis=0)
    return Finding(
        judge(within(worst.max(), 1)),
        f"On the worst-case problem, in {len(shares)} settings, the true distance reaches "
        f"{worst[0]:.3f} of equation 5, {worst[1]:.3f} of equation 6 and, on average, "
        f"{worst[2]:.3f} of equation 7.",
    )


@CLAIMS.checked(
    "relu/theorem-4.3",
    "With steps of at most α0 / t^(1 − ρ), replacing one example changes SGD's loss, on "
    "average, by at most 2^τ α0 L_S L_g U / m^(1 − α0 K_S / ρ).",
    control={"schedule": "constant"},  # steps that do not shrink
)
def check_theorem_4_3(schedule: str = "slow", m: int = 1000, alpha0: float = 0.01) -> Finding:
    """Compare the mean change of loss with the bound, where both runs' constants are known."""
    # At the test point z = 1 the hill's loss is w, so its change is the twins' distance.
    on_hill = worst_case_distances(step_sizes(schedule, alpha0=alpha0, m=m), 0.1).mean()
    bound = sgd_stability(
        m=m, epochs=1, alpha0=alpha0, train_lipschitz=1, test_lipschitz=1, smoothness=0.1
    )
    flipping, open_ = (gate_flip(m, alpha0, start, schedule) for start in (-1e-6, 0.5))
    log_shares = [math.log(on_hill) - bound.log_value] + [
        math.log(case.loss_change) - case.log_bound_with_secant for case in (open_, flipping)
    ]
    return Finding(
        judge(max(log_shares) <= 0),
        f"The constants are taken over both runs, as the proof takes them. At m = {m:,} "
        f"the exact change of loss is {math.exp(log_shares[0]):.2f} of the bound on the worst-case "
        f"problem, and {math.exp(log_shares[1]):.2f} for a ReLU neuron whose gate stays open. "
        f"Where the gate flips, K_S is {flipping.secant:,.0f}, and the bound is true but vacuous.",
    )


@CLAIMS.checked(
    "relu/hessian-as-smoothness",
    "For a ReLU network, the K_S of Theorem 4.3 can be computed as the largest Hessian norm "
    "met in training.",
    control={"start": 0.5},  # the gate is open in both runs
    rests_on=Basis.COUNTEREXAMPLE,
)
def check_hessian_as_smoothness(start: float = -1e-6, m: int = 1000) -> Finding:
    flip = gate_flip(m, start=start)
    return Finding(
        judge(within(flip.loss_change, flip.bound_with_hessian)),
        f"For one ReLU neuron at m = {m:,}, the largest Hessian norm on either run is "
        f"{flip.hessian:.3f}, and the secant constant between them is {flip.secant:,.5g}. The loss "
        f"changes by {flip.loss_change:.3g}, where Theorem 4.3 with the Hessian norm allows "
        f"{flip.bound_with_hessian:.3g}.",
    )


CLAIMS.argued(
    "relu/corollary-4.4",
    "If K_S and the mean of L_S L_g do not grow with m, then with a small enough α0 and at "
    "most c log m epochs, the gap falls as a power of m.",
    Verdict.HOLDS,
    "It holds if each constant has one bound for almost every sample. The printed proof covers "
    "the signed gap. The chapter extends it to the absolute one, if L_S L_g is bounded for "
    "each start and not only in the mean. Its condition needs α0 to shrink slowly with m, and "
    "a ReLU network need not meet its hypothesis on K_S.",
)
