"""Random changes of a batch of images that keep their labels, drawn from torch's own generator."""

from collections.abc import Callable
from functools import cache, partial

import torch
from torch import Tensor, nn

from genbounds.certificate.priors import image_side

Augment = Callable[[Tensor], Tensor]
Shape = tuple[int, ...]
_SMALLEST_SIDE = 16
_SMOOTH = 0.3  # the least correlation of neighbouring pixels in an image


def image_shape(shape: Shape) -> Shape | None:
    """Return the channels, height and width that an example of this shape can be read as.

    >>> image_shape((784,)), image_shape((3, 20, 30)), image_shape((30,))
    ((1, 28, 28), (3, 20, 30), None)
    """
    if len(shape) == 1:
        squares = ((c, side, side) for c in (1, 3) if (side := image_side(shape[0], c)))
        return next(squares, None)
    shape = (1, *shape) if len(shape) == 2 else shape
    return shape if len(shape) == 3 and shape[0] <= 4 and min(shape[1:]) >= _SMALLEST_SIDE else None


def are_images(x: Tensor, shape: Shape) -> bool:
    """Tell images from a table with a square number of columns: their neighbours are alike."""
    if not x.is_floating_point():
        return False
    images = x.reshape(len(x), *shape).double()
    images = images - images.mean((2, 3), keepdim=True)
    down, across = images[:, :, 1:] * images[:, :, :-1], images[..., 1:] * images[..., :-1]
    return bool(min(down.mean(), across.mean()) > _SMOOTH * images.square().mean())


def named_augmentation(
    name: str, strength: float, model: nn.Module, x: Tensor
) -> tuple[str, Augment | None]:
    """Return the name, with "auto" settled by x, a few of the model's inputs, and the function."""
    layer = next(model.children(), None)
    if x.dim() == 2 and isinstance(layer, nn.Unflatten):
        x = layer(x)
    shape = image_shape(tuple(x.shape[1:]))
    if name == "auto" and shape and are_images(x, shape):
        name = "warp" if shape[0] == 1 else "shift"
    if name in ("auto", "none"):
        return "none", None
    if shape is None:
        raise ValueError(f"augment={name} is for images of {_SMALLEST_SIDE} pixels a side or more")
    if name == "warp":
        return name, partial(_warp, shape=shape, strength=strength)
    return name, partial(_shift, shape=shape, strength=strength, flip=name == "shift-flip")


@cache
def _bends(height: int, width: int) -> Tensor:
    """Return ten smooth fields over the pixels, each at its usual size. Two are the coordinates."""
    v, u = torch.meshgrid(
        torch.linspace(-1, 1, height, dtype=torch.float64),
        torch.linspace(-1, 1, width, dtype=torch.float64),
        indexing="ij",
    )
    a, b = torch.pi * u, torch.pi * v
    waves = [a.sin(), a.cos(), b.sin(), b.cos(), a.sin() * b.sin(), (a + b).cos(), (a - b).cos()]
    return torch.stack([u, v, 0.6 * torch.ones_like(u), *(0.25 * w for w in waves)]).flatten(1)


def _warp(x: Tensor, shape: Shape, strength: float) -> Tensor:
    """Turn, stretch, move and bend each image a little."""
    bends = _bends(*shape[1:]).to(x)
    amounts = 0.1 * strength * torch.randn(len(x), 2, len(bends), dtype=x.dtype)
    amounts[:, :, :2] += torch.eye(2)
    places = (amounts.to(x.device) @ bends).unflatten(2, shape[1:]).movedim(1, 3)
    images = x.reshape(len(x), *shape)
    warped = nn.functional.grid_sample(images, places, padding_mode="border", align_corners=True)
    return warped.reshape(x.shape)


def _shift(x: Tensor, shape: Shape, strength: float, flip: bool) -> Tensor:
    """Move each image by whole pixels, up to a sixteenth of its side, and perhaps mirror it."""
    places = []
    for side in shape[1:]:
        most = round(strength * side / 16)
        moved = torch.arange(side) + torch.randint(-most, most + 1, (len(x), 1))
        places.append(moved.clamp(0, side - 1))
    rows, columns = places
    if flip:
        columns = torch.where(torch.rand(len(x), 1) < 0.5, columns.flip(1), columns)
    pixels = (rows[:, :, None] * shape[2] + columns[:, None, :]).flatten(1).to(x.device)
    planes = x.reshape(len(x), shape[0], -1)
    return planes.gather(2, pixels[:, None].expand_as(planes)).reshape(x.shape)
