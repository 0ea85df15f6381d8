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
# # Small gradients, proved
#
# The stability paper {cite:p}`pandey2024` has a simple thesis: a network generalizes if the
# gradients that SGD meets are small. Its proof follows two *twin* runs whose samples differ in one
# example, and it [fails](07_main_theorem.ipynb) where a ReLU gate is open in one twin and shut in
# the other. Is anything like the thesis true all the same?
#
# Two relatives of it are, and they need no smoothness at all. In a single pass, the gradients that
# SGD meets bound the error of its iterates; and if SGD *skips* the small gradients, then the number
# of examples that it uses or leaves wrong bounds the error of its final network.

# %% tags=["parameters"]
dataset: str = "mnist-5k"  # a data set's name, or the path of a file or folder of examples
m: int = 4000  # training examples, or all of them if there are fewer; in [20, inf)
width: int = 64  # units in each hidden layer; in [1, 8192]
hidden_layers: int = 1  # the network's depth; in [1, 100]
step_size: float = 0.02  # the first step of one pass, and every step of skipping SGD; in (0, 10]
epochs: int = 6  # of skipping SGD; in [1, 1000]
first_threshold: float = 0.8  # the slope above which an example is first used; in [0, 1]
later_threshold: float = 0.1  # the slope above which a used example is used again; in [0, 1]
seed: int = 0  # for the sample, the start and the order; in [0, 1e15]
device: str = "cpu"  # cpu, cuda, cuda:N or auto
# main: one_pass_certificate, one_pass_test_error, skipping_certificate, skipping_test_error
# seconds: 6 + (m / 4000) * (4 + epochs) * (0.5 + width / 128) * hidden_layers
# bytes: 16000 * m + 8 * width * (m + (30 + 4 * epochs) * (784 + width * (hidden_layers - 1)))

# %% tags=["hide-cell"]
from dataclasses import asdict

from genbounds.book import (
    Curve,
    Frame,
    Panel,
    Slider,
    accept_parameters,
    at_most,
    chart,
    count,
    data_title,
    explore,
    number,
    percent,
    rerun,
    say,
    table,
)
from genbounds.experiments import describe, load_record
from genbounds.experiments.record import Result
from genbounds.papers.comparison import evidence_of
from genbounds.papers.guarantees import (
    BLOCKS,
    ONE_PASS_FAMILY,
    SKIPPING_FAMILY,
    WINDOWS,
    LastLayer,
    NoisyDescent,
    count_recipes,
    in_family,
    last_layer_reading,
    margins,
    noisy_descent_reading,
    one_pass_certificate,
    skipping_certificate,
)

accept_parameters("small_gradients", globals())

# %%
import copy
import math
from dataclasses import replace

import numpy as np
import torch
from torch.nn.functional import cross_entropy

import genbounds as gb
from genbounds.experiments import run_timed
from genbounds.inputs.data import Split
from genbounds.inputs.data.repeats import row_hashes
from genbounds.papers.guarantees import OnePass, Skipping, one_pass, skipping_sgd
from genbounds.theory.compression import compression_bound
from genbounds.theory.small_gradients import LAMBDAS, one_pass_bound

digits = gb.load_dataset("mnist-5k").train[:1500]  # for the methods by hand
start = gb.mlp([784, 32, 10], seed=0, dtype=torch.float64)
network = {"dataset": dataset, "m": m, "width": width, "hidden_layers": hidden_layers, "seed": seed}

# %% [markdown]
# ## Most examples teach nothing
#
# Once a network is good, most of the examples that it meets are already on the right side of its
# boundary, and their gradients are tiny. Let SGD skip those altogether, and call an example *used*
# if it ever caused a step. The others could have been left out of the sample, and nothing would
# have changed. So each of them is nearly as good as a test example: the network has not learnt from
# it. If the network gets it right all the same, that is evidence. If it gets it wrong, we count the
# example with the used ones.
#
# Move the slider to remove examples, first the unused ones and then the used. Every position is a
# new run of training.

