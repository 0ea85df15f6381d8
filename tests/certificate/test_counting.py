"""A copy is no evidence, and a group is one example."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import genbounds as gb
from genbounds.certificate.counting import independent_rows
from genbounds.inputs.data.dataset import Split
from genbounds.inputs.data.tally import Tally
from genbounds.theory.compression import compression_bound

QUICK = {"effort": 3, "growth": 0.5, "batch_size": 16, "step_size": 0.03}
compress = partial(gb.certify_by_compression, gb.mlp([10, 32, 2]), **QUICK)
pac_bayes = partial(gb.certify, hidden="32", epochs=3, passes=2)


def patients(jitter):
    """Thirty patients with ten rows each. A patient's label is a coin flip."""
    rng = np.random.default_rng(0)
    ids = rng.permutation(300) % 30
    x = rng.normal(size=(30, 10))[ids] + jitter * rng.normal(size=(300, 10))
    return x.astype("float32"), rng.integers(2, size=30)[ids], ids


def split_of(groups):
    rows = [(name, row) for name, group in enumerate(groups) for row in group]
    ids, x = torch.tensor(rows).T
    return Split(x[:, None].float(), torch.zeros_like(x), {"id": ids}, "id")


def count_slowly(groups, picked, wrong, repeats):
    kinds = set(map(frozenset, groups))
    missed = [frozenset(group) for group in groups if wrong & set(group)]
    only_picked = [kind for kind in kinds if picked & kind and not wrong & kind]
    k = len(set(missed) if repeats == "copies" else missed) + len(only_picked)
    idle = [kind for kind in kinds if not (picked | wrong) & kind]
    evidence = [kind for kind in idle if kind.difference(*(kinds - {kind}))]
    return k, len(groups) if repeats == "independent" else k + len(evidence)


ROW = st.integers(0, 7)


@given(
    st.lists(st.lists(ROW, min_size=1, max_size=3), min_size=1, max_size=10),
    st.sets(ROW),
    st.sets(ROW),
    st.sampled_from([None, "independent", "copies"]),
)
def test_the_tally_agrees_with_a_count_by_sets(groups, picked, wrong, repeats):
    train = split_of(groups)
    tally = Tally(replace(train, repeats=repeats))
    values = train.x[tally.distinct, 0]
    places = (torch.isin(values, torch.tensor([*s])).nonzero()[:, 0] for s in (picked, wrong))
    assert tally.count(*places) == count_slowly(groups, picked, wrong, repeats)


@given(st.integers(0, 300), st.integers(1, 300), st.sampled_from([0.5, 0.035, 1e-12]))
def test_the_bound_rises_with_k_and_falls_with_the_rest(k, r, delta):
    def bound(k, r):
        return float(compression_bound(k=k, m=k + r, delta=delta))

    assert bound(k, r + 1) <= bound(k, r) <= bound(k + 1, r)


def test_copied_rows_change_nothing_but_the_count_of_mistakes():
    x, y, ids = patients(jitter=0)
    found, once = compress((x, y)), np.unique(ids, return_index=True)[1]
    assert (float(found) > 0.5, found.repeats) == (True, 270)
    assert "--repeats independent" in found.notes[-1]
    alone = compress((x[once], y[once]), rounds=found.rounds)
    assert alone.model[0].weight.equal(found.model[0].weight)
    wrong = (found.model(torch.from_numpy(x)).argmax(1).numpy() != y).nonzero()[0]
    assert set(wrong) <= set(found.compression.tolist())
    assert found.k == len(found.compression)
    assert float(compress((x, y), repeats="copies", rounds=found.rounds)) == float(alone)
    assert float(compress((x, y), repeats="independent")) < 0.5  # the user's word, here false


def test_honest_repeats_keep_their_weight():
    """One input has 40% of the mass, and a coin for its label. The others are easy."""
    rng = np.random.default_rng(0)
    x = rng.choice([-1.0, 1.0], (600, 10)) * (rng.random((600, 1)) > 0.4)
    y = np.where(x[:, 0] == 0, rng.integers(2, size=600), x[:, 0] > 0)
    default, told = (float(compress((x, y), repeats=word)) for word in (None, "independent"))
    assert 0.2 < told < default < 0.5


