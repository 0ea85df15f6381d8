"""What a claim is, and how a check's outcome becomes a verdict."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple, Self, TypeVar

ROUNDING = 1e-9  # an inequality counts as broken only beyond this relative margin


class Verdict(StrEnum):
    """How a statement fared. The first four are for theorems, and the others for experiments."""

    HOLDS = "holds"
    CORRECTED = "corrected"
    REFUTED = "refuted"
    UNPROVED = "unproved"
    REPRODUCED = "reproduced"
    NOT_REPRODUCED = "not-reproduced"
    INCONCLUSIVE = "inconclusive"


class Basis(StrEnum):
    """What a verdict rests on."""

    PROOF = "proof"  # an argument written out in the chapter
    COUNTEREXAMPLE = "counterexample"  # one that runs
    EXPERIMENT = "experiment"  # runs, read against a threshold


class Finding(NamedTuple):
    """What a check returns: its verdict, and a sentence with the numbers that gave it."""

    verdict: Verdict
    evidence: str


Check = TypeVar("Check", bound=Callable[..., Finding])


@dataclass(frozen=True)
class Claim:
    """A paper's statement, and the check that computes its verdict.

    `control` is `functools.partial` of the check's own function on another input, where it must
    reach another verdict. An experimental claim has `robustness`, which says how the verdict
    moves with its threshold and its seeds.
    """

    id: str
    statement: str
    chapter: str
    check: Callable[[], Finding]
    control: Callable[[], Finding] | None  # None only for a claim that is made `by_argument`
    rests_on: Basis
    robustness: Callable[[], str] | None = None

    @classmethod
    def by_argument(
        cls, id: str, statement: str, chapter: str, verdict: Verdict, reason: str
    ) -> Self:
        """Make a claim that the chapter's argument settles, since no numerical check could fail."""
        finding = partial(Finding, verdict, reason)
        return cls(id, statement, chapter, finding, None, Basis.PROOF)

    @property
    def has_check(self) -> bool:
        return self.control is not None

    @property
    def anchor(self) -> str:
        """The target at the start of the claim's passage, such as `claim-relu-theorem-5-1`."""
        return "claim-" + re.sub("[^a-z0-9]+", "-", self.id.lower())

    def entry(self) -> dict[str, str]:
        verdict, evidence = self.check()
        return {
            "id": self.id,
            "statement": self.statement,
            "verdict": str(verdict),
            "evidence": evidence,
            "chapter": self.chapter,
            "anchor": self.anchor,
            "rests_on": str(self.rests_on),
            "check": "numerical" if self.has_check else "none",
            "robustness": self.robustness() if self.robustness else "",
        }


class Claims(list[Claim]):
    """A module's claims, in order. They share a chapter and a basis, unless one names its own."""

    def __init__(self, chapter: str, rests_on: Basis) -> None:
        self.chapter, self.rests_on = chapter, rests_on

    def argued(self, id: str, statement: str, verdict: Verdict, reason: str) -> None:
        self.append(Claim.by_argument(id, statement, self.chapter, verdict, reason))

    def checked(
        self,
        id: str,
        statement: str,
        *,
        control: Mapping[str, Any],
        given: Mapping[str, Any] = {},
        **own: Any,
    ) -> Callable[[Check], Check]:
        """Make the decorated function the claim's check, on the inputs that are `given`.

        `control` holds the inputs that the control changes, and `own` any other field of `Claim`.
        """
        fields: dict[str, Any] = {"chapter": self.chapter, "rests_on": self.rests_on, **own}
        place = len(self)  # stacked decorators are applied from the bottom up

        def add(function: Check) -> Check:
            check = partial(function, **given)
            changed = partial(check, **control)
            self.insert(place, Claim(id, statement, check=check, control=changed, **fields))
            return function

        return add


def grounds(entry: Mapping[str, str]) -> str:
    """Say in a sentence what the verdict of a ledger's entry rests on."""
    if entry["check"] == "none":
        return "Rests on the argument in the chapter alone: no numerical check could fail."
    sentences: dict[str, str] = {
        Basis.PROOF: "Rests on a proof in the chapter, with a numerical check beside it.",
        Basis.COUNTEREXAMPLE: "Rests on a counterexample that runs.",
        Basis.EXPERIMENT: "Rests on an experiment.",
    }
    return sentences[entry["rests_on"]]


def within(value: float, bound: float) -> bool:
    """Say whether `value` is at most `bound`, allowing a relative margin of 1e-9 for rounding."""
    return value <= bound + ROUNDING * abs(bound)


def judge(printed_survives: bool, repair_survives: bool = False) -> Verdict:
    """Judge a theorem. Surviving a check is evidence only: the proof is in the chapter."""
    if printed_survives:
        return Verdict.HOLDS
    return Verdict.CORRECTED if repair_survives else Verdict.REFUTED


def judge_proof(steps_survive: bool) -> Verdict:
    """Judge a theorem by the steps of its proof, whose failure does not refute it."""
    return Verdict.HOLDS if steps_survive else Verdict.UNPROVED


def judge_experiment(agrees: bool) -> Verdict:
    return Verdict.REPRODUCED if agrees else Verdict.NOT_REPRODUCED
