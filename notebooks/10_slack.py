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
# # Where the slack is
#
# Under the step sizes of the stability paper's experiments {cite:p}`pandey2024` its bound is small,
# but [our networks do not learn](05_training_constants.ipynb). A bound is worth having only for a
# network that does. Is there a way of training in which the network learns and the bound still says
# something?
#
# In our runs, the bound stays small only while the loss hardly falls. From a well-chosen start, and
# with constant steps in place of the falling ones that the paper's main theorem needs, a network
# can classify most examples correctly even so; but there the bound is about a loss that says
# nothing of the network's errors.

# %% tags=["parameters"]
dataset: str = "mnist-5k"  # a data set's name, or the path of a file or folder of examples
m: int = 1000  # training examples, at most those of the data set; in [3, inf)
width: int = 64  # units in each hidden layer; in [1, 8192]
hidden_layers: int = 1  # except for the gate-aware bound, which needs one; in [1, 100]
step_size: float = 0.1  # the largest first step size of the live ladder; in (0, inf)
schedule: str = "slow"  # its schedule; one of slow, inverse, constant
twins: int = 10  # twins for each run; in [1, 1000]
samples: int = 8  # samples for the average stability; in [2, 1000]
seed: int = 0  # the first seed; in [0, 1e15]
device: str = "cpu"  # cpu, cuda, cuda:N or auto
# main: test_accuracy, twin_distance, zeroed_accuracy
# curves: one_pair
# seconds: 4 + m * twins * (1 + samples) * (width / 64) * hidden_layers**2 / 15000
# bytes: 4e8 + 2e4 * m + 32 * (twins + 4) * width * (784 + width * (hidden_layers - 1))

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
    pictures,
    rerun,
    say,
    table,
)
from genbounds.experiments import describe, interval, load_record
from genbounds.papers.stability import error_bound
from genbounds.theory.stability import telescoped_stability

accept_parameters("slack", globals())
record = load_record("step-size-map")
cells = {name: group.by("alpha0") for name, group in record.by("schedule").items()}
# The library's names for the bounds, and ours.
BOUNDS = {
    "equation 7": "the paper's",
    "second moment": "typical gradient",
    "telescoped": "telescoped",
}

# %%
import itertools
import math
from dataclasses import replace

import numpy as np
import torch

import genbounds as gb
from genbounds.experiments import run_live
from genbounds.papers.stability import (
    AverageStability,
    Twins,
    ZeroedStart,
    log_ladder,
    stability_bound,
    twin_arguments,
)
from genbounds.theory.generalization import bousquet_elisseeff
from genbounds.theory.stability import log_envelope, log_recursion
from genbounds.train.sgd import gate_aware_terms

common = {"dataset": dataset, "m": m, "width": width, "hidden_layers": hidden_layers}
seeds = {"seed": seed, "data_seed": seed}
setting = Twins(
    **common,
    **seeds,
    twins=twins,
    alpha0=step_size,
    schedule=schedule,
    gate_aware=hidden_layers == 1,
)
draw = replace(setting, hidden_layers=1).draw(device)

# %% [markdown]
# ## A race between learning and the bound
#
# Recall [the recursion](02_sgd_recursion.ipynb). Two runs of SGD, the *twins*, differ in one of $m$
# examples. Step $t$ has the size $\alpha_t$, and can multiply their distance by $1 + \alpha_t K_S$,
# where $K_S$ says how fast the gradient changes. Its sharpest form, the *telescoped* bound on the
# stability $\beta$, is
#
# $$\beta \le \frac{2 L_S L_g}{m K_S} \left(\prod_t (1 + \alpha_t K_S) - 1\right),$$
#
# where $L_S$ and $L_g$ are the largest gradients on training and on test examples. The product is
# about $\exp(K_S \sum_t \alpha_t)$. So the bound is exponential in the total of the step sizes, and
# that same total is what lowers the loss. The picture uses a loss in $[0, 1]$, which the next
# section defines, so the trivial bound on $\beta$ is 1.

# %% tags=["hide-input"]
constant = cells["constant"]
accuracies = [cell["accuracy"].mean() for cell in constant.values()]
taken = np.unique(np.geomspace(1, 20_000, 40).astype(int))


