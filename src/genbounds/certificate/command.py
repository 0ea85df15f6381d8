"""What `genbounds certify --method compression` does with its options, which are all text."""

import io
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import nn

from genbounds.certificate.compression import CompressionCertificate, certify_by_compression
from genbounds.certificate.pick_to_learn.networks import (
    default_network,
    network_shape,
    untrained_network,
)
from genbounds.certificate.pick_to_learn.recipe import TrainingSettings
from genbounds.inputs.data.dataset import Examples
from genbounds.inputs.data.load import load_dataset, read_examples, with_options
from genbounds.inputs.models.checkpoint import load_state
from genbounds.inputs.models.constructor import construct, find_function
from genbounds.support.checks import require_count, typed_settings
from genbounds.support.files import cache_folder, write_atomically
from genbounds.support.outputs import write_output

_TYPES: dict[str, Any] = {field.name: field.type for field in fields(TrainingSettings)}
_TYPES |= {"network": str, "optimizer": str, "seed": int, "rounds": int}
_TYPES |= {"choices": int, "delta": float, "start": str, "pretrained": str}
_CONSTRUCTOR = (
    "from genbounds.certificate import untrained_network\n\n\n"
    "def network():\n    return untrained_network{}\n"
)


def read_for_compression(name: str, options: dict[str, Any], checkpoint: Path | None) -> Examples:
    """Return all the rows, in their order and in float32."""
    if checkpoint and checkpoint.exists() and "training" not in load_state(checkpoint):
        return load_dataset(name, **options)  # the first checkpoints are of runs on four fifths
    path, options = with_options(name, options)
    examples = read_examples(path, **options)
    if len(examples.train.y.unique()) < 2:
        raise ValueError(f"{path} must hold training examples of two or more classes")
    return replace(examples, train=replace(examples.train, x=examples.train.x.float()))


def certify_from_options(
    data: Examples,
    texts: Mapping[str, str],
    *,
    constructor: str | None,
    checkpoint: Path | None,
    **options: Any,
) -> CompressionCertificate:
    """Without a `checkpoint` the run keeps one in the cache, so the same command resumes it."""
    settings = typed_settings(texts, _TYPES, "compression")
    for name in ("optimizer", "augment"):
        if name in settings and (name == "optimizer" or ":" in settings[name]):
            settings[name] = find_function(settings[name], name)
    seed = settings.get("seed", 0)
    require_count("seed", seed, 0)
    if constructor is None:
        network = settings.pop("network", None) or default_network(data.train, seed)
        model: nn.Module = untrained_network(network, network_shape(data.train), data.classes, seed)
        source = {"network": network}
    elif "network" in settings:
        raise ValueError("give --model or --set network, not both")
    else:
        model, source = construct(constructor), {"model": constructor}
    if checkpoint is None:
        checkpoint = cache_folder() / "compression"
        checkpoint.mkdir(parents=True, exist_ok=True)
    found = certify_by_compression(model, data, checkpoint=checkpoint, **options, **settings)
    return replace(found, settings=source | found.settings)


def save_network(found: CompressionCertificate, data: Examples, file: Path) -> list[Path]:
    """Write the weights, and for a built-in network the constructor that `--model` takes."""
    state = found.model.state_dict()
    if "model" in found.settings:  # a buffer that is not persistent may have been trained too
        blank = dict(construct(found.settings["model"]).named_buffers())
        state |= {k: v for k, v in found.model.named_buffers() if not v.equal(blank[k].to(v))}
    state = {name: tensor.cpu().contiguous().clone() for name, tensor in state.items()}
    if file.suffix in (".pt", ".pth"):
        torch.save(state, buffer := io.BytesIO())
        write_atomically(file, buffer.getvalue())
    else:
        write_atomically(file, save(state))
    if "network" not in found.settings:
        return [file]
    call = (
        found.settings["network"],
        network_shape(data.train),
        data.classes,
        found.settings["seed"],
    )
    write_output(script := Path(f"{file}.py"), _CONSTRUCTOR.format(call).encode())
    return [file, script]
