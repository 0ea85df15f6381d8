"""A copy, a second row of one patient and a validation split never count as evidence."""

import numpy as np
import pytest
import torch

import genbounds as gb
from genbounds.report.bounds_table import CAPACITY
from genbounds.theory import Kind
from genbounds.theory.pac_bayes import clopper_pearson

X = torch.randn(120, 6, generator=torch.Generator().manual_seed(0))
MODEL = gb.mlp([6, 4, 2])
Y = MODEL(X).argmax(1) ^ (torch.arange(120) % 10 == 0)  # every tenth is wrong
TRAIN, TEST = list(range(60)), list(range(60, 120))


def bounds(train, test, **options):
    splits = [(X[rows], Y[rows]) for rows in (train, test)]
    return gb.measure_model(MODEL, *splits, hessian_examples=0, **options).bounds


def expected(errors, n):
    return clopper_pearson(errors=errors, n=n, delta=0.05)


@pytest.mark.parametrize(
    ("repeats", "errors", "n"), [(None, 18, 72), ("copies", 6, 60), ("independent", 18, 180)]
)
def test_repeated_test_rows_count_only_as_the_user_says(repeats, errors, n):
    assert bounds(TRAIN * 3, TEST * 3, repeats=repeats)[0].bound == expected(errors, n)


@pytest.mark.parametrize("repeats", [None, "copies"])
def test_one_row_in_both_splits_withholds_every_certificate(repeats):
    rows = bounds([*TRAIN, TEST[0]], TEST, repeats=repeats)
    assert {row.kind for row in rows} == {Kind.NOT_APPLICABLE}
    assert "--repeats" in rows[0].note
    assert bounds([*TRAIN, TEST[0]], TEST, repeats="independent")[0].bound == expected(6, 60)


@pytest.mark.parametrize("repeats", [None, "independent"])
def test_rounded_training_rows_are_no_test_rows(repeats):
    splits = (X, Y), (X.round(decimals=3), Y)
    (row, *_) = gb.measure_model(MODEL, *splits, hessian_examples=0, repeats=repeats).bounds
    assert (row.kind, "rounding" in row.note) == (Kind.NOT_APPLICABLE, True)


def test_copied_training_rows_count_once_or_give_no_bound():
    def capacity(*rows, **options):
        return [row for row in bounds(*rows, **options) if row.name in CAPACITY]

    copied = TRAIN + TRAIN[:20] * 5
    assert all(row.bound is None and "--repeats" in row.note for row in capacity(copied, TEST))
    assert capacity(copied, TEST, repeats="copies") == capacity(TRAIN, TEST)
    assert bounds(copied, TEST)[0].bound == expected(6, 60)


def test_groups_are_the_draws():
    ids = np.arange(120) // 3
    first, *others = bounds(TRAIN, TEST, group=(ids[:60], ids[60:]))
    assert first.bound == expected(6, 20)
    assert all(row.bound is None and "groups" in row.note for row in others)
    renamed = np.r_[ids[60:], ids[60:] + 99]  # copied groups under other ids
    assert bounds(TRAIN, TEST * 2, group=(ids[:60], renamed))[0].bound == expected(12, 26)
    in_part = np.r_[ids[60:], 99, 99]  # and a copy of only some of a group's rows
    assert bounds(TRAIN, TEST + TEST[3:5], group=(ids[:60], in_part))[0].bound == expected(6, 20)
    for group in [(ids[:60], ids[60:] - 1), ids[:60]]:
        assert bounds(TRAIN, TEST, group=group)[0].kind is Kind.NOT_APPLICABLE


def read(folder, column, ids, second="test.csv", **options):
    for name, rows in {"train.csv": TRAIN, second: TEST}.items():
        lines = (",".join(map(str, [ids[k], *X[k].tolist(), int(Y[k])])) for k in rows)
        (folder / name).write_text("\n".join([f"{column},a,b,c,d,e,f,label", *lines]))
    return gb.read_examples(folder, **options)


def hold_out(examples, **options):
    return gb.measure_model(MODEL, examples, hessian_examples=0, **options).bounds[0]


def test_a_table_s_ids(tmp_path):
    visits, counted = np.arange(120) // 3, np.arange(120) % 60
    with pytest.raises(ValueError, match="--group"):
        hold_out(read(tmp_path, "patient_id", visits))
    assert hold_out(read(tmp_path, "ward", visits, group="ward")).bound == expected(6, 20)
    assert "patient_id" in hold_out(read(tmp_path, "patient_id", counted)).missing
    assert hold_out(read(tmp_path, "id", counted)).bound == expected(6, 60)


def test_a_validation_split_certifies_nothing(tmp_path):
    row = hold_out(read(tmp_path, "id", range(120), "val.csv"))
    assert (row.kind, "validation" in row.note) == (Kind.NOT_APPLICABLE, True)
    named = gb.read_examples(tmp_path / "train.csv", tmp_path / "val.csv")
    assert hold_out(named).bound == expected(6, 60)
