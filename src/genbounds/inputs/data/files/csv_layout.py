"""What separates a table's cells and where its examples start, from its leading lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TextIO

from genbounds.inputs.data import limits
from genbounds.inputs.data.columns import is_fraction, is_number, is_word
from genbounds.inputs.data.files.csv_header import find_header
from genbounds.inputs.data.files.csv_text import Numbered, Row, length, numbered_lines, split_row
from genbounds.inputs.data.options import Options, quoted

_SEPARATORS = "\t;,| "
_ATTRIBUTE = re.compile(r"""\s*@attribute\s+('[^']*'|"[^"]*"|\S+)""", re.IGNORECASE)
_INDEX_VALUE = re.compile(r"\s*[-+\d.,]+\s+(qid:\d+\s+)?\d+:[-+\d.eE]+(\s|$)")
_HEAD_ROWS, _HEAD_CELLS, _LEAST_HEAD_ROWS = 1000, 2**17, 12
_LEADING_LINES, _LEADING_CHARACTERS = 2000, 2**18


@dataclass(frozen=True)
class Layout:
    """An open table. Its `names` are empty where there is no header."""

    path: Path
    text: TextIO
    separator: str
    first_line: int
    names: list[str]
    comment: tuple[str, ...] = ()  # starts a line that is a comment whatever follows

    def examples(self) -> Numbered:
        """Yield the rows with a cell for every column, for pandas would fill up a short one."""
        lines, width = numbered_lines(self.path, self.text), len(self.names)
        for number, text in islice(lines, self.first_line - 1, None):
            count = len(text.split()) if self.separator == " " else text.count(self.separator) + 1
            if count == width and '"' not in text and (text[0].isalnum() or text[0] == "-"):
                yield number, text
            elif not text.startswith(self.comment):
                _, cells, text = split_row(self.path, number, text, lines, self.separator)
                if not length(cells) or _is_comment(cells, width):
                    continue
                if len(cells) < width or length(cells) > width:
                    raise ValueError(
                        f"{self.path}, line {number} has {length(cells)} values, but the table "
                        f"has {width} columns; mend or remove the line"
                    )
                yield number, text

    def cells(self) -> Iterator[list[str]]:
        texts = (text for _, text in self.examples())
        return csv.reader(texts, delimiter=self.separator, skipinitialspace=True)

    @cached_property
    def head(self) -> list[list[str]]:
        """Each column's leading cells."""
        count = min(_HEAD_ROWS, max(_LEAST_HEAD_ROWS, _HEAD_CELLS // len(self.names)))
        rows = list(islice(self.cells(), count))
        return [[cells[k].strip() for cells in rows] for k in range(len(self.names))]

    def key(self, column: int) -> str:
        """Return a name for the column that the options take."""
        return self.names[column] or f"column {column + 1}"

    def title(self, column: int) -> str:
        return f"column {quoted(self.names[column]) if self.names[column] else column + 1}"


def find_layout(
    path: Path, text: TextIO, options: Options, training: Layout | None, notes: list[str]
) -> Layout:
    leading = _leading_lines(numbered_lines(path, text))
    if any(line[:10].casefold() == "@relation " for line in leading):
        notes.append(f"{path.name} is read as ARFF, with its attributes as the columns.")
        return _arff_layout(path, text)
    filled = [line[:10_000] for line in leading if line.strip()]
    if 2 * sum(bool(_INDEX_VALUE.match(line)) for line in filled) > sum(map(_has_data, filled)):
        raise ValueError(
            f"{path} has rows of index:value, as LIBSVM writes them; read it with scikit-learn's "
            "load_svmlight_file, and save x.toarray() and y with numpy.savez"
        )
    separator = max(_SEPARATORS, key=lambda each: _score(filled[:60], each))
    rows, lines = list[Row](), enumerate(leading, 1)
    for number, line in lines:
        row = split_row(path, number, line, lines, separator)
        if (width := length(row.cells)) > limits.MAX_COLUMNS:
            raise ValueError(
                f"{path} has {width:,} columns, and the limit is {limits.MAX_COLUMNS:,}; save it "
                "as a .npz file"
            )
        if width:
            rows.append(row)
    width = _usual_width([row.cells for row in rows], options.categories)
    if width < 2:
        raise ValueError(
            f"{path} holds no rows of numbers with a label; a table's cells are separated by "
            "commas, semicolons, tabs, bars or spaces"
        )
    rows = [row for row in rows if not _is_comment(row.cells, width)]
    top, has_header = find_header(path, rows, width, options, training.names if training else None)
    if top:
        notes.append(f"The text of {path.name} above line {rows[top].number} is passed over.")
    if not (body := rows[top + has_header :]):
        raise ValueError(f"{path} has a header and no examples")
    names = _names(path, rows[top], [row.cells for row in body], width) if has_header else []
    names = (names + [""] * width)[: max(width, length(names))]
    return Layout(path, text, separator, body[0].number, names)


def _leading_lines(lines: Numbered) -> list[str]:
    """Take fewer lines if they are long, but enough to say what is usual in a column."""
    leading, size, longest = [], 0, 0
    for _, line in islice(lines, _LEADING_LINES):
        leading.append(line)
        size, longest = size + len(line), max(longest, len(line))
        if size > max(_LEADING_CHARACTERS, _LEAST_HEAD_ROWS * longest):
            break
    return leading


def _has_data(line: str) -> bool:
    return line.lstrip(_SEPARATORS)[:1] not in ("", "\n", "#")


def _arff_layout(path: Path, text: TextIO) -> Layout:
    lines, names = numbered_lines(path, text), []
    for _, line in lines:
        if attribute := _ATTRIBUTE.match(line):
            names.append(attribute[1].strip("'\""))
        elif line.strip().casefold() == "@data":
            break
    data = ((number, line) for number, line in lines if line.strip() and line[0] != "%")
    number, first = next(data, (0, ""))
    if len(names) < 2 or first.startswith("{") or "," not in first:
        raise ValueError(
            f"{path} is an ARFF file, but has no dense rows with commas under @data; save it as CSV"
        )
    return Layout(path, text, ",", number, names, comment=("%",))


def _score(lines: list[str], separator: str) -> tuple[int, int]:
    """Count the numbers that a separator sets free: 0,5;1,5 has two by ';' and one fewer by ','.

    A table of words alone goes by how many rows have one length.
    """
    split = (next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in lines)
    rows = [cells for cells in split if len(cells) > 1]
    if separator == " ":  # not the spaces inside the cells of another separator
        rows = [
            cells for cells in rows if not re.search("[\t;,|]", "".join(filter(is_word, cells)))
        ]
    numbers = sum(is_number(cell) for cells in rows for cell in cells)
    return numbers, max(Counter(map(len, rows)).values(), default=0)


def _usual_width(rows: list[list[str]], categories: bool) -> int:
    """Go by the rows with numbers, unless words are wanted and hardly a row has any."""
    numeric = [cells for cells in rows if any(map(is_number, cells))]
    wide = [cells for cells in rows if length(cells) > 1]
    counts = Counter(map(length, wide if categories and 4 * len(numeric) < len(wide) else numeric))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _is_comment(cells: list[str], width: int) -> bool:
    return cells[0].startswith("#") and length(cells) < width and not any(map(is_number, cells))


def _names(path: Path, header: Row, body: list[list[str]], width: int) -> list[str]:
    number, names = header.number, [cell.strip() for cell in header.cells]
    if names[0].startswith("#"):  # as numpy.savetxt writes it
        names = [names[0][1:].strip(), *names[1:]]
        if names[0] == "" and len(names) > len(body[0]):
            del names[0]
    one_short = len(names) == Counter(map(len, body)).most_common(1)[0][0] - 1
    if not one_short or length(names) >= width:
        return names
    firsts = [cells[0] for cells in body]  # R leaves the rows' names without a heading
    if len(set(firsts)) < len(firsts) or any(map(is_fraction, firsts)):
        raise ValueError(
            f"{path}, line {number} names {length(names)} columns, but the rows below have "
            f"{width}; give every column a name"
        )
    return ["", *names]
