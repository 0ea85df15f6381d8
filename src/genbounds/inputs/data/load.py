"""A user's examples as they are, and a data set that is ready to train on."""

import math
import os
import warnings
from dataclasses import fields
from typing import Any
from urllib.parse import unquote

import numpy as np
import torch

from genbounds.inputs.data.dataset import Dataset, Examples, Split
from genbounds.inputs.data.files.detect import Location, Reader
from genbounds.inputs.data.labels import Floats, Part, as_number, map_labels, on_quantities
from genbounds.inputs.data.named import NAMES, load_named
from genbounds.inputs.data.options import Options, as_list, flag, listed
from genbounds.inputs.data.repeats import fixed_order, hold_out_fifth, on_fifth
from genbounds.support.notes import LOGGER

Shape = tuple[int, ...]
_OPTIONS = ("test", *(each.name for each in fields(Options) if each.name != "keep_float64"))
_SWITCHES = ("keep_axes", "header", "categories")
_RAW_PIXELS = (
    "The values look like pixels from 0 to 255, and are left as they are. To bring them to [0, 1], "
    f"give {flag('scale', '255')}."
)


def read_examples(path: Location, test: Location | None = None, **options: Any) -> Examples:
    """Read a .npz, .pt, CSV, TSV or IDX file, a folder, or a named data set.

    `test` is a second such path. `label` names the labels' column, array or IDX file. Values are
    divided by `scale`. `classes` lists the labels in the order of a model's outputs. `keep_axes`
    leaves an array's channels last. A list may be one string with commas.

    The rest are for tables. `ignore` lists columns to leave out. Columns of ids are no inputs,
    unless `keep` lists them, and `group` names the column whose rows belong together. With
    `categories`, columns of text are encoded. `header`, `decimal` and `encoding` say how the file
    is written. `repeats`, "independent" or "copies", is passed on to certificates and reports.

    >>> examples = read_examples("mnist-5k")
    >>> len(examples.train), examples.classes, examples.shape
    (4000, 10, (1, 28, 28))
    """
    return _read(Reader(Options(**options)), path, test)


def load_dataset(name: Location = "mnist-5k", *, download: bool = False, **options: Any) -> Dataset:
    """Load a data set, its inputs flattened and in float32. Images are scaled to [0, 1].

    "mnist-5k" comes with the install. "mnist", "fashion-mnist" and "cifar10" are read from the
    folder GENBOUNDS_DATA, and fetched into it only if `download` is true. "cifar10-jpeg" is a copy
    of CIFAR-10 in that folder, as image files.

    Anything else is a path for `read_examples`, whose options may be keywords or follow the path,
    as in "digits.csv?scale=255&label=y". A file's values are left as they are without `scale`. If
    there is no test split, a fixed random fifth is held out, in whole groups if `group` is given.
    Rows sorted by class are shuffled. `.notes` has a sentence on each such choice.

    >>> data = load_dataset("mnist-5k")
    >>> tuple(data.train.x.shape), len(data.test)
    ((4000, 784), 1000)
    """
    if isinstance(name, str) and name in NAMES and options.keys() <= {"categories"}:
        return load_named(name, download)
    path, options = with_options(name, options)
    if download and path in NAMES:
        load_named(str(path), download)
    test_path = options.pop("test", None)
    reader = Reader(Options(**options, keep_float64=False))
    examples = _read(reader, path, test_path)
    warn_of_raw_pixels(examples)
    if len(examples.train.y.unique()) < 2:
        raise ValueError(f"{path} must hold training examples of two or more classes")
    notes = list(examples.notes)
    if examples.test is None:
        train, test = hold_out_fifth(examples.train)
        notes.append(on_fifth(train, test))
    elif reader.from_class_folders:  # their order is in the fingerprints of users' records
        train, test = examples.train, examples.test
    else:
        train, test = _mixed(examples.train, notes), _mixed(examples.test, notes)
    if not reader.from_class_folders:
        notes += on_quantities(examples.train.y, examples.class_names)
    for note in notes:
        LOGGER.info(note)  # the commands and the chapters show these
    classes, names, picked = examples.classes, examples.class_names, examples.test_is_validation
    return Dataset(train, test, classes, names, tuple(notes), picked, str(name))


def warn_of_raw_pixels(examples: Examples) -> None:
    """Warn before training on values from 0 to 255, for which the default steps are too long."""
    if _RAW_PIXELS in examples.notes:
        warnings.warn(f"{_RAW_PIXELS} After a path, write ?scale=255.", stacklevel=3)


