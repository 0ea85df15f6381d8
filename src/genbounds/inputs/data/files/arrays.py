"""Which arrays of a file are the inputs and the labels, and their conversion to those."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbounds.inputs.data import limits
from genbounds.inputs.data.labels import (
    USUAL_NAMES,
    Floats,
    Labels,
    Part,
    check_class_count,
    normalise_name,
)
from genbounds.inputs.data.options import Options, flag, listed, quoted

_SPLIT = re.compile(
    r"train(?:ing)?|test(?:ing)?|t10k|val(?:id(?:ation)?)?(?!ue)|^dev(?!i)|(?<=^[xy])dev$"
)
_INPUTS = ("x", "xs", "images", "image", "inputs", "input", "features", "data", "pixels")
# Beside y, an array called classes lists the classes' names.
_LABELS = (("label", "labels", "target", "targets", "y", "ys"), *USUAL_NAMES[:2])
_CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Stored:
    """An array as its header describes it, not yet read. `name` is for messages."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], NDArray[Any]]


Pair = tuple[Stored, Stored]


def split_of(name: str) -> tuple[str, str]:
    """Return "train", "test", "val" or "", and the rest of the name.

    >>> split_of("X_valid"), split_of("t10k-images")
    (('val', 'x'), ('test', 'images'))
    """
    found = _SPLIT.search(name := normalise_name(name))
    if found is None:
        return "", name
    split = {"tr": "train", "va": "val", "de": "val"}.get(found[0][:2], "test")
    return split, name[: found.start()] + name[found.end() :]


def find_pairs(
    path: Path, arrays: dict[str, Stored], label: str | int | None, notes: list[str]
) -> dict[str, Pair]:
    """Return the inputs and labels for training, and those for testing, by the splits' names."""
    groups: dict[str, dict[str, Stored]] = {}
    for key, array in _name_by_position(arrays).items():
        split, rest = split_of(key)
        if array.shape and groups.setdefault(split, {}).setdefault(rest, array) is not array:
            raise ValueError(
                f"{array.name} and {groups[split][rest].name} are named alike; rename one"
            )
    test = next((split for split in ("test", "val") if split in groups), "test")
    train = "train" if "train" in groups else ""
    splits = [split for split in (train, test) if split in groups]
    if train == "" and len(splits) == 2 and len(groups[""]) < 2:  # only the classes' names, say
        splits = splits[1:]
    found = {split: pair for split in splits if (pair := _find_pair(groups[split], label))}
    if not found or len(found) < len(splits):
        wanted = "the labels" if label is None else f"the labels {quoted(str(label))}"
        raise ValueError(
            f"cannot find the inputs and {wanted} in {path}, which holds "
            f"{listed(arrays) or 'no arrays'}; name them x and y, or x_train, y_train, x_test and "
            f"y_test, or choose the labels with {flag('label')}"
        )
    notes.extend(f"The inputs {x.name} have the labels {y.name}." for x, y in found.values())
    used = {array.name for pair in found.values() for array in pair}
    if unused := [key for key, array in arrays.items() if array.name not in used]:
        notes.append(f"In {path.name}, these arrays are left out: {listed(unused)}.")
    return found


def _name_by_position(arrays: dict[str, Stored]) -> dict[str, Stored]:
    """Name the arrays of a tuple, and those that numpy.savez was given without names."""
    keys, values = [key.removeprefix("arr_") for key in arrays], list(arrays.values())
    if len(keys) == 4 and all(re.fullmatch(r"[01]/.+", key) for key in keys):
        splits = {"0": "train", "1": "test"}
        return {splits[key[0]] + key[1:]: value for key, value in zip(keys, values, strict=True)}
    if keys == ["0", "1", "2", "3"]:
        # scikit-learn's train_test_split puts both inputs first.
        alike = values[0].shape[1:] == values[1].shape[1:]
        order = "x_train x_test y_train y_test" if alike else "x_train y_train x_test y_test"
        return dict(zip(order.split(), values, strict=True))
    return arrays


