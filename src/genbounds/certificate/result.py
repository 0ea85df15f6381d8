"""What every certificate holds, and how it is printed."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from textwrap import TextWrapper, fill
from typing import Any

from genbounds.support.escape import printable
from genbounds.theory.bound import Bound, rounded_up


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BaseCertificate:
    """A bound on a network's error, and what must be said beside it. `float` gives the bound."""

    bound: Bound
    n: int  # the examples that count
    delta: float  # this run's share of total_delta
    total_delta: float
    test_error: float | None
    repeats: int  # training rows that equal another
    settings: dict[str, Any]
    assumptions: list[str]  # what the guarantee needs, and no program can check
    notes: tuple[str, ...]
    device: str  # where the work was done

    def __float__(self) -> float:
        return float(self.bound)

    def as_dict(self) -> dict[str, Any]:
        """Return what `genbounds certify --json` prints."""
        found = {field.name: getattr(self, field.name) for field in fields(BaseCertificate)}
        return {"certificate": float(found.pop("bound")), **found, "notes": list(self.notes)}

    def _as_text(self, risk: str, figures: Mapping[str, object]) -> str:
        """Lay out the figures, with a method's own among them, what they mean, and the notes."""
        lines = {
            "certificate": f"{rounded_up(self):.4f}{' (vacuous)' if self.bound.vacuous else ''}",
            **figures,
            "this run's delta": f"{self.delta:.3g}",
            "test error": None if self.test_error is None else f"{self.test_error:.4f}",
            "settings": " ".join(f"{name}={value}" for name, value in self.settings.items()),
        }
        table = [f"{name:20}{text}" for name, text in lines.items() if text]
        meaning = f"Except with probability {self.total_delta:g}, the certificate bounds {risk}."
        notes = [*(f"It assumes that {each}." for each in self.assumptions), *self.notes]
        bullet = TextWrapper(100, "- ", "  ", break_on_hyphens=False)  # an option stays whole
        return "\n".join([*table, fill(meaning, 100), *map(bullet.fill, map(printable, notes))])