def draw_race(size):
    cell = constant[size]
    run = max(cell, key=lambda each: stability_bound(each, "telescoped").log_value)
    constants = {
        "train_lipschitz": run["twin_lipschitz"].max(),
        "test_lipschitz": run["test_lipschitz"].max(),
        "smoothness": run["hessian_max"].max(),
    }
    logs = [
        telescoped_stability(m=20_000, step_sizes=np.full(t, size), **constants).log_value
        for t in taken
    ]
    powers, measured = np.array(logs) / math.log(10), cell["worst_loss_change"].max()
    race = [
        Curve("bound on β", taken, powers, family="bound"),
        Curve(
            "measured at the end", taken[-1:], [math.log10(measured)], "points", family="measured"
        ),
    ]
    learning = [
        Curve("test accuracy", list(constant), accuracies, family="test"),
        Curve("this step size", [size], [cell["accuracy"].mean()], "points", family="test"),
    ]
    return Frame(
        [
            Panel(
                "steps taken",
                "β, in powers of ten",
                race,
                log="x",
                levels={"trivial bound": 0},
                y_range=(-10, 6),
            ),
            Panel("step size", "test accuracy", learning, log="x", y_range=(0, 1)),
        ],
        f"The network reaches {cell['accuracy'].mean():.0%} accuracy. Its twins' losses differ by "
        f"{measured:.2g}, and the bound ends at 10 to the power {powers[-1]:,.0f}.",
    )


explore(
    draw_race,
    size=Slider("constant step size", list(constant), start=0.003),
    name="race",
    alt="""The bound creeps up and then explodes during training, far above the measured stability.
    Accuracy rises with the step size, and falls at the largest.""",
    caption="""One epoch on 20,000 MNIST images. At all but the smallest step sizes, the bound
    creeps up and then explodes. It uses the largest constants of the worst of three seeds. The real
    twins end close together up to a step size of about 0.03. The accuracy at the end rises until a
    step size of 0.1. Lower the step size until the bound stays below the trivial one, and watch the
    accuracy.""",
)

# %% [markdown]
# ## A map of step sizes
#
# A bound is *vacuous* if it says no more than we knew without it. That needs a bounded loss, so
# here we train on a cross-entropy that is squeezed smoothly into $[0, 1]$: it is
# $\log(\epsilon + (1 - \epsilon)\, p_y) / \log\epsilon$, where $p_y$ is the probability given to
# the label and $\epsilon = 0.001$. Its gradients are about seven times smaller than the usual ones,
# so it wants larger steps.
#
# Each cell of the map below is one epoch on 20,000 MNIST images with 128 hidden units, for three
# seeds with twelve twins each. We give the bounds every advantage: their constants are observed
# maxima, and $K_S$ is the Hessian norm. So a bound that is vacuous here would be vacuous with the
# paper's own constants, and one that is not is only an estimate.
#
# The measured stability is the change of loss between twins, averaged over the step at which they
# part, at the worst of 1,000 test images. It is neither an upper nor a lower bound on $\beta$: a
# maximum of noisy means errs upward, while changing the replaced example from twin to twin dilutes
# the worst case.


# %%
def worst(cell, rung, secant=False):
    """The largest of the seeds' bounds on beta, or None if the bound does not apply."""
    bounds = [stability_bound(run, rung, secant=secant) for run in cell]
    return None if bounds[0] is None else max(bounds, key=lambda bound: bound.log_value)


def gap_bound(cell, secant=False):
    beta = worst(cell, "telescoped", secant)
    return bousquet_elisseeff(beta=beta, m=cell.runs[0].spec["m"], delta=0.05)


# %% tags=["hide-input"]
def grid(read):
    return np.array([[read(cell) for cell in row.values()] for row in cells.values()], dtype=float)


def in_cell(power):
    return format(power, ",.0f" if abs(power) >= 10 else ".1f" if abs(power) >= 0.05 else ".1g")


def exponents(read):
    """Shades and texts for a grid of natural logarithms: blue below 1, and orange above."""
    powers = grid(read) / math.log(10)
    texts = [[in_cell(p).replace("-", "−") for p in row] for row in powers]
    return 0.5 - np.sign(powers) * (0.15 + np.minimum(abs(powers), 6) / 20), texts


accuracy = grid(lambda cell: cell["accuracy"].mean())
maps = {
    "test accuracy, %": (accuracy, [[f"{100 * a:.0f}" for a in row] for row in accuracy]),
    r"$\log_{10}$ of the measured stability": exponents(
        lambda cell: math.log(cell["worst_loss_change"].max())
    ),
}
for rung, title in BOUNDS.items():
    maps[rf"$\log_{{10}} \beta$: {title}"] = exponents(
        lambda cell, rung=rung: getattr(worst(cell, rung), "log_value", math.nan)
    )
maps[r"$\log_{10}$ of the bound on the gap, from the telescoped $\beta$"] = exponents(
    lambda cell: gap_bound(cell).log_value
)
pictures.heat_maps(
    maps,
    list(cells),
    [f"{step:g}" for step in next(iter(cells.values()))],
    r"first step size $\alpha_0$",
    name="step_size_map",
    alt="Grids over schedule and step size, of accuracy, measured stability and four bounds.",
    caption="""Blue is good: a high accuracy, or a value below the trivial bound of 1. Look for a
    cell that is blue both at the top and at the bottom. The schedules are $\\alpha_0 / t^{1-\\rho}$
    (slow), $\\alpha_0 / t$ (inverse) and constant. We evaluate the paper's bounds only for the
    falling ones, since constant steps fit under its schedule only with a far larger $\\alpha_0$.
    The bound on the gap is [Bousquet and Elisseeff's](06_support_stability.ipynb), at 95%
    confidence.""",
)

every = [cell for row in cells.values() for cell in row.values()]


def best(read):
    """The most accurate setting at which a bound is not vacuous."""
    useful = [cell for cell in every if (bound := read(cell)) is not None and not bound.vacuous]
    if not useful:
        return ["none", "", ""]
    cell = max(useful, key=lambda each: each["accuracy"].mean())
    spec = cell.runs[0].spec
    return [f"{spec['schedule']}, {spec['alpha0']:g}", percent(cell["accuracy"].mean()), read(cell)]


rows = [
    [rf"$\beta$: {title}", *best(lambda cell, rung=rung: worst(cell, rung))]
    for rung, title in BOUNDS.items()
]
rows += [["the gap", *best(gap_bound)]]
rows += [["the gap, with the secant for $K_S$", *best(lambda cell: gap_bound(cell, secant=True))]]
table(["bound", "best setting that is not vacuous", "accuracy", "value"], rows, name="best")

# %% [markdown]
# Is the proof to blame for the orange cells? Only where the twins really stay close. We can tell by
# putting the *measured* stability into the bound on the gap, as if a perfect proof had supplied it.

# %% tags=["hide-input"]
top = max(every, key=lambda cell: cell["accuracy"].mean())
good = [cell for cell in every if cell["accuracy"].mean() >= 0.8]


def ideal(cell):
    beta = float(cell["worst_loss_change"].max())
    return float(bousquet_elisseeff(beta=beta, m=cell.runs[0].spec["m"], delta=0.05))


provable = [cell for cell in good if ideal(cell) < 1]
floor, unit = (float(bousquet_elisseeff(beta=beta, m=20_000, delta=0.05)) for beta in (0, 1))
needed = (1 - floor) / (unit - floor)  # the bound is linear in beta
say(f"""
    Of the {count(accurate_settings=len(good))} settings that reach 80% accuracy,
    {count(useful_bounds=sum(not gap_bound(cell).vacuous for cell in good))} have a bound on the gap
    below 1. With the measured stability, {count(ideal_bounds=len(provable))} would, at up to
    {percent(ideal_accuracy=max((cell["accuracy"].mean() for cell in provable), default=0))}
    accuracy. There the slack is in the proof, as far as our twins can tell.

    But the most accurate setting, at {percent(top_accuracy=top["accuracy"].mean())}, has a measured
    stability of {number(top_stability=top["worst_loss_change"].max())}. Even that would bound the
    gap only by {number(top_ideal_bound=ideal(top))}, where the measured gap is
    {number(top_gap=top["gap"].mean(), digits=2)}. That maximum may err upward. But the change of
    loss averaged over the test images, whose expectation cannot exceed $\\beta$, is
    {number(top_mean_change=top["mean_loss_change"].mean(), digits=2)}, and the bound on the gap
    needs $\\beta$ below {number(needed_beta=needed, digits=2)}. So, as far as our twins can tell,
    no sharper recursion could make that bound say anything here.

    {describe(record)}
    """)

