"""Whether a table's first row names its columns. Where the file does not show it, the user says."""

from collections import Counter
from itertools import pairwise
from pathlib import Path

from genbounds.inputs.data.columns import counts_up, is_fraction, is_number, is_word
from genbounds.inputs.data.files.csv_text import Row, length
from genbounds.inputs.data.labels import USUAL_NAMES, as_number, normalise_name
from genbounds.inputs.data.options import Options, as_list, listed

Table = list[list[str]]
_ENOUGH_ROWS = 10  # to say what is usual in a column
_JUDGED = 64  # columns
_NO_CHANCE = 16  # no example of so many columns reads 0, 1, 2, ... by chance


def find_header(
    path: Path, rows: list[Row], width: int, options: Options, training_names: list[str] | None
) -> tuple[int, bool]:
    """Return the index of the table's first row, below any title, and whether it is a header."""
    table = [[cell.strip() for cell in row.cells[: length(row.cells)]] for row in rows]
    first = _first_example(table, width)
    wide = [k for k in range(first + 1) if len(table[k]) >= max(2, width - 1)]
    if options.header is False:
        return next((k for k in wide if len(table[k]) >= width), first), False
    given = [options.label, options.group, *as_list(options.ignore)]
    asked = {normalise_name(name) for name in given if isinstance(name, str) and is_word(name)}
    for k in reversed(wide):
        if _has_name(table[k:], asked.union(*USUAL_NAMES), may_be_example=k == first):
            return k, True

    top, verdict = max((k for k in wide if k < first), default=first), None
    if options.header and (training_names is None or training_names in table):
        return top, True  # a test table may lack the header
    if top == first:
        verdict = _is_header(table[first:], options, is_test=training_names is not None)
    else:  # an example with a fault has few numbers too, but its other cells are familiar
        familiar = sum(cell in column for cell, column in _columns(table[top:]))
        verdict = True if 2 * familiar < width or table[top] in table[first:] else None
    if verdict is None:
        raise ValueError(
            f"{path}, line {rows[top].number} ({listed(table[top])}) may be a header or an "
            "example; say which with --header or --no-header (header=True or False)"
        )
    return top, verdict


def _columns(table: Table) -> list[tuple[str, list[str]]]:
    """Return each cell of the first row, with the cells below it."""
    first, *rest = table
    return [(cell, [row[k] for row in rest if k < len(row)]) for k, cell in enumerate(first)]


def _first_example(table: Table, width: int) -> int:
    """Find a faulty example too, which must be reported and not taken for a title."""
    usual = Counter(sum(map(is_number, cells)) for cells in table if len(cells) == width)
    numbers = max(usual, key=lambda count: (usual[count] > 1 or count > 0, usual[count], count))
    for k, cells in enumerate(table):
        if 2 * sum(map(is_number, cells)) >= numbers and len(cells) >= width:
            if cells[0].split()[:1] != ["#"]:
                return k
        elif not all(map(is_word, cells)) and all(
            cell in column for cell, column in _columns(table[k:]) if is_word(cell)
        ):
            return k
    return len(table) - 1


def _has_name(table: Table, names: set[str], may_be_example: bool) -> bool:
    """Look for one of the `names`. Among y and n, or target and clutter, it may be a label."""
    for cell, column in _columns(table):
        if normalise_name(cell) in names:
            rare = (cell == "y" and "n" in column) or not _could_be_names(table[0])
            if not (may_be_example and (cell in column or (rare and any(map(is_word, column))))):
                return True
    return False


def _is_header(table: Table, options: Options, is_test: bool) -> bool | None:
    """Judge a first row that has the form of an example. None says that it may be either."""
    cells, columns = table[0], _columns(table)
    if not cells[0]:  # above pandas' index
        return counts_up(cells[1:-1], 0) and len(cells) > 2
    unlike = [_is_unlike(cell, column) for cell, column in columns[:_JUDGED] if is_number(cell)]
    # pandas names an array's columns 0, 1, 2, and a user may add one for the labels.
    if len(cells) > 2 and counts_up(cells[: max(3, len(cells) - 1)], 0):
        if is_word(cells[-1]):
            return cells[-1] not in columns[-1][1]
        return True if len(cells) >= _NO_CHANCE or any(unlike) else None
    # Wavelengths or dates may be names too. One sign of that may be chance, but hardly two.
    classes, labels = as_list(options.classes), [pair for pair in columns if is_word(pair[0])]
    if not labels and len(cells) > 2 and _in_order(cells):
        labels = [columns[0], columns[-1]]
    signs = (
        _could_be_names(cells),
        len(table) > _ENOUGH_ROWS and 2 * sum(unlike) > len(unlike),
        not is_test and any(_is_new(*pair) for pair in labels if pair[0] not in classes),
    )
    return None if sum(signs) > 1 else False


def _could_be_names(cells: list[str]) -> bool:
    """Say whether the cells all differ, with numbers that are whole or else in order."""
    return len(set(cells)) == len(cells) and (_in_order(cells) or not any(map(is_fraction, cells)))


def _in_order(cells: list[str]) -> bool:
    numbers = [number for cell in cells if (number := as_number(cell)) is not None]
    return len({a < b for a, b in pairwise(numbers)}) < 2


def _is_unlike(cell: str, column: list[str]) -> bool:
    """Say whether a number is whole among fractions, or outside the range of those below it."""
    if cell.isdecimal() and 10 * sum(each.lstrip("-").isdecimal() for each in column) < len(column):
        return True
    number, margin = as_number(cell), 1 if cell.isdecimal() else 0
    numbers = [each for each in map(as_number, column) if each is not None]
    if number is None or len(numbers) < _ENOUGH_ROWS:
        return False
    return not min(numbers) - margin <= number <= max(numbers) + margin


def _is_new(cell: str, column: list[str]) -> bool:
    """Say whether the cells below look like classes, and this one would be alone in its own."""
    most = len(column) - 1 if is_word(cell) else 3 * len(column) / 4
    return 0 < len(set(column)) <= most and cell not in column and not is_fraction(cell)
