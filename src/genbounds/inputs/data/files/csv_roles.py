"""Which of a table's columns is the label, which are features, and which hold ids."""

from collections import Counter
from dataclasses import dataclass, replace

from genbounds.inputs.data import columns
from genbounds.inputs.data.columns import are_named, is_fraction, is_number
from genbounds.inputs.data.files.csv_layout import Layout
from genbounds.inputs.data.labels import MISSING, USUAL_NAMES, as_number, normalise_name
from genbounds.inputs.data.options import Options, as_list, flag, listed, quoted

_MOST_GUESSED_CLASSES = 1000


@dataclass(frozen=True)
class Roles:
    """Positions in a table, counted from 0. `encoded` counts among the `features`."""

    layout: Layout
    label: int
    features: list[int]
    ids: list[int]
    group: int | None
    encoded: list[int]

    @property
    def feature_names(self) -> list[str]:
        return [self.layout.names[k] for k in self.features]


def find_roles(layout: Layout, options: Options, training: Roles | None, notes: list[str]) -> Roles:
    """Sort out the columns. Those of a test table are put in the `training` table's order."""
    names, path = layout.names, layout.path
    by_name = training is not None and are_named(training.layout.names) and are_named(names)
    if training is not None and not by_name:
        notes.append(f"The columns of {path.name} are matched by position.")
        if len(names) == len(training.layout.names) and not are_named(names):
            return replace(training, layout=replace(layout, names=training.layout.names))

    def chosen(option: str, given: list[str] | list[str | int]) -> set[int]:
        if training:  # a test table need not have a column that the options leave out
            given = [k for k in given if _position(k) or _by_name(layout, str(k)) is not None]
        return {_find(layout, name, option) for name in given}

    ignored, keep = chosen("ignore", as_list(options.ignore)), chosen("keep", as_list(options.keep))
    group = min(chosen("group", [] if options.group is None else [options.group]), default=None)
    filled = [k for k, name in enumerate(names) if name or any(layout.head[k])]
    label = _by_name(layout, training.layout.names[training.label]) if training else None
    if training is None and options.label is not None:
        label = _find(layout, options.label, "label")
    if label is None:
        label = _by_usual_name(layout, [k for k in filled if k not in ignored and k != group])
    if label is not None and label == group:
        raise ValueError(f"{layout.title(label)} of {path} cannot be both the label and the group")
    ids: list[int] = []
    for place, k in enumerate(filled):
        # Without a header, a column is a feature unless it plainly counts, as under R's name X.
        name = names[k] if any(names) else "X"
        if k != label and (
            k == group or columns.holds_ids(name, layout.head[k], place == len(ids))
        ):
            ids.append(k)
    left_out = (ignored | set(ids)) - keep - {label}
    kept = sorted({*filled, *([] if label is None else [label])} - left_out)
    notes.extend(columns.on_ids([layout.key(k) for k in ids if k not in keep]))
    if len(kept) < 2:
        hint = f"; to make an input of a column of ids, give {flag('keep')}" if ids else ""
        raise ValueError(f"{path} needs a column of labels and at least one of features{hint}")

    if training and not by_name:
        if len(kept) - 1 != len(training.features):
            raise ValueError(
                f"{path} has {len(kept) - 1} features, but {training.layout.path} has "
                f"{len(training.features)}; give both the same columns"
            )
        label = kept[sum(k < training.label for k in training.features)] if label is None else label
    label = _by_content(layout, kept, options.categories) if label is None else label
    features = [k for k in kept if k != label]
    if training and by_name:
        own = [names[k] for k in features]
        order = columns.match_by_name(own, training.feature_names, path.name, notes)
        features = [features[k] for k in order]
    encoded = training.encoded if training else _categories(layout, features, options)
    return Roles(layout, label, features, ids, group, encoded)


