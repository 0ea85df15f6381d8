"""What the project declares, and what make.py does with it."""

import ast
import importlib.util
import os
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from genbounds.support.files import PACKAGE, ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = [line for lines in PROJECT["optional-dependencies"].values() for line in lines]
RANGES = {
    canonicalize_name(each.name): each.specifier
    for each in map(Requirement, PROJECT["dependencies"] + EXTRAS)
}


@pytest.fixture
def make():
    spec = importlib.util.spec_from_file_location("make", ROOT / "make.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


@pytest.mark.parametrize(
    ("file", "outside"),
    [("constraints.txt", set()), ("tests/install/colab.txt", {"chardet"})],
)
def test_the_ranges_admit_the_versions_that_are_tested(file, outside):
    pins = dict(re.findall(r"(?m)^([\w-]+)==(.+)", (ROOT / file).read_text("utf-8")))
    assert "torch" in pins
    assert {name for name in pins.keys() & RANGES if pins[name] not in RANGES[name]} == outside


@pytest.mark.slow
def test_what_the_library_imports_is_declared():
    imported = set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    providers, declared = packages_distributions(), {*RANGES, "distributed"}  # dask's extra
    foreign = imported - sys.stdlib_module_names - {"genbounds"}
    assert [n for n in foreign if declared.isdisjoint(map(canonicalize_name, providers[n]))] == []


def test_uv_uses_the_indexes_that_pip_is_set_to(make, monkeypatch):
    monkeypatch.setattr(os, "environ", {"SSL_CERT_FILE": "mine.pem"})
    assert make.uv_settings(
        ":env:.index-url='https://near.example/simple?a=b'\n"
        "global.cert='theirs.pem'\n"
        "global.index-url='https://far.example/simple'\n"
        "global.timeout='60'\n"
        "install.find-links='\\n/one\\n/two'\n"
    ) == {
        "UV_INDEX_STRATEGY": "unsafe-best-match",
        "UV_INDEX_URL": "https://near.example/simple?a=b",
        "UV_FIND_LINKS": "/one,/two",
    }


def test_make_test_validates_each_chapter_once(make):
    calls = []
    make.run = lambda *command, **variables: calls.append((command, variables))
    make.test()
    validated = [
        (name, variables.get("ATEN_CPU_CAPABILITY"))
        for command, variables in calls
        for name in command
        if name.endswith(".ipynb") and "--nbval-lax" in command
    ]
    chapters = sorted(f"notebooks/{path.stem}.ipynb" for path in ROOT.glob("notebooks/*.py"))
    assert sorted(name for name, _ in validated) == chapters
    assert [name for name, capability in validated if capability == "default"] == make.SENSITIVE


def test_the_install_is_repeated_only_after_a_change_or_a_failure(make, tmp_path):
    make.VENV, make.BIN = tmp_path, tmp_path
    for name in ("pyvenv.cfg", "pip", ".installed"):
        (tmp_path / name).touch()
    make.run = lambda *_, **__: sys.exit("pip failed")
    make.install()
    os.utime(tmp_path / ".installed", (0, 0))
    for _ in range(2):
        with pytest.raises(SystemExit, match="pip failed"):
            make.install()
