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
# # Your own model
#
# What does this book say about a model that you trained, in your own way, on your own data? We take
# a small convolutional network (CNN) the whole way: we train it in an ordinary loop, certify its
# error, and then find the examples and layers behind its largest norms.
#
# **If you need a guarantee, hold out some examples.** The hold-out bound suits any model and any
# training, and in our runs at full scale it was the lowest bound from the same examples. Turn to
# compression for what it adds: the examples that determine a network, and the labels to doubt. The
# other bounds show how far each theory is from your model, and which hypotheses it breaks.

# %% tags=["parameters"]
dataset: str = "mnist-5k"  # a data set's name, or the path of a file or folder of examples
m: int = 4000  # training examples, or all if there are fewer; in [1, inf)
channels: int = 8  # of the first convolution, and the second has twice as many; in [1, 256]
hidden_layers: int = 1  # of the perceptron, which is also the CNN's last part; in [1, 20]
width: int = 64  # the perceptron's hidden units in each layer; in [1, 8192]
epochs: int = 6  # passes over the training set, of which the CNN makes half; in [1, 1000]
batch_size: int = 50  # examples in each step; in [1, inf)
step_size: float = 0.2  # of SGD, which for the CNN then falls to zero
hessian_every: int = 100  # steps between two recorded Hessians; in [1, inf)
seed: int = 0  # for the sample, the starting weights and the order; in [0, 1e15]
device: str = "cpu"  # cpu, cuda, cuda:N or auto
# main: test_error, hold_out_bound, certificate, largest_gradient_norm
# seconds: 8 + 20 * (m / 4000) * (0.5 + epochs / 12) * (0.5 + channels**2 / 128)
# bytes: 100 * width * (784 + 100 * channels + width * hidden_layers) + 20000 * m

# %% tags=["hide-cell"]
from genbounds.book import (
    Curve,
    Frame,
    Panel,
    Slider,
    accept_parameters,
    chart,
    count,
    explore,
    figure,
    named,
    number,
    percent,
    rerun,
    say,
    table,
)
from genbounds.report.bounds_table import CAPACITY
from genbounds.report.export import peaks
from genbounds.theory.bound import rounded_up

accept_parameters("your_own_model", globals())


def row(report, name):
    return next(each for each in report.bounds if each.name == name)


def show_bounds(report, name):
    rows = [
        [r.name, str(r.target), r.claimed or "none", str(r.kind), r.note] for r in report.bounds
    ]
    rows[0][2] = rounded_up(rows[0][2], 3) if report.bounds[0].claimed else "none"
    table(["bound", "on the", "value", "kind", "remark"], rows, name=name)


def on_training(name, report, losses, run):
    """Say what went wrong, if the loss blew up or the network learnt nothing."""
    guessing = 1 - report.train.class_sizes.max() / report.train.n
    if max(losses) > 2 * losses[0] and report.train.error > guessing / 2:
        return f"""**The {name}'s training diverged**: its loss on a batch rose from
        {number(losses[0], name=f"{run}_first_loss")} to
        {number(max(losses), name=f"{run}_worst_loss")}. What follows measures the network that was
        left. Lower `step_size`."""
    if report.train.error >= 0.9 * guessing:
        return f"""**The {name} has learnt next to nothing**: it does little better than always
        naming the commonest class. Try another `step_size`, or more `epochs`."""
    return ""


# %%
import math
import textwrap

import numpy as np
import torch
from scipy import stats
from torch import nn
from torch.nn.functional import cross_entropy

import genbounds as gb
from genbounds.core.perceptron import draw_default_weights
from genbounds.support.devices import resolve_device

data, where = gb.load_dataset(dataset), resolve_device(device)
examples = data.train  # and data.test is held out
if m < len(examples):
    examples = examples.sample(m, np.random.default_rng(seed), "m")
images = len(examples.shape) in (2, 3)
# Channels, height and width. What is not an image is read as one row of pixels.
shape = (1, 1, *examples.shape)[-3:] if images else (1, 1, data.features)

