from functools import cache

import pytest
import torch
from torch import distributions

from genbounds.certificate.fitting import log_chance_correct
from genbounds.certificate.grid import LOG2_SCALES, PriorSettings
from genbounds.certificate.posterior import Posterior, count_errors
from genbounds.certificate.priors import data_free_prior


def disturbed(features=3, **recipe):
    """A posterior that is far from its prior in every respect."""
    recipe = PriorSettings(prior="data-free", **{"hidden": "32"} | recipe)
    prior = data_free_prior(recipe, features=features, classes=3)
    posterior, generator = Posterior(prior, torch.zeros(prior.scales), 2), torch.Generator()
    for parameter in posterior.requires_grad_(False).parameters():
        parameter.normal_(generator=generator)
    return posterior, generator


def dense_covariance(posterior, k):
    factor, std = posterior.factors[k], posterior.gaussians()[k].std
    return std[:, None] * torch.linalg.inv(torch.eye(len(std)) + factor @ factor.T) * std


def test_the_kl_matches_that_of_dense_gaussians():
    posterior, _ = disturbed()
    scales = 2**posterior.log2_scales
    for k, (found, layer) in enumerate(
        zip(posterior.gaussians(), posterior.prior.layers, strict=True)
    ):
        variances = (layer.spread * scales[layer.std_scale]) ** 2
        p = distributions.MultivariateNormal(
            layer.centre * scales[layer.mean_scale], variances.diag()
        )
        q = distributions.MultivariateNormal(found.mean, dense_covariance(posterior, k))
        assert float(found.kl) == pytest.approx(float(distributions.kl_divergence(q, p).sum()))


def test_moments_and_draws_have_the_dense_covariance():
    posterior, generator = disturbed()
    layer, covariance = posterior.gaussians()[0], dense_covariance(posterior, 0)
    x = torch.randn(5, 4, generator=generator, dtype=torch.float64)
    x[:, -1] = 1
    mean, std = layer.moments(x[:, :-1])
    torch.testing.assert_close(mean, x @ layer.mean.T)
    torch.testing.assert_close(std[:, 0] ** 2, (x @ covariance @ x.T).diagonal())
    noise = torch.cat([layer.draw(generator) - layer.mean for _ in range(1000)])
    whitened = noise @ torch.linalg.inv(torch.linalg.cholesky(covariance)).T
    torch.testing.assert_close(whitened.T.cov(), torch.eye(4).double(), atol=0.03, rtol=0)


@pytest.mark.slow
def test_drawing_outputs_errs_as_often_as_drawing_weights():
    posterior, generator = disturbed()
    posterior.gaussians = cache(posterior.gaussians)  # which every draw would compute again
    x = torch.randn(6, 3, generator=generator)
    y = posterior.network(None)(x).argmax(1)
    slow = torch.stack([posterior.network(seed)(x).argmax(1) != y for seed in range(1500)])
    for k, chance in enumerate(slow.double().mean(0)):
        errors = count_errors(posterior, x[[k] * 500], y[[k] * 500], passes=20, seed=k)
        assert errors / 10_000 == pytest.approx(float(chance), abs=0.04)
    assert 0.05 < slow.double().mean() < 0.6


def test_a_drawn_network_takes_the_raw_image():
    posterior, generator = disturbed(256, basis="cosines", field=0.1)
    x, (first, second) = torch.rand(4, 256, generator=generator), posterior.gaussians()
    outputs = second.moments(first.moments(posterior.prior.encode(x))[0].relu())[0]
    torch.testing.assert_close(posterior.network(None)(x), outputs.float(), rtol=1e-4, atol=1e-4)


def test_snapping_leaves_every_scale_on_the_grid():
    posterior, _ = disturbed()
    posterior.log2_scales[:2] = torch.tensor([-99, 99])
    posterior.snap()
    assert set(posterior.log2_scales.tolist()) <= set(LOG2_SCALES)


def test_the_chance_of_the_largest_output_matches_a_simulation():
    mean, generator = torch.tensor([[1.0, 0.5, -1.0, 0.8]] * 4), torch.Generator()
    winners = (mean[0] + 0.7 * torch.randn(200_000, 4, generator=generator)).argmax(1)
    found = log_chance_correct(mean, torch.tensor(0.7), torch.arange(4)).exp()
    torch.testing.assert_close(found, winners.bincount() / 200_000, atol=0.005, rtol=0)
