"""Every recorded study, and every claim with the verdict that its check computes."""

import dataclasses
from collections.abc import Mapping

from genbounds.experiments.spec import Study
from genbounds.papers.claim import Claim
from genbounds.papers.comparison.studies import COMPARISON_STUDIES
from genbounds.papers.guarantees.compressed import COMPRESSION_STUDIES
from genbounds.papers.guarantees.gradient_studies import GRADIENT_STUDIES
from genbounds.papers.influence.studies import INFLUENCE_STUDIES
from genbounds.papers.sensitivity.claims import experiments as sensitivity_experiments
from genbounds.papers.sensitivity.claims import (
    regulariser,
    sensitivity,
    surveyed,
    term_5,
    theorem_1,
    trial,
)
from genbounds.papers.sensitivity.studies import SENSITIVITY_STUDIES
from genbounds.papers.stability.claims import (
    appendix_c,
    concentration,
    generalization,
    kinks,
    main_theorem,
    recursion,
    spectral,
)
from genbounds.papers.stability.claims import experiments as stability_experiments
from genbounds.papers.stability.studies import STABILITY_STUDIES
from genbounds.support.checks import typed_settings, unknown_name

_STUDY_GROUPS = (
    STABILITY_STUDIES,
    SENSITIVITY_STUDIES,
    COMPARISON_STUDIES,
    GRADIENT_STUDIES,
    COMPRESSION_STUDIES,
    INFLUENCE_STUDIES,
)
STUDIES = {study.name: study for group in _STUDY_GROUPS for study in group}
_GROUPS = (
    *(concentration, recursion, kinks, spectral, generalization, main_theorem, appendix_c),
    stability_experiments,
    *(surveyed, sensitivity, theorem_1, regulariser, sensitivity_experiments, term_5, trial),
)
CLAIMS: list[Claim] = [claim for group in _GROUPS for claim in group.CLAIMS]


def find_study(name: str, overrides: Mapping[str, str] | None = None) -> Study:
    """Return a study, with the named fields of every run set to the given text's values."""
    if name not in STUDIES:
        raise unknown_name(f"{name!r} is no experiment", name, STUDIES)
    study = STUDIES[name]
    types = {field.name: field.type for field in dataclasses.fields(study.runs[0])}
    values = typed_settings(overrides or {}, types, name)
    runs = dict.fromkeys(dataclasses.replace(spec, **values) for spec in study.runs)
    return dataclasses.replace(study, runs=list(runs))


def ledger() -> list[dict[str, str]]:
    """Run every check, and return each claim with its verdict and what that rests on."""
    return [claim.entry() for claim in CLAIMS]
