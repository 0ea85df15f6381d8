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
# # The constants along training
#
# The [bound on twins](02_sgd_recursion.ipynb) rests on two numbers. One is $L_S$, the largest
# gradient that SGD meets, which limits how hard one example can push. The other is the smoothness
# $K_S$, which limits how fast the push can grow. How large are they on real data, and do they stay
# put as training goes on?
#
# The paper {cite:p}`pandey2024` reports that they level off, and under its step sizes they do. But
# in our runs, from an ordinary random start, those steps are so small that the network stays near
# chance: the constants are those of the start, and a network that lowers its loss has larger ones.

# %% tags=["parameters"]
dataset: str = "mnist-5k"  # a data set's name, or the path of a file or folder of examples
m: int = 4000  # training examples, at most those of the data set; in [3, inf)
hidden_layers: int = 1  # hidden layers; in [1, 8]
width: int = 128  # units in each hidden layer; in [1, 8192]
epochs: int = 1  # passes over the sample; in [1, 1000]
step_size: float = 0.001  # the first step size; in (0, inf)
schedule: str = "inverse"  # the paper's steps fall like 1 / t; one of inverse, slow, constant
learning_step: float = 0.01  # the constant step size of the comparison; in (0, inf)
seeds: int = 3  # initialisations; in [1, 100]
seed: int = 0  # the first of them, and the sample's; in [0, 1e15]
device: str = "cpu"  # cpu, cuda, cuda:N or auto
# main: largest_gradient, largest_hessian, test_accuracy
# curves: live.hessian_norm, live.test_accuracy
# seconds: 6 + seeds * epochs * (m / 4000) * (width / 128) * (1.5 + 50 * (hidden_layers - 1)**2)
# bytes: 120 * width * (m + 784 + width * (hidden_layers - 1))

# %% tags=["hide-cell"]
import math

import numpy as np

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
    named,
    number,
    percent,
    rerun,
    say,
    table,
)
from genbounds.experiments import describe, load_record
from genbounds.papers.stability import (
    AGREEMENT,
    OPEN_SETTINGS,
    PAPER_CONSTANTS,
    PLATEAU,
    check_experiment_1,
    largest_norms,
)

accept_parameters("training_constants", globals())

# %%
from dataclasses import replace

import torch

import genbounds as gb
from genbounds.experiments import run_live
from genbounds.papers.stability import TrainingConstants

data = gb.load_dataset(dataset)

# %% [markdown]
# ## How far can the steps carry a network?
#
# A step moves the weights by the step size times the gradient's norm. So a whole run can move them
# by at most $L_S$ times the *sum* of its step sizes. That sum is the run's budget, and it is worth
# knowing before we look at any constant. If the budget is tiny, the weights stay where they began,
# and whatever we measure will look steady.

# %% tags=["hide-input"]
looks = {"inverse": "α₀ / t", "slow": "the slow schedule", "constant": "constant α₀"}


def draw_budget(examples, passes):
    t = np.unique(np.rint(np.geomspace(1, examples * passes, 60)).astype(int))
    steps = {
        name: gb.theory.step_sizes(name, alpha0=1, m=examples, epochs=passes) for name in looks
    }
    sizes = [Curve(label, t, steps[name][t - 1]) for name, label in looks.items()]
    sums = [Curve(label, t, steps[name].cumsum()[t - 1]) for name, label in looks.items()]
    return Frame(
        [
            Panel("step t", "step size, in units of α₀", sizes, log="xy"),
            Panel("step t", "sum so far, in units of α₀", sums, log="xy"),
        ],
        f"In {examples * passes:,} steps, α₀ / t covers as much ground as "
        f"{steps['inverse'].sum():.0f} constant steps, and the slow schedule as much as "
        f"{steps['slow'].sum():.0f}.",
    )


explore(
    draw_budget,
    name="budget",
    alt="""Three schedules of step sizes and their running sums. The sums of the two shrinking
    schedules barely grow.""",
    caption="""Three schedules with the same first step $\\alpha_0$. The paper's experiments run
    $\\alpha_0 / t$, and its theory allows the [slow schedule](02_sgd_recursion.ipynb). Add examples
    or epochs: the budget of a shrinking schedule hardly notices.""",
    examples=Slider("examples, m", [100, 1000, 4000, 20_000, 60_000], start=20_000),
    passes=Slider("epochs", [1, 2, 5, 10]),
)

# %% [markdown]
# (claim-relu-experiment-1)=
# ## The experiment
#
# :::{admonition} The constants level off (Experiment 1)
# :class: statement inconclusive
# :label: experiment-1
# Train a ReLU network with one hidden layer on 20,000 images, one at a time, with cross-entropy and
# the step size $\alpha_t = 0.001/t$. At each step, take the norms of that example's gradient and
# Hessian. Their maxima over ten initialisations estimate $L_S$ and $K_S$. The paper finds that they
# settle early, at values small enough for its condition $\alpha_0 K_S \le \rho$.
# :::
#
# Here $\rho = \log\log m / \log T$, for $m$ examples and $T$ steps. The condition says that the
# exponent $a = \alpha_0 K_S / \rho$ is at most 1, which keeps the
# [bound on twins](02_sgd_recursion.ipynb) from growing with $m$.
#
# An observed maximum is not the supremum that the bound needs, which ranges over every order and
# almost every sample. Nor is a Hessian norm the secant constant that its proof uses. In this
# chapter we follow the paper, and write $L_S$ and $K_S$ for the observed maxima. They are
# estimates, and certify nothing.
#
# ### Measuring at every step
#
# With 128 hidden units, a network for MNIST has about a hundred thousand weights, so its Hessian
# has $10^{10}$ entries. We still get both norms exactly, and cheaply, because a single example can
# bend the loss in very few independent ways. (This section is about one hidden layer. For deeper
# networks the library finds the Hessian's norm by iteration.)
#
# Let $x$ and $h$ be the inputs of the two layers, each with a 1 appended for the bias. The network
# has $C$ outputs. Let $g$ be the loss's gradient in those outputs, and $d$ its gradient in the
# hidden pre-activations.
#
# :::{admonition} The two norms, for one example
# :class: statement
# :label: two-norms
# Where no pre-activation is zero, the gradient has
#
# $$\|\nabla f\|^2 = \|d\|^2 \|x\|^2 + \|g\|^2 \|h\|^2.$$
#
# Each eigenvalue of the Hessian is $0$, or $\pm\|g\| \|x\|$, or an eigenvalue of a matrix with at
# most $3C + 2$ rows.
# :::
#
# :::{prf:proof}
# The first layer's gradient is the matrix $d x^\top$, and the squares of its entries add up to
# $\|d\|^2 \|x\|^2$. The second layer's is $g h^\top$. That gives the first part. For the second,
# change the two layers by $\Delta_1$ and $\Delta_2$, and count the directions that matter.
#
# 1. The first layer's change matters only through $u$, the entries of $\Delta_1 x$ at the open
#    units. If the matrix $M$ holds those units' outgoing weights, the output moves by
#    $Mu + \Delta_2 h$ to first order.
# 2. With $\ell''$ the loss's Hessian in the output, the second derivative of $f$ is
#
#    $$(Mu + \Delta_2 h)^\top \ell''\, (Mu + \Delta_2 h) + 2\, g^\top \Delta_2\, u.$$
#
# 3. Let $V$ be the span of the hidden activations and the rows of $M$, of dimension at most
#    $C + 1$. The part of $u$ outside $V$ appears only in the last term, paired with a direction of
#    $\Delta_2$ that appears nowhere else. Moving the weights by $p$ and $q$ along such a pair adds
#    $2\|g\| \|x\|\, pq$, and that quadratic form has the eigenvalues $\pm\|g\| \|x\|$.
# 4. What remains is $u$ in $V$; the $C$ entries of $\Delta_2 h$; and $g^\top \Delta_2$ on $V$. That
#    makes $(C + 1) + C + (C + 1)$ directions.
# :::
#
# ### By hand
#
# We measure one example on a network of the paper's shape. Autograd gives the gradient $\nabla f$.
# It also gives the Hessian times any vector $v$, without forming the Hessian: that product is the
# gradient of the number $\nabla f \cdot v$.
#
# *Lanczos's method* needs nothing else. Start from a random unit vector. Multiply it by the
# Hessian, remove the parts along the last two vectors, and scale what is left to get the next. The
# vectors come out orthogonal, and in their basis the Hessian is a small matrix with three
# diagonals, whose extreme eigenvalues approach the Hessian's own. In exact arithmetic the method
# ends within as many steps as there are distinct eigenvalues, here at most $3C + 5$. We take twice
# as many, to allow for rounding.

