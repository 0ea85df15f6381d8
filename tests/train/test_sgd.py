import numpy as np
import oracles
import pytest
import torch
from oracles import LOSSES, SHAPES, assert_close
from torch import nn

import genbounds as gb
from genbounds.nets import BoundedCrossEntropy, OneMinusSoftmax

ORDER = [3, 0, 4, 1, 2, 1, 4, 0, 3, 2]
STEPS = [0.05 / t**0.5 for t in range(1, 11)]
PLAN = {"order": ORDER, "step_sizes": STEPS}


@pytest.mark.slow
def test_long_twins_on_digits_agree_across_engines_and_flip_gates(monkeypatch):
    monkeypatch.setattr("genbounds.engines.cpu.run._MOST_STEPS", 256)
    data = gb.load_dataset().train
    model = gb.mlp([784, 16, 10], dtype=torch.float64)
    arguments = {"index": 280, "replacement": (data.x[999], data.y[999])}
    plan = {"order": np.arange(900) % 400, "step_sizes": np.full(900, 0.02)}
    fast = gb.train_twins(model, data.x, data.y, **arguments, **plan)
    slow = gb.train_twins(model, data.x, data.y, **arguments, **plan, loss=LOSSES["cross_entropy"])
    assert fast.differing_gates.sum() > 0
    assert torch.equal(fast.differing_gates, slow.differing_gates)
    assert_close(fast.distances, slow.distances)
    assert_close(fast.secants, slow.secants)


@pytest.mark.parametrize("loss", [OneMinusSoftmax(scale=2), BoundedCrossEntropy(floor=0.1)])
def test_the_kernel_reads_a_loss_s_parameter(loss):
    model, (x, y) = oracles.network(*SHAPES["shallow"]), oracles.examples(5, [5, 3])
    fast = gb.train_sgd(model, x, y, **PLAN, loss=loss)
    slow = gb.train_sgd(model, x, y, **PLAN, loss=loss.__call__)
    assert_close(fast.hessian_norms, slow.hessian_norms)


@pytest.mark.parametrize("widths", [[3, 4, 2], [3, 4, 4, 2]])
def test_the_hessian_s_cadence_runs_across_chunks(widths):
    model, (x, y) = gb.mlp(widths).double(), oracles.examples(5, widths)
    order, steps = np.arange(6001) % 5, np.full(6001, 0.01)
    trace = gb.train_sgd(model, x, y, order=order, step_sizes=steps, hessian_every=1000)
    half = {"order": order[:3000], "step_sizes": steps[:3000]}
    part = gb.train_sgd(model, x, y, **half, hessian_every=None)
    assert part.hessian_norms is None
    assert len(trace.hessian_norms) == 7
    assert_close(trace.hessian_norms[3:4], gb.hessian_norms(part.model, x[:1], y[:1]))


def test_steps_below_float32_rounding_still_add_up():
    line = gb.mlp([1, 1], bias=False)
    nn.init.ones_(line[0].weight)
    plan = {"order": [0] * 1000, "step_sizes": [1e-8] * 1000}
    trace = gb.train_sgd(line, torch.ones(1, 1), torch.zeros(1), **plan, loss="squared")
    assert trace.model[0].weight.dtype == torch.float32
    assert trace.model[0].weight.item() == pytest.approx(1 - 2e-5, abs=1e-7)


@pytest.mark.parametrize("loss", ["squared", lambda o, y: (o[:, 0] - y) ** 2])
def test_a_diverging_run_names_its_step(loss):
    # Each step multiplies the weights by about -4e10, so the fifth gradient passes 3e38.
    line = gb.mlp([2, 1], bias=False, dtype=torch.float64)
    nn.init.ones_(line[0].weight)
    x, y = torch.ones(2, 2), torch.zeros(2)
    plan = {"order": [0] * 9, "step_sizes": [1e10] * 9, "loss": loss}
    with pytest.raises(FloatingPointError, match="diverged at step 5 of 9"):
        gb.train_sgd(line, x, y, **plan, hessian_every=None)
    with pytest.raises(FloatingPointError, match="diverged at step 5 of 9"):
        gb.train_twins(line, x, y, index=1, replacement=(x[0], 1.0), **plan)


@pytest.mark.parametrize("widths", [[3, 8, 2], [3, 8, 8, 2]])
def test_a_diverging_run_with_hessians_fails_in_the_same_way(widths):
    x, y = oracles.examples(5, widths)
    plan = {"order": np.arange(400) % 5, "step_sizes": np.full(400, 1e6)}
    with pytest.raises(FloatingPointError, match="diverged at step"):
        gb.train_sgd(gb.mlp(widths).double(), x, y, **plan, loss="squared")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"order": [0, 5]}, r"order\[1\] is 5.*0 to 4"),
        ({"order": [-1, 0]}, r"order\[0\] is -1"),
        ({"order": [0.0, 1.0]}, "whole-number"),
        ({"order": [0]}, "one entry per step"),
        ({"step_sizes": [0.1, -1]}, r"step_sizes\[1\]"),
        ({"step_sizes": [np.nan, 1]}, r"step_sizes\[0\]"),
        ({"hessian_every": 0}, "hessian_every"),
    ],
)
def test_a_bad_plan_is_refused(change, message):
    plan = {"order": [0, 1], "step_sizes": [0.1, 0.1]} | change
    with pytest.raises(ValueError, match=message):
        gb.train_sgd(gb.mlp([3, 2]), *oracles.examples(5, [3, 2]), **plan)


@pytest.mark.parametrize(
    ("index", "replacement", "message"),
    [
        (5, (torch.zeros(3), 0), "index must be between 0 and 4"),
        (0, (torch.zeros(4), 0), "replacement's input has shape"),
        (0, (torch.zeros(3), 2), "in the replacement.*0 to 1"),
    ],
)
def test_a_bad_replacement_is_refused(index, replacement, message):
    x, y = oracles.examples(5, [3, 2])
    with pytest.raises(ValueError, match=message):
        gb.train_twins(gb.mlp([3, 2]), x, y, index=index, replacement=replacement, **PLAN)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_agrees_with_the_cpu():
    model, (x, y) = oracles.network(*SHAPES["shallow"]), oracles.examples(5, [5, 3])
    devices = ("cuda", "cpu")
    gpu, cpu = (gb.train_sgd(model, x, y, **PLAN, device=device) for device in devices)
    assert_close(gpu.hessian_norms.cpu(), cpu.hessian_norms)
    swap = {"index": 4, "replacement": (x[0], y[0])}
    gpu, cpu = (gb.train_twins(model, x, y, **swap, **PLAN, device=device) for device in devices)
    assert_close(gpu.distances, cpu.distances)
