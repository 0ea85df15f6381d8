"""Training as the sensitivity report's Theorem 1 assumes it, and its leave-one-out stability."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from genbounds.core.losses import BoundedCrossEntropy, LossLike
from genbounds.core.perceptron import gaussian_mlp
from genbounds.experiments.spec import Spec, shared_dataset, stream
from genbounds.inputs.data.dataset import Split
from genbounds.inputs.models.checks import check_problem
from genbounds.inputs.models.copies import working_copy
from genbounds.measure import accuracy, losses, spectral_norm
from genbounds.support.devices import Device
from genbounds.theory.sensitivity import parameter_sensitivity
from genbounds.train import Cadence, History, SpectralRatioSGD, train_minibatch

# A loss in [0, 1], as the report's bound needs. `LOSS.slope` is its Lipschitz constant.
LOSS = BoundedCrossEntropy()


def train_leaving_out(
    model: nn.Module,
    x: Tensor,
    y: Tensor,
    *,
    removed: Sequence[int],
    steps: int,
    step_size: float,
    loss: LossLike,
    device: Device = None,
) -> list[nn.Module]:
    """Return the model trained on every example, and then without each of `removed` in turn.

    Each parameter moves by `step_size` at each step. All the runs are stepped together.
    """
    problem = check_problem(model, x, y, loss, device)
    inputs, targets = problem.examples(slice(None), problem.dtype)
    runs = [working_copy(problem, problem.dtype) for _ in range(1 + len(removed))]
    kept = torch.ones(len(runs), len(x), dtype=problem.dtype, device=problem.device)
    kept[range(1, len(runs)), list(removed)] = 0

    def total(weights: dict[str, Tensor], mask: Tensor) -> Tensor:
        return mask @ problem.loss(torch.func.functional_call(runs[0], weights, (inputs,)), targets)

    stacked = {name: w.detach() for name, w in torch.func.stack_module_state(runs)[0].items()}
    for _ in range(steps):
        for name, gradient in torch.func.vmap(torch.func.grad(total))(stacked, kept).items():
            lengths = gradient.norm(dim=tuple(range(1, gradient.dim())), keepdim=True)
            stacked[name].addcdiv_(gradient, lengths.where(lengths > 0, 1), value=-step_size)
    for k, run in enumerate(runs):
        run.load_state_dict({name: weights[k] for name, weights in stacked.items()}, strict=False)
    return runs


@dataclass(frozen=True, kw_only=True)
class UnitSteps(Spec):
    """Unit inputs, a loss in [0, 1], a leaky ReLU, and full-batch steps of length `step_size`.

    `seed` sets the start, and `data_seed` the sample. `depth` counts the weight matrices.
    """

    m: int = 1000
    data_seed: int = 0
    width: int = 64
    depth: int = 2
    leak: float = 0.1
    iterations: int = 200
    step_size: float = 0.05
    removals: int = 8

    @property
    def widths(self) -> list[int]:
        data = shared_dataset(self.dataset)
        return [data.features, *[self.width] * (self.depth - 1), data.classes]

    def examples(self, dtype: torch.dtype | None = None) -> tuple[Split, Split]:
        data, rng = shared_dataset(self.dataset), stream("data", self.data_seed)
        train = data.train.sample(self.m, rng, "m", least=2)
        test = data.test.sample(min(1000, len(data.test)), rng, "the test set")
        train, test = (
            Split(nn.functional.normalize(part.x.to(dtype=dtype)), part.y) for part in (train, test)
        )
        return train, test

    def network(self, widths: list[int] | None = None) -> nn.Sequential:
        return gaussian_mlp(widths or self.widths, stream("initialisation", self.seed), self.leak)

    def train(self, model: nn.Module, train: Split, test: Split, device: Device = None) -> History:
        cadence = Cadence(max(1, self.iterations // 40), early_steps=20)
        return train_minibatch(
            model,
            train.x,
            train.y,
            test=(test.x, test.y),
            steps=self.iterations,
            batch_size=len(train),
            optimizer=partial(SpectralRatioSGD, lr=self.step_size, coefficient=0.0),
            loss=LOSS,
            cadences={"batch": None, "train": cadence, "test": cadence, "norms": cadence},
            device=device,
        )

    def measure(self, device: Device, checkpoint: Path | None = None) -> dict[str, Any]:
        """Remove each of the first few examples. The sample's order is random."""
        (train, test), removed = self.examples(), range(min(self.removals, self.m))
        full, *others = train_leaving_out(
            self.network().double(),  # rounding must not pass for a removal's effect
            train.x,
            train.y,
            removed=removed,
            steps=self.iterations,
            step_size=self.step_size,
            loss=LOSS,
            device=device,
        )
        own = losses(full, train.x, train.y, LOSS).double()
        unseen = losses(full, test.x, test.y, LOSS).double()
        norms = [spectral_norm(weight) for weight in full.parameters()]
        rows = []
        for index, other in zip(removed, others, strict=True):
            new = losses(other, train.x, train.y, LOSS).double()
            pairs = zip(full.parameters(), other.parameters(), strict=True)
            changes = [(before - after).detach() for before, after in pairs]
            reach = parameter_sensitivity(
                spectral_norms=norms, changes=[spectral_norm(change) for change in changes]
            )
            rows.append(
                {
                    "pointwise": float((new - own)[index].abs()),
                    "fresh": float((losses(other, test.x, test.y, LOSS) - unseen).abs().mean()),
                    "whole_sample": float(
                        abs((new.sum() - new[index]) / (self.m - 1) - own.mean())
                    ),
                    "sensitivity_bound": LOSS.slope * float(reach),
                    "distance_sq": max(float(torch.square(change).sum()) for change in changes),
                }
            )
        return {name: [row[name] for row in rows] for name in rows[0]} | {
            "gap": unseen.mean() - own.mean(),
            "accuracy": accuracy(full, test.x, test.y),
        }
