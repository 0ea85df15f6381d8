"""The Hessian of one example's loss in a ReLU perceptron's weights, in few dimensions.

Any depth. A change dW of a layer whose input a has length r (bias included) matters in two
ways: through beta = dW a / r, which moves the layer's output, and through gamma, the part of
delta'dW / |delta| that is orthogonal to a. Every other direction lies in the Hessian's null space.
That leaves about two widths for each layer, and Lanczos does the rest.

One hidden layer. Let a be the open units' activations, M their outgoing weights (C rows), g and
H the loss's gradient and Hessian in the output, and s and r the lengths of the two layers' inputs.
A unit change of the first layer moves the pre-activations by at most s: write that move as
s * alpha. With the second layer's beta and gamma, the Hessian's quadratic form is

    (s M alpha + r beta)' H (s M alpha + r beta) + 2 s (g.beta)(a.alpha) / r + 2 s |g| gamma.S alpha

where S is the identity, except that it shrinks the direction of a by 1/r (by 0 with no bias).
Outside span(a, rows of M), only the last term is left, and its eigenvalues are +-s|g|. So the norm
comes from a matrix of size 3C + 2.

Neither reduction reads the first layer's weights, and each example may meet a network of its own.
So a run of SGD can keep what they need at every step, and solve later.
"""

import math

import torch
from torch import Tensor

from genbounds.core.lanczos import largest_magnitude
from genbounds.core.perceptron import Passes

_MOST_OUTPUTS = 20  # the dense problem costs their cube, so beyond this Lanczos takes over


def reduced_hessian_norms(passes: Passes) -> Tensor:
    """Return each example's largest |eigenvalue|, or infinity. The passes must be in float64."""
    if len(passes.inputs) == 2 and passes.outputs.shape[1] <= _MOST_OUTPUTS:
        return _largest_eigenvalue(_shallow_form(passes, *passes.lengths))
    return lanczos_hessian_norms(passes)


def shallow_frobenius_norms(passes: Passes) -> Tensor:
    """Return the Frobenius norm of each example's Hessian, for one hidden layer."""
    squares = _shallow_form(passes, *passes.lengths).square()
    moving, open_units = 2 * passes.outputs.shape[1] + 1, (passes.inputs[1] > 0).sum(1)
    # gamma meets alpha once along a, and once in each other direction of the open units.
    couplings = squares[:, moving, 0] + (open_units - 1) * squares[:, moving + 1, 1]
    return (squares[:, :moving, :moving].sum((1, 2)) + 2 * couplings).sqrt()


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1, keepdim=True)


def _inverse(length: Tensor) -> Tensor:
    return torch.where(length > 0, 1 / length, 0)


def _triangle(rows: Tensor) -> Tensor:
    """Return the coordinates of (n, k, width) rows along k orthonormal directions, as (n, k, k).

    That is a QR decomposition, but on CUDA torch's takes long matrices one at a time. The loop is
    modified Gram-Schmidt, whose coordinates stay accurate where the rows are dependent.
    """
    count = rows.shape[1]
    if rows.is_cpu and count <= rows.shape[2]:
        upper: Tensor = torch.linalg.qr(rows.mT, mode="r").R
        return upper.mT
    triangle = rows.new_zeros(len(rows), count, count)
    for k in range(count):
        direction = rows[:, :1] * _inverse(_dot(rows[:, :1], rows[:, :1]).sqrt())
        overlaps = rows @ direction.mT
        triangle[:, k:, k : k + 1] = overlaps
        rows = torch.addcmul(rows[:, 1:], overlaps[:, 1:], direction, value=-1)
    return triangle


