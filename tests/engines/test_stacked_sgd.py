from dataclasses import replace

import numpy as np
import oracles
import pytest
import torch
from oracles import LOSSES, SHAPES, assert_close, flat
from stand_ins import SecondDevice, record_graphs
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode

import genbounds as gb
from genbounds.core.losses import NAMED_LOSSES, BoundedCrossEntropy, OneMinusSoftmax
from genbounds.core.perceptron import Layer
from genbounds.engines import ENGINES, FEWEST_STACKED
from genbounds.engines.stacked.sgd import run_together
from genbounds.engines.stacked.step import TAPE_BYTES, Lockstep, graph_pays
from genbounds.inputs.models.checks import check_problem
from genbounds.train.sgd import check_plan, run_plans

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
FIELDS = ("replaced", "distances", "differing_gates", "gradient_norms", "gradient_gaps", "secants")


def make_plan(shape, loss, *, seed=0, m=5, steps=9, twins=0, rate=0.1, device="cpu", **asked):
    """The last example is never met, so the twin that replaces it never parts."""
    widths, biases = SHAPES[shape]
    model = oracles.network(widths, biases, seed, scale=0.5)
    x, y = oracles.examples(m + twins, widths, seed)
    problem = check_problem(model, x[:m], y[:m], loss, device)
    order = np.random.default_rng(seed).integers(m - 1, size=steps)
    rates = rate / np.sqrt(np.arange(1, steps + 1))
    swaps = [(m - 1 - k, (x[m + k], y[m + k])) for k in range(twins)]
    return replace(check_plan(problem, order, rates, swaps), **asked)


def run_compiled(plan):
    return ENGINES["cpu"].train([plan])[0]


def mixed_plans(shape, loss, device="cpu", scale=1):
    asked = [
        {"twins": 3, "compare": True, "hessian_every": 4},
        {"m": 3, "hessian_every": 1, "checkpoints": [1, 9 * scale]},
        {"m": 7, "twins": 2, "checkpoints": [5 * scale]},
    ]
    shared = {"steps": 9 * scale, "device": device}
    return [make_plan(shape, loss, seed=k, **shared, **each) for k, each in enumerate(asked)]


def numbers(outcome):
    trace, pairs = outcome.trace, outcome.comparisons
    models = [trace.model, *outcome.checkpoints, *outcome.twins]
    models += [model for pair in pairs for model in (pair.model, pair.twin)]
    found = [*map(flat, models), trace.gradient_norms, trace.hessian_norms]
    found += [getattr(pair, name) for pair in pairs for name in FIELDS]
    return [None if tensor is None else tensor.cpu() for tensor in found]


def assert_as_in_turn(outcomes, plans):
    assert_close([*map(numbers, outcomes)], [numbers(run_compiled(plan)) for plan in plans])


@pytest.fixture
def short_chunks(monkeypatch):
    monkeypatch.setattr("genbounds.engines.stacked.step._MOST_STEPS", 2)
    monkeypatch.setattr("genbounds.engines.stacked.step._HESSIANS_AT_ONCE", 2)


@pytest.mark.parametrize(("shape", "name"), oracles.CASES)
def test_a_mixed_stack_matches_the_compiled_kernel(shape, name):
    plans = mixed_plans(shape, name)
    starts = [flat(plan.problem.model) for plan in plans]
    assert_as_in_turn(run_together(plans), plans)
    assert all(flat(p.problem.model).equal(start) for p, start in zip(plans, starts, strict=True))


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("shape", ["linear", "shallow", "no-bias", "depth-3"])
def test_a_stack_matches_torch_sgd_and_the_dense_hessian(shape, name, short_chunks):
    plans = [
        make_plan(shape, name, seed=k, steps=5, twins=2, hessian_every=3, compare=True)
        for k in range(2)
    ]
    plan, outcome, loss = plans[1], run_together(plans)[1], LOSSES[name]
    (x, y), model = oracles.examples(7, SHAPES[shape][0], seed=1), plan.problem.model
    path = oracles.sgd_path(model, x, y, plan.order, plan.step_sizes, loss)
    met = [(path[t], x[[row]], y[[row]], loss) for t, row in enumerate(plan.order.tolist())]
    assert_close(flat(outcome.trace.model), flat(path[-1]))
    assert_close(outcome.trace.gradient_norms, torch.cat([oracles.gradient_norms(*z) for z in met]))
    hessians = torch.cat([oracles.hessian_norms(*z) for z in met[::3]])
    assert_close(outcome.trace.hessian_norms, hessians)

    x[3], y[3] = x[6], y[6]
    twin_path = oracles.sgd_path(model, x, y, plan.order, plan.step_sizes, loss)
    pairs = zip(path, twin_path, strict=True)
    distances = torch.stack([(flat(a) - flat(b)).norm() for a, b in pairs])
    assert distances[-1] > 0
    assert_close(outcome.comparisons[1].distances, distances[1:])


@pytest.mark.parametrize("loss", [OneMinusSoftmax(scale=2), BoundedCrossEntropy(floor=0.1)])
def test_a_loss_s_parameter_counts(loss, short_chunks):
    plans = mixed_plans("shallow", loss)
    assert_as_in_turn(run_together(plans), plans)


