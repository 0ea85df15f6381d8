from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from stand_ins import SecondDevice

from genbounds.engines import ENGINES
from genbounds.experiments import run
from genbounds.experiments.reproduce import _device_name, reproduce
from genbounds.experiments.run import run_live, stackable_groups
from genbounds.experiments.spec import Study, as_measurements, shared_dataset
from genbounds.papers.registry import STUDIES
from genbounds.papers.stability import single_example
from genbounds.papers.stability.single_example import SingleExampleSpec
from genbounds.papers.stability.specs import AverageStability, TrainingConstants, Twins
from genbounds.papers.stability.two_digits import TwoDigits

SMALL = {"m": 12, "n_test": 9, "width": 6, "alpha0": 0.05}
KINDS = [
    SingleExampleSpec(**SMALL),
    TrainingConstants(**SMALL, blocks=4, compare_norms=True),
    Twins(**SMALL, twins=3, hessian_every=5, loss="bounded_cross_entropy"),
    AverageStability(**SMALL, twins=3, loss="squared", schedule="slow"),
]
each_kind = pytest.mark.parametrize("spec", KINDS, ids=lambda spec: type(spec).__name__)


def varied(spec):
    other = replace(spec, seed=1, data_seed=2, m=6, epochs=2, schedule="constant", alpha0=0.002)
    return [spec, other, replace(spec, m=3, epochs=4, n_test=4, initialisation="he")]


def run_stacked(group, device):
    return [*map(as_measurements, group[0].measure_together(group, device))]


def assert_as_alone(found, specs):
    for measurements, spec in zip(found, specs, strict=True):
        expected = spec.run()
        assert list(measurements) == list(expected)
        for name, value in expected.items():
            rtol = 1e-6 if value.dtype == np.float32 else 1e-8
            np.testing.assert_allclose(
                measurements[name], value, rtol, 1e-13, err_msg=name, strict=True
            )


@each_kind
def test_a_stack_of_specs_equals_each_alone(spec, monkeypatch):
    [group] = stackable_groups(varied(spec))
    with monkeypatch.context() as patch:
        patch.setitem(ENGINES, "cpu", ENGINES["stacked"])
        found = run_stacked(group, "cpu")
    assert_as_alone(found, group)


@each_kind
def test_a_spec_and_its_twins_are_one_stack_on_a_second_device(spec, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delitem(ENGINES, "cpu")
        patch.delitem(ENGINES, "any_module")
        with SecondDevice():
            found = spec.run("meta")
    assert_as_alone([found], [spec])


@pytest.mark.slow
def test_a_study_off_the_cpu_runs_in_stacks_and_keeps_its_order(monkeypatch):
    specs = [*varied(KINDS[1]), KINDS[0], *varied(KINDS[2])]
    sizes, engine = [], ENGINES["stacked"]
    counting = engine._replace(train=lambda plans: sizes.append(len(plans)) or engine.train(plans))
    monkeypatch.setitem(ENGINES, "stacked", counting)
    with SecondDevice():
        records = run_live(specs, "meta"), reproduce(Study("mine", specs[3:], []), "meta")
    assert sorted(sizes) == [1, 1, 3, 3, 3]
    assert_as_alone([each.arrays for record in records for each in record], specs + specs[3:])


def test_auto_reaches_the_choice_of_engine_and_a_scheduler_s_workers(monkeypatch):
    with monkeypatch.context() as patch, SecondDevice():
        patch.setattr(single_example, "resolve_device", lambda device: torch.device("meta"))
        patch.delitem(ENGINES, "stacked")
        found = KINDS[0].run("auto")
    assert_as_alone([found], KINDS[:1])
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert (_device_name("auto", None), _device_name("auto", "a scheduler")) == ("cpu", "auto")


def test_groups_hold_every_spec_once_and_only_like_with_like():
    @dataclass(frozen=True, kw_only=True)
    class Custom(SingleExampleSpec):
        def measure(self, device):
            return {"seed": self.seed}

    base = KINDS[1]
    alone = [replace(base, width=7), replace(base, loss="squared"), KINDS[0]]
    alone += [replace(base, m=13)]
    never = (
        [TwoDigits()]
        + [replace(base, variant="tanh", seed=k) for k in range(2)]
        + [Custom(), Custom(seed=1)]
    )
    groups = list(stackable_groups(iter([*never, *alone, *varied(base), base])))
    assert groups == [*([spec] for spec in alone), varied(base)]


def test_the_paper_s_experiments_fill_few_stacks_within_the_memory_bound(monkeypatch):
    digits = shared_dataset("mnist-5k")
    monkeypatch.setattr(single_example, "shared_dataset", lambda name: digits)
    assert len([*stackable_groups(STUDIES["experiment-1"].runs)]) == 1
    groups = list(stackable_groups(STUDIES["experiment-2"].runs))
    assert 1 < len(groups) < 10
    assert all(sum(4 * 784 * spec.m for spec in group) < run.GROUP_BYTES for group in groups)
    monkeypatch.setattr(run, "GROUP_BYTES", 1)
    assert list(map(len, stackable_groups(varied(KINDS[0])))) == [1, 1, 1]


def test_a_diverging_spec_fails_its_group(monkeypatch):
    monkeypatch.setitem(ENGINES, "cpu", ENGINES["stacked"])
    calm = TrainingConstants(**SMALL | {"m": 60, "alpha0": 1e-4}, loss="squared")
    with pytest.raises(FloatingPointError, match=r"at step \d+ of 60"):
        run_stacked([calm, replace(calm, alpha0=1e3, schedule="constant")], "cpu")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@each_kind
def test_cuda_agrees_with_the_cpu(spec):
    group = [replace(spec, m=700, alpha0=0.002, seed=seed) for seed in range(3)]
    assert_as_alone(run_stacked(group, "cuda"), group)
