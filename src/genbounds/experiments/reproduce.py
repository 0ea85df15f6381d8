"""Run a study, keeping each finished run in a cache so that an interrupted one resumes."""

import re
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from datetime import date

from tqdm import tqdm

from genbounds.experiments import provenance
from genbounds.experiments.cache import Task, task_for
from genbounds.experiments.record import Record, Result, load_record
from genbounds.experiments.run import fixed_threads, run_timed, stacked_results
from genbounds.experiments.spec import Spec, Study, shared_dataset
from genbounds.experiments.workers import Keep, connect, run_locally, run_on_dask
from genbounds.inputs.data.dataset import Dataset
from genbounds.support.devices import Device, resolve_device
from genbounds.support.memory import default_jobs
from genbounds.support.progress import hidden


def reproduce(
    study: Study,
    device: Device = None,
    overrides: Mapping[str, str] = {},
    *,
    jobs: int | None = 1,
    scheduler: str | None = None,
) -> Record:
    """Run the whole study, with a progress bar. Missing data is noticed before any run.

    The runs go to `jobs` local processes (1 means this one, and None as many as fit), or to the
    Dask scheduler at the address `scheduler`. Each gets one thread, so the results are the same.
    """
    if jobs is not None and (not isinstance(jobs, int) or jobs < 1):
        raise ValueError(f"jobs must be a whole number, at least 1, not {jobs!r}")
    if scheduler is not None and jobs not in (1, None):
        raise ValueError("give jobs or a scheduler, not both: the scheduler has its own workers")
    where = _device_name(device, scheduler)
    data = {name: shared_dataset(name) for name in dict.fromkeys(s.dataset for s in study.runs)}
    made = {
        "date": date.today().isoformat(),
        "data": {name: each.fingerprint for name, each in data.items()},
        "commit": provenance.commit(),
        "source": provenance.source_fingerprint(),
        "versions": provenance.versions(),
        "device": where,
        "overrides": dict(overrides),
    }
    tasks = [task_for(spec, data[spec.dataset], where) for spec in study.runs]
    done = {task.key: found for task in tasks if (found := task.find())}
    left = list({task.key: task for task in tasks if task.key not in done}.values())
    seconds = _recorded_seconds(study)
    left.sort(key=lambda task: -seconds.get(task.spec, 0))  # so that the workers all end together
    with (
        nullcontext() if scheduler is None else connect(scheduler) as client,
        fixed_threads(),
        hidden(),
        tqdm(None, study.name, len(done) + len(left), initial=len(done), unit="run") as bar,
    ):

        def keep(task: Task, result: Result) -> None:
            task.keep(result)
            done[task.key] = result
            bar.update()

        # These come first, so that the kernels are compiled once and not by every local worker.
        tiny = [run_timed(spec) for spec in study.tiny]
        workers = min(len(left), jobs or _jobs_that_fit(data, where))
        if left and client is not None:
            run_on_dask(client, left, data, keep)
        elif workers > 1:
            run_locally(left, data, workers, keep)
        else:
            _run_here(left, where, keep)
    runs = [done[task.key] for task in tasks]
    hardware = " and ".join(sorted({run.hardware for run in runs}))
    return Record(study.name, runs, tiny, made | {"hardware": hardware})


def _run_here(tasks: list[Task], device: str, keep: Keep) -> None:
    left = {task.spec: task for task in tasks}
    for spec, result in stacked_results(list(left), device):
        keep(left.pop(spec), replace(result, hardware=provenance.hardware(device)))
    for task in left.values():
        keep(task, task.perform())


def _jobs_that_fit(data: dict[str, Dataset], device: str) -> int:
    """A GPU gets one process. Any other holds torch and numba, in 1 GiB, and the data four times.

    Those are its own copy, a shuffled sample, and that sample in float64.
    """
    largest = max(each.train.x.nbytes + each.test.x.nbytes for each in data.values())
    return default_jobs(2**30 + 4 * largest) if device.startswith("cpu") else 1


def _device_name(device: Device, scheduler: str | None) -> str:
    if scheduler is not None and re.fullmatch(r"auto|cuda(:\d+)?", str(device)):
        return str(device)  # it is the workers that have one, or do not
    resolved = resolve_device(device)
    # Beside a GPU, "auto" goes on meaning more than "cuda": see `choose_engine`.
    return "auto" if device == "auto" and resolved.type != "cpu" else str(resolved)


def estimate(study: Study, device: Device = None, scheduler: str | None = None) -> str:
    """Say how many runs are left, and how long they took when they were recorded."""
    where = _device_name(device, scheduler)
    missing, note = study.runs, ""
    try:
        tasks = [task_for(spec, shared_dataset(spec.dataset), where) for spec in study.runs]
        missing = [task.spec for task in tasks if task.find() is None]
    except FileNotFoundError as error:
        note = f"\n  It cannot run yet: {error}"
    duration = "no record to take the time from"
    if recorded := _recorded_seconds(study):
        same = recorded.keys() >= set(missing)
        minutes = sum(recorded[spec] for spec in (missing if same else recorded)) / 60
        what = "the rest take about" if same else "with the recorded settings it took"
        hardware = load_record(study.name).provenance["hardware"]
        duration = f"{what} {minutes:.1f} minutes on {hardware}"
    cached = len(study.runs) - len(missing)
    return f"{study.name}: {len(study.runs)} runs, {cached} cached; {duration}{note}"


def _recorded_seconds(study: Study) -> dict[Spec, float]:
    try:
        return {type(study.runs[0])(**run.spec): run.seconds for run in load_record(study.name)}
    except (OSError, ValueError, TypeError):  # it may be the very record that must be made again
        return {}
