"""What nbval keeps for the build is what the build would have made."""

import subprocess
import sys

import pytest
from keep_chapters import keep

from genbounds.book.chapters import find_chapter
from genbounds.book.running.build import book_cache
from genbounds.book.running.execute import ONE_THREAD, Execution, as_file, execute_all
from genbounds.support.files import ROOT

CHAPTER = find_chapter("support_stability")


@pytest.fixture(autouse=True)
def as_in_the_build(monkeypatch):
    monkeypatch.delenv("ATEN_CPU_CAPABILITY", raising=False)
    for name, value in ONE_THREAD.items():
        monkeypatch.setenv(name, value)


def test_a_validated_chapter_is_the_file_that_the_build_would_write():
    options = ["--nbval-lax", "--nbval-current-env", "-p", "keep_chapters"]
    command = [sys.executable, "-m", "pytest", *options, CHAPTER.path.with_suffix(".ipynb")]
    subprocess.run(command, check=True, cwd=ROOT)
    assert book_cache().restore(kept := Execution(CHAPTER, {}))
    execute_all([executed := Execution(CHAPTER, {}, ONE_THREAD)], 1, Execution.run)
    assert as_file(kept.notebook) == as_file(executed.notebook)


@pytest.mark.parametrize("change", [None, "code", "OMP_NUM_THREADS", "ATEN_CPU_CAPABILITY"])
def test_only_the_same_code_run_in_the_same_way_is_kept(change, monkeypatch):
    passed = [(source, []) for source, _ in CHAPTER.code]
    if change == "code":
        passed[0] = ("m = 3", [])
    elif change:
        monkeypatch.setenv(change, "2")
    keep(book_cache(), CHAPTER, passed)
    assert book_cache().has(Execution(CHAPTER, {})) == (change is None)