# %% [markdown]
# ## Train, with a recorder
#
# Our network has two convolutions, each of which halves the height and the width, and then a
# perceptron. It is plain PyTorch, and yours can be any `nn.Module` that gives a score for each
# class. We work in float64, and give it a `reset_parameters` of its own, only so that this page
# comes out the same on every processor.


# %%
class CNN(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1 = nn.Conv2d(shape[0], channels, 5, stride=2, padding=2)
        self.conv2 = nn.Conv2d(channels, 2 * channels, 3, stride=2, padding=1)
        features = 2 * channels * math.ceil(shape[1] / 4) * math.ceil(shape[2] / 4)
        self.dense = gb.mlp([features, *[width] * hidden_layers, data.classes])
        self.reset_parameters()

    def reset_parameters(self):
        """Draw torch's usual weights, with the same bits everywhere."""
        draw_default_weights([self.conv1, self.conv2], seed)
        draw_default_weights(self.dense[::2], seed)

    def forward(self, x):
        x = self.conv1(x.view(-1, *shape)).relu()
        return self.dense(self.conv2(x).relu().flatten(1))


# %% [markdown]
# Every example has a loss of its own. The length of that loss's gradient in the weights is the
# example's *gradient norm*, and says how hard it pulls. Its *Hessian norm* is the largest curvature
# of that loss in any direction, and says how fast the pull changes. The stability bounds need $L_S$
# and $K_S$, the largest of each that training [met on the way](05_training_constants.ipynb). A
# checkpoint holds only the end of that way, so we add a recorder to the loop. Its three lines are
# marked, and they do not change the training. The CNN gets momentum, and a step size that falls
# steadily to zero.


# %%
def train(model, passes, momentum=0.0, last_share=1.0):
    optimizer = torch.optim.SGD(model.parameters(), lr=step_size, momentum=momentum)
    steps = passes * math.ceil(len(examples) / batch_size)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, last_share, steps)
    recorder = gb.Recorder(model, optimizer, hessian_every=hessian_every)  # 1
    generator, losses = torch.Generator().manual_seed(seed), []
    for _ in range(passes):
        order = torch.randperm(len(examples), generator=generator)
        for rows in order.split(batch_size):
            x = examples.x[rows].to(where, torch.float64)
            y = examples.y[rows].to(where)
            optimizer.zero_grad()
            loss = cross_entropy(model(x), y)
            if not loss < 1e30:
                raise FloatingPointError("training diverged; lower step_size")
            loss.backward()
            recorder.record(x, y)  # 2
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
    return recorder.recording, losses  # 3


cnn = CNN().to(where, torch.float64)
recording, losses = train(cnn, math.ceil(epochs / 2), momentum=0.7, last_share=0.0)

# %% [markdown]
# One call now measures the trained network. A CNN's Hessians are slow, so we ask for those of only
# a few examples.

# %%
report = gb.measure_model(
    cnn,
    examples,
    data.test,
    recording=recording,
    hessian_examples=40,
    class_names=data.class_names,
    shape=examples.shape,
)

# %% tags=["remove-input"]
say(f"""
    After {count(steps=len(losses))} steps on {count(training_examples=len(examples))} examples, the
    CNN gets {percent(train_error=report.train.error)} of them wrong, and
    {percent(test_error=report.test.error)} of the {count(test_examples=report.test.n)} test
    examples. {"" if images else "These examples are not images, so it reads each as one row."}
    {" ".join(on_training("CNN", report, losses, "cnn").split())}
    """)


def over_training(label, values, family):
    steps = peaks(values)
    style = "marked" if len(steps) < 30 else "line"
    return Curve(label, steps, values[steps], style, family=family)


