"""What every experiment is: a frozen description that can run itself."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, fields
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from genbounds.inputs.data.dataset import Dataset, Split
from genbounds.inputs.data.load import load_dataset
from genbounds.support.devices import Device

Measurements = dict[str, NDArray[Any]]  # each a scalar or a vector
_STREAMS = ("data", "labels", "initialisation", "order", "twins")
SUPPLIED: dict[str, Dataset] = {}  # on a worker, which reads no file: the data that it was sent
_loaded = lru_cache(maxsize=2)(load_dataset)


def shared_dataset(name: str) -> Dataset:
    """Load a data set once for all runs, which must leave it as it is."""
    return SUPPLIED.get(name) or _loaded(name)


def fitted_size(asked: int, default: int, test: Split) -> int:
    """The default shrinks to fit a small file. A size that was chosen does not."""
    return min(asked, len(test)) if asked == default else asked


def stream(purpose: str, *seeds: int) -> np.random.Generator:
    """Return a generator that is independent of those for every other purpose."""
    return np.random.default_rng([_STREAMS.index(purpose), len(seeds), *seeds])


def derived_seed(purpose: str, *seeds: int) -> int:
    return int(stream(purpose, *seeds).integers(2**62))


def one_of(choices: Collection[str], default: str) -> Any:
    """Declare a spec's field that takes only these values."""
    return field(default=default, metadata={"choices": choices})


@dataclass(frozen=True, kw_only=True)
class Spec(ABC):
    """Everything that decides a run's result."""

    dataset: str = "mnist-5k"
    seed: int = 0

    def __post_init__(self) -> None:
        for each in fields(self):
            name, value, choices = each.name, getattr(self, each.name), each.metadata.get("choices")
            least = 0 if "seed" in name or isinstance(value, float | bool) else 1
            if isinstance(value, int | float) and not least <= value < np.inf:
                raise ValueError(f"{name} must be finite and at least {least}, not {value}")
            if choices and value not in choices:
                raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")

    @abstractmethod
    def measure(self, device: Device, checkpoint: Path | None = None) -> dict[str, Any]:
        """Do the work, and return numbers, lists or tensors by name.

        A run that is long enough to need it keeps its state in the file `checkpoint`.
        """

    def run(self, device: Device = None, checkpoint: Path | None = None) -> Measurements:
        return as_measurements(self.measure(device, checkpoint))

    def stack_key(self) -> Hashable | None:
        """Specs with equal keys can go to `measure_together`. None means that this one cannot."""
        return None

    def bytes_held(self) -> int:
        """The most that the run holds at once in a stack, roughly."""
        return 0

    @classmethod
    def measure_together(cls, specs: Sequence[Self], device: Device) -> list[dict[str, Any]]:
        """Return what each `measure` would, to rounding."""
        return [spec.measure(device) for spec in specs]


def as_measurements(found: dict[str, Any]) -> Measurements:
    return {
        name: np.asarray(value.cpu() if isinstance(value, torch.Tensor) else value)
        for name, value in found.items()
    }


@dataclass(frozen=True)
class Study:
    """Runs at full scale, and tiny ones on mnist-5k that a test replays to notice staleness."""

    name: str
    runs: list[Spec]
    tiny: list[Spec]
