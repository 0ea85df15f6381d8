# ---
# jupyter:
#   jupytext:
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Stability that predicts
#
# How much does one example move SGD? The stability paper {cite:p}`pandey2024` asks this because
# [the answer, on average, is the gap](10_slack.ipynb). Its [recursion](02_sgd_recursion.ipynb)
# takes a norm at every step, and so its bound explodes once a network learns. What is left if we
# keep the recursion, and take no norms?
#
# A linear recursion is left, and one backward pass through training solves it for every example at
# once. A few more passes estimate the gap from the training set alone: not as a bound, and not once
# the network memorises its examples, though the same passes usually show when it does.

# %% tags=["parameters"]
dataset: str = "mnist-5k"  # a data set's name, or the path of a file or folder of examples
m: int = 1000  # training examples, or all if there are fewer; in [10, inf)
hidden_layers: int = 1  # of the perceptron; in [1, 32]
width: int = 24  # units in each hidden layer; in [1, 8192]
activation: str = "relu"  # of those units; one of relu, gelu, tanh
optimizer: str = "sgd"  # from torch.optim; one of sgd, momentum, adam, adamw
step_size: float = 0.2  # of SGD, of which momentum takes a tenth; in (0, 10]
adam_step: float = 0.002  # of Adam and AdamW; in (0, 1]
batch_size: int = 100  # examples in a step; in [1, inf)
epochs: int = 6  # passes over the sample; in [1, 10000]
probes: int = 8  # backward sweeps for the gap; in [2, 1000]
twins: int = 16  # true twins to compare with; in [3, 1000]
seed: int = 0  # for the sample, the start, the order and the probes; in [0, 1e15]
device: str = "cpu"  # cpu, cuda, cuda:N or auto
# main: rank_correlation, first_order, measured_gap, leverage, test_accuracy
# curves: live_twins
# seconds: 15 + hidden_layers * epochs * m / batch_size * (1 + width / 24) * (probes + twins) / 600
# bytes: 4e8 + 3e4 * m + 6400 * width * (m / batch_size + 4 * probes)

# %% tags=["hide-cell"]
from dataclasses import replace

from scipy.stats import spearmanr

from genbounds.book import (
    Curve,
    Frame,
    Panel,
    Slider,
    accept_parameters,
    chart,
    count,
    data_title,
    explore,
    figure,
    log_number,
    named,
    number,
    percent,
    rerun,
    say,
    table,
    tolerate,
)
from genbounds.experiments import describe, load_record
from genbounds.papers.influence.readings import by_setting, estimate_of, log_paper_bound
from genbounds.papers.influence.studies import BASE
from genbounds.train.gap import LEAST_LOSS, MOST_LEVERAGE, MOST_NOISE

accept_parameters("influence", globals())

# %%
import math
from functools import partial

import numpy as np
import torch
from torch.autograd import grad
from torch.nn.functional import cross_entropy, linear

import genbounds as gb

data, rng = gb.load_dataset(dataset), np.random.default_rng(seed)
train = data.train.sample(min(m, len(data.train)), rng, "m")
x, y, test = train.x.double(), train.y, data.test

gates = {"relu": torch.nn.ReLU, "gelu": torch.nn.GELU, "tanh": torch.nn.Tanh}
widths = [data.features, *[width] * hidden_layers, data.classes]
start = gb.mlp(widths, seed=seed, dtype=torch.float64)
for place in range(1, len(start), 2):
    start[place] = gates[activation]()

# %% [markdown]
# ## Fade one example out
#
# An example is either in the sample or not, and nothing can be differentiated in that. So give its
# loss a factor $s$, its *share*, and let $s$ slide from 1 down to 0. Ordinary training has $s = 1$,
# and the *twin* that leaves the example out has $s = 0$. The slope at $s = 1$ belongs to the
# ordinary run alone. If the path is nearly straight, that slope predicts the twin.

# %% tags=["hide-input"]
POINTS = torch.linspace(-1, 1, 9, dtype=torch.float64)
TARGETS = (2.5 * POINTS).sin() / 2 + torch.tensor([0.1, -0.1, 0, 0.1, -0.1, 0.7, 0, -0.1, 0.1])
ODD, LINE = 5, torch.linspace(-1, 1, 81, dtype=torch.float64)
FADES = torch.cat(
    [torch.linspace(0, 1, 41).double(), torch.tensor([1 - 1e-7], dtype=torch.float64)]
)
STOPS = [2, 5, 10, 20, 50, 100, 200, 400, 800]


def fade(gate):
    """Train one network for each share, and return their outputs along the line at each stop."""
    scale = {"tanh": 8.0, "ReLU": 1.5}[gate]
    slopes = scale * torch.tensor([1.0, -1.0]).repeat(12).double()
    layers = [slopes, -slopes * torch.linspace(-1.05, 1.1, 24), torch.zeros(24).double()]
    layers = [layer.repeat(len(FADES), 1, 1).requires_grad_() for layer in layers]
    shares = torch.where(torch.arange(9) == ODD, FADES[:, None], 1)

    def outputs(at):
        hidden = getattr(torch, gate.lower())(at[:, None] * layers[0] + layers[1])
        return (hidden * layers[2]).sum(2)

    kept = {}
    for step in range(1, STOPS[-1] + 1):
        value = (shares * (outputs(POINTS) - TARGETS) ** 2).mean(1).sum()
        for layer, part in zip(layers, grad(value, layers), strict=True):
            layer.detach().sub_(0.04 * part)
        if step in STOPS:
            kept[step] = outputs(LINE).detach().numpy()
    return kept


