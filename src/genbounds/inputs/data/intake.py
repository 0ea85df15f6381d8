"""The one way in for examples that are already in memory, in whatever container."""

import os
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data as torch_data

from genbounds.inputs.data import columns
from genbounds.inputs.data.dataset import Examples, Split
from genbounds.inputs.data.files.detect import Location
from genbounds.inputs.data.labels import MISSING
from genbounds.inputs.data.load import read_examples, require_one_layout, with_options
from genbounds.inputs.data.loaders import drain
from genbounds.inputs.data.options import listed, quoted
from genbounds.inputs.data.tensors import (
    TORCH_SOURCES,
    Values,
    as_tensor,
    as_tensors,
    is_frame,
    is_pandas,
    require_one_order,
)
from genbounds.support.checks import require_finite

__all__ = ["Labelled", "Values", "as_examples", "as_split", "as_tensor", "as_tensors"]

_FromTorch = torch_data.Dataset[Any] | torch_data.DataLoader[Any]
Labelled = Split | tuple[Values, Values] | _FromTorch | Examples | Location


def as_split(part: Labelled, name: str, notes: list[str], like: Values | None = None) -> Split:
    """Return any split as tensors. Of a whole data set, that is its test split if it has one.

    `like` is the training inputs, whose order of columns a frame is given.
    """
    if isinstance(part, Examples):
        notes.extend(part.notes)
        part = part.train if part.test is None else part.test
    if isinstance(part, TORCH_SOURCES):
        return drain(part, name, notes)
    if isinstance(part, Split):
        x, y = as_tensors(part.x, part.y, f"{name}'s ")
        return replace(part, x=x, y=y)
    if not isinstance(part, tuple | list) or len(part) != 2:
        raise TypeError(
            f"{name} must be a split or a pair (x, y), a torch Dataset or DataLoader, or what "
            f"read_examples or load_dataset returns, not {type(part).__name__}"
        )
    return Split(*as_tensors(_in_order_of(like, part[0], name, notes), part[1], f"{name}'s "))


def _in_order_of(like: Any, x: Any, name: str, notes: list[str]) -> Any:
    if not (is_frame(x) and is_frame(like)):
        return x
    names, wanted = ([str(column) for column in frame.columns] for frame in (x, like))
    if set(names) != set(wanted) and not (columns.are_named(names) and columns.are_named(wanted)):
        return x
    return x.iloc[:, columns.match_by_name(names, wanted, name, notes)]


def as_examples(
    train: Labelled,
    test: Labelled | None = None,
    group: Values | None = None,
    categories: bool = False,
) -> Examples:
    """Return a classifier's examples, with flat inputs. Their labels keep their own type.

    A whole data set, or its path, brings its own test split, unless `test` is given. `group` is a
    column's name, or an id for each training row. A frame's columns are treated as a file's: ids
    are no inputs, and text is encoded if `categories` is true.
    """
    column = group if isinstance(group, str) else None
    if isinstance(train, str | os.PathLike):
        second = test if isinstance(test, str | os.PathLike) else None
        given = {"group": column, "categories": categories, "test": second}
        path, options = with_options(train, {key: value for key, value in given.items() if value})
        train = read_examples(path, **options)
        group, test = None if column else group, None if second else test
    notes: list[str] = []
    frames = _Frames(column, categories, notes)
    if isinstance(train, Examples):
        examples = replace(train, test=train.test or None)
    else:
        own = _flat_classes(frames.split(train, "train"), "train")
        examples = Examples(own, None, int(own.y.max()) + 1)
    if test is not None:
        other = _flat_classes(frames.split(test, "test"), "test")
        labels = _relabelled(other.y, getattr(test, "class_names", ()), examples.class_names)
        require_one_layout("train", examples.shape, "test", other.shape, any_size=True)
        shape = other.shape if len(other.shape) > 1 else examples.shape
        picked = isinstance(test, Examples) and test.test_is_validation
        other = replace(other, y=labels, shape=shape)
        examples = replace(examples, test=other, test_is_validation=picked)
    if group is not None:
        require_one_order(frames.inputs, group, "train's x", "group")
        examples = _grouped(examples, group)
    return replace(examples, notes=tuple(dict.fromkeys([*examples.notes, *notes])))


