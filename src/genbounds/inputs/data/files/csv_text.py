"""The lines and the rows of a table's file, which is opened once."""

import codecs
import csv
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple, TextIO

import chardet

from genbounds.inputs.data import limits
from genbounds.inputs.data.options import flag

_BLOCK, _SEARCHED = 2**20, 2**28
# A few accents cannot tell one code page from another, so the rest must be named.
_ENCODINGS = ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]

Numbered = Iterator[tuple[int, str]]


class Row(NamedTuple):
    """Its text takes several of the file's lines, from `number` on, if a quoted cell does."""

    number: int
    cells: list[str]
    text: str


def find_encoding(path: Path, file: IO[bytes]) -> str:
    """Judge by the first block that is not plain ASCII, which any encoding would read."""
    sample = b""
    while not sample and file.tell() < _SEARCHED and (block := file.read(_BLOCK)):
        if not block.isascii() or b"\0" in block:
            sample = block + file.readline(_BLOCK)  # do not end inside a character
    found = chardet.detect(sample, max_bytes=2 * _BLOCK, include_encodings=_ENCODINGS)["encoding"]
    if found is None:
        nul = ", since it holds a NUL byte" if b"\0" in sample else ""
        raise not_text(path, f"UTF-8, UTF-16 or Windows-1252{nul}")
    return codecs.lookup(found).name


def count_lines(path: Path, text: TextIO, most: int) -> int:
    """Count the lines, and stop soon after `most` of them."""
    text.seek(0)
    count, ending = 0, "\n"
    while count <= most and (block := text.read(_BLOCK)):
        count, ending = count + block.count("\n"), block[-1]
        limits.check_expansion(path, text.buffer.tell(), os.lseek(text.fileno(), 0, os.SEEK_CUR))
    return count if ending == "\n" else count + 1


def numbered_lines(path: Path, text: TextIO) -> Numbered:
    """Yield the lines from the first, each ending in a line feed whatever the file has."""
    text.seek(0)
    line, number = text.readline(limits.MAX_LINE).lstrip("\ufeff"), 1
    while line:
        if "\0" in line:
            raise ValueError(
                f"{path}, line {number} holds a NUL byte, which no table has; remove it, or if "
                f"the file is in UTF-16, say so with {flag('encoding')}"
            )
        if len(line) >= limits.MAX_LINE - 1:
            raise ValueError(
                f"{path} has a line past the limit of {limits.MAX_LINE:,} characters; a table has "
                "one example on each line"
            )
        yield number, line if line[-1] == "\n" else line + "\n"
        line, number = text.readline(limits.MAX_LINE), number + 1


def split_row(path: Path, number: int, text: str, rest: Numbered, separator: str) -> Row:
    """Split a line into cells, and take more from `rest` while a quotation mark is open."""
    taken = [text]

    def lines() -> Iterator[str]:
        yield text
        for _, more in rest:
            taken.append(more)
            yield more

    try:
        cells = next(csv.reader(lines(), delimiter=separator, skipinitialspace=True))
    except csv.Error as error:
        raise ValueError(
            f"{path}, line {number} cannot be split into cells ({error}); look for a quotation "
            "mark that is not closed"
        ) from error
    return Row(number, cells, "".join(taken))


def length(cells: Sequence[str]) -> int:
    """Count the cells, but for the empty ones with which spreadsheets pad a row."""
    return next((k for k in range(len(cells), 0, -1) if cells[k - 1].strip()), 0)


def not_text(path: Path, encoding: str) -> ValueError:
    return ValueError(
        f"{path} is not a .npz, .pt or IDX file, nor text in {encoding}; save it as one of "
        f"these, or name its encoding with {flag('encoding')}"
    )
