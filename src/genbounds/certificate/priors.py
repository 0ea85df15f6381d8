"""Gaussian priors on a perceptron's weights, and those that are made with no data."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
from scipy import fft
from torch import Tensor
from torch.utils._pytree import tree_map_only

from genbounds.certificate.grid import PriorSettings

UNSCALED = -1  # in place of a scale's index: the factor 1
_SMALLEST_IMAGE = 16  # fewer columns than its square are more likely a table's
_BAND_EDGES = (0.5, 2.0, 3.5, 5.0, 7.0, 9.0, 12.0)  # in half-waves across the image
_HIGHEST_FREQUENCY = 16
_MOST_COLUMN_SCALES = 32


class PriorLayer(NamedTuple):
    """Independent weights, of shape (outputs, inputs + 1) with the bias last.

    With the scales s, column j has the mean s[mean_scale[j]] centre[:, j], and the standard
    deviation s[std_scale[j]] spread.
    """

    centre: Tensor
    spread: float
    mean_scale: Tensor
    std_scale: Tensor


class Prior(NamedTuple):
    """One Gaussian for each choice of its `scales`. Its first layer acts on `encode(x)`."""

    layers: list[PriorLayer]
    scales: int
    offset: Tensor
    gain: Tensor
    basis: Tensor | None = None  # (features, coefficients)

    def to(self, device: torch.device) -> "Prior":
        return Prior(*tree_map_only(Tensor, lambda tensor: tensor.to(device), self))

    def encode(self, x: Tensor) -> Tensor:
        scaled = (x.to(self.offset.dtype) - self.offset) * self.gain
        return scaled if self.basis is None else scaled @ self.basis

    def on_raw_inputs(self, weights: Tensor) -> Tensor:
        """Fold the encoding, which is affine, into a first layer's weights and bias."""
        matrix, bias = weights[:, :-1].to(self.gain), weights[:, -1].to(self.gain)
        matrix = (matrix if self.basis is None else matrix @ self.basis.T) * self.gain
        return torch.cat([matrix, (bias - matrix @ self.offset)[:, None]], dim=1)


def image_side(features: int, channels: int) -> int | None:
    """Return the side of the square image that a row can be read as, if there is one."""
    side = math.isqrt(features // channels)
    return side if side >= _SMALLEST_IMAGE and channels * side**2 == features else None


def data_free_prior(recipe: PriorSettings, features: int, classes: int, channels: int = 1) -> Prior:
    """Centre the prior on a random network. Each group of columns has two scales of its own."""
    generator, side = torch.Generator().manual_seed(recipe.seed), image_side(features, channels)
    if side is None and (recipe.basis != "pixels" or recipe.field):
        raise ValueError(f"basis and field are for square images, not for {features} features")
    layers, scales, basis = [], 0, None
    for k, (inputs, outputs) in enumerate(pairwise([features, *recipe.widths, classes])):
        centre = torch.randn(outputs, inputs, generator=generator, dtype=torch.float64)
        groups = torch.zeros(inputs, dtype=torch.long)
        if k == 0 and inputs <= _MOST_COLUMN_SCALES:  # a table's columns have different units
            groups = torch.arange(inputs)
        if k == 0 and side and recipe.field:
            centre *= _windows(outputs, side, recipe.field, generator).repeat(1, channels)
        if k == 0 and side and recipe.basis == "cosines":
            basis, groups = _cosines(side, channels)
            centre = centre @ basis
        centre = torch.cat([centre, -torch.ones(outputs, 1)], dim=1)
        groups = torch.cat([groups, groups.max()[None] + 1])
        spread, count = inputs**-0.5, int(groups[-1]) + 1
        layers.append(PriorLayer(spread * centre, spread, scales + groups, scales + count + groups))
        scales += 2 * count
    ones = torch.ones(features, dtype=torch.float64)
    return Prior(layers, scales, 0 * ones, ones, basis)


def _windows(count: int, side: int, field: float, generator: torch.Generator) -> Tensor:
    """Return Gaussian bumps at random places, each with a mean square of 1."""
    line = (torch.arange(side, dtype=torch.float64) + 0.5) / side
    places = 0.1 + 0.8 * torch.rand(count, 2, generator=generator, dtype=torch.float64)
    bumps = (-(torch.cdist(places, torch.cartesian_prod(line, line)) ** 2) / (2 * field**2)).exp()
    return torch.as_tensor(bumps / bumps.square().mean(1, keepdim=True).sqrt())


def _cosines(side: int, channels: int) -> tuple[Tensor, Tensor]:
    """Return the low frequencies of the orthonormal cosine transform, and the band of each."""
    waves = torch.from_numpy(fft.dct(torch.eye(side).double().numpy(), norm="ortho"))
    steps = torch.arange(side, dtype=torch.float64)
    frequencies = torch.cartesian_prod(steps, steps).square().sum(1).sqrt()
    kept = frequencies < _HIGHEST_FREQUENCY
    plane = torch.kron(waves.contiguous(), waves.contiguous())[:, kept]
    bands = torch.bucketize(frequencies[kept], torch.tensor(_BAND_EDGES, dtype=torch.float64))
    return torch.as_tensor(torch.block_diag(*[plane] * channels)), bands.repeat(channels)