chart(
    Panel(
        "step",
        "gradient norm",
        [
            over_training("largest in the batch", recording.gradient_max, "measured"),
            over_training("average", np.sqrt(recording.gradient_mean_sq), "average"),
        ],
        y_range=(0, None),
    ),
    Panel(
        "step",
        "Hessian norm",
        [
            over_training("largest in the batch", recording.hessian_max, "measured"),
            over_training("average", recording.hessian_mean, "average"),
        ],
        y_range=(0, None),
    ),
    name="recording",
    alt="The largest and the average gradient norm and Hessian norm of each batch, over training.",
    caption=f"""What the recorder saw. The highest points are
    $L_S$ = {number(largest_gradient_met=recording.gradient_max.max())} and
    $K_S$ = {number(largest_hessian_met=np.nanmax(recording.hessian_max))}. They are the largest
    values observed, and a step without a Hessian may have had a larger one. The gradients' average
    is their root mean square.""",
)

# %% [markdown]
# ## First, the hold-out bound
#
# This bound asks nothing of the model, only that the test examples had no part in making or
# choosing it. Suppose that the true error, the chance of a mistake on a fresh example, is $r$. Then
# the number of mistakes on $n$ test examples is like the number of heads in $n$ tosses of a coin
# that shows heads with the chance $r$. If $r$ were large, we would hardly ever see as few mistakes
# as we did. The bound is the $r$ at which the chance of so few falls to $\delta$, the chance with
# which we let it fail. That is 0.05 by default.
#
# A copy of a test example is no new toss. So if test rows repeat, the report counts the wrong ones
# with all their copies and the right ones once, which can only raise the bound. If a row is in both
# the training and the test set, it gives no bound until you say that this happened by chance,
# with `repeats="independent"`. Several rows from one patient, user or site are not separate tosses
# either. Hold out whole groups, and pass their ids as `group`. The bound is then on the chance that
# a new group has any wrong row.

# %%
errors, n = round(report.test.error * report.test.n), report.test.n
# The error at which so few mistakes have the chance delta is a quantile of a beta law.
limit = stats.beta.isf(report.delta, errors + 1, n - errors) if errors < n else 1.0

hold_out = report.bounds[0]
if hold_out.claimed and not hold_out.remark:  # no test row repeats
    assert math.isclose(limit, float(hold_out.bound), rel_tol=1e-6)

# %% tags=["hide-input"]
stops = np.unique(np.minimum(errors / n + (limit - errors / n) * np.arange(1, 17) / 8, 1))
low, high = stats.binom.ppf(1e-4, n, stops[0]), stats.binom.isf(1e-4, n, stops[-1])
mistakes = np.unique(np.r_[np.linspace(min(low, errors), high, 200).round(), errors])


def coin(true_error):
    chances, few = stats.binom.pmf(mistakes, n, true_error / 100), mistakes <= errors
    tail = stats.binom.cdf(errors, n, true_error / 100)
    verdict = "ruled out" if tail < report.delta * (1 - 1e-6) else "not ruled out"
    curves = [
        Curve("as few as we saw, or fewer", mistakes[few], chances[few], "bars", family="test"),
        Curve("more", mistakes[~few], chances[~few], "bars", family="more"),
    ]
    return Frame(
        [Panel("mistakes on the test set", "chance", curves)],
        f"If the true error were {true_error:.2f}%, the chance of at most {errors:,} mistakes "
        f"would be {tail:.3f}. So that error is {verdict}.",
    )


explore(
    coin,
    true_error=Slider("true error, in percent", 100 * stops, start=100 * limit),
    name="hold_out",
    alt="The distribution of the number of test mistakes, with the tail up to the observed number.",
    caption=f"""The CNN made {count(test_mistakes=errors)} mistakes on the test set. Raise the true
    error, and the chance of so few shrinks. The picture opens where that chance is $\\delta$.""",
)

# %% tags=["remove-input"]
if hold_out.claimed:
    bound = rounded_up(named(hold_out_bound=float(hold_out.bound)), 3)
    say(f"""
        So with probability at least $1 - \\delta$, the CNN's true error is at most
        {percent(hold_out_rounded=bound)}. That holds for settings that were fixed before the test
        error was seen. This page's defaults were the better of two on the default test set, and the
        last exercise shows what such a choice costs.
        """)
else:
    say(f"On these data the report gives no hold-out bound: it {hold_out.note}.")

