"""What a bound may count as independent examples, where rows repeat or come in groups."""

import re

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from genbounds.inputs.data.dataset import Split
from genbounds.inputs.data.options import quoted
from genbounds.inputs.data.repeats import groups_of, row_hashes

IF_BY_CHANCE = "if that is by chance, give --repeats independent"
_ROW_NUMBERS = re.compile(r"|id|index|row.*|unnamed.*|column \d+", re.IGNORECASE)


class Tally:
    """The examples of a split: a group of rows each, or else one row.

    `distinct` has the first row with each content, and `content` each row's place in it. Examples
    with the same rows are of one *kind*. `kind` has each row's, and `examples` the number of each.
    """

    def __init__(self, split: Split) -> None:
        self.hashes, self.groups, self.repeats = row_hashes(split), groups_of(split), split.repeats
        _, first, content = np.unique(self.hashes, return_index=True, return_inverse=True)
        self.distinct = torch.from_numpy(np.sort(first))
        self.content = np.searchsorted(self.distinct.numpy(), first[content])
        ids = np.arange(len(split)) if self.groups is None else self.groups.numpy()
        example = np.unique(ids, return_inverse=True)[1]

        members = np.unique(np.stack([example, content]), axis=1)
        example_hashes = np.zeros(example.max() + 1, np.uint64)
        np.add.at(example_hashes, members[0], self.hashes[first[members[1]]])
        _, kinds, self.examples = np.unique(example_hashes, return_inverse=True, return_counts=True)
        self.kind = kinds[example]

        # A group whose rows all belong to other kinds too may be made of copies.
        kind, row = np.unique(np.stack([self.kind, content]), axis=1)
        self._has_own_row = np.isin(np.arange(len(self.examples)), kind[np.bincount(row)[row] == 1])

    def count(self, picked: ArrayLike, wrong: ArrayLike) -> tuple[int, int]:
        """Return how many examples count as picked or wrong, and how many count at all.

        Both arguments are places in `distinct`. Unless the user says what the repeats are, they
        count only against the network: a mistake with all its copies, and a right answer once.
        Chapter 24 has the proof for compression, and `report.evidence` for a hold-out set.
        """
        is_wrong = self._kinds_with(wrong)
        is_used = is_wrong | self._kinds_with(picked)
        weights = np.where(is_wrong & (self.repeats != "copies"), self.examples, 1)
        k = int(weights[is_used].sum())
        if self.repeats == "independent":
            return k, int(self.examples.sum())
        return k, k + int((self._has_own_row & ~is_used).sum())

    def rows(self, places: ArrayLike) -> Tensor:
        """Return all the rows that equal those at these places in `distinct`."""
        return torch.from_numpy(np.flatnonzero(np.isin(self.content, places)))

    def _kinds_with(self, places: ArrayLike) -> NDArray[np.bool_]:
        return np.isin(np.arange(len(self.examples)), self.kind[self.rows(places).numpy()])


def shared_ids(train: Split, test: Split) -> str:
    """Say why the test rows may be of the training rows' patients, users or sites."""
    if train.group is not None and test.group is not None:
        both = len(np.intersect1d(train.ids[train.group], test.ids[test.group]))
        return f"the training set has {both:,} of their groups" if both else ""
    for name in () if train.repeats == "independent" else train.ids:
        ours, theirs = train.ids[name], test.ids.get(name, train.ids[name][:0])
        both = int(torch.isin(theirs, ours).sum())
        restarts = _ROW_NUMBERS.fullmatch(name) and both == min(len(ours), len(theirs))
        if both and not restarts:
            return f"the training set has some of their ids in {quoted(name)}; {IF_BY_CHANCE}"
    return ""
