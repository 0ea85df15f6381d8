"""Checks and phrases that many error messages share."""

import difflib
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Unavailable:
    """Stands in for a result that cannot be had, and says why."""

    reason: str


def nearest(name: str, names: Iterable[str]) -> str:
    """Return the end of an error's sentence: a hint if one of the names is close, or a full stop.

    >>> nearest("widht", ["width", "depth"]), nearest("x", ["width"])
    ("; did you mean 'width'?", '.')
    """
    near = difflib.get_close_matches(name.lower(), list(names), n=1, cutoff=0.5)
    return f"; did you mean {near[0]!r}?" if near else "."


def unknown_name(fault: str, name: str, names: Collection[str]) -> ValueError:
    return ValueError(f"{fault}{nearest(name, names)} The names are {', '.join(names)}")


def typed_setting(name: str, text: str, kind: Any) -> Any:
    """Read the text of `--set NAME=TEXT` as a bool, an int, a float or a str."""
    try:
        if kind is bool:
            return {"true": True, "false": False}[text.lower()]
        return kind(text)
    except (ValueError, KeyError) as error:
        raise ValueError(f"{name} must be of type {kind.__name__}, not {text!r}") from error


def typed_settings(texts: Mapping[str, str], kinds: Mapping[str, Any], of: str) -> dict[str, Any]:
    if unknown := [name for name in texts if name not in kinds]:
        raise unknown_name(f"{unknown[0]!r} is no setting of {of}", unknown[0], kinds)
    return {name: typed_setting(name, text, kinds[name]) for name, text in texts.items()}


def newer_format(subject: str, found: object, known: int) -> str:
    return (
        f"{subject} has format {found}, and this genbounds reads format {known}; upgrade genbounds"
    )


def require_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}")


def require_finite(name: str, tensor: "Tensor") -> None:
    """Refuse a tensor that holds NaN or infinity, and say where."""
    # A finite sum rules both out in one pass, with no temporary.
    if tensor.is_floating_point() and not math.isfinite(tensor.detach().sum().item()):
        places = (~tensor.isfinite()).nonzero()
        if len(places) > 0:
            raise ValueError(f"{name} holds a value that is not finite, at {places[0].tolist()}")
