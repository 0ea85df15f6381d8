"""A Gaussian over a perceptron's weights, written relative to its prior.

Let D be the diagonal of a layer's prior standard deviations. Each unit's weights are independent of
the other units', with the mean (prior mean + D shift) and the covariance D (I + V V')^-1 D. So the
posterior is quieter than the prior along the few columns of V, and equal to it elsewhere.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from genbounds.certificate.grid import LOG2_SCALES
from genbounds.certificate.priors import Prior
from genbounds.core.perceptron import Layer, chain
from genbounds.support.progress import tracked


class Gaussian(NamedTuple):
    """A layer whose rows have the covariance D (I - B'B) D, for D = diag(std) and B = quiet."""

    mean: Tensor  # (outputs, inputs + 1)
    std: Tensor  # (inputs + 1,)
    quiet: Tensor  # (rank, inputs + 1)
    kl: Tensor

    def moments(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the means of the outputs, and the standard deviation that a row of them shares."""
        linear, quiet = nn.functional.linear, self.quiet * self.std
        loud = inputs.square() @ self.std[:-1].square() + self.std[-1].square()
        variance = loud - linear(inputs, quiet[:, :-1], quiet[:, -1]).square().sum(1)
        floor = torch.finfo(loud.dtype).eps * loud  # rounding could make it negative
        return (
            linear(inputs, self.mean[:, :-1], self.mean[:, -1]),
            torch.maximum(variance, floor).sqrt()[:, None],
        )

    def draw(self, generator: torch.Generator) -> Tensor:
        """Return one draw of the weights."""
        noise = torch.randn(self.mean.shape, generator=generator, dtype=self.mean.dtype)
        _, values, directions = torch.linalg.svd(self.quiet, full_matrices=False)
        removed = 1 - (1 - values.square()).clamp(min=0).sqrt()
        noise = noise - (noise @ directions.T * removed) @ directions
        return torch.as_tensor(self.mean + noise * self.std)


class Posterior(nn.Module):
    """The shifts, the factors V and the prior's scales, as parameters."""

    def __init__(self, prior: Prior, log2_scales: Tensor, rank: int, seed: int = 0) -> None:
        super().__init__()
        generator, self.prior = torch.Generator().manual_seed(seed), prior
        self.log2_scales = nn.Parameter(log2_scales.double())
        self.shifts = nn.ParameterList(torch.zeros_like(layer.centre) for layer in prior.layers)
        self.factors = nn.ParameterList(
            # V = 0 is a stationary point, so start beside it.
            1e-4 * torch.randn(size, min(rank, size), generator=generator, dtype=torch.float64)
            for size in (layer.centre.shape[1] for layer in prior.layers)
        )

    @torch.no_grad()
    def snap(self) -> None:
        """Move each scale to the nearest one of the grid, and hold it there."""
        grid = torch.tensor(LOG2_SCALES, dtype=torch.float64).to(self.log2_scales.device)
        nearest = (self.log2_scales[:, None] - grid).abs().argmin(1)
        self.log2_scales.copy_(grid[nearest]).requires_grad_(False).grad = None

    def gaussians(self) -> list[Gaussian]:
        scales = nn.functional.pad(self.log2_scales, (0, 1)).exp2()  # the last is UNSCALED
        layers = []
        for layer, shift, factor in zip(self.prior.layers, self.shifts, self.factors, strict=True):
            std = layer.spread * scales[layer.std_scale]
            mean = layer.centre.to(shift.dtype) * scales[layer.mean_scale] + shift * std
            identity = torch.eye(factor.shape[1], dtype=factor.dtype, device=factor.device)
            root, failed = torch.linalg.cholesky_ex(identity + factor.T @ factor)
            if failed:
                raise FloatingPointError("the posterior's training diverged; lower step_size")
            quiet = torch.linalg.solve_triangular(root, factor.T, upper=False)
            narrowing = root.diagonal().log().sum() - quiet.square().sum() / 2
            kl = shift.square().sum() / 2 + len(shift) * narrowing
            layers.append(Gaussian(mean, std, quiet, kl))
        return layers

    @torch.no_grad()
    def network(self, seed: int | None) -> nn.Sequential:
        """Return one draw as a plain perceptron on the raw inputs, or with None the mean."""
        generator = torch.Generator().manual_seed(seed or 0)
        weights = [g.mean if seed is None else g.draw(generator) for g in self.gaussians()]
        weights[0] = self.prior.on_raw_inputs(weights[0])
        parts = ((matrix[:, :-1].float(), matrix[:, -1].float()) for matrix in weights)
        return chain([Layer(nn.Parameter(weight), nn.Parameter(bias)) for weight, bias in parts])


def last_moments(
    layers: list[Gaussian], first: tuple[Tensor, Tensor], generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Draw the hidden units from the first layer's moments on, and return the outputs' moments.

    Given a layer's input, its outputs are independent Gaussians. Drawing those has the same law as
    drawing fresh weights for each example, at the cost of a forward pass.
    """
    moments = first
    for layer in layers[1:]:
        moments = layer.moments(draw_outputs(moments, generator).relu_())
    return moments


def draw_outputs(moments: tuple[Tensor, Tensor], generator: torch.Generator) -> Tensor:
    mean, std = moments
    noise = torch.randn(mean.shape, generator=generator, dtype=mean.dtype)  # the same on any device
    return mean.addcmul(std, noise.to(mean.device))


@torch.no_grad()
def count_errors(posterior: Posterior, x: Tensor, y: Tensor, *, passes: int, seed: int) -> int:
    """Count the errors in `passes` predictions of each example, all with independent weights."""
    layers, generator, errors = posterior.gaussians(), torch.Generator().manual_seed(seed), 0
    batches = list(zip(x.split(256), y.split(256), strict=True))
    for inputs, labels in tracked(batches, "Sampling the error", "batches"):
        first = layers[0].moments(posterior.prior.encode(inputs))
        for _ in range(passes):
            outputs = draw_outputs(last_moments(layers, first, generator), generator)
            errors += int((outputs.argmax(1) != labels).sum())
    return errors
