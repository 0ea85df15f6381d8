import copy

import oracles
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import LOSSES, SHAPES, assert_close
from torch import nn

import genbounds as gb
from genbounds.core.hessian import lanczos_hessian_norms
from genbounds.core.lanczos import largest_magnitude
from genbounds.core.losses import as_loss
from genbounds.core.perceptron import both_passes, relu_layers
from genbounds.engines import ENGINES
from genbounds.inputs.models.checks import check_problem
from genbounds.measure import accuracy, hessian_frobenius_norms, losses


def check_every_engine(model, x, y, name):
    gradients = oracles.gradient_norms(model, x, y, LOSSES[name])
    hessians = oracles.hessian_norms(model, x, y, LOSSES[name])
    for engine in ("cpu", "any_module"):  # "stacked" measures as "cpu" does
        for loss in (name, LOSSES[name]):
            problem = check_problem(model, x, y, loss, "cpu")
            assert_close(ENGINES[engine].norms(problem, 1), gradients, engine)
            assert_close(ENGINES[engine].norms(problem, 2), hessians, engine)
    # Lanczos holds at every depth.
    assert_close(
        lanczos_hessian_norms(both_passes(relu_layers(model), as_loss(name), x, y)), hessians
    )


@given(
    widths=st.lists(st.integers(1, 6), min_size=1, max_size=4),
    classes=st.integers(2, 4),
    bias=st.booleans(),
    loss=st.sampled_from(sorted(LOSSES)),
    seed=st.integers(0, 10**6),
)
def test_norms_match_on_random_architectures(widths, classes, bias, loss, seed):
    widths = [*widths, classes]
    model = oracles.network(widths, [bias] * (len(widths) - 1), seed)
    check_every_engine(model, *oracles.examples(2, widths, seed), loss)


@pytest.mark.parametrize("shape", ["shallow", "depth-3"])
def test_the_negative_end_of_the_spectrum_can_dominate(shape):
    model = oracles.network(*SHAPES[shape], scale=0.4)
    x, y = oracles.examples(20, SHAPES[shape][0])
    spectra = oracles.spectra(model, x, y, LOSSES["one_minus_softmax"])
    negative = -spectra[:, 0] > 1.05 * spectra[:, -1]
    assert negative.sum() >= 3
    assert_close(
        gb.hessian_norms(model, x, y, "one_minus_softmax")[negative], -spectra[negative, 0]
    )


@pytest.mark.parametrize("shape", ["shallow", "no-bias", "depth-3", "deep-no-bias"])
@pytest.mark.parametrize("damage", ["closed", "zero input", "equal units", "zero last layer"])
def test_degenerate_networks(shape, damage):
    model = oracles.network(*SHAPES[shape]).requires_grad_(False)
    x, y = oracles.examples(3, SHAPES[shape][0])
    if damage == "closed":
        x = x.abs() + 1
        model[0].weight.fill_(-5)
        assert not (model[0](x) > 0).any()
    elif damage == "zero input":
        x = torch.zeros_like(x)
    elif damage == "equal units":
        for parameter in model.parameters():
            parameter.fill_(0.3)
    else:
        model[-1].weight.zero_()
    check_every_engine(model.requires_grad_(True), x, y, "bounded_cross_entropy")


@pytest.mark.parametrize("shape", ["shallow", "narrow", "one-unit", "no-bias", "narrow-no-bias"])
def test_frobenius_norm_of_the_hessian(shape):
    model, (x, y) = oracles.network(*SHAPES[shape]), oracles.examples(6, SHAPES[shape][0])
    expected = oracles.spectra(model, x, y, LOSSES["cross_entropy"]).norm(dim=1)
    assert_close(hessian_frobenius_norms(model, x, y), expected)


def test_the_exact_form_and_lanczos_agree_on_real_digits():
    data = gb.load_dataset().train[:300]  # more than one batch
    model, x = gb.mlp([784, 128, 10]).double(), data.x.double()
    by_lanczos = lanczos_hessian_norms(
        both_passes(relu_layers(model), as_loss("cross_entropy"), x, data.y)
    )
    assert_close(gb.hessian_norms(model, x, data.y), by_lanczos)


def test_lanczos_finds_the_larger_of_two_close_ends():
    spectra = torch.linspace(-1, 0.999, 60, dtype=torch.float64) * torch.tensor([[1], [-3], [0]])
    norms = largest_magnitude(lambda v: spectra * v, batch=3, size=60, device=torch.device("cpu"))
    assert_close(norms, torch.tensor([1, 3, 0], dtype=torch.float64))


