"""From a data set to a bound on the error of a stochastic perceptron."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from genbounds.certificate import grid
from genbounds.certificate.counting import examples_to_certify, independence, independent_rows
from genbounds.certificate.fitting import fit
from genbounds.certificate.learnt_prior import divide, learnt_prior
from genbounds.certificate.posterior import Posterior, count_errors
from genbounds.certificate.priors import data_free_prior, image_side
from genbounds.certificate.result import BaseCertificate
from genbounds.inputs.data.dataset import Examples
from genbounds.inputs.data.intake import Labelled, Values
from genbounds.inputs.data.limits import MAX_CLASSES
from genbounds.inputs.data.repeats import count_repeats
from genbounds.measure import accuracy
from genbounds.support.checks import require_count, unknown_name
from genbounds.support.devices import Device, resolve_device
from genbounds.support.memory import explaining_memory
from genbounds.theory.bound import Bound, rounded_up
from genbounds.theory.pac_bayes import clopper_pearson, monte_carlo_error, overhead, pac_bayes_kl

_DECLARED = (
    "It assumes that the prior's kind and settings were fixed before these examples were seen. If "
    "another was tried on them, the certificate is void."
)
_FRESH = 1000  # added to the seed, so that no draw of the estimate was seen in training


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """The counts that a certificate is computed from."""

    prior: str
    n: int
    scales: int
    kl: float
    draws: int
    errors: int
    prior_errors: int  # of the prior's mean, on the same n examples
    declared: bool = False  # whether the prior was fixed before the examples were seen

    @property
    def delta(self) -> float:
        """This one prior's share of the chance that PAC-Bayes-kl fails."""
        return grid.prior_failure(self.prior, self.scales, declared=self.declared)

    @property
    def empirical_error(self) -> float:
        """The posterior's error on the n examples, with the Monte Carlo allowance."""
        delta = grid.MONTE_CARLO_FAILURE / grid.ESTIMATES
        return monte_carlo_error(errors=self.errors, draws=self.draws, delta=delta)

    @property
    def bound(self) -> Bound:
        error = self.empirical_error
        return pac_bayes_kl(empirical_error=error, kl=self.kl, n=self.n, delta=self.delta)

    @property
    def hold_out(self) -> Bound | None:
        """The plain bound on a learnt prior's own network, which pays for its recipe too."""
        if self.prior != "learnt":
            return None
        delta = grid.TOTAL_FAILURE / (1 if self.declared else grid.count_recipes(self.prior))
        return clopper_pearson(errors=self.prior_errors, n=self.n, delta=delta)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Certificate(BaseCertificate):
    """A trained posterior, and what is known of its error, as in `BaseCertificate`."""

    evidence: Evidence
    posterior: Posterior
    path: Tensor  # each epoch's mean error and KL

    def __repr__(self) -> str:
        error, hold_out = rounded_up(self.evidence.empirical_error), self.evidence.hold_out
        figures = {
            "empirical error": f"{error:.4f}, with the Monte Carlo allowance",
            "KL": f"{self.evidence.kl:.1f} nats, on n = {self.n:,} examples",
            "hold-out bound": hold_out and f"{rounded_up(hold_out):.4f}, for the prior's mean",
        }
        risk = "the error of a network whose weights are drawn afresh for each prediction"
        return self._as_text(risk, figures)

    def sample(self, seed: int) -> nn.Sequential:
        """Draw one network. The certificate bounds the mean error of such draws."""
        return self.posterior.network(seed)

    def as_dict(self) -> dict[str, Any]:
        found = self.evidence
        return super().as_dict() | {
            "empirical_error": found.empirical_error,
            "kl": found.kl,
            "hold_out": found.hold_out and float(found.hold_out),
            "sampled_error": found.errors / found.draws,
            "draws": found.draws,
        }


def default_settings(data: Examples, prior: str) -> dict[str, Any]:
    """Return settings from the grid. Those for MNIST and Fashion-MNIST are the recorded ones."""
    if prior not in grid.GRID:
        raise ValueError(f"prior must be one of {', '.join(grid.GRID)}, not {prior!r}")
    images = image_side(data.features, data.channels) is not None
    if prior == "data-free":
        shape = {"basis": "cosines", "field": 0.1} if images else {"basis": "pixels", "field": 0.0}
        own = {"hidden": "2048" if images else "100", **shape, "epochs": 25, "step_size": 0.1}
    else:
        digits = data.name in ("mnist", "mnist-5k")  # a warp does not suit every kind of image
        noise = {"dropout": 0.0, "warp": 0.05} if digits else {"dropout": 0.1, "warp": 0.0}
        own = {"hidden": "512-256", "share": 0.6, "prior_epochs": 50, **noise}
        own |= {"epochs": 5, "step_size": 0.003}
    return own | {"passes": 20, "seed": 0}