# %% tags=["hide-input"]
points = torch.from_numpy(np.random.default_rng(0).uniform(-2, 2, size=(240, 2)))
toy = Split(points, (points[:, 1] > torch.sin(2 * points[:, 0])).long())
toy_start = gb.mlp([2, 32, 2], dtype=torch.float64)
TOY = {"step_size": 0.1, "epochs": 12, "first_threshold": 0.6, "later_threshold": 0.2}
original = skipping_sgd(toy_start, toy, **TOY)
needed = torch.isin(torch.arange(len(toy)), original.compression)
queue, spare = needed.long().argsort(stable=True), int((~needed).sum())
REMOVED = [
    *np.linspace(0, spare, 7, dtype=int).tolist(),
    *(spare + k for k in (1, 2, 4, 8, 16, 32)),
]
retrained = {k: skipping_sgd(toy_start, toy[queue[k:]], **TOY) for k in REMOVED}
moved = [float(torch.dist(run.path[-1], original.path[-1])) for run in retrained.values()]


def boundary(model):
    """Return the height at which the prediction changes, along each of 60 vertical lines."""
    across, up = torch.linspace(-2, 2, 60).double(), torch.linspace(-2, 2, 200).double()
    grid = torch.cartesian_prod(across, up)
    below = margins(model, Split(grid, torch.zeros(len(grid)).long())).view(60, 200) > 0
    return across, 4 * below.double().mean(1) - 2


first_boundary = boundary(original.model)


def draw_removal(removed):
    kept, distance = queue[removed:], moved[REMOVED.index(removed)]
    used = kept[needed[kept]]
    plane = [
        Curve("never used, and right", *points[kept[~needed[kept]]].T, "cloud", family="test"),
        Curve("used or wrong, upper class", *points[used[toy.y[used] == 1]].T, "points"),
        Curve("used or wrong, lower class", *points[used[toy.y[used] == 0]].T, "points"),
        Curve("boundary from these examples", *boundary(retrained[removed].model), family="twin"),
        Curve("boundary from all", *first_boundary, "dashed", family="measured"),
    ]
    curves = [
        Curve("distance", REMOVED, moved, family="distance"),
        Curve("this run", [removed], [distance], "points", family="distance"),
    ]
    return Frame(
        [
            Panel(
                "first input", "second input", plane, x_range=(-2, 2), y_range=(-2, 2), equal=True
            ),
            Panel("examples removed", "distance between the weights", curves),
        ],
        f"With {removed} of the {len(toy)} examples removed, {max(0, removed - spare)} of them "
        f"used or wrong, the weights end {f'{distance:.2f}' if distance else 'exactly 0'} away.",
    )


explore(
    draw_removal,
    name="removal",
    removed=Slider("examples removed", REMOVED, start=REMOVED[4]),
    alt="Most used examples lie near a wavy boundary. Removing the others leaves the weights where "
    "they were, and removing one used example moves them.",
    caption=f"""A small ReLU network learns a wavy boundary from {count(toy_examples=len(toy))}
    points. It never uses {count(toy_unused=spare)} of them, and gets those right. Removing any of
    those changes no bit of its weights, however its gates flip on the way.""",
)

# %% [markdown]
# We make this exact below. But first, the paper's own algorithm has a guarantee of the same kind,
# with nothing skipped.
#
# ## One pass
#
# SGD starts at the weights $w_0$. Step $t$ meets the example $z_t$, and moves from $w_{t-1}$ to
# $w_t$. Write $R(w)$ for the true error of the weights $w$, and let $I_t$ be 1 if $w_{t-1}$
# misclassifies $z_t$, and 0 if not. In the first pass over the sample, $w_{t-1}$ has never seen
# $z_t$. So every step is a fair test before it is a lesson, and $I_t$ is a coin that comes up with
# the chance $R(w_{t-1})$. {cite:t}`blum1999` call this *progressive validation*.
#
# :::{admonition} The mistakes of one pass bound its error
# :class: statement
# :label: one-pass-bound
# Let the examples be independent draws, met once each, in an order that does not depend on them.
# Fix $n$ of the steps and a $\lambda > 0$ in advance. Let $\bar R$ be the mean of $R(w_{t-1})$ over
# those steps, and $M$ the sum of their $I_t$. With probability $1 - \delta$,
#
# $$\bar R \le \frac{1 - e^{-(\lambda M + \log(1/\delta)) / n}}{1 - e^{-\lambda}} .$$
# :::
#
# :::{prf:proof}
# Write $R_t = R(w_{t-1})$ and $c = 1 - e^{-\lambda}$.
#
# 1. The earlier examples decide $R_t$, and given them, the mean of $e^{-\lambda I_t}$ is
#    $1 - c R_t$. So each factor of
#
#    $$Z = \prod_t \frac{e^{-\lambda I_t}}{1 - c R_t}$$
#
#    has the mean 1 given the past. Taking the factors off from the last, $Z$ has the mean 1.
# 2. By Markov's inequality, $Z < 1 / \delta$ with probability at least $1 - \delta$. Then
#    $\prod_t (1 - c R_t) > \delta e^{-\lambda M}$.
# 3. A geometric mean is at most the arithmetic one, so that product is at most $(1 - c \bar R)^n$.
#    Take the $n$-th root, and solve for $\bar R$.
# :::
#
# For a small $\lambda$ and a large $n$, the right side is close to $M / n$. We try a fixed list of
# values of $\lambda$, and share $\delta$ among them. Note what is certified: $\bar R$ is the error
# of an iterate *drawn at random* from those steps, and not that of the last one.
#
# The gradients come in because a mistake always has a large one. Let $p$ be the softmax of the
# network's outputs, and $y$ the label. Under cross-entropy, the gradient in the outputs is $p$ with
# 1 taken from its entry $p_y$. On a mistake, some other class has $p_j \ge p_y$, so this gradient's
# squared norm is at least $(1 - p_y)^2 + p_y^2 \ge 1/2$. It is also the gradient in the last
# layer's biases, and so a part of the whole gradient $g_t$. This gives a relative of the paper's
# thesis as a theorem.
#
# :::{admonition} Small gradients, small error
# :class: statement
# :label: small-gradients
# Under cross-entropy, with biases in the last layer, the same bound holds with
# $\sqrt2 \sum_t \lVert g_t \rVert$ in place of $M$, summed over the same steps. Here $g_t$ may be
# the whole gradient of step $t$, or only its part in the outputs.
# :::
#
# Here is the method by hand, on 1,500 digits. `LAMBDAS` is our list of values of $\lambda$.

