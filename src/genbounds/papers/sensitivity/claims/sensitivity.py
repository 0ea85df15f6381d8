"""The report's two sensitivities, and how far apart two runs' weights can end."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from genbounds.core.perceptron import gaussian_mlp, with_weights
from genbounds.measure import spectral_norm
from genbounds.papers.claim import Basis, Claims, Finding, judge, within
from genbounds.papers.sensitivity.leave_one_out import train_leaving_out
from genbounds.papers.sensitivity.perturbations import perturb_input, perturb_weights
from genbounds.theory import Bound
from genbounds.theory.sensitivity import (
    input_sensitivity,
    parameter_sensitivity,
    printed_parameter_sensitivity,
)

CLAIMS = Claims("sensitivity", Basis.COUNTEREXAMPLE)
SHEAR = [[1.0, 10.0], [0.0, 1.0]]


def condition_number(model: nn.Module) -> float:
    """Return the largest over the layers, from each one's min(rows, columns) singular values."""
    return max(float(torch.linalg.cond(weight.detach().double())) for weight in model.parameters())


def weight_bounds(
    model: nn.Module, x: Tensor, changes: list[Tensor], leak: float
) -> tuple[Bound, Bound]:
    """Return the printed and the general bound on the response to these changes of the weights."""
    weights = [weight.detach() for weight in model.parameters()]
    printed = printed_parameter_sensitivity(
        widths=[len(x), *map(len, weights)],
        condition=condition_number(model),
        leak=leak,
        frobenius_norms=[float(weight.norm()) for weight in weights],
        changes=[float(change.norm()) for change in changes],
        output_norm=model(x).norm().item(),
    )
    return printed, parameter_sensitivity(
        spectral_norms=[spectral_norm(weight) for weight in weights],
        changes=[spectral_norm(change) for change in changes],
        input_norm=float(x.norm()),
    )


def _small_networks(*, widening: bool, leak: float) -> Iterator[tuple[nn.Module, Tensor]]:
    rng = np.random.default_rng(0)
    for depth in (1, 2, 3) * 5:
        widths = rng.integers(1, 6, depth + 1).tolist()
        widths = sorted(widths) if widening else widths
        x = torch.from_numpy(rng.normal(size=widths[0]))
        yield gaussian_mlp(widths, rng, leak).double(), x


@CLAIMS.checked(
    "mlp/input-sensitivity",
    "The product of the layers' largest eigenvalues bounds the response to the input.",
    control={"matrix": [[1.0, 10.0], [10.0, 1.0]]},
)
def check_input_sensitivity(matrix: list[list[float]] = SHEAR) -> Finding:
    model = with_weights(matrix)
    stretch = perturb_input(model, torch.zeros(2).double(), 1.0, seed=0, rounds=30).response
    eigenvalue = float(np.abs(np.linalg.eigvals(matrix)).max())
    shares = []
    for network, x in [(model, torch.zeros(2).double()), *_small_networks(widening=False, leak=0)]:
        bound = input_sensitivity(spectral_norms=list(map(spectral_norm, network.parameters())))
        shares.append(perturb_input(network, x, 1.0, seed=0, rounds=8).response / float(bound))
    return Finding(
        judge(within(stretch, eigenvalue), within(max(shares), 1)),
        f"A matrix whose largest eigenvalue is {eigenvalue:.3g} stretches a vector by "
        f"{stretch:.4g}. With spectral norms, which Theorem 1 itself uses, a search on "
        f"{len(shares)} networks reaches at most {max(shares):.3f} of the bound.",
    )


@CLAIMS.checked(
    "mlp/parameter-sensitivity",
    "G and the relative changes of the weights bound the relative response to them.",
    control={"narrowing": False},
)
def check_parameter_sensitivity(*, narrowing: bool = True) -> Finding:
    x, change = torch.tensor([7.0, 24.0]).double() / 25, torch.tensor([[0.0, 1.0]]).double()
    blind_spot = float(change @ x), *weight_bounds(with_weights([[1.0, 0.0]]), x, [change], 1.0)
    cases = [blind_spot] if narrowing else []
    for widening, leak in [(True, 0.5), (False, 0.0)] if narrowing else [(True, 0.5)]:
        for model, x in _small_networks(widening=widening, leak=leak):
            found = perturb_weights(model, x, 0.3, seed=0, rounds=8)
            cases.append((found.response, *weight_bounds(model, x, found.parts, leak)))
    printed = [response / float(bound) for response, bound, _ in cases]
    valid = [r / float(bound) for r, bound, _ in cases if all(bound.hypotheses.values())]
    general = max(response / float(bound) for response, _, bound in cases)
    return Finding(
        judge(within(max(printed), 1), within(max(*valid, general), 1)),
        f"The response reaches {max(printed):.3g} times the printed bound where a layer may "
        f"narrow, and {max(valid):.3g} times where none does. On {len(cases)} networks of any "
        f"shape, ReLU included, it reaches {general:.3f} of the general bound.",
    )


def opposite_runs(steps: int, step_size: float) -> float:
    """Return |dW|^2 for f = w x on {(1, +1), (1/2, -1)}, with and without the first example."""
    reach = 2 * steps * step_size  # so wide a ramp that neither run leaves it

    def loss(outputs: Tensor, y: Tensor) -> Tensor:
        return ((1 - y * outputs[:, 0] / reach) / 2).clamp(0, 1)

    x, y = torch.tensor([[1.0], [0.5]]).double(), torch.tensor([1.0, -1.0])
    runs = train_leaving_out(
        with_weights([[0.0]]), x, y, removed=[0], steps=steps, step_size=step_size, loss=loss
    )
    first, second = (next(run.parameters()).item() for run in runs)
    return (first - second) ** 2


@CLAIMS.checked(
    "mlp/weight-change",
    "After K normalised steps, two runs' weights differ by at most K in squared norm.",
    control={"step_size": 0.01},
    chapter="sensitivity_bound",
)
def check_weight_change(steps: int = 50, step_size: float = 1.0) -> Finding:
    found = opposite_runs(steps, step_size)
    return Finding(
        judge(within(found, steps)),
        f"After K = {steps} steps of length {step_size:g}, two runs have |δW|² = {found:,.5g}. "
        f"What holds is (2ηK)² = {(2 * step_size * steps) ** 2:,.5g}, which is at most K only "
        "while K ≤ 1 / (4η²).",
    )