# %%
model = gb.mlp([data.features, 128, data.classes], seed=seed, dtype=torch.float64)
x, y = data.train.x[:1].double(), data.train.y[:1]


def gradient_of(value):
    parts = torch.autograd.grad(value, list(model.parameters()), create_graph=True)
    return torch.cat([part.flatten() for part in parts])


gradient = gradient_of(torch.nn.functional.cross_entropy(model(x), y))

steps = 2 * (3 * data.classes + 5)
small = torch.zeros(steps + 1, steps + 1, dtype=torch.float64)  # its lower half
v = torch.randn(len(gradient), generator=torch.Generator().manual_seed(0), dtype=torch.float64)
v, previous, length = v / v.norm(), 0, 0
for k in range(steps):
    product = gradient_of(gradient @ v).detach()  # the Hessian times v
    small[k, k] = along = product @ v
    rest = product - along * v - length * previous
    small[k + 1, k] = length = rest.norm()
    v, previous = rest / length, v
hessian_norm = torch.linalg.eigvalsh(small[:steps, :steps]).abs().max()

assert torch.isclose(gradient.norm(), gb.gradient_norms(model, x, y)[0])
# Where the top eigenvalues nearly coincide, the last digits come slowly.
assert torch.isclose(hessian_norm, gb.hessian_norms(model, x, y)[0], rtol=1e-3)

# %% tags=["remove-input"]
say(f"""
    The network has {count(weights=len(gradient))} weights. Both ways give a gradient norm of
    {number(one_gradient=gradient.detach().norm())}, and a Hessian norm of
    {number(one_hessian=hessian_norm)}. This way works for any network, at the cost of {steps}
    backward passes here. For one hidden layer the library uses the formula and the small matrix of
    the proof instead, which is what lets it measure every step of a run.
    """)

# %% [markdown]
# ## A live run
#
# We run the experiment twice: with the chosen schedule, which by default is the paper's, and with a
# constant step size for comparison.

# %%
setting = TrainingConstants(
    dataset=dataset,
    m=m,
    hidden_layers=hidden_layers,
    width=width,
    epochs=epochs,
    alpha0=step_size,
    schedule=schedule,
    seed=seed,
    data_seed=seed,
)
draw = setting.draw(device)
learning = replace(setting, schedule="constant", alpha0=learning_step)
live = {
    name: run_live([replace(spec, seed=seed + k) for k in range(seeds)], device)
    for name, spec in (("chosen schedule", setting), ("comparison", learning))
}

# No run can move farther than its steps, times the largest gradient.
for run in live["chosen schedule"]:
    assert run["distance_moved"] <= draw.step_sizes.sum() * run["gradient_max"].max() * (1 + 1e-6)


# %% tags=["remove-input"]
def running(record, norm, name):
    """The running maximum over all seeds, and the running mean."""
    ends = record["block_ends"][0]
    sums = np.cumsum(record[f"{norm}_mean"].mean(0) * np.diff(ends, prepend=0))
    largest = np.maximum.accumulate(record[f"{norm}_max"].max(0))
    return [
        Curve(f"{name}: maximum", ends, largest, family=name),
        Curve(f"{name}: mean", ends, sums / ends, "dashed", family=name),
    ]


def accuracy_panel(records, classes):
    curves = []
    for name, record in records.items():
        share = record["accuracy"]
        band = share.min(0), share.max(0)
        steps = record["checkpoints"][0]
        curves.append(Curve(f"{name}: mean", steps, share.mean(0), "dashed", band, family=name))
    return Panel("step", "test accuracy", curves, levels={"chance": 1 / classes}, y_range=(0, 1))


def norm_panels(records):
    return [
        Panel(
            "step",
            label,
            [curve for name, record in records.items() for curve in running(record, norm, name)],
            y_range=(0, None),
        )
        for norm, label in (("gradient", "gradient norm"), ("hessian", "Hessian norm"))
    ]


chart(
    *norm_panels(live),
    accuracy_panel(live, data.classes),
    name="live",
    alt="Running maxima and means of the gradient and Hessian norms, with the test accuracy.",
    caption=f"""The running maximum and mean of both norms, on {m:,} examples of
    {data_title(dataset)}, over
    {"one initialisation" if seeds == 1 else f"{seeds} initialisations"}. The chosen schedule is
    "{schedule}", from {step_size:g}, and the comparison has constant steps of {learning_step:g}.
    Read the norms with the accuracy, whose band is the range over the runs: a flat curve means
    little if the network is not changing.""",
)
chosen, comparison = live.values()
(chosen_l, chosen_k), (comparison_l, comparison_k) = map(largest_norms, live.values())
say(f"""
    Under the chosen schedule, $L_S$ = {number(largest_gradient=chosen_l)} and $K_S$ =
    {number(largest_hessian=chosen_k)}. The weights move by
    {number(distance_moved=chosen["distance_moved"].mean())} on average, and reach
    {percent(test_accuracy=chosen["accuracy"][:, -1].mean())} test accuracy. In the comparison,
    $L_S$ = {number(comparison_gradient=comparison_l)} and $K_S$ =
    {number(comparison_hessian=comparison_k)}. There the weights move by
    {number(comparison_distance=comparison["distance_moved"].mean())}, and reach
    {percent(comparison_accuracy=comparison["accuracy"][:, -1].mean())}.
    """)
if any(r["gradient_max"].max() > 1000 * r["gradient_max"][:, 0].min() for r in live.values()):
    say("**A run has diverged**: its gradient grew over 1,000 times. Smaller steps are wanted.")

# %% [markdown]
# ## At the paper's scale
#
# The stored record has both of the paper's data sets, 20,000 training and 1,000 test images, ten
# initialisations, and both norms at every step. It does not depend on this chapter's parameters.

# %% tags=["remove-input"]
record = load_record("experiment-1")
by_dataset = record.by("dataset")
chart(
    *norm_panels(by_dataset),
    accuracy_panel(by_dataset, classes=10),
    name="paper_scale",
    alt="At the paper's scale both maxima level off early, and the accuracy stays near chance.",
    caption="""The counterpart of the paper's figure 1, with the accuracy added. The maxima are over
    all ten runs.""",
)
rows = []
for name, group in by_dataset.items():
    (big_l, big_k), (paper_l, paper_k) = largest_norms(group), PAPER_CONSTANTS[name]
    share = percent(group["accuracy"][:, -1].mean())
    quoted = number(paper_l, 7), number(paper_k, 7)
    rows.append([name, number(big_l, 4), quoted[0], number(big_k, 4), quoted[1], share])
header = ["data", "our $L_S$", "paper's $L_S$", "our $K_S$", "paper's $K_S$", "accuracy"]
table(header, rows, name="constants")
shares = " and ".join(
    percent(largest_norms(group)[1] / PAPER_CONSTANTS[name][1], digits=0, name=f"{name}_share")
    for name, group in by_dataset.items()
)
spec = record.runs[0].spec
total = gb.theory.step_sizes("inverse", alpha0=spec["alpha0"], m=spec["m"]).sum()
say(f"""
    {describe(record)}

    The steps of the whole epoch add up to {number(step_sum=total)}, and no run moves its weights by
    more than {number(farthest_move=record["distance_moved"].max())}. The mean test accuracy, over
    both data sets, goes from {percent(accuracy_at_start=record["accuracy"][:, 0].mean())} to
    {percent(accuracy_at_end=record["accuracy"][:, -1].mean())}. The largest $\\alpha_0 K_S$ is
    {number(step_times_hessian=spec["alpha0"] * record["hessian_max"].max())}, against $\\rho$ =
    {number(rho=gb.theory.rho(m=spec["m"], epochs=spec["epochs"]))}.

    Our $K_S$ is {shares} of the paper's. **Verdict: {check_experiment_1().verdict}.** We ask each
    maximum to have {percent(plateau=PLATEAU, digits=0)} of its final value at half time, and the
    step-size condition to hold; otherwise the experiment is not reproduced. It is reproduced if all
    four constants are also within {percent(agreement=AGREEMENT, digits=0)} of the paper's, and
    inconclusive if they are not, because the paper leaves settings open that move them.
    """)

# %% [markdown]
# ### What the paper leaves open
#
# The version under review does not give the settings below. We chose the usual default for each,
# and did not adjust any of them towards the paper's numbers.
#
# | setting | our choice |
# |---|---|
# | width | 128, as in the paper's Experiment 3 |
# | biases and initialisation | PyTorch's defaults |
# | input scaling | pixels in $[0, 1]$ |
# | epochs | one |
# | the Hessian's norm | spectral, which is the one that bounds a gradient's change |
# | steps measured | all; the paper's figure has a point every 20 |
# | sample | one, shared by the ten runs, each with its own order |
#
# Here is the effect of changing them one at a time. The last two rows change the schedule: to the
# slow decay that the paper's theory allows but its experiments do not run, and to a constant.

# %% tags=["remove-input"]
settings = load_record("experiment-1-settings")
usual = {name: spec[name] for name in ("width", "scaling", "initialisation", "epochs", "schedule")}
wording = {
    "standardised": "pixels standardised",
    "symmetric": "pixels in $[-1, 1]$",
    "he": "He initialisation",
    "slow": r"steps $0.001/t^{1-\rho}$",
    "constant": "constant steps of 0.001",
}
for name, group in settings.by("dataset").items():
    rows = [["*the paper*", *(number(value, 7) for value in PAPER_CONSTANTS[name]), "not given"]]
    for change in OPEN_SETTINGS:
        runs = group.where(**usual | change)
        share = percent(runs["accuracy"][:, -1].mean())
        key, value = next(iter(change.items()), (None, None))
        label = wording.get(value, f"{key} {value}") if change else "our choices"
        rows.append([label, *largest_norms(runs), share])
        if not change:
            sampled = runs["gradient_max_sampled"].max(), runs["hessian_max_sampled"].max()
            rows.append(["every 20th step only", *sampled, share])
            rows.append(["spectral norm, at the end", "", runs["final_spectral"].max(), share])
            rows.append(["Frobenius norm, at the end", "", runs["final_frobenius"].max(), share])
    table([name, "$L_S$", "$K_S$", "accuracy"], rows, name=f"settings_{name.replace('-', '_')}")
say(f"""
    The two rows marked "at the end" take the Hessian of every training example at the final
    weights.

    {describe(settings)}
    """)

