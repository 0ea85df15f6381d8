import csv
import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from genbounds.inputs.data.files import csv_layout, csv_text, csv_values
from genbounds.inputs.data.load import read_examples

X = [[0.5, -1250.25], [1.5, 2.0], [-2.25, 3.0], [4.0, 0.125]]
Y = [1, 0, 2, 1]
CLEAN = "a,b,label\n0.5,-1250.25,tea\n1.5,2,café\n-2.25,3,Öl\n4,0.125,tea\n"
BODY = CLEAN.partition("\n")[2]
NUMBERED = CLEAN.replace("tea", "1").replace("café", "0").replace("Öl", "2")
FRAME = pd.DataFrame(X, columns=["a", "b"]).assign(label=Y)
R_TABLE = '"a" "b" "label"\n"1" 0.5 -1250.25 1\n"2" 1.5 2 0\n"3" -2.25 3 2\n"4" 4 0.125 1\n'
R_CSV = '"",' + R_TABLE.replace(" ", ",")


@pytest.fixture
def save(tmp_path):
    def write(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def european(text):
    return text.replace(",", ";").replace(".", ",")


SAME = {
    "clean": CLEAN,
    "no last newline": CLEAN.strip(),
    "Excel, UTF-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel, European": european(CLEAN).replace("\n", "\r\n").encode("cp1252"),
    "Excel, Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "old Mac lines": CLEAN.replace("\n", "\r"),
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "bars": CLEAN.replace(",", "|"),
    "padded": CLEAN.replace(",", " , "),
    "aligned": CLEAN.replace(",", "   "),
    "semicolons and points": CLEAN.replace(",", ";"),
    "tabs and commas": european(CLEAN).replace(";", "\t"),
    "quoted commas": '"' + european(CLEAN).strip().replace(";", '","').replace("\n", '"\n"') + '"',
    "thousands": CLEAN.replace("-1250.25", '"-1,250.25"'),
    "thousands by spaces": european(BODY).replace("-1250", "−1\xa0250"),
    "title": "Trial 3, of 2024\n\n" + CLEAN,
    "padded title": "Trial,,\nYear,2024,\n,,\n" + CLEAN,
    "title and no header": "My trial\n" + BODY,
    "separator line": "sep=;\n" + european(CLEAN),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "comments": "# made by hand\n" + CLEAN + "# the end\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "no header": BODY,
    "no header, numbered": NUMBERED.partition("\n")[2],
    "capitals": CLEAN.replace("label", " Target "),
    "the only text": CLEAN.replace("label", "drink"),
    "a feature called y": NUMBERED.replace("a,b,", "x,y,"),
    "wavelengths": NUMBERED.replace("a,b,", "400,410,"),
    "one accent decomposed": CLEAN.replace("café", "cafe\u0301"),
    "pandas": FRAME.to_csv(),
    "pandas, twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "pandas, label first": FRAME[["label", "a", "b"]].to_csv(sep="\t"),
    "pandas, of an array": pd.DataFrame(FRAME.to_numpy()).to_csv(),
    "pandas, of an array, no index": pd.DataFrame(FRAME.to_numpy()).to_csv(index=False),
    "index moved last": FRAME.assign(**{"": range(4)}).to_csv(index=False),
    "identifiers": FRAME.assign(Id=[7, 3, 9, 4]).to_csv(index=False),
    "savetxt": "# " + NUMBERED.replace(",", " "),
    "write.csv": R_CSV,
    "write.csv2": european(R_CSV),
    "write.table": R_TABLE,
    "write.table with tabs": R_TABLE.replace(" ", "\t"),
    "write.table of a matrix": R_TABLE.replace('"a" "b" "label"', '"V1" "V2" "V3"'),
}


@pytest.mark.parametrize("form", SAME)
def test_every_ordinary_form_gives_the_clean_result(save, form):
    found = read_examples(save(SAME[form]))
    assert (found.train.x.tolist(), found.train.y.tolist()) == (X, Y)
    assert found.class_names in (("café", "tea", "Öl"), ("0", "1", "2"))
    assert (found.test, found.shape, found.train.x.dtype) == (None, (2,), torch.float32)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("1.5", ""), "line 3, column 'a' has a missing value"),
        ("Title\n\n" + CLEAN.replace(",3,", ",NA,"), "line 6, column 'b' has a missing value"),
        (CLEAN.replace(",3,", ",inf,"), "line 4, column 'b' holds 'inf', which is not finite"),
        (CLEAN.replace(",3,", ",1e39,"), "line 4, column 'b' .* not finite"),
        (CLEAN.replace(",3,", ",three,"), r"line 4, column 'b' holds 'three'.*--ignore \(ignore="),
        (CLEAN.replace(",3,", ',"3\n0",'), "line 4, column 'b' holds '3.n0', which is not a"),
        (CLEAN.replace(",3,", ",3_0,"), "line 4, column 'b' holds '3_0', which is not a number"),
        (CLEAN.replace("café", '"café').strip(), "EOF inside string"),
        (CLEAN.replace("café", ""), r"missing \(.*line 3, column 'label'\)"),
        (CLEAN.replace("café", "café,9"), "line 3 has 4 values, but the table has 3"),
        (CLEAN.replace(",café", ""), "line 3 has 2 values, but the table has 3"),
        (CLEAN.replace("\n", "\nmm,kg,-\n", 1), "line 2, column 'a' holds 'mm'"),
        (CLEAN.replace("café", "Tea."), "'tea' .*line 2.* and 'Tea.' .*line 3.* may be one class"),
        (BODY.replace("0.5", "#DIV/0!"), "line 1, column 1 holds '#DIV/0!'"),
        ("p,1,2,\nq,1,2,3\np,4,5,6\nq,7,8,9\n", "line 1, column 4 has a missing value"),
        (NUMBERED.replace("a,b,", "a,"), "line 1 names 2 columns, but the rows below have 3"),
        (NUMBERED.replace("label", "grade"), r"'a', 'b', 'grade' with --label \(label=\)"),
        (NUMBERED.replace("a,b", "a,Class"), "any of the columns 'Class', 'label'"),
        ("1,0.5,0\n0,0.5,1\n", "does not name its columns.*--label first"),
        ("a\tlabel\n1,234\t0\n2,500\t1\n", "'1,234' may have a decimal mark or a thousands"),
        (european(CLEAN).replace("1,5", "1.5"), "line 3, column 'a' holds '1.5', whose decimal"),
        ("a,b,label\n", "no rows"),
        ("", "no rows"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x81", "not a .npz, .pt or IDX file, nor text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "is damaged"),
    ],
)
def test_a_fault_is_named_in_one_line(save, content, message):
    with pytest.raises(ValueError, match=message) as caught:
        read_examples(save(content))
    assert "\n" not in str(caught.value)


