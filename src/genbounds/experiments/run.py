"""Run specs in this process: one at a time, or in stacks where the device gains by that."""

import dataclasses
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that it can be limited)
import torch
from threadpoolctl import threadpool_limits

from genbounds.engines import stacks_runs
from genbounds.experiments.record import Record, Result
from genbounds.experiments.spec import Spec, as_measurements
from genbounds.support.devices import Device, resolve_device

GROUP_BYTES = 2**31  # for a stack's examples, weights and traces; its tape is bounded by itself


@contextmanager
def fixed_threads() -> Iterator[None]:
    """Use one thread, since a sum is rounded according to how it is split among them."""
    before = torch.get_num_threads()
    try:
        with threadpool_limits(1):
            if before != 1:
                torch.set_num_threads(1)
            yield
    finally:
        if before != 1:
            torch.set_num_threads(before)


def run_timed(spec: Spec, device: Device = None, checkpoint: Path | None = None) -> Result:
    """Run one spec, with no cache, and return its measurements with the seconds that it took."""
    start = time.perf_counter()
    arrays = spec.run(device, checkpoint)
    return Result(dataclasses.asdict(spec), arrays, time.perf_counter() - start)


def run_live(specs: Iterable[Spec], device: Device = None) -> Record:
    """Run the specs here and now, with no cache, for a chapter to read as it would a record."""
    specs = list(specs)
    done = dict(stacked_results(specs, device))
    return Record("live", [done.get(spec) or run_timed(spec, device) for spec in specs], [], {})


def stacked_results(specs: Iterable[Spec], device: Device) -> Iterator[tuple[Spec, Result]]:
    """Yield the specs that can be stacked, as each stack ends, with equal shares of its time.

    If one run diverges, its whole stack fails.
    """
    if not stacks_runs(resolve_device(device)):
        return
    for group in stackable_groups(specs):
        start, found = time.perf_counter(), group[0].measure_together(group, device)
        seconds = (time.perf_counter() - start) / len(group)
        for spec, each in zip(group, found, strict=True):
            yield spec, Result(dataclasses.asdict(spec), as_measurements(each), seconds)


def stackable_groups(specs: Iterable[Spec]) -> Iterator[list[Spec]]:
    """Split the specs that can be stacked into stacks, each within `GROUP_BYTES` if it can be."""
    by_key = defaultdict(list)
    for spec in dict.fromkeys(specs):
        if (key := spec.stack_key()) is not None:
            by_key[key].append(spec)
    for alike in by_key.values():
        size = max(1, GROUP_BYTES // max(spec.bytes_held() for spec in alike))
        yield from (alike[start : start + size] for start in range(0, len(alike), size))
