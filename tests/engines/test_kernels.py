"""What is peculiar to the compiled code. `test_engines.py` holds its results to the oracles."""

import ast
from pathlib import Path

import numpy as np
import oracles
import pytest
import torch
from oracles import LOSSES, assert_close, flat

import genbounds as gb
from genbounds.engines.cpu import compiling, sgd


@pytest.mark.parametrize("widths", [[784, 150, 10], [784, 70, 65, 10], [784, 10]])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_wide_sparse_steps_match_autograd(widths, dtype):
    x, y = oracles.examples(11, widths)
    x = (x * (x > 0.5) / 10).to(dtype)
    model, order, sizes = gb.mlp(widths, dtype=torch.float64), np.arange(13) * 7 % 11, [0.02] * 13
    trace = gb.train_sgd(model, x, y, order=order, step_sizes=sizes, hessian_every=None)
    path = oracles.sgd_path(model, x.double(), y, order, sizes, LOSSES["cross_entropy"])
    assert_close(flat(trace.model), flat(path[-1]))


@pytest.mark.parametrize("widths", [[2, 3, 3], [2, 3, 21], [2, 3, 2, 3]])  # by form, and by Lanczos
@pytest.mark.parametrize(("every", "steps", "numbers"), [(1, 2, 2**20), (3, 2, 2**20), (2, 7, 70)])
def test_each_hessian_is_that_of_its_own_step(widths, every, steps, numbers, monkeypatch):
    monkeypatch.setattr("genbounds.engines.cpu.run._MOST_STEPS", steps)
    monkeypatch.setattr("genbounds.engines.cpu.run._CHUNK_NUMBERS", numbers)  # 70: several tapes
    model, (x, y) = oracles.network(widths, [True] * (len(widths) - 1)), oracles.examples(7, widths)
    loss, sizes = LOSSES["cross_entropy"], [0.1] * 7
    trace = gb.train_sgd(model, x, y, order=range(7), step_sizes=sizes, hessian_every=every)
    path = oracles.sgd_path(model, x, y, range(7), sizes, loss)
    expected = [oracles.hessian_norms(path[t], x[[t]], y[[t]], loss) for t in range(0, 7, every)]
    assert_close(trace.hessian_norms, torch.cat(expected))


def test_a_kernel_has_one_signature_whatever_the_examples_are():
    x, y = oracles.examples(4, [3, 2])
    plan = {"order": [0, 1, 2], "step_sizes": [0.1] * 3}
    for inputs in (x, x.float(), x.half(), x.long(), x.T.contiguous().T, x[:, :1]):
        for loss in ("cross_entropy", "squared"):
            model = gb.mlp([inputs.shape[1], 2, 2, 2])
            gb.train_sgd(model, inputs, y, **plan, loss=loss)
            gb.train_twins(model, inputs, y, index=1, replacement=(inputs[3], 0), **plan, loss=loss)
    for kernel in (sgd.run_steps, sgd.run_twin_steps):
        assert len(kernel.signatures) == 1


def test_a_kernel_takes_nothing_from_another_file_whose_edits_the_cache_would_miss():
    tree = ast.parse(Path(sgd.__file__).read_text(encoding="utf-8"))
    imports = [node for node in tree.body if isinstance(node, ast.ImportFrom)]
    ours = {name.name for node in imports if "genbounds" in node.module for name in node.names}
    kernels = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    kernels = [node for node in kernels if ast.unparse(node).startswith(("@c", "@inlined"))]
    inside = [node for kernel in kernels for line in kernel.body for node in ast.walk(line)]
    assert inside
    assert not ours & {node.id for node in inside if isinstance(node, ast.Name)}


def test_with_nowhere_to_write_a_kernel_still_runs(monkeypatch):
    def refuse(*_, **__):
        raise PermissionError

    monkeypatch.setattr("tempfile.TemporaryFile", refuse)  # how numba tries each folder
    kernel = compiling.compiled(lambda x: 2 * x)
    assert (kernel(21), kernel.stats.cache_path) == (42, None)