def test_options_settle_what_is_ambiguous(save):
    path = save("7,0.5,0\n3,0.5,1\n")
    for label in ("first", 1, "1", -3):
        assert read_examples(path, label=label).train.y.tolist() == [7, 3]
    assert read_examples(path, label="last", ignore="2").train.x.tolist() == [[7], [3]]
    with pytest.raises(ValueError, match=r"no column '4'.*from 1 to 3"):
        read_examples(path, label=4)
    path = save("a\tnote\tgrade\n1,250\tfine\t0\n2,500\t\t1\n")
    for decimal, x in ((",", [[1.25], [2.5]]), (".", [[1250], [2500]])):
        found = read_examples(path, label="GRADE", ignore=["note"], decimal=decimal)
        assert found.train.x.tolist() == x
    path = save("a,label\n1,кот\n2,пёс\n".encode("cp1251"))
    assert read_examples(path, encoding="cp1251").class_names == ("кот", "пёс")


def test_labels_that_are_usual_names_are_no_header(save):
    assert read_examples(save("1,2,y\n3,4,n\n5,6,y\n")).train.y.tolist() == [1, 0, 1]


def test_truth_values_are_features(save):
    found = read_examples(save("a,b,label\nTRUE,1,0\nFALSE,False,1\n"))
    assert found.train.x.tolist() == [[1, 1], [0, 0]]


@pytest.mark.parametrize("label_first", [True, False])
def test_a_sorted_file_without_a_header_shows_its_label_late(save, label_first):
    rows = [[str(k // 1100), "9", "0"][:: 1 if label_first else -1] for k in range(2200)]
    found = read_examples(save("\n".join(map(",".join, rows))))
    assert found.train.y.tolist() == [0] * 1100 + [1] * 1100


def test_a_test_table_shares_the_columns_and_the_mapping(save):
    train = save(CLEAN)
    for content in (",Label,B,a\n0,Öl,2,1\n", "1,2,Öl\n", "a;b;class\n1,0;2;Öl\n"):
        test = read_examples(train, save(content, "test.csv")).test
        assert (test.x.tolist(), test.y.tolist()) == ([[1, 2]], [2])
    for content, message in (
        ("a,c,label\n1,2,tea\n", "lacks 'b' and adds 'c'"),
        ("1,2,3,tea\n", "has 3 features, but .* has 2"),
        ("a,b,label\n1,2,milk\n", "'milk' .*test.csv, line 2.* has no training examples"),
    ):
        with pytest.raises(ValueError, match=message):
            read_examples(train, save(content, "test.csv"))


def test_a_folder_of_two_tables_gives_both_splits(save):
    save(NUMBERED, "digits_train.csv")
    found = read_examples(save("a,b,label\n1,2,4\n", "digits_test.csv").parent)
    assert (found.train.y.tolist(), found.test.y.tolist(), found.classes) == (Y, [4], 5)


def test_the_notes_say_what_was_decided(save):
    notes = " ".join(read_examples(save("Trial\n" + european(R_CSV))).notes)
    for words in ("above line 2", "inputs: 'column 1'", "in column 'label'", "comma is the dec"):
        assert words in notes


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("word", ["é", "Größe", "ÀÉÎ", "µ±°", "niño", "½€", "§©²", "ÖÉñçßü"])
def test_the_first_accent_may_come_late(save, monkeypatch, encoding, word):
    monkeypatch.setattr(csv_text, "_BLOCK", 64)
    content = "a,label\n" + "1,A\n" * 100 + f"2,{word}\n"
    assert read_examples(save(content.encode(encoding))).class_names == ("A", word)


def test_chunks_give_what_a_plain_loop_gives(save, monkeypatch):
    monkeypatch.setattr(csv_values, "_CHUNK_ROWS", 7)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100, 5)) * 10.0 ** rng.integers(-9, 9, (100, 5)))
    frame.insert(2, "label", rng.choice(['a "b"', "c,d", "e\nf"], 100))
    path = save(frame.to_csv(index=False))
    with path.open(newline="") as file:
        rows = list(csv.reader(file))[1:]
    found = read_examples(path)
    assert [found.class_names[k] for k in found.train.y] == [row.pop(2) for row in rows]
    assert found.train.x.equal(torch.tensor([[float(cell) for cell in row] for row in rows]))