# %% [markdown]
# ## The recursion's best case
#
# So far, accuracy and a small bound exclude each other. But part of that is an accident of the
# start. A network predicts its largest output, however small the outputs are. With random initial
# weights, training has to outweigh the random initial outputs before it changes a prediction. If
# the output layer starts at *zero*, there is nothing to outweigh.
#
# :::{admonition} Tiny steps from a zeroed output layer
# :label: zeroed-start-limit
# :class: statement
# Let $h(x)$ be the last hidden layer at the start, with a 1 appended for the bias, and let there be
# $C$ classes. After one epoch on cross-entropy, with a constant step size $\alpha$, the output for
# class $c$ is
#
# $$o_c(x) = \alpha \sum_{i=1}^m \left(\mathbf{1}[y_i = c] - \frac1C\right)
#   h(x_i) \cdot h(x) + O(\alpha^2).$$
# :::
#
# :::{prf:proof}
# To first order in $\alpha$, only the output layer learns.
#
# 1. The output layer starts at zero and has bounded gradients, so it stays of order $\alpha$. So do
#    the outputs, and each class has the probability $1/C + O(\alpha)$.
# 2. The gradients of the earlier layers have the output layer as a factor. So those layers move by
#    $O(\alpha^2)$, and so does $h$.
# 3. The step on $(x_i, y_i)$ adds $\alpha\,(\mathbf{1}[y_i = c] - p_c)\, h(x_i)$ to the weights of
#    class $c$, where $p_c$ is that class's probability. Add up the steps.
# :::
#
# So the network picks the class whose examples, summed, have the largest inner product with $x$ in
# its random features. The step size has dropped out of the prediction, while the bound on $\beta$
# is proportional to it. The sum also suggests two more changes. It favours classes with long inputs
# that resemble everything, so we can *centre* the inputs and give them one length. And it favours
# frequent classes, so we can *balance* the sample, with equally many examples of each. The centre
# and the length must come from examples outside the sample, or replacing one example would move all
# the others. A balanced sample is drawn class by class, so its examples do not share one
# distribution. The proof of the [explicit bound on the gap](06_support_stability.ipynb) still works
# if each replacement comes from the same class, and the risk is then that of equally likely
# classes.
#
# Here is the sum by hand, against a real run with a step size of $10^{-12}$.