def test_real_targets_and_float32():
    model, x = gb.mlp([3, 4, 1]), oracles.examples(5, [3, 2])[0].float()
    problem = check_problem(model, x, torch.arange(5), "squared", "cpu")
    swaps = [(2, (x[0].double() / 3, 0.25))]
    plan = replace(check_plan(problem, [0, 2, 1, 2], [0.1] * 4, swaps), hessian_every=1)
    plans = [plan, replace(plan, compare=True)]
    found = [*map(numbers, run_together(plans))]
    torch.testing.assert_close(found, [numbers(run_compiled(plan)) for plan in plans])


def test_long_twins_flip_the_same_gates_and_are_one_until_they_part():
    data = gb.load_dataset().train
    problem = check_problem(gb.mlp([784, 15, 10]).double(), data.x, data.y, "cross_entropy", "cpu")
    swaps = [(row, (data.x[999], data.y[999])) for row in (0, 130)]
    plan = check_plan(problem, np.arange(400) % 200, np.full(400, 0.03), swaps)
    plan = replace(plan, hessian_every=50, compare=True)
    outcomes = run_together([plan])
    late = outcomes[0].comparisons[1]
    assert late.differing_gates.sum() > 0
    assert late.distances[:130].max() == late.secants[:130].max() == 0 < late.distances[130]
    assert_as_in_turn(outcomes, [plan])


def test_rounding_that_differs_between_runs_cannot_part_twins(monkeypatch):
    exact = type(NAMED_LOSSES["cross_entropy"]).gradients
    monkeypatch.setattr(
        "genbounds.core.losses.CrossEntropy.gradients",
        lambda *z: exact(*z) * (1 + 1e-15 * torch.arange(len(z[1])).double()[:, None]),
    )
    plan = make_plan("shallow", "cross_entropy", twins=1, compare=True)
    assert run_together([plan])[0].comparisons[0].distances.max() == 0


@pytest.mark.parametrize("hessian_every", [None, 1])
@pytest.mark.parametrize("shape", ["linear", "shallow", "depth-3"])
def test_a_diverging_run_names_the_step_that_the_kernel_names(shape, hessian_every):
    wild = make_plan(shape, "squared", steps=60, rate=1e6, hessian_every=hessian_every)
    with pytest.raises(FloatingPointError, match=r"step \d+ of 60") as expected:
        run_compiled(wild)
    with pytest.raises(FloatingPointError) as found:
        run_together([make_plan(shape, "squared", steps=60, rate=0.01), wild])
    assert str(found.value) == str(expected.value)


def test_an_overflow_in_the_last_step_or_in_a_twin_alone_is_noticed():
    with pytest.raises(FloatingPointError, match="step 1 of 1"):
        run_together([make_plan("linear", "squared", steps=1, rate=1.7e308)])
    plan = make_plan("linear", "squared", twins=2)
    wild = plan.swaps[1]._replace(x=plan.swaps[1].x * 1e30)
    for engine in ENGINES.values():
        with pytest.raises(FloatingPointError, match=f"step {plan.partings()[2] + 1} of 9"):
            engine.train([replace(plan, swaps=[wild])])


def test_unlike_runs_are_refused():
    plan = make_plan("shallow", "squared")
    for other in (make_plan("shallow", "cross_entropy"), make_plan("shallow", "squared", steps=8)):
        with pytest.raises(ValueError, match="must share"):
            run_together([plan, other])


def test_a_plan_of_no_steps_changes_nothing():
    plans = [make_plan("shallow", "squared", steps=0, twins=1, compare=True, hessian_every=1)]
    outcomes = run_together(plans)
    assert flat(outcomes[0].twins[0]).equal(flat(plans[0].problem.model))
    assert_as_in_turn(outcomes, plans)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("shape", ["no-bias", "depth-3"])
def test_a_replayed_graph_takes_the_same_steps(shape, name, monkeypatch, short_chunks):
    graphs, plans = record_graphs(monkeypatch), mixed_plans(shape, name)
    assert_as_in_turn(run_together(plans), plans)
    assert [graph.replays + 1 for graph in graphs] == [9]  # one, kept across chunks


def test_graphs_are_for_long_runs_on_cuda(monkeypatch):
    cuda = torch.device("cuda")
    assert graph_pays(cuda, 1000)
    assert not graph_pays(cuda, 10)
    assert not graph_pays(torch.device("cpu"), 1000)
    monkeypatch.setattr(torch, "are_deterministic_algorithms_enabled", lambda: True)
    assert not graph_pays(cuda, 1000)


def blank_stack(device, loss, steps, runs=3):
    def zeros(*shape, dtype=torch.float64):
        return torch.zeros(shape, dtype=dtype, device=device)

    layers = [Layer(zeros(runs, 784, 128), zeros(runs, 1, 128)), Layer(zeros(runs, 128, 10), None)]
    stack = Lockstep(layers, loss, steps, hessians=True, leaders=zeros(runs, dtype=torch.long))
    whole = zeros(2, runs, dtype=torch.long)
    y = zeros(2, runs, 10) if loss == NAMED_LOSSES["squared"] else whole
    return stack, (zeros(2, runs, 784), y, zeros(2, runs), whole)


