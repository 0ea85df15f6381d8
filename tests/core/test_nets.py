from fractions import Fraction
from functools import partial

import oracles
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import LOSSES, assert_close, flat
from torch import nn

import genbounds as gb
from genbounds.core.losses import NAMED_LOSSES, CallableLoss, SquaredLoss
from genbounds.papers.stability import polynomials, variants
from genbounds.papers.stability.variants import small_cnn


def test_mlp_has_torch_s_own_initialisation_and_leaves_its_generator_alone():
    torch.manual_seed(3)
    expected = nn.Sequential(nn.Linear(7, 5), nn.ReLU(), nn.Linear(5, 2))
    state = torch.get_rng_state()
    torch.testing.assert_close(gb.mlp([7, 5, 2], seed=3).state_dict(), expected.state_dict())
    variants.small_cnn(784, 10, seed=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(flat(gb.mlp([7, 2], dtype=torch.float64)).float(), flat(gb.mlp([7, 2])))


def test_seeded_weights_are_rounded_once_whatever_the_processor():
    # Exact arithmetic on the same random bits. Rounding twice would change half of them.
    shares = torch.rand(784, generator=torch.Generator().manual_seed(0)).tolist()
    layers = (gb.mlp([784, 1])[0], 28), (small_cnn(784, 10, seed=0)[1], 5)
    for layer, root in layers:
        limit, found = Fraction(torch.tensor(1 / root).item()), layer.weight.flatten()
        exact = [float((2 * Fraction(share) - 1) * limit) for share in shares[: len(found)]]
        assert torch.equal(found, torch.tensor(exact))


@pytest.mark.parametrize("widths", [[], [3], [3, 0, 2], [3, 2.5]])
def test_mlp_refuses_impossible_widths(widths):
    with pytest.raises(ValueError, match="two or more positive integers"):
        gb.mlp(widths)


def hessians(loss, outputs, y):
    units = torch.eye(outputs.shape[1]).to(outputs)[:, None].expand(-1, *outputs.shape)
    return loss.hessian_times(outputs, y)(units)


@given(name=st.sampled_from(sorted(LOSSES)), seed=st.integers(0, 999), scale=st.floats(0.01, 5))
def test_a_loss_knows_its_derivatives_and_their_bounds(name, seed, scale):
    outputs, y = oracles.examples(30, [2 + seed % 3] * 2, seed)
    outputs, loss, reference = scale * outputs, NAMED_LOSSES[name], CallableLoss(LOSSES[name])
    assert_close(loss(outputs, y), reference(outputs, y))
    assert_close(loss.gradients(outputs, y), reference.gradients(outputs, y))
    assert_close(hessians(loss, outputs, y), hessians(reference, outputs, y))
    assert -1e-12 <= loss(outputs, y).min() <= loss(outputs, y).max() <= loss.upper + 1e-12
    assert loss.gradients(outputs, y).norm(dim=1).max() <= loss.slope + 1e-12


@pytest.mark.parametrize("name", LOSSES)
def test_extreme_outputs_stay_finite(name):
    outputs, y, loss = torch.tensor([[1e4, -1e4]] * 2), torch.tensor([0, 1]), NAMED_LOSSES[name]
    for function in (loss, loss.gradients, partial(hessians, loss)):
        assert function(outputs, y).isfinite().all()


def test_squared_loss_takes_numbers_as_well_as_labels():
    outputs = torch.tensor([[1.0], [3.0]])
    for y in (torch.tensor([-1, 1]), torch.tensor([[-1.0], [1.0]])):
        assert SquaredLoss()(outputs, y).tolist() == [4, 4]


def test_a_callable_that_branches_on_its_values_still_works():
    def branching(outputs, y):
        return outputs[:, 0] ** 2 if y.item() else 3 * outputs[:, 0]

    outputs, y = torch.tensor([[2.0], [2.0]]), torch.tensor([1, 0])
    assert CallableLoss(branching).gradients(outputs, y).tolist() == [[4], [3]]


def test_the_penalty_is_torch_s_weight_decay():
    model, (x, y) = oracles.network([4, 5, 3], [True, True]), oracles.examples(1, [4, 3])
    penalised, loss = variants.Penalised(model, 0.3), variants.penalised_cross_entropy
    trace = gb.train_sgd(penalised, x, y, order=[0], step_sizes=[0.1], loss=loss)
    LOSSES["cross_entropy"](model(x), y).backward()
    torch.optim.SGD(model.parameters(), lr=0.1, weight_decay=0.3).step()
    assert_close(flat(trace.model), flat(model))


def test_the_base_polynomial_is_the_network_without_its_gates():
    widths = [3, 2, 4, 1]
    linears = oracles.network(widths, [False] * 3)[::2]
    values = {polynomials.coordinate(k): float(k) for k in (1, 2, 3)}
    for layer, source, target in polynomials.edges(widths):
        weight = linears[layer].weight[target - 1, source - 1].item()
        values[polynomials.weight(layer, source, target)] = weight
    expected = linears(torch.tensor([1.0, 2, 3], dtype=torch.float64)).item()
    assert float(polynomials.base_polynomial(widths).subs(values)) == pytest.approx(expected)


@pytest.mark.parametrize("features", [1, 4, 7, 12, 30, 64, 784, 3072])
def test_the_small_cnn_takes_any_number_of_features(features):
    assert small_cnn(features, 3, seed=0)(torch.ones(2, features)).shape == (2, 3)