faded = {gate: fade(gate) for gate in ("tanh", "ReLU")}


def draw_fade(steps, gate):
    fits, s = faded[gate][steps], FADES[:-1].numpy()
    own = (fits[:, 10 * ODD] - TARGETS[ODD].item()) ** 2
    slope, rise = (own[-1] - own[-2]) / 1e-7, own[0] - own[-2]
    left = [
        Curve("the other examples", np.delete(POINTS, ODD), np.delete(TARGETS, ODD), "points"),
        Curve("the faded example", POINTS[[ODD]], TARGETS[[ODD]], "points", family="bound"),
        Curve("ordinary run, s = 1", LINE, fits[-2], family="measured"),
        Curve("its twin, s = 0", LINE, fits[0], family="twin"),
    ]
    right = [
        Curve("the example's loss", s, own[:-1], family="bound"),
        Curve("tangent at s = 1", s, own[-2] + slope * (1 - s), "dashed", family="estimate"),
    ]
    return Frame(
        [
            Panel("input", "output", left),
            Panel("share s of the example", "its loss after training", right, y_range=(0, None)),
        ],
        f"Leaving the example out raises its loss by {rise:.2g}. The tangent says {slope:.2g}.",
    )


explore(
    draw_fade,
    name="fade",
    steps=Slider("steps of training", STOPS, start=20),
    gate=Slider("activation", ["ReLU", "tanh"]),
    alt="""A network is fitted to nine points, with and without one of them. That point's loss rises
    almost in a straight line as its share falls from 1 to 0.""",
    caption="""Gradient descent on nine points, with 24 hidden units and squared loss. One panel has
    the fit with and without the odd example, and the other that example's loss, from 41 real runs.
    Early in
    training the tangent sees most of the rise. Choose tanh, and train on until the fit passes
    through the example: the curve goes flat at $s = 1$, and the tangent misses nearly all of
    the rise.""",
)
tolerate("fade.*", relative=1e-4, absolute=1e-7, because="the tangent is a finite difference")

# %% [markdown]
# That took one run for each share of one example. We want the slope for every example, from one
# run.
#
# ## Every slope, from one backward sweep
#
# Fix the start $w_0$, the step sizes $\alpha_t$ and the batches $B_t$, each of $b_t$ distinct
# examples. Example $z_i$ has the loss $f(w, z_i)$ and the share $s_i$, so a step of SGD is
#
# $$w_t = w_{t-1} - \frac{\alpha_t}{b_t} \sum_{i \in B_t} s_i \nabla f(w_{t-1}, z_i).$$
#
# Let there be $T$ steps. Let $F(w_T)$ be any number that we compute from the final weights, such as
# the mean loss on some test examples. The *effect* of example $i$ is $-\partial F / \partial s_i$
# at $s = (1, \dots, 1)$: to first order, the rise in $F$ if the example is left out. Write $H_t$
# for the Hessian of batch $t$'s mean loss at $w_{t-1}$.
#
# :::{admonition} The backward sweep
# :class: statement
# :label: backward-sweep
# Let $F$ be differentiable at $w_T$, and let the loss of each example in $B_t$ be twice
# continuously differentiable near $w_{t-1}$. Start from $\lambda_T = \nabla F(w_T)$, and go back by
#
# $$\lambda_{t-1} = \lambda_t - \alpha_t H_t \lambda_t.$$
#
# Then the effect of every example $i$ is
#
# $$-\frac{\partial F}{\partial s_i}
# = \sum_{t:\, i \in B_t} \frac{\alpha_t}{b_t}\, \lambda_t \cdot \nabla f(w_{t-1}, z_i).$$
# :::
#
# :::{prf:proof}
# Each step is a differentiable map near the ordinary run, so we may use the chain rule. Fix $i$,
# and let $u_t = \partial w_t / \partial s_i$, which starts at $u_0 = 0$.
#
# 1. **Forwards.** Differentiating the step at $s = 1$ gives
#
#    $$u_t = (I - \alpha_t H_t)\, u_{t-1} - p_t,$$
#
#    where the *push* $p_t$ is $(\alpha_t / b_t) \nabla f(w_{t-1}, z_i)$ if $i \in B_t$, and 0
#    otherwise.
# 2. **Pair it with $\lambda_t$.** The Hessian is symmetric, so the matrix can move to the other
#    side of the inner product, where it makes $\lambda_{t-1}$:
#
#    $$\lambda_t \cdot u_t = \lambda_{t-1} \cdot u_{t-1} - \lambda_t \cdot p_t.$$
#
# 3. **Add up.** The sum over $t$ telescopes to $\lambda_T \cdot u_T = -\sum_t \lambda_t \cdot p_t$,
#    and the left side is $\partial F / \partial s_i$.
# :::
#
# Step 1 is [chapter 2's recursion](02_sgd_recursion.ipynb) before the norms. There
# $I - \alpha_t H_t$ became $1 + \alpha_t K_S$, where $K_S$ bounds the curvature, as if every step
# stretched the difference as much as any could. Here the matrix acts on the actual difference, and
# may shrink it. The vector $\lambda_t$ is called the *adjoint*. It says how $F$ would respond to a
# nudge of the weights after step $t$, and it does not depend on $i$. That is why one sweep serves
# all the examples.
#
# The theorem is exact about the slope, and says nothing of the rest of the way to $s_i = 0$. For a
# ReLU network its assumption holds if no pre-activation that the run meets is exactly zero.
#
# ### By hand
#
# First we train for one epoch by plain SGD, and keep the weights of every step. We take the
# library's order: it shuffles epoch `e`, counted from 0, by `default_rng([seed, e])`.