# %% [markdown]
# ## Then, what compression adds
#
# The hold-out bound says that the CNN is good, and not why. A certificate by compression needs no
# held-out examples, but it has to do the training itself. It takes only the CNN's layers, and draws
# their weights afresh, because the bound is false of a start that has seen the examples. Then it
# works in rounds. Each round picks a few training examples that the network gets wrong, and trains
# on all that have been picked so far.
#
# The *compression set* holds the picked examples, and any others that the final network gets wrong.
# Every example outside it was classified correctly without ever being trained on, much as a test
# example is. So a small compression set means a small true error, and
# [chapter 24](24_compression.ipynb) makes that exact.
#
# The settings must be fixed before you see the examples, or else paid for. `choices=100` pays for
# keeping the best of a hundred settings that were listed in advance. We ask for little effort in
# each round, so that the page builds quickly.

# %%
settings = {"effort": 2, "growth": 0.1, "batch_size": 32, "choices": 100, "seed": seed}
certified = gb.certify_by_compression(cnn, examples, data.test, **settings)

# %% tags=["remove-input"]
certificate = rounded_up(named(certificate=float(certified)), 3)
say(f"""
    The compression set holds {count(compression_size=len(certified.compression))} of the training
    examples. Except with probability {number(total_delta=certified.total_delta)}, the true error of
    `certified.model` is at most **{percent(certificate_rounded=certificate)}**. The test set had no
    part in that. Measured afterwards, its error is
    {percent(certified_test_error=certified.test_error)}. Of the compression set,
    {count(suspects=len(certified.suspects))} rows are mistakes that were never picked.
    """)

# %% [markdown]
# `certified.model` is an ordinary network with the CNN's layers. It has other weights than the CNN
# that we trained above, and the certificate says nothing about that one. You can check that the
# certified network depends on the compression set alone: train again on just those examples, and
# the same weights come out.

# %%
kept = examples[certified.compression]
again = gb.certify_by_compression(cnn, kept, rounds=certified.rounds, **settings)
for name, weight in certified.model.named_parameters():
    assert torch.equal(weight, again.model.get_parameter(name))

# %% [markdown]
# Do not expect a lower bound than a hold-out set gives, even one that is cut from the same training
# examples: [chapter 24](24_compression.ipynb) compares the two. What you gain is two lists of rows.
# `certified.compression` is enough to determine the network. `certified.suspects` holds the
# mistakes that were never picked, and is the place to look for wrong labels. That chapter's section
# "The mistakes that were never picked" tests this on a perceptron. There the suspects find about as
# many wrong labels as the largest losses do early in training. They find far more than the largest
# losses or gradients do once the network has memorised its labels.
#
# Repeated rows count only against the network here too, and `group` takes an id for each row. If a
# part of your model was trained on other data, name it in `pretrained`, and its weights are kept.

# %% [markdown]
# ## Find what makes the norms large
#
# A bound that rests on a largest norm is decided by a few examples, so it pays to know which. In a
# notebook, `report` shows them with everything else. Here we take its parts one at a time.

# %%
norms = report.train.gradient_norms  # one for each example
steepest = report.train.largest("gradient")  # the rows with the largest

# %% tags=["hide-input"]
found = [report.train.example(k, report.class_names) for k in steepest]
if images:
    with figure(
        1.3,
        width=4.5,
        name="steepest_images",
        alt="The training images with the largest gradient norms, with labels and predictions.",
        caption="""The training images with the largest gradient norms, in order. Over each is
        its label and, after the arrow, the network's prediction.""",
    ) as canvas:
        for place, each in enumerate(found, start=1):
            image = examples.x[each["row"]].view(shape).movedim(0, 2)
            axes = canvas.add_subplot(1, len(found), place)
            axes.imshow((image - image.min()) / (np.ptp(image.numpy()) or 1), cmap="gray")
            axes.set_title(f"{each['label']}\n→ {each['predicted']}")
            axes.set_axis_off()