def altered_models():
    def base():
        return oracles.network([4, 4, 4, 3], [True] * 3)

    frozen, tied, hooked, smooth = base(), base(), base(), base()
    frozen[0].requires_grad_(False)
    tied[2].weight = tied[0].weight
    hooked[0].register_forward_hook(lambda module, inputs, output: 2 * output)
    smooth[1] = nn.Tanh()
    convolution = nn.Sequential(
        nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 2, 2), nn.ReLU(), nn.Flatten(), nn.Linear(6, 3)
    )
    return [frozen, tied, hooked, smooth, convolution.double()]


@pytest.mark.parametrize("model", altered_models())
def test_anything_but_a_plain_perceptron_takes_the_general_route(model):
    x, y = oracles.examples(3, [4, 3])
    loss = LOSSES["cross_entropy"]
    assert relu_layers(model) is None
    assert_close(gb.gradient_norms(model, x, y), oracles.gradient_norms(model, x, y, loss))
    assert_close(gb.hessian_norms(model, x, y), oracles.hessian_norms(model, x, y, loss))


def test_measuring_changes_nothing():
    model = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 3))
    x, y = oracles.examples(3, [4, 3])
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with torch.no_grad():
        assert torch.equal(gb.hessian_norms(model, x, y), gb.hessian_norms(model, x, y))
        assert (gb.gradient_norms(model, x, y) > 0).all()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training
    assert all(parameter.grad is None for parameter in model.parameters())
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("measure", [gb.gradient_norms, gb.hessian_norms, losses])
def test_precision_and_empty_input(measure):
    model, (x, y) = gb.mlp([4, 5, 3]), oracles.examples(3, [4, 3])
    assert measure(model, x.float(), y).dtype == torch.float32
    assert measure(model, x, y).dtype == torch.float64
    assert measure(model, x[:0], y[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.zeros(2, 5)}, r"takes 4 features.*\(2, 5\)"),
        ({"x": torch.zeros(3, 4)}, "one row per example"),
        ({"x": torch.tensor([[0, 0, 0, 0], [0, 0, torch.nan, 0]])}, r"not finite, at \[1, 2\]"),
        ({"y": torch.tensor([0, 3])}, r"y\[1\] is 3.*0 to 2"),
        ({"y": torch.tensor([-1, 0])}, r"y\[0\] is -1"),
        ({"y": torch.tensor([0.5, 1])}, "whole-number"),
        ({"loss": "crossentropy"}, "did you mean 'cross_entropy'"),
        ({"loss": nn.CrossEntropyLoss()}, "one value per example"),
        ({"device": "gpu"}, "unknown device"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
@pytest.mark.parametrize("measure", [gb.gradient_norms, gb.hessian_norms])
def test_bad_input_is_named(measure, change, message):
    arguments = {"x": torch.zeros(2, 4), "y": torch.tensor([0, 1])} | change
    with pytest.raises(ValueError, match=message):
        measure(gb.mlp([4, 5, 3]), **arguments)


def test_accuracy():
    model, (x, y) = oracles.network(*SHAPES["shallow"]), oracles.examples(50, [5, 3])
    assert accuracy(model, x, y) == (model(x).argmax(1) == y).double().mean()


@given(rows=st.integers(1, 9), columns=st.integers(1, 9), exponent=st.integers(-200, 200))
def test_spectral_norm_matches_the_svd_at_any_scale(rows, columns, exponent):
    matrix, _ = oracles.examples(rows, [columns, 1], seed=exponent)
    expected = float(torch.linalg.svdvals(matrix)[0]) * 10.0**exponent
    assert gb.spectral_norm(matrix * 10.0**exponent) == pytest.approx(expected, rel=1e-12, abs=0)


def test_spectral_norm_refuses_what_is_not_a_finite_matrix():
    with pytest.raises(ValueError, match="needs a matrix"):
        gb.spectral_norm(torch.zeros(2, 2, 2))
    with pytest.raises(ValueError, match="not finite"):
        gb.spectral_norm(torch.tensor([[torch.inf]]))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("shape", ["shallow", "depth-3"])
@pytest.mark.parametrize("measure", [gb.gradient_norms, gb.hessian_norms])
def test_cuda_agrees_with_the_cpu(measure, shape):
    model, (x, y) = oracles.network(*SHAPES[shape]), oracles.examples(6, SHAPES[shape][0])
    assert_close(measure(model, x, y, device="cuda").cpu(), measure(model, x, y))


@pytest.mark.parametrize("value", [torch.nan, -torch.inf])
@pytest.mark.parametrize("name", ["0.weight", "0.bias", "2.weight", "2.bias"])
def test_a_weight_that_is_not_finite_is_named(name, value):
    model, (x, y) = oracles.network(*SHAPES["shallow"]), oracles.examples(3, [5, 3])
    model.get_parameter(name).detach().view(-1)[0] = value
    with pytest.raises(ValueError, match=f"{name} holds a value that is not finite"):
        gb.hessian_norms(model, x.abs(), y)
