"""Train, and then run the recursion backwards: the derivative in every example's weight at once.

The way back needs each step's graph, last step first. So training keeps its state only at the
start of each *stretch* of steps, and the sweep takes one stretch again at a time. With stretches
of about the square root of the steps, both the states and the graphs are of that order.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor
from torch.func import functional_call
from torch.optim.optimizer import Optimizer

from genbounds.support.progress import Advance
from genbounds.train.minibatch import Training, require_finite_losses
from genbounds.train.twice import Differentiable, Statistic
from genbounds.train.updates import RULES, Options, State

_REPEATS_WITHIN = 1e-3  # of the way that a stretch goes; a GPU's sums come in no fixed order


class Sweep:
    """Call `train`, and then hand `back` some adjoints.

    An *adjoint* holds the derivatives of one final number in the run's state.
    """

    def __init__(self, run: Training, advance: Advance) -> None:
        self.run, self.advance = run, advance
        groups = run.stepper.param_groups
        self.groups = {weight: k for k, group in enumerate(groups) for weight in group["params"]}
        parameters = run.network.named_parameters()
        self.weights: State = {n: w for n, w in parameters if w.requires_grad and w in self.groups}
        self.followed = dict(self.weights)  # these, and batch normalisation's running statistics
        self.buffers = {buffer: name for name, buffer in run.network.named_buffers()}
        self.options: list[list[Options]] = []  # each step's groups, which a scheduler may change
        self.states: dict[int, State] = {}

    def train(self) -> None:
        run, length = self.run, math.isqrt(self.run.steps)
        run.stepper.register_step_pre_hook(self._note_options)
        for step in range(run.steps):
            if step % length == 0:
                self._keep(step)
            with run.seeded(step):
                _, gradients, statistics = self._differentiate(step, self.weights)
                run.network.zero_grad()
                for name, gradient in gradients.items():
                    self.weights[name].grad = gradient.detach().clone()
                run.stepper.step()
            self.followed |= {self.buffers[each.running]: each.running for each in statistics}
        self._keep(run.steps)
        start, end = self.states[0], self.states[run.steps]
        for name in self._tensors().keys() - self.followed.keys():
            if end[name].is_floating_point() and not end[name].equal(start[name]):
                raise ValueError(
                    f"training changes {name}, which influence cannot follow; it follows the "
                    "optimiser's steps, and the running statistics of batch normalisation"
                )

    def back(self, adjoints: list[State]) -> Tensor:
        """Carry the adjoints to the start. Return each one's derivative in each example's share."""
        shape = len(adjoints), len(self.run.problem.x)
        found = torch.zeros(shape, dtype=torch.float64, device=self.run.problem.device)
        for start, stop in reversed(list(pairwise(self.states))):
            self._pull(adjoints, found, range(start, stop))
        self._restore(self.run.steps)
        return found

    def _pull(self, adjoints: list[State], found: Tensor, stretch: range) -> None:
        """Take the stretch again as one graph, and send each adjoint back through it."""
        state = self._restore(stretch.start)
        moments = [key for key in state if isinstance(key, tuple) and key[1] != "step"]
        leaves = {key: state[key].requires_grad_() for key in (*self.followed, *moments)}
        shares = [self._take_again(step, state) for step in stretch]
        self._require_repeated(stretch, state)
        rows = torch.cat([self.run.rows(step) for step in stretch]).to(found.device)
        for adjoint, by_example in zip(adjoints, found, strict=True):
            ends, starts = [state[key] for key in adjoint], [*leaves.values(), *shares]
            parts = torch.autograd.grad(
                ends, starts, [*adjoint.values()], retain_graph=True, materialize_grads=True
            )
            adjoint.clear()
            adjoint.update(zip(leaves, parts, strict=False))
            by_example.index_add_(0, rows, torch.cat(parts[len(leaves) :]).double())
            self.advance(len(stretch))

    def _differentiate(self, step: int, weights: State) -> tuple[Tensor, State, list[Statistic]]:
        """Give each loss a share of 1. Return the shares, the gradients and the statistics."""
        x, y = self.run.examples(step)
        with Differentiable() as mode:
            outputs = functional_call(self.run.network, weights, x)
        losses = self.run.problem.loss(outputs, y)
        require_finite_losses(losses, step)
        shares = torch.ones_like(losses, requires_grad=True)
        found = torch.autograd.grad(
            (shares * losses).mean(), list(weights.values()), create_graph=True, allow_unused=True
        )
        gradients = {name: g for name, g in zip(weights, found, strict=True) if g is not None}
        self.advance(1)
        return shares, gradients, mode.statistics

    def _take_again(self, step: int, state: State) -> Tensor:
        """Move the state on by a step, and return the shares of the step's examples."""
        # Copies, so that a layer which changes its own weights makes the stretch end elsewhere.
        weights = {name: state[name].clone() for name in self.weights}
        with self.run.seeded(step):
            shares, gradients, statistics = self._differentiate(step, weights)
        for name, gradient in gradients.items():
            options = self.options[step][self.groups[self.weights[name]]]
            RULES[type(self.run.stepper)](state, name, gradient, options)
        for running, batch, share in statistics:
            name = self.buffers[running]
            state[name] = (1 - share) * state[name] + share * batch
        return shares

    def _note_options(self, stepper: Optimizer, *_: object) -> None:
        for group in stepper.param_groups:  # torch's other ways of stepping round differently
            group.update(lr=float(group["lr"]), foreach=False, fused=False, capturable=False)
        self.options.append([dict(group) for group in stepper.param_groups])

    def _tensors(self) -> State:
        return dict([*self.run.network.named_parameters(), *self.run.network.named_buffers()])

    def _keep(self, step: int) -> None:
        state, moments = self._tensors(), self.run.stepper.state
        for name, weight in self.weights.items():
            state |= {(name, key): value for key, value in moments.get(weight, {}).items()}
        self.states[step] = {key: tensor.detach().clone() for key, tensor in state.items()}

    def _restore(self, step: int) -> State:
        for name, tensor in self._tensors().items():
            tensor.detach().copy_(self.states[step][name])
        return {key: tensor.detach() for key, tensor in self.states[step].items()}

    def _require_repeated(self, stretch: range, reached: State) -> None:
        def distance(state: State) -> float:
            end = self.states[stretch.stop]
            return math.hypot(*(torch.dist(state[n].detach(), end[n]) for n in self.weights))

        if not distance(reached) <= _REPEATS_WITHIN * distance(self.states[stretch.start]):
            raise ValueError(
                f"steps {stretch.start} to {stretch.stop} end elsewhere when they are taken again, "
                "so influence cannot follow them; look for a hook that changes the gradients or "
                "the weights, as clipping does, or for a counter or a generator of the model's or "
                "the loss's own"
            )
