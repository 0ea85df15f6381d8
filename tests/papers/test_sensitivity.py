from dataclasses import replace

import numpy as np
import pytest
import sweeps
import torch

from genbounds.experiments.record import Result
from genbounds.experiments.run import run_timed
from genbounds.inputs.data.dataset import Dataset, Split
from genbounds.papers.claim import Finding, Verdict, judge_experiment
from genbounds.papers.registry import find_study
from genbounds.papers.sensitivity import minibatch
from genbounds.papers.sensitivity.claims.experiments import over_seeds, over_thresholds
from genbounds.papers.sensitivity.claims.term_5 import check_curvature
from genbounds.papers.sensitivity.minibatch import Minibatch
from genbounds.papers.sensitivity.readings import (
    bend,
    by_layer,
    flattening_step,
    frozen,
    sensitivity_gap,
    term,
)
from genbounds.support.files import cache_folder
from genbounds.train import minibatch as training

SMALL = Minibatch(hidden="6", iterations=8, batch_size=16, share=0.01, momentum=0.5)


def test_a_colour_data_set_is_standardised_by_channel_and_left_as_it_was(monkeypatch):
    x = torch.rand(60, 3, 4, generator=torch.Generator().manual_seed(0))
    x = (x * torch.tensor([[1.0], [0.2], [0.0]])).flatten(1)
    whole = Split(x.clone(), torch.arange(60) % 10, shape=(3, 2, 2))
    data = Dataset(whole[:40], whole[40:], classes=10, name="cifar10")
    monkeypatch.setattr(minibatch, "shared_dataset", lambda name: data)
    spec = find_study("mlp-experiment-1", {"dataset": "cifar10", "iterations": "2"}).runs[0]
    spread, mean = torch.std_mean(spec.examples()[0].x.view(40, 3, 4), dim=(0, 2))
    torch.testing.assert_close(spread, torch.tensor([1.0, 1.0, 0.0]))
    torch.testing.assert_close(mean, torch.zeros(3))
    assert replace(spec, random_labels=True).run()["test_steps"].tolist() == [0, 1, 2]
    assert whole.x.equal(x)
    assert whole.y.equal(torch.arange(60) % 10)


@pytest.mark.parametrize("damaged", [False, True])
def test_a_study_resumes_inside_a_run(damaged, monkeypatch):
    expected, update, taken = SMALL.run(), training._update, []

    def interrupted_once(*arguments):
        taken.append(arguments[0])
        if taken == list(range(6)):
            raise KeyboardInterrupt
        return update(*arguments)

    monkeypatch.setattr("genbounds.train.resume.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(training, "_update", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        sweeps.run_cached(SMALL)
    (checkpoint,) = cache_folder().glob("*.safetensors")
    if damaged:
        checkpoint.write_bytes(b"")
    np.testing.assert_equal(sweeps.run_cached(SMALL).arrays, expected)
    assert taken[6:] == list(range(0 if damaged else 5, 8))
    assert not checkpoint.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden": "512,256"}, "hidden must list widths"),
        ({"share": 1.5}, "share must be"),
        ({"optimiser": "spectral-ratio"}, "takes no momentum"),
    ],
)
def test_a_bad_setting_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        replace(SMALL, **change)


def test_the_data_s_seed_draws_the_sample_and_the_run_s_seed_does_not():
    first, same, other = (
        replace(SMALL, **change).examples()[0] for change in ({}, {"seed": 1}, {"data_seed": 1})
    )
    assert first.y.equal(same.y)
    assert not first.y.equal(other.y)


def test_m_gives_exactly_that_many_examples():
    available = len(minibatch.shared_dataset("mnist-5k").train)
    sizes = np.arange(1, available + 1)
    shares = np.array([minibatch.share_of("mnist-5k", m) for m in sizes])
    assert (np.ceil(shares * available) == sizes).all()
    assert minibatch.share_of("mnist-5k", available + 1) == 1


def test_robustness_names_each_stretch_of_thresholds_and_counts_the_seeds():
    def check(threshold):
        return Finding(judge_experiment(2 <= threshold <= 3), "")

    assert over_thresholds(check, threshold=[1, 2, 3, 4, 5]) == (
        "not-reproduced at 1; then reproduced at 2 to 3; then not-reproduced at 4 to 5"
    )
    assert "2 of the 3 seeds" in over_seeds(check(2), map(check, [1, 2, 3]))


def test_the_threshold_decides_which_runs_must_bend_more():
    def run(layers, rise):
        curve = still([3.0] * layers)  # two layers are straight, and more layers bend more
        return replace(curve, arrays=curve.arrays | {"test_loss": np.array([0, rise])})

    runs = [run(3, 0.0), run(2, 0.1), run(4, 1.0)]
    assert [check_curvature(runs, threshold=t).verdict for t in (0.05, 0.5, 2)] == [
        Verdict.NOT_REPRODUCED,
        Verdict.REPRODUCED,
        Verdict.INCONCLUSIVE,
    ]


def still(sizes):
    steps = np.arange(301)
    norms = {"norms_spectral": np.ones(301 * len(sizes)), "norms_frobenius": np.tile(sizes, 301)}
    return Result({}, {"norms_steps": steps, **norms})


def test_the_landmarks_match_their_closed_forms():
    assert bend(still([3.0, 3.0])) < 1e-12  # the square root of (1 + K / 3)^2
    assert bend(still([3.0] * 4)) == pytest.approx(2500 / (101**2 - 1))
    k = np.arange(301)
    slopes = (34 + 2 * k) / (2 * np.sqrt(120 * (30 + k) * (4 + k)))
    expected = np.argmax(slopes - slopes[-1] <= 0.1 * (slopes[0] - slopes[-1]))
    assert abs(flattening_step(still([30.0, 4.0])) - expected) <= 3


def test_the_report_s_gap_and_the_frozen_control_read_the_stored_run():
    run = run_timed(SMALL)
    differences = abs(run["test_loss"][:8] - run["batch_loss"])
    assert sensitivity_gap(run).at(4) == pytest.approx(differences[2:7].mean())
    assert term(frozen(run), 4).values == pytest.approx(by_layer(run, "norms_spectral")[0].prod())
    assert np.ptp(term(run, 4).values) > 0
