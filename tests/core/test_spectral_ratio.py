import copy
import io

import oracles
import pytest
import torch
from oracles import assert_close
from stand_ins import SecondDevice
from torch import nn

import genbounds as gb
from genbounds.core import top_singular
from genbounds.core.top_singular import top_triplet
from genbounds.support import devices

each_normaliser = pytest.mark.parametrize("normalize", ["norm", "squared", "none"])


def random(*shape, seed=0, dtype=torch.float64):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed), dtype=dtype)


def with_gradient(weight, gradient):
    parameter = nn.Parameter(weight.clone())
    parameter.grad = gradient
    return parameter


def backward(model, step):
    model.zero_grad()
    x = random(32, model[0].in_features, seed=step, dtype=model[0].weight.dtype)
    loss = nn.functional.cross_entropy(model(x), x[:, :3].argmax(1))
    loss.backward()
    return loss


@pytest.fixture
def decompositions(monkeypatch):
    calls, decompose = [], top_singular._decompose
    monkeypatch.setattr(
        top_singular, "_decompose", lambda w, *rest: calls.append(len(w)) or decompose(w, *rest)
    )
    return calls


@each_normaliser
@pytest.mark.parametrize("shape", [(), (5,), (1, 4), (3, 5), (5, 3), (4, 2, 3, 3), (70, 80)])
def test_a_step_matches_autograd_through_the_top_singular_value(shape, normalize):
    weight, gradient = random(*shape), random(*shape, seed=1) / 100
    parameter = with_gradient(weight, gradient.clone())
    gb.SpectralRatioSGD([parameter], lr=0.1, coefficient=3, normalize=normalize).step()
    expected = oracles.spectral_ratio_step(weight, gradient, 0.1, 3, normalize)
    assert_close(parameter.detach() - weight, expected)
    assert torch.equal(parameter.grad, gradient)


