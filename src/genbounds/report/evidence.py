"""Say which rows count as independent draws. A copy never does.

Let each draw stand in the data once or more, and let a choice that ignores its value send it to
the training or the test set. Its copies may be any number, and may lie in either.

Suppose that no row is in both sets. Then the model is one that saw none of the n test draws, and
it gets some k0 of them wrong. Count k, the wrong test rows with all their copies, and r, the
distinct right ones. Then k >= k0 and r <= n - k0. Clopper and Pearson's bound rises with the wrong
draws and falls with the right ones, so its value at k of k + r is at least its value at k0 of n.

If a row is in both sets, no bound is given. Dropping it would not do: if the copies were made
before the split, what is left lacks the much-copied draws, and those may be the hard ones.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import spatial, stats
from torch import Tensor

from genbounds.inputs.data.dataset import Examples
from genbounds.inputs.data.options import quoted
from genbounds.inputs.data.repeats import first_places, groups_of, row_hashes
from genbounds.inputs.data.tally import IF_BY_CHANCE, Tally, shared_ids
from genbounds.support.checks import Unavailable

Draws = Tensor | Unavailable  # one training row of each independent draw
_DIRECTIONS, _RADIUS = 8, 2e-3  # in standard deviations
_CHANCE, _EXCESS = 1e-4, 0.01


def find_evidence(examples: Examples, repeats: str | None) -> tuple[Draws, Tally | Unavailable]:
    """Return the training rows that count, and the test examples, which the model never saw.

    `repeats` is the user's word on equal rows: "independent", "copies" or none.
    """
    repeats = repeats or examples.train.repeats
    train = replace(examples.train, repeats=repeats)
    groups, hashes = groups_of(train), row_hashes(train)
    rows, shared = _draws(hashes, repeats), 0
    held_out: Tally | Unavailable = Unavailable("needs test examples")
    if examples.test is not None:
        test = replace(examples.test, repeats=repeats)
        held_out = Tally(test)
        shared = 0 if repeats == "independent" else int(np.isin(held_out.hashes, hashes).sum())
        if examples.test_is_validation:
            doubt = "these are a validation split; if it chose nothing, give it with --test"
        elif shared:
            doubt = f"the training set has {shared:,} of the {len(test):,} rows; {IF_BY_CHANCE}"
        elif (train.group is None) != (test.group is None):
            doubt = "only one of the splits has groups; give the other its ids too"
        else:
            ours, theirs = take(train.x, rows), take(test.x, _draws(held_out.hashes, repeats))
            doubt = shared_ids(train, test) or _near_copies(ours, theirs)
        held_out = Unavailable(f"needs fresh test examples, but {doubt}") if doubt else held_out

    doubt = ""
    if groups is not None and len(groups.unique()) < len(train):
        doubt = f"they come in groups of {quoted(str(train.group))}"
    elif shared or (train.cut_from_repeats and repeats != "independent"):
        doubt = f"rows were equal before the split; {IF_BY_CHANCE}"
    elif len(rows) < len(train) and repeats is None:
        doubt = f"{len(train) - len(rows):,} repeat another; give --repeats independent or copies"
    reason = Unavailable(f"needs independent training rows, but {doubt}")
    return reason if doubt else rows, held_out


def count_errors(test: Tally, wrong: NDArray[np.bool_]) -> tuple[tuple[int, int], str]:
    """Return the errors and the draws of the hold-out bound, and a remark on the counting."""
    errors, draws = test.count([], test.content[wrong])
    examples, remarks = int(test.examples.sum()), []
    if test.groups is not None:
        remarks.append(f"of {examples:,} groups, each of which is wrong if any of its rows is")
    if draws < examples:
        hint = "" if test.repeats else f"; {IF_BY_CHANCE}"
        remarks.append(f"{examples - draws:,} that repeat another are not counted{hint}")
    return (errors, draws), "; ".join(remarks)


def take(values: Tensor, rows: Tensor) -> Tensor:
    """Return the values at these increasing rows, without a copy if those are all."""
    return values if len(rows) == len(values) else values[rows]


def _draws(hashes: NDArray[np.uint64], repeats: str | None) -> Tensor:
    if repeats == "independent":
        return torch.arange(len(hashes))
    return first_places(hashes)


def _near_copies(train: Tensor, test: Tensor) -> str:
    """Notice copies that rounding hides, by their number.

    A fresh example lies next to a training input about as often as a training example does.
    """
    if train[0].numel() != test[0].numel():
        return ""
    ours, theirs = _sketches(train, test)
    tree, repeated = _repeats(ours)
    shared = int(np.isfinite(tree.query(theirs, distance_upper_bound=_RADIUS)[0]).sum())
    some = np.random.default_rng(0).permutation(theirs)[: len(ours)]  # more would repeat more

    def is_too_many(count: int, total: int) -> bool:
        table = [[count, total - count], [repeated, len(ours) - repeated]]
        excess = count / total - repeated / len(ours)
        return excess > _EXCESS and bool(stats.fisher_exact(table, "greater")[1] < _CHANCE)

    if is_too_many(shared, len(theirs)):
        return f"the training set has {shared:,} of the {len(test):,} inputs, to within rounding"
    return "they repeat each other" if is_too_many(_repeats(some)[1], len(some)) else ""


def _repeats(sketch: NDArray[np.float32]) -> tuple[Any, int]:
    """Return a tree of the rows, and the number of them that lie next to another."""
    distinct, counts = np.unique(sketch, axis=0, return_counts=True)
    tree = spatial.KDTree(distinct)
    nearest = tree.query(distinct, [2], distance_upper_bound=_RADIUS)[0][:, 0]
    return tree, int(counts[(counts > 1) | np.isfinite(nearest)].sum())


def _sketches(train: Tensor, test: Tensor) -> list[NDArray[np.float32]]:
    """Project the standardised inputs, so that a distance is a root mean square over features."""
    sample = train[:: math.ceil(len(train) / 1024)].cpu().flatten(1).double()
    centre, spread = sample.mean(0), sample.std(0, correction=0)
    spread = torch.where(spread > 0, spread, spread.max().clamp(min=1e-30))
    directions = np.random.default_rng(0).normal(size=(len(centre), _DIRECTIONS))
    weights = torch.from_numpy(directions) / spread[:, None] / directions.size**0.5
    sketches = [np.empty((len(x), _DIRECTIONS), np.float32) for x in (train, test)]
    for x, sketch in zip((train, test), sketches, strict=True):
        for start in range(0, len(x), 1024):
            rows = x[start : start + 1024].cpu().flatten(1)
            sketch[start : start + 1024] = ((rows - centre) @ weights).clamp(-1e30, 1e30)
    return sketches
