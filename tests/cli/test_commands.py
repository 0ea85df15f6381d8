import json

import numpy as np
import pytest

from genbounds.book.chapters import all_chapters
from genbounds.experiments.record import load_record
from genbounds.papers.registry import CLAIMS


def test_list(genbounds):
    code, out, _ = genbounds("run sgd_recursion --list")
    assert code == 0
    names = {line.split(":")[0] for line in out.splitlines()}
    assert names >= {"dataset", "m", "width", "epochs", "step_size", "seed", "device"}
    assert len(genbounds("run --list")[1].splitlines()) == len(all_chapters())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run", "name a chapter"),
        ("certify --set hidden=7", "union bound covers only"),
        ("certify --set epochs=many", "epochs must be of type int"),
        ("certify --set data=3", "is no setting"),
        ("run sgd_recurson", "did you mean 'sgd_recursion'"),
        ("run sgd_recursion -p step 0.1", "did you mean 'step_size'"),
        ("run sgd_recursion -p m 2", "m must be a whole number in [3, inf)"),
        ("run sgd_recursion -p m 10.5", "whole number"),
        ("run sgd_recursion -p step_size -1", "step_size must be a number in (0, inf)"),
        ("run sgd_recursion -p step_size nan", "step_size must be a number"),
        ("run sgd_recursion -p schedule invers", "did you mean 'inverse'"),
        ("run sgd_recursion -p m", "requires 2 arguments"),
        ("reproduce experiment1", "did you mean 'experiment-1'"),
        ("reproduce ladder --set widht=3", "did you mean 'width'"),
        ("reproduce ladder --set width=0", "width must be finite and at least 1"),
        ("reproduce ladder --set width=wide", "width must be of type int"),
        ("reproduce ladder --set width", "NAME=VALUE"),
        ("reproduce ladder", "mnist is missing"),
        ("bok", "No such command"),
    ],
)
def test_an_error_is_one_line_and_exit_code_2(genbounds, tmp_path, line, message):
    code, out, err = genbounds(line)
    assert (code, out, len(err.splitlines())) == (2, "", 1)
    assert message in err
    assert not list(tmp_path.iterdir())


def test_claims(genbounds, monkeypatch):
    monkeypatch.setattr("genbounds.papers.registry.CLAIMS", CLAIMS[:2])  # the ledger tests them all
    entries = json.loads(genbounds("claims --json")[1])
    assert list(entries[0])[:5] == ["id", "statement", "verdict", "evidence", "chapter"]
    assert list(entries[0])[5:] == ["anchor", "rests_on", "check", "robustness"]
    text = genbounds("claims")[1]
    assert "relu/lemma-A.2: refuted" in text
    assert text.count("Rests on") == 2


def test_a_dry_run_gives_the_cost_even_without_the_data(genbounds, tmp_path):
    code, out, _ = genbounds("reproduce experiment-1 --dry-run")
    assert code == 0
    minutes = f"{sum(run.seconds for run in load_record('experiment-1')) / 60:.1f} minutes"
    assert f"20 runs, 0 cached; the rest take about {minutes}" in out
    assert "mnist is missing" in out
    changed = genbounds("reproduce experiment-1 --set m=100 --dry-run")[1]
    assert f"with the recorded settings it took {minutes}" in changed
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("prior", ["learnt --set prior_epochs=5", "data-free"])
def test_certify_prints_numbers_from_which_the_bound_follows(genbounds, prior):
    line = f"certify --data mnist-5k --set hidden=32 --set epochs=5 --set passes=4 --prior {prior}"
    code, out, _ = genbounds(f"{line} --json")
    found = json.loads(out)
    q, p, n = found["empirical_error"], found["certificate"], found["n"]
    divergence = q * np.log(q / p) + (1 - q) * np.log((1 - q) / (1 - p))
    assert n * divergence == pytest.approx(found["kl"] + np.log(2 * n**0.5 / found["delta"]))
    assert code == 0
    assert found["sampled_error"] < q
    assert found["test_error"] < p < 0.9
    assert (found["hold_out"] is None) == (prior == "data-free")


def test_certify_prints_its_bound_rounded_up(genbounds):
    line = "certify --set hidden=32 --set epochs=1 --set prior_epochs=5 --set warp=0 --set passes=1"
    bound = json.loads(genbounds(f"{line} --json")[1])["certificate"]
    assert f"{np.ceil(bound * 1e4) / 1e4:.4f}" in genbounds(line)[1]
