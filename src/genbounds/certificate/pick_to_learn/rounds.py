"""Run Pick-to-Learn's rounds, keep the best, and resume after a kill.

Nothing here changes what a round does. The certificate pays for every round that could be chosen,
so when to count the mistakes, and when to stop, may depend on all of the data.
"""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from genbounds.certificate.pick_to_learn.picking import Picker, put_back, tensors_of
from genbounds.certificate.pick_to_learn.recipe import MOST_ROUNDS
from genbounds.inputs.data.tally import Tally
from genbounds.inputs.models.checkpoint import CheckpointError, fingerprint, load_state, save_state
from genbounds.inputs.models.copies import copy_module
from genbounds.support.progress import progress
from genbounds.theory.bound import Bound, rounded_up
from genbounds.theory.compression import compression_bound
from genbounds.train.unsaved import describe_all

SAVE_SECONDS = 5.0  # between two checkpoints, and two lines of the log
_PATIENCE = 8  # rounds
_NONE = partial(torch.zeros, 0, dtype=torch.long)


@dataclass
class Search:
    """The best round so far, and the (round, picked, other mistakes) of each that was counted."""

    rounds: int = 0
    picked: int = 0
    weights: dict[str, Any] = field(default_factory=dict)
    compression: Tensor = field(default_factory=_NONE)  # the picks, and then the other mistakes
    wrong_picks: Tensor = field(default_factory=_NONE)  # looked for only if there are copies
    path: list[tuple[int, int, int]] = field(default_factory=list)
    trained: int = 0  # examples shown to the learner since the last count
    finished: bool = False

    @property
    def wrong(self) -> Tensor:
        return torch.cat([self.wrong_picks, self.compression[self.picked :]])

    def size(self, tally: Tally) -> tuple[int, int]:
        return tally.count(self.compression[: self.picked], self.wrong)

    def bound(self, tally: Tally, delta: float) -> Bound:
        k, m = self.size(tally)
        return compression_bound(k=k, m=m, delta=delta)

    def count(self, picker: Picker, tally: Tally) -> None:
        wrong, picked = picker.mistakes(), len(picker.picked)
        copied = picker.picked if (tally.examples > 1).any() else _NONE()
        wrong_picks = picker.judge().wrong(picker.examples, copied)
        self.path.append((picker.rounds, picked, len(wrong)))
        self.trained = 0
        k, _ = tally.count(picker.picked, torch.cat([wrong_picks, wrong]))
        if not self.rounds or k < self.size(tally)[0]:
            self.rounds, self.picked, self.wrong_picks = picker.rounds, picked, wrong_picks
            self.compression = torch.cat([picker.picked, wrong])
            self.weights = tensors_of(picker.network)
        # Early rounds may all be near chance, so patience runs out only once enough is picked.
        enough = picked >= max(1.4 * self.picked, len(self.compression) / 2)
        stalled = enough and picker.rounds >= self.rounds + _PATIENCE
        self.finished = stalled or picked >= len(self.compression)


def run_rounds(
    picker: Picker,
    tally: Tally,
    rounds: int | None,
    checkpoint: Path | None,
    log: Callable[[str], object] | None,
    delta: float,
) -> Search:
    """Do `rounds` rounds, or with None find the best. Leave its weights in `picker.network`."""
    identity = {} if checkpoint is None else _identity(picker, tally, rounds)
    temporary = checkpoint is not None and checkpoint.is_dir()
    if checkpoint is not None and temporary:
        checkpoint /= f"compression-{fingerprint(identity, [])[:16]}.safetensors"
    search, due = _resumed(picker, checkpoint, identity), time.monotonic()
    with progress("Picking", rounds and rounds - picker.rounds, "rounds") as advance:
        while not search.finished:
            picker.advance()
            search.trained += (
                picker.recipe.round_steps(len(picker.picked)) * picker.recipe.batch_size
            )
            last = picker.rounds == (rounds or MOST_ROUNDS)
            # A count runs every example, so it waits until training has cost a few times as much.
            if last or (rounds is None and search.trained >= len(picker.examples)):
                search.count(picker, tally)
            search.finished |= last
            advance(1)
            if not search.finished and time.monotonic() < due:
                continue
            if checkpoint is not None:
                state = {"picker": picker.state(), "search": vars(search)}
                whole = search.finished or _training(picker, tally) == identity["training"]
                save_state(checkpoint, identity | state | {"whole": whole})
            if log is not None:
                line = f"round {picker.rounds}: {len(picker.picked):,} picked"
                if search.rounds:
                    best = rounded_up(search.bound(tally, delta))
                    line += f"; the best certificate is {best:.4f}, from round {search.rounds}"
                log(line)
            due = time.monotonic() + SAVE_SECONDS
    if checkpoint is not None and temporary:
        checkpoint.unlink(missing_ok=True)
    put_back(picker.network, search.weights)
    return search


def _resumed(picker: Picker, checkpoint: Path | None, identity: dict[str, str]) -> Search:
    """A run that moved a scheduler or a counter, which no file holds, has to start again."""
    if checkpoint is None or not checkpoint.exists():
        return Search()
    state = load_state(checkpoint)
    if "identity" not in state or any(state.get(k, ours) != ours for k, ours in identity.items()):
        raise CheckpointError(
            f"the checkpoint {checkpoint} is of a run with another model, other data or other "
            "settings (start=given among them); delete it or name another file"
        )
    if not state.get("whole", True):
        return Search()
    picker.restore(state["picker"])
    return Search(**state["search"])


@torch.no_grad()
def _identity(picker: Picker, tally: Tally, rounds: int | None) -> dict[str, str]:
    """Hash the data, the start and the settings of a run that is at its start."""
    network, batch = copy_module(picker.network), picker.first_batch()
    run = (network, picker.optimizer, picker.recipe, picker.seed, rounds, picker.device.type)
    text = re.sub(r" at 0x\w+|_genbounds_model_\w+", "", repr(run))
    text = text.replace("TrainingSettings(", "Recipe(")  # as files have it
    data = torch.from_numpy(picker.hashes.view("int64"))
    tensors = [*network.parameters(), *network.buffers(), data, batch, network(batch.clone())]
    return {"identity": fingerprint(text, tensors), "training": _training(picker, tally)}


def _training(picker: Picker, tally: Tally) -> str:
    """Hash what steers the rounds, and yet is in no checkpoint: code, attributes and counters."""
    learner, optimizer = picker.learner, picker.optimizer
    saved = [*learner.parameters(), *learner.buffers()]
    saved_by_optimizer = [optimizer.state, optimizer.param_groups, optimizer.defaults]
    texts = describe_all([learner, optimizer, picker.augment], [*saved, *saved_by_optimizer])
    counted = map(torch.from_numpy, (tally.content, tally.kind, tally.examples))
    return fingerprint([tally.repeats, *texts], counted)
