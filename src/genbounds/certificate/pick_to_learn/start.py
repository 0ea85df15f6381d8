"""A start that owes nothing to the examples: the user's model, with its weights drawn afresh."""

import random
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from genbounds.inputs.data.options import listed
from genbounds.inputs.models.checkpoint import fingerprint
from genbounds.inputs.models.copies import copy_module, unwrap
from genbounds.support.checks import unknown_name


def fresh_start(model: nn.Module, pretrained: Sequence[str], seed: int) -> nn.Module:
    """Return a copy in which every array outside the `pretrained` parts is drawn from `seed`.

    The layers' own `reset_parameters` draw them. That can miss an array, so we draw twice, over two
    different fillings, and refuse whatever comes out differently.
    """
    start = copy_module(model)
    kept = {id(array) for array in _pretrained_arrays(start, pretrained).values()}
    arrays = {name: array for name, array in _arrays(start).items() if id(array) not in kept}
    frozen = [k for k, v in arrays.items() if isinstance(v, nn.Parameter) and not v.requires_grad]
    _refuse(frozen, "are frozen, and may have been trained on these examples")
    registered = {name for name, _ in (*start.named_parameters(), *start.named_buffers())}
    _refuse(sorted(arrays.keys() - registered), "are neither parameters nor buffers")
    one, other = (_drawn(start, list(arrays), filling, seed) for filling in (0, 1))
    _refuse([k for k in arrays if not one[k].equal(other[k])], "are set by no reset_parameters")
    for name, tensor in arrays.items():
        tensor.detach().copy_(one[name])
    return start


def seed_generators(value: int, device: torch.device) -> None:
    """Seed the generators that dropout or a user's code may draw from."""
    torch.default_generator.manual_seed(value)
    np.random.seed(value % 2**32)  # noqa: NPY002
    random.seed(value)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(value)


def owing_nothing(model: nn.Module, pretrained: Sequence[str]) -> str:
    """Return the user's promise, with a fingerprint of what is kept. "" names the whole model."""
    rest = (
        "the model's code, the augmentation and any scaling, cleaning or features computed from "
        "the inputs owe nothing to these examples"
    )
    if not pretrained:
        return rest
    arrays = _pretrained_arrays(model, pretrained).values()
    mark = fingerprint(None, (array for array in arrays if isinstance(array, Tensor)))[:12]
    parts = "" if "" in pretrained else f" of {listed(pretrained)}"
    return f"the starting weights{parts} (fingerprint {mark}), {rest}"


def _pretrained_arrays(model: nn.Module, pretrained: Sequence[str]) -> dict[str, Any]:
    """Return the arrays of the named submodules, and the arrays that are named themselves."""
    model, kept = unwrap(model), set[int]()
    for name in pretrained:
        try:
            part = reduce(getattr, filter(None, name.split(".")), model)
        except AttributeError:
            fault = f"pretrained names {name!r}, which is no part of the model"
            raise unknown_name(fault, name, dict(model.named_children())) from None
        kept |= {id(array) for _, array in _walk(part, "", set())}
    return {name: array for name, array in _arrays(model).items() if id(array) in kept}


def _refuse(names: list[str], reason: str) -> None:
    if names:
        raise ValueError(
            f"the start cannot be drawn afresh: these of its arrays {reason}: {listed(names)}. "
            "If they owe nothing to these examples, name them or what holds them with "
            "pretrained=[...] (--set pretrained=...), or keep the whole start with start='given' "
            "(--set start=given)"
        )


def _drawn(model: nn.Module, names: list[str], filling: int, seed: int) -> dict[str, Tensor]:
    """Draw on the CPU and in float32, so that the start is the same in any place and precision."""
    blank = copy_module(model)
    blank.to("cpu", torch.float32)
    blank.to(memory_format=torch.contiguous_format)
    arrays = _arrays(blank)
    for name in names:
        arrays[name].detach().fill_(filling)

    def reset(module: nn.Module) -> None:
        for method in ("reset_parameters", "_reset_parameters"):  # attention has the second
            getattr(module, method, lambda: None)()

    seed_generators(seed, torch.device("cpu"))
    with torch.no_grad():
        blank.apply(reset)
    return _arrays(blank)


def _arrays(model: nn.Module) -> dict[str, Any]:
    """Return every tensor and NumPy array that the model holds, by name, each once."""
    registered = dict(model.named_parameters()) | dict(model.named_buffers())
    return registered | dict(_walk(model, "", set(map(id, registered.values()))))


def _walk(value: Any, name: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if id(value) in seen or isinstance(value, type | ModuleType):
        return
    seen.add(id(value))
    if isinstance(value, Tensor | np.ndarray):
        yield name, value
        return
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    inner = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
    for key, item in inner.items():
        path = name if key == "_modules" else f"{name}.{key}".lstrip(".")
        yield from _walk(item, path, seen)
