"""A prior centred on a network that was trained on examples set aside for it."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from genbounds.certificate.grid import PriorSettings
from genbounds.certificate.priors import UNSCALED, Prior, PriorLayer, image_side
from genbounds.core.perceptron import mlp, require_relu_layers
from genbounds.inputs.data.dataset import Split
from genbounds.support.progress import tracked

_BATCH, _STEP_SIZE, _DECAY, _KNOTS = 256, 2e-3, 0.05, 4


def divide(train: Split, recipe: PriorSettings) -> tuple[Split, Split]:
    """Return the prior's examples and the bound's. The division looks only at their number."""
    order = torch.from_numpy(np.random.default_rng(recipe.seed).permutation(len(train)))
    cut = int(recipe.share * len(train))
    return train[order[:cut]], train[order[cut:]]


@torch.enable_grad()
def learnt_prior(
    recipe: PriorSettings, own: Split, classes: int, channels: int, dtype: torch.dtype
) -> Prior:
    """Train with AdamW on `own` alone. One scale sets the noise of all layers."""
    if len(own) < 2:
        raise ValueError(f"share leaves {len(own)} examples to train the prior; it needs two")
    features, generator = own.x.shape[1], torch.Generator().manual_seed(recipe.seed)
    side = image_side(features, channels)
    if side is None and recipe.warp:
        raise ValueError(f"warp is for square images, not for {features} features")
    x = own.x.to(dtype)
    # An image's border pixels hardly vary, so all of its pixels share their moments.
    spread, offset = (v.expand(features) for v in torch.std_mean(x, None if side else 0))
    gain = torch.where(spread > 0, 1 / spread, 0)

    model = mlp([features, *recipe.widths, classes], seed=recipe.seed, dtype=dtype, device=x.device)
    fused = x.is_cpu or x.is_cuda
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=_DECAY, fused=fused)
    steps, step = recipe.prior_epochs * math.ceil(len(x) / _BATCH), 0
    for _ in tracked(range(recipe.prior_epochs), "Training the prior", "epochs"):
        for rows in torch.randperm(len(x), generator=generator).to(x.device).split(_BATCH):
            values = _warp(x[rows], side, recipe.warp, generator) if side else x[rows]
            values = (values - offset) * gain
            for module in model:
                values = module(values)
                if isinstance(module, nn.ReLU) and recipe.dropout:
                    kept = torch.rand(values.shape, generator=generator) >= recipe.dropout
                    values = values * kept.to(x.device) / (1 - recipe.dropout)
            optimiser.zero_grad()
            nn.functional.cross_entropy(values, own.y[rows], label_smoothing=0.05).backward()
            optimiser.param_groups[0]["lr"] = _STEP_SIZE * warm_cosine(step / steps)
            optimiser.step()
            step += 1

    layers = []
    for weight, bias in require_relu_layers(model):
        assert bias is not None
        centre = torch.cat([weight, bias[:, None]], dim=1).double()
        shared = torch.zeros(centre.shape[1], dtype=torch.long)
        rms = float(centre.square().mean().sqrt())
        layers.append(PriorLayer(centre, rms, shared + UNSCALED, shared))
    return Prior(layers, 1, offset.double(), gain.double()).to(x.device)


def warm_cosine(progress: float) -> float:
    """Rise over the first twentieth of a run, and fall to zero at its end."""
    return min(1.0, 0.05 + 20 * progress) * (1 + math.cos(math.pi * progress)) / 2


def _warp(x: Tensor, side: int, warp: float, generator: torch.Generator) -> Tensor:
    """Move a few knots by `warp` sides each, at random, and the pixels between them smoothly."""
    if not warp:
        return x
    line = torch.linspace(-1, 1, side, dtype=x.dtype)
    still = torch.stack(torch.meshgrid(line, line, indexing="xy"), dim=2)
    knots = torch.randn(len(x), 2, _KNOTS, _KNOTS, generator=generator, dtype=x.dtype)
    moves = nn.functional.interpolate(2 * warp * knots, side, mode="bilinear", align_corners=True)
    images, places = (
        x.view(len(x), -1, side, side),
        (still + moves.permute(0, 2, 3, 1)).to(x.device),
    )
    return nn.functional.grid_sample(images, places, align_corners=True).flatten(1)