def _shallow_form(passes: Passes, s: Tensor, r: Tensor) -> Tensor:
    """Return the quadratic form for one hidden layer, always in 3C + 2 dimensions."""
    hidden, slope = passes.inputs[1], passes.deltas[1]
    gates = hidden[:, None] > 0
    triangle = _triangle(torch.cat([hidden[:, None], passes.upper_weights[0].mT * gates], dim=1))
    span, moving = triangle.shape[1], triangle.shape[1] + slope.shape[1]

    # With two open units or more, the norm is at least s|g|. So a direction that is left out, or
    # that stands for no unit, changes nothing: its eigenvalues are +-s|g|.
    coupling, open_units = s * _dot(slope, slope).sqrt(), gates.sum(2)
    along = coupling * (open_units > 0) * _inverse(r) * float(passes.biases[1])
    couplings = torch.cat([along, (coupling * (open_units > 1)).expand(-1, span - 1)], dim=1)

    jacobian = torch.cat([s[:, None] * triangle[:, 1:], torch.diag_embed(r.expand_as(slope))], 2)
    half = slope.new_zeros(len(slope), moving + span, moving + span)
    curved = passes.loss.hessian_times(passes.outputs, passes.y)(jacobian.permute(2, 0, 1))
    half[:, :moving, :moving] = curved.transpose(0, 1) @ jacobian / 2
    half[:, moving:, :span] = torch.diag_embed(couplings)
    half[:, span:moving, 0].add_(s * slope * triangle[:, 0, :1] * _inverse(r))
    return half + half.mT


def _largest_eigenvalue(forms: Tensor) -> Tensor:
    # One matrix that is not finite would make the solver fail for the whole batch.
    scale = forms.abs().amax((1, 2), keepdim=True)
    spectra = torch.linalg.eigvalsh((forms / scale).nan_to_num(0.0, 0.0, 0.0))
    norms: Tensor = spectra.abs().amax(1) * scale.flatten()
    return norms.nan_to_num(math.inf, math.inf)


def lanczos_hessian_norms(passes: Passes) -> Tensor:
    """Return the norms at any depth, from the Hessian's action on the betas and the gammas."""
    inputs, deltas, biases, upper_weights, loss, outputs, y = passes
    lengths, curvature_times = passes.lengths, loss.hessian_times(outputs, y)
    depth, widths = len(inputs), [delta.shape[1] for delta in deltas]
    sizes = widths + widths[:-1]
    units = [values * _inverse(length) for values, length in zip(inputs, lengths, strict=True)]
    shrinks = [1 / (1 + _inverse(r) * float(bias)) for r, bias in zip(lengths, biases, strict=True)]
    delta_norms = [_dot(delta, delta).sqrt() for delta in deltas]

    def couple(k: int, vector: Tensor) -> Tensor:
        # |delta| S v, where S^2 = I - a a' / r^2 is what survives projecting off the input.
        return delta_norms[k] * (vector - units[k] * (_dot(units[k], vector) * shrinks[k]))

    def times(vector: Tensor, matrices: Tensor) -> Tensor:
        return (vector[:, None] @ matrices)[:, 0]

    def multiply(vectors: Tensor) -> Tensor:
        parts = vectors.split(sizes, dim=1)
        betas, gammas = parts[:depth], parts[depth:]
        # Forwards: how far the change moves each layer's input, and then the output.
        moved, moved_inputs = lengths[0] * betas[0], []
        for k in range(1, depth):
            moved_inputs.append(moved * (inputs[k] > 0))
            moved = times(moved_inputs[-1], upper_weights[k - 1]) + lengths[k] * betas[k]

        # Backwards: how far that moves each layer's delta, and so its gradient.
        pull, beta_images, gamma_images = curvature_times(moved), [], []
        for k in range(depth - 1, 0, -1):
            beta_images.append(lengths[k] * pull + deltas[k] * _dot(units[k], moved_inputs[k - 1]))
            gamma_images.append(couple(k, moved_inputs[k - 1]))
            through_weights = units[k] * _dot(deltas[k], betas[k]) + couple(k, gammas[k - 1])
            pull = (times(pull, upper_weights[k - 1].mT) + through_weights) * (inputs[k] > 0)
        return torch.cat([lengths[0] * pull, *beta_images[::-1], *gamma_images[::-1]], dim=1)

    return largest_magnitude(multiply, batch=len(y), size=sum(sizes), device=outputs.device)