def _by_name(layout: Layout, name: str) -> int | None:
    for spell in (str, str.casefold, normalise_name):
        found = [k for k, each in enumerate(layout.names) if each and spell(each) == spell(name)]
        if len(found) > 1:
            raise ValueError(
                f"{layout.path} has {len(found)} columns named {quoted(name)}; rename them"
            )
        if found or as_number(name) is not None:  # -1 is not 1
            return found[0] if found else None
    return None


def _find(layout: Layout, given: str | int, option: str) -> int:
    """Find a column by its name, or else by its position, counted from 1 or back from -1."""
    if isinstance(given, str) and (found := _by_name(layout, given.strip())) is not None:
        return found
    width = len(layout.names)
    number = _position(given)
    if number is not None and number % 1 == 0 and 1 <= abs(number) <= width:
        return int(number) - 1 if number > 0 else width + int(number)
    names = f"one of {listed(filter(None, layout.names))}, or " if any(layout.names) else ""
    raise ValueError(
        f"{layout.path} has no column {quoted(str(given))}; {flag(option)} takes {names}first, "
        f"last or a position from 1 to {width}"
    )


def _position(given: str | int) -> float | None:
    return {"first": 1, "last": -1}.get(str(given), as_number(str(given).removeprefix("column ")))


def _by_usual_name(layout: Layout, kept: list[int]) -> int | None:
    for names in USUAL_NAMES:
        found = [k for k in kept if normalise_name(layout.names[k]) in names]
        if len(found) > 1:
            raise ValueError(
                f"the labels of {layout.path} may be in any of the columns "
                f"{listed(layout.names[k] for k in found)}; choose one with {flag('label')}, and "
                f"leave the rest out with {flag('ignore')}"
            )
        if found:
            return found[0]
    return None


def _by_content(layout: Layout, kept: list[int], categories: bool) -> int:
    """Take the only column of text; or, without names, the only end that holds classes."""

    def is_text(column: int) -> bool:
        cells = [cell for cell in layout.head[column] if cell.casefold() not in MISSING]
        words = 2 * sum(map(is_number, cells[:60])) < len(cells[:60])
        return words and (len(cells) < 10 or len(set(cells)) < len(cells))

    texts = [k for k in kept if is_text(k)]
    ends = [k for k in (kept[0], kept[-1]) if not any(map(is_fraction, layout.head[k]))]
    # Where text may be an input too, a few whole numbers at an end are as likely the labels.
    rivals = [k for k in ends if k not in texts and 1 < len(set(layout.head[k])) <= 5]
    if len(texts) == 1 and not (categories and rivals and texts != kept[-1:]):
        return texts[0]
    if are_named(layout.names):
        raise ValueError(
            f"{layout.path} has no column with a usual name for labels, such as label, target, "
            f"class or y; choose among {listed(layout.names[k] for k in kept)} with {flag('label')}"
        )
    found = [k for k, counts in _tally(layout, ends).items() if _may_be_classes(counts)]
    if texts or len(found) != 1:
        raise ValueError(
            f"{layout.path} does not name its columns, and their values do not show which holds "
            f"the labels; give {flag('label', 'first')}, last, a position from 1 to "
            f"{len(layout.names)}, or its name if the first row is a header"
        )
    return found[0]


def _may_be_classes(counts: Counter[str]) -> bool:
    present = [value for value in counts if value.casefold() not in MISSING]
    return 1 < len(present) <= _MOST_GUESSED_CLASSES and not any(map(is_fraction, present))


def _categories(layout: Layout, features: list[int], options: Options) -> list[int]:
    worded = [k for k in features if options.categories and not all(map(is_number, layout.head[k]))]
    found = {k for k, counts in _tally(layout, worded).items() if columns.holds_categories(counts)}
    return [place for place, k in enumerate(features) if k in found]


def _tally(layout: Layout, wanted: list[int]) -> dict[int, Counter[str]]:
    """Count these columns' values in every row: a sorted file starts as if one were constant."""
    counts = {k: Counter[str]() for k in wanted}
    for cells in layout.cells() if wanted else ():
        for k in wanted:
            counts[k][cells[k].strip()] += 1
    return counts
