"""Follow a slowly changing matrix's top singular triplet, with a bound on the error.

A residual alone cannot tell that a direction outside the tracked block has overtaken it. So the
track also keeps `outside`, a bound on |(I - U U')W| for its orthonormal block U. That bound is
exact after a decomposition, grows by at most |dW| when W changes, and does not grow under a sweep
of subspace iteration. Once it is too weak to vouch for the answer, the matrix is decomposed again.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

BLOCK = 32
TRACK_FORMAT = 1  # tracks are saved in optimisers' states; one of another format is rebuilt
VALUE_TOLERANCE = 5e-5  # relative
_MOST_SWEEPS = 3


class Triplet(NamedTuple):
    """sigma_1 with its two vectors. `error` bounds |u v' - exact|, in the Frobenius norm."""

    value: float
    left: Tensor
    right: Tensor
    error: float


def top_triplet(matrix: Tensor, track: dict[str, Any], tolerance: float) -> Triplet:
    """Return the top triplet of a matrix that is not zero, with an error of at most `tolerance`.

    `track` starts empty, and is updated in place. Where even float64 cannot separate the top two
    values, the tie is broken arbitrarily, and the error says so.

    >>> top_triplet(torch.tensor([[3.0, 0.0], [0.0, -4.0]]), {}, 1e-3).value
    4.0
    """
    if len(matrix) > matrix.shape[1]:
        value, left, right, error = top_triplet(matrix.T, track, tolerance)
        return Triplet(value, right, left, error)
    if track.get("format") == TRACK_FORMAT:
        # Tensors are replaced and never overwritten, since a saved state may share them.
        change = (matrix - track["matrix"].to(matrix.device)).flatten()
        drift, previous = change.dot(change).sqrt(), math.inf
        track["matrix"] = change.view(matrix.shape).copy_(matrix)
        for sweep in range(_MOST_SWEEPS):
            found, value_error = _sweep(matrix, track, drift * (sweep == 0))
            if value_error <= VALUE_TOLERANCE and found.error <= tolerance:
                return found
            shortfall = max(value_error / VALUE_TOLERANCE, found.error / max(tolerance, 1e-30))
            if shortfall > min(previous / 1.5, 8):  # more sweeps would not get there
                break
            previous = shortfall
    found = _decompose(matrix, track, matrix.dtype)
    if found.error > tolerance and matrix.dtype != torch.float64:
        return _decompose(matrix, track, torch.float64)
    return found


def _decompose(matrix: Tensor, track: dict[str, Any], dtype: torch.dtype) -> Triplet:
    work = matrix.to(dtype)
    small = len(matrix) <= 2 * BLOCK  # so cheaper to decompose every time, and on the host
    values, vectors = torch.linalg.eigh((work @ work.T).to("cpu" if small else work.device))
    left = vectors[:, -1].to(work.device, non_blocking=True)
    *lower, top = values[-BLOCK - 1 :].tolist()
    rounding = _rounding(dtype) * top
    if not small:
        track["format"], track["matrix"] = TRACK_FORMAT, matrix.clone()
        track["block"] = vectors[:, -BLOCK:].to(matrix.dtype).contiguous()
        track["outside"] = math.sqrt(max(0.0, lower[0]) + rounding)
    error = _outer_error(rounding, (top - lower[-1] if lower else math.inf) - rounding)
    right = _unit(left @ work)
    return Triplet(math.sqrt(top), left.to(matrix.dtype), right.to(matrix.dtype), error)


def _unit(vector: Tensor) -> Tensor:
    unit: Tensor = vector / vector.norm()
    return unit


def _rounding(dtype: torch.dtype) -> float:
    """An allowance for rounding in W W', relative to its norm."""
    return 16 * torch.finfo(dtype).eps


def _outer_error(residual: float, gap: float) -> float:
    # Davis and Kahan bound the angle of u, and v's is no larger. No two unit u v' differ by over 2.
    return min(2.0, 2 * residual / gap) if gap > 0 else 2.0


def _sweep(matrix: Tensor, track: dict[str, Any], drift: Tensor) -> tuple[Triplet, float]:
    """Return the block's best triplet and a bound on its value's relative error; then iterate.

    `drift` is how far the matrix has moved since the last sweep.
    """
    block = track["block"].to(matrix.device)  # a loaded state is on its parameter's device
    rows = block.T @ matrix
    image = matrix @ rows.T
    track["block"] = torch.linalg.qr(image)[0].contiguous()

    # In the basis (U, rest), W W' is at most [[inside, R'], [R, outside^2 I]], for the residual R.
    inside = block.double().T @ image.double()
    residual = image.double() - block.double() @ inside
    coupling = torch.linalg.qr(residual, mode="r")[1]
    # The rest is small, so it goes to the host in one piece, and a GPU is waited for once.
    sent = torch.cat([inside, coupling, drift.double().expand(1, BLOCK)]).cpu()
    inside, coupling = sent[:BLOCK], sent[BLOCK:-1]
    track["outside"] += float(sent[-1, 0])
    ceiling = torch.block_diag(inside, track["outside"] ** 2 * torch.eye(BLOCK).to(inside))
    ceiling[BLOCK:, :BLOCK] = coupling
    second, first = torch.linalg.eigvalsh(ceiling)[-2:].tolist()
    values, vectors = torch.linalg.eigh(inside)
    top, mixture = float(values[-1]), vectors[:, -1]

    weights = mixture.to(block.dtype).to(block.device, non_blocking=True)
    left, right = block @ weights, _unit(weights @ rows)
    value, rounding = math.sqrt(max(top, 0.0)), _rounding(matrix.dtype) * first
    if top <= track["outside"] ** 2:
        return Triplet(value, left, right, math.inf), math.inf
    error = _outer_error(float((coupling @ mixture).norm()) + rounding, top - second - rounding)
    return Triplet(value, left, right, error), math.sqrt(first / top) - 1