# %%
fewer = {"m": max(3, m * 9 // 10)}  # to leave some examples for the centring
start = ZeroedStart(**common | fewer, **seeds, alpha0=1e-12, loss="cross_entropy").draw(device)
trained = start.train_sgd().model

with torch.no_grad():
    seen, unseen = (part.x.to(trained[0].weight) for part in (start.train, start.test))
    outputs = trained(unseen)
    classes = outputs.shape[1]
    votes = torch.eye(classes)[start.train.y].to(seen) - 1 / classes
    hidden = start.model[:-1]
    sums = (hidden(unseen) @ (hidden(seen).T @ votes)) + votes.sum(0)

assert torch.dist(outputs, 1e-12 * sums) <= 1e-2 * outputs.norm() + 1e-18

# %% tags=["remove-input"]
say(f"""
    On {data_title(dataset)}, this network has
    {percent(zeroed_accuracy=start.test_accuracy(trained))} test accuracy, though no output is
    larger than {number(largest_output=outputs.abs().max(), digits=2)}.
    """)

# %% [markdown]
# ### At the paper's scale
#
# We zero, centre and balance, adding one change at a time, on 20,000 MNIST images with 128 hidden
# units, for three seeds. The loss is the bounded cross-entropy of the map, and the centring uses
# 5,000 other images. Centring at first lowers the accuracy, but at small steps balancing more than
# makes up for that.

# %% tags=["hide-input"]
zeroed = load_record("zeroed-start")
starts = {
    title: zeroed.where(zeroed=k >= 1, centred=k >= 2, balanced=k >= 3, schedule="constant")
    for k, title in enumerate(["usual start", "zeroed", "and centred", "and balanced"])
}
by_step = starts["and balanced"].by("alpha0")


def over_seeds(title, runs):
    found = np.array([cell["accuracy"] for cell in runs.by("alpha0").values()])
    return Curve(title, list(by_step), found.mean(1), "marked", (found.min(1), found.max(1)))


def error_estimate(cell):
    return max(map(error_bound, cell), key=lambda bound: bound.log_value)


estimates = [
    Curve(
        label, list(by_step), [min(float(read(c)), 1e9) for c in by_step.values()], style, None, f
    )
    for label, read, style, f in (
        ("estimate for the gap in loss", gap_bound, "marked", "estimate"),
        ("estimate for the error", error_estimate, "marked dashed", "bound"),
    )
]
chart(
    Panel("step size", "test accuracy", [over_seeds(*item) for item in starts.items()], log="x"),
    Panel("step size", "bound", estimates, log="xy", levels={"trivial": 1}, y_range=(1e-3, 1e4)),
    name="zeroed_start",
    alt="""From a zeroed start, the accuracy does not fall as the steps shrink. The estimate for the
    gap in loss becomes small, and that for the error stays above 1.""",
    caption="""From a zeroed output layer, the accuracy no longer vanishes with the step size. The
    bands are the seeds' range. The two bounds are for the start with all three changes, and have
    measured constants, which makes them estimates.""",
)
table(
    ["step size", "test accuracy", "training loss", "gap in loss, at most", "error, at most"],
    [
        [
            f"{size:g}",
            percent(cell["accuracy"].mean()),
            number(cell["train_loss"].mean(), 4),
            gap_bound(cell),
            error_estimate(cell),
        ]
        for size, cell in by_step.items()
    ],
    name="zeroed_steps",
)
tiny, falling = by_step[1e-5], zeroed.where(schedule="slow", alpha0=0.01)
say(f"""
    At the step size $10^{{-5}}$, the three networks have from
    {percent(tiny_least_accuracy=tiny["accuracy"].min(), digits=0)} to
    {percent(tiny_most_accuracy=tiny["accuracy"].max(), digits=0)} test accuracy, where the usual
    start has {percent(usual_accuracy=starts["usual start"].by("alpha0")[1e-5]["accuracy"].mean())}.
    The estimate for the gap in loss is {number(tiny_gap_estimate=gap_bound(tiny), digits=2)}, and
    with the twins' secant in place of the Hessian norm it is
    {number(tiny_secant_estimate=gap_bound(tiny, secant=True), digits=2)}. So a network can learn to
    classify while the recursion gives a small number. It needs constant steps, which the paper's
    main theorem does not allow: under its falling steps the first few examples outweigh the rest,
    and the accuracy is {percent(falling_accuracy=falling["accuracy"].mean(), digits=0)}.

    {describe(zeroed)}
    """)

# %% [markdown]
# ### What does that say about the error?
#
# Unfortunately, nothing. The outputs are tiny, so every class gets a probability near $1/10$, and
# every example has nearly the loss of a guess, which is 0.332. That is so for a network that is
# always right and for one that is always wrong. The gap in loss is small because the loss is
# nearly constant.
#
# To reach the error, we need a loss that looks at the outputs on their own scale. An example's
# *margin* is its label's output less the largest other. The *ramp loss* is 1 for a negative margin,
# and falls to 0 at a margin $\gamma$, so it is never below the error. Its stability is that of the
# margin, divided by $\gamma$. The table's last column adds the explicit bound for this loss to its
# value on the sample, at the best $\gamma$. But the margins shrink with the step size just as the
# twins' distance does, so smaller steps gain nothing, and the estimate stays above 1. More examples
# would help, because the margins add up over the sample while one example's effect does not.
#
# ## A bound that knows about gates
#
# Back to the ordinary start, and to steps that lower the loss. To see how much of the proof's slack
# is avoidable, we follow the same line of proof more carefully. There are two improvements. Most of
# the curvature of cross-entropy is convex, and a small step on a convex function does not move
# twins apart. And a flipped gate can be paid for when it happens.
#
# This needs a network with one hidden layer, so this section uses one. That layer's outgoing
# weights are $V$. The twins' weights are $w$ and $w'$, and $\delta_t$ is their distance after step
# $t$. Consider a step that shares its example $z$. Let $x$ and $h$ be the two layers' inputs at
# $w$, each with a 1 appended, let $g$ be the loss's gradient in the output, and let
# $b = \delta_{t-1}$. Write $f^G$ for the loss with its gates frozen as they are at $w$.
#
# :::{admonition} The gate-aware recursion
# :label: gate-aware-recursion
# :class: statement
# Set $\Lambda^2 = (\|h\| + b\|x\|)^2 + \|x\|^2 (\|V\| + b)^2$ and
# $\bar g = \min(\sqrt2, \|g\| + \Lambda b / 2)$. Then
# $\delta_t \le q_t\, \delta_{t-1} + \alpha_t e_t$, where
#
# $$q_t = \max\left(1, \tfrac12 \alpha_t \Lambda^2 - 1\right) + \alpha_t\, \bar g\, \|x\|,$$
#
# and $e_t = \|\nabla f(w', z) - \nabla f^G(w', z)\|$, which is zero if the gates agree. At the
# replaced example, $q_t = 1$ and $e_t$ is the distance between the two gradients. We call
# $\alpha_t e_t$ the step's *kick*.
# :::
#
# :::{prf:proof}
# Adding and subtracting $\nabla f^G(w', z)$ splits off $\alpha_t e_t$. What remains is a step of
# both runs on the smooth function $f^G$, which multiplies $w - w'$ by $I - \alpha_t \bar H$, where
# $\bar H$ is the mean Hessian on the segment between them.
#
# 1. On that segment, $\Lambda$ bounds the Jacobian $J$ of the output.
# 2. Cross-entropy's Hessian in the output has $0 \preceq \ell'' \preceq \frac12 I$. So its gradient
#    in the output is at most $\bar g$ there, and $J^\top \ell'' J$ has its eigenvalues in
#    $[0, \Lambda^2/2]$. That gives the first term of $q_t$.
# 3. The rest of the Hessian is the form $2 g^\top \Delta_2 D \Delta_1 x$, where $\Delta_1$ and
#    $\Delta_2$ are changes of the two layers, and the diagonal matrix $D$ holds the gates. Its norm
#    is at most $\bar g \|x\|$.
# :::
#
# This is a true bound, across gates and with no assumed constant. But it reads the second run, so
# it can explain a distance and cannot predict one. Here it is along one pair of twins, unrolled by
# hand.

# %%
position = max(1, m // 100)
arguments = twin_arguments(draw, position, test_row=0)  # the data, the swap and the steps
trace = gb.train_twins(**arguments, device=device)
expansions, kicks = gate_aware_terms(**arguments)

by_hand = 0.0
for q, kick in zip(expansions.tolist(), kicks.tolist(), strict=True):
    by_hand = min(q * by_hand + kick, 1e300)
gate_aware = log_recursion(expansions, kicks)

assert math.isclose(by_hand, min(math.exp(min(gate_aware[-1], 700)), 1e300), rel_tol=1e-6)
assert trace.distances[-1] <= by_hand * (1 + 1e-9) + 1e-12

hessian = draw.train_sgd(hessian_every=1).hessian_norms.max().item()
lipschitz = trace.gradient_norms.max().item()
envelope = log_envelope(
    step_sizes=draw.step_sizes, replaced=trace.replaced, lipschitz=lipschitz, smoothness=hessian
)

# %% tags=["hide-input"]
t = np.unique(np.geomspace(position, m, 400).round().astype(int))
since, longest = (
    t - 1,
    2 * lipschitz * np.cumsum(draw.step_sizes * (np.arange(1, m + 1) >= position)),
)
chart(
    Panel(
        "step $t$",
        r"$\log_{10}$ of the distance",
        [
            Curve(
                "the twins", t, np.log10(trace.distances.numpy()[since] + 1e-300), family="measured"
            ),
            Curve("gate-aware bound", t, gate_aware[since] / math.log(10), family="corrected"),
            Curve(
                "the recursion, with the Hessian norm",
                t,
                envelope[since] / math.log(10),
                "dashed",
                family="estimate",
            ),
            Curve("trivial", t, np.log10(longest[since]), "dotted"),
        ],
        log="x",
    ),
    name="one_pair",
    alt="The distance between one pair of twins, and the bounds on it, along training.",
    caption=f"""Live on {data_title(dataset)}, at
    {percent(test_accuracy=draw.test_accuracy(trace.model))} test accuracy. The twins end
    {number(twin_distance=trace.distances[-1])} apart. The plain recursion allows
    {log_number(log_plain_bound=envelope[-1])}, and the gate-aware one
    {log_number(log_gate_aware_bound=gate_aware[-1])}.""",
)

# %% [markdown]
# ## The ladder
#
# Now we average over the step at which the twins part, and put every bound on one scale: the mean
# distance between the final weights. Going down the ladder, each rung gives up some worst case.
#
# | rung | what it assumes at each step |
# |---|---|
# | the paper's | the largest gradient and curvature, and the slowest schedule |
# | typical gradient | the gradients' root mean square, at the price of Cauchy–Schwarz |
# | telescoped | the largest gradient and curvature, and the true schedule |
# | gate-aware | this step's own gradient, its non-convex curvature, and its flips |
# | true distance | nothing |
# | trivial | that the runs step in opposite directions, with the largest gradient |
#
# The first three use the Hessian norm for $K_S$, so they are estimates, and could fall below the
# truth. The order need not be monotone. We use plain cross-entropy again.

# %%
live = run_live([replace(setting, alpha0=step_size / k) for k in (100, 10, 1)], device)
for run in live:
    rungs = log_ladder(run)
    proved = rungs.get("gate-aware", rungs["trivial"])
    assert rungs["true distance"] <= np.logaddexp(proved + 1e-9, math.log(1e-12))


# %% tags=["hide-input"]
def ladder_table(runs, title):
    ladders = [log_ladder(run) for run in runs]
    table(
        ["", *(f"{run.spec['schedule']}, {run.spec['alpha0']:g}" for run in runs)],
        [
            ["test accuracy", *(percent(run["accuracy"]) for run in runs)],
            *(
                [BOUNDS.get(name, name), *(log_number(rungs[name], 2) for rungs in ladders)]
                for name in ladders[0]
            ),
        ],
        name=title,
    )


ladder_table(live, "live_ladder")

# %% [markdown]
# ### At the paper's scale
#
# The same on 20,000 MNIST images, with 32 twins for each schedule. The first column is the paper's
# own setting, and the step size 0.19 comes from its section 4.2. There it is the value of $\rho$
# for $m = 10^6$, which meets the paper's condition on $\alpha_0$ only if $K_S$ is at most about 1.

# %% tags=["hide-input"]
ladder = load_record("ladder")
ladder_table(ladder, "ladder")


def slack(run):
    rungs = log_ladder(run)
    truth = rungs.pop("true distance")
    return {k: np.nan if v is None else (v - truth) / math.log(10) for k, v in rungs.items()}


slacks = [slack(run) for run in ladder]
totals = [Twins(**run.spec).step_sizes().sum() for run in ladder]
chart(
    Panel(
        "sum of all step sizes",
        "powers of ten above the true distance",
        [
            Curve(
                BOUNDS.get(name, name),
                totals,
                [each[name] for each in slacks],
                "dotted" if name == "trivial" else "marked",
            )
            for name in slacks[0]
        ],
        log="xy",
    ),
    name="slack",
    alt="The slack of each bound, in powers of ten, grows with the sum of the step sizes.",
    caption=f"""The slack of each rung, for the table's columns from left to right. The vertical
    axis is the logarithm of a logarithm. In the last column, the telescoped bound is
    {count(telescoped_slack=slacks[-1]["telescoped"])} powers of ten above the truth, and the
    gate-aware bound {count(gate_aware_slack=slacks[-1]["gate-aware"])}.""",
)
say(describe(ladder))

# %% [markdown]
# Where the recorded network learns, every bound is worse than the trivial one. The step from the
# telescoped bound to the gate-aware one is the cost of worst-case constants, and of ignoring
# convexity. The rest is the cost of taking norms at all: every rung supposes that $w - w'$ points
# along the one direction that the current example stretches most, afresh at every step.
# [Chapter 25](25_influence.ipynb) keeps the direction. It solves the same recursion to first order,
# with no norm, and its answer has the size of the true change in loss. But that is an estimate.
# Whether a *bound* can keep the direction, or average over examples before it takes the norm, is
# open.
#
# ## Average stability
#
# The most accurate network of our map did not appear to be stable in the worst case. Is it stable
# on average? That turns out to be the same question as whether it generalizes. Write $R$ for the
# risk and $R_e$ for the empirical risk, and let $S^i$ be the sample $S$ with its example $z_i$
# replaced.
#
# :::{admonition} The gap is the average stability
# :label: average-stability-identity
# :class: statement
# Let $w$ be trained on $S$, and $w^i$ on $S^i$, with $i$ uniform. Then
#
# $$\mathbb{E}[R - R_e] = \mathbb{E}\left[f(w^i, z_i) - f(w, z_i)\right].$$
# :::
#
# :::{prf:proof}
# The example $z_i$ is new to $w^i$, which has the same distribution as $w$. So the first term's
# mean is the mean risk. The second term's mean over $i$ is the empirical risk.
# :::
#
# This is the identity of the [opening chapter](00_puzzle.ipynb). It holds for a learner that
# memorises, whose two sides are both large, so the agreement of the two sides is no evidence that
# training is stable, and explains nothing. Its use is that it splits the gap into the shares of
# single examples.
#
# For the sample mean under squared loss, with three fair bits, both sides can be listed.

# %% tags=["nbval-check-output"]
gaps, changes = [], []
for *sample, new in itertools.product((0, 1), repeat=4):
    w, twin = np.mean(sample), np.mean([new, *sample[1:]])
    gaps.append(np.mean((w - np.array([0, 1])) ** 2) - np.mean((w - np.array(sample)) ** 2))
    changes.append((twin - sample[0]) ** 2 - (w - sample[0]) ** 2)
assert math.isclose(np.mean(gaps), np.mean(changes))
print(f"mean gap {np.mean(gaps):.4f}, average stability {np.mean(changes):.4f}")

# %% [markdown]
# For a network we estimate the right side from twins. To know the left side exactly for each
# sample, we let the distribution be the uniform one on the data set's training examples, and sample
# with replacement. The networks train for five epochs with a constant step size of 0.01, on true
# labels and on random ones. That is too short to memorise the random ones. The gap is in
# cross-entropy, and not in error.

# %%
average = AverageStability(**common, twins=twins, schedule="constant", alpha0=0.01, epochs=5)
live_average = run_live(
    [
        replace(average, random_labels=random, seed=k, data_seed=k)
        for random in (False, True)
        for k in range(seed, seed + samples)
    ],
    device,
)

# %% tags=["hide-input"]
recorded = load_record("average-stability")
rows, overlapping = [], 0
for source, runs in (("live", live_average), ("recorded", recorded)):
    for random, group in runs.by("random_labels").items():
        # The twins of one sample are not independent, so the interval is over samples.
        gap, change = interval(group["gap"]), interval(group["loss_change"].mean(1))
        difference = interval(group["gap"] - group["loss_change"].mean(1))
        overlapping += difference.low <= 0 <= difference.high
        rows.append(
            [
                f"{source}, {'random' if random else 'true'} labels",
                percent(group["train_accuracy"].mean()),
                percent(group["accuracy"].mean()),
                *(
                    number(v, 2)
                    for each in (gap, change)
                    for v in (each.mean, each.high - each.mean)
                ),
            ]
        )
header = ["", "training accuracy", "population accuracy", "gap", "±", "average stability", "±"]
table(header, rows, name="average_stability")
spec, learnt = (
    recorded.runs[0].spec,
    np.sort(recorded.where(random_labels=False)["loss_change"].ravel()),
)
say(f"""
    The margins are those of 95% Monte Carlo intervals. The interval for the difference between the
    gap and the average stability includes zero in {count(agreeing_rows=overlapping)} of the 4 rows.
    The live rows have {samples} samples of {m:,} examples of {data_title(dataset)}, with
    {twins} twins each. The recorded rows have {count(recorded_samples=len(recorded.runs) // 2)}
    samples of {count(recorded_m=spec["m"])} MNIST images, with
    {count(recorded_twins=spec["twins"])} twins each.

    **This is an estimate, and not a certificate.** It is also an average, where [support
    stability](06_support_stability.ipynb) needs a worst case, so it must not be put into those
    bounds. Single changes of loss have a long tail: on true labels their median is
    {number(median_change=np.median(learnt))}, their mean {number(mean_change=learnt.mean())} and
    the largest {number(largest_change=learnt[-1])}. That also makes intervals from few twins too
    narrow.

    {describe(recorded)}
    """)

# %% [markdown]
# This estimate needed fresh examples, and a whole run for each twin. But the identity's right side
# asks only how much an example's own loss depends on its being in the sample. To first order that
# is a derivative of the training run, and [chapter 25](25_influence.ipynb) finds its mean over all
# the examples from a few backward sweeps. So the slack is in the norms, and not in the recursion:
# without them, the recursion estimates the gap from the training set alone, until the network
# memorises its examples.
#
# ## Exercises
#
# **1.** Suppose that the loss were convex and the steps at most $2/K_S$, so that no shared step
# moved the twins apart. What would the bound on their distance be in the ladder's last column? Take
# $L_S$ from the last run of `load_record("ladder")`.

# %% tags=["solution"]
run = ladder.runs[-1]
convex = 2 * run["twin_lipschitz"].max() * Twins(**run.spec).step_sizes().sum() / run.spec["m"]
assert math.log(convex) <= log_ladder(run)["telescoped"]
say(rf"""
    Only the pushes remain. With $L_S$ = {number(convex_lipschitz=run["twin_lipschitz"].max())},
    that gives $2 L_S \sum_t \alpha_t / m$ = {number(convex_bound=convex)}, the limit of the
    telescoped bound as $K_S \to 0$. The true distance is
    {log_number(log_true_distance=log_ladder(run)["true distance"])}. That formula is no theorem for
    a network, but it has the right order.
    """)

# %% [markdown]
# **2.** In the record `average-stability`, what share of all the change in loss comes from the 5%
# of examples that matter most?

# %% tags=["solution"]
shares = {}
for random, group in recorded.by("random_labels").items():
    ordered = np.sort(abs(group["loss_change"]).ravel())
    shares[random] = ordered[-len(ordered) // 20 :].sum() / ordered.sum()
say(f"""
    It is {percent(true_top_share=shares[False], digits=0)} on true labels, and
    {percent(random_top_share=shares[True], digits=0)} on random ones. An ordinary image is learnt
    from its neighbours whether or not it is in the sample. A random label can only be memorised.
    """)

# %% [markdown]
# ## Further reading
#
# {cite:t}`hardt2016` prove the convex bound of the first exercise, and explain why it gives way to
# an exponential without convexity. {cite:t}`kuzborskij2018` work with average stability. The long
# tail of the second exercise is the idea behind [compression](24_compression.ipynb), and [chapter
# 23](23_small_gradients.ipynb) gets a bound from gradients that does not compound from step to
# step.

# %% tags=["remove-input"]
rerun()
