"""From a name or a path to the splits that it holds. A file is known by its first bytes."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from genbounds.inputs.data.dataset import Dataset, Split
from genbounds.inputs.data.files import idx
from genbounds.inputs.data.files.archives import list_arrays, open_bytes
from genbounds.inputs.data.files.arrays import find_pairs, read_pair, split_of
from genbounds.inputs.data.files.csv_roles import Roles
from genbounds.inputs.data.files.images import read_image_folder, split_folders
from genbounds.inputs.data.labels import Labels, Part
from genbounds.inputs.data.named import NAMES, load_named
from genbounds.inputs.data.options import Options
from genbounds.support.checks import unknown_name

Location = str | os.PathLike[str]
_FILE_SUFFIXES = (".csv", ".tsv", ".txt", ".gz", ".npz", ".pt", ".pth")
_ARCHIVES = (b"PK\3\4", b"PK\5\6", b"\x80\2", b"\x80\3", b"\x80\4", b"\x80\5")
_BOTH, _FIRST, _LAST = slice(None), slice(1), slice(-1, None)


@dataclass
class Reader:
    """One reading of a training and a test path, and what it has learnt so far."""

    options: Options
    notes: list[str] = field(default_factory=list)
    training_columns: Roles | None = None
    from_class_folders: bool = True
    test_is_validation: bool = False

    def read(self, path: Location, test: Location | None) -> list[Part]:
        """Return the training split, and the test split if there is one."""
        label = self.options.label
        parts = self._find(path, label, _BOTH if test is None else _FIRST)
        if test is not None:
            parts += self._find(test, None if os.path.isfile(str(label)) else label, _LAST)
            self.notes.append(f"The training examples are from {path}, the test from {test}.")
        if self.from_class_folders and parts[0].x.shape[1] != parts[-1].x.shape[1]:  # one is grey
            parts = [replace(each, x=each.x.repeat(3 // each.x.shape[1], 1)) for each in parts]
        return parts

    def _find(self, where: Location, label: str | int | None, wanted: slice) -> list[Part]:
        """Read the `wanted` splits."""
        if isinstance(where, str) and where in NAMES:
            data, self.from_class_folders = load_named(where), False
            return [_named_part(data, split) for split in [data.train, data.test][wanted]]
        path = _existing(where)
        if not path.is_dir():
            self.from_class_folders = False
            with open_bytes(path) as file:
                return self._read_file(path, file, label, wanted)
        files = _split_files(path)
        chosen = files or split_folders(path)
        if len(chosen) == 2 and wanted is _BOTH:
            train, test = (each.name for each in chosen)
            self.notes.append(f"In {path}, {train!r} is for training and {test!r} for testing.")
        self._note_validation(path, [split_of(each.name)[0] for each in chosen], wanted)
        if files:
            return [self._find(each, label, _FIRST)[0] for each in files[wanted]]
        # The training folders give the classes their order, unless the user has.
        ordering = None if wanted is _LAST or self.options.classes is not None else chosen[0]
        return [read_image_folder(each, each == ordering, self.notes) for each in chosen[wanted]]

    def _read_file(
        self, path: Path, file: IO[bytes], label: str | int | None, wanted: slice
    ) -> list[Part]:
        start = file.read(8)
        file.seek(0)
        if idx.is_idx(start):
            labels = idx.find_labels(path, label, self.notes)
            return [read_pair(idx.read(path), idx.read(labels), self.options, self.notes)]
        if start.startswith(_ARCHIVES):
            pairs = find_pairs(path, list_arrays(path, file), label, self.notes)
            self._note_validation(path, [*pairs], wanted)
            return [read_pair(x, y, self.options, self.notes) for x, y in [*pairs.values()][wanted]]
        if start.startswith(b"\x93NUMPY"):
            raise ValueError(f"{path} holds one array; save two, with numpy.savez(path, x=x, y=y)")
        if path.suffix in (".npz", ".pt", ".pth"):
            raise ValueError(f"{path} does not start as a {path.suffix} file does; save it again")
        from genbounds.inputs.data.files import csv_values  # imports pandas, which is slow

        training = self.training_columns
        part, roles = csv_values.read_table(path, file, self.options, training, self.notes)
        self.training_columns = training or roles
        return [part]

    def _note_validation(self, path: Path, splits: list[str], wanted: slice) -> None:
        if wanted is not _FIRST and splits[1:] == ["val"]:
            self.test_is_validation = True
            self.notes.append(f"The validation examples of {path} stand for the test examples.")


def _existing(location: Location) -> Path:
    if isinstance(location, str | os.PathLike) and location:
        path = Path(os.path.expanduser(location))
        if os.path.isfile(path) or os.path.isdir(path):
            return path
        if os.path.exists(path):
            raise ValueError(f"{path} is a pipe or a device; save its content to a file")
    fault = f"unknown data set {str(location)!r}, and no such file or folder"
    raise unknown_name(fault, str(location), NAMES)


def _split_files(folder: Path) -> list[Path]:
    """Return a folder's IDX files of images, or its files such as train.csv and test.csv."""
    children = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    names = {path.name.lower() for path in children if path.is_dir()}
    if "train" in names:
        return []
    if found := idx.image_files(folder / "raw" if (folder / "raw").is_dir() else folder):
        return found
    files = [path for path in children if path.is_file() and path.suffix.lower() in _FILE_SUFFIXES]
    train, test, val = (
        [path for path in files if split_of(path.name)[0] == split]
        for split in ("train", "test", "val")
    )
    return [*train, *(test or val)] if not names and len(train) == len(test or val) == 1 else []


def _named_part(data: Dataset, split: Split) -> Part:
    values = data.class_names or tuple(map(str, range(data.classes)))
    labels = Labels(values, split.y.numpy(), [data.name] * len(values), bool(data.class_names))
    return Part(data.name, split.shaped.numpy(), labels, decoded=True)
