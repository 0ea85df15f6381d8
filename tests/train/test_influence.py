import copy
import math
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.optim import SGD, Adam, AdamW

import genbounds as gb
from genbounds.train import sweep
from genbounds.train.gap import GapEstimate

GENERATOR = torch.Generator().manual_seed(0)
X = torch.randn(19, 16, generator=GENERATOR, dtype=torch.float64)
X[:, 0] = 0  # a pixel that is always black, where Adam's root has no derivative
X, Y, TEST = X[:12], torch.arange(12) % 3, (X[12:] + 0.1, torch.arange(7) % 3)
PLAN = {"steps": 7, "batch_size": 5, "seed": 3}
MOMENTUM = partial(SGD, lr=0.2, momentum=0.8)


def network(*middle):
    first, _, last = gb.mlp([16, 8, 3], dtype=torch.float64)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(first, *(make() for make in middle), last).double()


def convolutional():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        image = [nn.Unflatten(1, (1, 4, 4)), nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2)]
        second = [nn.Tanh(), nn.Conv2d(2, 4, 2, 2, 2, groups=2), nn.ReLU(True), nn.MaxPool2d(2)]
        return nn.Sequential(*image, *second, nn.Flatten(), nn.Linear(16, 3)).double()


def retrained(model, shares, **plan):
    """Real training, with each example's share of the loss riding in a column of its target."""

    def loss(outputs, y):
        return y[:, 1] * cross_entropy(outputs, y[:, 0].long(), reduction="none")

    quiet = dict.fromkeys(("batch", "train", "norms"))
    y = torch.column_stack([Y, shares])
    return gb.train_minibatch(model, X, y, loss=loss, cadences=quiet, **plan).model.eval()


def rise(model, direction, split, **plan):
    """Return the first-order rise in each loss as the shares fall along `direction`."""
    less, more = (retrained(model, 1 + h * direction, **plan) for h in (-1e-6, 1e-6))
    less, more = (
        cross_entropy(each(split[0]), split[1], reduction="none") for each in (less, more)
    )
    return (less - more).detach() / 2e-6


def scheduled(weights):
    optimizer = AdamW(weights, 0.05)
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=9)
    optimizer.register_step_post_hook(lambda *_: scheduler.step())
    return optimizer


def grouped(weights):
    return SGD([{"params": weights[1:2], "momentum": 0.5}, {"params": weights[2:], "lr": 0.1}], 0.3)


