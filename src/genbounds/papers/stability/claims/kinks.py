"""Equation 19, Observation D.1 and Theorem 5.2: where a ReLU network is a polynomial."""

import copy
from functools import partial

import sympy
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from genbounds.core.autodiff import flat_gradient
from genbounds.core.kinks import gates, kink_distances, pre_activations, safe_radius
from genbounds.core.losses import SquaredLoss
from genbounds.core.perceptron import mlp, with_weights
from genbounds.papers.claim import Basis, Claims, Finding, judge
from genbounds.papers.stability.polynomials import base_polynomial, equation_19

CLAIMS = Claims("relu_measure_zero", Basis.COUNTEREXAMPLE)


def moved(model: nn.Module, change: Tensor) -> nn.Module:
    """Return a copy whose weights, as one vector, have `change` added."""
    twin = copy.deepcopy(model)
    vector_to_parameters(parameters_to_vector(model.parameters()) + change, twin.parameters())
    return twin


def gradient_jumps(model: nn.Module, x: Tensor, radius: float, seed: int = 0) -> Tensor:
    """Return how much the gradient of (output - 1)^2 differs at w + h and w - h, for each input.

    The vector h is random, of length `radius`. Where the loss is smooth this shrinks with h.
    """
    size = len(parameters_to_vector(model.parameters()))
    change = torch.randn(size, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))
    first, second = (moved(model, sign * radius * change / change.norm()) for sign in (1, -1))
    gradient = partial(flat_gradient, loss=SquaredLoss(), y=torch.ones(1))
    return torch.stack([(gradient(first, x=z) - gradient(second, x=z)).norm() for z in x[:, None]])


@CLAIMS.checked(
    "relu/equation-19",
    "Setting some weights to 0 and others to 1 turns the network's polynomial into a multiple "
    "of any one neuron's.",
    control={"layers": (3,)},  # the output has no outgoing weights
)
def check_equation_19(layers: tuple[int, ...] = (1, 2)) -> Finding:
    widths = [2, 2, 3, 1]
    neurons = [(layer, k + 1) for layer in layers for k in range(widths[layer])]

    def recovered(printed: bool) -> int:
        return sum(
            sympy.expand(equation_19(widths, n, as_printed=printed) - base_polynomial(widths, n))
            == 0
            for n in neurons
        )

    printed, repaired = recovered(True), recovered(False)
    return Finding(
        judge(printed == len(neurons), repaired == len(neurons)),
        f"In exact algebra on a 2-2-3-1 network, the printed indices recover {printed} of "
        f"{len(neurons)} neurons, and {repaired} once the neuron's own outgoing weights are "
        "also set to 1. It is a slip of indices, and nothing later depends on it.",
    )


@CLAIMS.checked(
    "relu/observation-D.1",
    "If no pre-activation is zero, the gates stay as they are in a ball around the weights.",
    control={"on_kink": True},
    rests_on=Basis.PROOF,
)
def check_observation_d1(on_kink: bool = False) -> Finding:
    trials = switched = 0
    generator = torch.Generator().manual_seed(0)
    for seed, widths in enumerate([[3, 5, 1], [3, 4, 4, 1], [2, 3, 3, 3, 1]] * 4):
        model = mlp(widths, seed=seed, dtype=torch.float64)
        x = torch.randn(1, widths[0], dtype=torch.float64, generator=generator)
        if on_kink:
            model.get_parameter("0.bias").detach()[0] -= pre_activations(model, x)[0][0, 0]
        radius = max(0.999 * safe_radius(model, x[0]), 1e-9)  # the claim is of a positive radius
        # Push each pre-activation straight towards the other side of zero.
        for z in (z for end in range(1, len(model) - 1, 2) for z in model[:end](x)[0]):
            parts = torch.autograd.grad(
                -z if z > 0 else z,
                list(model.parameters()),
                retain_graph=True,
                materialize_grads=True,
            )
            direction = parameters_to_vector(parts)
            twin = moved(model, radius * direction / direction.norm())
            trials += 1
            switched += not torch.equal(gates(twin, x), gates(model, x))
    return Finding(
        judge(switched == 0),
        f"{switched} of {trials} pushes aimed at a gate switched any, just inside the explicit "
        "radius that the chapter proves.",
    )


@CLAIMS.checked(
    "relu/theorem-5.2",
    "For every w, the loss of a ReLU network is locally Lipschitz and locally smooth in w at "
    "almost every input.",
    control={"second_weight": 0.5},
)
def check_theorem_5_2(second_weight: float = 1.0) -> Finding:
    x = torch.linspace(0.1, 2, 20, dtype=torch.float64)[:, None]
    cancelling = with_weights([[1.0], [second_weight]], [[1.0, -1.0]], [[1.0]])
    jumping = int((gradient_jumps(cancelling, x, 1e-9) > 1e-3).sum())
    generic = [mlp([1, 2, 1, 1], seed=seed, bias=False, dtype=torch.float64) for seed in range(20)]
    on_kinks = sum(int((kink_distances(model, x) == 0).sum()) for model in generic)
    return Finding(
        judge(jumping == 0, on_kinks == 0),
        f"For relu(relu(x) − relu(x)), whose weights are all ±1, the gradient jumps at {jumping} "
        f"of {len(x)} positive inputs. With random weights, {on_kinks} of {len(x) * len(generic)} "
        "inputs lie on a kink. The theorem is true for almost every w.",
    )
