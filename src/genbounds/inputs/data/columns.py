"""Whether a column of a table or a frame holds ids or categories, and the codes for each."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from genbounds.inputs.data.labels import BOOLEANS, MISSING, as_number, normalise_name
from genbounds.inputs.data.options import flag, listed

# Two values share a code with chance 2**-32, and lie about as far apart as one-hot rows do.
CODE_WIDTH = 32
UNNAMED = re.compile(r"|Unnamed: \d+(\.\d+)?|\.\.\.\d+")  # as pandas and R read an empty name back

_AUTOMATIC = re.compile(r"[VX]?\d*")
_NUMBER = re.compile(r"[-+−]?[.,]?\d+([.,'\xa0\u202f]\d+)*\.?([eE][-+]?\d+)?")
_WHOLE = re.compile(r"\+?0*(\d+)([.,]0*)?")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+")  # userID, UserId and user_id have two
_ID_WORDS = {"id", "uid", "uuid", "guid", "identifier", "mrn"}
_NOT_ID_WORDS = {"is", "has", "n", "count", "length", "valid"}
_PEOPLE = "patient|subject|subj|participant|person|user|customer|client|respondent|speaker"
_THINGS = "row|record|sample|case|visit|session|student|passenger|employee|account|item|image|site"
_ID_NAME = re.compile(
    rf"({_PEOPLE})(no|nr|nbr|num|number|code|key|name)?|({_PEOPLE}|{_THINGS})(uu)?id"
    r"|(record|sample|samplecode|account)(no|nr|number)|rownames|indexlevel0"
)
_INDEX_NAMES = ("index", "idx", "level0")
_COUNTER_NAMES = ("x", "no", "nr", "row", "rownum", "rownumber", "sno", "slno", "serialno", "obs")


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell := cell.strip()) is not None or cell.casefold() in BOOLEANS


def is_word(cell: str) -> bool:
    return not is_number(cell) and cell.strip().casefold() not in MISSING


def is_fraction(cell: str) -> bool:
    return (as_number(cell) or 0) % 1 > 0


def counts_up(cells: Sequence[str], start: int) -> bool:
    return all(cell.strip() == str(k) for k, cell in enumerate(cells, start))


def are_named(names: Sequence[str]) -> bool:
    """Say whether the names do more than number the columns."""
    return not all(map(_AUTOMATIC.fullmatch, names))


def holds_ids(name: str, cells: Sequence[str], leading: bool) -> bool:
    """Judge a column by its name and its first cells. `leading` columns may be an exported index.

    >>> [holds_ids(name, ["7", "7"], False) for name in ("userId", "Patient ID", "acid", "has_id")]
    [True, True, False, False]
    """
    words, bare = [word.casefold() for word in _WORD.findall(name)], normalise_name(name)
    counts = counts_up(cells, 0) or counts_up(cells, 1)
    if UNNAMED.fullmatch(name):
        return leading or counts
    if bare in _COUNTER_NAMES or name == "#":  # a feature, unless it plainly counts the rows
        return leading and counts and len(cells) >= 10 and name != "x"
    if re.fullmatch(_PEOPLE, bare) and {*map(str.casefold, cells)} <= {"0", "1", *BOOLEANS}:
        return list(cells) == sorted(cells)  # the first two patients, or else "is a patient"
    if bare in _INDEX_NAMES:
        named = leading or len(set(cells)) == len(cells)
    else:
        named = bool(_ID_WORDS & {bare, *words[:1], *words[-1:]} or _ID_NAME.fullmatch(bare))
        named = named and not _NOT_ID_WORDS & {*words[:1], *words[-1:]}
    return named and not any(map(is_fraction, cells))  # as an inner diameter, ID, would be


def id_codes(ids: Sequence[str]) -> NDArray[np.int64]:
    """Hash each id, so that 7, 007 and 7.0 get one code in every file."""
    return np.frombuffer(b"".join(_digest(each, "", 8) for each in ids), "<i8").astype(np.int64)


def holds_categories(counts: Mapping[str, int]) -> bool:
    """Tell categories, such as 2, 3 and "more", from numbers with a stray word."""
    words = {cell: count for cell, count in counts.items() if is_word(cell.strip("$€£% "))}
    numbers = [cell for cell in counts if is_number(cell.strip("$€£% "))]
    common = sum(words.values()) >= max(2, sum(counts.values()) / 20)
    return bool(words) and (not numbers or (common and len(numbers) <= max(10, len(words))))


def category_codes(names: Sequence[str], column: int, values: Sequence[str]) -> NDArray[np.float32]:
    """Return a vector of unit length for each value of a column among the features `names`.

    Its signs are a hash of the column's name and the value. A one-hot code would depend on which
    values the rows hold, and a certificate allows the network's inputs no such dependence.
    """
    name = normalise_name(names[column]) if are_named(names) else str(column)
    digest_of = {value: _digest(value, name, CODE_WIDTH // 8) for value in set(values)}
    bits = np.unpackbits(np.frombuffer(b"".join(digest_of[value] for value in values), np.uint8))
    return np.asarray((2.0 * bits.reshape(-1, CODE_WIDTH) - 1) / CODE_WIDTH**0.5, np.float32)


def _digest(value: str, salt: str, size: int) -> bytes:
    value = unicodedata.normalize("NFC", value.strip())
    if whole := _WHOLE.fullmatch(value):
        value = whole[1]
    return hashlib.sha256(f"{salt}\0{value}".encode(errors="replace")).digest()[:size]


def on_ids(names: Sequence[str]) -> list[str]:
    note = f"These columns hold ids, and are no inputs: {listed(names)}."
    return [note] if names else []


def on_categories(names: Sequence[str]) -> list[str]:
    note = (
        f"These columns hold categories, and each becomes {CODE_WIDTH} inputs, drawn from a hash "
        f"of its name and the value: {listed(names)}."
    )
    return [note] if names else []


def match_by_name(
    names: Sequence[str], wanted: Sequence[str], source: object, notes: list[str]
) -> list[int]:
    """Return the position among a test table's `names` of each of the training table's."""
    for spell in (str, normalise_name):
        ours, theirs = [*map(spell, names)], [*map(spell, wanted)]
        if ours == theirs:
            return list(range(len(names)))
        position = {name: k for k, name in enumerate(ours)}
        if len(position) == len(ours) and Counter(ours) == Counter(theirs):
            notes.append(f"The columns of {source} are put in the training columns' order.")
            return [position[name] for name in theirs]
    lacks, extra = Counter(wanted) - Counter(names), Counter(names) - Counter(wanted)
    faults = [
        f"{verb} {listed(some)}" for verb, some in (("lacks", lacks), ("adds", extra)) if some
    ]
    raise ValueError(
        f"beside the training columns, {source} "
        f"{' and '.join(faults) or 'repeats names in another order'}; rename columns, or leave "
        f"them out, in a file with {flag('ignore')}"
    )