class _Frames:
    """Takes the ids out of a training and a test frame, and encodes their categories alike."""

    def __init__(self, group: str | None, categories: bool, notes: list[str]) -> None:
        self.group, self.categories, self.notes = group, categories, notes
        self.inputs: Any = None  # of training, without the ids
        self.encoded: list[int] = []

    def split(self, part: Any, name: str) -> Split:
        if not (isinstance(part, tuple | list) and len(part) == 2 and is_frame(part[0])):
            return as_split(part, name, self.notes)
        x, ids = self._without_ids(part[0])
        x = _in_order_of(self.inputs, x, name, self.notes)
        if self.inputs is None:
            self.inputs = x
            self.encoded = [k for k in range(x.shape[1]) if self._holds_categories(x.iloc[:, k])]
        require_one_order(x, part[1], f"{name}'s x", "y")
        inputs = self._encode(x, name) if self.encoded else x
        return Split(*as_tensors(inputs, part[1], f"{name}'s "), ids)

    def _without_ids(self, x: Any) -> tuple[Any, dict[str, Tensor]]:
        levels = [name for name in x.index.names if name is not None and name not in x.columns]
        table, ids, inputs = x.reset_index(levels) if levels else x, {}, []
        for k, name in enumerate(map(str, table.columns)):
            column, leading = table.iloc[:, k], k <= len(levels)
            if name == self.group or columns.holds_ids(name, _cells(column[:1000]), leading):
                ids[name] = torch.from_numpy(columns.id_codes(_cells(column)))
            elif k >= len(levels):
                inputs.append(k - len(levels))
        self.notes.extend(columns.on_ids(list(ids)))
        return x.iloc[:, inputs] if ids else x, ids

    def _holds_categories(self, column: Any) -> bool:
        is_text = self.categories and column.dtype.kind == "O"
        return is_text and columns.holds_categories(Counter(_cells(column)))

    def _encode(self, x: Any, name: str) -> Tensor:
        names = [str(column) for column in self.inputs.columns]
        self.notes.extend(columns.on_categories([names[k] for k in self.encoded]))
        blocks = [
            columns.category_codes(names, k, _cells(x.iloc[:, k]))
            if k in self.encoded
            else x.iloc[:, [k]]
            for k in range(x.shape[1])
        ]
        return torch.cat([as_tensor(block, f"{name}'s x").float() for block in blocks], dim=1)


def _cells(values: Any) -> list[str]:
    if is_pandas(values):
        values = values.to_numpy(object, na_value="")
    return ["" if v is None else str(v) for v in values.tolist()]


def _grouped(examples: Examples, group: Any) -> Examples:
    train, test = examples.train, examples.test
    if isinstance(group, str):
        name, ids = group, dict(train.ids)
        if name not in ids:
            raise ValueError(
                f"train has no column of ids called {quoted(name)}; give group= to read_examples "
                "too, or give an id for each training row"
            )
    else:
        name = str(getattr(group, "name", None) or "group")
        cells = _cells(group.flatten() if torch.is_tensor(group) else np.ravel(group))
        if len(cells) != len(train):
            raise ValueError(f"group has {len(cells):,} ids, but train has {len(train):,} rows")
        ids = {**train.ids, name: torch.from_numpy(columns.id_codes(cells))}
    if (missing := np.isin(ids[name], columns.id_codes([*MISSING]))).any():
        raise ValueError(f"the group of row {missing.argmax()} (counted from 0) is missing")
    if test is not None:
        test = replace(test, group=name if name in test.ids else None)
    return replace(examples, train=replace(train, ids=ids, group=name), test=test)


def _flat_classes(split: Split, name: str) -> Split:
    x, y = split.x, split.y
    if x.dim() < 2 or len(x) == 0 or y.shape not in ((len(x),), (len(x), 1)):
        raise ValueError(
            f"{name} needs one or more examples and a label for each, but the shapes are "
            f"{tuple(x.shape)} and {tuple(y.shape)}"
        )
    require_finite(f"{name}'s x", x)
    require_finite(f"{name}'s y", y)
    if y.is_floating_point() and (y != y.round()).any():
        raise ValueError(
            f"{name}'s labels must be whole numbers: this is for classifiers, not regression"
        )
    return replace(split, x=x.flatten(1), shape=split.shape)


def _relabelled(y: Tensor, own: tuple[str, ...], wanted: tuple[str, ...]) -> Tensor:
    """Files that were read apart number their classes apart, so match them by name."""
    if not own or not wanted or own == wanted[: len(own)] or wanted == own[: len(wanted)]:
        return y
    if unknown := [own[k] for k in y.unique().tolist() if own[k] not in wanted]:
        raise ValueError(f"the test examples have classes that train lacks: {listed(unknown)}")
    return torch.tensor([wanted.index(name) if name in wanted else -1 for name in own])[y]
