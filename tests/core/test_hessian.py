from unittest import mock

import oracles
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import LOSSES, assert_close
from stand_ins import SecondDevice

import genbounds as gb
from genbounds.core.hessian import reduced_hessian_norms
from genbounds.core.losses import as_loss
from genbounds.core.perceptron import both_passes, relu_layers


def check(model, x, y, name):
    passes = both_passes(relu_layers(model), as_loss(name), x, y)
    expected = oracles.hessian_norms(model, x, y, LOSSES[name])
    assert_close(reduced_hessian_norms(passes), expected)
    with mock.patch.object(torch.Tensor, "is_cpu", False):  # Gram-Schmidt, as on a GPU
        assert_close(reduced_hessian_norms(passes), expected)


@settings(max_examples=2 * settings().max_examples)
@given(
    widths=st.tuples(st.integers(1, 3), st.integers(1, 9), st.integers(2, 5)),
    biases=st.tuples(st.booleans(), st.booleans()),
    name=st.sampled_from(sorted(LOSSES)),
    seed=st.integers(0, 10**6),
)
def test_the_batched_form_matches_the_dense_hessian(widths, biases, name, seed):
    check(oracles.network(widths, biases, seed), *oracles.examples(4, widths, seed), name)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("outgoing", ["zero", "tiny", "rank one", "along the activations"])
def test_dependent_rows_with_any_number_of_open_units(outgoing, bias, name):
    # With small outgoing weights the norm is near s|g|, where a false direction would show.
    model = oracles.network([6, 6, 3], [False, bias])
    x, y = 9 * torch.ones(7, 6).double().tril(-1), torch.arange(7) % 3
    first, second = model[0].weight.detach(), model[2].weight.detach()
    first.copy_(torch.eye(6) / 100)
    column = second[:, :1].clone()
    factors = {"zero": 0, "tiny": 1e-9 * second, "rank one": column * second[:1] / 100}
    second.copy_(torch.as_tensor(factors.get(outgoing, column / 100)))
    check(model, x, y, name)


def test_many_outputs_take_lanczos():
    check(oracles.network([2, 3, 25], [True] * 2), *oracles.examples(2, [2, 25]), "cross_entropy")


def test_an_overflow_spoils_only_its_own_example():
    model, (x, y) = oracles.network([3, 5, 2], [True] * 2), oracles.examples(3, [3, 2])
    x[1] = 1e200
    found = reduced_hessian_norms(both_passes(relu_layers(model), as_loss("squared"), x, y))
    assert found[1] == torch.inf
    assert_close(found[::2], oracles.hessian_norms(model, x[::2], y[::2], LOSSES["squared"]))


def test_off_the_cpu_one_hidden_layer_takes_the_batched_form(monkeypatch):
    model, data = gb.mlp([784, 128, 10]).double(), gb.load_dataset().train[:20]
    expected = gb.hessian_norms(model, data.x, data.y)
    monkeypatch.delattr("genbounds.core.hessian.lanczos_hessian_norms")
    with SecondDevice():
        assert_close(gb.hessian_norms(model, data.x, data.y, device="meta").cpu(), expected)
