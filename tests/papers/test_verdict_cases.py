"""The cases and readings behind the verdicts on the main theorem and the experiments."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import genbounds as gb
from genbounds.core.losses import label_margins
from genbounds.core.perceptron import with_weights
from genbounds.experiments.record import Record, Result
from genbounds.experiments.run import run_timed
from genbounds.papers.stability.claims.main_theorem import FIRST_STEP, Chatter, neuron_gradient
from genbounds.papers.stability.readings import error_bound, log_slopes, stability_bound
from genbounds.papers.stability.two_digits import EveryTestSet, TwoDigits
from genbounds.papers.stability.zeroed_start import ZeroedStart

SMALL = {"m": 60, "n_test": 40, "width": 6, "twins": 2}


def test_the_chatter_matches_the_library_s_twins():
    run = Chatter.run(40)
    x, y, secants = torch.from_numpy(run.x)[:, None], torch.zeros(40), []
    for index in range(39):
        trace = gb.train_twins(
            with_weights([[0.05]], [[1.0]]),
            x,
            y,
            index=index,
            replacement=(-x[index], 0.0),
            order=range(index + 2),  # far enough for the secant, and for the last twin, all 40
            step_sizes=run.steps[: index + 2],
            loss=lambda outputs, y: outputs[:, 0].sigmoid(),
        )
        secants.append(trace.secants[index + 1].item())
    assert run.secants() == pytest.approx(secants, rel=1e-6)
    assert run.weights[-1] == pytest.approx([p.item() for p in trace.model.parameters()])


@pytest.mark.parametrize("start", [(0.05, 0.99), (-0.05, 1.0), (1e-3, 0.995)])
def test_the_proof_s_order_crosses_the_kink_late_with_the_stated_secant(start):
    m, w, late = 1000, np.array(start), []
    steps = gb.theory.step_sizes("slow", alpha0=FIRST_STEP, m=m)
    for t, step in enumerate(steps[: m // 3], start=1):
        x = np.sign(w[0])
        gradient = neuron_gradient(w, x)
        before, w = w, w - step * gradient
        assert 0.24 <= abs(gradient[0]) <= 0.25
        if t > m / 6 and w[0] * x < 0:
            late.append(np.linalg.norm(gradient - neuron_gradient(w, x)) / math.dist(before, w))
    assert min(late) >= Chatter.run(m).proved_secant


def test_the_first_test_set_is_the_one_of_the_paper_s_protocol():
    settings = {"m": 16, "initialisations": 2, "samples": 1, "width": 4, "epochs": 2}
    one, every = TwoDigits(**settings).run(), EveryTestSet(**settings).run()
    sets = every["set_lipschitz"].reshape(2, -1)
    assert sets.shape[1] == every["test_examples"] // 50 > 1
    assert sets[:, 0] == pytest.approx(one["test_lipschitz"], rel=1e-5)
    assert np.all(sets.max(1) <= every["test_lipschitz"])


def test_slopes_keep_networks_and_test_sets_apart():
    powers = np.array([[1.0, 2, 3], [-1, 0, 0.5]])
    runs = [Result({"m": m, "initialisations": 2}, {"a": (m**powers).ravel()}) for m in (2, 5, 9)]
    assert log_slopes(Record("powers", runs, [], {}), "a") == pytest.approx(powers)


def test_centring_uses_no_example_of_the_sample(tmp_path):
    x, y = np.random.default_rng(0).random((100, 5), dtype=np.float32), np.arange(100) % 2

    def sample(name, centred):
        np.savez(tmp_path / name, x_train=x, y_train=y, x_test=x[:9] / 2, y_test=y[:9])
        return ZeroedStart(dataset=str(tmp_path / name), m=60, centred=centred).sample()[0].x

    before, first = sample("a.npz", True), sample("a.npz", False)[0].numpy()
    x[np.abs(x - first).sum(1).argmin()] = 0.5
    after = sample("b.npz", True)
    assert not after[0].equal(before[0])
    assert after[1:].equal(before[1:])
    assert after.norm(dim=1).std() < 1e-6
    with pytest.raises(ValueError, match="m must be at most 99"):
        ZeroedStart(dataset=str(tmp_path / "a.npz"), m=100).sample()


def test_a_balanced_sample_has_equal_classes():
    for part in ZeroedStart(**SMALL).sample():
        assert part.y.bincount().tolist() == [len(part) // 10] * 10
    assert len(ZeroedStart(**SMALL, balanced=False).sample()[0].y.bincount().unique()) > 1


def test_tiny_steps_from_zero_scale_the_margins_and_beta_but_not_the_error_s_bound():
    spec = ZeroedStart(**SMALL, alpha0=1e-7)
    small, tenfold = run_timed(spec), run_timed(replace(spec, alpha0=1e-6))
    assert small["accuracy"] == tenfold["accuracy"]
    assert tenfold["margins"] == pytest.approx(10 * small["margins"], rel=1e-2)
    betas = [float(stability_bound(run, "telescoped")) for run in (small, tenfold)]
    assert betas[1] == pytest.approx(10 * betas[0], rel=1e-2)
    assert float(error_bound(small)) == pytest.approx(float(error_bound(tenfold)), rel=1e-2)


def test_the_error_s_bound_on_known_margins():
    run = run_timed(ZeroedStart(**SMALL))
    run.arrays.update(margins=np.array([-1.0, 1, 2, 2]), margin_lipschitz=np.array(0.0))
    assert float(error_bound(run)) == pytest.approx(1 / 4 + math.sqrt(math.log(20) / 120))
    outputs = torch.tensor([[3.0, 1, 2], [0, 5, 1]])
    assert label_margins(outputs, torch.tensor([0, 2])).tolist() == [1, -4]
