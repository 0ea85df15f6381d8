"""The command `certify`."""

import json
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import click

from genbounds.cli.options import (
    DEVICE,
    JSON,
    NEW_FILE,
    REPEATS,
    given,
    parse_settings,
    reading_options,
)
from genbounds.support.checks import typed_settings


@click.command()
@click.option("--data", "name", default="mnist-5k", help="A data set's name, or a path.")
@click.option("--method", type=click.Choice(["pac-bayes", "compression"]), default="pac-bayes")
@click.option("--prior", type=click.Choice(["learnt", "data-free"]), default="learnt")
@click.option("--declared", is_flag=True, help="The prior was fixed in advance: pay for it alone.")
@click.option("--model", metavar="FILE.py:FUNCTION", help="Builds your model.")
@click.option("--save", type=NEW_FILE, help="Write the certified network's weights here.")
@click.option("--checkpoint", type=NEW_FILE, help="Keep the run's state here, not in the cache.")
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="Change a setting.")
@reading_options
@REPEATS
@DEVICE
@JSON
def certify(
    name: str,
    method: str,
    prior: str,
    declared: bool,
    model: str | None,
    save: Path | None,
    checkpoint: Path | None,
    settings: list[str],
    device: str,
    as_json: bool,
    **reading: Any,
) -> None:
    """Train a network, and bound its error by PAC-Bayes or by sample compression."""
    owners = {"pac-bayes": ("prior", "declared"), "compression": ("model", "save", "checkpoint")}
    source = click.get_current_context().get_parameter_source
    for owner, own in owners.items():
        for option in own:
            if owner != method and source(option) is not click.core.ParameterSource.DEFAULT:
                raise ValueError(f"--{option} is for --method {owner}")

    from genbounds.certificate import certification, command
    from genbounds.inputs.data.load import load_dataset
    from genbounds.support.outputs import require_replaceable
    from genbounds.support.progress import hidden

    texts, options = parse_settings(settings), given(reading) | {"categories": True}
    if method == "pac-bayes":
        data = load_dataset(name, **options)
        kinds = {k: type(v) for k, v in certification.default_settings(data, prior).items()}
        chosen = typed_settings(texts, kinds, "this prior")
        drawn = certification.certify(data, prior, device=device, declared=declared, **chosen)
        click.echo(json.dumps(drawn.as_dict(), indent=2) if as_json else str(drawn))
        return
    if save is not None:  # fail before the training, if at all
        require_replaceable([] if model else [Path(f"{save}.py")])
        save.parent.mkdir(parents=True, exist_ok=True)
    examples = command.read_for_compression(name, options, checkpoint)
    with redirect_stdout(sys.stderr), hidden():  # the user's model may print
        found = command.certify_from_options(
            examples,
            texts,
            constructor=model,
            checkpoint=checkpoint,
            device=device,
            log=None if os.environ.get("TQDM_DISABLE") else click.echo,
        )
    # Print first, so that a file that cannot be written does not lose the certificate too.
    click.echo(json.dumps(found.as_dict(), indent=2) if as_json else str(found))
    for path in command.save_network(found, examples, save) if save else ():
        click.echo(f"Wrote {path}", err=True)
