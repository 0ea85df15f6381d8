"""IDX files, as MNIST comes: the images in one, and the labels in another."""

import math
import re
import struct
from pathlib import Path

import numpy as np

from genbounds.inputs.data import limits
from genbounds.inputs.data.files.archives import open_bytes
from genbounds.inputs.data.files.arrays import Stored, split_of
from genbounds.inputs.data.options import flag

_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_NAME = re.compile(r"(.*)(images|labels)[-._]idx\d[-._]\w+(\.gz)?", re.IGNORECASE)


def is_idx(start: bytes) -> bool:
    return len(start) >= 4 and start[:2] == b"\0\0" and start[2] in _TYPES and 0 < start[3] < 5


def image_files(folder: Path) -> list[Path]:
    """Return a folder's training images and its test images, as far as it has them."""
    found: dict[str, Path] = {}
    for prefix, path in _named(folder, "images").items():
        if (other := found.setdefault(split_of(prefix)[0], path)) != path:
            raise ValueError(
                f"{folder} holds several data sets, such as {other.name} and {path.name}; give "
                "the path of one file of images"
            )
    splits = (found.get("train") or found.get(""), found.get("test") or found.get("val"))
    return [path for path in splits if path is not None]


def find_labels(images: Path, label: str | int | None, notes: list[str]) -> Path:
    """Pair the images with the file `label`, or else with the labels of a like name."""
    match = _NAME.fullmatch(images.name)
    if match and match[2].lower() == "labels":
        raise ValueError(f"{images} holds labels; give the file of images, or the folder")
    labels = _named(images.parent, "labels").get(match[1]) if match else None
    if label is not None:
        labels = Path(str(label)).expanduser()
    if labels is None or not labels.is_file():
        raise ValueError(
            f"the labels of {images} are missing; put them beside it, named as MNIST's are "
            f"(train-labels-idx1-ubyte), or give their file with {flag('label')}"
        )
    notes.append(f"The labels of {images.name} are in {labels.name}.")
    return labels


def _named(folder: Path, kind: str) -> dict[str, Path]:
    """Return the files by the start of their names. A plain file goes before its gzipped copy."""
    paths = [path for path in sorted(folder.iterdir(), reverse=True) if path.name[0] != "."]
    matches = ((_NAME.fullmatch(path.name), path) for path in paths)
    return {m[1]: path for m, path in matches if m and m[2].lower() == kind and path.is_file()}


def read(path: Path) -> Stored:
    with open_bytes(path) as file:
        start = file.read(4)
        if not is_idx(start) or len(sizes := file.read(4 * start[3])) < 4 * start[3]:
            raise ValueError(f"{path} does not start as an IDX file does; copy it again")
        shape, dtype = struct.unpack(f">{start[3]}I", sizes), np.dtype(_TYPES[start[2]])
        limits.check_size(path, shape[0], math.prod(shape[1:]))
        size = math.prod(shape) * dtype.itemsize
        if len(content := file.read(size + 1)) != size:
            fault = "ends before" if len(content) < size else "is longer than"
            raise ValueError(f"{path} {fault} the size that it declares; copy it again")
    if len(shape) == 3:  # grey images
        shape = (shape[0], 1, *shape[1:])
    return Stored(str(path), shape, dtype, lambda: np.frombuffer(content, dtype).reshape(shape))