table(
    ["rank", "row", "label", "predicted", "loss", "gradient norm"],
    [
        [str(k), count(e["row"]), e["label"], e["predicted"], e["loss"], e["gradient_norm"]]
        for k, e in enumerate(found, start=1)
    ],
    name="steepest",
)
wrong = sum(each["label"] != each["predicted"] for each in found)
say(f"""
    The largest gradient norm is {number(largest_gradient_norm=norms.max())}, and the median is
    {number(median_gradient_norm=np.median(norms))}. The network gets
    {count(steepest_wrong=wrong)} of these {count(steepest_named=len(found))} examples wrong.
    """)

# %% [markdown]
# Mistakes tend to lead such a list, and the chain rule says why. Let $p$ be the network's
# probabilities for the classes, let $e_y$ have a 1 at the label and 0 elsewhere, and let $J$ be the
# derivative of the scores in the weights. Under cross-entropy, the gradient is
#
# $$J^\top (p - e_y).$$
#
# The factor $p - e_y$ is near 0 if the network is confident and right, and has a length near
# $\sqrt 2$ if it is confident and wrong. The factor $J$ grows with the input and the weights. So
# these examples are the network's confident mistakes, or inputs on the wrong scale. They are a poor
# guide to wrong labels, since a network that has learnt a wrong label has a small gradient there.
# For that, use the suspects above.
#
# The squared norm is also a sum over the layers, which shows where it comes from. Let us check both
# the norm and one layer's share by hand.

# %%
first = examples[steepest[0] : steepest[0] + 1].to(where)
loss = cross_entropy(cnn(first.x.double()), first.y)
parts = torch.autograd.grad(loss, list(cnn.parameters()))
squares = [float(part.square().sum()) for part in parts]
assert math.isclose(math.sqrt(sum(squares)), norms.max(), rel_tol=1e-6, abs_tol=1e-9)
if norms.max() > 1e-6:  # the first two parts are the first layer's weight and bias
    first_share = sum(squares[:2]) / sum(squares)
    assert abs(first_share - report.shares[0].largest_gradient) < 1e-3

# %% tags=["hide-input"]
table(
    ["layer", "parameters", "a typical gradient", "the largest gradient", "the largest Hessian"],
    [
        [s.name, count(s.parameters)]
        + [
            "none" if math.isnan(share) else percent(share)
            for share in (s.typical_gradient, s.largest_gradient, s.largest_hessian)
        ]
        for s in report.shares
    ],
    name="layer_shares",
)
heaviest = max(report.shares, key=lambda share: share.largest_gradient)
size = heaviest.parameters / sum(share.parameters for share in report.shares)
say(f"""
    Each column divides a squared length among the layers. For the Hessian, it is the length of the
    direction in which the loss curves most. The layer `{heaviest.name}` carries
    {percent(heaviest_layer_share=heaviest.largest_gradient)} of the largest gradient, and has
    {percent(heaviest_layer_size=size)} of the parameters.
    """)

# %% [markdown]
# ## Read the other bounds
#
# The hold-out bound is the first row of `report.bounds`. Here is the whole table.

# %% tags=["remove-input"]
show_bounds(report, "cnn_bounds")

# %% [markdown]
# Read this table by its column *kind*.
#
# - A **certificate** is proved. It fails with a probability of at most $\delta$, by default 0.05,
#   if the examples are independent draws from one distribution.
# - An **estimate** needs suprema, and was given the largest values that were seen. It also takes
#   the Hessian norm for the [secant constant](07_main_theorem.ipynb), which for ReLU can be far
#   larger. It guarantees nothing.
# - A row **up to an unknown constant** has a meaning only in how it grows.
# - A row is **not applicable** if a hypothesis fails or an input is missing, and its remark says
#   which. Here the four classical bounds are stated for perceptrons, and the recorder has noticed
#   our momentum, which no stability theorem in the book covers.
#
# A bound on the *gap* limits the expected loss on a fresh example minus the training loss. A bound
# on the *mean gap* limits its average over samples and runs, and says nothing sure about this one
# run. [Bounds side by side](19_bounds_side_by_side.ipynb) states each bound.

