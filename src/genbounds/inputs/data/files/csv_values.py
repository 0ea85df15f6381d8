"""A table's values, which pandas parses a chunk at a time into arrays that are allocated once."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from genbounds.inputs.data import columns, limits
from genbounds.inputs.data.columns import is_number, is_word
from genbounds.inputs.data.files.csv_layout import Layout, find_layout
from genbounds.inputs.data.files.csv_roles import Roles, find_roles
from genbounds.inputs.data.files.csv_text import count_lines, find_encoding, not_text
from genbounds.inputs.data.labels import BOOLEANS, MISSING, Floats, Labels, Part, check_class_count
from genbounds.inputs.data.options import Options, flag, listed, quoted

_OTHER_MARK = {".": ",", ",": "."}
# By decimal mark: a number with its thousands set apart, as in 1,234.5.
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{other} '\xa0\u202f]\d{{3}})+([{mark}]\d*)?")
    for mark, other in _OTHER_MARK.items()
}
_CHUNK_CHARACTERS, _CHUNK_ROWS = 2**22, 2**14
_MISSING = "has a missing value; fill it in or remove the row"


def read_table(
    path: Path, file: IO[bytes], options: Options, training: Roles | None, notes: list[str]
) -> tuple[Part, Roles]:
    """Read a table. A test table's columns are matched with those of the `training` table."""
    encoding = options.encoding or find_encoding(path, file)
    if encoding == "cp1252" and not options.encoding:
        notes.append(
            f"{path.name} is read as Windows-1252. If names look wrong, give {flag('encoding')}."
        )
    try:
        with io.TextIOWrapper(file, encoding) as text:
            layout = find_layout(path, text, options, training.layout if training else None, notes)
            width, above = len(layout.names) - 1, layout.first_line - 1
            most = min(limits.MAX_EXAMPLES, limits.MAX_VALUES // width)
            lines = count_lines(path, text, most + above) - above
            limits.check_size(path, min(lines, most + 1), width)
            roles = find_roles(layout, options, training, notes)
            part = _read_values(roles, (training or roles).feature_names, lines, options, notes)
    except UnicodeError as error:
        raise not_text(path, encoding) from error
    return part, roles


def _read_values(
    roles: Roles, names: list[str], most: int, options: Options, notes: list[str]
) -> Part:
    """Read up to `most` rows. Categories are encoded under the training features' `names`."""
    layout, path, features = roles.layout, roles.layout.path, roles.features
    encoded = [features[place] for place in roles.encoded]
    numbers = _Numbers(layout, [k for k in features if k not in encoded], options)
    # The column that each input comes from.
    sources = np.repeat(features, np.where(np.isin(features, encoded), columns.CODE_WIDTH, 1))
    limits.check_size(path, most, len(sources))
    x = np.empty((most, len(sources)), np.float32)
    ids = {k: np.empty(most, np.int64) for k in roles.ids}
    # Until all the labels are known, each goes by the first line that has it.
    first_line_of, firsts = dict[str, int](), np.empty(most, np.int64)
    done = 0
    for frame in _frames(layout, numbers, {roles.label, *encoded, *ids}):
        rows, done = slice(done, done + len(frame)), done + len(frame)
        x[rows, ~np.isin(sources, encoded)] = numbers.read(frame)
        for place, k in zip(roles.encoded, encoded, strict=True):
            x[rows, sources == k] = columns.category_codes(names, place, frame[k].tolist())
        labels = frame[roles.label].items()
        firsts[rows] = [first_line_of.setdefault(cell.strip(), line) for line, cell in labels]
        check_class_count(path, len(first_line_of))
        for k in ids:
            ids[k][rows] = columns.id_codes(frame[k].tolist())
        if roles.group is not None:
            missing = frame[roles.group].str.strip().str.casefold().isin(MISSING)
            if missing.any():
                raise ValueError(f"{_place(layout, missing.idxmax(), roles.group)} {_MISSING}")

    x = x[:done]
    notes.append(f"The labels of {path.name} are in {layout.title(roles.label)}.")
    if columns.are_named(layout.names):
        notes.append(f"The inputs are these columns, in order: {listed(roles.feature_names)}.")
    notes.extend(columns.on_categories([layout.key(k) for k in encoded]))
    if numbers.decimal == ",":
        notes.append(f"In {path.name}, the comma is the decimal mark.")
    if len(large := sources[np.maximum(x.max(0), -x.min(0)) > 2**24]):
        notes.append(
            f"In {path.name}, values are rounded to float32's seven digits, which loses units in "
            f"{', '.join(map(layout.title, large[:5]))}."
        )
    codes = np.searchsorted([*first_line_of.values()], firsts[:done])
    places = [_place(layout, line, roles.label) for line in first_line_of.values()]
    by_name = {layout.key(k): values[:done] for k, values in ids.items()}
    group = None if roles.group is None else layout.key(roles.group)
    return Part(str(path), x, Labels([*first_line_of], codes, places), ids=by_name, group=group)


def _frames(layout: Layout, numbers: "_Numbers", texts: set[int]) -> Iterator[pd.DataFrame]:
    """Yield the numbers and these columns of text, a chunk at a time, indexed by their lines."""
    examples = layout.examples()
    while True:
        chunk, size = {}, 0
        for number, text in islice(examples, _CHUNK_ROWS):
            chunk[number], size = text, size + len(text)
            if size >= _CHUNK_CHARACTERS:
                break
        if not chunk:
            return
        yield pd.read_csv(
            io.BytesIO("".join(chunk.values()).encode()),
            sep=layout.separator,
            decimal=numbers.mark,
            header=None,
            usecols=[*texts.union(numbers.numeric)],
            dtype=dict.fromkeys(texts, object),
            skipinitialspace=True,
            na_filter=False,
            low_memory=False,
        ).set_axis([*chunk])


def _place(layout: Layout, line: int, column: int) -> str:
    return f"{layout.path}, line {line}, {layout.title(column)}"


class _Numbers:
    """Reads the numbers of one table, however a spreadsheet has spelt them."""

    def __init__(self, layout: Layout, numeric: list[int], options: Options) -> None:
        self.layout, self.numeric, self.options = layout, numeric, options
        usual = "," if layout.separator == ";" else "."
        self.decimal = options.decimal or self._find_decimal(usual)
        self.mark = self.decimal or usual

    def _find_decimal(self, usual: str) -> str | None:
        """Return the decimal mark, if the leading rows have one."""
        cells = [cell for k in self.numeric for cell in self.layout.head[k]]
        shown, doubtful = Counter[str](), None
        for cell in cells:
            mark = max(".,", key=cell.rfind)
            if mark in cell and is_number(cell):
                if not _GROUPED[_OTHER_MARK[mark]].fullmatch(cell):
                    shown[mark] += 1
                elif mark != usual:
                    doubtful = doubtful or cell
        if shown:
            return shown.most_common(1)[0][0]
        if doubtful:
            raise ValueError(
                f"in {self.layout.path}, {quoted(doubtful)} may have a decimal mark or a thousands "
                f"mark; give the decimal mark, '.' or ',', with {flag('decimal')}"
            )
        return usual if any(usual in cell for cell in cells) else None

    def read(self, frame: pd.DataFrame) -> Floats:
        numbers = frame[self.numeric].copy(deep=False)
        for column, dtype in numbers.dtypes.items():
            if dtype.kind not in "biuf":
                cells = frame[column].astype(str).map(self._tidy)
                numbers[column] = pd.to_numeric(cells, errors="coerce")
        with np.errstate(over="ignore"):
            x: Floats = numbers.to_numpy(np.float64).astype(np.float32)
        if np.isfinite(x).all():
            return x
        row, place = np.argwhere(~np.isfinite(x))[0]
        line, column = frame.index[row], self.numeric[place]
        cell, layout, options = str(frame.at[line, column]).strip(), self.layout, self.options
        fault = _fault(cell, x[row, place])
        guessed = options.header is None and not any(layout.names)
        if is_word(cell) and guessed and line == layout.first_line:
            fault += ". If the line is a header, give --header (header=True)"
        if not options.categories and columns.holds_categories(Counter(layout.head[column])):
            fault += ". To encode it as certify does, give --categories (categories=True)"
        raise ValueError(f"{_place(layout, line, column)} {fault}")

    def _tidy(self, cell: str) -> str:
        """Respell a number as a spreadsheet shows it, so that pandas can read it."""
        cell = cell.strip().replace("−", "-").casefold()
        if cell in BOOLEANS:
            return str(BOOLEANS[cell])
        if self.decimal and _GROUPED[self.mark].fullmatch(cell):
            cell = re.sub(rf"[^-\d{self.mark}]", "", cell)
        return "" if _OTHER_MARK[self.mark] in cell else cell.replace(self.mark, ".")


def _fault(cell: str, value: float) -> str:
    if cell.casefold() in MISSING:
        return _MISSING
    if np.isinf(value):
        return f"holds {quoted(cell)}, which is not finite in float32; correct it or remove the row"
    if is_number(cell):
        return (
            f"holds {quoted(cell)}, whose decimal mark is not that of the rest; correct it, or "
            f"give the mark with {flag('decimal')}"
        )
    return (
        f"holds {quoted(cell)}, which is not a number; correct it, or leave the column out with "
        f"{flag('ignore')}"
    )
