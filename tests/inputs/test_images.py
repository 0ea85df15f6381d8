import os
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets, transforms

import genbounds as gb
from genbounds.inputs.data.load import read_examples

PIXELS = np.random.default_rng(0).integers(256, size=(3, 5, 3), dtype=np.uint8)


def write(root, name, image=None, **options):
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    (image or Image.fromarray(PIXELS)).save(path, **options)
    return path


@pytest.fixture
def root(tmp_path):
    for name in ("train/dog/1.png", "train/cat/b.JPG", "train/cat/a.bmp", "test/dog/1.png"):
        write(tmp_path / "my pets", name)
    return tmp_path / "my pets"


def test_it_reads_what_torchvision_reads(root):
    data = gb.load_dataset(root)
    images, labels = zip(*datasets.ImageFolder(root / "train", transforms.ToTensor()), strict=True)
    assert data.train.x.equal(torch.stack(images).flatten(1))
    assert data.train.y.tolist() == list(labels) == [0, 0, 1]
    assert (data.test.y.tolist(), data.classes, data.channels) == ([1], 2, 3)
    assert data.class_names == ("cat", "dog")
    assert gb.load_dataset(str(root)).fingerprint == data.fingerprint


def test_clutter_is_passed_over_and_other_folder_names_will_do(root):
    expected = gb.load_dataset(root).fingerprint
    for name in ("train/.DS_Store", "train/cat/._a.bmp", "train/cat/Thumbs.db", "train/notes.pdf"):
        (root / name).write_bytes(b"clutter")
    write(root, "train/cat/.ipynb_checkpoints/a.png")
    (root / "test").rename(root / "Val")
    write(root, "test/unlabelled.png")
    assert gb.load_dataset(root).fingerprint == expected


def test_every_kind_of_pixel_is_scaled_alike(tmp_path):
    grey, turned = Image.fromarray(PIXELS[..., 0]), Image.Exif()
    turned[0x0112] = 6  # stored on its side
    write(tmp_path, "train/a/0.png", grey)
    write(tmp_path, "train/a/1.png", Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257))
    ink = Image.merge("LA", [Image.new("L", grey.size), Image.fromarray(255 - PIXELS[..., 0])])
    write(tmp_path, "train/b/2.png", ink)  # black strokes on a transparent ground
    write(tmp_path, "train/b/2.pgm", Image.fromarray(PIXELS[..., 0].astype(np.uint16) * 257))
    write(tmp_path, "test/b/3.png", grey.rotate(90, expand=True), exif=turned)
    data, expected = gb.load_dataset(tmp_path), torch.tensor(PIXELS[..., 0]).flatten() / 255
    torch.testing.assert_close(torch.cat([data.train.x, data.test.x]), expected.expand(5, -1))
    write(tmp_path, "train/b/4.png", grey.convert("RGBA"))
    write(tmp_path, "train/b/5.png", grey.convert("P"))
    mixed = gb.load_dataset(tmp_path)
    torch.testing.assert_close(torch.cat([mixed.train.x, mixed.test.x]), expected.repeat(7, 3))
    assert read_examples(tmp_path / "test", tmp_path / "train", classes="a,b").shape == (3, 3, 5)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda root: (root / "test").rename(root / "other"), "train/<class> and test/<class>"),
        (lambda root: write(root, "test/bird/1.png"), "'bird' .* has no training examples"),
        (lambda root: write(root, "train/stray.png"), "stray.png has no class"),
        (lambda root: write(root, "test/dog/2.png", Image.new("L", (2, 2))), "2.png is 2 by 2"),
        (lambda root: (root / "train/dog/1.png").write_bytes(b"\x89PNG"), "cannot read .*1.png"),
        (lambda root: (root / "train/dog/2.heic").write_bytes(b"x"), "cannot read .*2.heic"),
        (lambda root: (root / "train/dog/1.png").unlink(), "dog holds no images"),
        (lambda root: (root / "train/cat").rename(root / "cat"), "every training .* label 'dog'"),
        (lambda root: (root / "test/dog/1.png").unlink(), "holds no images"),
    ],
)
def test_a_fault_is_named(root, spoil, message):
    spoil(root)
    with pytest.raises(ValueError, match=message):
        gb.load_dataset(root)


def test_the_jpeg_copy_of_cifar_is_neither_substituted_nor_taken_in_part(root):
    with pytest.raises(FileNotFoundError, match="--set dataset=cifar10"):
        gb.load_dataset("cifar10-jpeg", download=True)
    folder = Path(os.environ["GENBOUNDS_DATA"])
    folder.mkdir()
    root.rename(folder / "cifar10-jpeg")
    with pytest.raises(ValueError, match="has 3 training and 1 test images"):
        gb.load_dataset("cifar10-jpeg")


def test_class_folders_alone_are_one_split(root):
    both, alone = read_examples(root), read_examples(root / "train")
    assert alone.train.x.equal(both.train.x)
    assert (alone.test, alone.shape, alone.class_names) == (None, (3, 3, 5), ("cat", "dog"))
    apart = read_examples(root / "train", root / "test", classes="dog,bird,cat")
    assert (apart.train.y.tolist(), apart.test.y.tolist()) == ([2, 2, 0], [0])


def test_folder_names_are_text_even_if_they_are_numbers_or_train(tmp_path):
    for name in ("2", "10", "train"):
        write(tmp_path, f"{name}/a.png")
    assert read_examples(tmp_path).class_names == ("10", "2", "train")
