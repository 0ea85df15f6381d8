import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch.nn.utils import parameters_to_vector

import genbounds as gb
from genbounds.core import CrossEntropy, flat_gradient
from genbounds.core.perceptron import require_relu_layers
from genbounds.experiments import load_record, run_timed
from genbounds.inputs.data.dataset import Split
from genbounds.inputs.data.repeats import row_hashes
from genbounds.papers.guarantees import descent
from genbounds.papers.guarantees.descent import error_of, one_pass, skipping_sgd
from genbounds.papers.guarantees.gradient_specs import (
    ONE_PASS_FAMILY,
    SKIPPING_FAMILY,
    OnePass,
    Skipping,
    in_family,
    one_pass_certificate,
    skipping_certificate,
)
from genbounds.papers.guarantees.rescued import (
    LastLayer,
    NoisyDescent,
    clipped_mean,
    last_layer_reading,
    noisy_descent_reading,
    unit_features,
)
from genbounds.theory import Kind
from genbounds.theory.compression import compression_bound
from genbounds.theory.small_gradients import (
    LAMBDAS,
    MISTAKE_GRADIENT,
    last_layer_estimate,
    one_pass_bound,
)

RECIPE = {"step_size": 0.3, "epochs": 3, "first_threshold": 0.55, "later_threshold": 0.2}
DELTA = 0.1


