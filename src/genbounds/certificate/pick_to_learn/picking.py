"""Pick-to-Learn (Paccagnan, Campi and Garatti, 2023): train on a few examples, and add mistakes.

Everything that decides the weights is in this file, and obeys one rule: removing an example that is
never picked changes nothing. So no choice here looks at the number of examples, at their order, or
at any statistic of those that are not picked.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from genbounds.certificate.pick_to_learn.augment import Augment, named_augmentation
from genbounds.certificate.pick_to_learn.judge import BATCH, FAR, NEAR, Judge
from genbounds.certificate.pick_to_learn.recipe import TrainingSettings
from genbounds.certificate.pick_to_learn.start import fresh_start, seed_generators
from genbounds.core.autodiff import trainable
from genbounds.inputs.data.dataset import Split
from genbounds.inputs.data.repeats import row_hashes
from genbounds.inputs.models.copies import copy_module, evaluation_copy, run_copy, working_dtype
from genbounds.inputs.models.interface import fit_inputs, read_output_kind
from genbounds.train.minibatch import MakeOptimizer

Hashes = NDArray[np.uint64]
_AVERAGE_EVERY = 4  # steps


def first_of_each_class(y: Tensor, hashes: Hashes) -> Tensor:
    """Return the first round's picks. With these, the picks also decide the set of classes."""
    order = np.argsort(hashes, kind="stable")
    return torch.from_numpy(order[np.unique(y.numpy()[order], return_index=True)[1]])