# %% [markdown]
# ### A perceptron gets more rows
#
# To see the other bounds at work, we train a plain perceptron by plain SGD.

# %%
mlp = gb.mlp([data.features, *[width] * hidden_layers, data.classes], seed=seed)
mlp_recording, mlp_losses = train(mlp.to(where, torch.float64), epochs)
mlp_report = gb.measure_model(
    mlp,
    examples,
    data.test,
    recording=mlp_recording,
    hessian_examples=200,
    shape=examples.shape,
)

# %% tags=["remove-input"]
show_bounds(mlp_report, "perceptron_bounds")
classical = [row(mlp_report, name) for name in CAPACITY]
if all(each.bound for each in classical):
    best = min((each.bound for each in classical), key=lambda bound: bound.log_value)
    verdict = f"""The four classical bounds are now certificates, provided that the widths were
    fixed in advance. The least of them is {number(least_classical_bound=best)}, which
    {"says nothing, since no error exceeds one" if best.vacuous else "is below one"}."""
else:
    verdict = "On these data the four classical bounds do not apply, and the table says why."
say(f"""
    Its test error is {percent(perceptron_test_error=mlp_report.test.error)}. {verdict}
    {" ".join(on_training("perceptron", mlp_report, mlp_losses, "perceptron").split())}
    """)

# %% [markdown]
# ## Two traps
#
# ### A convolution's norm
#
# It is tempting to reshape a kernel into a matrix, and take that matrix's norm. But a convolution
# applies its kernel at every place, and the places overlap. For the kernel $(1, 1)$ on three
# inputs, the layer is the matrix
#
# $$A = \begin{pmatrix} 1 & 1 & 0 \\ 0 & 1 & 1 \end{pmatrix}, \qquad
# A A^\top = \begin{pmatrix} 2 & 1 \\ 1 & 2 \end{pmatrix} .$$
#
# The eigenvalues of $A A^\top$ are 3 and 1, so the layer's norm is $\sqrt 3$, and the kernel's only
# $\sqrt 2$. To check our CNN's first layer, we write out its matrix by feeding it each input
# alone.

# %%
convolution, reported = cnn.conv1, report.layers[0]
kernel = convolution.weight.detach().cpu()
if reported.exact:  # a larger layer gets an upper bound, and has too large a matrix
    inputs = torch.eye(data.features, dtype=torch.float64).view(-1, *shape)
    matrix = nn.functional.conv2d(inputs, kernel, stride=2, padding=2).flatten(1)
    assert math.isclose(gb.spectral_norm(matrix), reported.spectral_norm, rel_tol=1e-8)

# %% tags=["remove-input"]
say(f"""
    The layer's norm is {"" if reported.exact else "at most "}
    {number(convolution_norm=reported.spectral_norm)}. The reshaped kernel's is
    {number(reshaped_kernel_norm=gb.spectral_norm(kernel.flatten(1)))}.
    """)

# %% [markdown]
# ### Examples that depend on their batch
#
# An example has a gradient of its own only if its output does not depend on the rest of its batch.
# A model that breaks this is refused, and not given a wrong number.

# %% tags=["nbval-check-output"]
mixing = nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3, track_running_stats=False))
try:
    gb.measure_model(mixing, (torch.eye(4), torch.tensor([0, 1, 2, 0])))
except ValueError as refusal:
    print(textwrap.fill(str(refusal), 100))

# %% [markdown]
# The manual lists [what is refused](../book/manual/models.md#which-models-can-be-measured).
#
# ## From files
#
# You need no Python if you have the weights and the examples on disk:
#
# ```console
# genbounds measure --weights net.pt --model net.py:Net --data train.csv --test new.csv --report out
# genbounds certify --method compression --model net.py:Net --data train.csv --save net.safetensors
# ```
#
# The first gives the hold-out bound from `--test`. Its `--report` writes one page with the bounds
# and the norms, and a CSV with a row for each example. In Python, that is
# `gb.write_report(report, "out")`. Weights alone do not say what the function is, so it needs
# `--model`, or for a perceptron `--activation relu`. The second trains afresh, and prints the
# certificate and the first suspects. Both take `--group COLUMN` for rows that belong together, and
# `--repeats independent` or `--repeats copies` if you know why some rows are equal.
#
# For the stability bounds, call `recording.save("run.npz")`, and add `--recording run.npz`. The
# manual has [every option](../book/manual/measure.md), and the formats of
# [data](../book/manual/files.md) and [weights](../book/manual/models.md).
#
# ## Exercises
#
# **1.** Could the largest gradient norm at the final weights stand in for $L_S$?

