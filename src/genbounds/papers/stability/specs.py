"""The single-example experiments: the constants along a run, twins, and average stability."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from genbounds.core.sgd import Outcome, Plan
from genbounds.experiments.spec import one_of, shared_dataset, stream
from genbounds.inputs.data.dataset import Split
from genbounds.measure import gradient_norms, hessian_frobenius_norms, hessian_norms, losses
from genbounds.papers.stability.single_example import Instance, SingleExampleSpec
from genbounds.theory.stability import log_recursion
from genbounds.train.sgd import gate_aware_terms

_CHECKPOINTS = 10
_PAPER_INTERVAL = 20  # the paper's figure 1 is drawn every 20 steps


@dataclass(frozen=True, kw_only=True)
class TrainingConstants(SingleExampleSpec):
    """Experiments 1 and 2: both norms at every step, as maxima and means over `blocks` stretches.

    With `compare_norms`, also take the Hessian's spectral and Frobenius norms over the whole
    sample at the final weights.
    """

    blocks: int = 200
    compare_norms: bool = False

    def plan(self, draw: Instance) -> Plan:
        checkpoints = _edges(self.steps, _CHECKPOINTS)[1:].tolist()
        return replace(draw.plan(), hessian_every=1, checkpoints=checkpoints)

    def summarise(self, draw: Instance, outcome: Outcome) -> dict[str, Any]:
        trace, model = outcome.trace, outcome.trace.model
        assert trace.hessian_norms is not None
        both = torch.stack([trace.gradient_norms, trace.hessian_norms]).cpu().numpy()
        train, test = (draw.train.x, draw.train.y, draw.loss), (draw.test.x, draw.test.y, draw.loss)
        edges = _edges(self.steps, self.blocks)
        moved = zip(model.parameters(), draw.model.parameters(), strict=True)
        measured = {
            "block_ends": edges[1:],
            "checkpoints": _edges(self.steps, _CHECKPOINTS),
            "accuracy": [draw.test_accuracy(each) for each in (draw.model, *outcome.checkpoints)],
            "train_loss": losses(model, *train).mean(),
            "test_loss": losses(model, *test).mean(),
            "test_lipschitz": gradient_norms(model, *test).max(),
            "distance_moved": torch.stack([torch.dist(*pair) for pair in moved]).norm().detach(),
        }
        for name, norms in zip(("gradient", "hessian"), both, strict=True):
            means = np.add.reduceat(norms, edges[:-1]) / np.diff(edges)
            measured[f"{name}_max"] = np.maximum.reduceat(norms, edges[:-1]).astype(np.float32)
            measured[f"{name}_mean"] = means.astype(np.float32)
            measured[f"{name}_rms"] = np.sqrt(np.mean(norms**2))
            measured[f"{name}_max_sampled"] = norms[::_PAPER_INTERVAL].max()
        if self.compare_norms:
            measured["final_spectral"] = hessian_norms(model, *train).max()
            measured["final_frobenius"] = hessian_frobenius_norms(model, *train).max()
        return measured


def _edges(steps: int, pieces: int) -> np.ndarray[Any, Any]:
    return np.unique(np.arange(pieces + 1) * steps // pieces)


def stratified_positions(
    m: int, count: int, rng: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Draw steps from 1 to m, and weights that make their weighted mean unbiased.

    Early steps are the largest and count for the most, so the strata are short at the start.

    >>> stratified_positions(8, 2, np.random.default_rng(0))[1].tolist()
    [0.125, 0.875]
    """
    edges = np.unique(np.ceil(m * np.linspace(0, 1, count + 1) ** 3).astype(np.int64))
    return rng.integers(edges[:-1], edges[1:]) + 1, np.diff(edges) / m


def twin_arguments(draw: Instance, position: int, test_row: int) -> dict[str, Any]:
    """Describe twins that part at step `position`, where the second meets a test example."""
    return {
        "model": draw.model,
        "x": draw.train.x,
        "y": draw.train.y,
        "index": int(draw.order[position - 1]),
        "replacement": (draw.test.x[test_row], draw.test.y[test_row]),
        "order": draw.order,
        "step_sizes": draw.step_sizes,
    }