@pytest.mark.parametrize("prior", ["learnt", "data-free"])
def test_pac_bayes_asks_what_the_repeats_are(prior):
    x, y, _ = patients(jitter=0)
    with pytest.raises(ValueError, match=r"270 of the 300 training rows repeat.*--repeats"):
        pac_bayes((x, y), prior)
    found = pac_bayes((x, y), prior, repeats="copies")
    assert (found.evidence.n, float(found) > 0.5) == (12 if prior == "learnt" else 30, True)


def test_a_group_is_one_example():
    x, y, ids = patients(jitter=0.02)
    assert float(compress((x, y))) < 0.5  # nothing shows that the rows belong together
    found = compress((x, y), group=ids)
    assert (found.n, found.k) == (30, len(set(ids[found.compression])))
    assert float(found) > 0.5
    assert "any row of a new group" in " ".join(str(found).split())
    drawn = pac_bayes((x, y), "data-free", group=ids)
    assert (drawn.evidence.n, float(drawn) > 0.5) == (30, True)


def test_the_row_of_a_group_is_drawn_evenly():
    train = split_of([[0, 1, 2], [3]])
    drawn = [int(independent_rows(train, seed).x[0]) for seed in range(150)]
    assert min(np.bincount(drawn)) > 35


def test_copies_within_a_group_do_not_weight_its_row():
    train = split_of([[0, 1, *[2] * 20], [3]])
    with pytest.raises(ValueError, match="repeat another"):
        independent_rows(train)
    drawn = [int(independent_rows(replace(train, repeats="copies"), s).x[0]) for s in range(150)]
    assert min(np.bincount(drawn)) > 35


def write(path, x, y, ids=None):
    lines = [",".join([*(f"f{k}" for k in range(10)), "label"])]
    lines += [",".join(map(str, [*row, label])) for row, label in zip(x, y, strict=True)]
    if ids is not None:
        names = ["patient_id", *(f"P{k}" for k in ids)]
        lines = [f"{name},{line}" for name, line in zip(names, lines, strict=True)]
    path.write_text("\n".join(lines))


@pytest.mark.parametrize("method", ["compression --set rounds=20", "pac-bayes --set hidden=32"])
def test_an_id_that_repeats_must_be_declared(genbounds, tmp_path, method):
    write(tmp_path / "t.csv", *patients(jitter=0.02))
    line = f"certify --data t.csv --json --method {method}"
    for option in ("", "--ignore patient_id"):
        code, _, err = genbounds(f"{line} {option}")
        assert (code, "--group patient_id" in err) == (2, True)
    grouped = json.loads(genbounds(f"{line} --group patient_id")[1])
    assert (grouped["n"] <= 30, grouped["certificate"] > 0.5) == (True, True)
    assert json.loads(genbounds(f"{line} --repeats independent")[1])["n"] > 30


def test_a_held_out_fifth_loses_no_original(tmp_path):
    x, y, _ = patients(jitter=0.02)
    write(tmp_path / "t.csv", np.r_[x[:50], x[:2]], np.r_[y[:50], y[:2]])
    data = gb.load_dataset(tmp_path / "t.csv")
    for found in (compress(data, rounds=1), compress(data.train, data.test, rounds=1)):
        assert (found.n >= 50, found.test_error) == (True, None)
    with pytest.raises(ValueError, match="may have lost originals"):
        compress(data.train, rounds=1)
    assert compress(data.train, rounds=1, repeats="independent").n == len(data.train)


@pytest.mark.parametrize(
    "run", [partial(compress, rounds=1), partial(pac_bayes, prior="data-free")]
)
def test_patients_who_are_in_both_splits_give_no_number(tmp_path, run):
    write(tmp_path / "t.csv", *patients(jitter=0.02))
    rows = gb.read_examples(tmp_path / "t.csv").train
    with pytest.raises(ValueError, match="must be of other groups"):
        run(rows[:240], test=rows[240:], group="patient_id")
    with pytest.raises(ValueError, match="must be of other groups"):
        run(rows[:240], test=rows[240:], group=rows.ids["patient_id"][:240])
    once = rows[torch.from_numpy(np.unique(rows.ids["patient_id"], return_index=True)[1])]
    found = run(once, test=rows[240:])
    assert (found.test_error, "'patient_id'" in " ".join(found.notes)) == (None, True)
    assert run(once[:20], test=once[20:]).test_error is not None