@pytest.mark.parametrize("name", LOSSES)
def test_a_chunk_reads_no_value_and_meets_no_stray_tensor(name):
    with FakeTensorMode():  # which has no values to read, and refuses to mix devices
        stack, script = blank_stack("meta", NAMED_LOSSES[name], 2)
        assert stack.advance(*script).is_meta
        assert stack.hessian_norms(script[3][0]).is_meta


def test_memory_is_flat_in_the_steps():
    def held(steps):
        stack, script = blank_stack("meta", NAMED_LOSSES["squared"], steps, runs=100)
        stack.advance(*script)
        tensors = [*vars(stack).values(), *stack._script]
        return sum(t.nbytes for t in tensors if isinstance(t, torch.Tensor))

    assert held(10**4) == held(10**8) < 2 * TAPE_BYTES


@pytest.mark.parametrize(
    ("shape", "name"),
    [("shallow", "cross_entropy"), pytest.param("deep-no-bias", "squared", marks=pytest.mark.slow)],
)
def test_a_whole_stack_runs_on_a_second_device(shape, name):
    with SecondDevice():
        outcomes = run_together(mixed_plans(shape, name, "meta"))
        assert outcomes[0].trace.gradient_norms.device.type == "meta"
        assert outcomes[0].twins[0][0].weight.device.type == "meta"
        assert_as_in_turn(outcomes, mixed_plans(shape, name))


def test_off_the_cpu_the_public_functions_stack_and_wait_no_more_for_more_steps(monkeypatch):
    model, (x, y) = oracles.network(*SHAPES["shallow"]), oracles.examples(5, [5, 3])

    def train(steps, device):
        plan = {"order": np.arange(steps) % 5, "step_sizes": np.full(steps, 0.1), "device": device}
        twins = gb.train_twins(model, x, y, index=1, replacement=(x[0], y[0]), **plan)
        return gb.train_sgd(model, x, y, **plan).hessian_norms.cpu(), twins.distances

    expected, crossings = train(12, "cpu"), []
    monkeypatch.delitem(ENGINES, "cpu")
    monkeypatch.delitem(ENGINES, "any_module")
    for steps in (3, 3, 12):  # the first also probes the device
        with SecondDevice() as device:
            found = train(steps, "meta")
        crossings.append(device.crossings)
    assert_close(found, expected)
    assert 0 < crossings[1] == crossings[2]


@pytest.mark.parametrize("shape", ["shallow", pytest.param("depth-3", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("asked", "runs", "unused"),
    [
        ("auto", 1, "stacked"),
        ("auto", FEWEST_STACKED - 1, "stacked"),
        ("auto", FEWEST_STACKED, "cpu"),
        ("meta", 1, "cpu"),
    ],
)
def test_auto_keeps_a_few_runs_on_the_compiled_loop(asked, runs, unused, shape, monkeypatch):
    options = {"m": 20, "twins": runs - 1, "hessian_every": 4, "compare": True}
    with monkeypatch.context() as patch, SecondDevice():
        patch.setitem(ENGINES, unused, ENGINES[unused]._replace(train=None))
        (outcome,) = run_plans([make_plan(shape, "cross_entropy", device="meta", **options)], asked)
        assert outcome.trace.model[0].weight.device.type == "meta"
        assert outcome.trace.hessian_norms.device.type == "meta"
        found = numbers(outcome)
    assert_close(found, numbers(run_compiled(make_plan(shape, "cross_entropy", **options))))


def test_off_the_cpu_any_other_model_still_trains():
    model, (x, y) = oracles.network(*SHAPES["shallow"]), oracles.examples(5, [5, 3])
    plan = {"order": [0, 3], "step_sizes": [0.1, 0.1], "hessian_every": None}
    with SecondDevice():
        found = gb.train_sgd(
            nn.Sequential(nn.LeakyReLU(1.0), model), x, y, **plan, device="meta"
        ).gradient_norms.cpu()
    assert_close(found, gb.train_sgd(model, x, y, **plan).gradient_norms)


@needs_cuda
@pytest.mark.parametrize("scale", [1, 70], ids=["eager", "graph"])
@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("shape", ["linear", "shallow", "no-bias", "depth-3"])
def test_cuda_matches_the_compiled_kernel(shape, name, scale):
    outcomes = run_together(mixed_plans(shape, name, "cuda", scale))
    assert_as_in_turn(outcomes, mixed_plans(shape, name, "cpu", scale))


@needs_cuda
def test_cuda_does_not_synchronise_within_a_chunk():
    stack, script = blank_stack("cuda", NAMED_LOSSES["cross_entropy"], 1000)
    stack.advance(*script)  # the capture does
    torch.cuda.set_sync_debug_mode("error")
    try:
        stack.advance(*script)
    finally:
        torch.cuda.set_sync_debug_mode("default")
