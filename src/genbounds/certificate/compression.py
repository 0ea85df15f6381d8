"""From any classifier's architecture and its data to a network with a bound on its error."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from genbounds.certificate.counting import examples_to_certify, independence
from genbounds.certificate.grid import TOTAL_FAILURE
from genbounds.certificate.pick_to_learn.augment import Augment
from genbounds.certificate.pick_to_learn.picking import Picker, fitted
from genbounds.certificate.pick_to_learn.recipe import (
    FAMILY_SIZE,
    checked_recipe,
    failure_share,
    may_be_named_data,
)
from genbounds.certificate.pick_to_learn.rounds import run_rounds
from genbounds.certificate.pick_to_learn.start import owing_nothing
from genbounds.certificate.result import BaseCertificate
from genbounds.core.autodiff import trainable
from genbounds.inputs.data.intake import Labelled, Values
from genbounds.inputs.data.options import Names, as_list, quoted
from genbounds.inputs.data.tally import Tally
from genbounds.inputs.models.checks import require_real_weights
from genbounds.inputs.models.copies import evaluation_copy, isolated_state, require_module
from genbounds.support.checks import require_count
from genbounds.support.devices import Device, resolve_device
from genbounds.theory.bound import require_confidence
from genbounds.train.minibatch import MakeOptimizer

_DEFAULT_OPTIMIZER = {"step_size", "weight_decay"}  # its settings
_SHOWN = 8  # suspects
_FAMILY_NOTE = (
    "These images could be those of a named data set. Our defaults were tuned there, so this pays "
    "for the declared family of recipes, which was written down after the tuning to hold all that "
    "we tried. A model or a setting outside it is covered only if you fixed it in advance. For "
    "other images, set choices=1."
)
_REPEATS_NOTE = (
    "Some rows repeat another, so a mistake counts with all its copies, and a right answer once. "
    "That assumes that every original is still among them. If you know that none is a copy, "
    "--repeats independent makes the certificate smaller."
)
_REPLAY_NOTE = (
    "The augmentation has randomness or state of its own, so nobody can repeat this run to check "
    "it. Draw from the global generator of torch, NumPy or Python, which is seeded."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CompressionCertificate(BaseCertificate):
    """A network with fixed weights, and what is known of its error, as in `BaseCertificate`."""

    model: nn.Module
    compression: Tensor  # rows of train: the `picked` ones in turn, and then the other mistakes
    picked: int
    suspects: Tensor  # the rows that it gets wrong and never picked: look there for bad labels
    rounds: int
    k: int  # the examples that count as picked or wrong
    group: str | None  # if an example is all the rows with one value in this column
    start: str  # "fresh" or "given"
    choices: int
    path: Tensor  # the round, the picked and the other mistakes, wherever those were counted

    def __repr__(self) -> str:
        unit = "examples" if self.group is None else f"groups of {quoted(self.group)}"
        first = ", ".join(map(str, self.suspects[:_SHOWN].tolist()))
        figures = {
            "compression set": f"{self.k:,} of n = {self.n:,} {unit}, with {self.picked:,} picks",
            "suspect labels": first
            and f"{len(self.suspects):,} rows, wrong and never picked; the first are {first}",
            "start": "drawn afresh" if self.start == "fresh" else "as given",
            "rounds": str(self.rounds),
        }
        risk = "the error of this one network on new examples"
        if self.group is not None:
            risk = "the chance that this one network gets any row of a new group wrong"
        return self._as_text(risk, figures)

    def as_dict(self) -> dict[str, Any]:
        names = ("picked", "rounds", "choices", "start", "group")
        return super().as_dict() | {
            **{name: getattr(self, name) for name in names},
            "compression_size": self.k,
            "compression": self.compression.tolist(),
            "suspects": self.suspects.tolist(),
        }


def certify_by_compression(
    model: nn.Module,
    train: Labelled,
    test: Labelled | None = None,
    *,
    start: str = "fresh",
    pretrained: Names = (),
    group: Values | None = None,
    repeats: str | None = None,
    seed: int = 0,
    rounds: int | None = None,
    delta: float = TOTAL_FAILURE,
    choices: int | None = None,
    optimizer: MakeOptimizer | None = None,
    augment: Augment | str = "auto",
    checkpoint: str | os.PathLike[str] | None = None,
    log: Callable[[str], object] | None = None,
    device: Device = None,
    **settings: Any,
) -> CompressionCertificate:
    """Train a copy of a classifier by Pick-to-Learn, and bound its 0-1 error.

    The copy's weights are drawn afresh from `seed`, since the bound is false of a start that has
    seen these examples. `pretrained` names the submodules, parameters or buffers that never did,
    and are to be kept. With `start="given"` you say that of the whole model.

    `train` and `test` are as in `measure_model`; the test split only gives `test_error`. `group`
    is a column's name, or an id for each row: the groups are then the independent draws. A row
    that repeats counts only against the network, unless `repeats` says that all such rows are
    "independent" draws, or that all are "copies".

    With `rounds=None` the best round is taken and paid for; a number must be fixed in advance.
    `delta` is also divided among `choices`, the number of models, seeds and settings that you may
    try on these examples. That is 1, or the size of the declared family for what may be a named
    data set.

    `optimizer` makes an optimiser from a list of parameters. `augment` is a name, or a function
    from a batch of inputs to a changed one. `settings` are the fields of `TrainingSettings`. The
    same call resumes from `checkpoint`, a file, or a folder in which the run names its own and
    removes it at the end. `log` is given a line of progress every few seconds.

    >>> from genbounds import mlp
    >>> x = torch.randn(500, 2, generator=torch.Generator().manual_seed(0))
    >>> found = certify_by_compression(mlp([2, 16, 2]), (x, x[:, 0] > 0))
    >>> float(found) < 0.15
    True
    """
    require_module(model)
    require_real_weights(model)
    if not trainable(model):
        raise ValueError("the model has no trainable parameters")
    if start not in ("fresh", "given"):
        raise ValueError(f"start must be 'fresh' or 'given', not {start!r}")
    require_confidence(m=1, delta=delta)
    for name, value, least in (("seed", seed, 0), ("choices", choices, 1), ("rounds", rounds, 1)):
        if value is not None:
            require_count(name, value, least)
    own_augment, kept = augment if callable(augment) else None, as_list(pretrained)
    recipe = checked_recipe(settings | {"augment": "none" if own_augment else augment})
    if optimizer is not None and (unused := sorted(_DEFAULT_OPTIMIZER & settings.keys())):
        raise ValueError(f"{unused[0]} is a setting of the default optimiser; set it in your own")

    given = examples_to_certify(train, test, group, repeats)
    tally, notes = Tally(given.train), list(given.notes)
    distinct = given.train
    if len(tally.distinct) < len(given.train):
        distinct = given.train[tally.distinct]
        notes += [_REPEATS_NOTE] if tally.repeats is None else []
    if choices is None and may_be_named_data(given.train.x):
        choices = FAMILY_SIZE
        notes.append(_FAMILY_NOTE)
    share = failure_share(delta, int(choices or 1), best_round=rounds is None)
    assumptions = [
        independence(given.train),
        owing_nothing(model, [""] if start == "given" else kept),
        _fixed_in_advance(rounds, choices or 1),
    ]

    home = resolve_device(None, trainable(model)[0].device)
    where = resolve_device(device, home)
    with _repeatable_kernels(where) as heard, isolated_state():
        picker = Picker(
            model,
            distinct,
            fresh=start == "fresh",
            pretrained=kept,
            recipe=recipe,
            optimizer=optimizer,
            augment=own_augment,
            seed=int(seed),
            device=where,
        )
        held_out = given.test and fitted(model, replace(given.test, shape=given.shape))
        for split in filter(None, (distinct, held_out)):
            if (label := int(split.y.max())) >= (classes := picker.kind.classes):
                raise ValueError(f"a label is {label}, but the model has {classes} classes")
        notes += picker.kind.notes
        # An augmentation with its own generator keeps the bound, as it only ever meets the picks.
        if not torch.equal(picker.first_batch(), picker.first_batch()):
            notes.append(_REPLAY_NOTE)
        file = None if checkpoint is None else Path(checkpoint).expanduser()
        search = run_rounds(picker, tally, rounds and int(rounds), file, log, share)
        test_error = None
        if held_out:
            wrong = picker.judge().wrong(held_out, torch.arange(len(held_out)))
            test_error = len(wrong) / len(held_out)
        network = evaluation_copy(picker.network, home, next(picker.network.parameters()).dtype)

    used = asdict(picker.recipe) | {"seed": picker.seed}
    if own_augment is not None:
        used["augment"] = "own"
    if optimizer is not None:
        used = {name: value for name, value in used.items() if name not in _DEFAULT_OPTIMIZER}
        used["optimizer"] = type(picker.optimizer).__name__
    picks, wrong = tally.distinct[search.compression[: search.picked]], tally.rows(search.wrong)
    k, n = search.size(tally)
    return CompressionCertificate(
        bound=search.bound(tally, share),
        model=network,
        compression=torch.cat([picks, wrong[~torch.isin(wrong, picks)]]),
        picked=search.picked,
        suspects=tally.rows(search.compression[search.picked :]),
        rounds=search.rounds,
        k=k,
        n=n,
        group=given.train.group,
        start=start,
        delta=share,
        total_delta=float(delta),
        choices=int(choices or 1),
        test_error=test_error,
        path=torch.tensor(search.path),
        settings=used,
        repeats=len(given.train) - len(distinct),
        assumptions=assumptions,
        notes=(*notes, *dict.fromkeys(str(each.message) for each in heard)),
        device=str(where),
    )


def _fixed_in_advance(rounds: int | None, choices: int) -> str:
    what = f"the model, the seed{', the number of rounds' if rounds else ''} and the settings"
    if choices == 1:
        return f"{what} were fixed before these examples were seen"
    return f"{what} come from {choices:,} choices that do not depend on these examples"


@contextmanager
def _repeatable_kernels(device: torch.device) -> Iterator[list[warnings.WarningMessage]]:
    """On a GPU, shut out the kernels that round coarsely or differently each time.

    Yield the warnings, in which torch names an operation that has no repeatable kernel.
    """
    if device.type != "cuda":
        yield []
        return
    cudnn: Any = torch.backends.cudnn
    switches: list[tuple[Any, str, object]]
    switches = [(cudnn, "benchmark", False), (cudnn, "deterministic", True)]
    switches += [(part, "fp32_precision", "ieee") for part in (cudnn.conv, cudnn.rnn)]
    with ExitStack() as stack:
        for owner, name, value in switches:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        if not torch.are_deterministic_algorithms_enabled():
            stack.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True, warn_only=True)
        if torch.cuda.is_available():
            torch.cuda.init()  # so that `isolated_state` finds its generators
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        yield stack.enter_context(warnings.catch_warnings(record=True))
