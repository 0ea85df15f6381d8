"""Measure a user's classifier on their examples, and fill in the table of bounds.

The examples travel one way, and only the first two stages inspect the user's input.

    read     `inputs` gives the model and the examples
    prepare  `prepare` gives a problem for each split, and `evidence` says which rows count
    measure  `splits` and `layers` give arrays
    bound    `bounds_table` gives rows; a failed hypothesis changes a row's kind
    write    `export` writes the files
"""

import math
import re
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import nn

from genbounds.core.losses import LossLike, loss_name
from genbounds.core.perceptron import Layer, require_relu_layers
from genbounds.core.problem import Problem
from genbounds.core.weight_norms import layer_norms, margin_profile
from genbounds.engines.any_module.layers import Census
from genbounds.inputs.data.intake import Labelled, as_examples
from genbounds.inputs.models.copies import isolated_state, outputs_and_targets, require_module
from genbounds.inputs.models.recognise import as_perceptron
from genbounds.report import prepare
from genbounds.report.bounds_table import TrainingNorms, WeightNorms, bounds_table
from genbounds.report.evidence import Draws, count_errors, find_evidence, take
from genbounds.report.layers import layer_shares, operator_norms
from genbounds.report.splits import NORMS, SplitSummary, measure_split
from genbounds.report.summary import Report
from genbounds.support.checks import Unavailable, require_count
from genbounds.support.devices import Device, usable_model
from genbounds.support.memory import explaining_memory
from genbounds.theory.bound import require_confidence
from genbounds.theory.classical import Margins
from genbounds.train.recording import Recording

SLOW_HESSIANS = 1000  # by default, for a model that is not a ReLU perceptron
_ASSUMPTIONS = (
    "The largest norms are observed maxima, and not suprema.",
    "Every bound takes the examples, or their groups, to be independent draws from one "
    "distribution. The hold-out bound takes the test examples to have had no part in any choice, "
    "and the others take the architecture to be fixed in advance.",
)
_OTHER_MODELS = (
    "The bounds from weights alone are for ReLU perceptrons. For a certificate on any "
    "architecture, train it anew with genbounds certify --method compression, or with "
    "certify_by_compression."
)
_KINKED = re.compile(
    r"relu|hard(tanh|swish|sigmoid)|max_pool|clamp|clip|threshold|^abs|(max|min)imum"
)


@explaining_memory("the size of the model or of the data, or hessian_examples to 0")
@isolated_state()
def measure_model(
    model: nn.Module,
    train: Labelled,
    test: Labelled | None = None,
    *,
    loss: LossLike | None = None,
    recording: prepare.Recorded | None = None,
    delta: float = 0.05,
    hessian_examples: int | None = None,
    class_names: Iterable[object] = (),
    shape: prepare.Shape | None = None,
    group: Any = None,
    repeats: str | None = None,
    device: Device = None,
) -> Report:
    """Return errors, per-example norms, layer norms and every bound that can be evaluated.

    `train` is all that the model was trained on, as a pair (x, y), a torch Dataset or DataLoader,
    or what `read_examples` or `load_dataset` returned, with its test split. `recording` is a
    recorder, its recording or its file. The loss defaults to the recording's, or else
    cross-entropy. `shape` is that of the image which a flat row holds, such as (32, 32, 3).

    `group` says which rows belong together, as a column's name or as a pair of arrays with an id
    for each training row and each test row. `repeats` says whether equal rows are "independent"
    draws or "copies". The model is left as it was.
    """
    require_module(model)
    require_confidence(m=1, delta=delta)
    if hessian_examples is not None:
        require_count("hessian_examples", hessian_examples, 0)
    model, delta = usable_model(model), float(delta)
    run = prepare.as_recording(recording, model)
    loss = prepare.agreed_loss(loss, run)
    ours, theirs = group if isinstance(group, tuple) and len(group) == 2 else (group, None)
    examples = as_examples(train, test, ours)
    if examples.test and theirs is not None:
        examples = replace(examples, test=as_examples(examples.test, group=theirs).train)
    names = tuple(map(str, class_names)) or examples.class_names

    draws, fresh = find_evidence(examples, repeats)
    prepared = prepare.prepare(model, replace(examples, class_names=names), loss, shape, device)
    problem, classes = prepared.problems["train"], prepared.kind.classes
    notes = [*examples.notes, *prepared.notes, *_ASSUMPTIONS]
    if len(names) not in (0, classes):
        notes.append(f"The data name {len(names)} classes, and the model {classes}.")
    perceptron = as_perceptron(problem.model, problem.x, problem.copies)
    if isinstance(perceptron, Unavailable):
        hessian_examples = SLOW_HESSIANS if hessian_examples is None else hessian_examples
        notes.append(_OTHER_MODELS)
    if fault := run and prepare.mismatch(run, problem, prepared.labels["train"]):
        run = None
        notes.append(f"The recording is not used: {fault}.")
        warnings.warn(notes[-1], stacklevel=4)
    if run is not None:
        notes.extend(prepare.on_recording(run, len(problem.x)))

    found = {name: measure_split(prepared, name, hessian_examples) for name in prepared.problems}
    held = found.get("test")
    held_out, remark = (
        (fresh, "") if isinstance(fresh, Unavailable) else count_errors(fresh, found["test"].wrong)
    )
    first, *others = bounds_table(
        m=len(problem.x if isinstance(draws, Unavailable) else draws),
        delta=delta,
        held_out=held_out,
        network=_of_weights(prepared, perceptron, draws, delta),
        training=_of_training(run, problem, draws, held),
    )
    steepest, most_curved = (found["train"].largest(norm) for norm in NORMS)
    return Report(
        train=found["train"],
        test=held,
        layers=operator_norms(problem.model, problem.x[:1].to(problem.device), problem.copies),
        shares=layer_shares(problem, steepest[0], next(iter(most_curved), None)),
        bounds=[replace(first, remark=remark), *others],
        loss=loss_name(loss),
        delta=delta,
        class_names=[*names, *map(str, range(len(names), classes))][:classes],
        notes=notes,
        recording=run,
    )


