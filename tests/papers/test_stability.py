from dataclasses import replace

import numpy as np
import pytest
import sweeps

import genbounds as gb
from genbounds.experiments import reproduce
from genbounds.experiments.record import describe, load_record
from genbounds.experiments.run import run_live, run_timed
from genbounds.experiments.spec import Study
from genbounds.papers.registry import STUDIES
from genbounds.papers.stability.readings import log_ladder
from genbounds.papers.stability.single_example import SingleExampleSpec
from genbounds.papers.stability.specs import (
    AverageStability,
    TrainingConstants,
    Twins,
    stratified_positions,
    twin_arguments,
)
from genbounds.support.files import cache_folder

SMALL = {"m": 45, "n_test": 20, "width": 6, "alpha0": 0.05}
SLOW = {"compression-wider": pytest.mark.slow}  # "compression" replays the same code


@pytest.mark.parametrize("name", [pytest.param(n, marks=SLOW.get(n, ())) for n in STUDIES])
def test_a_record_is_of_today_s_study_and_today_s_behaviour(name):
    record, study = load_record(name), STUDIES[name]
    for runs, specs in ((record.runs, study.runs), (record.tiny, study.tiny)):
        # A field that is newer than the record takes its default.
        assert [type(spec)(**run.spec) for run, spec in zip(runs, specs, strict=True)] == specs
    assert "modified" not in describe(record)
    for spec, stored in zip(study.tiny, record.tiny, strict=True):
        replayed = spec.run()
        assert replayed.keys() == stored.arrays.keys()
        for key, value in replayed.items():
            tolerance = 1e-3 if name == "experiment-3" else 1e-5  # that one trains in float32
            np.testing.assert_allclose(value, stored[key], rtol=tolerance, atol=1e-9, err_msg=key)


def test_the_blocks_summarise_one_unbroken_run():
    spec = TrainingConstants(**SMALL, epochs=2, blocks=9)
    found, draw = spec.run(), spec.draw()
    trace = draw.train_sgd(hessian_every=1)
    for name, norms in (("gradient", trace.gradient_norms), ("hessian", trace.hessian_norms)):
        np.testing.assert_allclose(found[f"{name}_max"], norms.view(9, 10).amax(1), rtol=1e-6)
        np.testing.assert_allclose(found[f"{name}_mean"], norms.view(9, 10).mean(1), rtol=1e-6)
    assert found["accuracy"][-1] == draw.test_accuracy(trace.model)
    assert sorted(draw.order[45:]) == list(range(45))


def test_a_diverging_experiment_counts_steps_from_its_start():
    spec = TrainingConstants(**SMALL | {"alpha0": 1e3}, schedule="constant", loss="squared")
    with pytest.raises(FloatingPointError, match=r"at step \d+ of 45"):
        spec.run()


def test_the_data_s_seed_and_the_run_s_seed_are_separate():
    first, reseeded, resampled = (
        SingleExampleSpec(**SMALL, **change).draw()
        for change in ({}, {"seed": 1}, {"data_seed": 1})
    )
    assert first.train.x.equal(reseeded.train.x)
    assert not first.train.x.equal(resampled.train.x)
    assert first.model[0].weight.equal(resampled.model[0].weight)
    assert not first.model[0].weight.equal(reseeded.model[0].weight)


def test_every_hidden_layer_gets_the_variant_s_activation():
    model = SingleExampleSpec(**SMALL, hidden_layers=2, variant="tanh").draw().model
    assert [type(module).__name__ for module in model] == ["Linear", "Tanh"] * 2 + ["Linear"]
    assert Twins(**SMALL, hidden_layers=2).stack_key() != Twins(**SMALL).stack_key()
    with pytest.raises(ValueError, match="cnn has one hidden layer"):
        SingleExampleSpec(hidden_layers=2, variant="cnn")


@pytest.mark.parametrize(("m", "count"), [(3, 16), (50, 4), (50, 1)])
def test_stratified_positions_give_every_step_the_same_weight(m, count):
    rng, totals = np.random.default_rng(0), np.zeros(m + 1)
    for _ in range(10_000):
        positions, weights = stratified_positions(m, count, rng)
        totals[positions] += weights / 10_000
    assert totals[0] == 0
    np.testing.assert_allclose(totals[1:], 1 / m, rtol=0.25)


def test_twins_part_at_their_position_and_obey_the_proved_rungs():
    spec = Twins(**SMALL, schedule="slow", twins=4, gate_aware=True)
    distances = gb.train_twins(**twin_arguments(spec.draw(), position=7, test_row=0)).distances
    assert distances[5] == 0 < distances[6]
    rungs = log_ladder(run_timed(spec), secant=True)
    assert rungs["true distance"] <= min(rungs["gate-aware"], rungs["trivial"])
    constant = run_timed(replace(spec, schedule="constant"))
    assert log_ladder(constant)["equation 7"] is None


@pytest.mark.slow
def test_average_stability_agrees_with_the_gap():
    spec = AverageStability(m=10, width=6, schedule="constant", alpha0=0.02, epochs=3, twins=4)
    runs = run_live(replace(spec, seed=k, data_seed=k) for k in range(40))
    differences = runs["gap"] - runs["loss_change"].mean(1)
    assert abs(differences.mean()) < 3 * differences.std() / 40**0.5 < runs["gap"].mean() / 2


def test_an_interrupted_study_resumes_with_no_run_lost(monkeypatch):
    study = Study("small", [TrainingConstants(**SMALL, seed=k) for k in range(4)], [])
    measure, ran = TrainingConstants.measure, []

    def interrupted_once(self, device, checkpoint):
        ran.append(self.seed)
        if ran == [0, 1, 2]:
            raise KeyboardInterrupt
        return measure(self, device)

    monkeypatch.setattr(TrainingConstants, "measure", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        reproduce.reproduce(study)
    assert "4 runs, 2 cached; no record" in reproduce.estimate(study)
    resumed = reproduce.reproduce(study)
    assert ran == [0, 1, 2, 2, 3]
    np.testing.assert_array_equal(resumed["test_loss"], run_live(study.runs)["test_loss"])
    assert resumed.provenance["data"] == {"mnist-5k": gb.load_dataset().fingerprint}


def test_the_cache_is_not_trusted_after_damage_or_a_change_of_source(monkeypatch):
    spec = TrainingConstants(**SMALL)
    sweeps.run_cached(spec)
    next(cache_folder().glob("*.npz")).write_bytes(b"")
    assert not sweeps.is_cached(spec)
    sweeps.run_cached(spec)
    assert sweeps.is_cached(spec)
    monkeypatch.setattr("genbounds.experiments.provenance.source_fingerprint", lambda: "edited")
    assert not sweeps.is_cached(spec)


def test_only_the_default_test_size_shrinks_to_fit_a_small_file(tmp_path):
    x = np.random.default_rng(0).random((60, 5))
    np.savez(tmp_path / "small.npz", x=x, y=np.arange(60) % 2)
    spec = Twins(dataset=str(tmp_path / "small.npz"), m=20, width=4, twins=2)
    assert len(spec.draw().test) == 12
    assert spec.run()["distance"].shape == (2,)
    with pytest.raises(ValueError, match="n_test must be between 1 and 12"):
        replace(spec, n_test=13).draw()