# %%
def losses(w, inputs, labels):
    values = linear(inputs.double(), w[0], w[1])
    for weight, bias in zip(w[2::2], w[3::2], strict=True):
        values = linear(start[1](values), weight, bias)
    return cross_entropy(values, labels, reduction="none")


order = np.random.default_rng([seed, 0]).permutation(len(x))  # the library's
batches = torch.from_numpy(order).split(batch_size)
path = [list(start.parameters())]
for rows in batches:
    w = path[-1]
    gradient = grad(losses(w, x[rows], y[rows]).mean(), w)
    moved = (p - step_size * g for p, g in zip(w, gradient, strict=True))
    path.append([p.detach().requires_grad_() for p in moved])

# %% [markdown]
# Now the sweep. No Hessian is ever formed. The inner product of $\lambda_t$ with the batch's
# gradient depends on the weights $w$ and the shares $s$. Its derivative in $w$ is $H_t \lambda_t$,
# and its derivative in $s_i$ is $\lambda_t \cdot \nabla f(w_{t-1}, z_i) / b_t$. One call of
# autograd gives both.


# %%
def sweep(final):
    """Return each example's effect on a number computed from path[-1]."""
    adjoint, effects = grad(final, path[-1]), x.new_zeros(len(x))
    for w, rows in zip(path[-2::-1], batches[::-1], strict=True):
        s = x.new_ones(len(rows), requires_grad=True)
        value = (s * losses(w, x[rows], y[rows])).mean()
        gradient = grad(value, w, create_graph=True)
        pushes, *curvature = grad(gradient, [s, *w], grad_outputs=adjoint)
        effects[rows] += step_size * pushes
        pairs = zip(adjoint, curvature, strict=True)
        adjoint = [a - step_size * c for a, c in pairs]
    return effects


by_hand = sweep(losses(path[-1], test.x, test.y).mean())

plain = {"steps": len(batches), "batch_size": batch_size, "seed": seed}
plain["optimizer"] = partial(torch.optim.SGD, lr=step_size)
library = gb.influence(start, x, y, test=test, probes=0, **plain).effects
assert torch.dist(by_hand, library) <= 1e-6 * library.norm()

# %% [markdown]
# `gb.influence` does this for any module with second derivatives. It also follows momentum, Adam's
# moments and the running statistics of batch normalisation, each with an adjoint of its own. And
# it keeps only about $\sqrt T$ of the $T$ steps, and takes the others again on the way back.
#
# ## How well does it predict true twins?
#
# We now train for longer, with the chosen optimiser. Then we really leave out a few examples, one
# at a time. A twin keeps the same batches, and gives its example the share 0.

# %%
optimizers = {
    "sgd": partial(torch.optim.SGD, lr=step_size),
    "momentum": partial(torch.optim.SGD, lr=step_size / 10, momentum=0.9),
    "adam": partial(torch.optim.Adam, lr=adam_step),
    "adamw": partial(torch.optim.AdamW, lr=adam_step),
}
training = plain | {"steps": epochs * len(batches), "device": device}
training |= {"optimizer": optimizers[optimizer], "test": test}
found = gb.influence(start, x, y, probes=probes, **training)

rarely = {"cadences": {"test": gb.Cadence(training["steps"], early_steps=0)}}
chosen, rises = range(min(twins, len(x))), []
for index in chosen:
    pair = gb.train_twins(start, x, y, index=index, **training, **rarely)
    rises.append(pair.test_differences[-1].item())

# %% tags=["hide-input"]
effects = found.effects.cpu()
with torch.no_grad():
    scores = found.model.cpu()(test.x.double())
reach = [min(*rises, effects[chosen].min().item()), max(*rises, effects[chosen].max().item())]
chart(
    Panel(
        "effect, from the sweep, in thousandths",
        "true rise in test loss, in thousandths",
        [
            Curve("an example", 1000 * effects[chosen], 1000 * np.array(rises), "points"),
            Curve("equality", 1000 * np.array(reach), 1000 * np.array(reach), "dotted"),
        ],
    ),
    name="live_twins",
    alt="The true changes in test loss against the predicted ones, scattered about the diagonal.",
    caption=f"""One sweep against {count(live_twins=len(rises))} true twins, on
    {data_title(dataset)}, at
    {percent(test_accuracy=(scores.argmax(1) == test.y).double().mean())} test accuracy. The rank
    correlation is {named(rank_correlation=spearmanr(effects[chosen], rises).statistic):.2f}.""",
)