def test_working_memory_does_not_grow_with_the_table(save, monkeypatch):
    monkeypatch.setattr(csv_values, "_CHUNK_ROWS", 100)
    monkeypatch.setattr(csv_layout, "_LEADING_LINES", 20)
    monkeypatch.setattr(csv_layout, "_HEAD_ROWS", 20)
    monkeypatch.setattr(csv_text, "_BLOCK", 2**12)
    read_examples(save(CLEAN))  # which imports pandas
    spare = []
    for rows in (500, 2000):
        path = save("label" + ",a" * 50 + "\n" + ("1" + ",7" * 50 + "\n") * rows)
        tracemalloc.start()
        size = read_examples(path).train.x.nbytes
        spare.append(tracemalloc.get_traced_memory()[1] - size)
        tracemalloc.stop()
    assert spare[1] - spare[0] < size / 4


SMALL = "".join(f"{k % 3},{k // 3 % 3},{k // 2 % 3}\n" for k in range(1, 31))
SPECTRA = "".join(f"{k}.5,0.25,-{k}.75,{('oil', 'wine')[k % 2]}\n" for k in range(30))
NUMBERED_SPECTRA = SPECTRA.replace("oil", "0").replace("wine", "1")


@pytest.mark.parametrize(
    "content",
    [
        "0,1,2\n" + SMALL,
        "1,2,3\n" + SMALL,
        "400,410,420,type\n" + SPECTRA,
        "75.5,60.2,99.5,type\n" + SPECTRA,
        "400.5,410.5,420.5,type\n" + SPECTRA,
        "400,410,420,type\n" + NUMBERED_SPECTRA,
        "1,2,3,4\n" + NUMBERED_SPECTRA,
        "400,410,420,0\n" + NUMBERED_SPECTRA,
    ],
)
def test_a_first_row_that_may_be_a_header_is_refused_until_the_user_says(save, content):
    with pytest.raises(ValueError, match=r"line 1 .* --header or --no-header"):
        read_examples(save(content), label="last")
    assert len(read_examples(save(content), label="last", header=True).train) == 30


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("0,1,2\n" + SMALL, {"header": False}, 31),
        ("Title\n400,410,420,rum\n" + SPECTRA, {"header": False}, 31),
        ("0.7,0.9,-1.9,rum\n" + SPECTRA, {}, 31),
        ("0,1,2,oil\n" + SPECTRA, {}, 31),
        ("1,2,y\n3,4,n\n5,6,n\n", {"classes": "n,y"}, 3),
        ("0,1,2,3\n" + SPECTRA, {}, 30),
        ("0,1,2,3\n" + "".join(f"{k},{k},{k},{k % 2}\n" for k in range(30)), {}, 30),
        ("400,410,420,label\n" + SPECTRA, {}, 30),
    ],
)
def test_a_first_row_that_shows_what_it_is_needs_no_option(save, content, options, rows):
    assert len(read_examples(save(content), label="last", **options).train) == rows


@pytest.mark.parametrize("first", ["?,?,?,oil", "NA,,,wine"])
def test_a_faulty_first_example_is_no_header(save, first):
    with pytest.raises(ValueError, match="line 1, column 1 has a missing value"):
        read_examples(save(f"{first}\n{SPECTRA}"))


@pytest.mark.parametrize("content", ["0 1:1\n1 2:1\n0 1:1\n", "+1 1:0.5 3:2\n-1\n-1 2:1e-3 # a\n"])
def test_rows_of_index_and_value_are_refused_by_name(save, content):
    with pytest.raises(ValueError, match="LIBSVM"):
        read_examples(save(content))


def test_each_file_is_opened_once(save, monkeypatch):
    paths, opened, real = [save(CLEAN), save(CLEAN, "test.csv")], [], Path.open
    monkeypatch.setattr(Path, "open", lambda path, *mode: opened.append(path) or real(path, *mode))
    read_examples(*paths)
    assert opened == paths