# %%
model, mistakes = copy.deepcopy(start), 0
optimiser = torch.optim.SGD(model.parameters(), lr=0.02)
for x, y in zip(digits.x.double(), digits.y, strict=True):
    outputs = model(x)
    mistakes += int(outputs.argmax() != y)  # first the test
    optimiser.zero_grad()
    cross_entropy(outputs, y).backward()
    optimiser.step()  # and then the lesson

n, cost = len(digits), math.log(len(LAMBDAS) / 0.035)
by_hand = min(math.expm1(-(k * mistakes + cost) / n) / math.expm1(-k) for k in LAMBDAS)
assert mistakes == one_pass(start, digits, [0.02] * n).mistakes.sum()
assert math.isclose(by_hand, one_pass_bound(mistakes=mistakes, steps=n, delta=0.035))

# %% tags=["remove-input"]
say(f"""
    Its {count(pass_mistakes=mistakes)} mistakes give the bound {at_most(by_hand, "pass_bound")},
    for an iterate drawn from the whole pass, early ones included.
    """)

# %% [markdown]
# ### Paying for our choices
#
# Whoever tries many recipes and reports the best has let the data choose. So we declare two
# families of recipes, one for each kind of SGD, that hold all those that we tried. Each family gets
# half of the chance of failure 0.035, and divides it equally among its members. We wrote the
# families down after our trials on MNIST, so they are a generous count of our choices, and not
# lists that were sealed beforehand.


# %% tags=["remove-input"]
def listed(values):
    return f"{values[0]} to {values[-1]}" if len(values) > 12 else ", ".join(map(str, values))


def owner(setting):
    kinds = {"one pass": ONE_PASS_FAMILY, "skipping": SKIPPING_FAMILY}
    return " and ".join(kind for kind, family in kinds.items() if setting in family)


settings = {**ONE_PASS_FAMILY, **SKIPPING_FAMILY}
table(
    ["setting", "of", "values"],
    [[f"`{name}`", owner(name), listed(values)] for name, values in settings.items()],
    name="families",
)
say(f"""
    That makes {count(one_pass_recipes=count_recipes(ONE_PASS_FAMILY))} recipes for one pass, and
    {count(skipping_recipes=count_recipes(SKIPPING_FAMILY))} for skipping. One pass also pays for
    {count(windows=len(WINDOWS))} choices of how many of its last steps to certify. Every
    certificate in this chapter's tables has paid for all of this.
    """)

# %% [markdown]
# ### Live
#
# We make three passes. The first has the steps $0.001 / t$ of the paper's Experiment 1. In the
# second, the step falls in a straight line to 0, from a size that can learn. The third repeats the
# second on random labels. The default data have 400 images of each digit, so they only approximate
# independent draws.

# %%
learner = OnePass(**network, step_size=step_size, schedule="linear")
passes = {
    "the paper's steps": replace(
        learner, step_size=0.001, schedule="inverse", initialisation="torch"
    ),
    "larger steps": learner,
    "larger steps, random labels": replace(learner, random_labels=True),
}
passes = {label: run_timed(spec, device) for label, spec in passes.items()}


# %% tags=["remove-input"]
def late_error(run):
    return run["test_errors"][-BLOCKS // 4 :].mean()


def caveat(run, family):
    outside = "This recipe is not in the family, so that holds only if you chose it in advance."
    return "" if in_family(run, family) else outside


def show_passes(runs, name):
    counts = ("mistakes", "output_gradients", "gradients")
    header = ["run", "test error", "from mistakes", "from output gradients", "from whole gradients"]
    rows = [
        [label, late_error(run), *(at_most(one_pass_certificate(run, 0.25, c)) for c in counts)]
        for label, run in runs.items()
    ]
    table(header, rows, name=name)


show_passes(passes, "live_passes")
ours = passes["larger steps"]
say(f"""
    These are certificates for an iterate from the last quarter of the pass, beside the mean test
    error of five such iterates. With the larger steps that error is
    {percent(one_pass_test_error=late_error(ours))}, and the mistakes certify
    {at_most(one_pass_certificate(ours), "one_pass_certificate")}.
    {caveat(ours, ONE_PASS_FAMILY)} The gradients can only say less than the mistakes. The whole
    gradient, which is the one that the paper uses, says least, since it also carries the sizes of
    the inputs and of the weights.
    """)

# %% [markdown]
# ## Skipping the small gradients
#
# In a second pass the examples are no longer fresh, and that argument ends. Skipping gives another,
# which covers any number of passes, and the final network itself.
#
# We measure an example's gradient by its *slope* $1 - p_y$, the size of the loss's derivative in
# the label's output. *Skipping SGD* takes an ordinary step if the slope exceeds a threshold, and
# does nothing otherwise. The threshold is high for an example that has not been used yet, so that
# few ever are. It is low for a used one, since using it again is free.
#
# The run must not depend on a skipped example in any other way either. So the step size is
# constant, and the inputs are not centred on the sample's mean. The list of classes must be known
# in advance; for a file of your own we read it from the labels, and take that on trust. The order
# of each pass comes from a hash of each example's content, so that removing one leaves the others
# in the same order.
#
# The *compression set* holds the examples that were used, and those that the final network gets
# wrong. Let $k$ be its size, among $m$ examples.
#
# :::{admonition} Skipping SGD is exactly stable
# :class: statement
# :label: skipping-is-stable
# Removing any examples outside the compression set changes neither the weights, at any time, nor
# that set. So if the examples are independent draws, and $w^-$ is the network that is learnt from
# $m - 1$ of them, then
#
# $$\mathbb{E}\, R(w^-) \le \mathbb{E}\, k / m .$$
# :::
#
# :::{prf:proof}
# We first show that the two runs are one, and then leave out each example in turn.
#
# 1. Follow the two runs through the full sample's order. Suppose that their weights and their used
#    examples agree so far. A removed example is skipped by one run and not met by the other. Any
#    other has the same slope and threshold in both, so both skip it or both take the same step. By
#    induction they agree to the end, and so they get the same remaining examples wrong.
# 2. Leave out each example in turn, train on the others, and test on it. By step 1, an example
#    outside the compression set meets the original network, which gets it right. So at most $k$ of
#    these $m$ tests fail.
# 3. Each is a fair test of a network that was learnt from $m - 1$ examples, and so fails with the
#    chance $\mathbb{E}\, R(w^-)$. Take the mean of their number.
# :::
#
# No step of this compares two *nearby* networks, so the gates never matter. It is the old argument
# for the one-layer perceptron and for support vector machines. {cite:t}`campi2023` show that the
# property in step 1 is also enough for a bound that holds with probability $1 - \delta$, and is
# only a little above $k / m$. We use their bound here. The [next chapter](24_compression.ipynb)
# proves it, with the help of a converse that skipping SGD also has: if each of several new examples
# would be skipped throughout and end up right, then the same is true when they are all added
# together.
#
# Here is skipping SGD by hand. `row_hashes` gives each example a 64-bit number that depends on its
# content alone. Multiplying those by a new odd number, modulo $2^{64}$, reorders each epoch.


# %%
def skip(examples, step_size=0.05, epochs=3):
    model, x, y = copy.deepcopy(start), examples.x.double(), examples.y
    optimiser = torch.optim.SGD(model.parameters(), lr=step_size)
    hashes, used = row_hashes(examples), torch.zeros(len(y), dtype=torch.bool)
    for epoch in range(epochs):
        odd = np.random.default_rng([0, epoch]).integers(2**64, dtype=np.uint64)
        for row in np.argsort(hashes * (odd | np.uint64(1))):
            outputs = model(x[row])
            if 1 - outputs.softmax(0)[y[row]] > (0.1 if used[row] else 0.8):
                optimiser.zero_grad()
                cross_entropy(outputs, y[row]).backward()
                optimiser.step()
                used[row] = True
    return model, (used | (model(x).argmax(1) != y)).nonzero()[:, 0]


model, compression = skip(digits)
again, _ = skip(digits[compression])
assert all(map(torch.equal, model.parameters(), again.parameters()))

same = {"step_size": 0.05, "epochs": 3, "first_threshold": 0.8, "later_threshold": 0.1}
assert compression.equal(skipping_sgd(start, digits, **same).compression)
certified = compression_bound(k=len(compression), m=len(digits), delta=0.035)

# %% tags=["remove-input"]
say(f"""
    The {count(skip_k=len(compression))} digits of the compression set give back the same weights,
    bit for bit, and for this one recipe the bound is {at_most(certified, "skip_bound")}. The
    library finds the same set. It is faster, since it screens many examples at once.
    """)

# %% [markdown]
# ### Live: twins at distance 0
#
# We train on the sample, and then train two twins from the same start. One loses *every* example
# outside the compression set, and the other loses a single used example. For comparison we add a
# pair of [chapter 2's twins](02_sgd_recursion.ipynb): ordinary SGD with the same step size, and one
# example replaced by a fresh one.

# %%
thresholds = {"first_threshold": first_threshold, "later_threshold": later_threshold}
skipper = Skipping(**network, step_size=step_size, epochs=epochs, **thresholds)
train, test = skipper.sample()
trace = skipper.train(train, device)

lost = int(trace.used.long().argmax())  # the first row that was used
twins = {
    "skipping, all unused examples removed": skipper.train(train[trace.compression], device),
    "skipping, one used example removed": skipper.train(
        train[torch.arange(len(train)) != lost], device
    ),
}
distances = {
    label: [float(torch.dist(*pair)) for pair in zip(trace.path, twin.path, strict=True)]
    for label, twin in twins.items()
}
assert not any(distances["skipping, all unused examples removed"])

# %% tags=["hide-input"]
rng = np.random.default_rng(seed)
order = np.concatenate([rng.permutation(len(train)) for _ in range(epochs)])
plan = {"order": order, "step_sizes": np.full(len(order), step_size)}
swap = {"index": lost, "replacement": (test.x[0], test.y[0])}
usual = gb.train_twins(skipper.start(device), train.x, train.y, **swap, **plan)
ends = usual.distances[len(train) - 1 :: len(train)].tolist()
distances["ordinary SGD, one example replaced"] = [0.0, *ends]
if not trace.used.any():
    say("No slope exceeded `first_threshold`, so nothing was used, and no skipping twin can move.")
families = ["measured", "twin", None]
chart(
    Panel(
        "epoch",
        "distance between the twins' weights",
        [
            Curve(label, range(epochs + 1), values, "marked", family=family)
            for (label, values), family in zip(distances.items(), families, strict=True)
        ],
    ),
    name="twin_distances",
    alt="One pair of twins stays at distance zero, and the other two pairs drift apart.",
    caption=f"""Twins on {data_title(dataset)}. Removing
    {count(unused=len(train) - len(trace.compression))} examples, all those outside the compression
    set, leaves the distance at exactly 0. Removing one used example ends at
    {number(used_distance=distances["skipping, one used example removed"][-1])}, and ordinary twins
    end at {number(ordinary_distance=ends[-1])}. The theorem does not need those to stay close. It
    only needs the used examples to be few.""",
)


# %% tags=["remove-input"]
def show_skipping(runs, name):
    header = ["run", "$m$", "used", "$k$", "test error", "certificate"]
    rows = [
        [
            label,
            *(count(run[key]) for key in ("m", "used", "k")),
            run["test_error"],
            at_most(skipping_certificate(run)),
        ]
        for label, run in runs.items()
    ]
    table(header, rows, name=name)


skipped = Result(asdict(skipper), skipper.summarise(trace, train, test))
hopeless = run_timed(
    replace(skipper, m=min(m, 1000), epochs=min(epochs, 3), random_labels=True), device
)
show_skipping({"true labels": skipped, "random labels, a shorter run": hopeless}, "live_skipping")
say(f"""
    The final network has the test error {percent(skipping_test_error=skipped["test_error"])}, and
    the certificate {at_most(skipping_certificate(skipped), "skipping_certificate")}.
    {caveat(skipped, SKIPPING_FAMILY)} A random label cannot be foreseen, so most such examples
    are either used or left wrong. The count $k$ therefore tells true labels from random ones, which
    the paper's [support stability](06_support_stability.ipynb) need not do.
    """)

# %% [markdown]
# ## At full scale
#
# These runs have all 60,000 training images of MNIST. If those are independent draws, then with
# probability 0.965 all the certificates on true labels hold together. That is an idealisation,
# since one person wrote many of the digits. The test images play no part in any certificate.

# %% tags=["remove-input"]
recorded = load_record("one-pass")
inverse, slow, *learners, shuffled = recorded.runs
best = min(learners, key=lambda run: float(one_pass_certificate(run)))
labels = [
    f"the paper's steps, ${inverse.spec['step_size']} / t$",
    rf"its slower decay, ${slow.spec['step_size']} / t^{{1 - \rho}}$",
    *(f"from {run.spec['step_size']} to 0, width {run.spec['width']}" for run in learners),
    "random labels",
]
show_passes(dict(zip(labels, recorded.runs, strict=True)), "recorded_passes")
say(f"""
    As above, these cover an iterate from the last quarter. At the paper's steps the bound is close
    to the truth, and the truth is that from the usual start the network has hardly learnt. With
    larger steps, the mistakes certify {at_most(one_pass_certificate(best), "mnist_one_pass")},
    and the output gradients alone certify
    {at_most(one_pass_certificate(best, counting="output_gradients"), "mnist_from_gradients")}.
    The whole gradients are too large to certify anything.
    The last iterate's test error is {percent(mnist_last_iterate=best["test_error"])}.
    """)


# %% tags=["hide-input"]
def along_the_pass(run, title):
    middles = run["block_steps"].cumsum() - run["block_steps"] / 2
    gradients = math.sqrt(2) * run["output_gradients"] / run["block_steps"]
    late, level = run["m"] * np.array([0.75, 1]), [float(one_pass_certificate(run))] * 2
    curves = [
        Curve("√2 × mean output gradient", middles, gradients, family="estimate"),
        Curve("share of mistakes", middles, run["mistakes"] / run["block_steps"], family="train"),
        Curve("test error of an iterate", middles, run["test_errors"], "points", family="test"),
        Curve("certificate for the last quarter", late, level, family="bound"),
    ]
    return Panel("step", "error", curves, title, log="y", y_range=(0.015, 2))


chart(
    along_the_pass(inverse, "the paper's steps"),
    along_the_pass(best, "larger steps"),
    name="along_the_pass",
    alt="The share of mistakes follows the test error, and the gradients lie above both. They stay "
    "high at the paper's steps, and fall at larger ones.",
    caption=f"""One pass over MNIST, in {BLOCKS} blocks. The mistakes on the training examples track
    the test error, because each example is fresh when it is met. The gradients fall only where the
    network learns.""",
)
say(describe(recorded))

# %% tags=["remove-input"]
skipping = load_record("skipping")
real, noise = skipping.runs
labels = [
    f"width {real.spec['width']}, {real.spec['epochs']} epochs",
    f"random labels, width {noise.spec['width']}, one epoch",
]
show_skipping(dict(zip(labels, skipping.runs, strict=True)), "recorded_skipping")
pac_bayes = evidence_of(load_record("certificates").runs[0]).bound
say(f"""
    Skipping SGD takes {count(mnist_steps=real["steps_taken"])} steps in all, and certifies
    {at_most(skipping_certificate(real), "mnist_skipping")} for one ordinary network with fixed
    weights. Training again on the compression set alone ends at the distance
    {number(mnist_replay_distance=real["replay_distance"])}. For comparison, the
    [data-free PAC-Bayes certificate](20_certificate.ipynb) is {at_most(pac_bayes, "pac_bayes")},
    for a noisy network whose prior was designed for images. The bound is still
    {number(mnist_slack=float(skipping_certificate(real)) / real["test_error"], digits=2)} times the
    test error, because it charges every used example as if it were a mistake.

    {describe(skipping)}
    """)

# %% [markdown]
# ## Rescuing the recursion itself
#
# Neither theorem follows two nearby twins, as the paper does. That can be done too, if we take the
# gates out of the argument. Both results below bound a mean over samples, and we can only estimate
# such a mean from a run. **So their values are estimates, and not certificates.**
#
# ### Let no gate flip
#
# Freeze the hidden layers, scale each example's features to a length of at most 1, and train only
# the last layer, without biases. The loss is then convex. We judge the result by the *ramp loss*,
# which falls from 1 to 0 as the margin, the label's output less the largest other, rises from 0 to
# a fixed $\gamma$.
#
# :::{admonition} A convex last layer
# :class: statement
# :label: convex-last-layer
# Let SGD take steps $\alpha_t \le 4$ on cross-entropy, in an order that ignores the examples, and
# meet the gradients $g_t$. If $\hat R_\gamma$ is its final ramp loss on the sample, then
#
# $$\mathbb{E}\, R \le \mathbb{E}\, \hat R_\gamma
# + \frac{2 \sqrt2}{\gamma m} \sum_t \alpha_t\, \mathbb{E} \lVert g_t \rVert .$$
# :::
#
# :::{prf:proof}
# We bound the twins' distance, and turn it into a change of loss.
#
# 1. The loss is convex, with a Hessian of norm at most ½. A gradient step of at most 4 on such a
#    loss never moves two points apart {cite:p}`hardt2016`. So shared examples do not part the
#    twins.
# 2. A step on the replaced example parts them by at most $\alpha_t$ times the sum of their two
#    gradient norms, which have the same mean by symmetry. Each step is of this kind for one of the
#    $m$ examples that could be replaced. Averaged over those, the final distance has a mean of at
#    most $(2 / m) \sum_t \alpha_t\, \mathbb{E} \lVert g_t \rVert$.
# 3. A unit of distance changes a margin by at most $\sqrt2$, and the ramp loss by at most
#    $\sqrt2 / \gamma$. The mean gap is the mean change in the loss on the replaced example, which
#    one twin has seen and the other has not. Finally, the error is at most the ramp loss.
# :::
#
# ### Drown the flips in noise
#
# Now train every layer. Clip each example's gradient $g(w, z)$ to the length 1, step by $\alpha$
# times their mean over the whole sample, and add Gaussian noise of the size $\sigma$ to each
# weight. We compare the *distributions* of the twins, and not their positions.
#
# :::{admonition} Noisy descent
# :class: statement
# :label: noisy-descent
# Let $z$ be a random one of the training examples, $z'$ a fresh example, and $\hat R$ the final
# training error. Then
#
# $$\mathbb{E}\, R \le \mathbb{E}\, \hat R + \frac{\alpha}{2 m \sigma} \sqrt{\sum_t d_t},$$
#
# where $d_t = \mathbb{E} \lVert g(w_{t-1}, z) - g(w_{t-1}, z') \rVert^2$.
# :::
#
# :::{prf:proof}
# We bound the divergence between the twins' distributions, one step at a time.
#
# 1. Replace $z$ by $z'$. From the *same* weights, the two runs' next steps are Gaussians whose
#    centres differ by $(\alpha / m)(g(w, z) - g(w, z'))$. Their KL divergence is that difference's
#    squared norm over $2 \sigma^2$.
# 2. By the chain rule, the divergence between the two whole runs is the sum of those of the steps,
#    each averaged along the first run. Its mean is $\alpha^2 \sum_t d_t / (2 m^2 \sigma^2)$.
# 3. By Pinsker's inequality, the chance of misclassifying $z$ differs between the runs by at most
#    $\sqrt{\mathrm{KL} / 2}$. One run has seen $z$ and the other has not, so the mean difference is
#    the mean gap. Jensen's inequality takes the mean inside the root.
# :::
#
# Both gradients are taken at the same weights, so no gate can differ between them.

# %% tags=["remove-input"]
rescued = {
    "last layer, live": (
        run_timed(LastLayer(**network | {"width": 4 * width}), device),
        last_layer_reading,
    ),
    "last layer, MNIST": (load_record("last-layer").runs[0], last_layer_reading),
    "noisy descent, live": (
        run_timed(NoisyDescent(**network, epochs=20, noise=25.0), device),
        noisy_descent_reading,
    ),
    "noisy descent, MNIST": (load_record("noisy-descent").runs[0], noisy_descent_reading),
}
table(
    ["run", "$m$", "width", "training error", "test error", "estimate of the bound"],
    [
        [
            label,
            count(run["m"]),
            count(run.spec["width"]),
            run["train_error"],
            run["test_error"],
            read(run),
        ]
        for label, (run, read) in rescued.items()
    ],
    name="rescued",
)
say(f"""
    Each estimate comes from one run. These have step sizes of their own, and neither those nor the
    margin are paid for. Test examples stand in for $z'$. On MNIST both estimates are far below 1,
    but the networks that they cover are much worse than those above.

    {describe(load_record("last-layer"))}

    {describe(load_record("noisy-descent"))}
    """)

# %% [markdown]
# ## What this does not show
#
# The paper set out to cover the last iterate of *ordinary* SGD, after several passes, and none of
# these results does. One pass covers a random iterate, and in our runs only the gradients in the
# outputs were small enough to certify it, and not the whole ones that the paper uses. Skipping
# changes the algorithm, and its stability is to removing an unused example: *replacing* one may
# bring in an example that gets used. Neither says in advance that the gradients will be small. They
# say that a run in which they were small has earned our trust.
#
# ## Exercises
#
# **1.** Early iterates are poor, so a short window at the end of the pass has a lower error. Why
# not certify only the last few steps?

# %% tags=["solution"]
table(
    ["last share of the pass", "live", "MNIST"],
    [
        [f"{w:.0%}", *(at_most(one_pass_certificate(run, w)) for run in (ours, best))]
        for w in WINDOWS
    ],
    name="windows_compared",
)
say(r"""
    A window of $n$ steps is a test set of $n$ examples, and its allowance for luck grows like
    $1 / \sqrt n$ as it shrinks. At some point that outweighs the better iterates.
    """)

# %% [markdown]
# **2.** Centre the inputs on the sample's mean, as is usual, and then run skipping SGD. Does the
# compression set still give back the same network?


# %% tags=["solution"]
def centred_run(examples):
    return skipping_sgd(toy_start, Split(examples.x - examples.x.mean(0), examples.y), **TOY)


leaky = centred_run(toy)
drift = torch.dist(centred_run(toy[leaky.compression]).path[-1], leaky.path[-1])
assert drift > 0
say(f"""
    No: on the picture's data the weights end {number(centred_distance=drift)} apart. Every example
    has entered through the mean, so none is unused, and the count $k$ certifies nothing. Centre on
    a constant that was fixed in advance instead.
    """)

# %% [markdown]
# **3.** Write `output_gradient_count(outputs, labels)`, which returns the number
# $\sqrt2 \sum_t \lVert g_t \rVert$ that may stand in for the count of mistakes. Here $g_t$ is the
# gradient of cross-entropy in row $t$ of the outputs. Use its formula, and not autograd.


# %% tags=["solution", "exercise"]
def output_gradient_count(outputs, labels):
    """Return √2 times the sum of the gradients' norms."""
    # BEGIN SOLUTION
    gradients = outputs.softmax(1) - torch.eye(outputs.shape[1])[labels]
    return math.sqrt(2) * gradients.norm(dim=1).sum()
    # END SOLUTION


# %% tags=["solution", "check"]
scores = start(digits.x.double())
(slopes,) = torch.autograd.grad(cross_entropy(scores, digits.y, reduction="sum"), scores)
answer = float(output_gradient_count(scores.detach(), digits.y))
assert math.isclose(answer, math.sqrt(2) * slopes.norm(dim=1).sum())
assert answer >= (scores.argmax(1) != digits.y).sum()
print("The check passes.")

# %% [markdown]
# ## Further reading
#
# {cite:t}`cesabianchi2004` turn the mistakes of any online learner into a bound on its error, and
# show how to pick one good iterate. {cite:t}`lei2020` bound the stability of convex SGD by the
# losses that it meets. The bound for noisy descent follows {cite:t}`mou2018`. The paper itself
# points to {cite:t}`negrea2019`, who also bound the gap of noisy descent by differences between
# gradients. {cite:t}`luo2022` certify the *last* iterate of a gradient descent whose steps are
# rounded to a grid, also without smoothness, and with a prior that is learnt from part of the data.
# The [next chapter](24_compression.ipynb) *chooses* the examples to use, which makes $k$ much
# smaller, and works for any network and any optimiser.

# %% tags=["remove-input"]
rerun()