# %% [markdown]
# With ReLU the points scatter, and chapter 2 suggests why. When [a gate
# flips](02_sgd_recursion.ipynb), a gradient changes by a fixed amount, so $F$ has small jumps on
# the way from $s_i = 1$ to 0. No derivative sees them. We can test that explanation in two ways. We
# can replace ReLU by GELU, which is smooth. Or we can keep ReLU, and make each twin *replay* the
# gates of the first run, open or closed as they were at that step.

# %% tags=["hide-input"]
paired = load_record("influence-twins")
KINDS = {
    "SGD, 3 epochs": {"optimizer": "sgd", "epochs": 3},
    "SGD, 10 epochs": {"optimizer": "sgd", "epochs": 10, "noise": 0.0},
    "the same, 20% of labels redrawn": {"noise": 0.2},
    "Adam, 10 epochs": {"optimizer": "adam"},
}
WAYS = {
    "ReLU": ("relu", "rises"),
    "ReLU, gates replayed": ("relu", "replayed_rises"),
    "GELU": ("gelu", "rises"),
}


def agreement(kind, way):
    gate, truth = WAYS[way]
    runs = paired.where(**KINDS[kind], activation=gate)
    return np.array([spearmanr(run["effects"], run[truth]).statistic for run in runs])


def spread(values, name):
    named(**{name: values})
    return f"{values.mean():.2f} ({values.min():.2f} to {values.max():.2f})".replace("-", "−")


table(
    ["training", "ReLU's test accuracy", *WAYS],
    [
        [
            kind,
            percent(1 - paired.where(**fields, activation="relu")["test_error"].mean()),
            *(spread(agreement(kind, way), f"agreement_{j}_{k}") for k, way in enumerate(WAYS)),
        ]
        for j, (kind, fields) in enumerate(KINDS.items())
    ],
    name="agreement",
)
means = {way: [agreement(kind, way).mean() for kind in KINDS] for way in WAYS}
say(f"""
    Each entry is the rank correlation between effects and true twins: the mean of five seeds, and
    their range. A run has 24 twins, 2,000 MNIST images and 32 hidden units.

    With GELU the sweep ranks the twins almost perfectly: no mean is below
    {named(least_gelu=min(means["GELU"])):.2f}. With ReLU the means run from
    {named(least_relu=min(means["ReLU"])):.2f} to {named(best_relu=max(means["ReLU"])):.2f}.
    Replaying the gates lifts them to
    {named(least_replayed=min(means["ReLU, gates replayed"])):.2f} or more,
    with the very same effects. So the loss of agreement is the price of gate flips. On a ReLU
    network, one example's effect is only a rough guide to its twin.

    {describe(paired)}
    """)

# %% [markdown]
# ## The gap, from the training set alone
#
# Write $w$ for the final weights, $w^{-i}$ for those of the twin without $z_i$, $R$ for the risk
# and $R_e$ for the mean loss on the sample. If the $m$ examples are independent draws, then $z_i$
# is new to $w^{-i}$, so its loss there has the mean $\mathbb{E}\,R(w^{-i})$. (This fails under
# batch normalisation, where an example of share 0 still enters its batch's statistics.) Hence
#
# $$\begin{aligned}
#   &\mathbb{E}\,\frac1m \sum_i \big(f(w^{-i}, z_i) - f(w, z_i)\big) \\
#   &\quad = \mathbb{E}\,\frac1m \sum_i R(w^{-i}) - \mathbb{E}\,R_e(w).
#   \end{aligned}$$
#
# The right side is the mean gap, but for the little that one example in $m$ does to the risk. The
# left side has no test data in it: it is the mean rise in an example's *own* loss when that example
# is left out. To first order, that rise is the example's effect on itself.
#
# Let $D_{ij}$ be the effect of example $i$ on the final loss of example $j$. We want the mean
# $d$ of the diagonal of $D$. A sweep gives one column, so the whole diagonal would take $m$
# sweeps. But a sweep can start from any mixture of the losses, and random signs make the other
# entries cancel.
#
# :::{admonition} A probe
# :class: statement
# :label: random-probe
# Draw independent fair signs $\varepsilon_j = \pm 1$. Sweep from
# $F = \sum_j \varepsilon_j f(w, z_j)$, and let $e_i$ be the effect of example $i$ on $F$. Over the
# signs, the *probe* $\frac1m \sum_i \varepsilon_i e_i$ has the mean $d$, and the variance
#
# $$\frac{1}{m^2} \sum_{i < j} (D_{ij} + D_{ji})^2.$$
# :::
#
# :::{prf:proof}
# An effect is linear in $F$, so $e_i = \sum_j D_{ij} \varepsilon_j$. Since $\varepsilon_i^2 = 1$,
# the probe is
#
# $$d + \frac1m \sum_{i < j} (D_{ij} + D_{ji})\, \varepsilon_i \varepsilon_j.$$
#
# Each product $\varepsilon_i \varepsilon_j$ has mean 0 and variance 1, and the products of
# different pairs are uncorrelated.
# :::
#
# Here are two probes by hand, on our one epoch.