def _of_weights(
    prepared: prepare.Prepared, perceptron: nn.Module | Unavailable, draws: Draws, delta: float
) -> WeightNorms | Unavailable:
    """Return a perceptron's norms, and its margins on the training rows that are `draws`."""
    if isinstance(perceptron, Unavailable):
        return Unavailable(f"needs a ReLU perceptron, but {perceptron.reason}")
    if isinstance(draws, Unavailable):
        return draws
    layers, kind = require_relu_layers(perceptron), prepared.kind
    if kind.outputs == 1:  # class 0 has the threshold as its score
        weight, bias = layers[-1]
        if bias is None and kind.threshold:
            bias = weight.new_zeros(1)
        padded = None if bias is None else nn.functional.pad(bias - kind.threshold, (1, 0))
        layers[-1] = Layer(nn.functional.pad(weight, (0, 0, 1, 0)), padded)
    x, y = take(prepared.problems["train"].x, draws), take(prepared.labels["train"], draws)
    profile, (spectral, frobenius) = margin_profile(layers, x, y), layer_norms(perceptron)
    return WeightNorms(
        widths=[layers[0].weight.shape[1], *(len(layer.weight) for layer in layers)],
        spectral=spectral,
        frobenius=frobenius,
        margins=Margins(**profile, m=len(y), delta=delta),
    )


def _of_training(
    run: Recording | None, train: Problem, draws: Draws, test: SplitSummary | None
) -> TrainingNorms | Unavailable:
    if isinstance(draws, Unavailable):
        return draws
    if len(draws) < len(train.x):  # then one draw steers several steps of a pass
        return Unavailable("needs a training set without copies")
    if run is None or len(run.step_sizes) == 0:
        return Unavailable("needs L_S, K_S and the steps, from a recording of this training")
    if test is None:
        return Unavailable("needs L_g, from test examples")
    hessians = run.hessian_max[~np.isnan(run.hessian_max)]
    if len(hessians) == 0:
        return Unavailable("needs K_S, but the recording has no Hessians")
    constants = {
        "train_lipschitz": float(run.gradient_max.max()),
        "test_lipschitz": float(test.gradient_norms.max()),
        "smoothness": float(hessians.max()),
        "initial_curvature": float(run.hessian_mean[0]),
        "risk": max(test.loss, 0.0),
    }
    if not all(map(math.isfinite, constants.values())):
        return Unavailable("needs finite norms, and the training diverged")
    with torch.no_grad(), Census() as census:
        next(outputs_and_targets(replace(train, x=train.x[:1], y=train.y[:1])))
    return TrainingNorms(
        step_sizes=run.step_sizes,
        batch_size=int(run.batch_sizes.max()),
        epochs=math.ceil(run.batch_sizes.sum() / len(train.y)),
        loss_bound=run.loss_bound,
        kinks=any(map(_KINKED.search, census.names)) or None,
        departures=run.departures,
        guessing_loss=max(1.0, math.log(test.classes)),
        **constants,
    )
