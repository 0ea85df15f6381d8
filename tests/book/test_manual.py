"""Every Python example and every command of the README and the manual runs.

The files that an example names are made from the bundled digits.
"""

import re
import runpy
import shlex
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

import genbounds as gb
from genbounds.book.chapters import chapter_or_file
from genbounds.cli import main
from genbounds.support.files import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("book/manual/*.md"))]
NOT_RUN = {
    r"^(make|python make.py|pip|conda|git|cd|genbounds book) ?": "CI installs, builds and tests",
    r"^pytest --nbval": "`make test` does this for every chapter",
    r"^(dask|openssl|export DASK)|--scheduler|dask_jobqueue": "it needs a cluster",
    r"^genbounds run sgd_recursion -p m 500 --out my-run$": "test_processes runs it, page and all",
    r"download=True": "it needs a network",
}
# The options that are added to a command, by the first pattern that it matches.
SMALLER = {
    r"certify .*--method compression": "--set rounds=2 --set effort=1",
    r"certify": "--set hidden=32 --set epochs=1",
    r"measure": "--hessian-examples 2",
    r"reproduce": "--dry-run",  # tests/system runs small studies whole
    r"run": "--no-pages",
}
SMALLER_CHAPTER = {"m": 100, "n_test": 20, "epochs": 1, "points": 4}
NETWORKS = """
import torch
from torch import nn

def build():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 8), nn.ReLU(), nn.Linear(8, 10))

Net = build

def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.1)

def jitter(x):
    return x + 0.1 * torch.randn_like(x)
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.+?)```", page.read_text("utf-8"), re.DOTALL)


def is_run(example):
    return not any(re.search(pattern, example) for pattern in NOT_RUN)


def commands():
    text = "".join(block for page in PAGES for block in blocks(page, "console"))
    lines = text.replace("\\\n", " ").replace(".venv/bin/", "").splitlines()
    words = (shlex.split(line, comments=True) for line in lines)
    return list(filter(is_run, dict.fromkeys(map(shlex.join, filter(None, words)))))


@cache
def digits():
    train = gb.load_dataset("mnist-5k").train
    rows = torch.cat([(train.y == digit).nonzero()[:20] for digit in range(10)], 1).flatten()
    return (train.x[rows] * 255).round().byte().numpy(), train.y[rows].numpy()


def make_files(example):
    """Write the files that the example reads, with the columns that it names."""

    def column(option):
        return re.findall(rf"""\b{option}[= ]["']?(\w+)""", example)[:1]

    Path("net.py").write_text(NETWORKS)
    Path("coin.py").write_text(blocks(ROOT / "book" / "manual" / "extending.md", "python")[0])
    read = re.sub(r"(--save |--out |--checkpoint |\.save\(|checkpoint=)\S+", "", example)
    for name in set(re.findall(r"\w+(?:\.(?:csv|npz|pt|safetensors)\b|/(?= |$))", read)):
        rows = slice(150, None) if name.startswith("test") else slice(150)
        pixels, y = (each[rows] for each in digits())
        x = pixels if "255" in example else pixels / 255
        if name.endswith(".csv"):
            table = pd.DataFrame(x).add_prefix("pixel")
            groups = {each: np.arange(len(y)) // 2 for each in column("group") + column("ignore")}
            table.assign(**groups, **{[*column("label"), "label"][0]: y}).to_csv(name, index=False)
        elif name.endswith(".npz"):
            np.savez(name, x=x.reshape(-1, 28, 28), y=y)
        elif name.endswith("/"):
            for row, (image, label) in enumerate(zip(pixels, y, strict=True)):
                Path(name, str(label)).mkdir(parents=True, exist_ok=True)
                Image.fromarray(image.reshape(28, 28)).save(Path(name, str(label), f"{row}.png"))
        else:
            model = runpy.run_path("net.py")["build"]()
            (torch.save if name.endswith(".pt") else save_file)(model.state_dict(), name)


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_a_page_s_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in filter(is_run, blocks(page, "python")):
        make_files(example)
        exec(example, names)
        assert capsys.readouterr().out or "print(" not in example


@pytest.mark.slow
@pytest.mark.parametrize("line", commands())
def test_a_command_runs(line, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    make_files(line)
    added = next((SMALLER[each] for each in SMALLER if re.match(f"genbounds {each}", line)), "")
    line = re.sub(r"(--data |dataset=)(mnist|fashion-mnist|cifar10)\b(?!-)", r"\1mnist-5k", line)
    line = re.sub(r"(--sweep \w+=[^, ]+),\S+", r"\1", line)  # one run of the grid
    if chapter := re.match(r"genbounds run (\w+) (?!.*--list)", line):
        for name in SMALLER_CHAPTER.keys() & chapter_or_file(chapter[1]).parameters().keys():
            line = re.sub(rf" (-p {name} |--sweep {name}=)\S+", "", line)
            added += f" -p {name} {SMALLER_CHAPTER[name]}"
    assert line.startswith("genbounds "), "list it in NOT_RUN, with the reason"
    monkeypatch.setattr(sys, "argv", shlex.split(f"{line} {added}"))
    with pytest.raises(SystemExit) as stopped:
        main()
    out, err = capsys.readouterr()
    assert not stopped.value.code, err
    assert out


def test_the_readme_s_links_are_whole():
    links = re.findall(r"\]\((?!https:)(.+?)(?:#[\w-]+)?\)", PAGES[0].read_text("utf-8"))
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []
