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
# # How far can one example move SGD?
#
# Train a network twice, from the same start and in the same order, on training sets that differ in
# one example. How far apart do these *twins* end? If they end close together, training is stable,
# and [stable training generalizes](00_puzzle.ipynb).
#
# A two-line recursion bounds their distance, and averaging it gives the stability paper's central
# theorem {cite:p}`pandey2024`. The theorem holds, and can even be sharpened; but its smoothness
# constant is not the Hessian norm that the paper measures, and for ReLU it can be far larger.

# %% tags=["parameters"]
dataset: str = "mnist-5k"  # a data set's name, or the path of a file or folder of examples
m: int = 2000  # training examples, at most those of the data set; in [3, inf)
hidden_layers: int = 1  # hidden layers; in [1, 8]
width: int = 128  # units in each hidden layer; in [1, 8192]
epochs: int = 2  # passes over the sample; in [1, 1000]
step_size: float = 0.003  # the first step size; in (0, inf)
schedule: str = "slow"  # steps fall like 1 / t^(1 - rho), or 1 / t; one of slow, inverse
learning_step: float = 0.003  # the constant step size of the comparison; in (0, inf)
loss: str = "cross_entropy"  # the loss; one of cross_entropy, bounded_cross_entropy, squared
twins: int = 16  # twins to average over; in [1, 1000]
seed: int = 0  # for the sample, the weights and the order; in [0, 1e15]
device: str = "cpu"  # cpu, cuda, cuda:N or auto
# main: final_distance, largest_secant, largest_hessian, test_accuracy
# curves: twin_distances.shrinking_steps.the_twins, twin_distances.constant_steps.the_twins
# seconds: 8 + 6 * (m / 2000) * (epochs / 2) * (width / 128) * (twins + 4) / 20 * hidden_layers**3
# bytes: 40 * width * (m + (twins + 4) * (784 + width * (hidden_layers - 1)))

# %% tags=["hide-cell"]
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
    log_number,
    number,
    percent,
    rerun,
    say,
    table,
)
from genbounds.experiments import describe, load_record, run_timed
from genbounds.papers.stability import (
    PAPER_CONSTANTS,
    largest_norms,
    log_ladder,
    neuron_twins,
    twin_arguments,
)
from genbounds.theory.stability import decay_exponent

accept_parameters("sgd_recursion", globals())

# %%
import copy
import math
from dataclasses import replace

import numpy as np
import torch
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import genbounds as gb
from genbounds.core.losses import as_loss
from genbounds.papers.stability import Twins, gate_flip, worst_case_distances
from genbounds.theory.stability import log_envelope

setting = Twins(
    dataset=dataset,
    m=m,
    hidden_layers=hidden_layers,
    width=width,
    epochs=epochs,
    alpha0=step_size,
    schedule=schedule,
    loss=loss,
    twins=twins,
    seed=seed,
    data_seed=seed,
)
draw = setting.draw(device)  # a sample, a start, an order and the step sizes

# %% [markdown]
# ## A push, and what follows it
#
# The twins are identical until SGD reaches the example in which their samples differ. We call that
# step a *meeting*. There they follow different gradients, which pushes them apart. From then on
# they see the same examples again, but from different places, and the shape of the loss decides
# what becomes of the distance. In a valley, both run towards the bottom and the distance shrinks.
# On a hill, they roll down opposite sides and it grows.
#
# Here is the smallest case: one weight $w$, which starts at 0. Every example but one has the loss
# $-Kw^2/2$, which is a hill if $K > 0$ and a valley if $K < 0$. The odd one has the loss $w$ in one
# sample, and $-w$ in the other. The steps get smaller as training goes on.

# %% tags=["hide-input"]
hill_steps = gb.theory.step_sizes("slow", alpha0=0.25, m=40)


def draw_hill(curvature, meeting):
    t = np.arange(41)
    # On this problem the recursion is exact, and the runs are mirror images.
    apart = log_envelope(
        step_sizes=hill_steps, replaced=t[1:] == meeting, lipschitz=1, smoothness=curvature
    )
    half, finals = np.append(0, np.exp(apart) / 2), worst_case_distances(hill_steps, curvature)
    left = [
        Curve("the first run", t, -half, family="measured"),
        Curve("its twin", t, half, family="twin"),
    ]
    right = [
        Curve("each possible meeting", t[1:], finals, "bars", family="meetings"),
        Curve("this meeting", [meeting], finals[[meeting - 1]], "points", family="measured"),
    ]
    return Frame(
        [
            Panel("step t", "weight w", left),
            Panel("step of the meeting", "final distance", right, levels={"mean": finals.mean()}),
        ],
        f"The meeting at step {meeting} pushes the twins {2 * half[meeting]:.2g} apart, and they "
        f"end {2 * half[-1]:.2g} apart. The mean over all 40 meetings is {finals.mean():.2g}.",
    )


explore(
    draw_hill,
    name="push_and_growth",
    alt="""Two runs coincide, are pushed apart at one step, and then drift further. Bars show that
    the final distance is large only if that step comes early.""",
    caption="""One pair of twins, and then their final distance, for each step at which the meeting
    could fall. An early meeting is bad twice over: its push is large, and has long to grow. But the
    order is random, so it is seldom early, and the mean is small. Make $K$ negative to see a valley
    forget the push.""",
    curvature=Slider("curvature K of the hill", [-1.5, -1, -0.5, 0, 0.25, 0.5, 0.75], start=0.75),
    meeting=Slider("step of the meeting", [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 40], start=3),
)

# %% [markdown]
# The theorem is this picture in general: bound the push, bound its growth, and average over when it
# comes.
#
# ## The setting
#
# **The twins.** SGD makes $\tau$ passes, or *epochs*, over a sample $S$ of $m$ examples, each pass
# in a fresh random order. Step $t = 1, \dots, T = \tau m$ takes an example $z_t$, and moves the
# weights against the gradient of its loss $f$, with a step size $\alpha_t$:
#
# $$w_t = w_{t-1} - \alpha_t \nabla f(w_{t-1}, z_t).$$
#
# The twin $w'_t$ has the same start and the same orders, but one example of $S$ is replaced by a
# fresh one. (That is the paper's assumption S2.) Write $\delta_t = \|w_t - w'_t\|$ for their
# distance. We want a number $\beta$ that bounds, at every test point $z$, the mean over orders of
# $|f(w_T, z) - f(w'_T, z)|$. That is the *stability* which
# [chapter 6](06_support_stability.ipynb) turns into a bound on the gap.
#
# **Three constants.** Each must hold for both runs, and for every order.
#
# - $L_S$ limits the push. It bounds the norm of every gradient that either run meets.
# - $K_S$ limits the growth. Whenever the runs share the example,
#
#   $$\|\nabla f(w_{t-1}, z_t) - \nabla f(w'_{t-1}, z_t)\| \le K_S\, \delta_{t-1}.$$
#
#   The left side divided by $\delta_{t-1}$ is the slope of a chord between two points on the graph
#   of the gradient. We call that slope a *secant*, and $K_S$ the *smoothness constant*.
# - $L_g$ converts distance to loss: $|f(w_T, z) - f(w'_T, z)| \le L_g\, \delta_T$.
#
# Earlier work asks for such constants at all weights and all conceivable examples. The paper's idea
# is that they are needed only where SGD actually goes, so they can depend on the data. It assumes
# that the loss and its gradient are Lipschitz near each $w$, for almost every example (assumption
# S1), and [argues from this](07_main_theorem.ipynb) that the constants are finite.
#
# **Shrinking steps.** The step sizes start at $\alpha_0$ or less, and must fall (assumption S3):
#
# $$\alpha_t \le \frac{\alpha_0}{t^{1-\rho}}, \qquad \rho = \frac{\log\log m}{\log \tau m}.$$
#
# We need $m \ge 3$, so that $\rho$ is positive. It is chosen to make $T^\rho = \log m$. So this
# *slow* schedule decays more slowly than $\alpha_0 / t$, as the paper stresses, but its steps are
# never more than $\log m$ times as large.
#
# (claim-relu-theorem-4-3)=
# ## The theorem
#
# Two abbreviations keep the bound short. The exponent $a$ says how fast a push can grow: by the end
# of training, by a factor of at most $m^a$. The factor $U$ comes from adding up the pushes of all
# possible meetings.
#
# $$a = \frac{\alpha_0 K_S}{\rho}, \qquad U = 1 + \frac{1 - e^{-a m^\rho}}{\alpha_0 K_S}.$$
#
# :::{admonition} SGD is stable (Theorem 4.3)
# :class: statement
# :label: theorem-4-3
# Let the steps shrink as above, and let $L_S$, $K_S$ and $L_g$ hold for both runs. Then for each
# start and each test point $z$, the mean over orders obeys
#
# $$\mathbb{E}\,|f(w_T, z) - f(w'_T, z)| \le \frac{2^\tau \alpha_0 L_S L_g\, U}{m^{1-a}}.$$
# :::
#
# Read it as a race. The $1/m$ is the chance that any one step is a meeting, and $m^a$ is the
# growth. If $a$ stays below some fixed number less than 1, more data wins. Everything therefore
# hangs on $K_S$, which is in the exponent.
#
# (claim-relu-equations-5-7)=
# ### The proof
#
# :::{prf:proof}
# The argument descends from {cite:t}`hardt2016`. Every bound below grows with the step sizes, so we
# may take them as large as the schedule allows.
#
# 1. **One step.** Subtract the two updates. If the runs share the example, their gradients differ
#    by at most $K_S \delta_{t-1}$. At a meeting the gradients are unrelated, but each has a norm of
#    at most $L_S$. That gives the recursion:
#
#    $$\delta_t \le \begin{cases}
#      (1 + \alpha_t K_S)\,\delta_{t-1} & \text{if shared,} \\
#      \delta_{t-1} + 2\alpha_t L_S & \text{at a meeting.}
#      \end{cases}$$
#
# 2. **Unroll.** The distance starts at 0. A meeting at step $t$ adds $2\alpha_t L_S$, and every
#    later step $s$ multiplies what it added by at most $1 + \alpha_s K_S$. So
#
#    $$\delta_T \le \sum_{\text{meetings } t} 2\alpha_t L_S \prod_{s > t} (1 + \alpha_s K_S).$$
#
# 3. **Keep the first meeting.** There is one meeting in each epoch. Let the first be at step $I$.
#    It has the largest push and the most time to grow, so the sum is at most $\tau$ times its term,
#    and $\tau \le 2^{\tau-1}$. To bound the product, use $1 + x \le e^x$, and compare the sum of
#    the steps with an integral: $\sum_{s > I} s^{\rho-1} \le (T^\rho - I^\rho)/\rho$. Then
#
#    $$\delta_T \le 2^\tau \alpha_0 L_S\, I^{\rho-1} e^{a(T^\rho - I^\rho)}.$$
#
# 4. **Average.** The order is random, so $I$ is uniform on $1, \dots, m$. The function
#    $x^{\rho-1} e^{-a x^\rho}$ decreases, so its sum over $I$ is at most its first term plus its
#    integral from 1 to $m$. The first term is at most 1, and the integral is
#    $(e^{-a} - e^{-a m^\rho})/(a\rho)$. Since $a\rho = \alpha_0 K_S$, together they are at most
#    $U$. Divide by $m$, note that $e^{a T^\rho} = m^a$, and multiply by $L_g$ to turn distance into
#    loss.
# :::
#
# Steps 2, 3 and 4 are the paper's equations 5, 6 and 7. Its definition of the constants mentions
# only the runs on $S$. That would not be enough: those runs might meet no gradient at all, while
# the replacement pushes the twin away. But its proof takes the constants over both twins, as we
# have, and we judge the theorem on that reading. The proof also argues that a later meeting at most
# doubles the distance. That is true of the bound, though not of the distance itself (exercise 1),
# so no harm is done.
#
# ## A sharper bound, with no $2^\tau$
#
# Steps 3 and 4 give away more than they need to. We can average the sum in step 2 exactly.
#
# :::{admonition} The telescoped bound
# :class: statement
# :label: telescoped-bound
# With the same constants, and for *any* step sizes,
#
# $$\begin{aligned}
#   &\mathbb{E}\,|f(w_T, z) - f(w'_T, z)| \\
#   &\quad \le \frac{2 L_S L_g}{m K_S} \left(\prod_{t=1}^{T} (1 + \alpha_t K_S) - 1\right).
#   \end{aligned}$$
# :::
#
# :::{prf:proof}
# Let $P_t = \prod_{s \ge t}(1 + \alpha_s K_S)$ be the growth from step $t$ on, with $P_{T+1} = 1$.
# Every step is a meeting with probability $1/m$, so the mean of the sum in step 2 is
#
# $$\frac{2L_S}{m} \sum_t \alpha_t P_{t+1}.$$
#
# But $\alpha_t K_S P_{t+1} = P_t - P_{t+1}$. So neighbouring terms cancel, and the sum collapses to
# $(P_1 - 1)/K_S$.
# :::
#
# As $K_S \to 0$ the bound tends to $2 L_S L_g \sum_t \alpha_t / m$: with no growth at all, the
# pushes remain. Minibatches leave it as it is. With $b$ examples a step, a meeting is $b$ times as
# likely, and its push $b$ times smaller.
#
# ### By hand
#
# For one epoch this bound cannot be improved, because the hill of our first picture attains it, as
# long as its gradients stay below $L_S = 1$. Write the ordinary examples as $z = 0$, and the odd
# one as $z = \pm 1$. We run SGD for each of its five possible places among five examples.