# %% [markdown]
# ## What the experiment can show
#
# The paper concludes that the constants "do not grow with the size of the training set". A running
# maximum at one $m$, with weights that hardly move, shows something weaker: that within a few
# thousand steps, one of ten runs meets an image that is nearly as extreme as any in the sample. The
# [next experiment](09_gap_and_labels.ipynb) varies $m$.
#
# It would be too much to say that so small a budget can never learn. It cannot lower the *loss* by
# much, since the loss changes by at most the gradient's norm times the distance moved. But accuracy
# depends only on which output is largest. From a random start, a tiny move is drowned by the random
# outputs that are already there. From a start whose outputs are all zero it is not, and
# [chapter 10](10_slack.ipynb) explores that case, with tiny constant steps.
#
# The experiment also lies outside the paper's theorems in two small ways, which it shares with most
# practice: cross-entropy is unbounded, and the network has ten outputs where they assume one.
#
# ## Exercises
#
# **1.** If the constants belong to the initialisation, they should be predictable from the inputs.
# Which inputs have the largest gradients?

# %% tags=["solution"]
lengths = draw.train.x.norm(dim=1)
norms = gb.gradient_norms(draw.model, draw.train.x, draw.train.y).cpu()
correlation = np.corrcoef(lengths, norms)[0, 1]
say(rf"""
    At initialisation $\|g\|$ is much the same for every example, and $\|h\|$ is roughly
    proportional to $\|x\|$. So the formula for one hidden layer predicts that the longest inputs
    lead. In this run, the correlation between an input's length and its gradient norm is
    {number(length_correlation=correlation, digits=2)}.
    """)

# %% [markdown]
# **2.** With steps $\alpha_0 / t$, how many steps does it take to cover as much ground as 20,000
# constant steps of the same $\alpha_0$?

# %% tags=["solution"]
harmonic = gb.theory.step_sizes("inverse", alpha0=1, m=20_000).sum()
assert math.isclose(harmonic, math.log(20_000) + np.euler_gamma, rel_tol=1e-5)
powers_of_ten = (20_000 - np.euler_gamma) / math.log(10)
say(rf"""
    The first $T$ steps add up to about $\alpha_0 (\log T + 0.577)$, which is
    {number(harmonic_sum=harmonic)} $\alpha_0$ for one epoch. Reaching $20{{,}}000\,\alpha_0$ takes
    about $10^{{{named(powers_of_ten=powers_of_ten):.0f}}}$ steps. No number of epochs that we could
    run adds much to this schedule's budget.
    """)

# %% [markdown]
# **3.** Autograd gave us one example's gradient at a time. The formula for $\|\nabla f\|^2$ gives
# the norms of a whole batch at once, and never forms a gradient. Use it to write
# `gradient_norms(model, x, y)`, with no autograd and no loop, for a network from `gb.mlp` with one
# hidden layer. The loss is cross-entropy, for which $g$ is the softmax of the outputs, less 1 at
# the label.


# %% tags=["solution", "exercise"]
@torch.no_grad()
def gradient_norms(model, x, y):
    """Return the norm of each example's gradient, for inputs x and labels y."""
    # BEGIN SOLUTION
    h = model[0](x).relu()
    g = model[2](h).softmax(1)
    g[torch.arange(len(y)), y] -= 1
    d = (g @ model[2].weight) * (h > 0)
    first = d.square().sum(1) * (x.square().sum(1) + 1)  # the 1 is the bias's input
    second = g.square().sum(1) * (h.square().sum(1) + 1)
    return (first + second).sqrt()
    # END SOLUTION


# %% tags=["solution", "check"]
net = gb.mlp([data.features, 16, data.classes], seed=1, dtype=torch.float64)
batch = data.train.x[:50].double(), data.train.y[:50]
assert torch.allclose(gradient_norms(net, *batch), gb.gradient_norms(net, *batch))
print("The check passes.")

# %% [markdown]
# ## Further reading
#
# {cite:t}`bottou2018` explain why SGD's classical theory wants step sizes whose sum diverges, and
# what shrinking them costs. {cite:t}`kuzborskij2018` bound stability by the risk and the curvature
# at the start. The [next chapter](06_support_stability.ipynb) turns stability into a bound on the
# gap.

# %% tags=["remove-input"]
rerun()