class Sometimes(nn.Module):
    """A layer that some steps skip, so that the optimiser skips it too."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(8, 8)

    def forward(self, x):
        return x if self.training and torch.rand(()) < 0.5 else self.layer(x).tanh()


def normalised():
    return nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))


def attention():
    layer = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)
    return nn.Sequential(nn.Unflatten(1, (2, 4)), layer, nn.Flatten())


BATCH_NORM = partial(nn.BatchNorm1d, 8)
CASES = {
    "SGD": (network(nn.ReLU), partial(SGD, lr=0.3)),
    "momentum": (network(nn.GELU), partial(MOMENTUM, dampening=0.3, weight_decay=0.1)),
    "Nesterov": (network(nn.SiLU), partial(MOMENTUM, nesterov=True, weight_decay=0.1)),
    "Adam": (network(nn.ReLU), partial(Adam, lr=0.05)),
    "Adam with decay": (network(nn.Tanh), partial(Adam, lr=0.05, weight_decay=0.1)),
    "AdamW": (network(nn.Tanh), partial(AdamW, lr=0.05, weight_decay=0.5)),
    "a schedule": (network(nn.Tanh), scheduled),
    "groups": (network(nn.Tanh), grouped),
    "dropout": (network(nn.GELU, partial(nn.Dropout, 0.3)), MOMENTUM),
    "batch norm": (network(nn.Tanh, BATCH_NORM, nn.Tanh), partial(AdamW, lr=0.05)),
    "a cumulative mean": (network(partial(BATCH_NORM, momentum=None, affine=False)), MOMENTUM),
    "a skipped layer": (network(Sometimes), partial(MOMENTUM, dampening=0.3, weight_decay=0.1)),
    "weight norm": (network(normalised), MOMENTUM),
    "attention": (network(attention), MOMENTUM),
    "convolutions": (convolutional(), MOMENTUM),
}


@pytest.mark.parametrize("case", CASES)
def test_the_effects_are_the_derivatives_of_real_retraining(case):
    model, plan = CASES[case][0], PLAN | {"optimizer": CASES[case][1]}
    found = gb.influence(model, X, Y, test=TEST, probes=0, **plan)
    direction = torch.linspace(-1, 2, len(X), dtype=torch.float64)
    expected = rise(model, direction, TEST, **plan).mean()
    torch.testing.assert_close(found.effects @ direction, expected, rtol=1e-5, atol=1e-9)
    trained = gb.train_minibatch(model, X, Y, cadences={"norms": None}, **plan).model
    torch.testing.assert_close(found.model.state_dict(), trained.state_dict(), rtol=1e-8, atol=1e-8)
    assert math.isnan(found.gap)


@pytest.mark.parametrize("way", [{}, {"foreach": True}, {"fused": True}, {"lr": torch.tensor(0.1)}])
@pytest.mark.parametrize("make", [partial(AdamW, lr=0.01), partial(MOMENTUM, weight_decay=0.1)])
def test_a_stretch_that_is_taken_again_has_the_same_bits(make, way, monkeypatch):
    # A bias before batch normalisation has a gradient of mere rounding, which Adam blows up.
    monkeypatch.setattr(sweep, "_REPEATS_WITHIN", 0)
    model, plan = network(BATCH_NORM, nn.ReLU).float(), PLAN | {"optimizer": partial(make, **way)}
    assert gb.influence(model, X.float(), Y, test=TEST, probes=0, **plan).effects.any()


def test_the_probes_estimate_the_mean_rise_in_an_example_s_own_loss():
    model, plan = network(nn.GELU, BATCH_NORM), PLAN | {"optimizer": partial(SGD, lr=0.01)}
    rises = torch.stack([rise(model, row, (X, Y), **plan) for row in torch.eye(12).double()])
    found = gb.influence(model, X, Y, probes=64, **plan)
    spread = (rises + rises.T).triu(1).norm().item() / len(X)  # of one draw, from the cross terms
    assert abs(found.first_order - rises.diag().mean()) < 3 * spread / 8 < 0.2 * found.first_order
    assert found.gap_error == pytest.approx(spread / 8, rel=0.3)
    assert found.train_loss == pytest.approx(cross_entropy(found.model.eval()(X), Y).item())
    assert found.effects is None
    assert "Estimates" in repr(found)


def test_the_gap_of_a_mean_is_that_of_leaving_one_out():
    line, y = nn.Linear(1, 1, bias=False).double(), X[:6, 1]
    plan = {"steps": 2, "batch_size": 6, "optimizer": partial(SGD, lr=0.5)}  # it lands on the mean
    found = gb.influence(line, torch.ones(6, 1).double(), y, probes=0, loss="squared", **plan)
    own = (y - y.mean()).square()
    exact = GapEstimate([2 * own.mean().item() / 6] * 2, found.train_loss)
    others = (y.sum() - y) / 5
    assert exact.gap == pytest.approx(((y - others).square() - own).mean().item())


def test_copies_of_the_examples_do_not_shrink_the_estimate():
    once = gb.influence(network(), X, Y, probes=2, steps=3, batch_size=12)
    twice = gb.influence(network(), X.repeat(2, 1), Y.repeat(2), probes=2, steps=3, batch_size=24)
    assert twice.draws[0] == pytest.approx(once.draws[0])  # whose signs are the same


def test_a_network_that_memorises_gets_no_estimate():
    plan = {"steps": 40, "batch_size": 12, "optimizer": partial(SGD, lr=1.0)}
    found = gb.influence(network(nn.GELU), X, Y, probes=4, **plan)
    assert found.first_order < 0.1 * (
        cross_entropy(found.model(TEST[0]), TEST[1]) - found.train_loss
    )
    assert math.isnan(found.gap)
    assert "no gap, since the leverage is" in repr(found)


@pytest.mark.parametrize(
    ("draws", "loss", "reason"),
    [
        ([0.1], 1, "two or more probes"),
        ([0.3, -0.1], 1, "chaotic"),
        ([-0.1, -0.1], 1, "chaotic"),
        ([0.1, 0.1], 0, "leverage is inf"),
    ],
)
def test_an_estimate_is_withheld_with_its_reason(draws, loss, reason):
    found = GapEstimate(draws, loss)
    assert reason in found.withheld
    assert math.isnan(found.gap)


def test_the_test_set_has_no_say_in_the_gap_and_the_caller_is_left_alone():
    model = network(BATCH_NORM, nn.Dropout).eval()
    before, state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with torch.inference_mode():
        found = gb.influence(model, X, Y, test=TEST, probes=2, **PLAN)
    assert found.draws == gb.influence(model, X, Y, probes=2, **PLAN).draws
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.get_rng_state().equal(state)
    assert not found.model.training


def test_what_is_held_grows_as_the_root_of_the_steps(monkeypatch):
    def held(steps):
        stretches.clear()
        gb.influence(network(), X, Y, probes=1, steps=steps, batch_size=5)
        return len(stretches) + max(stretches)  # states, and graphs

    stretches = []
    monkeypatch.setattr(sweep.Sweep, "_require_repeated", lambda _, s, __: stretches.append(len(s)))
    assert held(160) <= 1.1 * math.sqrt(10) * held(16)


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.slope = 2 * x.detach()
        return x * x

    @staticmethod
    def backward(context, gradient):
        return context.slope * gradient


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.calls = function, 0

    def forward(self, x):
        self.calls += 1
        return self.function(x) if self.function else x * min(self.calls, 4)


def clipped(weights):
    def clip(*_):
        nn.utils.clip_grad_norm_(weights, 0.1)

    optimizer = MOMENTUM(weights)
    optimizer.register_step_pre_hook(clip)
    return optimizer


class MaxNorm(nn.Linear):
    """Its limit is only reached in training, where no check of the start can see it."""

    def forward(self, x):
        self.weight.data.clamp_(-0.36, 0.36)
        return super().forward(x)


def instance_norm():
    layer = nn.InstanceNorm1d(2, track_running_stats=True)
    return nn.Sequential(nn.Unflatten(1, (2, 4)), layer, nn.Flatten())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"optimizer": torch.optim.RMSprop}, "not torch.optim.rmsprop.RMSprop"),
        ({"optimizer": gb.SpectralRatioSGD}, "SpectralRatioSGD"),
        ({"optimizer": partial(Adam, amsgrad=True)}, "Adam with amsgrad"),
        ({"optimizer": clipped}, "as clipping does"),
        ({"model": network(partial(MaxNorm, 8, 8)), "optimizer": MOMENTUM}, "end elsewhere"),
        ({"model": network(partial(Apply, None))}, "a counter"),
        ({"model": network(partial(Apply, Square.apply))}, "autograd.Function"),
        ({"model": network(partial(Apply, lambda x: x * x.detach()))}, "detach"),
        ({"loss": nn.MultiMarginLoss(reduction="none")}, "cannot take"),
        ({"model": network(instance_norm)}, "training changes 1.1.running_"),
        ({"probes": -1}, "probes must be"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(change, message):
    with pytest.raises(ValueError, match=message):
        gb.influence(**{"model": network(), "x": X, "y": Y, "probes": 1} | PLAN | change)


@pytest.mark.parametrize("replacement", [None, (TEST[0][0], 2)])
def test_twins_are_two_real_runs_with_the_same_batches_and_dropout(replacement):
    model, plan = network(nn.Tanh, BATCH_NORM, nn.Dropout), PLAN | {"optimizer": torch.optim.NAdam}
    pair = gb.train_twins(model, X, Y, index=7, replacement=replacement, test=TEST, **plan)
    first, x, y = gb.train_minibatch(model, X, Y, test=TEST, **plan), X.clone(), Y.clone()
    if replacement is None:
        second = retrained(model, (torch.arange(12) != 7).double(), **plan)
    else:
        x[7], y[7] = replacement
        second = gb.train_minibatch(model, x, y, **plan).model.eval()
    torch.testing.assert_close(pair.model.state_dict(), first.model.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(pair.twin.state_dict(), second.state_dict(), rtol=1e-9, atol=1e-12)

    ends = (nn.utils.parameters_to_vector(each.parameters()) for each in (first.model, second))
    assert pair.distances[-1].item() == pytest.approx(torch.dist(*ends).item())
    assert (pair.distances > 0).equal(pair.replaced.cumsum(0) > 0)
    assert pair.replaced[:6].sum() == 2  # once in each epoch
    difference = cross_entropy(second(TEST[0]), TEST[1]).item() - first.test["loss"][-1]
    assert pair.test_steps.tolist() == list(range(8))
    assert pair.test_differences[-1].item() == pytest.approx(difference)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (PLAN | {"index": 12}, ValueError, "index must be between 0 and 11"),
        (PLAN | {"index": 0.5}, ValueError, "index must be"),
        (PLAN | {"replacement": (X[0], 3)}, ValueError, "in the replacement"),
        (PLAN | {"order": [0]}, TypeError, "either order and step_sizes, or steps"),
        ({"order": [0], "step_sizes": [0.1]}, ValueError, "need a replacement"),
    ],
)
def test_bad_twins_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        gb.train_twins(network(), X, Y, **{"index": 0} | arguments)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_agrees_with_the_cpu():
    find = partial(gb.influence, convolutional(), X, Y, test=TEST, optimizer=MOMENTUM, **PLAN)
    torch.testing.assert_close(find(device="cuda").effects.cpu(), find().effects)


@pytest.mark.parametrize(
    ("smoothing", "optimizer"),
    [(0.1, lambda p: torch.optim.SGD(p, 0.5)), (0.0, lambda p: torch.optim.Adam(p, 0.03))],
)
def test_no_gap_is_given_for_memorised_random_labels(smoothing, optimizer):
    def loss(outputs, y):
        return nn.functional.cross_entropy(outputs, y, label_smoothing=smoothing, reduction="none")

    generator = torch.Generator().manual_seed(5)
    x, y = torch.randn(40, 60, generator=generator), torch.randint(4, (40,), generator=generator)
    plan = {"steps": 60, "batch_size": 40, "probes": 2, "loss": loss, "optimizer": optimizer}
    found = gb.influence(gb.mlp([60, 32, 4]), x, y, **plan)
    shares = torch.tensor([1 - 0.75 * smoothing, *[smoothing / 4] * 3])
    assert found.floor == pytest.approx(float(torch.special.entr(shares).sum()), abs=1e-3)
    assert "memorises" in replace(found, draws=[abs(found.first_order)] * 2).withheld
