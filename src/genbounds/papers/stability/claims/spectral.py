"""Proposition 5.3 and the low-dimensional example: the output's derivatives, and the loss's."""

import math
from functools import partial
from typing import SupportsFloat

import torch
from torch import Tensor, nn

from genbounds.core.losses import LossFunction
from genbounds.core.perceptron import mlp, with_weights
from genbounds.core.weight_norms import layer_norms
from genbounds.measure import gradient_norms, hessian_norms
from genbounds.papers.claim import Basis, Claims, Finding, judge, within
from genbounds.theory.spectral import loss_norm_bounds, low_dimensional_gradient_sq, proposition_5_3

CLAIMS = Claims("spectral_bounds", Basis.COUNTEREXAMPLE)
WAVE_SLOPE, WAVE_CURVATURE = 2.0, 8.0


def output(outputs: Tensor, y: Tensor) -> Tensor:
    """The network's one output, in the place of a loss."""
    return outputs[:, 0]


def wave(outputs: Tensor, y: Tensor) -> Tensor:
    """(1 - cos 4o) / 2: a loss in [0, 1] with bounded derivatives, as assumption N3 asks."""
    return (1 - torch.cos(4 * outputs[:, 0])) / 2


def compare(
    model: nn.Module, x: Tensor, y: Tensor, loss: LossFunction, slope: float, curvature: float
) -> dict[str, tuple[float, float]]:
    """Return the largest gradient and Hessian norms: measured, as printed, and as corrected."""
    spectral, frobenius = layer_norms(model)
    printed = proposition_5_3(spectral_norms=spectral, frobenius_norms=frobenius, inputs=x.shape[1])
    corrected = loss_norm_bounds(spectral_norms=spectral, slope=slope, curvature=curvature)
    measured = gradient_norms(model, x, y, loss).max(), hessian_norms(model, x, y, loss).max()
    pairs: dict[str, tuple[SupportsFloat, SupportsFloat]]
    pairs = {"measured": measured, "printed": printed, "corrected": corrected}
    return {name: (float(pair[0]), float(pair[1])) for name, pair in pairs.items()}


def two_scalars(product: float, loss: LossFunction = wave) -> dict[str, tuple[float, float]]:
    """Compare the norms for two equal scalar layers whose product is given, at x = 1."""
    model = with_weights([[math.sqrt(product)]], [[math.sqrt(product)]])
    return compare(model, torch.ones(1, 1), torch.zeros(1), loss, WAVE_SLOPE, WAVE_CURVATURE)


@CLAIMS.checked(
    "relu/proposition-5.3",
    "The Lipschitz and smoothness constants are at most the product of the layers' spectral "
    "norms, times √𝒜 and 𝒜.",
    control={"loss": output},
)
def check_proposition_5_3(loss: LossFunction = wave) -> Finding:
    steep, curved = two_scalars(math.pi / 8, loss), two_scalars(10 * math.pi, loss)
    cases, generator = [steep, curved], torch.Generator().manual_seed(0)
    for seed in range(12):
        model = mlp([3, *[4] * (1 + seed % 3), 1], seed=seed, bias=False, dtype=torch.float64)
        x = nn.functional.normalize(torch.randn(8, 3, dtype=torch.float64, generator=generator))
        cases.append(compare(model, x, torch.zeros(8), loss, WAVE_SLOPE, WAVE_CURVATURE))

    def survives(bound: str) -> bool:
        return all(within(case["measured"][k], case[bound][k]) for case in cases for k in (0, 1))

    return Finding(
        judge(survives("printed"), survives("corrected")),
        f"Equations 3 and 4 bound the output, not the loss. With two scalar layers and a bounded "
        f"smooth loss, the gradient norm is {steep['measured'][0]:.3g} against "
        f"{steep['printed'][0]:.3g}, and the Hessian norm {curved['measured'][1]:.3g} against "
        f"{curved['printed'][1]:.3g}. With the chain rule's terms restored, both bounds held on "
        f"all {len(cases)} networks tried.",
    )


def all_ones_gradient_sq(x: Tensor, width: int, target: float | None = None) -> float:
    """Return |grad|^2 for a network of weights 1: of its output, or of (output - target)^2."""
    model = with_weights([[1.0] * len(x)] * width, [[1.0] * width])
    y = torch.tensor([target or 0.0])
    return float(gradient_norms(model, x[None], y, output if target is None else "squared") ** 2)


@CLAIMS.checked(
    "relu/low-dimensional-example",
    "For data in D of d dimensions, the squared loss of a two-layer linear network has a "
    "squared gradient norm of at most B² d₁ D (1 + D).",
    control={"target": 0.75},  # near the output, 1
)
def check_low_dimensional_example(target: float = -1.0) -> Finding:
    bound = partial(low_dimensional_gradient_sq, weight_bound=1.0)
    of_loss, allowed = all_ones_gradient_sq(torch.ones(1), 1, target), bound(width=1, dimension=1)
    of_output = [
        within(
            all_ones_gradient_sq((torch.arange(50) < used).double() / used**0.5, width),
            bound(width=width, dimension=used),
        )
        for used in (1, 4, 25)
        for width in (1, 7)
    ]
    return Finding(
        judge(within(of_loss, allowed), all(of_output)),
        f"The example differentiates the output: for the squared loss the value is {of_loss:.3g} "
        f"against {allowed:.3g}. For the output, the bound held in {sum(of_output)} of "
        f"{len(of_output)} cases, and the chapter proves a sharper one.",
    )