# %% tags=["solution"]
say(f"""
    No. The CNN's run met {number(largest_gradient_met=recording.gradient_max.max())}, and its final
    weights show {number(largest_gradient_norm=norms.max())}. They may be close, but neither bounds
    the other: the run sees each batch at that step's weights, and the checkpoint every example, but
    only at the last weights. If longer training drives the loss to 0, the checkpoint's value falls
    with it, while $L_S$ can only grow.
    """)

# %% [markdown]
# **2.** Give a few training examples a wrong label *after* training, and measure the CNN again.
# Where do their gradient norms rank? Why is that no evidence that gradient norms would find the
# wrong labels in your own training set?

# %% tags=["solution"]
sample, spoilt = examples[:500], min(10, math.ceil(len(examples) / 10))
labels = sample.y.clone()
labels[:spoilt] = (labels[:spoilt] + 1) % data.classes
ranks = gb.gradient_norms(cnn, sample.x, labels).argsort(descending=True).argsort()[:spoilt] + 1
say(f"""
    We changed {count(spoilt_labels=spoilt)} of {count(ranked_examples=len(sample))} labels. In the
    order of falling gradient norm, the changed examples have a median rank of
    {count(median_rank=ranks.median())}, and the last has the rank {count(last_rank=ranks.max())}.
    But this network was trained on the true labels, so each changed one is a mistake to it. Yours
    was trained on the wrong ones, and has a small gradient at each that it has learnt.
    """)

# %% [markdown]
# **3.** You try 100 models, and keep the one with the least test error. Is its hold-out bound still
# a certificate? Repair it.

# %% tags=["solution"]
rows = []
for tried in (1, 100, 10_000):
    chance = report.delta / tried
    repaired = stats.beta.isf(chance, errors + 1, n - errors) if errors < n else 1.0
    rows.append([count(tried), chance, percent(rounded_up(repaired, 3))])
table(["models tried", "δ for each", "bound on the error"], rows, name="models_tried")
say("""
    No, since the test set chose the model. If all the models were fixed before you looked at it,
    divide δ among them and pass that as `delta`. The table does so for our CNN's test error. If
    each look decided what you tried next, this does not suffice, and you need fresh examples.
    """)

# %% [markdown]
# ## Further reading
#
# The hold-out bound is the one-sided form of the interval of {cite:t}`clopper1934`.
# {cite:t}`jiang2019` compare many measures of complexity on trained CNNs. The manual says which
# [models and losses](../book/manual/models.md) can be measured, and what the recorder notices.
#
# ## Summary of this part
#
# We asked what can be guaranteed about a network that works.
#
# - [For a network trained in the ordinary way](19_bounds_side_by_side.ipynb), the classical bounds
#   were valid and said nothing, and the stability bounds needed hypotheses that its training broke.
#   The hold-out bound was both valid and useful, but it spends examples and explains nothing.
#   It is still the first thing to use on your own model.
# - [A useful certificate from the training examples alone](20_certificate.ipynb) is possible if the
#   training is built around the bound. PAC-Bayes gives one for a network with random weights, and
#   [compression](24_compression.ipynb) for one with fixed weights.
# - A bound that says nothing might still [rank networks](21_predictors.ipynb) by their gap. That
#   has to be tested, and against simple rivals such as the length of training.
# - On your own model, the norms behind the bounds are worth measuring even where the bounds are
#   not: they point to particular examples and layers.

# %% tags=["remove-input"]
rerun()
