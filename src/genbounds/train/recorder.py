"""Record, from inside a user's own training loop, the norms that the stability bounds need."""

import math
import os
from array import array
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import Optimizer

from genbounds.core.losses import LossLike, SoftmaxLoss, as_loss, loss_name
from genbounds.core.perceptron import is_altered
from genbounds.core.problem import Problem
from genbounds.engines.any_module.norms import NotFiniteError
from genbounds.engines.gradient_meter import Gradients, Meter, gradient_meter, summed_gradient
from genbounds.inputs.data.intake import Values, as_tensors
from genbounds.inputs.models.checks import check_problem, require_real_weights
from genbounds.inputs.models.copies import (
    isolated_state,
    ordinary_arithmetic,
    require_module,
    unwrap,
)
from genbounds.inputs.models.interface import read_output_kind
from genbounds.inputs.models.recognise import recognised
from genbounds.measure import gradient_norms, hessian_norms
from genbounds.support.checks import require_count
from genbounds.support.devices import usable_model
from genbounds.train import departures
from genbounds.train.fingerprints import ExampleSample, weight_marks
from genbounds.train.recording import COLUMNS, Recording, load_recording

__all__ = ["Recorder", "Recording", "load_recording"]

_STEPS_BETWEEN_CHECKS = 500  # for a change that `_outline` cannot see, as in a global variable
_EXTREME = 1e12  # a norm beyond this, or its inverse, may have lost a square in float32
_PLAIN, _TABLES = {bool, int, float, str}, {dict, OrderedDict}