def _find_pair(group: dict[str, Stored], label: str | int | None) -> Pair | None:
    tiers = _LABELS if label is None else ((split_of(str(label))[1],),)
    labels = next(filter(None, ([key for key in group if key in tier] for tier in tiers)), [])
    if not labels and label is None and len(group) == 2:
        second, first = sorted(group, key=lambda key: math.prod(group[key].shape[1:]))
        if group[first].shape[1:] != group[second].shape[1:]:
            in_order = all(key.removeprefix("arr").isdecimal() for key in group)
            labels = [list(group)[1] if in_order and len(group[second].shape) > 1 else second]
    if len(labels) != 1:
        return None
    others = [key for key in group if key != labels[0]]
    inputs = [key for key in others if key in _INPUTS] or others
    return (group[inputs[0]], group[labels[0]]) if len(inputs) == 1 else None


def read_pair(x: Stored, y: Stored, options: Options, notes: list[str]) -> Part:
    for array in (x, y):
        if array.dtype.kind == "O":
            raise ValueError(
                f"{array.name} holds Python objects, which are pickled and so never read; save "
                "numbers with .astype(float), and text with .astype(str)"
            )
        if not array.shape or min(array.shape) < 1:
            raise ValueError(f"{array.name} has the shape {array.shape}, so holds no examples")
        words = max(1, array.dtype.itemsize // 4) if array.dtype.kind in "SU" else 1
        limits.check_size(array.name, array.shape[0], math.prod(array.shape[1:]) * words)
    if x.shape[0] != y.shape[0]:
        raise ValueError(
            f"{x.name} has {x.shape[0]:,} examples, but {y.name} has {y.shape[0]:,} labels; both "
            "must have the examples along their first axis"
        )
    labels = _read_labels(y, notes)
    shape = x.shape
    channels_last = len(shape) == 4 and shape[3] in _CHANNELS and shape[1] not in _CHANNELS
    move = channels_last and not options.keep_axes
    return Part(x.name, _read_inputs(x, move, options, notes), labels, channels_moved=move)


def _read_inputs(array: Stored, move_channels: bool, options: Options, notes: list[str]) -> Floats:
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{array.name} holds {array.dtype}; save the inputs as real numbers")
    double = options.keep_float64 and array.dtype.kind == "f" and array.dtype.itemsize >= 8
    if array.dtype.kind == "f" and array.dtype.itemsize >= 8 and not double:
        notes.append(f"{array.name} is rounded from {array.dtype} to float32.")
    stored = array.read()
    if move_channels:
        notes.append(
            f"{array.name} has its channels last, and they are moved to the front. Leave them "
            f"with {flag('keep_axes')}."
        )
    with np.errstate(over="ignore"):
        ordered = np.moveaxis(stored, 3, 1) if move_channels else stored
        x: Floats = np.require(ordered, np.float64 if double else np.float32, ["C", "W"])
    if not np.isfinite([x.min(), x.max()]).all():
        faulty = ~np.isfinite(np.moveaxis(x, 1, 3) if move_channels else x)
        row, *rest = map(int, np.unravel_index(faulty.argmax(), faulty.shape))
        place = f"column {rest[0]}" if len(rest) == 1 else f"position {tuple(rest)}"
        raise ValueError(
            f"{array.name}, row {row}, {place} (counted from 0) is {stored[row, *rest]}, which is "
            f"not finite in {x.dtype}; correct it or remove the row"
        )
    return x if x.ndim > 1 else x[:, None]


def _read_labels(array: Stored, notes: list[str]) -> Labels:
    if array.dtype.kind not in "biufSU" or len(array.shape) > 2 or not array.dtype.itemsize:
        raise ValueError(
            f"{array.name} holds {array.dtype} in the shape {array.shape}, and labels are a vector "
            f"or one-hot rows; name the real labels with {flag('label')}"
        )
    y = array.read()
    if y.size > len(y):
        check_class_count(array.name, y.shape[1])
        hot = y == 1
        if (wrong := (hot.sum(1) != 1) | (~hot & (y != 0)).any(1)).any():
            raise ValueError(
                f"{array.name}, row {wrong.argmax()} (counted from 0) is not one-hot; save one "
                "class for each example"
            )
        notes.append(f"{array.name} has one-hot rows, and each stands for the position of its 1.")
        return Labels([*map(str, range(y.shape[1]))], hot.argmax(1), [array.name] * y.shape[1])
    values, firsts, codes = np.unique(y.ravel(), return_index=True, return_inverse=True)
    check_class_count(array.name, len(values))
    names = [
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
        for value in values
    ]
    places = [f"{array.name}, row {row}, counted from 0" for row in firsts]
    return Labels(names, codes, places)
