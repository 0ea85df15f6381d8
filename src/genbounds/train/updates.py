"""One step of SGD, Adam or AdamW, out of place, so that autograd can follow it.

Each has the operations of torch's own step, in their order, and so gives the same bits.
"""

from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer

Options = dict[str, Any]
State = dict[Any, Tensor]  # a network's tensors by name, and their moments by (name, torch's name)


def _sgd(state: State, name: str, gradient: Tensor, options: Options) -> None:
    momentum, decay = options["momentum"], options["weight_decay"]
    if decay:
        gradient = gradient.add(state[name], alpha=decay)
    if momentum:
        velocity = gradient
        if (earlier := state.get((name, "momentum_buffer"))) is not None:
            velocity = (momentum * earlier).add(gradient, alpha=1 - options["dampening"])
        state[name, "momentum_buffer"] = velocity
        gradient = gradient.add(velocity, alpha=momentum) if options["nesterov"] else velocity
    state[name] = state[name].add(gradient, alpha=-options["lr"])


def _adam(state: State, name: str, gradient: Tensor, options: Options) -> None:
    rate, (beta1, beta2), decay = options["lr"], options["betas"], options["weight_decay"]
    if decay and options["decoupled_weight_decay"]:
        state[name] = state[name] * (1 - rate * decay)
    elif decay:
        gradient = gradient.add(state[name], alpha=decay)
    zero, count = gradient.new_zeros(()), float(state.get((name, "step"), 0)) + 1
    mean = state.get((name, "exp_avg"), zero).lerp(gradient, 1 - beta1)
    square = state.get((name, "exp_avg_sq"), zero) * beta2
    square = square.addcmul(gradient, gradient, value=1 - beta2)
    state[name, "exp_avg"], state[name, "exp_avg_sq"] = mean, square
    state[name, "step"] = torch.tensor(count)
    # Where every gradient so far was 0 the root has no derivative, but the step, a mean of 0 over
    # the divisor, has one, to which the root adds nothing.
    root = (square + torch.finfo(square.dtype).tiny).sqrt()
    divisor = root / (1 - beta2**count) ** 0.5 + options["eps"]
    state[name] = state[name].addcdiv(mean, divisor, value=-rate / (1 - beta1**count))


RULES = {torch.optim.SGD: _sgd, torch.optim.Adam: _adam, torch.optim.AdamW: _adam}


def require_rule(stepper: Optimizer) -> None:
    name = f"{type(stepper).__module__}.{type(stepper).__name__}"
    if type(stepper) not in RULES:
        raise ValueError(f"influence follows torch's SGD, Adam and AdamW, and not {name}")
    for option in ("amsgrad", "maximize", "differentiable"):
        if any(group.get(option) for group in stepper.param_groups):
            raise ValueError(f"influence does not follow {type(stepper).__name__} with {option}")