class Recorder:
    """Measures each batch at the weights that its step starts from, and changes nothing.

    Norms are each example's own, in evaluation mode. Hessians are taken at steps 0,
    `hessian_every`, 2 `hessian_every` and so on; None takes none.

    >>> line = nn.Linear(2, 1, bias=False)
    >>> recorder = Recorder(line, torch.optim.SGD(line.parameters(), lr=0.5), loss="squared")
    >>> recorder.record(torch.tensor([[3.0, 4.0]]), torch.zeros(1))  # before optimizer.step()
    >>> recorder.recording.step_sizes, recorder.recording.hessian_max
    (array([0.5]), array([50.]))
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer,
        loss: LossLike = "cross_entropy",
        hessian_every: int | None = 100,
    ) -> None:
        require_module(model)
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"optimizer must be torch's Optimizer, not {type(optimizer).__name__}")
        if hessian_every is not None:
            require_count("hessian_every", hessian_every, 1)
        own = set(model.parameters())
        if not any(weight in own for group in optimizer.param_groups for weight in group["params"]):
            raise ValueError("the optimizer holds none of the model's parameters; pass its own")
        if any(group.get("lr") is None for group in optimizer.param_groups):
            raise ValueError("the optimizer has no 'lr' to record; give it a learning rate")
        self._model, self._optimizer = unwrap(model), optimizer
        self._named, self._hessian_every = as_loss(loss), hessian_every
        self._loss: LossLike = self._named  # of the model's own outputs
        self._rows = array("d")
        self._departures: dict[str, None] = {}  # a set that keeps its order
        self._examples = ExampleSample()
        self._awaiting_step = 0
        self._expected: departures.ExpectedGradient | None = None
        self._outline: object = None  # of the model, when it last passed the checks
        self._meter: Meter | None = None
        optimizer.register_step_post_hook(self._check_step)

    def record(self, x: Values, y: Values) -> None:
        """Measure one batch. Call this once for each step, before `optimizer.step()`."""
        x, y = as_tensors(x, y)
        if len(x) == 0:
            raise ValueError("record needs a batch of one or more examples")
        step, every = len(self._rows) // len(COLUMNS), self._hessian_every
        due = every is not None and step % every == 0
        self._note(*departures.of_optimizer(self._optimizer))
        self._expected = None
        outline = _outline(self._model, self._optimizer, x, y), step // _STEPS_BETWEEN_CHECKS
        if outline != self._outline:
            self._meter = self._outline = None
        found = None if self._outline is None else self._measure_again(x, y)
        found = found or self._check_and_measure(x, y, first=step == 0)
        largest, mean_sq = float(found.norms.max()), float(found.norms.square().mean())
        self._outline = outline if math.isfinite(largest) else None
        # One departure already voids the bounds' hypothesis.
        if math.isfinite(largest) and not self._departures:
            self._expected = departures.ExpectedGradient(found.summed, len(x), math.sqrt(mean_sq))
        curvature = self._norms(hessian_norms, x, y) if due else torch.tensor([math.nan])
        rate = max(float(group["lr"]) for group in departures.active_groups(self._optimizer))
        self._rows.extend([rate, len(x), largest, mean_sq])
        self._rows.extend([float(curvature.max()), float(curvature.mean())])
        self._examples.add(x, y)
        self._awaiting_step += 1

    @property
    def recording(self) -> Recording:
        """The steps so far."""
        return Recording(
            **{name: np.array(self._rows[k :: len(COLUMNS)]) for k, name in enumerate(COLUMNS)},
            parameters=sum(p.numel() for p in self._model.parameters()),
            loss=loss_name(self._named),
            loss_bound=self._named.upper,
            departures=tuple(self._departures),
            weight_marks=weight_marks(self._model),
            example_marks=self._examples.marks,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the steps so far to an .npz file, which `load_recording` reads."""
        self.recording.save(path)

    def _note(self, *phrases: str) -> None:
        self._departures |= dict.fromkeys(phrases)

    def _is_finite(self) -> bool:
        """A run that diverges is recorded as such, and is not stopped."""
        return all(weight.isfinite().all() for weight in self._model.parameters())

    def _problem(self, x: Tensor, y: Tensor) -> Problem:
        return check_problem(self._model, x, y, self._loss, None, widen=True)

    @isolated_state()
    def _check_and_measure(self, x: Tensor, y: Tensor, *, first: bool) -> Gradients:
        """Measure the batch's gradients, taking nothing on trust."""
        require_real_weights(self._model)
        self._note(*departures.of_parameters(self._optimizer, self._model))
        self._note(*departures.of_layers(self._model))
        if first and isinstance(self._named, SoftmaxLoss) and self._is_finite():
            self._loss = read_output_kind(self._model, x).adapt(self._named)
        norms = self._norms(gradient_norms, x, y)
        if self._departures or not self._is_finite():
            return Gradients(norms, ())
        problem = self._problem(x, y)
        self._note(*departures.of_randomness(problem))
        return Gradients(norms, summed_gradient(problem, self._model))

    @ordinary_arithmetic()
    def _measure_again(self, x: Tensor, y: Tensor) -> Gradients | None:
        """Do the same for a model that has passed the checks, or return None if in any doubt."""
        if self._meter is None:
            if not self._is_finite() or usable_model(self._model) is not self._model:
                return None
            self._meter = gradient_meter(recognised(self._problem(x, y)))
        found = self._meter(x, y)
        return found if found and 1 / _EXTREME < found.norms.max() < _EXTREME else None

    def _norms(self, measure: Callable[..., Tensor], x: Tensor, y: Tensor) -> Tensor:
        if self._is_finite():
            with suppress(NotFiniteError):
                norms = measure(self._model, x, y, self._loss)
                return norms.double().nan_to_num(math.inf, math.inf)
        return torch.tensor([math.inf])

    def _check_step(self, *_: object) -> None:
        if self._awaiting_step != 1:
            self._note(departures.UNPAIRED)
        elif self._expected is not None and self._expected.was_not_used():
            self._note(departures.OTHER_GRADIENT)
        self._awaiting_step, self._expected = 0, None


def _outline(model: nn.Module, optimizer: Optimizer, x: Tensor, y: Tensor) -> list[object]:
    """Return a value that changes with a layer, a hook, a setting or the kind of batch."""
    outline: list[object] = [(t.shape[1:], t.dtype, t.device) for t in (x, y)]
    outline.append(is_altered(model))  # which sees global hooks
    outline += [id(weight) for group in optimizer.param_groups for weight in group["params"]]
    for module in model.modules():
        for value in vars(module).values():
            if type(value) in _TABLES:
                outline += map(id, value.values()) if value else ()
            elif type(value) is not Tensor:  # which may be a kept activation
                outline.append(value if type(value) in _PLAIN else id(value))
        weights = (weight for weight in module._parameters.values() if weight is not None)
        outline += [(w.requires_grad, w.dtype, w.device, w.shape) for w in weights]
    return outline