def population(features=3, noise=0.1, size=400):
    """The distribution is a uniform draw from these rows, so that every error is known exactly."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(size, features))
    y = (x[:, 0] > 0) ^ (rng.random(size) < noise)
    return Split(torch.from_numpy(x), torch.from_numpy(y.astype(np.int64)))


def draw(everyone, m, seed):
    return everyone[torch.from_numpy(np.random.default_rng(seed).integers(len(everyone), size=m))]


def start(examples, *hidden):
    return gb.mlp([examples.x.shape[1], *(hidden or [6]), 2], dtype=torch.float64)


def weights(model):
    return parameters_to_vector(model.parameters()).detach()


def fails_too_often(failures):
    return stats.binomtest(sum(failures), len(failures), DELTA, alternative="greater").pvalue < 0.01


def test_one_pass_is_the_library_s_sgd_and_judges_before_it_steps():
    train, rates = draw(population(), 30, 0), np.linspace(0.5, 0.1, 30)
    model = start(train, 6, 4)
    trace = one_pass(model, train, rates, keep=range(30))
    usual = gb.train_sgd(
        model, train.x, train.y, order=range(30), step_sizes=rates, hessian_every=None
    )
    torch.testing.assert_close(weights(trace.model), weights(usual.model))
    torch.testing.assert_close(trace.gradient_norms, usual.gradient_norms)
    assert torch.equal(weights(trace.iterates[0]), weights(model))
    wrong = [error_of(iterate, train[t : t + 1]) == 1 for t, iterate in enumerate(trace.iterates)]
    assert trace.mistakes.tolist() == wrong
    assert 0 < sum(wrong) < 30
    assert (trace.output_gradient_norms[trace.mistakes] >= MISTAKE_GRADIENT).all()
    assert (trace.output_gradient_norms <= trace.gradient_norms).all()


def test_a_mistake_s_gradient_can_be_as_small_as_the_constant_and_no_smaller():
    outputs = 3 * torch.randn(20_000, 4, generator=torch.Generator().manual_seed(0)).double()
    wrong = outputs[outputs.argmax(1) != 0]
    least = CrossEntropy().gradients(wrong, torch.zeros(len(wrong)).long()).norm(dim=1).min()
    assert MISTAKE_GRADIENT <= least < MISTAKE_GRADIENT + 0.02


@pytest.mark.parametrize("error", [0.02, 0.3, 0.9])
def test_the_one_pass_bound_of_a_fixed_network_fails_rarely_and_is_nearly_chernoff_s(error):
    counts = np.arange(301)
    bounds = np.array([float(one_pass_bound(mistakes=k, steps=300, delta=DELTA)) for k in counts])
    assert stats.binom.pmf(counts[bounds < error], 300, error).sum() <= DELTA / len(LAMBDAS)
    k = round(300 * error)
    divergence = stats.entropy([k, 300 - k], [bounds[k], 1 - bounds[k]])
    assert 1 <= 300 * divergence / math.log(len(LAMBDAS) / DELTA) < 1.1


def one_pass_fails(everyone, train):
    trace = one_pass(start(train, 16), train, [0.2] * len(train), keep=range(len(train)))
    truth = np.mean([error_of(iterate, everyone) for iterate in trace.iterates])
    mistakes = int(trace.mistakes.sum())
    return float(one_pass_bound(mistakes=mistakes, steps=len(train), delta=DELTA)) < truth


@pytest.mark.parametrize(
    ("arrange", "leaks"),
    [
        pytest.param(lambda train: train, False, marks=pytest.mark.slow),
        (lambda train: train[train.y.argsort()], True),  # the order looks at the labels
        (lambda train: train[torch.arange(60) % 10], True),  # several epochs
    ],
    ids=["fresh", "sorted", "met again"],
)
def test_the_one_pass_bound_passes_a_binomial_test_unless_examples_are_not_fresh(arrange, leaks):
    everyone = population(features=20, noise=0.4)
    samples = [arrange(draw(everyone, 60, seed)) for seed in range(8 if leaks else 40)]
    assert fails_too_often([one_pass_fails(everyone, train) for train in samples]) == leaks


def textbook_skipping(model, train, step_size, epochs, first_threshold, later_threshold):
    used, hashes = set(), row_hashes(train).tolist()
    for epoch in range(epochs):
        odd = int(np.random.default_rng([0, epoch]).integers(2**64, dtype=np.uint64)) | 1
        for _, row in sorted((value * odd % 2**64, row) for row, value in enumerate(hashes)):
            x, y = train.x[row : row + 1], train.y[row : row + 1]
            slope = 1 - model(x).softmax(1)[0, y]
            if slope > (later_threshold if row in used else first_threshold):
                used.add(row)
                after = weights(model) - step_size * flat_gradient(model, CrossEntropy(), x, y)
                torch.nn.utils.vector_to_parameters(after, model.parameters())
    return model, used


def test_skipping_matches_its_definition():
    train = draw(population(), 150, 0)
    trace = skipping_sgd(start(train, 6, 4), train, **RECIPE)
    model, used = textbook_skipping(start(train, 6, 4), train, **RECIPE)
    torch.testing.assert_close(weights(trace.model), weights(model))
    wrong = set((model(train.x).argmax(1) != train.y).nonzero()[:, 0].tolist())
    assert set(trace.compression.tolist()) == used | wrong
    assert 10 < len(used) < 140


def survives_removal(train, run):
    """Keep the compression set and none or some of the rest, in a new order."""
    trace, rng = run(train), np.random.default_rng(0)
    assert 0 < len(trace.compression) < 0.8 * len(train)
    for share in (0.0, 0.5, 1.0):
        others = np.flatnonzero(rng.random(len(train)) < share)
        kept = train[torch.from_numpy(rng.permutation(np.union1d(trace.compression, others)))]
        twin = run(kept)
        sets = (sorted(row_hashes(s[t.compression])) for s, t in ((train, trace), (kept, twin)))
        if not torch.equal(twin.path[-1], trace.path[-1]) or next(sets) != next(sets):
            return False
    return True


def test_removing_unused_examples_changes_no_bit_and_removing_a_used_one_does():
    train = draw(population(size=100), 150, 0)  # with many repeats
    assert survives_removal(train, lambda part: skipping_sgd(start(part), part, **RECIPE))
    spec = Skipping(m=300, width=16, epochs=2, step_size=0.01, first_threshold=0.8)
    digits, _ = spec.sample()
    assert survives_removal(digits, spec.train)
    trace = spec.train(digits)
    others = torch.arange(300) != trace.used.nonzero()[0]
    assert not torch.equal(spec.train(digits[others]).path[-1], trace.path[-1])


@pytest.mark.parametrize("leak", ["row numbers", "centring", "a step that depends on m"])
def test_a_leak_from_unused_examples_is_caught_by_removing_them(leak, monkeypatch):
    def run(part):
        x = part.x - part.x.mean(0) if leak == "centring" else part.x
        step = {"step_size": 0.3 + 1 / len(part)} if leak.endswith(" m") else {}
        return skipping_sgd(start(part), Split(x, part.y), **RECIPE | step)

    if leak == "row numbers":
        monkeypatch.setattr(descent, "row_hashes", lambda s, _: np.arange(len(s), dtype=np.uint64))
    assert not survives_removal(draw(population(), 150, 0), run)


def test_the_skipping_bound_passes_a_binomial_test_unless_it_forgets_the_final_mistakes():
    everyone, honest, leaky = population(noise=0.25), [], []
    timid = {"step_size": 0.3, "epochs": 1, "first_threshold": 0.65, "later_threshold": 0.2}
    for seed in range(150):
        train = draw(everyone, 100, seed)
        trace = skipping_sgd(start(train), train, **timid)
        truth = error_of(trace.model, everyone)
        for failures, k in ((honest, len(trace.compression)), (leaky, int(trace.used.sum()))):
            failures.append(float(compression_bound(k=k, m=100, delta=DELTA)) < truth)
    assert not fails_too_often(honest)
    assert fails_too_often(leaky)


SMALL = {"m": 1000, "width": 32}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "read"),
    [
        (OnePass(**SMALL, step_size=0.03), lambda run: one_pass_certificate(run, 0.5)),
        (Skipping(**SMALL, epochs=2), skipping_certificate),
        (LastLayer(m=4000, width=256), last_layer_reading),
        (NoisyDescent(**SMALL, epochs=15, noise=15.0), noisy_descent_reading),
    ],
    ids=["one pass", "skipping", "last layer", "noise"],
)
def test_true_labels_get_a_useful_value_and_random_labels_none(spec, read):
    run, hopeless = run_timed(spec), run_timed(replace(spec, random_labels=True))
    assert run["test_error"] < float(read(run)) < 0.7
    assert float(read(hopeless)) > 0.89
    assert (read(run).kind == Kind.ESTIMATE) == isinstance(spec, LastLayer | NoisyDescent)


def test_on_a_last_layer_no_shared_step_parts_the_twins():
    train = draw(population(), 41, 0)
    x = unit_features(require_relu_layers(start(train)), train.x)
    last = gb.mlp([6, 2], bias=False, dtype=torch.float64)
    swap = {"index": 0, "replacement": (x[40], train.y[40]), "order": range(40)}

    def largest_growth(step_size):
        twins = gb.train_twins(last, x[:40], train.y[:40], **swap, step_sizes=[step_size] * 40)
        return float(twins.distances.diff().max())

    assert largest_growth(4.0) <= 1e-12 < largest_growth(40.0)


def test_the_clipped_mean_matches_autograd():
    train = draw(population(), 20, 0)
    model, examples = start(train, 6, 4), [train[k : k + 1] for k in range(20)]
    gradients = torch.stack([flat_gradient(model, CrossEntropy(), z.x, z.y) for z in examples])
    norms = gradients.norm(dim=1, keepdim=True)
    assert norms.min() < 1 < norms.max()
    clipped = gradients / norms.clamp(min=1)
    mean, mean_sq = clipped_mean(model, train)
    torch.testing.assert_close(mean, clipped.mean(0))
    assert mean_sq == pytest.approx(float(clipped.square().sum(1).mean()))


def test_every_recorded_certificate_is_paid_for():
    for run in load_record("one-pass"):
        assert in_family(run, ONE_PASS_FAMILY)
        assert float(one_pass_certificate(run)) > run["test_errors"][-5:].mean()
    for run in load_record("skipping"):
        assert in_family(run, SKIPPING_FAMILY)
        assert float(skipping_certificate(run)) > run["test_error"]
    assert load_record("skipping").runs[0]["replay_distance"] == 0
    assert not in_family(run_timed(OnePass(m=20, width=32)), ONE_PASS_FAMILY)


def test_bad_input_is_refused():
    train = draw(population(), 20, 0)
    with pytest.raises(ValueError, match="20 step sizes"):
        one_pass(start(train), train, [0.1])
    with pytest.raises(ValueError, match="bias"):
        one_pass(gb.mlp([3, 2], bias=False), train, [0.1] * 20)
    with pytest.raises(FloatingPointError, match="diverged"):
        one_pass(start(train), train, [1e200] * 20)
    with pytest.raises(ValueError, match="first_threshold"):
        skipping_sgd(start(train), train, **RECIPE | {"first_threshold": 2})
    with pytest.raises(ValueError, match="covers the windows"):
        one_pass_certificate(load_record("one-pass").runs[0], window=0.2)
    with pytest.raises(ValueError, match="above 4"):
        last_layer_estimate(ramp_loss=0, margin=1, step_sizes=[5], gradient_norms=[1], m=9)
