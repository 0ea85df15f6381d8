"""Images in class folders: <class>/<file>, alone or under train and test."""

import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from genbounds.inputs.data import limits
from genbounds.inputs.data.labels import Floats, Labels, Part
from genbounds.inputs.data.options import listed
from genbounds.support.files import require_fetched

_TEST_FOLDERS = ("test", "val", "valid", "validation", "dev")
_GREY_MODES = ("1", "L", "LA")
# Pillow may have no reader for the last three. Then they are refused, and not passed over.
_SUFFIXES = {
    *(".bmp", ".gif", ".jfif", ".jpe", ".jp2", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm"),
    *(".tga", ".tif", ".tiff", ".webp", ".avif", ".heic", ".heif"),
}


def split_folders(root: Path) -> list[Path]:
    """Return the folder of training classes, and that of the test classes if there is one."""
    parts = {folder.name.lower(): folder for folder in _visible(root) if folder.is_dir()}
    nested = {name for name, folder in parts.items() if any(map(Path.is_dir, _visible(folder)))}
    # A competition's test folder has no classes, and then its validation folder is the one to use.
    tests = [name for known in (nested, parts) for name in _TEST_FOLDERS if name in known]
    if "train" in parts and (tests or len(parts) == 1):
        return [parts[name] for name in ["train", *tests[:1]]]
    # A class of vehicles may be called train, but it holds images and not folders.
    if not parts or nested & {"train", *_TEST_FOLDERS}:
        raise ValueError(
            f"{root} must hold the folders train/<class> and test/<class>, or a folder for each "
            "class, or IDX files, or files named train and test"
        )
    return [root]


def read_image_folder(folder: Path, needs_every_class: bool, notes: list[str]) -> Part:
    """Read the images in a folder's class folders.

    Images are turned upright and laid on white. If one has colour, all get three channels.
    """
    class_of, others = dict[Path, str](), list[str]()
    for child in _visible(folder):
        files = _files_under(child)
        images = [path for path in files if path.suffix.lower() in _SUFFIXES]
        if images == [child]:
            raise ValueError(f"{child} has no class; move it into {folder}/<class>")
        if needs_every_class and child.is_dir() and not images:  # skipping it would shift labels
            raise ValueError(f"the class folder {child} holds no images; fill it or remove it")
        class_of |= dict.fromkeys(images, child.name)
        others += [path.name for path in files if path not in class_of]
    if not class_of:
        raise ValueError(f"{folder} holds no images")
    if others:
        notes.append(f"In {folder}, files that are no images are passed over: {listed(others)}.")
    names, codes = np.unique([*class_of.values()], return_inverse=True)
    labels = Labels(names.tolist(), codes, [str(folder / name) for name in names], verbatim=True)
    return Part(str(folder), _read_all([*class_of], channels=1), labels, decoded=True)


def _read_all(paths: list[Path], channels: int) -> Floats:
    height, width = _read(paths[0], len(paths)).shape[1:]
    limits.check_size(f"the data set of {paths[0]}", len(paths), channels * height * width)
    x = np.empty((len(paths), channels, height, width), np.float32)
    for row, path in enumerate(paths):
        image = _read(path, len(paths))
        if image.shape[1:] != (height, width):
            raise ValueError(
                f"{path} is {image.shape[2]} by {image.shape[1]} pixels, but {paths[0]} is "
                f"{width} by {height}; resize the images to one size"
            )
        if len(image) > channels:  # start again, so as never to hold the images twice
            del x
            return _read_all(paths, len(image))
        x[row] = image.astype(np.float32) / np.iinfo(image.dtype).max
    return x


def _visible(folder: Path) -> list[Path]:
    return sorted(
        (path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX"))),
        key=lambda path: path.name,
    )


def _files_under(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return [file for child in _visible(path) for file in _files_under(child)]


def _read(path: Path, count: int) -> NDArray[np.uint8] | NDArray[np.uint16]:
    """Return the pixels, of shape (channels, height, width), of one image among `count`."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path) as file,
        ):
            if file.width * file.height > limits.MAX_PIXELS:
                raise ValueError(
                    f"it has {file.width:,} by {file.height:,} pixels, and the limit is "
                    f"{limits.MAX_PIXELS:,}; make it smaller"
                )
            limits.check_size("its data set", count, file.width * file.height)
            image = ImageOps.exif_transpose(file)
            if getattr(file, "n_frames", 1) > 1 and file.format != "MPO":  # MPO: a photo's preview
                raise ValueError("it has several frames")
            if image.mode.startswith("I;16") or (image.mode, file.format) == ("I", "PPM"):
                return np.asarray(image).astype(np.uint16)[None]  # convert() would clip at 255
            if image.mode in ("I", "F"):
                raise ValueError("32-bit pixels have no known range")
            grey = image.mode in _GREY_MODES
            if image.has_transparency_data:
                white = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(white, image.convert("RGBA"))
            pixels = np.asarray(image.convert("L" if grey else "RGB"), dtype=np.uint8)
            return pixels[None] if grey else pixels.transpose(2, 0, 1)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        require_fetched(path)
        raise ValueError(f"cannot read the image {path}: {error}") from error