@dataclass(frozen=True, kw_only=True)
class Twins(SingleExampleSpec):
    """A run and up to `twins` neighbours. Hessian norms are taken along the first run only."""

    twins: int = 16
    hessian_every: int = 1
    gate_aware: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gate_aware and (self.loss, self.variant) != ("cross_entropy", "relu"):
            raise ValueError("the gate-aware bound needs the relu variant and cross_entropy")

    def plan(self, draw: Instance) -> Plan:
        positions, _, test_rows = self._neighbours(draw)
        replacements = list(zip(draw.order[positions - 1], test_rows, strict=True))
        return replace(draw.plan(replacements), hessian_every=self.hessian_every, compare=True)

    def summarise(self, draw: Instance, outcome: Outcome) -> dict[str, Any]:
        base = outcome.trace
        assert base.hessian_norms is not None
        train, test = (draw.train.x, draw.train.y, draw.loss), (draw.test.x, draw.test.y, draw.loss)
        positions, weights, test_rows = self._neighbours(draw)
        pairs, test_losses = outcome.comparisons, losses(base.model, *test).cpu().numpy()
        changes = [abs(losses(pair.twin, *test).cpu().numpy() - test_losses) for pair in pairs]
        by_test_point = weights @ np.stack(changes)
        measured = {
            "position": positions,
            "weight": weights,
            "distance": [pair.distances[-1].item() for pair in pairs],
            "twin_lipschitz": [pair.gradient_norms.max().item() for pair in pairs],
            "secant": [pair.secants.max().item() for pair in pairs],
            "flips": [torch.count_nonzero(pair.differing_gates).item() for pair in pairs],
            "accuracy": draw.test_accuracy(base.model),
            "gap": test_losses.mean() - losses(base.model, *train).mean().item(),
            "gradient_rms": base.gradient_norms.square().mean().sqrt(),
            "hessian_max": base.hessian_norms.max(),
            "test_lipschitz": gradient_norms(base.model, *test).max(),
            "worst_loss_change": by_test_point.max(),
            "mean_loss_change": by_test_point.mean(),
        }
        if self.gate_aware:
            measured["log_gate_aware"] = [
                log_recursion(*gate_aware_terms(**twin_arguments(draw, position, test_row)))[-1]
                for position, test_row in zip(positions, test_rows, strict=True)
            ]
        return measured

    def _neighbours(
        self, draw: Instance
    ) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.int64]]:
        """Return each twin's parting step, its weight, and the test row that it meets there."""
        rng = stream("twins", self.seed)
        positions, weights = stratified_positions(self.m, self.twins, rng)
        return positions, weights, rng.integers(len(draw.test), size=len(positions))


@dataclass(frozen=True, kw_only=True)
class AverageStability(SingleExampleSpec):
    """One sample and `twins` of its neighbours, each scored on the example that it lacks.

    The distribution is the uniform one on a data set's training split. Samples are drawn from it
    with replacement, so they are truly independent, and the risk is an exact average.
    """

    twins: int = 50
    random_labels: bool = False
    scaling: str = one_of(("unit",), default="unit")
    variant: str = one_of(("relu",), default="relu")

    def sample(self) -> tuple[Split, Split]:
        data = shared_dataset(self.dataset)
        population = data.train
        if self.random_labels:
            population = population.with_random_labels(stream("labels"), data.classes)
        rows = stream("data", self.data_seed).integers(len(population), size=self.m)
        return population[torch.from_numpy(rows)], population

    def plan(self, draw: Instance) -> Plan:
        return draw.plan(self._replacements(draw))

    def summarise(self, draw: Instance, outcome: Outcome) -> dict[str, Any]:
        train, population, model = draw.train, draw.test, outcome.trace.model
        own_losses = losses(model, train.x, train.y, draw.loss)
        changes = [
            losses(twin, train.x[[i]], train.y[[i]], draw.loss) - own_losses[i]
            for twin, (i, _) in zip(outcome.twins, self._replacements(draw), strict=True)
        ]
        return {
            "loss_change": torch.cat(changes),
            "gap": losses(model, population.x, population.y, draw.loss).mean() - own_losses.mean(),
            "accuracy": draw.test_accuracy(model),
            "train_accuracy": replace(draw, test=train).test_accuracy(model),
        }

    def _replacements(self, draw: Instance) -> list[tuple[int, int]]:
        rng, size = stream("twins", self.seed), len(draw.test)
        return [(int(rng.integers(self.m)), int(rng.integers(size))) for _ in range(self.twins)]
