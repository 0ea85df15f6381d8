"""Save a minibatch run as it goes, and take it up again only if it is the same run."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer

from genbounds.inputs.models.checkpoint import CheckpointError, fingerprint, load_state, save_state
from genbounds.support.progress import tracked
from genbounds.train.history import Tracker
from genbounds.train.unsaved import describe_all

CHECKPOINT_SECONDS = 30.0
_REMEDY = "delete it or name another file"


def identify(stepper: Optimizer, tracker: Tracker, *, batch_size: int, seed: int) -> dict[str, str]:
    """Hash each thing that decides the run, under the name that an error gives it."""
    network = tracker.network
    names = {weight: name for name, weight in network.named_parameters()}
    # Options that are off are left out, since torch adds new ones.
    groups = [
        (
            [names[weight] for weight in group["params"] if weight.requires_grad],
            sorted((k, str(v)) for k, v in group.items() if v and not k.startswith("param")),
        )
        for group in stepper.param_groups
    ]
    layers = [(type(module).__name__, module.training) for module in network.modules()]
    cadences = {name: list(map(int, vars(c).values())) for name, c in tracker.cadences.items()}
    start = [value for value in network.state_dict().values() if isinstance(value, Tensor)]
    splits = [tracker.problem, *tracker.splits.values()]
    return {
        "other layers": fingerprint(layers, []),
        "other initial weights (was the model built from a seed?)": fingerprint(None, start),
        "other data": fingerprint(None, (t for split in splits for t in (split.x, split.y))),
        "another optimizer": fingerprint((type(stepper).__name__, groups), []),
        "another batch_size or seed": fingerprint((batch_size, seed), []),
        "other cadences": fingerprint(cadences, []),
    }


@dataclass
class Resumer:
    """`run` is from `identify`. `first_losses` shows most changes of code at once.

    The two state dicts may not be all that steers a run. So a checkpoint has a hash of the rest,
    too. If that differs, a scheduler has counted or the code was edited, and only taking the steps
    again can tell which, and set the count.
    """

    path: Path
    run: dict[str, str]
    first_losses: Tensor
    stepper: Optimizer
    tracker: Tracker
    _due: float = field(default=0.0, init=False)  # at once, so that a bad path is noticed early

    def restore(self, steps: int, take: Callable[[int], None]) -> int:
        """Reach the saved state, if there is one, and return its step. `take(t)` takes step t."""
        if self.path.is_dir():
            raise ValueError(f"checkpoint must name a file, but {self.path} is a folder")
        if not self.path.exists():
            return 0
        state = load_state(self.path)
        changes = [n for n, old in zip(self.run, state["run"], strict=True) if self.run[n] != old]
        if not changes and not torch.allclose(state["first_losses"], self.first_losses, 1e-4, 1e-6):
            changes = ["a model or loss that computes something else"]
        if changes:
            raise CheckpointError(
                f"the checkpoint {self.path} is of a run with {' and '.join(changes)}; {_REMEDY}"
            )
        if state["step"] > steps:
            raise CheckpointError(
                f"the checkpoint {self.path} is at step {state['step']}, past {steps}; {_REMEDY}"
            )
        hooked = self.stepper._optimizer_step_pre_hooks or self.stepper._optimizer_step_post_hooks
        rest = self._rest()
        if state.get("rest", None if hooked else rest) == rest:  # the first checkpoints have none
            self.tracker.network.load_state_dict(state["model"])
            self.stepper.load_state_dict(state["optimizer"])
            self.tracker.rows = state["rows"]
        else:
            self._take_again(state, take)
        return int(state["step"])

    def _take_again(self, state: dict[str, Any], take: Callable[[int], None]) -> None:
        warnings.warn(
            f"the {state['step']} steps in {self.path} are taken again, since something that a "
            "checkpoint cannot hold has changed: a scheduler, a counter, a setting or some code",
            stacklevel=5,
        )
        for step in tracked(range(state["step"]), "Training again", "steps"):
            take(step)
        for name, value in self.tracker.network.state_dict().items():
            stored = state["model"][name]
            if isinstance(value, Tensor) and not torch.allclose(value.cpu(), stored, 1e-4, 1e-6):
                raise CheckpointError(
                    f"the checkpoint {self.path} is of a run with a model, loss, scheduler or "
                    f"hook that computes something else; {_REMEDY}"
                )

    def _rest(self) -> str:
        network, stepper = self.tracker.network, self.stepper
        saved = [stepper.state, stepper.param_groups, stepper.defaults]
        saved += network.state_dict(keep_vars=True).values()
        roots = [network, stepper, self.tracker.problem.loss]
        return fingerprint(list(describe_all(roots, saved)), [])

    def save_if_due(self, step: int, *, last: bool) -> None:
        if last or time.monotonic() >= self._due:
            state = {
                "run": list(self.run.values()),
                "first_losses": self.first_losses,
                "rest": self._rest(),
                "step": int(step),
                "rows": self.tracker.rows,
                "model": self.tracker.network.state_dict(),
                "optimizer": self.stepper.state_dict(),
            }
            save_state(self.path, state)
            self._due = time.monotonic() + CHECKPOINT_SECONDS