def with_options(name: Location, given: dict[str, Any]) -> tuple[Location, dict[str, Any]]:
    """Return the bare path, and the options that follow it, overruled by those `given`."""
    path, options = name, dict[str, Any]()
    if "?" in str(name) and not os.path.exists(os.path.expanduser(name)):
        path, _, query = str(name).rpartition("?")
        for item in filter(None, query.split("&")):
            key, _, value = map(unquote, item.partition("="))
            if key in _SWITCHES:
                options[key] = value.lower() not in ("0", "false", "no")
            else:
                options[key] = (as_number(value) or value) if key == "scale" else value
    options |= given
    if unknown := [key for key in options if key not in _OPTIONS]:
        raise ValueError(
            f"{unknown[0]!r} is no option of a data set; they are {', '.join(_OPTIONS)}"
        )
    return path, options


def _read(reader: Reader, path: Location, test: Location | None) -> Examples:
    options = reader.options
    try:
        parts, notes = reader.read(path, test), reader.notes
    except MemoryError:
        raise ValueError(f"{path} does not fit in memory; save a sample of it") from None
    ours, theirs = parts[0].x.shape[1:], parts[-1].x.shape[1:]
    require_one_layout(parts[0].source, ours, parts[-1].source, theirs, any_size=False)
    labels, names = map_labels([part.labels for part in parts], options.classes, notes)
    for name in ("ignore", "group", "keep"):
        if reader.training_columns is None and getattr(options, name):
            raise ValueError(f"{flag(name)} is for a table's columns, and {path} is no table")
    if all(part.decoded for part in parts):
        for name, unset in (("scale", (None, 1)), ("label", (None,))):
            if getattr(options, name) not in unset:
                raise ValueError(
                    f"the images of {path} come with their labels and in [0, 1]; leave out "
                    f"{flag(name)}"
                )
    for part in parts:
        if part.decoded:
            notes.append("The images are decoded to [0, 1], channels first.")
        elif options.scale is not None:
            _divide(part, options.scale)
            notes.append(f"The values of {part.source} are divided by {options.scale:g}.")
        elif _looks_like_raw_pixels(part.x):
            notes.append(_RAW_PIXELS)
    if options.ignore:
        notes.append(f"These columns are left out, as asked: {listed(as_list(options.ignore))}.")
    dtype = np.result_type(*(part.x for part in parts))
    train, *tests = (
        Split(
            torch.from_numpy(part.x.astype(dtype, copy=False)).flatten(1),
            torch.from_numpy(y),
            {name: torch.from_numpy(ids) for name, ids in part.ids.items()},
            part.group,
            max(ours, theirs, key=len),
            part.channels_moved,
            repeats=options.repeats,
        )
        for part, y in zip(parts, labels, strict=True)
    )
    held_out, said = tests[0] if tests else None, tuple(dict.fromkeys(notes))
    return Examples(train, held_out, len(names), names, said, reader.test_is_validation)


def require_one_layout(train: str, ours: Shape, test: str, theirs: Shape, any_size: bool) -> None:
    """Refuse two shapes that flattening would make alike, such as channels first and last."""
    first, second = ([size for size in shape if size > 1] for shape in (ours, theirs))
    other_axes = min(len(first), len(second)) > 1 and first != second
    one_size = math.prod(first) == math.prod(second)
    if (one_size and other_axes) or not (one_size or any_size):
        raise ValueError(
            f"an example of {train} has the shape {ours}, but one of {test} has {theirs}; give "
            "both the same features"
        )


def _divide(part: Part, scale: float) -> None:
    largest, limit = max(float(part.x.max()), -float(part.x.min())), np.finfo(part.x.dtype)
    if largest / scale > float(limit.max) or scale < float(limit.tiny):
        raise ValueError(f"{flag('scale')} is too small: {part.source} would not be finite")
    np.divide(part.x, scale, out=part.x)


def _looks_like_raw_pixels(x: Floats) -> bool:
    low, high, is_image = float(x.min()), float(x.max()), x.ndim > 2
    if low < 0 or high > 255 or high <= (1 if is_image else 127):
        return False
    whole_numbers = not (x[:64] % 1).any()
    return whole_numbers or (x[0].size >= 64 and high > 127)


def _mixed(split: Split, notes: list[str]) -> Split:
    """Shuffle rows whose label changes far less often than at random, or only when it must."""
    counts, changes = split.y.bincount(), int((split.y[1:] != split.y[:-1]).sum())
    at_random = len(split) - float(counts.square().sum()) / len(split)
    if not 0 < changes < max(at_random / 2, int(counts.count_nonzero())):
        return split
    notes.append(f"{len(split):,} rows that were grouped by class are shuffled.")
    return split[torch.from_numpy(fixed_order(len(split)))]