# %%
signs = np.random.default_rng([seed, 0, 1]).choice([-1.0, 1.0], (2, len(x)))
draws = []
for e in torch.from_numpy(signs):
    mixed = sweep(e @ losses(path[-1], x, y))
    draws.append((e * mixed).mean().item())

theirs = gb.influence(start, x, y, probes=2, **plain).draws
if len(x.unique(dim=0)) == len(x):  # the library gives copies one sign
    assert np.allclose(draws, theirs)

# %% [markdown]
# ### Beyond the tangent
#
# In the first picture the curve lay above its tangent, and the more so the closer the fit. So
# $d$ tends to be too small, which is the dangerous side. For a linear model we know the whole
# curve.
#
# :::{admonition} Fading an example out of least squares
# :class: statement
# :label: fading-least-squares
# Fit $y \approx w \cdot x$ by least squares. Let $A = \sum_j x_j x_j^\top$ be invertible, and let
# example $i$ have the *leverage* $h = x_i^\top A^{-1} x_i < 1$ and the squared error $f_i$. With
# the share $s \in [0, 1]$, its squared error is
#
# $$\frac{f_i}{\big(1 - (1 - s)\, h\big)^2}.$$
#
# So its effect on itself is $2h f_i$, and leaving it out raises its loss by
# $f_i / (1 - h)^2 - f_i$.
# :::
#
# :::{prf:proof}
# Let $r_s = y_i - w_s \cdot x_i$ be its residual under the share $s$. Subtracting the normal
# equations for the shares $s$ and 1 leaves $A\,(w_s - w_1) = -(1 - s)\, r_s\, x_i$. Multiply by
# $x_i^\top A^{-1}$ to get $r_1 - r_s = -(1 - s)\, h\, r_s$. Solve for $r_s$, and square.
# :::
#
# Now pretend that a network is such a model, in which all examples have one leverage. The probes
# and the training loss then give that leverage, and the leverage gives the gap:
#
# $$h = \frac{d}{2 R_e}, \qquad \text{gap} \approx \frac{R_e}{(1 - h)^2} - R_e.$$
#
# For linear models this is *generalised cross-validation* {cite:p}`craven1979`. For a network with
# cross-entropy it is a guess, though one with no constant to tune, and we shall test it. It is what
# `gb.influence` reports, with the standard error of the probes' mean divided by $(1 - h)^3$.
#
# ### Two signs of failure
#
# **Memorising.** Suppose that an example is fitted by its own gradient alone. Its cross-entropy $f$
# is then about $e^{-\text{margin}}$, and the margin grows at a rate proportional to $s f$. So
# $1 / f$ grows in proportion to $s$ and to the time, and the example's effect on itself tends to
# $f$. The leverage then stalls at $1/2$, however large the gap is. Near that value it tells us
# nothing. This argument is a heuristic, for small steps of plain SGD. Adam or momentum can drive
# the loss so low that the leverage reads far less, so a loss near its floor is a sign as well.
#
# **Chaos.** If the steps are too large for the curvature, $I - \alpha_t H_t$ does stretch the
# adjoint, step after step. The slope is then enormous, and holds only for a tiny change of $s$. The
# probes show this by disagreeing.

# %% tags=["hide-input"]
measured_gap = cross_entropy(scores, test.y).item() - found.train_loss
verdict = (
    f"The estimate is withheld, since {found.withheld}."
    if found.withheld
    else f"""That makes an estimate of **{number(estimated_gap=found.gap)}**, to which the probes
    give a standard error of {number(gap_error=found.gap_error, digits=2)}."""
)
deviation = cross_entropy(scores, test.y, reduction="none").std()
sampling = deviation * math.sqrt(1 / len(test) + 1 / len(x))
say(f"""
    So the library withholds its estimate if the leverage exceeds {MOST_LEVERAGE}, or if the probes'
    standard error exceeds {MOST_NOISE} of their mean. It also does so if a classifier's training
    loss is within {LEAST_LOSS} of the least that any outputs could give. We added that test after
    the study below, and it changes no verdict there. Under a loss whose least value is not 0, such
    as one with smoothed labels, $R_e$ is counted from that value.

    In our live run the training loss is {number(train_loss=found.train_loss)}, the probes give
    {number(first_order=found.first_order)}, and the leverage is
    {number(leverage=found.leverage, digits=2)}. {verdict} On the test examples, which the estimate
    never saw, the gap is {number(measured_gap=measured_gap)}. That has a sampling error of its own,
    of about {number(sampling_error=sampling, digits=1)}, so one run proves little.
    """)

# %% [markdown]
# ## At full scale
#
# We fixed the correction and the two thresholds on a pilot, and only then ran the study below. It
# has other sizes, widths and seeds, but the same two data sets. Its base is a ReLU perceptron with
# 32 hidden units, trained on 4,000 images by SGD for 10 epochs, in batches of 200 with a step size
# of 0.2. We vary one factor at a time, up to 60,000 images, and add a small convolutional network
# and three settings that are meant to interpolate. Each setting has five seeds, and each run four
# probes. Each seed deals the 70,000 images afresh into a sample and a test set of at least 10,000.