# %%
def final_weight(sample, steps, K=1.0):
    w = 0.0
    for z, step in zip(sample, steps, strict=True):
        w -= step * (z if z != 0 else -K * w)  # the gradient of z w, or of -K w^2 / 2
    return w


small = gb.theory.step_sizes("slow", alpha0=0.25, m=5)
by_hand = [abs(final_weight(z, small) - final_weight(-z, small)) for z in np.eye(5)]
ones = {"train_lipschitz": 1, "test_lipschitz": 1, "smoothness": 1}
telescoped = gb.theory.telescoped_stability(m=5, step_sizes=small, **ones)
theorem = gb.theory.sgd_stability(m=5, epochs=1, alpha0=0.25, **ones)

assert np.allclose(by_hand, worst_case_distances(small, 1.0))
assert math.isclose(np.mean(by_hand), float(telescoped))

# %% tags=["remove-input"]
say(f"""
    The mean distance is {number(hill_distance=np.mean(by_hand))}. The telescoped bound is
    {number(hill_telescoped=telescoped)}, and the theorem gives {number(hill_theorem=theorem)}.
    """)

# %% [markdown]
# ## Real twins
#
# Now a real network. Here are up to fifty steps of its twins by hand. They meet at the first step,
# where the twin sees a test example in the place of a training example. We keep their distance
# after each step, and the secant before each shared one.


# %%
def descend(network, x, y, size):
    """Take one step of SGD, and return its gradient and the new weights."""
    weights = list(network.parameters())
    value = as_loss(loss)(network(x[None].double()), y[None]).sum()
    gradient = parameters_to_vector(torch.autograd.grad(value, weights))
    moved = parameters_to_vector(weights).detach() - size * gradient
    vector_to_parameters(moved, weights)
    return gradient, moved


home = next(draw.model.parameters()).device
train, test = draw.train.to(home), draw.test.to(home)
rows, sizes = draw.order[: min(m, 50)], draw.step_sizes[: min(m, 50)]
first, twin = copy.deepcopy(draw.model), copy.deepcopy(draw.model)
fresh, distances, chords = (test.x[0], test.y[0]), [], []
for row, size in zip(rows, sizes, strict=True):
    example, meeting = (train.x[row], train.y[row]), row == rows[0]
    g, w = descend(first, *example, size)
    twin_g, twin_w = descend(twin, *(fresh if meeting else example), size)
    apart = not meeting and distances[-1] > 0
    chords.append(torch.dist(g, twin_g).item() / distances[-1] if apart else 0)
    distances.append(torch.dist(w, twin_w).item())

swap = {"index": rows[0], "replacement": fresh}
plan = {"order": rows, "step_sizes": sizes, "loss": loss}
pair = gb.train_twins(draw.model, train.x, train.y, **swap, **plan)
assert np.allclose(pair.distances, distances, atol=1e-12)
assert np.allclose(pair.secants, chords, rtol=1e-3, atol=1e-6)

# %% [markdown]
# `gb.train_twins` does the same much faster, and also counts the gates in which the runs differ.
# We use it for whole runs, whose twins part early in the first epoch. We train the network twice:
# with the shrinking steps that the theorem asks for, and with a constant step size, as one would in
# practice. The recursion holds for both.
#
# It needs a value for the growth at each step, and we try three. Each step's *own secant* gives a
# true bound, though one that we know only after running both twins. The *largest secant* is the
# least that the theorem's $K_S$ could be. The *largest Hessian norm* is the paper's estimate of
# $K_S$. The Hessian is the matrix of the loss's second derivatives, and its norm is the fastest
# rate at which the gradient changes at one point. A secant is the mean rate between two points.

