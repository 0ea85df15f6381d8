"""Labels as files hold them, and the one mapping from them to a model's outputs."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from genbounds.inputs.data.limits import MAX_CLASSES
from genbounds.inputs.data.options import Names, as_list, flag, listed, quoted

# By precedence: a table with the columns x, y and label has its labels in the last.
USUAL_NAMES = (
    ("label", "labels", "target", "targets", "class", "classes"),
    ("classlabel", "classid", "classname", "category", "digit", "species", "outcome"),
    ("y",),
)
MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "?")
BOOLEANS = {"false": 0, "true": 1}
_NUMBER = re.compile(r"[-+]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[-+]?[0-9]+)?|inf)", re.IGNORECASE)
_MANY_CLASSES = 20
Floats = NDArray[np.floating[Any]]


@dataclass(frozen=True, eq=False)
class Labels:
    """Example i has the label values[codes[i]]. `places` says where each value first occurs.

    Folders' names are `verbatim`: they are text even if they look like numbers.
    """

    values: Sequence[str]
    codes: NDArray[np.integer[Any]]
    places: Sequence[str]
    verbatim: bool = False


@dataclass(frozen=True, eq=False)
class Part:
    """What every reader returns: one split, before its labels are mapped.

    Inputs `x` of shape (n, *one example's shape). `decoded` pixels are already in [0, 1].
    """

    source: str
    x: Floats
    labels: Labels
    decoded: bool = False
    ids: Mapping[str, NDArray[np.int64]] = field(default_factory=dict)
    group: str | None = None
    channels_moved: bool = False


def normalise_name(name: str) -> str:
    """Return a column's or an array's name without its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", _fold(name))


def as_number(text: str) -> float | None:
    """Return the number that a label spells, with either decimal mark."""
    text = text.strip().replace("−", "-")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def check_class_count(source: object, count: int) -> None:
    if count > MAX_CLASSES:
        raise ValueError(
            f"{source} has more than the limit of {MAX_CLASSES:,} different labels; name the "
            f"real labels with {flag('label')}"
        )


def map_labels(
    splits: Sequence[Labels], classes: Names | None, notes: list[str]
) -> tuple[list[NDArray[np.int64]], tuple[str, ...]]:
    """Return each split's labels, counted from 0, and the classes' names. Training comes first."""
    splits = [splits[0], *(_without_full_stops(split, splits[0]) for split in splits[1:])]
    spell = str if splits[0].verbatim else _spell
    training = list({spell(value) for value in splits[0].values})
    everywhere: dict[str, str] = {}
    for split in splits:
        for value, place in zip(split.values, split.places, strict=True):
            everywhere.setdefault(spell(value), place)
    if classes is not None:
        names = [spell(name) for name in as_list(classes)]
        if len(set(names)) < max(len(names), 2):
            raise ValueError(
                f"{flag('classes')} must list two or more labels, each once, not {listed(names)}"
            )
        notes.append(f"The labels count in the order given: {_mapping(names)}.")
    elif splits[0].verbatim:
        names = _sorted_text(training, notes)
    else:
        names = _natural_order(training, everywhere, notes)

    index = {name: k for k, name in enumerate(names)}
    for name, place in everywhere.items():
        if name not in index:
            fault = "has no training examples" if classes is None else "is not among the classes"
            raise ValueError(
                f"the label {quoted(name)} ({place}) {fault}; correct it, or list every class in "
                f"the model's order with {flag('classes')}"
            )
    return [
        np.array([index[spell(value)] for value in split.values], dtype=np.int64)[split.codes]
        for split in splits
    ], tuple(names)


def on_quantities(y: Tensor, class_names: Sequence[str] = ()) -> list[str]:
    """Notice whole-number labels that are too many, or too scattered, to be usual classes."""
    if None in map(as_number, class_names):
        return []
    distinct = len(y.unique())
    scattered = distinct > 2 and int(y.max()) >= 2 * distinct
    if distinct <= _MANY_CLASSES and not scattered:
        return []
    return [
        f"The labels take {distinct:,} whole-number values, up to {int(y.max()):,}, and each is "
        "taken as a class. If they are a regression target, such as a count or a price, then a "
        "near miss counts as an error, and a bound on the error says nothing of its size."
    ]


def _without_full_stops(test: Labels, train: Labels) -> Labels:
    """UCI's test files end every row with a full stop, which their training files lack."""
    stopped = [[value.endswith(".") for value in split.values] for split in (test, train)]
    if all(stopped[0]) and not any(stopped[1]):
        return replace(test, values=[value[:-1] for value in test.values])
    return test


def _fold(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _spell(text: str) -> str:
    """Give 3, 3.0 and +3 one spelling, and likewise TRUE and True."""
    text, number = unicodedata.normalize("NFC", text.strip()), as_number(text)
    if number is not None:
        return str(int(number)) if number.is_integer() else str(number)
    return text.capitalize() if text.casefold() in BOOLEANS else text


def _natural_order(training: list[str], places: dict[str, str], notes: list[str]) -> list[str]:
    by_hand = f"list the classes in the model's order with {flag('classes')}"
    for name, place in places.items():
        if name.casefold() in MISSING:
            other = f", or if {quoted(name)} is a class, {by_hand}" if name else ""
            raise ValueError(f"the label is missing ({place}); fill it in or remove the row{other}")
    numbers = {name: number for name in places if (number := as_number(name)) is not None}
    if words := [name for name in places if name not in numbers]:
        if len(words) <= len(numbers):  # more likely a slip than a class
            raise ValueError(
                f"the label {quoted(words[0])} ({places[words[0]]}) is text among numbers; "
                f"correct it, or {by_hand}"
            )
        alike: dict[str, str] = {}
        for word in words:
            other = alike.setdefault(_fold(word).rstrip("."), word)
            if other != word and len(word) > 1:  # a and A are two classes of letters
                raise ValueError(
                    f"the labels {quoted(other)} ({places[other]}) and {quoted(word)} "
                    f"({places[word]}) may be one class; spell them alike, or {by_hand}"
                )
        return _sorted_text(["False", "True"] if {*words} <= {"False", "True"} else training, notes)
    if set(numbers) == {"-1", "1"}:
        notes.append("The labels -1 and +1 are read as classes 0 and 1.")
        return ["-1", "1"]
    for name, number in numbers.items():
        if not number.is_integer():
            raise ValueError(
                f"the label {name} ({places[name]}) is not a whole number, and only classes are "
                f"read; name the real labels with {flag('label')}, or {by_hand}"
            )
        if not 0 <= number < MAX_CLASSES:
            raise ValueError(
                f"the label {name} ({places[name]}) is not between 0 and {MAX_CLASSES - 1:,}, so "
                f"it cannot index a model's outputs; {by_hand}"
            )
    names = [str(k) for k in range(int(max(numbers.values())) + 1)]
    if absent := [name for name in names if name not in numbers]:
        notes.append(
            f"The labels stand for themselves, so there are {len(names):,} classes, although no "
            f"example has {listed(absent)}. To count only those that occur, {by_hand}."
        )
    return names


def _sorted_text(found: list[str], notes: list[str]) -> list[str]:
    names = sorted(found)
    if len(names) < 2:
        raise ValueError(
            f"every training example has the label {listed(names)}; list all the classes in the "
            f"model's order with {flag('classes')}"
        )
    notes.append(
        f"The labels count in order of name: {_mapping(names)}. Give another order with "
        f"{flag('classes')}."
    )
    return names


def _mapping(names: list[str]) -> str:
    pairs = [f"{quoted(name)} is {k}" for k, name in enumerate(names)]
    return ", ".join(pairs if len(pairs) <= 12 else [*pairs[:10], "...", pairs[-1]])
