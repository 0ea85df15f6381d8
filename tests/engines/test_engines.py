"""One table of cases, crossed with every engine, against the oracles."""

from dataclasses import replace
from functools import cache

import oracles
import pytest
import torch
from oracles import CASES, LOSSES, SHAPES, assert_close, flat
from stand_ins import SecondDevice
from torch import nn

from genbounds.engines import ENGINES, choose_engine
from genbounds.inputs.models.checks import check_problem
from genbounds.train.sgd import check_plan, run_plans

ORDER = [3, 0, 4, 1, 2, 1, 4, 0, 3, 2]
STEPS = [0.05 / t**0.5 for t in range(1, 11)]
each_case = pytest.mark.parametrize(("shape", "name"), CASES)
each_engine = pytest.mark.parametrize("engine", ENGINES)


def case(shape, scale=0.5):
    return oracles.network(*SHAPES[shape], scale=scale), *oracles.examples(6, SHAPES[shape][0])


@cache
def expected_norms(shape, name):
    arguments = *case(shape, 0.7), LOSSES[name]
    return oracles.gradient_norms(*arguments), oracles.hessian_norms(*arguments)


@cache
def expected_run(shape, name):
    """Return both paths, and what each step measures. The twin has example 5 in place of 4."""
    (model, x, y), loss = case(shape), LOSSES[name]
    twin_order = [5 if row == 4 else row for row in ORDER]
    path, twin = (oracles.sgd_path(model, x, y, rows, STEPS, loss) for rows in (ORDER, twin_order))
    steps = []
    for t, (row, twin_row) in enumerate(zip(ORDER, twin_order, strict=True)):
        first = oracles.gradient(path[t], x[row], y[row], loss)
        second = oracles.gradient(twin[t], x[twin_row], y[twin_row], loss)
        differing = oracles.gates(path[t], x[row]) != oracles.gates(twin[t], x[row])
        distance = (flat(path[t + 1]) - flat(twin[t + 1])).norm()
        steps.append(
            [first.norm(), second.norm(), (first - second).norm(), differing.sum(), distance]
        )
    met = [(path[t], x[[ORDER[t]]], y[[ORDER[t]]], loss) for t in range(0, len(ORDER), 3)]
    hessians = torch.cat([oracles.hessian_norms(*each) for each in met])
    return path, twin, torch.tensor(steps, dtype=torch.float64).T, hessians


def plan_of(shape, loss, **asked):
    model, x, y = case(shape)
    problem = check_problem(model, x, y, loss, "cpu")
    return replace(check_plan(problem, ORDER, STEPS, [(4, (x[5], y[5]))]), **asked)


def assert_is_the_run(outcome, shape, name):
    path, twin, (norms, *_), hessians = expected_run(shape, name)
    assert_close(flat(outcome.trace.model), flat(path[-1]))
    assert_close(outcome.trace.gradient_norms, norms)
    assert_close(outcome.trace.hessian_norms, hessians)
    assert_close(flat(outcome.checkpoints[0]), flat(path[4]))
    assert_close(flat(outcome.twins[0]), flat(twin[-1]))


@pytest.mark.parametrize("engine", ["cpu", "any_module"])  # "stacked" measures as "cpu" does
@each_case
def test_norms_match_autograd_and_the_dense_hessian(shape, name, engine):
    gradients, hessians = expected_norms(shape, name)
    for loss in (name, LOSSES[name]):
        problem = check_problem(*case(shape, 0.7), loss, "cpu")
        assert_close(ENGINES[engine].norms(problem, 1), gradients)
        assert_close(ENGINES[engine].norms(problem, 2), hessians)


@each_engine
@each_case
def test_a_run_matches_torch_sgd(shape, name, engine):
    plan = plan_of(shape, name, hessian_every=3, checkpoints=[4])
    assert_is_the_run(ENGINES[engine].train([plan])[0], shape, name)
    assert torch.equal(flat(plan.problem.model), flat(case(shape)[0]))


@each_engine
@each_case
def test_twins_match_two_separate_runs(shape, name, engine):
    path, twin, columns, _ = expected_run(shape, name)
    (outcome,) = ENGINES[engine].train([plan_of(shape, name, compare=True)])
    (pair,) = outcome.comparisons
    assert pair.replaced.tolist() == [row == 4 for row in ORDER]
    assert_close([flat(pair.model), flat(pair.twin)], [flat(path[-1]), flat(twin[-1])])
    found = [
        *pair.gradient_norms,
        pair.gradient_gaps,
        pair.differing_gates.double(),
        pair.distances,
    ]
    assert_close(torch.stack(found), columns)
    assert_close(outcome.trace.gradient_norms, columns[0])


@each_case
def test_a_run_is_the_same_with_a_loss_of_one_s_own_or_an_unknown_model(shape, name):
    asked = {"hessian_every": 3, "checkpoints": [4]}
    own_loss, named = plan_of(shape, LOSSES[name], **asked), plan_of(shape, name, **asked)
    for plan in (own_loss, replace(named, problem=replace(named.problem, perceptron=None))):
        assert_is_the_run(run_plans([plan])[0], shape, name)


@pytest.mark.parametrize(
    ("activation", "loss", "device", "measuring", "training"),
    [
        (nn.ReLU, "squared", "cpu", "cpu", "cpu"),
        (nn.ReLU, LOSSES["squared"], "cpu", "cpu", "any_module"),
        (nn.Tanh, "squared", "cpu", "any_module", "any_module"),
        (nn.ReLU, "squared", "meta", "stacked", "stacked"),
        (nn.ReLU, LOSSES["squared"], "meta", "stacked", "any_module"),
    ],
)
def test_the_choice_follows_its_rules(activation, loss, device, measuring, training):
    model, x, y = case("shallow")
    model[1] = activation()
    with SecondDevice():
        problem = check_problem(model, x, y, loss, device)
    assert choose_engine(problem) is ENGINES[measuring]
    assert choose_engine(problem, training=True) is ENGINES[training]
