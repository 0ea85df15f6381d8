"""The examples that a certificate may count, and what it assumes of them."""

from dataclasses import replace

import numpy as np
import torch

from genbounds.inputs.data.dataset import Examples, Split
from genbounds.inputs.data.intake import Labelled, Values, as_examples
from genbounds.inputs.data.labels import on_quantities
from genbounds.inputs.data.load import warn_of_raw_pixels
from genbounds.inputs.data.options import quoted
from genbounds.inputs.data.repeats import first_places, groups_of, row_hashes
from genbounds.inputs.data.tally import shared_ids

_SAID = {"copies": ", and only copies are equal", "independent": ", and none is a copy"}


def examples_to_certify(
    train: Labelled, test: Labelled | None, group: Values | None, repeats: str | None
) -> Examples:
    """Return flat examples with class labels, and with what the user says of their repeats."""
    examples = as_examples(train, test, group, categories=True)
    warn_of_raw_pixels(examples)
    own, held_out = _with_classes(examples.train), examples.test and _with_classes(examples.test)
    if held_out and held_out.x.shape[1] != own.x.shape[1]:
        raise ValueError(f"train has {own.x.shape[1]} features, but test has {held_out.x.shape[1]}")
    own = replace(own, repeats=repeats or own.repeats)
    notes = [*examples.notes, *on_quantities(own.y, examples.class_names)]
    if own.cut_from_repeats and own.repeats != "independent":
        own, held_out = _rejoined(own, held_out), None
        notes.append("Some rows repeat, so the held-out rows are put back, after the others.")
    if held_out and (doubt := shared_ids(own, held_out)):
        if own.group is not None:  # what is left of a group is less often wrong than all of it
            raise ValueError(
                f"the test examples must be of other groups, but {doubt}; hold out whole groups, "
                "as load_dataset does if it is given the group"
            )
        held_out = None
        notes.append(f"There is no test error. It needs fresh examples, but {doubt}.")
    return replace(examples, train=own, test=held_out, notes=tuple(dict.fromkeys(notes)))


def _rejoined(train: Split, test: Split | None) -> Split:
    """A held-out fifth takes more of the rows that were never copied, which skews what is left."""
    if test is None or not test.cut_from_repeats or test.ids.keys() != train.ids.keys():
        raise ValueError(
            "some rows of this file repeat, and holding out a fifth may have lost originals that "
            "the bound needs; give all the rows, as read_examples does, or say with "
            "repeats='independent' that none is a copy"
        )
    ids = {name: torch.cat([codes, test.ids[name]]) for name, codes in train.ids.items()}
    return replace(train, x=torch.cat([train.x, test.x]), y=torch.cat([train.y, test.y]), ids=ids)


def _with_classes(split: Split) -> Split:
    x, y = split.x.cpu(), split.y.flatten().long().cpu()
    if (y < 0).any():
        raise ValueError(f"a certificate needs classes, labelled from 0, but one is {int(y.min())}")
    return replace(split, x=x if x.is_floating_point() else x.float(), y=y)


def independence(train: Split) -> str:
    """Return what a certificate assumes of its examples."""
    group, said = train.group, _SAID[train.repeats] if train.repeats else ""
    draws = "the examples" if group is None else f"the groups of rows with one {quoted(group)}"
    return f"{draws} are independent draws from one distribution{said}"


def independent_rows(train: Split, seed: int = 0) -> Split:
    """Return rows that may count as independent: one of each group, drawn at random.

    Rows that repeat are refused, unless they are declared to be independent, or copies to drop.
    """
    groups, repeats = groups_of(train), train.repeats
    distinct = first_places(row_hashes(train)).numpy()
    if len(distinct) < len(train) and repeats is None:
        raise ValueError(
            f"{len(train) - len(distinct):,} of the {len(train):,} training rows repeat another, "
            "and a copy is no evidence. Say what they are with --repeats copies or --repeats "
            "independent (repeats= in Python, ?repeats= after a path). Only compression need not "
            "know"
        )
    rows = distinct if repeats == "copies" else np.arange(len(train))
    if groups is not None:
        rows = np.random.default_rng(seed).permutation(rows)
        rows = np.sort(rows[first_places(groups.numpy()[rows]).numpy()])
    return train if len(rows) == len(train) else train[torch.from_numpy(rows)]