@explaining_memory("hidden, or the number of examples or classes")
def certify(
    data: Labelled,
    prior: str = "learnt",
    *,
    dtype: torch.dtype = torch.float32,
    test: Labelled | None = None,
    device: Device = None,
    declared: bool = False,
    group: Values | None = None,
    repeats: str | None = None,
    **settings: Any,
) -> Certificate:
    """Train a stochastic perceptron on the examples, and bound its 0-1 error by PAC-Bayes-kl.

    `data` and `test` are as in `measure_model`. `settings` replace those of `default_settings`. The
    test split only gives `test_error`, once all else is done. The bound's own quantities are in
    float64. Training is in `dtype`, which changes a learnt prior and is not in the grid, so it must
    be chosen in advance. `declared` is your word that the prior's settings were too: they then need
    not be in the grid, and the grid is not paid for.

    `group` is a column's name, or an id for each row. One random row of each group is then used,
    and the bound is for a random row of a new group. Rows that repeat are refused, unless `repeats`
    says that they are "independent" draws, or "copies", which are dropped.
    """
    where, given = resolve_device(device), examples_to_certify(data, test, group, repeats)
    if not 2 <= given.classes <= MAX_CLASSES:
        raise ValueError(f"a certificate needs 2 to {MAX_CLASSES:,} classes, not {given.classes:,}")
    named = replace(given, name=data) if isinstance(data, str) else given
    settings = _checked(default_settings(named, prior), settings)
    chosen = {name: settings[name] for name in grid.GRID[prior]}
    recipe = grid.PriorSettings(prior=prior, declared=declared, **chosen)
    rows = independent_rows(given.train, recipe.seed)
    own, examples = (split.to(where) for split in divide(rows, recipe))
    if prior == "learnt":
        family = learnt_prior(recipe, own, given.classes, given.channels, dtype)
    else:
        family = data_free_prior(recipe, given.features, given.classes, given.channels).to(where)

    delta = grid.prior_failure(prior, family.scales, declared=declared)
    posterior, path = fit(
        family,
        examples,
        overhead=overhead(n=len(examples), delta=delta),
        epochs=settings["epochs"],
        step_size=settings["step_size"],
        seed=recipe.seed,
        dtype=dtype,
    )
    passes, seed = settings["passes"], recipe.seed + _FRESH
    on_cpu = family.to(torch.device("cpu"))
    centre = Posterior(on_cpu, posterior.log2_scales.cpu(), rank=1).network(None)
    evidence = Evidence(
        prior=prior,
        declared=declared,
        n=len(examples),
        scales=family.scales,
        kl=max(0.0, sum(float(layer.kl) for layer in posterior.gaussians())),
        draws=passes * len(examples),
        errors=count_errors(posterior, examples.x, examples.y, passes=passes, seed=seed),
        prior_errors=round(len(examples) * (1 - accuracy(centre, examples.x, examples.y, where))),
    )
    test_error = None
    if given.test:
        held_out = given.test.to(where)
        wrong = count_errors(posterior, held_out.x, held_out.y, passes=passes, seed=seed + 100)
        test_error = wrong / (passes * len(held_out))
    posterior.cpu().prior = on_cpu
    notes = [*given.notes, *([_DECLARED] if declared else [])]
    if rows.group is not None:
        notes.append("The bound is for a random row of a new group, from one row of each group.")
    return Certificate(
        bound=evidence.bound,
        n=evidence.n,
        delta=delta,
        total_delta=grid.TOTAL_FAILURE,
        test_error=test_error,
        repeats=count_repeats(given.train),
        settings={"prior": prior} | settings,
        assumptions=[independence(rows)],
        notes=tuple(notes),
        device=str(where),
        evidence=evidence,
        posterior=posterior,
        path=path,
    )


def _checked(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Return the defaults with the given settings in their place, or refuse those by name."""
    if unknown := sorted(given.keys() - defaults.keys()):
        raise unknown_name(f"{unknown[0]!r} is no setting of this prior", unknown[0], defaults)
    settings = defaults | given
    settings["hidden"] = str(settings["hidden"])
    for name in ("epochs", "passes"):
        require_count(name, settings[name], 1)
    if not 0 < settings["step_size"] < math.inf:
        raise ValueError(f"step_size must be positive and finite, not {settings['step_size']}")
    return settings
