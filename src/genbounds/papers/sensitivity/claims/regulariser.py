"""The report's penalty sigma_1 / |W|_F^2: its derivation, its gradient, its step, its meaning."""

import math

import numpy as np
import torch
from torch import Tensor

from genbounds.papers.claim import Basis, Claims, Finding, Verdict, judge, within
from genbounds.theory import sensitivity_terms
from genbounds.train import SpectralRatioSGD

CLAIMS = Claims("regulariser", Basis.COUNTEREXAMPLE)


def penalty(weight: Tensor) -> Tensor:
    """Return the report's penalty: the spectral norm over the squared Frobenius norm."""
    return torch.as_tensor(torch.linalg.svdvals(weight))[0] / weight.square().sum()


def _step(weight: Tensor, gradient: Tensor, coefficient: float, normalize: str) -> Tensor:
    """Return what one step of SpectralRatioSGD, at lr = 1, takes off the weight."""
    moved = weight.detach().clone()
    moved.grad = gradient
    SpectralRatioSGD([moved], 1.0, coefficient, normalize).step()
    return weight.detach() - moved


@CLAIMS.checked(
    "mlp/am-gm",
    "By AM-GM, one may minimise the penalty σ_1 / |W|_F² in place of the bound.",
    control={"scale": 0.5},
)
def check_am_gm(scale: float = 10.0) -> Finding:
    """Compare W = I with W = scale * I, in two dimensions and after one step."""
    penalties, targets = [], []
    for c in (1.0, scale):
        terms = sensitivity_terms(steps=1, spectral=[c], frobenius=[c * math.sqrt(2)])
        penalties.append(float(penalty(c * torch.eye(2))))
        targets.append(math.exp(terms.log_term_3) + math.exp(terms.log_term_4))
    return Finding(
        judge((penalties[1] - penalties[0]) * (targets[1] - targets[0]) >= 0),
        f"Scaling the identity by {scale:g} takes the penalty from {penalties[0]:.3g} to "
        f"{penalties[1]:.3g}, and the sum T_3 + T_4 that it stands for from {targets[0]:.3g} to "
        f"{targets[1]:.3g}. AM-GM bounds that sum from below.",
    )


@CLAIMS.checked(
    "mlp/regulariser-gradient",
    "If σ_1 is simple, the penalty's gradient is (|W|_F² u v' − 2 σ_1 W) / |W|_F⁴.",
    control={"spectrum": (3.0, 3.0, 1.0)},
    rests_on=Basis.PROOF,
)
def check_gradient(spectrum: tuple[float, ...] = (3.0, 2.0, 1.0)) -> Finding:
    """Compare the formula with central differences, on matrices with these singular values."""
    rng, errors, small = np.random.default_rng(0), [], 1e-5
    for rows, columns in rng.integers(len(spectrum), 8, (20, 2)):
        left, right = (
            np.linalg.qr(rng.normal(size=(n, len(spectrum))))[0] for n in (rows, columns)
        )
        weight = torch.from_numpy(left * spectrum @ right.T)
        direction = torch.from_numpy(rng.normal(size=(rows, columns)))
        ahead, behind = (penalty(weight + sign * small * direction) for sign in (1, -1))
        formula = _step(weight, torch.zeros_like(weight), 1.0, "none")
        error = (formula * direction).sum() - (ahead - behind) / (2 * small)
        errors.append(float(error.abs() / formula.norm()))
    return Finding(
        judge(max(errors) < 1e-6),
        f"On {len(errors)} random matrices, the formula misses central differences by "
        f"{'less' if max(errors) < 1e-6 else 'more'} than a millionth of its norm. The top "
        "singular value must be simple, as the report says.",
    )


@CLAIMS.checked(
    "mlp/normalised-update",
    "Dividing the gradient by its squared norm keeps each step's length at most 1.",
    control={"length": 1.0},
)
def check_normalised_update(length: float = 1e-3) -> Finding:
    gradient = torch.tensor([[0.6, 0.8]], dtype=torch.float64) * length
    printed, repaired = (
        0.01 * float(_step(torch.ones_like(gradient), gradient, 0.0, normalize).norm())
        for normalize in ("squared", "norm")
    )
    return Finding(
        judge(within(printed, 1), within(repaired, 0.01)),
        f"At η = 0.01, a gradient of norm {length:g} gives a step of length {printed:.3g}. Divided "
        f"by the norm itself, as in the report's code, it gives {repaired:.3g}.",
    )


CLAIMS.argued(
    "mlp/condition-number",
    "Minimising the penalty is closely related to minimising the condition number.",
    Verdict.HOLDS,
    "The remark is loose, and there is an exact sense in which it is right. At a fixed "
    "spectral norm the two have the same minimisers, and a small condition number forces a "
    "small penalty. The converse is false, so the two are not equivalent.",
)