def shuffled(hashes: Hashes, round_: int) -> Tensor:
    """Order examples by their content, anew for each round."""
    keys = hashes + np.uint64(round_ * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # as in SplitMix64
        keys = (keys ^ (keys >> np.uint64(shift))) * np.uint64(factor)
    return torch.from_numpy(np.argsort(keys))


class Picker:
    """A run on distinct examples.

    `learner` takes the steps, and `network`, a running average of it, is the result. Only copies of
    `network` are ever run, so that it can keep no trace of an example that was merely judged.
    """

    def __init__(
        self,
        model: nn.Module,
        train: Split,
        *,
        fresh: bool,
        pretrained: Sequence[str],
        recipe: TrainingSettings,
        optimizer: MakeOptimizer | None,
        augment: Augment | None,
        seed: int,
        device: torch.device,
    ) -> None:
        self.examples, self.hashes = fitted(model, train), row_hashes(train, seed)
        start = fresh_start(model, pretrained, seed) if fresh else model
        self.network = evaluation_copy(start, device, working_dtype(model))
        self.seed, self.device = seed, next(self.network.parameters()).device
        # These are always picked, so what is read from them keeps the guarantee.
        self.first = first_of_each_class(train.y, self.hashes)
        x = self.examples.x[self.first]
        self.kind = read_output_kind(self.network, x, device)
        name, named = named_augmentation(recipe.augment, recipe.strength, self.network, x)
        self.recipe = replace(recipe, augment=name)
        self.augment = named if augment is None else augment

        self.learner = copy_module(self.network)
        self.learner.train()
        for name, part in self.learner.named_modules():
            if name in pretrained and not trainable(part):
                part.eval()  # a frozen part keeps its batch statistics too
        self.optimizer = _made(optimizer, recipe, trainable(self.learner))
        self.rounds, self.picked = 0, torch.zeros(0, dtype=torch.long)
        # A closure would reach past the fresh weights, to the caller's. This refuses one.
        run_copy(copy_module(self.learner), model, self.first_batch(), None)

    def first_batch(self) -> Tensor:
        """Return a batch of the first picks, augmented under a fixed seed."""
        rows = self.first[torch.arange(self.recipe.batch_size) % len(self.first)]
        x = self.examples.x[rows].to(self.device)
        self._seed_round(0)
        changed = x if self.augment is None else self.augment(x)
        if not isinstance(changed, Tensor) or changed.shape != x.shape:
            raise ValueError(
                f"augment must take a batch of inputs, here of shape {tuple(x.shape)}, and return "
                "a tensor of that shape"
            )
        return changed

    def _seed_round(self, round_: int) -> None:
        value = np.random.SeedSequence([self.seed, round_]).generate_state(1)[0]
        seed_generators(int(value), self.device)

    def judge(self) -> Judge:
        return Judge(copy_module(self.network), self.kind, self.recipe.near, self.device)

    def advance(self) -> None:
        """Do one round."""
        new = self.next_picks() if self.rounds else self.first
        self.rounds, self.picked = self.rounds + 1, torch.cat([self.picked, new])
        self.train(self.examples[self.picked].to(self.device))

    def unpicked(self) -> Tensor:
        left = torch.ones(len(self.examples), dtype=torch.bool)
        left[self.picked] = False
        return left.nonzero()[:, 0]

    def mistakes(self) -> Tensor:
        """Return the rows that are not picked, and that the network gets wrong."""
        return self.judge().wrong(self.examples, self.unpicked())

    def next_picks(self) -> Tensor:
        """Return the first few mistakes in this round's order, with near ones before far ones."""
        left, wanted = self.unpicked(), self.recipe.round_picks(len(self.picked))
        near, far, judge = left[:0], left[:0], self.judge()
        for rows in left[shuffled(self.hashes[left.numpy()], self.rounds)].split(BATCH):
            if len(near) >= wanted or len(rows) == 0:
                break
            verdicts = judge.verdicts(self.examples[rows])
            near = torch.cat([near, rows[verdicts == NEAR]])
            far = torch.cat([far, rows[verdicts == FAR]])
        return torch.cat([near, far])[:wanted]

    def train(self, picked: Split) -> None:
        self._seed_round(self.rounds)
        steps, size = self.recipe.round_steps(len(picked)), self.recipe.batch_size
        epochs = [torch.randperm(len(picked)) for _ in range(steps * size // len(picked) + 1)]
        batches = torch.cat(epochs)[: steps * size].view(steps, size).to(self.device)
        share = min(1.0, 2 * _AVERAGE_EVERY / steps)  # so it remembers about half a round
        for left, rows in zip(reversed(range(steps)), batches, strict=True):
            self._step(picked[rows])
            if left % _AVERAGE_EVERY == 0:
                _move_towards(self.network, self.learner, share)
        if not all(weight.isfinite().all() for weight in self.network.parameters()):
            raise FloatingPointError(
                f"training diverged in round {self.rounds}; lower the step size, or scale the "
                "inputs by a fixed number"
            )

    def _step(self, batch: Split) -> None:
        x = batch.x if self.augment is None else self.augment(batch.x)

        def loss() -> Any:
            self.optimizer.zero_grad()
            narrow = self.recipe.bfloat16
            with torch.autocast(self.device.type, torch.bfloat16) if narrow else nullcontext():
                outputs = self.learner(x)
            scores = self.kind.scores(outputs.to(torch.promote_types(outputs.dtype, torch.float32)))
            smoothing = self.recipe.smoothing
            value = nn.functional.cross_entropy(scores, batch.y, label_smoothing=smoothing)
            value.backward()
            return value.detach()

        self.optimizer.step(loss)

    def state(self) -> dict[str, Any]:
        return {
            "network": tensors_of(self.network),
            "learner": tensors_of(self.learner),
            "optimizer": self.optimizer.state_dict(),
            "rounds": self.rounds,
            "picked": self.picked,
        }

    def restore(self, state: dict[str, Any]) -> None:
        put_back(self.network, state["network"])
        put_back(self.learner, state["learner"])
        self.optimizer.load_state_dict(state["optimizer"])
        # A file holds dense tensors, and a fused optimiser needs each laid out like its weight.
        for weight, moments in self.optimizer.state.items():
            for name, value in moments.items():
                if isinstance(value, Tensor) and value.shape == weight.shape and value.dim() > 1:
                    moments[name] = torch.empty_like(weight, dtype=value.dtype).copy_(value)
        self.rounds, self.picked = state["rounds"], state["picked"]


def fitted(model: nn.Module, split: Split) -> Split:
    """Return the examples in the shape and the precision that the model takes."""
    x = fit_inputs(model, split.x, split.shape)
    return Split(x.to(working_dtype(model)) if x.is_floating_point() else x, split.y)


def _made(
    make: MakeOptimizer | None, recipe: TrainingSettings, parameters: list[nn.Parameter]
) -> torch.optim.Optimizer:
    if make is None:
        fused, decay = parameters[0].is_cpu or parameters[0].is_cuda, recipe.weight_decay
        return torch.optim.AdamW(parameters, recipe.step_size, weight_decay=decay, fused=fused)
    made, ours = make(parameters) if callable(make) else None, set(map(id, parameters))
    if not isinstance(made, torch.optim.Optimizer) or any(
        id(weight) not in ours for group in made.param_groups for weight in group["params"]
    ):
        raise ValueError(
            "optimizer must be a function that makes an optimiser of the parameters it is given, "
            "such as lambda parameters: torch.optim.SGD(parameters, lr=0.01)"
        )
    return made


def tensors_of(network: nn.Module) -> dict[str, Tensor]:
    """Return a copy of all that a round changes. `state_dict` would leave out some buffers."""
    named = (*network.named_parameters(), *network.named_buffers())
    return {name: tensor.detach().clone() for name, tensor in named}


@torch.no_grad()
def put_back(network: nn.Module, tensors: dict[str, Tensor]) -> None:
    for name, tensor in (*network.named_parameters(), *network.named_buffers()):
        tensor.copy_(tensors.get(name, tensor))


@torch.no_grad()
def _move_towards(average: nn.Module, learner: nn.Module, share: float) -> None:
    means, latest = ([*net.parameters(), *net.buffers()] for net in (average, learner))
    for mean, now in zip(means, latest, strict=True):
        if isinstance(mean, nn.Parameter) or (mean.is_floating_point() and now.isfinite().all()):
            mean.lerp_(now, share)
        else:  # a count, or a mask that holds infinities
            mean.copy_(now)