@pytest.mark.parametrize(
    "widths", [[150, 80, 3], pytest.param([70, 120, 3], marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("coefficient", [0.1, 1, pytest.param(30, marks=pytest.mark.slow), 1000])
def test_every_tracked_step_is_near_the_exact_one(widths, coefficient, decompositions):
    model = gb.mlp(widths)
    optimiser, weight = gb.SpectralRatioSGD(model.parameters(), 0.01, coefficient), model[0].weight
    for step in range(200):
        backward(model, step)
        before = weight.detach().clone()
        expected = oracles.spectral_ratio_step(before, weight.grad, 0.01, coefficient, "norm")
        optimiser.step()
        assert (weight.detach() - before - expected).norm() <= 0.01 * expected.norm()
    if coefficient < 1:  # a strong penalty ties the top values, and may defeat the tracking
        assert decompositions.count(min(widths[:2])) < 100


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_track_s_error_bounds_are_true(dtype, decompositions):
    matrix, track = random(80, 120, dtype=dtype), {}
    for step in range(100):
        matrix = matrix + 1e-3 * random(80, 120, seed=step + 1, dtype=dtype)
        found = top_triplet(matrix, track, tolerance=0.5)
        left, values, right = torch.linalg.svd(matrix.double())
        exact = torch.outer(left[:, 0], right[0])
        assert found.value == pytest.approx(values[0].item(), rel=1e-4)
        assert (torch.outer(found.left, found.right) - exact).norm() <= found.error + 1e-6
    assert len(decompositions) < 20


def test_a_direction_that_overtakes_from_outside_the_block_is_noticed():
    # The tracked vectors stay exact singular vectors, so their residual is zero throughout.
    matrix, track = torch.diag(torch.linspace(1, 2, 100, dtype=torch.float64)), {}
    for value in torch.linspace(1, 3, 50).tolist():
        matrix[0, 0] = value
        assert top_triplet(matrix, track, tolerance=2).value == pytest.approx(max(2, value))


@each_normaliser
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("gradient", [0, 1e-42, 1])
@pytest.mark.parametrize("weight", [0, 1e-30, 1])
def test_zero_tiny_and_tied_values_give_finite_steps(weight, gradient, dtype, normalize):
    ties = weight * torch.eye(70, dtype=dtype)
    parameter = with_gradient(ties, torch.full_like(ties, gradient))
    optimiser = gb.SpectralRatioSGD([parameter], normalize=normalize)
    for _ in range(3):
        optimiser.step()
        assert parameter.isfinite().all()
    assert torch.equal(parameter, ties) or weight or gradient


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_a_saved_state_resumes_to_the_same_weights(dtype):
    def train(model, optimiser, steps):
        for step in steps:
            optimiser.step(lambda step=step: backward(model, step))

    model = gb.mlp([150, 80, 3], dtype=dtype)
    optimiser = gb.SpectralRatioSGD(model.parameters(), lr=0.002, coefficient=2)
    train(model, optimiser, range(7))
    saved, resumed = io.BytesIO(), copy.deepcopy(model)
    torch.save(optimiser.state_dict(), saved)
    train(model, optimiser, range(7, 20))

    second = gb.SpectralRatioSGD(resumed.parameters())
    second.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    train(resumed, second, range(7, 20))
    assert torch.equal(oracles.flat(resumed), oracles.flat(model))


def test_optimisers_that_share_a_state_do_not_disturb_each_other():
    models = [gb.mlp([150, 80, 3]) for _ in range(2)]
    first, second = (gb.SpectralRatioSGD(model.parameters(), lr=0.002) for model in models)
    first.step(lambda: backward(models[0], 0))
    models[1].load_state_dict(models[0].state_dict())
    second.load_state_dict(first.state_dict())  # torch does not copy the tensors
    for model, optimiser in zip(models, (first, second), strict=True):
        for step in range(1, 20):
            backward(model, step)
            optimiser.step()
    assert torch.equal(*map(oracles.flat, models))


def test_groups_closures_and_schedulers():
    first, second, unused = (nn.Parameter(random(3, 4, seed=seed)) for seed in range(3))
    groups = [{"params": [first, unused]}, {"params": [second], "coefficient": 0, "lr": 1.0}]
    optimiser = gb.SpectralRatioSGD(groups, lr=0.1)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.5)

    def closure():
        optimiser.zero_grad()
        loss = first.sum() + second.sum()
        loss.backward()
        return loss

    for scale in (1, 0.5):
        before = copy.deepcopy([first, second, unused])
        assert optimiser.step(closure) == before[0].sum() + before[1].sum()
        scheduler.step()
        assert (first - before[0]).norm().item() == pytest.approx(0.1 * scale)
        assert_close(second - before[1], torch.full_like(second, -scale / 12**0.5))
        assert torch.equal(unused, before[2])


def test_a_gradient_that_is_not_finite_moves_nothing():
    good = with_gradient(torch.ones(2), torch.ones(2))
    bad = with_gradient(torch.ones(2, 2), torch.full((2, 2), torch.nan))
    with pytest.raises(FloatingPointError, match=r"shape \(2, 2\)"):
        gb.SpectralRatioSGD([good, bad]).step()
    assert good.tolist() == [1, 1]


@pytest.mark.parametrize("option", [{"lr": -1}, {"coefficient": torch.nan}, {"normalize": "l2"}])
def test_a_bad_option_is_named(option):
    parameters = [nn.Parameter(torch.ones(2))]
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        gb.SpectralRatioSGD(parameters, **option)
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        gb.SpectralRatioSGD([{"params": parameters, **option}])


def test_a_matrix_of_several_bands_is_decomposed_whole():
    matrix = random(300, 310)
    assert top_triplet(matrix, {}, 1e-3).value == pytest.approx(
        float(torch.linalg.svdvals(matrix)[0]), 1e-12
    )


def test_on_a_second_device_the_steps_are_the_cpu_s(decompositions):
    weights = [random(*shape, seed=1) for shape in ((80, 150), (80,), (3, 80), (3,))]
    on_cpu = [with_gradient(weight, weight.flip(0)) for weight in weights]
    expected = gb.SpectralRatioSGD(on_cpu, lr=1e-3)
    with SecondDevice():
        moved = [with_gradient(w.to("meta"), w.flip(0).to("meta")) for w in weights]
        optimiser = gb.SpectralRatioSGD(moved, lr=1e-3)
        for _ in range(2):
            optimiser.step()
            expected.step()
        assert_close([weight.detach().cpu() for weight in moved], [w.detach() for w in on_cpu])
    assert decompositions.count(80) == 2  # only at each optimiser's first step


@pytest.mark.filterwarnings("ignore:device 'meta' has no float64")
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("scale", [1, 1e-20])
def test_without_float64_the_steps_are_the_cpu_s_even_from_a_saved_state(dtype, scale):
    def train(device):
        weights = [scale * random(*shape).to(dtype) for shape in ((70, 80), (70,), (3, 70))]
        with SecondDevice(float64=False):
            moved = [with_gradient(w.to(device), w.flip(0).to(device)) for w in weights]
            optimiser = gb.SpectralRatioSGD(moved, lr=1e-3)
            for _ in range(2):
                optimiser.step()
                optimiser.load_state_dict(optimiser.state_dict())
            return [weight.detach().cpu() for weight in moved]

    devices._has_float64.cache_clear()
    try:
        torch.testing.assert_close(train("meta"), train("cpu"), rtol=0, atol=0)
    finally:
        devices._has_float64.cache_clear()