# %% tags=["hide-input"]
pilot, study = load_record("influence-pilot"), load_record("influence")


def gap_of(runs):
    return np.array([run["test_loss"] - run["train_loss"] for run in runs])


def shortfall(label, record, family):
    """Return the first order's share of the gap, for the runs whose probes agree."""
    calm = [run for run in record if "chaotic" not in estimate_of(run).withheld]
    h, seen = np.array([(e.leverage, e.first_order) for e in map(estimate_of, calm)]).T
    return Curve(label, h, seen / gap_of(calm), "points", family=family)


leverages = np.linspace(0, MOST_LEVERAGE, 30)
theory = 2 * (1 - leverages) ** 2 / (2 - leverages)
marks = [
    shortfall("a run of the study", study, "measured"),
    shortfall("of the pilot", pilot, "test"),
]
marks += [Curve("least squares", leverages, theory, family="bound")]
marks += [Curve("the threshold", [MOST_LEVERAGE] * 2, [0, 2], "dotted", family="threshold")]
chart(
    Panel("leverage $h$", r"$d$ / gap", marks, x_range=(0, 0.7), y_range=(0, 2)),
    name="shortfall",
    alt="The first order's share of the gap falls with the leverage, and collapses near one half.",
    caption=f"""The share of the gap that the first order sees, in each run whose probes agree. It
    follows the curve of least squares, and collapses where the leverage stalls. At a low
    leverage the gaps are small beside their own sampling error, and
    {count(outside=sum(np.sum((c.y < 0) | (c.y > 2) | (c.x > 0.7)) for c in marks[:2]))} runs lie
    outside the frame.""",
)

# %% tags=["hide-input"]
settings = by_setting(study)
given = {s: [run for run in runs if not estimate_of(run).withheld] for s, runs in settings.items()}
estimates = {s: np.mean([estimate_of(r).gap for r in runs]) for s, runs in given.items() if runs}
ratios = {s: value / gap_of(given[s]).mean() for s, value in estimates.items()}
refused = [s for s in settings if s not in estimates]
bounds = {
    s: min(map(log_paper_bound, runs)) / math.log(10)
    for s, runs in settings.items()
    if s.optimizer == "sgd"
}
ends = np.array([0.004, 8])
seen = [np.median([estimate_of(run).first_order for run in settings[s]]) for s in refused]
answers = [gap_of(given[s]).mean() for s in estimates], list(estimates.values())
marks = [
    Curve("within a factor of 1.5", ends, ends, "dotted", (ends / 1.5, ends * 1.5), "equality"),
    Curve("the estimate", *answers, "points", family="estimate"),
    Curve(
        r"withheld; $d$ is drawn",
        [gap_of(settings[s]).mean() for s in refused],
        seen,
        "points",
        family="twin",
    ),
]
vacuous = [gap_of(settings[s]).mean() for s in bounds], list(bounds.values())
chart(
    Panel("gap", "estimate", marks, log="xy", y_range=(1e-3, 10)),
    Panel(
        "gap",
        "bound, in powers of ten",
        [Curve("the telescoped bound", *vacuous, "points", family="bound")],
        log="x",
        x_range=tuple(ends),
        y_range=(0, None),
    ),
    name="estimates",
    alt="""The estimates lie near the diagonal. The bound on the same runs is
    many powers of ten too large.""",
    caption=f"""Each point is a setting. First, the mean estimate against the mean gap, over the
    seeds that have an estimate. Where none has, the median of the probes' means is drawn, if it
    fits the frame. Second, for plain SGD,
    [chapter 2's sharpest bound](02_sgd_recursion.ipynb), at its best
    seed. Its constants are only those seen on a few examples at the final weights, which flatters
    it. Its least value is {log_number(least_bound=min(bounds.values()) * math.log(10))}.""",
)

WORDS = {"m": "{:,} images", "network": "CNN", "width": "width {}", "activation": "GELU"}
WORDS |= {"noise": "{:.0%} of labels redrawn", "epochs": "{} epochs", "optimizer": "{}"}
WORDS |= {"step_size": "step {}"}


def title_of(setting):
    changed = {k: getattr(setting, k) for k in WORDS if getattr(setting, k) != getattr(BASE, k)}
    text = ", ".join(WORDS[k].format(value) for k, value in changed.items()) or "the base"
    return text.replace("adamw", "AdamW").replace("adam", "Adam")


def entries(setting):
    runs, missing = settings[setting], len(settings[setting]) - len(given[setting])
    accuracy = percent(1 - np.mean([run["test_error"] for run in runs]), 0)
    if setting in refused:
        return [accuracy, number(gap_of(runs).mean(), 2), "withheld"]
    estimate = number(estimates[setting], 2)
    shown = f"{estimate} ({len(given[setting])})" if missing else estimate
    return [accuracy, number(gap_of(given[setting]).mean(), 2), shown]


table(
    [
        "change from the base",
        "MNIST: accuracy",
        "gap",
        "estimate",
        "Fashion: accuracy",
        "gap",
        "estimate",
    ],
    [
        [title_of(s), *entries(s), *entries(replace(s, dataset="fashion-mnist"))]
        for s in settings
        if s.dataset == "mnist"
    ],
    name="settings",
)
say("""
    The accuracy is on the test set. A number in brackets counts the seeds that have an estimate, if
    not all five do, and the gap beside it is theirs.
    """)

