"""Commands that start a process, a kernel or a browser."""

import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import browser
import nbformat
import numpy as np
import papermill
import pytest

from genbounds.book.chapters import find_chapter
from genbounds.experiments.record import load
from genbounds.support.files import ROOT

COMMAND = [sys.executable, "-m", "genbounds"]


def sources():
    return {path: path.read_bytes() for path in (ROOT / "notebooks").glob("*.*") if path.is_file()}


@pytest.mark.parametrize("arguments", [["--help"], ["run", "sgd_recursion", "--list"]])
def test_quick_commands_do_not_import_torch(arguments):
    timed = [sys.executable, "-X", "importtime", "-m", "genbounds", *arguments]
    done = subprocess.run(timed, capture_output=True, text=True, check=True)
    assert "genbounds.cli" in done.stderr
    assert "torch" not in done.stderr


def test_a_failure_inside_a_chapter_is_one_line_too(genbounds, tmp_path):
    code, _, err = genbounds(
        "run sgd_recursion -p m 99 -p loss squared -p step_size 1e4 --out result"
    )
    assert code == 2
    assert "diverged at step" in err.splitlines()[-1]
    assert "Traceback" not in err
    assert not list((tmp_path / "result").iterdir())


def test_run_writes_a_notebook_and_a_whole_page(genbounds, tmp_path):
    before = sources()
    code, _, _ = genbounds("run sgd_recursion -p m 500 --out my-run -p step_size 1e-2 -p twins 2")
    assert code == 0
    assert sources() == before
    notebook = nbformat.read(tmp_path / "my-run" / "sgd_recursion.ipynb", as_version=4)
    injected = notebook.cells[2].source.splitlines()[1:]
    assert sorted(injected) == ["m = 500", "step_size = 0.01", "twins = 2"]
    page = tmp_path / "my-run" / "sgd_recursion.html"
    assert "on 500 examples" in page.read_text(encoding="utf-8")
    with browser.chromium() as chromium:
        assert browser.faults(chromium, page, browser.DESKTOP) == []


def test_reproduce_resumes_after_a_kill(genbounds, tmp_path):
    line = "reproduce experiment-1 --set dataset=mnist-5k --set m=3000 --set width=16 --jobs 1"
    cache = Path(os.environ["GENBOUNDS_CACHE"])
    with subprocess.Popen([*COMMAND, *line.split()], stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and len(list(cache.glob("*.json"))) < 2:
            time.sleep(0.01)
        process.kill()
    assert process.returncode != 0
    finished = {path: path.stat().st_mtime_ns for path in cache.glob("*.json")}

    assert genbounds(line)[0] == 0
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    record = load(tmp_path / "genbounds-results" / "experiment-1.json")
    assert len(np.unique(record["test_loss"])) == 10
    assert record.provenance["overrides"]["width"] == "16"


def test_the_wheel_carries_the_book_and_runs_it_elsewhere(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    shipped = tmp_path / "site" / "genbounds" / "_book"
    for path in [*ROOT.glob("book/**/*.*"), *ROOT.glob("notebooks/results/*")]:
        assert (shipped / path.relative_to(ROOT)).exists()

    # The mark shows that it is the installed chapter that runs.
    mark = "# %%\nimport genbounds.experiments.record as r\n\nprint(r.SHIPPED)\n"
    (shipped / "notebooks" / "06_support_stability.py").write_text(mark)
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    run = [*COMMAND, "run", "support_stability", "--out", "out"]
    subprocess.run(run, check=True, capture_output=True, cwd=tmp_path, env=installed)
    assert str(shipped) in (tmp_path / "out" / "support_stability.html").read_text(encoding="utf-8")


def test_plain_papermill_runs_a_chapter_and_gets_the_same_checks(tmp_path):
    source = find_chapter("support_stability").path.with_suffix(".ipynb")
    values = {"m": 30, "delta": "1e-2"}  # as YAML delivers it
    done = papermill.execute_notebook(source, tmp_path / "out.ipynb", values, progress_bar=False)
    assert "At $m$ = 3,000" in nbformat.writes(done)
    with pytest.raises(papermill.PapermillExecutionError, match="did you mean 'delta'"):
        papermill.execute_notebook(source, tmp_path / "out.ipynb", {"delt": 1}, progress_bar=False)
