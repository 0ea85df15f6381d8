from dataclasses import replace

import numpy as np
import pytest
import torch

import genbounds as gb
from genbounds.certificate import grid
from genbounds.certificate.certification import default_settings
from genbounds.certificate.learnt_prior import divide
from genbounds.certificate.posterior import count_errors
from genbounds.experiments.record import load_record
from genbounds.experiments.run import run_timed
from genbounds.inputs.data.dataset import Dataset, Split
from genbounds.papers.comparison.readings import evidence_of
from genbounds.papers.comparison.specs import Certified

SMALL = {"hidden": "32", "epochs": 3, "passes": 5}
QUICK = SMALL | {"repeats": "independent"}
POINTS = torch.randn(40, 3, generator=torch.Generator().manual_seed(0))
CLEAN, FLIP = (POINTS[:, 0] > 0).long(), 0.15


def noisy_points(n, seed):
    """Forty equally likely points, whose labels flip with a known chance."""
    rng = np.random.default_rng(seed)
    rows, flipped = rng.integers(40, size=n), torch.from_numpy(rng.random(n) < FLIP)
    split = Split(POINTS[rows], CLEAN[rows] ^ flipped)
    return Dataset(split, split[:10], classes=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "settings"),
    [("data-free", {"epochs": 10, "step_size": 0.1}), ("learnt", {"prior_epochs": 20})],
)
def test_the_certificate_covers_a_known_risk_and_the_training_error_does_not(prior, settings):
    found, risks = [], []
    for seed in range(12):
        found.append(gb.certify(noisy_points(2000, seed), prior, **QUICK | settings))
        x, y = POINTS.repeat(100, 1), CLEAN.repeat(100)
        on_clean = count_errors(found[-1].posterior, x, y, passes=10, seed=seed) / 40_000
        risks.append(FLIP + (1 - 2 * FLIP) * on_clean)  # to within 0.002
    assert all(risk < float(each) < 0.5 for risk, each in zip(risks, found, strict=True))
    sampled = [each.as_dict()["sampled_error"] for each in found]
    assert sum(np.less(sampled, risks)) >= 3


@pytest.mark.slow
@pytest.mark.parametrize("prior", grid.GRID)
def test_random_labels_are_not_certified_below_chance(prior):
    spec = Certified(prior=prior, random_labels=True, prior_epochs=5, step_size=0.3, **SMALL)
    assert float(evidence_of(run_timed(spec)).bound) >= 0.9


def test_the_recorded_certificates_exceed_their_test_errors():
    for run in load_record("certificates"):
        floor = 0.9 if run.spec["random_labels"] else run["test_error"]
        assert float(evidence_of(run).bound) >= floor


def test_the_recorded_settings_are_the_command_s():
    for run in load_record("certificates").runs[:3]:
        data = replace(gb.load_dataset("mnist-5k"), name=run.spec["dataset"])
        assert default_settings(data, run.spec["prior"]).items() <= run.spec.items()


def test_the_shares_of_all_priors_add_up():
    shares = [
        grid.prior_failure(prior, scales) * grid.count_recipes(prior) * 64**scales
        for prior, scales in (("learnt", 1), ("data-free", 22))
    ]
    assert sum(shares) + grid.MONTE_CARLO_FAILURE == pytest.approx(0.035)
    assert (grid.count_recipes("data-free"), grid.count_recipes("learnt")) == (880, 14_400)


@pytest.mark.parametrize("prior", grid.GRID)
def test_the_prior_never_sees_the_bound_s_examples(prior):
    data = noisy_points(100, 0)
    first = gb.certify(data, prior, **QUICK)
    recipe = grid.PriorSettings(
        **{k: v for k, v in first.settings.items() if k in grid.PriorSettings.__annotations__}
    )
    rows = divide(Split(data.train.x, torch.arange(100)), recipe)[1].y
    changed = Split(data.train.x.clone(), data.train.y.clone())
    changed.x[rows], changed.y[rows] = 5 - 3 * changed.x[rows], 1 - changed.y[rows]
    second = gb.certify(replace(data, train=changed), prior, **QUICK)
    assert len(rows) == first.evidence.n
    assert first.evidence != second.evidence
    one, other = first.posterior.prior, second.posterior.prior
    assert one.offset.equal(other.offset)
    assert one.gain.equal(other.gain)
    for a, b in zip(one.layers, other.layers, strict=True):
        assert a.centre.equal(b.centre)
        assert a.spread == b.spread


def test_the_test_split_and_the_global_generator_play_no_part():
    data, state = noisy_points(100, 0), torch.get_rng_state()
    with torch.no_grad():
        first = gb.certify(data, **QUICK)
    second = gb.certify(replace(data, test=data.test[:0]), **QUICK)
    assert first.evidence == second.evidence
    assert second.test_error is None
    assert torch.get_rng_state().equal(state)
    assert first.sample(1)(POINTS).equal(second.sample(1)(POINTS))
    assert not first.sample(1)(POINTS).equal(first.sample(2)(POINTS))


@pytest.mark.parametrize(
    ("prior", "settings", "message"),
    [
        ("learned", {}, "prior must be one of"),
        ("learnt", {"hidden": 33}, "union bound covers only"),
        ("learnt", {"seed": 10}, "seed must be one of"),
        ("learnt", {"basis": "cosines"}, "'basis' is no setting"),
        ("learnt", {"warp": 0.05}, "for square images"),
        ("data-free", {"basis": "cosines"}, "for square images"),
        ("data-free", {"epochs": 0}, "epochs must be a whole number"),
        ("data-free", {"step_size": float("nan")}, "step_size must be positive"),
    ],
)
def test_bad_settings_are_named(prior, settings, message):
    with pytest.raises(ValueError, match=message):
        gb.certify(noisy_points(30, 0), prior, repeats="independent", **settings)


@pytest.mark.parametrize(("prior", "scales"), [("learnt", 1), ("data-free", 12)])
def test_a_declared_prior_pays_for_its_scales_alone_and_need_not_be_in_the_grid(prior, scales):
    data = noisy_points(200, 0)
    found = gb.certify(data, prior, declared=True, **QUICK | {"hidden": "7", "seed": 42})
    assert found.evidence.delta == 0.025 / 64**scales
    assert "were fixed before these examples were seen" in found.notes[-1]
    with pytest.raises(ValueError, match="hidden must list widths"):
        gb.certify(data, prior, declared=True, hidden="0")