# %% tags=["remove-input"]
near = [s for s, ratio in ratios.items() if 1 / 1.5 <= ratio <= 1.5]
far = [s for s in ratios if s not in near]
whole = [s for s in settings if len(given[s]) == len(settings[s])]
singles = np.array([estimate_of(r).gap / gap_of([r])[0] for runs in given.values() for r in runs])
lacking = [estimate_of(run).withheld for run in study if estimate_of(run).withheld]
fitted = [run for run in study if run["train_error"] < 0.01]
full = [s for s in ratios if s.m == 60_000]
worst = min(ratios, key=ratios.get)
rest = [s for s in far if s != worst]
say(f"""
    - **How near?** Of the {count(settings_run=len(settings))} settings,
      {count(settings_answered=len(ratios))} have an estimate, {count(settings_whole=len(whole))} of
      them for all five seeds. It lies within a factor of 1.5 of the gap in
      {count(settings_near=len(near))}, and the ratio runs from
      {number(least_ratio=min(ratios.values()), digits=2)} to
      {number(largest_ratio=max(ratios.values()), digits=2)}. In the settings with 60,000 images
      it is {", ".join(number(ratios[s], 2, name=f"full_ratio_{k}") for k, s in enumerate(full))}.
    - **The misses.** Of the {count(settings_far=len(far))} other estimates,
      {count(too_small=sum(ratios[s] < 1 for s in far))} are too small. The
      worst is on {data_title(worst.dataset)} with {title_of(worst)}, where
      {count(slipped=len(given[worst]))} of the five seeds passed under the threshold, with a
      leverage of {number(slipped_leverage=estimate_of(given[worst][0]).leverage, digits=2)}. So
      distrust one that is near it. In the others the gap is at most
      {number(largest_missed_gap=max(gap_of(given[s]).mean() for s in rest), digits=2)}.
    - **Single runs.** The estimate is of the *mean* gap, and knows nothing of one sample's luck.
      The share of single runs within that factor of their own gap is
      {percent(singles_near=np.mean((singles >= 1 / 1.5) & (singles <= 1.5)), digits=0)}.
      Settings with one seed and one size share their sample, so
      their errors are not independent.
    - **Withheld.** Of the {count(runs=len(study.runs))} runs, {count(runs_withheld=len(lacking))}
      have no estimate: {count(for_noise=sum("chaotic" in why for why in lacking))} because the
      probes disagree, and the others for their leverage. Of the
      {count(runs_fitted=len(fitted))} that get
      99% of their sample right, the number withheld is
      {count(fitted_withheld=sum(bool(estimate_of(run).withheld) for run in fitted))}.

    These are observations on small networks and two data sets, with cross-entropy. The signs look
    for the two failures that we met, and there may be others. Nothing here is a bound.
    [Chapter 21](21_predictors.ipynb) scores the same estimates as a way of ranking networks.

    The times below are by the clock, on a machine that had much else to do.

    {describe(pilot)}

    {describe(study)}
    """)

# %% [markdown]
# ## Which examples help, and which harm?
#
# An example with a positive effect helps: without it, the test loss would rise. Here are the
# extremes of the live run.

