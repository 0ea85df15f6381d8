"""The command `measure`."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from genbounds.cli.options import DEVICE, FILE, FOLDER, JSON, REPEATS, given, reading_options

_SETTINGS = ("loss", "recording", "delta", "hessian_examples", "shape", "repeats", "device")


@click.command()
@click.option(
    "--weights", type=FILE, required=True, help="A state dict, checkpoint or safetensors."
)
@click.option("--data", required=True, help="The training examples: a path or a data set's name.")
@click.option("--model", metavar="FILE.py:FUNCTION", help="Builds your model.")
@click.option("--activation", help="Without --model: relu, tanh, sigmoid, gelu, silu or elu.")
@click.option("--shape", metavar="32x32x3", help="The image that a flat row holds.")
@click.option("--recording", type=FILE, help="A Recorder's file, for the stability bounds.")
@click.option("--loss", help="A loss's name. By default the recording's, or cross_entropy.")
@click.option("--delta", default=0.05, help="The chance with which each bound may fail.")
@click.option("--hessian-examples", type=click.IntRange(0), help="At most so many, of each split.")
@reading_options
@REPEATS
@DEVICE
@click.option("--report", "folder", type=FOLDER, help="Write a page, CSV, LaTeX and JSON here.")
@JSON
def measure(weights: Path, data: str, folder: Path | None, as_json: bool, **options: Any) -> None:
    """Measure your model on your data: errors, norms, and the table of bounds."""
    from genbounds.inputs.data.load import read_examples, with_options
    from genbounds.inputs.models.weights import load_model
    from genbounds.report.build import measure_model
    from genbounds.support.outputs import require_replaceable

    if folder is not None:
        from genbounds.report import export  # matplotlib is slow to import

        require_replaceable(folder / name for name in export.FILES)
    files = {"weights": weights, "model": options["model"], "data": data}
    files |= {key: options[key] for key in ("test", "recording")}
    settings = {key: options.pop(key) for key in _SETTINGS}
    with redirect_stdout(sys.stderr):  # the user's model may print
        model, notes = load_model(weights, options.pop("model"), options.pop("activation"))
        path, reading = with_options(data, given(options))  # the rest say how to read the data
        report = measure_model(model, read_examples(path, **reading), **settings)
    sources = {key: str(path) for key, path in given(files).items()}
    report = replace(report, notes=[*notes, *report.notes], sources=sources)
    # Print first, so that a folder that cannot be written loses nothing.
    click.echo(json.dumps(report.as_dict(), indent=2) if as_json else str(report))
    if folder is not None:
        click.echo(f"Wrote {export.write_report(report, folder)}", err=True)