# %%
position = max(1, m // 100)


def follow(instance):
    """Run twins, and return them with the logarithm of each bound on their distance."""
    swap = {"index": instance.order[position - 1], "replacement": fresh}
    plan = {"order": instance.order, "step_sizes": instance.step_sizes}
    plan |= {"loss": loss, "device": device}
    trace = gb.train_twins(instance.model, train.x, train.y, **swap, **plan)
    hessians = gb.train_sgd(instance.model, train.x, train.y, **plan).hessian_norms
    hessian, secants = hessians.max().item(), trace.secants.numpy()
    run = {"step_sizes": instance.step_sizes, "replaced": trace.replaced}
    run["lipschitz"] = trace.gradient_norms.max().item()
    growth = {"own secants": secants, "largest secant": secants.max()}
    growth["Hessian norm"] = hessian
    bounds = {name: log_envelope(**run, smoothness=k) for name, k in growth.items()}

    ceiling = np.exp(np.minimum(bounds["own secants"], 700))
    assert np.all(trace.distances.numpy() <= ceiling * (1 + 1e-9) + 1e-12)
    return trace, hessian, bounds


learner = replace(draw, step_sizes=np.full(m * epochs, learning_step))
trace, hessian, bounds = follow(draw)
learner_trace, learner_hessian, learner_bounds = follow(learner)

# %% tags=["hide-input"]
for knob, each in (("step_size", trace), ("learning_step", learner_trace)):
    norms = each.gradient_norms.amax(0).numpy()
    if len(exploded := np.flatnonzero(norms > 1000 * norms[0])):
        say(f"""
            **A run diverges at step {count(exploded[0] + 1, name=f"{knob}_diverges_at")}**, where
            its gradient is over 1,000 times the first. The numbers stay finite, so the chapter goes
            on, but a smaller `{knob}` is wanted.
            """)

t = np.arange(1, m * epochs + 1)
shown = np.unique(np.rint(np.geomspace(position, t[-1], 400)).astype(int)) - 1


def distance_panel(title, instance, trace, bounds):
    steps = np.where(t >= position, instance.step_sizes, 0)
    trivial = 2 * trace.gradient_norms.max().item() * np.cumsum(steps)[shown]
    looks = {"own secants": ("line", "corrected"), "largest secant": ("line", "bound")}
    looks["Hessian norm"] = "dashed", "estimate"
    curves = [Curve("the twins", t[shown], trace.distances.numpy()[shown], family="measured")]
    for name, (style, family) in looks.items():
        values = np.exp(np.minimum(bounds[name][shown], 50))
        curves.append(Curve(f"recursion, {name}", t[shown], values, style, family=family))
    curves.append(Curve("trivial: every step a meeting", t[shown], trivial, "dotted"))
    limits = (None, 30 * trivial[-1] or 1)
    return Panel("step $t$", r"distance $\delta_t$", curves, title, log="xy", y_range=limits)


chart(
    distance_panel("shrinking steps", draw, trace, bounds),
    distance_panel("constant steps", learner, learner_trace, learner_bounds),
    name="twin_distances",
    alt="The distance between twin networks during training, under the recursion's bounds.",
    caption=f"""Twins that part at step {count(parting_step=position)}, on {m:,} examples of
    {data_title(dataset)}. With shrinking steps they end
    {number(final_distance=trace.distances[-1])} apart, at
    {percent(test_accuracy=draw.test_accuracy(trace.model))} test accuracy. With constant steps they
    end {number(learner_distance=learner_trace.distances[-1])} apart, at
    {percent(learner_accuracy=learner.test_accuracy(learner_trace.model))}. The trivial bound treats
    every step after the parting as a meeting.""",
)
table(
    ["final distance allowed by", "shrinking steps", "constant steps"],
    [[name, log_number(bounds[name][-1]), log_number(learner_bounds[name][-1])] for name in bounds],
    name="allowed",
)

# %% [markdown]
# With the default parameters, the two panels show the dilemma of this part of the book. Under
# shrinking steps the Hessian's version of the bound is close, but the network has barely left its
# start. Under constant steps the network learns, and its twins still stay close; yet every version
# of the bound explodes, since it supposes that each step stretches the distance as much as it can.
# [Chapter 10](10_slack.ipynb) pursues that.
#
# Twins need not train as the paper's do. With `steps` and `batch_size` in the place of an order,
# the same function takes any of torch's optimisers. Without a replacement, the twin leaves the
# example out, and with `test` we get the difference in test loss as well.

# %%
usual = gb.train_twins(
    draw.model,
    train.x,
    train.y,
    index=0,
    test=test,
    steps=epochs * math.ceil(m / 50),
    batch_size=50,
    optimizer=lambda weights: torch.optim.AdamW(weights, lr=0.001),
    cadences={"test": gb.Cadence(100, early_steps=0)},
    loss=loss,
    seed=seed,
)

# %% tags=["remove-input"]
say(f"""
    Under AdamW, at {percent(adamw_accuracy=draw.test_accuracy(usual.model))} test accuracy, leaving
    out the first example moves the weights by {number(adamw_distance=usual.distances[-1])}, and
    changes the mean test loss by {number(adamw_loss_change=usual.test_differences[-1])}. [Chapter
    25](25_influence.ipynb) predicts such changes without training the twin.
    """)

# %% [markdown]
# Back to the shrinking steps. Why does the largest secant give so much more than the largest
# Hessian norm?
#
# ## What a gate flip does
#
# A ReLU unit computes $\mathrm{relu}(u \cdot x) = \max(u \cdot x, 0)$, from its weights $u$ and its
# input $x$. It is a *gate*. If the *pre-activation* $u \cdot x$ is positive, the gate is open.
# Otherwise it is closed, and passes neither signal nor gradient. So the gradient, as a function of
# the weights, has a step in it. On either side of the step its slope is gentle, and that slope is
# all that a Hessian sees. A chord across the step can be as steep as we like.
#
# One neuron is enough to show this. Its output is $v \cdot \mathrm{relu}(u \cdot x)$, and its loss
# is $\mathrm{sigmoid}(-\text{output})$, which falls as the output grows. Every example is
# $x = (1, 0)$, so the pre-activation is the first weight, $u_1$. We start with $u_1$ a little below
# zero, and $u_2 = v = 1$. The gate is closed, so the first run never moves. The twin meets
# $x = (0.6, 0.8)$ once, which opens the gate for that one step, and pushes $u_1$ up.

# %% tags=["hide-input"]
neuron_steps = gb.theory.step_sizes("slow", alpha0=0.1, m=200)


def draw_gate(start, meeting):
    run = neuron_twins(neuron_steps, meeting, start / 1000)
    apart = np.linalg.norm(run.weights[:, 0] - run.weights[:, 1], axis=1)
    # Row `meeting - 1` has the weights after the meeting, and the next row their gradients.
    places, slopes = 1000 * run.weights[meeting - 1, :, 0], run.gradients[meeting]
    secant = np.linalg.norm(slopes[0] - slopes[1]) / apart[meeting - 1]
    t = np.arange(1, 201)
    by_hessian = log_envelope(
        step_sizes=neuron_steps,
        replaced=t == meeting,
        lipschitz=np.linalg.norm(run.gradients, axis=2).max(),
        smoothness=run.hessian_norms.max(),
    )
    u = np.array([-6, 0, np.nan, 1e-9, 6]) / 1000
    step = np.where(u <= 0, 0, -0.25 / np.cosh(u / 2) ** 2)  # the slope of sigmoid(-u), if open
    left = [
        Curve("the gradient", 1000 * u, step, family="gradient"),
        Curve("the chord", places, slopes[:, 0], "dashed", family="bound"),
        Curve("the first run", places[:1], slopes[:1, 0], "points", family="measured"),
        Curve("its twin", places[1:], slopes[1:, 0], "points", family="twin"),
    ]
    right = [
        Curve("their distance", t, apart, family="measured"),
        Curve("recursion, Hessian norm", t, np.exp(by_hessian), "dashed", family="estimate"),
    ]
    return Frame(
        [
            Panel("weight u₁, in thousandths", "gradient in u₁", left, "just after the meeting"),
            Panel("step t", "distance", right, "the whole run", log="y"),
        ],
        f"The push {'opens' if places[1] > 0 else 'does not open'} the twin's gate. The secant is "
        f"then {secant:.3g}, and no Hessian norm exceeds {run.hessian_norms.max():.2g}. The twins "
        f"end {apart[-1]:.2g} apart, where the Hessian norm would allow "
        f"{math.exp(by_hessian[-1]):.2g}.",
    )


explore(
    draw_gate,
    name="one_gate",
    alt="""The gradient of one neuron is a step function, and the chord between two twins crosses
    the step. Their distance then grows past the bound from the Hessian norm.""",
    caption="""Just after the meeting, the twins stand on opposite sides of the step, so their
    gradients differ by its full height. Over the whole run, the twin learns from every example
    while the first run stands still, and the distance escapes the dashed line. Lower the start
    until the push falls short, and the escape vanishes. Make the meeting later, with a start near
    0, and the chord steepens.""",
    start=Slider("the start of u₁, in thousandths", [-5, -4, -3, -2, -1.5, -1, -0.5, -0.1], -1),
    meeting=Slider("step of the meeting", [5, 10, 20, 40, 80, 160], start=10),
)

# %% [markdown]
# When a gate is open in one run and closed in the other, we say that it has *flipped*. The two
# gradients then differ by a fixed amount, *however close the weights are*, so the secant is of
# order $1/\delta$. This is no curiosity of one neuron. A real network has many gates, and every
# example is a new chance to fall between the twins' two versions of one of them.

# %% tags=["hide-input"]
secants, flipped = trace.secants.numpy(), trace.differing_gates.numpy() > 0
shared = secants > 0
every = math.ceil(max(1, np.sum(shared & ~flipped), np.sum(shared & flipped)) / 1500)
agree, differ = (np.flatnonzero(shared & which)[::every] for which in (~flipped, flipped))
chart(
    Panel(
        "step $t$",
        r"secant $\|\nabla f - \nabla f'\| \,/\, \delta_{t-1}$",
        [
            Curve("all gates agree", t[agree], secants[agree], "cloud"),
            Curve("a gate differs", t[differ], secants[differ], "points"),
        ],
        log="y",
        levels={"largest Hessian norm": hessian},
    ),
    name="gate_flips",
    alt="The secant at each step, with the steps at which a gate differs marked.",
    caption="The secants of the real twins, under shrinking steps. "
    + (f"Only one step in {count(thinning=every)} is drawn. " if every > 1 else "")
    + (
        f"""A gate differs at {count(flipped_steps=np.sum(shared & flipped))} of the
        {count(shared_steps=shared.sum())} steps at which they share an example and their gradients
        differ. At the others the secant is at most
        {number(smooth_secant=secants[shared & ~flipped].max(initial=0))}. """
        if shared.any()
        else "In this run their gradients never differ on a shared example. "
    )
    + f"""The largest secant is {number(largest_secant=secants.max())}, and the largest Hessian norm
    is {number(largest_hessian=hessian)}.""",
)
say(f"""
    Under constant steps the largest secant is {number(learner_secant=learner_trace.secants.max())},
    and the largest Hessian norm {number(learner_hessian=learner_hessian)}.
    """)

# %% [markdown]
# Here is the trouble for a claim about large samples. A larger sample has later, smaller steps, so
# its twins are closer; and the closer they are, the larger the secant at a flip. To see it, we
# average over the step at which the twins part, as the theorem does, and vary the sample's size.

# %% tags=["hide-input"]
sizes = sorted({max(3, m // 16), max(3, m // 4), m})
runs = [run_timed(replace(setting, m=size), device) for size in sizes]
ladders = [(log_ladder(run), log_ladder(run, secant=True)) for run in runs]

for _, by_secant in ladders:
    assert by_secant["telescoped"] <= by_secant["equation 7"] + 1e-9

table(
    ["", *(f"$m$ = {size:,}" for size in sizes)],
    [
        ["test accuracy", *(percent(run["accuracy"]) for run in runs)],
        ["largest Hessian norm", *(run["hessian_max"] for run in runs)],
        ["largest secant", *(run["secant"].max() for run in runs)],
        ["mean distance, measured", *(log_number(h["true distance"]) for h, _ in ladders)],
        ["telescoped, with Hessian", *(log_number(h["telescoped"]) for h, _ in ladders)],
        ["theorem, with Hessian", *(log_number(h["equation 7"]) for h, _ in ladders)],
        ["theorem, with secant", *(log_number(s["equation 7"]) for _, s in ladders)],
        ["trivial bound", *(log_number(h["trivial"]) for h, _ in ladders)],
    ],
    name="by_size",
)
covered = sum(h["true distance"] <= h["equation 7"] for h, _ in ladders)
say(f"""
    The bounds are on the distance, that is, without the factor $L_g$. Their constants are observed
    maxima, over all runs, except that the Hessian is taken along the first run only. With the
    Hessian norm, the theorem's formula covers the measured distance in {count(covered=covered)} of
    the table's columns, out of {count(columns=len(sizes))}. That makes it a usable heuristic where
    it does, but no theorem, as the next section shows.
    """)

# %% [markdown]
# (claim-relu-hessian-as-smoothness)=
# ## Why $K_S$ cannot be a Hessian norm
#
# The paper defines $K_S$ as a secant constant, and with that meaning its theorem is true. The slip
# comes later, when it needs a number. It [bounds the Hessian](04_spectral_bounds.ipynb) and calls
# the result $K_S$, and [its experiments](05_training_constants.ipynb) measure Hessian norms. For a
# smooth loss that is natural, since a secant is at most the largest Hessian norm between the two
# points. A step in the gradient breaks the link.
#
# :::{admonition} The Hessian in the place of the secant (Section 5.1.1)
# :class: statement false
# :label: hessian-as-smoothness
# For a ReLU network, the $K_S$ of the theorem can be computed as the largest Hessian norm met in
# training.
# :::
#
# Our one neuron is a counterexample. Start it at $u_1 = -10^{-6}$, so that even the last push opens
# the gate, and take $\alpha_0 = 0.01$ and one epoch. We run all $m$ positions of the meeting, so
# the mean is exact, and we take the constants over both runs. The test point is $(1, 0)$.

# %%
flips = {size: gate_flip(size) for size in (100, 1000, 4000)}
for flip in flips.values():
    assert flip.loss_change > flip.bound_with_hessian  # the substitution fails
    assert math.log(flip.loss_change) <= flip.log_bound_with_secant  # the theorem holds

# %% tags=["remove-input"]
table(
    ["$m$", "true change of loss", "bound with Hessian", "Hessian norm", "secant"],
    [[k, f.loss_change, f.bound_with_hessian, f.hessian, f.secant] for k, f in flips.items()],
    name="one_neuron",
)

# %% [markdown]
# The true change of loss *grows* with $m$ over this range, while the supposed bound falls. Three
# objections are worth answering.
#
# - *Kinks, where a pre-activation is exactly zero, are rare.* They are, as
#   [the next chapter](03_relu_measure_zero.ipynb) proves. But no iterate here lies on a kink: the
#   twins need only lie on different sides of one. We could even round the ReLU's corner within
#   $10^{-7}$ of zero, so that the loss is smooth everywhere. The Hessian would be huge inside the
#   rounded corner, but no iterate comes that close, so nothing that we measure would change.
# - *The sample is peculiar.* For a distribution with mass on both points it has positive
#   probability, and the paper's stability must hold with probability 1.
# - *The start is chosen with malice.* It is, but the proof claims its bound for every start. And
#   with the default parameters, the real network above has such secants from a random start.
#
# So the secant constant can be as large as one over the twins' distance, and a bound on the Hessian
# does not limit it. This is where [the paper's main theorem](07_main_theorem.ipynb) breaks.
#
# (claim-relu-corollary-4-4)=
# ## A rate in $m$
#
# Suppose that the constants do stay bounded as the sample grows, as they can for a smooth loss. How
# fast does the gap then fall? The bound loses to $1/m$ in two ways. Growth costs $m^a$, which we
# control by a small first step. Epochs cost $2^\tau$, which is a small power of $m$ if there are
# only logarithmically many. Write $\rho_1$ for the value of $\rho$ with one epoch. The start is now
# random too, and $\beta$ bounds the mean change of loss over starts and orders.
#
# :::{admonition} The gap falls as a power of the sample size (Corollary 4.4)
# :class: statement
# :label: corollary-4-4
# Let the loss lie in $[0, 1]$. Suppose that, for every $m$, almost every sample and replacement,
# and every test point, $K_S \le K$ and $L_S L_g \le \lambda(w_0)$. Here $\lambda$ depends only on
# the start $w_0$, and has the finite mean $\Lambda$. Fix $a_1, c > 0$ with
#
# $$\epsilon = 1 - a_1 - c \log 2 > 0.$$
#
# Train for $\tau \le c \log m$ epochs, with shrinking steps from $\alpha_0 = a_1 \rho_1 / K$. Then
#
# $$\beta \le \left(\alpha_0 + \frac{1}{K}\right) \Lambda\, \tau^{a_1}\, m^{-\epsilon}.$$
#
# With probability $1 - 1/m$ over the sample, the mean of the absolute gap over starts and orders is
# at most of order $m^{-\min(\epsilon, 1/2)}$, up to logarithms.
# :::
#
# :::{prf:proof}
# A larger number is a smoothness constant too, so we may take $K_S = K$ in the theorem. Then
# $2^\tau \le m^{c \log 2}$ and $\alpha_0 U \le \alpha_0 + 1/K$. Also
# $a = a_1 \log(\tau m) / \log m$, so $m^a = (\tau m)^{a_1}$. That gives $\beta$.
#
# The rest uses a result of [chapter 6](06_support_stability.ipynb), and can wait for a second
# reading: up to logarithms, a $\beta$-stable algorithm on $k$ examples has a gap of at most
# $\beta + 1/\sqrt{k}$, with high probability. The paper applies this once, with $k = m$. That
# bounds the mean of the *signed* gap over starts and orders. For the absolute gap we go by blocks.
#
# 1. **Cut.** Fix the start and the orders. Block $k$ holds the examples that the first epoch meets
#    at the steps $k \le I < 2k$, for $k = 1, 2, 4, \dots$ A block's own gap is the risk less the
#    mean loss on that block. The whole gap is the sum of these, each weighted by its block's share
#    of the sample, which is at most $k/m$.
# 2. **A late block is stable.** Hold the examples outside one block fixed. SGD is then a
#    deterministic algorithm on that block's examples, which are still independent. Step 3 of the
#    theorem's proof needed no averaging, and in it $I^{\rho-1} \le (\log m)/k$. So for almost every
#    choice of the other examples, this algorithm's stability is at most
#
#    $$2^\tau \alpha_0\, \lambda(w_0)\, m^a\, \frac{\log m}{k}.$$
#
# 3. **Bound each block.** Apply chapter 6's result to this algorithm, judged once by $f$ and once
#    by $1 - f$, which bounds the block's gap on both sides. After weighting, $k$ cancels: up to
#    logarithms, the block adds at most $\lambda(w_0)\, m^{-\epsilon} + m^{-1/2}$ to the absolute
#    gap. A block of one example is too small for that result, but adds at most $1/m$ anyway.
# 4. **Add up.** There are about $\log_2 m$ blocks. Share a chance of failure of $1/m^2$ among their
#    bounds, which costs only logarithms. That chance is over the sample, for each start and order.
#    So by Markov's inequality, for all but $1/m$ of the samples, a bound fails for at most $1/m$ of
#    the starts and orders. Those add at most $1/m$ to the mean, and averaging over the others turns
#    $\lambda(w_0)$ into at most $\Lambda$.
# :::
#
# The paper asks only that the mean of $L_S L_g$ over starts be "constant" in $m$. One bound on that
# mean, for almost every sample, is enough for $\beta$ and the signed gap. Our proof for the
# absolute gap needs a little more, namely one bound for each start.
#
# The condition hides a price. Since $\rho_1$ tends to zero, $\alpha_0$ must shrink with $m$, as it
# does in the paper's proof. No fixed first step keeps $\epsilon > 0$ for all $m$.

# %% tags=["hide-input"]
paper_l, paper_k = PAPER_CONSTANTS["mnist"]
paper = {"train_lipschitz": paper_l, "test_lipschitz": paper_l, "smoothness": paper_k}
powers = np.arange(2, 46)
share = 1e-3 * paper_k / gb.theory.rho(m=20_000, epochs=1)  # the paper's own a_1

fixed, shrinking = [], []
for size in (10 ** int(power) for power in powers):
    fixed.append(gb.theory.sgd_stability(m=size, epochs=1, alpha0=1e-3, **paper))
    step = share * gb.theory.rho(m=size, epochs=1) / paper_k
    shrinking.append(gb.theory.sgd_stability(m=size, epochs=1, alpha0=step, **paper))
    rate = 2 * size ** (share - 1)  # one epoch, so m^(c log 2) is 2
    assert float(shrinking[-1]) <= (step + 1 / paper_k) * paper_l**2 * rate * (1 + 1e-9)

turn = powers[np.argmin([float(bound) for bound in fixed])]
end = next(
    p for p in powers if decay_exponent(m=10 ** int(p), alpha0=1e-3, smoothness=paper_k) <= 0
)
chart(
    Panel(
        "sample size $m$",
        r"the theorem's bound on $\beta$",
        [
            Curve(r"$\alpha_0 = 0.001$", 10.0**powers, [float(b) for b in fixed]),
            Curve(r"$\alpha_0 \propto \rho_1$", 10.0**powers, [float(b) for b in shrinking]),
        ],
        log="xy",
        levels={"trivial, for a loss in [0, 1]": 1},
    ),
    name="rate",
    alt="""With a fixed first step the bound falls and then rises again; a shrinking one keeps it
    falling.""",
    caption=f"""The theorem with the paper's MNIST constants, taken on trust. With a fixed first
    step, the exponent $a$ grows with $m$. The bound is least near $m$ =
    {number(least_bound_at=10.0**turn)}, and $a$ has passed 1 by $m$ =
    {number(condition_fails_by=10.0**end)}. So the shrinking matters for the asymptotic rate, while
    a fixed step serves for any sample that exists.""",
)

# %% [markdown]
# ## At the paper's scale
#
# The paper trains on 20,000 examples with $\alpha_t = 0.001/t$, and does not say for how many
# epochs. Here are both bounds on $\beta$, with its MNIST constants and with [those that we
# measure](05_training_constants.ipynb) in one epoch. As in the paper, $L_g = L_S$ and $K_S$ is a
# Hessian norm, so these are estimates and not certificates.

# %% tags=["remove-input"]
record = load_record("experiment-1")
ours = record.where(dataset="mnist")
rows = []
for source, (big_l, big_k), passes in (
    ("paper's, 1 epoch", PAPER_CONSTANTS["mnist"], 1),
    ("paper's, 5 epochs", PAPER_CONSTANTS["mnist"], 5),
    ("ours, 1 epoch", largest_norms(ours), 1),
):
    constants = {"train_lipschitz": big_l, "test_lipschitz": big_l, "smoothness": big_k}
    sizes = {"m": 20_000, "epochs": passes, "alpha0": 1e-3}
    sharper = [
        gb.theory.telescoped_stability(m=20_000, step_sizes=steps, **constants)
        for steps in (gb.theory.step_sizes(name, **sizes) for name in ("slow", "inverse"))
    ]
    rows.append([source, big_l, big_k, gb.theory.sgd_stability(**sizes, **constants), *sharper])
header = ["constants", "$L_S$", "$K_S$", "theorem", "telescoped", "with $0.001/t$"]
table(header, rows, name="paper_scale")
say(f"""
    The theorem and the column beside it pay for the largest steps that the slow schedule allows.
    The last column is the telescoped bound for the steps actually run. The bounds are small, but
    the networks behind the last row reach
    {percent(paper_scale_accuracy=ours["accuracy"][:, -1].mean())} test accuracy. [Chapter
    10](10_slack.ipynb) looks for a way of training that both learns and keeps a useful bound.

    {describe(record)}
    """)

# %% [markdown]
# ## Exercises
#
# **1.** Show that the distance after a later meeting can be more than twice the distance just
# before it. Use $f(w, \pm 1) = \pm w$, $f(w, 0) = w^2$, $\alpha_t = 1/t$, and two epochs on the
# sample $\{0, 1\}$, in the orders $1, 0$ and $0, 1$. The twin meets $-1$ in the place of each $1$.

# %% tags=["solution"]
order, steps = np.array([1, 0, 0, 1]), 1 / np.arange(1, 5)
gaps = [2 * abs(final_weight(order[:k], steps[:k], K=-2)) for k in range(1, 5)]
assert gaps[3] > 2 * gaps[2]
listed = ", ".join(number(gap, name=f"distance_after_{k}") for k, gap in enumerate(gaps, start=1))
say(f"""
    The distances are {listed}. The second step brings the twins together, and the next meeting
    parts them again. The recursion's *bound* still holds the first push, and a later push is no
    larger, so the bound does at most double.
    """)

# %% [markdown]
# **2.** Replace ReLU by tanh, which has no gates. How does the largest secant compare with the
# largest Hessian norm now?

# %% tags=["solution"]
smaller = replace(setting, variant="tanh", m=min(m, 40), width=min(width, 16), epochs=1)
smooth = smaller.draw(device)
smooth_secants = gb.train_twins(**twin_arguments(smooth, 1, 0), loss=loss, device=device).secants
smooth_hessians = smooth.train_sgd(hessian_every=1).hessian_norms
say(f"""
    The largest secant is {number(tanh_secant=smooth_secants.max())}, and the largest Hessian norm
    {number(tanh_hessian=smooth_hessians.max())}. For a smooth network the secant is at most the
    Hessian norm somewhere between the twins, and the Hessian changes little over a short distance.
    So the paper's way of measuring $K_S$ is sound as long as the twins stay close.
    """)

# %% [markdown]
# **3.** Why must the sum of the steps be small? Take one epoch with a constant step size $\alpha$
# that does not depend on $m$, and find how the telescoped bound depends on $m$.

# %% tags=["solution"]
constant = {
    size: gb.theory.telescoped_stability(m=size, step_sizes=np.full(size, 0.01), **ones)
    for size in (100, 10_000)
}
say(rf"""
    The product is $(1 + \alpha K_S)^m$, which grows exponentially and soon beats the factor $1/m$.
    With $\alpha = 0.01$ and all constants 1, the bound is {number(constant_100=constant[100])} for
    100 examples and {number(constant_10000=constant[10_000])} for 10,000. The product is about
    $\exp(K_S \sum_t \alpha_t)$, so the steps must add up to less than about $\log m / K_S$.
    """)

# %% [markdown]
# **4.** Write the recursion of the proof's first step as code. The function
# `allowed(step_sizes, meetings, lipschitz, secants)` gets one entry of each list for each step, and
# returns the list of bounds on $\delta_1, \dots, \delta_T$. A step's own secant stands for $K_S$.


# %% tags=["solution", "exercise"]
def allowed(step_sizes, meetings, lipschitz, secants):
    """Return the bound on the twins' distance after each step."""
    # BEGIN SOLUTION
    bounds = [0.0]
    for size, meets, secant in zip(step_sizes, meetings, secants, strict=True):
        push, growth = (2 * size * lipschitz, 1) if meets else (0, 1 + size * secant)
        bounds.append(growth * bounds[-1] + push)
    return bounds[1:]
    # END SOLUTION


# %% tags=["solution", "check"]
case = {"step_sizes": [0.5, 0.4, 0.3, 0.2, 0.1], "lipschitz": 3.0}
meets, slopes = [False, True, False, True, False], [1.0, 2.0, 3.0, 4.0, 5.0]
yours = allowed(**case, meetings=meets, secants=slopes)
logs = log_envelope(**case, replaced=np.array(meets), smoothness=np.array(slopes))
assert len(yours) == 5
assert np.allclose(yours, np.exp(logs))
print("The check passes.")

# %% [markdown]
# ## Further reading
#
# {cite:t}`hardt2016` introduce the recursion, and show that for a smooth convex loss a small shared
# step never increases the distance. {cite:t}`kuzborskij2018` let its constants depend on the data
# and the start. [Chapter 23](23_small_gradients.ipynb) gets guarantees from small gradients without
# any smoothness across a gate, and [chapter 25](25_influence.ipynb) solves the recursion to first
# order, without taking any norm.

# %% tags=["remove-input"]
rerun()
