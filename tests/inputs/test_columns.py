"""Columns of ids and of categories, in files and in frames alike."""

import hashlib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import genbounds as gb
from genbounds.inputs.data.columns import category_codes
from genbounds.inputs.data.intake import as_examples
from genbounds.inputs.data.repeats import groups_of, hold_out_fifth

ROWS = np.arange(60)
X, Y = pd.DataFrame({"a": ROWS / 8, "b": ROWS % 7 - 0.5}), ROWS % 2
PATIENTS = 100 + ROWS // 3
PEOPLE = X.assign(job=np.array(["clerk", "?", "farm hand"])[ROWS % 3], c=ROWS % 5).assign(
    sex=np.array(["Male", "Female"])[ROWS // 2 % 2]
)


@pytest.fixture
def save(tmp_path):
    def write(frame, name="data.csv", **options):
        frame.assign(label=Y).to_csv(tmp_path / name, **{"index": False} | options)
        return tmp_path / name

    return write


@pytest.mark.parametrize("ids", [PATIENTS, PATIENTS * 1.0, [f"P-{k}" for k in PATIENTS]])
@pytest.mark.parametrize(
    "name", ["id", "patient_id", "userId", "Patient ID", "subject", "UUID", "patientid", "id_user"]
)
def test_an_id_is_no_input_and_must_be_declared_if_it_repeats(save, name, ids):
    frame = X.assign(**{name: ids})
    found = [gb.read_examples(save(frame), ignore=ignore) for ignore in (None, name)]
    for train in (each.train for each in (*found, as_examples((frame, Y)))):
        assert train.x.tolist() == X.to_numpy().tolist()
        assert train.ids[name].equal(found[0].train.ids[name])
        assert groups_of(replace(train, repeats="independent")) is None
        for repeats in (None, "copies"):
            with pytest.raises(ValueError, match=f"{name}.*--group.*--repeats independent"):
                groups_of(replace(train, repeats=repeats))


@pytest.mark.parametrize("name", ["width", "acid", "humid", "valid", "uv_index", "has_id", "no"])
def test_a_name_that_only_resembles_an_ids_is_an_input(save, name):
    frame = X.assign(**{name: PATIENTS})
    for found in (gb.read_examples(save(frame)), as_examples((frame, Y))):
        assert (found.shape, found.train.ids) == ((3,), {})


def test_fractions_truth_values_and_kept_columns_are_inputs(save):
    assert gb.read_examples(save(X.assign(patient=Y))).shape == (3,)
    assert gb.read_examples(save(X.assign(ID=ROWS / 4))).shape == (3,)
    train = gb.read_examples(save(X.assign(id=ROWS)), keep="id").train
    assert (train.x[:, 2].tolist(), list(train.ids)) == (ROWS.tolist(), ["id"])


def test_an_exported_index_is_an_id(save):
    path = save(X.set_axis(PATIENTS), index=True)
    assert as_examples((pd.read_csv(path).drop(columns="label"), Y)).shape == (2,)
    with pytest.raises(ValueError, match="--group 'column 1'"):
        groups_of(gb.read_examples(path).train)
    assert len(groups_of(gb.read_examples(path, group="column 1").train).unique()) == 20


def test_a_group_may_be_given_in_any_form(save):
    frame = X.assign(ward=PATIENTS)
    path = save(frame)
    expected = groups_of(gb.read_examples(path, group="Ward").train)
    assert len(expected.unique()) == 20
    forms = [(f"{path}?group=ward", None), (path, "ward"), ((frame, Y), "ward")]
    forms += [((frame.set_index("ward"), Y), "ward"), (save(X, "plain.csv"), PATIENTS)]
    forms += [((X, Y), ids) for ids in (list(PATIENTS), frame["ward"], torch.tensor(PATIENTS))]
    for train, group in forms:
        found = as_examples(train, group=group)
        assert found.shape == (2,)
        assert groups_of(found.train).equal(expected)
    faults = {"no column": "bed", "59 ids": PATIENTS[1:], "row 0 .* missing": [None, *ROWS[1:]]}
    for message, group in (faults | {"index": frame["ward"][::-1]}).items():
        with pytest.raises(ValueError, match=message):
            as_examples((X, Y), group=group)
    with pytest.raises(ValueError, match="line 2, column 'ward' has a missing value"):
        gb.read_examples(save(X.assign(ward=[None, *ROWS[1:]])), group="ward")


def test_another_id_may_repeat_only_within_a_draw(save):
    path = save(X.assign(patient_id=ROWS // 6, visit_id=ROWS // 2))
    assert len(groups_of(gb.read_examples(path, group="patient_id").train).unique()) == 10
    with pytest.raises(ValueError, match="'patient_id' repeat across"):
        groups_of(gb.read_examples(path, group="visit_id").train)
    copied = as_examples((X.assign(id=ROWS), Y)).train[torch.arange(90) % 60]
    assert groups_of(replace(copied, repeats="copies")) is None


def test_the_fifth_takes_whole_groups_and_their_ids(save):
    path = save(X.assign(patient=PATIENTS))
    whole, data = gb.read_examples(path).train, gb.load_dataset(f"{path}?group=patient")
    assert (len(data.train), len(data.test), data.train.cut_from_repeats) == (48, 12, False)
    assert not np.isin(groups_of(data.test), groups_of(data.train)).any()
    for split in (data.train, data.test.with_random_labels(np.random.default_rng(0), 2)):
        assert groups_of(split).equal(whole.ids["patient"][(split.x[:, 0] * 8).long()])
    assert hold_out_fifth(replace(whole, ids={})[torch.arange(61) % 60])[0][:3].cut_from_repeats


def test_no_fifth_is_cut_through_an_id_that_is_not_declared(save):
    path = save(X.assign(patient=PATIENTS))
    with pytest.raises(ValueError, match=r"'patient' repeat.*--group patient.*\?group=COLUMN"):
        gb.load_dataset(path)
    assert len(gb.load_dataset(f"{path}?repeats=independent").test) == 12
    assert len(gb.load_dataset(save(X.assign(patient=100 + ROWS))).test) == 12


def test_a_rows_code_owes_nothing_to_the_other_rows(save):
    x = gb.read_examples(save(PEOPLE), categories=True).train.x
    assert x[:, [0, 1, 34]].tolist() == PEOPLE[["a", "b", "c"]].to_numpy().tolist()
    assert [len(code.unique(dim=0)) for code in (x[:, 2:34], x[:, 35:])] == [3, 2]
    np.testing.assert_allclose(x[:, 35:].norm(dim=1), 1, rtol=1e-6)
    few = as_examples((PEOPLE[::-3], Y[::-3]), (PEOPLE.iloc[:, ::-1], Y), categories=True)
    assert few.train.x.equal(x.flip(0)[::3])
    assert few.test.x.equal(x)
    with pytest.raises(ValueError, match=r"column 'job' holds 'clerk'.*--categories"):
        gb.read_examples(save(PEOPLE))


def test_the_codes_stay_as_saved_networks_know_them():
    digest = hashlib.sha256(b"maritalstatus\0Divorced").digest()
    signs = [1 if bit == "1" else -1 for bit in f"{int.from_bytes(digest[:4]):032b}"]
    assert np.sign(category_codes(["Marital-Status"], 0, ["Divorced"])).tolist() == [signs]


@pytest.mark.parametrize("header", [True, False])
def test_the_census_files_are_read_as_they_are_published(tmp_path, header):
    frame = PEOPLE.assign(income=np.array(["<=50K", ">50K"])[Y])
    rows = frame.to_csv(index=False, header=False).replace(",", ", ")
    (tmp_path / "a.data").write_text(", ".join(frame) + "\n" + rows if header else rows + "\n")
    (tmp_path / "a.test").write_text("|1x3 Cross validator\n" + rows.replace("\n", ".\n"))
    found = gb.read_examples(*sorted(tmp_path.glob("a.*")), label="last", categories=True)
    assert (found.shape, found.class_names) == ((67,), ("<=50K", ">50K"))
    assert found.test.x.equal(found.train.x)
    assert found.test.y.tolist() == found.train.y.tolist() == Y.tolist()


def test_a_table_may_hold_words_alone(tmp_path):
    frame, path = PEOPLE[["job", "sex"]].assign(kind=np.array(["e", "p"])[Y]), tmp_path / "a.csv"
    for header, label in ((True, "kind"), (False, "last")):
        frame.to_csv(path, index=False, header=header)
        assert gb.read_examples(path, label=label, categories=True).train.x.shape == (60, 64)
    frame.to_csv(path, index=False)
    with pytest.raises(ValueError, match="may be a header"):
        gb.read_examples(path, label="last", categories=True)


@pytest.mark.parametrize(
    "cells", [[*ROWS[1:], "six"], [*Y[1:], "l"], [*Y[9:], *"?" * 9], [*ROWS[9:], *["unknown"] * 9]]
)
def test_words_among_numbers_are_no_categories(save, cells):
    frame = X.assign(c=cells)
    with pytest.raises(ValueError, match=r"line \d+, column 'c'"):
        gb.read_examples(save(frame), categories=True)
    with pytest.raises(ValueError, match="columns 'c'"):
        as_examples((frame, Y), categories=True)


def test_categories_may_include_numbers(save):
    frame = X.assign(doors=np.array(["2", "4", "5more"])[ROWS % 3])
    assert gb.read_examples(save(frame), categories=True).shape == (34,)


def test_the_only_text_is_not_taken_for_the_labels_if_it_may_be_an_input(tmp_path):
    PEOPLE[["a", "sex", "b"]].assign(survived=Y).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(ValueError, match="--label"):
        gb.read_examples(tmp_path / "a.csv", categories=True)


def test_a_test_frame_with_other_columns_is_refused():
    with pytest.raises(ValueError, match="lacks 'a' and adds 'z'"):
        as_examples((X, Y), (X.rename(columns={"a": "z"}), Y))
    assert as_examples((X, Y), (pd.DataFrame(X.to_numpy()), Y)).test.x.shape == (60, 2)


def test_a_test_file_may_differ_from_the_training_file_in_having_a_header(save):
    named, bare = save(PEOPLE, "named.csv"), save(PEOPLE, "bare.csv", header=False)
    for paths, header in (((bare, named), None), ((named, bare), True)):
        found = gb.read_examples(*paths, label="last", header=header, categories=True)
        assert found.test.x.equal(found.train.x)


def test_the_word_on_repeats_may_follow_the_path(tmp_path):
    X.assign(id=ROWS, label=Y).iloc[np.arange(100) % 60].to_csv(tmp_path / "a.csv", index=False)
    for word, rows in (("independent", 80), ("copies", 48)):
        train = gb.load_dataset(f"{tmp_path}/a.csv?repeats={word}").train[:]
        assert (len(train), train.repeats, train.cut_from_repeats) == (rows, word, False)
        assert groups_of(train) is None
    with pytest.raises(ValueError, match="'independent' or 'copies'"):
        gb.load_dataset(f"{tmp_path}/a.csv?repeats=yes")
