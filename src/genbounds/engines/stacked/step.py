"""Single-example SGD on a stack of perceptrons, stepped together in ordinary torch.

A step reads its examples at a counter on the device, and writes what it computed to a tape at the
same counter. It never consults the host, so it can be a CUDA graph. The norms come from the tape
afterwards, for a whole chunk of steps at once.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from genbounds.core.hessian import reduced_hessian_norms
from genbounds.core.losses import Loss
from genbounds.core.perceptron import Layer, Passes
from genbounds.engines.stacked.minibatch import forward_stack

TAPE_BYTES = 2**28
_MOST_STEPS = 2048  # between chunks, Ctrl-C and divergence are noticed
_HESSIANS_AT_ONCE = 1024
_FEWEST_STEPS = 64  # a capture synchronises and empties the allocator's cache, so it must be used


class Lockstep:
    """The float64 weights of a stack, laid out by `stack_layers`, and the tape of one chunk.

    `steps` is the number to come, in chunks of at most `capacity`. With `leaders`, run k is
    compared with run leaders[k] at every step.
    """

    def __init__(
        self, layers: list[Layer], loss: Loss, steps: int, *, hessians: bool, leaders: Tensor | None
    ) -> None:
        self.layers, self._loss, self._leaders = layers, loss, leaders
        first = layers[0].weight
        inputs, outputs = ([layer.weight.shape[axis] for layer in layers] for axis in (1, 2))
        self._kept = [layer.weight for layer in layers[1:]] if hessians else []
        self._widths = {
            "inputs": inputs,
            "deltas": outputs,
            "outputs": outputs[-1:],
            "compared": [] if leaders is None else inputs[1:],
            "weights": [weight[0].numel() for weight in self._kept],
        }
        runs, width = len(first), sum(map(sum, self._widths.values()))
        self.capacity = max(1, min(steps, _MOST_STEPS, TAPE_BYTES // (8 * runs * width)))

        self._tape = first.new_zeros(self.capacity, runs, width)
        self._distances = first.new_zeros(self.capacity, runs)
        self._counter = first.new_zeros(1, dtype=torch.long)
        self._script: list[Tensor] = []
        self._graph_pays = graph_pays(first.device, steps)
        self._replay: Callable[[], None] | None = None

    def advance(self, x: Tensor, y: Tensor, step_sizes: Tensor, sources: Tensor) -> Tensor:
        """Take a chunk of steps. Every argument and the result begin with (steps, runs).

        At step t, run k takes the gradient that run sources[t, k] found. A twin takes its leader's
        until they part, so that rounding cannot part them sooner. The result has the columns
        `core.sgd.PAIRED`, of which all but the first are 0 without leaders.
        """
        given = (x, y, step_sizes, sources)
        if not self._script:
            self._script = [part.new_zeros(self.capacity, *part.shape[1:]) for part in given]
        for buffer, part in zip(self._script, given, strict=True):
            buffer[: len(x)] = part
        self._counter.zero_()

        for _ in range(len(x)):
            if self._replay is not None:
                self._replay()
            elif self._graph_pays:
                self._replay = step_and_capture(self._step, self._tape.device)
            else:
                self._step()
        return self._measure(self._read(self._tape[: len(x)]))

    def hessian_norms(self, due: Tensor) -> Tensor:
        """Return the last chunk's norms at the places `due`, each given as step * runs + run."""
        biases, norms = [layer.bias is not None for layer in self.layers], []
        for places in due.split(_HESSIANS_AT_ONCE):
            taped = self._read(self._tape.flatten(0, 1).index_select(0, places))
            targets = self._script[1].flatten(0, 1).index_select(0, places)
            pairs = zip(taped["weights"], self.layers[1:], strict=True)
            upper = [flat.unflatten(1, layer.weight.shape[1:]) for flat, layer in pairs]
            ends = self._loss, taped["outputs"][0], targets
            passes = Passes(taped["inputs"], taped["deltas"], biases, upper, *ends)
            norms.append(reduced_hessian_norms(passes))
        return torch.cat(norms)

    def _step(self) -> None:
        x, y, step_sizes, sources = (b.index_select(0, self._counter)[0] for b in self._script)
        # Gates are compared on the leader's example, which a twin does not always train on.
        leaders = self._leaders
        seen = x[:, None] if leaders is None else torch.stack([x, x.index_select(0, leaders)], 1)
        values = forward_stack(self.layers, seen)
        *inputs, outputs = (value[:, 0] for value in values)
        deltas = [self._loss.gradients(outputs, y)]
        for layer, activation in zip(self.layers[:0:-1], inputs[:0:-1], strict=True):
            deltas.insert(0, (layer.weight @ deltas[0][:, :, None])[:, :, 0] * (activation > 0))

        compared = [] if leaders is None else [value[:, 1] for value in values[1:-1]]
        kept = [weight.flatten(1) for weight in self._kept]
        record = torch.cat([*inputs, *deltas, outputs, *compared, *kept], dim=1)
        record = record.index_select(0, sources)
        self._tape.index_copy_(0, self._counter, record[None])

        taped = self._read(record)
        for layer, values_in, delta in zip(
            self.layers, taped["inputs"], taped["deltas"], strict=True
        ):
            descent = (step_sizes[:, None] * delta)[:, None]
            layer.weight.addcmul_(values_in[:, :, None], descent, value=-1)
            if layer.bias is not None:
                layer.bias.sub_(descent)
        if leaders is not None:
            tensors = [tensor for layer in self.layers for tensor in layer if tensor is not None]
            gaps = [w.index_select(0, leaders).sub_(w).flatten(1).norm(dim=1) for w in tensors]
            self._distances.index_copy_(0, self._counter, torch.stack(gaps).norm(dim=0)[None])
        self._counter.add_(1)

    def _read(self, tape: Tensor) -> dict[str, list[Tensor]]:
        """Return views of the tape's columns by name, with one view for each layer."""
        parts = iter(tape.split([w for widths in self._widths.values() for w in widths], dim=-1))
        return {name: [next(parts) for _ in widths] for name, widths in self._widths.items()}

    def _measure(self, taped: dict[str, list[Tensor]]) -> Tensor:
        distances, leaders = self._distances[: len(taped["outputs"][0])], self._leaders
        norms_sq, gaps_sq, differing = distances.new_zeros(3, *distances.shape).unbind()
        for layer, inputs, delta in zip(self.layers, taped["inputs"], taped["deltas"], strict=True):
            length_sq = _dot(inputs, inputs) + (0 if layer.bias is None else 1)
            norms_sq += _dot(delta, delta) * length_sq
            if leaders is not None:
                # As in `gradient_gap`, so that nothing cancels when the gradients are close.
                led = delta.index_select(1, leaders)
                input_gap, delta_gap = inputs - inputs.index_select(1, leaders), delta - led
                gaps_sq += _dot(delta_gap, delta_gap) * length_sq
                gaps_sq += _dot(led, led) * _dot(input_gap, input_gap)
                gaps_sq += 2 * _dot(delta_gap, led) * _dot(inputs, input_gap)
        if leaders is not None:
            for hidden in taped["compared"]:
                differing += ((hidden > 0) != (hidden.index_select(1, leaders) > 0)).sum(2)
        return torch.stack([norms_sq.sqrt(), gaps_sq.clamp(min=0).sqrt(), differing, distances], 2)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1)


def graph_pays(device: torch.device, steps: int) -> bool:
    # The deterministic forms of scatter and index_copy are not known to be safe to capture.
    allowed = device.type == "cuda" and not torch.are_deterministic_algorithms_enabled()
    return allowed and steps >= _FEWEST_STEPS


def step_and_capture(step: Callable[[], None], device: torch.device) -> Callable[[], None]:
    """Take the step once, and return a function that takes it again.

    `step` must change its state in place, and never read a value on the host.
    """
    with torch.cuda.device(device):
        stream, graph = _side_stream(device), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            step()  # cuBLAS sets itself up on first use, which it cannot do in a capture
        torch.cuda.current_stream().wait_stream(stream)
        # Thread-local, or a DataLoader's pinning thread could abort the capture.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            step()  # recorded, not run
    return graph.replay


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    # cuBLAS keeps a workspace for every stream that it meets.
    return torch.cuda.Stream(device)
