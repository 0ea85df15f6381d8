"""Twins from a start at which even the smallest steps decide the predictions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from genbounds.core.losses import NAMED_LOSSES, LossLike, label_margins
from genbounds.core.sgd import Outcome
from genbounds.experiments.spec import fitted_size, one_of, shared_dataset, stream
from genbounds.inputs.data.dataset import Split
from genbounds.measure import gradient_norms, losses
from genbounds.papers.stability.single_example import Instance
from genbounds.papers.stability.specs import Twins
from genbounds.theory.stability import SCHEDULES

_CENTRING_EXAMPLES = 5000
_MARGIN_QUANTILES = 200


def _in_turns(labels: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return an order in which the classes take turns, for as long as each lasts.

    >>> _in_turns(np.array([0, 0, 0, 1, 1])).tolist()
    [0, 3, 1, 4, 2]
    """
    turns = np.empty_like(labels)
    for label in np.unique(labels):
        turns[labels == label] = np.arange(np.sum(labels == label))
    return np.argsort(turns, kind="stable")


@dataclass(frozen=True, kw_only=True)
class ZeroedStart(Twins):
    """Twins whose output layer may start at zero, and whose inputs may be centred.

    Centring subtracts a mean and gives all inputs one length. Both come from training examples
    outside the sample, so that replacing one example of the sample changes no other. With
    `balanced`, the sample and the test set each have equally many examples of every class.
    """

    loss: str = one_of(NAMED_LOSSES, default="bounded_cross_entropy")
    schedule: str = one_of(SCHEDULES, default="constant")
    zeroed: bool = True
    centred: bool = True
    balanced: bool = True
    scaling: str = one_of(("unit",), default="unit")
    variant: str = one_of(("relu",), default="relu")

    def sample(self) -> tuple[Split, Split]:
        data, rng = shared_dataset(self.dataset), stream("data", self.data_seed)
        n_test = fitted_size(self.n_test, Twins.n_test, data.test)
        most = len(data.train) - self.centred  # the centring needs an example of its own
        for name, size, limit in (("m", self.m, most), ("n_test", n_test, len(data.test))):
            if size > limit:
                raise ValueError(f"{name} must be at most {limit}, not {size}")

        def shuffled(part: Split) -> Tensor:
            rows = rng.permutation(len(part))
            return torch.from_numpy(
                rows[_in_turns(part.y.numpy()[rows])] if self.balanced else rows
            )

        rows = shuffled(data.train)
        train, test = data.train[rows[: self.m]], data.test[shuffled(data.test)[:n_test]]
        if not self.centred:
            return train, test
        spare = data.train.x[rows[self.m :][:_CENTRING_EXAMPLES]].double()
        centre = spare.mean(0)
        length = (spare - centre).square().sum(1).mean().sqrt()

        def centred(part: Split) -> Split:
            directions = nn.functional.normalize(part.x - centre, dim=1)
            return Split((length * directions).to(part.x.dtype), part.y)

        return centred(train), centred(test)

    def summarise(self, draw: Instance, outcome: Outcome) -> dict[str, Any]:
        model, train, test = outcome.trace.model, draw.train, draw.test
        own = losses(model, train.x, train.y, label_margins).cpu().numpy()
        # The lower end of each equal share, so that a loss computed from them errs upward.
        shares = np.arange(_MARGIN_QUANTILES) / _MARGIN_QUANTILES
        return super().summarise(draw, outcome) | {
            "train_loss": losses(model, train.x, train.y, draw.loss).mean(),
            "train_accuracy": np.mean(own > 0),
            "margins": np.quantile(own, shares, method="lower"),
            "margin_lipschitz": gradient_norms(model, test.x, test.y, label_margins).max(),
        }

    def _network(self, features: int, classes: int) -> tuple[nn.Module, LossLike]:
        model, loss = super()._network(features, classes)
        if self.zeroed:
            for parameter in list(model.children())[-1].parameters():
                nn.init.zeros_(parameter)
        return model, loss
