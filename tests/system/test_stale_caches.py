"""An edit to the library is never answered from a cache. Each test edits a copy of the package."""

import shutil
from pathlib import Path

import pytest

import genbounds

PACKAGE = Path(genbounds.__file__).parent


@pytest.fixture
def copy(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(PACKAGE, tmp_path / "src" / "genbounds", ignore=ignored)


def test_an_edit_to_any_measuring_file_changes_the_key_of_a_run(copy, monkeypatch):
    from genbounds.experiments import provenance

    monkeypatch.setattr(provenance, "PACKAGE", copy)
    fingerprint = provenance.source_fingerprint.__wrapped__
    (copy / "later" / "deeper").mkdir(parents=True)
    (copy / "later" / "deeper" / "module.py").touch()
    unnoticed, after = set(), fingerprint()
    for path in copy.rglob("*.py"):
        path.write_bytes(path.read_bytes() + b"\n")
        before, after = after, fingerprint()
        if after == before:
            unnoticed.add(path.relative_to(copy).parts[0])
    assert unnoticed == {"book", "cli"}
