"""Each example's gradient norm, Hessian norm and loss. No function here changes the model."""

import numpy as np
import torch
from torch import Tensor, nn

from genbounds.core.hessian import shallow_frobenius_norms
from genbounds.core.losses import LossLike
from genbounds.core.weight_norms import largest_singular_value
from genbounds.engines import example_norms, perceptron_norms
from genbounds.inputs.data.intake import Values, as_tensor
from genbounds.inputs.models.checks import check_problem
from genbounds.inputs.models.copies import isolated_state, outputs_and_targets
from genbounds.inputs.models.recognise import recognised
from genbounds.support.checks import require_finite
from genbounds.support.devices import Device, resolve_device, usable_tensor


@isolated_state()
def gradient_norms(
    model: nn.Module,
    x: Values,
    y: Values,
    loss: LossLike = "cross_entropy",
    *,
    device: Device = None,
) -> Tensor:
    """Return each example's gradient norm over all trainable parameters, of shape (n,).

    >>> line = nn.Sequential(nn.Linear(2, 1, bias=False))
    >>> gradient_norms(line, torch.tensor([[3.0, 4.0]]), torch.zeros(1), lambda out, y: out)
    tensor([5.])
    """
    problem = recognised(check_problem(model, x, y, loss, device, widen=True, copies={}))
    return example_norms(problem, order=1)


@isolated_state()
def hessian_norms(
    model: nn.Module,
    x: Values,
    y: Values,
    loss: LossLike = "cross_entropy",
    *,
    device: Device = None,
) -> Tensor:
    """Return the largest |eigenvalue| of each example's Hessian, of shape (n,).

    The work is done in float64. On a kink, a gate whose pre-activation is 0 counts as closed.

    >>> line = nn.Sequential(nn.Linear(2, 1, bias=False))
    >>> hessian_norms(line, torch.tensor([[3.0, 4.0]]), torch.zeros(1), "squared")
    tensor([50.])
    """
    problem = recognised(check_problem(model, x, y, loss, device, widen=True, copies={}))
    return example_norms(problem, order=2)


def hessian_frobenius_norms(
    model: nn.Module, x: Tensor, y: Tensor, loss: LossLike = "cross_entropy"
) -> Tensor:
    """Return the Frobenius norm of each example's Hessian, for one hidden layer, on the CPU."""
    problem = check_problem(model, x, y, loss, "cpu")
    if problem.layers is None or len(problem.layers) != 2:
        raise ValueError("the Hessian's Frobenius norm needs a perceptron with one hidden layer")
    return perceptron_norms(problem, order=2, of_hessians=shallow_frobenius_norms)


@isolated_state()
@torch.no_grad()
def losses(
    model: nn.Module, x: Tensor, y: Tensor, loss: LossLike = "cross_entropy", device: Device = None
) -> Tensor:
    """Return each example's loss, of shape (n,)."""
    problem = check_problem(model, x, y, loss, device, widen=True, copies={})
    return problem.join(problem.loss(*batch) for batch in outputs_and_targets(problem))


def accuracy(model: nn.Module, x: Tensor, y: Tensor, device: Device = None) -> float:
    """Return the share classified correctly. A single output is read by its sign."""

    def correct(outputs: Tensor, labels: Tensor) -> Tensor:
        if outputs.shape[1] == 1:
            return (outputs[:, 0] > 0) == (labels > 0)
        return outputs.argmax(1) == labels

    return float(losses(model, x, y, correct, device).double().mean())


def spectral_norm(matrix: Values, *, device: Device = None) -> float:
    """Return the largest singular value, exactly: power iteration would fall short of it.

    >>> spectral_norm(torch.tensor([[3.0, 0.0], [0.0, -4.0]]))
    4.0
    """
    exact = np.array(matrix) if isinstance(matrix, list | tuple) else matrix
    matrix = usable_tensor(as_tensor(exact, "matrix")).double()
    if matrix.dim() != 2:
        raise ValueError(f"spectral_norm needs a matrix, not shape {tuple(matrix.shape)}")
    require_finite("matrix", matrix)
    return largest_singular_value(matrix.to(resolve_device(device, matrix.device)))
