"""Rows that belong together, since they are equal or share an id, and the held-out fifth."""

import hashlib
import shlex
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from genbounds.inputs.data.dataset import Split
from genbounds.inputs.data.options import check_repeats, quoted

_HELD_OUT = 5  # one in this many


def row_hashes(split: Split, seed: int = 0) -> NDArray[np.uint64]:
    """Hash each example's input and label. Its place and the other examples play no part."""
    hashes, key = np.empty(len(split), np.uint64), str(seed).encode()
    for start in range(0, len(split), 1024):
        part = split[start : start + 1024]
        columns = [values.reshape(len(part), -1).cpu().double() for values in (part.x, part.y)]
        rows = (torch.cat(columns, dim=1) + 0.0).numpy()  # adding 0 turns -0.0 into 0.0
        digests = (hashlib.sha256(key + row.tobytes()).digest()[:8] for row in rows)
        hashes[start : start + 1024] = np.frombuffer(b"".join(digests), "<u8")
    return hashes


def first_places(keys: NDArray[Any]) -> Tensor:
    """Return the first place of each distinct key, such as a row's hash, in order."""
    return torch.from_numpy(np.sort(np.unique(keys, return_index=True)[1]))


def count_repeats(split: Split) -> int:
    """Count the examples that equal an earlier one, label included.

    >>> count_repeats(Split(torch.tensor([[1.0], [1.0], [1.0]]), torch.tensor([0, 0, 1])))
    1
    """
    return len(split) - len(np.unique(row_hashes(split)))


def groups_of(split: Split) -> Tensor | None:
    """Return each row's group, if the user declared a column of groups.

    An id that ties together rows which would count as independent is refused, unless they are
    declared "independent". One that stays within a group, or within declared "copies", ties none.
    """
    check_repeats(repeats := split.repeats)
    groups = None if split.group is None else split.ids[split.group]
    if repeats == "independent" or not split.ids:
        return groups
    draws = torch.arange(len(split)) if groups is None else groups
    if groups is None and repeats == "copies":
        draws = torch.from_numpy(row_hashes(split).view(np.int64))
    for name, ids in split.ids.items():
        values = len(ids.unique())
        if values < len(split) and values < len(np.unique(torch.stack([ids, draws], 1), axis=0)):
            where = "" if split.group is None else f" across the groups of {quoted(split.group)}"
            raise ValueError(
                f"the ids in {quoted(name)} repeat{where}: {len(split):,} rows have {values:,} of "
                "them. If rows with one id belong together, as a patient's visits do, give "
                f"--group {shlex.quote(name)} (group={name!r}); if they were drawn independently, "
                "give --repeats independent (repeats='independent'). In a chapter, end the path "
                "with ?group=COLUMN or ?repeats=independent"
            )
    return groups


def hold_out_fifth(split: Split) -> tuple[Split, Split]:
    """Shuffle the rows, and set apart a fixed random fifth of them, or of their declared groups.

    Rows that the user declared to be copies are dropped first. An id that repeats is refused unless
    it is declared, since both parts could have rows of one patient.
    """
    if split.repeats == "copies":
        split = split[first_places(row_hashes(split))]
    elif split.repeats is None and count_repeats(split):
        split = replace(split, cut_from_repeats=True)
    groups = groups_of(split)
    draws = np.arange(len(split)) if groups is None else groups.numpy()
    _, firsts, draw_of = np.unique(draws, return_index=True, return_inverse=True)
    if len(firsts) < _HELD_OUT:
        raise ValueError(
            f"there are {len(firsts)} {'examples' if split.group is None else 'groups'}, too few "
            "to hold out a fifth; add more, or give a second file with --test (?test=PATH)"
        )
    # Groups are chosen by their place in the file, so neither their size nor their content counts.
    chosen = firsts.argsort()[fixed_order(len(firsts))[-(len(firsts) // _HELD_OUT) :]]
    order = fixed_order(len(split))
    held = np.isin(draw_of[order], chosen)
    return split[torch.from_numpy(order[~held])], split[torch.from_numpy(order[held])]


def on_fifth(train: Split, test: Split) -> str:
    """Return the note on what `hold_out_fifth` gave."""
    whole = "" if train.group is None else f", in whole groups of {quoted(train.group)}"
    copies = " Copies of rows were dropped first." if train.repeats == "copies" else ""
    return (
        f"There is no test split, so a fixed random {len(test):,} of the rows are held out{whole}, "
        f"and {len(train):,} are left for training.{copies}"
    )


def fixed_order(count: int) -> NDArray[np.int64]:
    """Return a random order that never changes: RandomState is frozen across NumPy versions."""
    return np.random.RandomState(0).permutation(count)