# %% tags=["hide-input"]
last = np.random.default_rng([seed, epochs - 1]).permutation(len(x))[-len(batches[-1]) :]
ranked, side = effects.argsort(), math.isqrt(data.features // data.channels)
with figure(
    1.8,
    width=4.5,
    name="extremes",
    alt="Two rows of training examples, the most helpful and the most harmful, with their labels.",
    caption=f"""The examples of {data_title(dataset)} with the largest and the smallest effects,
    each under its label. To first order, the test loss would rise by
    {number(largest_effect=effects.max(), digits=2)} without the most helpful, and fall by
    {number(smallest_effect=-effects.min(), digits=2)} without the most harmful. An effect
    belongs to one run, with its order: of these twenty examples,
    {count(in_last_batch=np.isin(ranked[np.r_[:10, -10:0]], last).sum())} are in the very last
    batch, whose push no later step can undo.""",
) as canvas:
    extremes = {"help most": ranked.flip(0)[:10], "harm most": ranked[:10]}
    for strip, (title, indices) in zip(canvas.subfigures(2), extremes.items(), strict=True):
        strip.suptitle(title)
        for axes, i in zip(strip.subplots(1, 10), indices.tolist(), strict=True):
            if data.channels * side**2 == data.features and side >= 8:
                axes.imshow(x[i].view(-1, side, side).mean(0), cmap="gray_r")
            else:  # a table's row is drawn as a line through its columns
                axes.plot((x[i] - x.mean(0)) / (x.std(0) + 1e-12), linewidth=0.7)
            axes.set_title(str(y[i].item()))
            axes.set_axis_off()

# %% tags=["remove-input"]
noisy = paired.where(noise=0.2)
say(f"""
    A wrong label should harm, so effects could serve to find wrong labels. The recorded runs with
    redrawn labels test that, with effects on 2,000 test images whose labels are true. We score a
    method by the chance that it ranks a wrong label as more suspect than a right one. Ranking
    by harm scores {spread(noisy["effects_auc"], "effects_auc")}, over both activations. The
    plain loss, averaged over the ends of the epochs, scores
    {spread(noisy["losses_auc"], "losses_auc")}, and is the better of the two in
    {count(loss_wins=np.sum(noisy["losses_auc"] > noisy["effects_auc"]))} of the
    {count(noisy_runs=len(noisy.runs))} runs. It needs no sweep and no clean labels, so for this
    job, use the loss.
    """)

# %% [markdown]
# ## Exercises
#
# **1.** Write the sweep for SGD with momentum $\mu$. With $g_t$ the batch's gradient at $w_{t-1}$,
# a step is $v_t = \mu v_{t-1} + g_t$ and then $w_t = w_{t-1} - \alpha v_t$. The velocity $v$ needs
# an adjoint of its own, which starts at 0 after the last step. The function
# `step_back(of_w, of_v, hessian, alpha, mu)` gets the derivatives of $F$ in $w_t$ and in $v_t$,
# each with the other held fixed. It returns those in $w_{t-1}$, in $v_{t-1}$ and in $g_t$.


# %% tags=["solution", "exercise"]
def step_back(of_w, of_v, hessian, alpha, mu):
    """Return the adjoints of the earlier w and v, and of the gradient."""
    # BEGIN SOLUTION
    of_g = of_v - alpha * of_w  # v acts on later steps, and on this step's w
    return of_w + hessian @ of_g, mu * of_g, of_g
    # END SOLUTION


# %% tags=["solution", "check"]
inputs = torch.tensor([[1.0, 0.5], [-0.5, 1.0], [0.3, 2.0]]).double()
targets, hessian = torch.tensor([1.0, -1.0, 0.5]).double(), inputs.T @ inputs
step_back(inputs[0], inputs[1], hessian, 0.1, 0.5)
line = gb.mlp([2, 1], bias=False).double()
ws, v = [line[0].weight.detach()[0]], 0
for _ in range(4):  # on the mean squared error of all three examples
    v = 0.5 * v + 2 / 3 * (inputs @ ws[-1] - targets) @ inputs
    ws.append(ws[-1] - 0.1 * v)

of_w = 2 * (inputs[0] @ ws[-1] - targets[0]) * inputs[0]  # the first's loss
of_v, yours = 0 * of_w, 0
for weights in ws[-2::-1]:
    of_w, of_v, of_g = step_back(of_w, of_v, 2 / 3 * hessian, 0.1, 0.5)
    yours -= 2 / 3 * (inputs @ weights - targets) * (inputs @ of_g)

case = {"steps": 4, "batch_size": 3, "loss": "squared", "probes": 0}
case["optimizer"] = partial(torch.optim.SGD, lr=0.1, momentum=0.5)
case["test"] = inputs[:1], targets[:1]
assert yours.allclose(gb.influence(line, inputs, targets, **case).effects)
print("The check passes.")

# %% [markdown]
# **2.** What do the effects of all the examples add up to, under plain SGD? Check your answer on
# the sweep by hand.


# %% tags=["solution"]
def final_loss(factor):
    longer = plain | {"optimizer": partial(torch.optim.SGD, lr=factor * step_size)}
    model = gb.influence(start, x, y, probes=0, **longer).model
    return cross_entropy(model(test.x.double()), test.y).item()


fall = (final_loss(1 - 1e-8) - final_loss(1 + 1e-8)) / 2e-8
say(rf"""
    Raising every $s_i$ by the same share is the same as raising the step size by that share. So the
    effects add up to $-\alpha\, \partial F / \partial \alpha$. They sum to
    {number(total_effect=by_hand.sum())}, and two runs with nearly equal step sizes give
    {number(step_size_slope=fall)}. The sum is positive as long as larger steps would lower the test
    loss.
    """)

# %% [markdown]
# **3.** Take the mean $w$ of $m$ numbers of variance $\sigma^2$, under squared loss. Compare the
# mean gap with the means of $d$ and of the corrected estimate.

# %% tags=["solution"]
say(r"""
    The risk has the mean $\sigma^2 (1 + 1/m)$ and the training loss $\sigma^2 (1 - 1/m)$, so the
    mean gap is $2\sigma^2 / m$. Every leverage is $1/m$. So $d = 2 R_e / m$, whose mean is the
    gap times $1 - 1/m$. The corrected estimate is exactly the rise from leaving one out, and its
    mean is the gap times $1 + 1/(2m - 2)$. The excess is what one example does to the risk.
    """)

# %% [markdown]
# ## Further reading
#
# None of the parts is new. {cite:t}`hara2019` retrace the steps of SGD to find each example's
# effect, and {cite:t}`ilyas2025` differentiate through the training of deep networks for the same
# end. Random probes of a trace go back to {cite:t}`girard1989`, who used them for cross-validation,
# and to {cite:t}`hutchinson1989`. {cite:t}`rad2020` approximate leaving one out at the minimum of a
# loss, and {cite:t}`bellec2024` estimate the risk along the steps of an algorithm, for linear
# models. For a guarantee in the place of an estimate, see [compression](24_compression.ipynb).

# %% tags=["remove-input"]
rerun()
