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
# # A certificate for the network that you would use
#
# The [PAC-Bayes certificate](20_certificate.ipynb) covers a perceptron whose weights are drawn
# afresh for each prediction. In practice we want one network with fixed weights, perhaps with
# convolutions and batch normalisation, trained by Adam on augmented images. Can the training set
# alone vouch for such a network?
#
# It can, if the network is trained on only a few of the examples and gets nearly all the others
# right. Those others then act as a test set, and the error is at most a little more than the share
# of examples that were either used or missed.

# %% tags=["parameters"]
dataset: str = "mnist-5k"  # a data set's name, or the path of a file or folder of examples
m: int = 4000  # training examples, or all if there are fewer; in [10, inf)
hidden_layers: int = 1  # of the perceptron; in [1, 32]
width: int = 256  # units in each hidden layer; in [1, inf)
step_size: float = 0.003  # of AdamW; in (0, 1]
effort: int = 2  # with p examples picked, a round takes effort * sqrt(p) steps; in [1, 1000]
seed: int = 0  # for the sample, the start and the order of the picks; in [0, inf)
device: str = "cpu"  # cpu, cuda, cuda:N or auto
# main: certificate, test_error, compression_size
# seconds: 10 + 6 * effort * (m / 4000) ** 0.5 * (0.3 + 0.7 * width / 256) * hidden_layers
# bytes: 30000 * m + 80 * width * (784 + width * (hidden_layers - 1))

# %% tags=["hide-cell"]
from dataclasses import replace

from contourpy import contour_generator
from scipy import stats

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
    named,
    percent,
    rerun,
    say,
    table,
)
from genbounds.certificate.pick_to_learn.augment import image_shape
from genbounds.certificate.pick_to_learn.recipe import FAMILY, MOST_ROUNDS
from genbounds.experiments import describe, load_record
from genbounds.papers.comparison import evidence_of
from genbounds.papers.guarantees.compressed import certificate_of
from genbounds.theory.bound import rounded_up

accept_parameters("compression", globals())

# %%
import copy
import math

import numpy as np
import torch
from scipy import optimize
from torch.nn.functional import cross_entropy

import genbounds as gb
from genbounds.certificate.counting import independent_rows
from genbounds.certificate.pick_to_learn.picking import shuffled
from genbounds.certificate.pick_to_learn.recipe import FAMILY_SIZE
from genbounds.inputs.data import Split
from genbounds.inputs.data.repeats import row_hashes
from genbounds.theory.compression import compression_bound
from genbounds.theory.pac_bayes import clopper_pearson

data, rng = gb.load_dataset(dataset), np.random.default_rng(seed)
train = independent_rows(data.train)
train = train.sample(min(m, len(train)), rng, "m")
DELTA = 0.035  # the chance that a certificate fails

# %% [markdown]
# ## Train on a few, and let the rest check
#
# The [last chapter](23_small_gradients.ipynb) found that an example which SGD skips leaves no trace
# in the weights. *Pick-to-Learn* {cite:p}`paccagnan2023` sets out to skip as many as it can:
#
# 1. Pick one example of each class.
# 2. Train on the picked examples alone, in any way you like.
# 3. Pick a few of the other examples that the network gets wrong, and go back to step 2.
#
# Each pass through this loop is a *round*. When we stop, the *compression set* consists of the
# picked examples and of any others that the network still gets wrong. Move the slider to watch it
# change, on 400 points that are labelled by whether they lie inside a circle.

# %% tags=["hide-input"]
plane = torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, (400, 2)))
toy, STOPS = Split(plane, (plane.norm(dim=1) < 0.75).long()), range(1, 14)
toy_start = gb.mlp([2, 32, 2], dtype=torch.float64)
toy_recipe = {"step_size": 0.05, "growth": 0.2, "batch_size": 32, "choices": len(STOPS)}
toy_runs = [gb.certify_by_compression(toy_start, toy, rounds=t, **toy_recipe) for t in STOPS]
line = torch.linspace(-1, 1, 41, dtype=torch.float64)


def boundary(model):
    scores = model(torch.cartesian_prod(line, line)).detach()
    lead = (scores[:, 1] - scores[:, 0]).view(len(line), -1).T
    pieces = contour_generator(line, line, lead.numpy()).lines(0)
    return np.concatenate([np.full((1, 2), np.nan), *(np.r_[p, [[np.nan] * 2]] for p in pieces)]).T


def draw_round(rounds):
    run, angles = toy_runs[rounds - 1], np.linspace(0, 2 * math.pi, 60)
    picked, wrong = run.compression[: run.picked], run.compression[run.picked :]
    marks = [
        Curve("the sample", *plane.T.numpy(), "cloud"),
        Curve("true boundary", 0.75 * np.cos(angles), 0.75 * np.sin(angles), "dotted"),
        Curve("network's boundary", *boundary(run.model), family="network"),
        Curve("picked", *plane[picked].T.numpy(), "points", family="train"),
        Curve("other mistakes", *plane[wrong].T.numpy(), "points", family="measured"),
    ]
    so_far = toy_runs[:rounds]
    shares = [
        Curve("certificate", STOPS[:rounds], list(map(float, so_far)), "marked", family="bound"),
        Curve("share picked", STOPS[:rounds], [r.picked / r.n for r in so_far], family="train"),
    ]
    return Frame(
        [
            Panel("x₁", "x₂", marks, x_range=(-1, 1), y_range=(-1, 1), equal=True),
            Panel("round", "error, or share of the sample", shares, y_range=(0, None)),
        ],
        f"After round {rounds}, {run.picked} points are picked and {len(wrong)} others are wrong, "
        f"so the error is at most {rounded_up(run):.2%}.",
    )


explore(
    draw_round,
    name="rounds",
    rounds=Slider("round", STOPS, start=12),
    alt="The picked points gather along the circle, and the certificate falls as rounds pass.",
    caption="""Pick-to-Learn in the plane. The later picks gather at the boundary. The network
    was never trained on the small points, and it gets all of them right.""",
)

# %% [markdown]
# The small points are not quite a test set. Had one of them been wrong, it might have been picked,
# so they did have a say. The theorem measures how little that say can matter.
#
# ## The theorem
#
# A *rule* takes a sample $S$, in no particular order, and returns a network $h_S$ and a compression
# set $c(S) \subseteq S$. Write $R(h)$ for the chance that $h$ misclassifies a new example. Take a
# set $T$ that is its own compression set, and call an example $z$ *idle* for $T$ if adding it
# changes nothing: $c(T + z) = T$, where $T + z$ is $T$ with $z$ added. The rule is *stable* if it
# has two properties.
#
# - **Only the compression set matters.** We have $c(S) = T$ exactly when $c(T) = T$ and every other
#   example of $S$ is idle for $T$. In that case $h_S = h_T$.
# - **A mistake is never idle.** If $h_T$ gets $z$ wrong, then $z$ is not idle for $T$.
#
# This is stability in the strictest sense, for most of the examples. Nothing is asked of the
# others, and nothing is asked of gradients, curvature or gates.
#
# :::{admonition} The compression bound of Campi and Garatti
# :class: statement
# :label: compression-bound
# Fix a stable rule and a chance of failure $\delta$. Let $S$ hold $m$ independent examples from one
# distribution, and let $k$ be the size of $c(S)$. With probability at least $1 - \delta$, the error
# $R(h_S)$ is at most $\varepsilon_k$. Here $\varepsilon_m = 1$, and for $k < m$ the number
# $\varepsilon_k$ is the root in $(0, 1)$ of
#
# $$\binom{m}{k} (1 - \varepsilon)^{m - k}
# = \frac{\delta}{m} \sum_{j = k}^{m - 1} \binom{j}{k} (1 - \varepsilon)^{j - k} .$$
# :::
#
# :::{prf:proof}
# The idea is to run the rule, in thought, on samples of every size $j < m$. Let $V(T)$ be the
# chance that a new example is not idle for $T$. A mistake is never idle, so $R(h_T) \le V(T)$, and
# it is enough to bound $V$. For a set $T$ of $k$ independent examples, write $\mathbb{E}_k[g(V)]$
# for the mean of $g(V(T))$, where we count 0 whenever $c(T) \ne T$.
#
# 1. Among $j$ examples, a given subset $T$ of size $k$ is the compression set exactly when
#    $c(T) = T$ and the other $j - k$ are idle for $T$. Those are independent, so this has the
#    chance $\mathbb{E}_k[(1 - V)^{j - k}]$.
# 2. Exactly one subset is the compression set. So for every $j$,
#
#    $$\sum_{k = 0}^{j} \binom{j}{k}\, \mathbb{E}_k\big[(1 - V)^{j - k}\big] = 1 .$$
#
# 3. By the same count at $j = m$, the chance that $V$ exceeds its bound is
#
#    $$\sum_{k = 0}^{m - 1}
#    \mathbb{E}_k\Big[\binom{m}{k} (1 - V)^{m - k}\, \mathbf{1}\{V > \varepsilon_k\}\Big] .$$
#
# 4. Divide the right side of the theorem's equation by its left side. Every term of the ratio grows
#    with $\varepsilon$, and the ratio goes from $\delta (m - k) / (m (k + 1)) < 1$ to infinity.
#    (The first value uses $\sum_j \binom{j}{k} = \binom{m}{k + 1}$.) So there is one root, and
#    beyond it the left side is the smaller.
# 5. So each bracket in step 3 is at most
#    $\frac{\delta}{m} \sum_{j = k}^{m - 1} \binom{j}{k} (1 - V)^{j - k}$. Sum over $k$ first. By
#    step 2, each of the $m$ values of $j$ contributes $\delta / m$, and the total is $\delta$.
# :::
#
# {cite:t}`campi2023` prove the same bound from less. They need only that removing examples outside
# the compression set leaves it as it is, which they call *preference*. Our rule has the converse
# too, and that is what makes the proof short. Here is the bound by hand.

# %%
k, n = 10, 500


def excess(error):
    smaller = sum(math.comb(j, k) * (1 - error) ** (j - k) for j in range(k, n))
    return math.comb(n, k) * (1 - error) ** (n - k) - DELTA / n * smaller


by_hand = optimize.brentq(excess, k / n, 0.5)
assert math.isclose(by_hand, float(compression_bound(k=k, m=n, delta=DELTA)))

# %% tags=["remove-input"]
shown = percent(by_hand=rounded_up(by_hand), digits=2)
say(f"With {k} of {n} examples in the compression set, the bound is {shown}.")

# %% tags=["hide-input"]
SHARES = np.geomspace(0.002, 0.3, 25)


def draw_size(size, choices):
    def bounds(sizes, delta):
        return [float(compression_bound(k=int(k), m=size, delta=delta)) for k in sizes]

    sizes, marked = np.unique(np.ceil(SHARES * size)), size // 50
    curves = [
        Curve("certificate", sizes / size, bounds(sizes, DELTA / choices), family="bound"),
        Curve("with no choice to pay for", sizes / size, bounds(sizes, DELTA), "dashed"),
        Curve("k / m itself", [0.002, 0.3], [0.002, 0.3], "dotted", family="measured"),
    ]
    return Frame(
        [Panel("compression set, as a share k / m of the sample", "error", curves, log="xy")],
        f"A compression set of 2% of the sample, {marked:,} examples, certifies an error of "
        f"{rounded_up(bounds([marked], DELTA / choices)[0]):.2%}.",
    )


explore(
    draw_size,
    name="sizes",
    size=Slider("examples m", [500, 1000, 4000, 10_000, 60_000, 500_000], start=60_000),
    choices=Slider("choices paid for", [1, 100, 10**4, 10**6, 10**9, 10**12], start=10**9),
    alt="The certificate lies just above the diagonal, and nearer to it for larger samples.",
    caption="""The certificate against the size of the compression set. To take the best of several
    rules, we divide δ among them. With a large sample even a billion choices cost little, and the
    certificate is close to the compression set's share of the sample.""",
)

# %% [markdown]
# ## Why Pick-to-Learn is stable
#
# Fix the number of rounds. The first round has no network to consult, and picks from each class the
# example whose content has the least hash. In each later round the mistakes stand in a queue, and
# we pick from its front. Near misses, whose label scores almost as high as the winning class, come
# first. Bad misses come last, because they are more often mislabelled. Within each of those two
# groups, the order comes from the hash. How many we pick, and how long we then train, depend only
# on how many are picked so far.
#
# 1. Remove an example that is never picked. In the first round the same examples have the least
#    hashes, so training gives the same network. Then the next queue has the same front, and so on
#    through all the rounds. So if $c(S) = T$, the runs on $S$, on $T$ and on $T + z$, for any other
#    $z$ in $S$, are one run.
# 2. Conversely, let several examples each be idle for $T$. None of them has the least hash of its
#    class. In every later round of the run on $T$, each is either classified correctly or stands
#    behind the picks, and at the end each is correct. That stays so when we add them all at once.
# 3. An example that the final network gets wrong is either picked or left as a mistake. In both
#    cases it joins the compression set, so it is not idle.
#
# This takes the examples to be distinct. We come to [repeated ones](#copies-are-no-evidence) below.
#
# The theorem is about one rule, and each number of rounds, network or step size makes another. We
# want the best of them, so we divide $\delta$ among all that we might have chosen.

# %% tags=["hide-input"]
table(
    ["setting", "values in the family"],
    [[f"`{name}`", ", ".join(map(str, values))] for name, values in FAMILY.items()],
    name="family",
)
say(f"""
    This family has {count(family_size=FAMILY_SIZE)} recipes, of which we tried only a few. The
    [manual](../book/manual/commands.md#by-compression) explains the settings. Each recipe may stop
    at any of {count(most_rounds=MOST_ROUNDS)} rounds, and the library's certificates below pay
    for all of that, within a chance of failure of {DELTA} for each data set. That is a price of
    {named(family_bits=math.log2(FAMILY_SIZE * MOST_ROUNDS)):.1f} bits, the logarithm to base 2 of
    the number of choices. A setting outside the family is covered only if you fix it before you see
    a result.

    A union bound needs a list
    that owes nothing to the data, and we wrote ours down while developing the method on these same
    data sets. So it is a generous count of our choices, and not a list that was sealed beforehand,
    and our certificates on these data sets are proved only on that condition. The first exercise
    shows what a far larger price would do.
    """)

# %% [markdown]
# ## Pick-to-Learn by hand
#
# The proof asks nothing of the training but that it sees only the picks. Ours takes $2 \sqrt p$
# steps on batches of 64 when $p$ examples are picked. With so few steps the weights are noisy. So
# the network that we judge and return is a running `average` of the `learner` that takes them.


# %%
def train_round(learner, average, optimiser, x, y):
    steps = math.ceil(2 * math.sqrt(len(y)))
    epochs = [torch.randperm(len(y)) for _ in range(steps * 64 // len(y) + 1)]
    for step, batch in enumerate(torch.cat(epochs).split(64)[:steps], start=1):
        optimiser.zero_grad()
        cross_entropy(learner(x[batch]), y[batch]).backward()
        optimiser.step()
        if (steps - step) % 4 == 0:
            for mean, now in zip(average.parameters(), learner.parameters(), strict=True):
                mean.data.lerp_(now.data, min(1, 8 / steps))


# %% [markdown]
# The picking is where care is needed, since no choice may look at a row's number. Two small
# functions of the library stand in for row numbers. `row_hashes` gives each example a 64-bit number
# that depends on its content alone, and `shuffled(hashes, t)` sorts the rows by those numbers,
# scrambled anew for each `t`. Any such order would do. The library's `seed`, here 0, enters both
# `row_hashes(split, seed)` and the seed of each round's batches. Each round picks a fifth as many
# examples as are picked already.


# %%
def pick_to_learn(start, x, y, rounds):
    learner, average = copy.deepcopy(start), copy.deepcopy(start)
    optimiser = torch.optim.Adam(learner.parameters(), lr=0.003)
    hashes = row_hashes(Split(x, y))
    by_hash = torch.from_numpy(hashes.argsort())
    picked = torch.stack([by_hash[y[by_hash] == label][0] for label in y.unique()])
    for t in range(1, rounds + 1):
        torch.manual_seed(np.random.SeedSequence([0, t]).generate_state(1)[0])
        train_round(learner, average, optimiser, x[picked], y[picked])
        wrong = average(x).argmax(1) != y
        wrong[picked] = False
        queue = shuffled(hashes, t)
        mistakes = queue[wrong[queue]]
        if t < rounds:
            picked = torch.cat([picked, mistakes[: math.ceil(0.2 * len(picked))]])
    return average, torch.cat([picked, mistakes])


digits = gb.load_dataset("mnist-5k").train
x, y = digits.x.double(), digits.y
start = gb.mlp([784, 32, 10], seed=0, dtype=torch.float64)
network, compression = pick_to_learn(start, x, y, rounds=18)
our_bound = compression_bound(k=len(compression), m=len(y), delta=DELTA / FAMILY_SIZE)

# %% [markdown]
# Anyone can check the claim that the other examples left no trace. We throw them away, reverse what
# is left, and train again. Then we ask the library for the same run.

# %%
kept = compression.flip(0)
again, _ = pick_to_learn(start, x[kept], y[kept], rounds=18)
assert all(map(torch.equal, network.parameters(), again.parameters()))

plain = gb.certify_by_compression(
    start,
    (x, y),
    rounds=18,
    optimizer=lambda weights: torch.optim.Adam(weights, lr=0.003),
    start="given",  # by default the library draws its own start
    choices=FAMILY_SIZE,
    effort=2,  # steps in a round, over √p
    growth=0.2,
    augment="none",
    smoothing=0,
    near=1000,  # every mistake counts as a near miss
)
assert set(plain.compression.tolist()) == set(compression.tolist())
assert all(map(torch.allclose, network.parameters(), plain.model.parameters()))
assert float(plain) == float(our_bound)

# %% tags=["remove-input"]
say(f"""
    After 18 rounds, {count(by_hand_picked=plain.picked)} digits are picked, and the compression set
    holds {count(by_hand_size=len(compression))} of the 4,000. That certifies an error of at most
    {percent(by_hand_certificate=rounded_up(our_bound), digits=2)}. The compression set alone gives
    the same weights, bit for bit, and the library finds the same set and the same bound.
    """)

# %% [markdown]
# ## Live
#
# The library's own recipe adds four things that make the compression set smaller. It picks near
# misses before bad ones, warps images at random, smooths the labels and decays the weights, and
# stops at the best round. To repeat the check above on its result, pass `rounds=found.rounds`. The
# bundled digits have equally many of each class, so they only approximate independent draws.

# %%
widths = [data.features, *[width] * hidden_layers, data.classes]
start = gb.mlp(widths, seed=seed, dtype=torch.float64)
recipe = {"seed": seed, "step_size": step_size, "effort": effort, "growth": 0.1}
recipe |= {"choices": FAMILY_SIZE, "device": device}
found = gb.certify_by_compression(start, train, data.test, **recipe)

random_labels = train.with_random_labels(rng, data.classes)
hopeless = gb.certify_by_compression(start, random_labels, **recipe | {"effort": 1})

# %% tags=["hide-input"]
say(f"""
    The best round was number {count(best_round=found.rounds)}. By then
    {count(picked=found.picked)} of the {count(examples=found.n)} examples were picked, and with the
    remaining mistakes the compression set holds {count(compression_size=len(found.compression))}.
    That certifies an error of at most **{percent(certificate=rounded_up(found), digits=2)}**. The
    test error, which played no part, is {percent(test_error=found.test_error)}.

    With random labels, no example says anything about another, and the true error is
    {percent(chance_error=1 - 1 / data.classes)} whatever we do. The compression set then holds
    {count(random_compression_size=len(hopeless.compression))} examples, and the certificate is
    {percent(random_certificate=rounded_up(hopeless), digits=2)}.
    """)


def by_round(run, title):
    rounds, picked, wrong = run.path.T.numpy()
    bounds = [float(compression_bound(k=int(k), m=run.n, delta=run.delta)) for k in picked + wrong]
    curves = [
        Curve("certificate", rounds, bounds, family="bound"),
        Curve("share picked", rounds, picked / run.n, family="train"),
        Curve("share of other mistakes", rounds, wrong / run.n, family="measured"),
    ]
    return Panel("round", "error, or share of the sample", curves, title, y_range=(0, 1))


chart(
    by_round(found, "true labels"),
    by_round(hopeless, "random labels"),
    name="live",
    alt="The certificate by round. With random labels it stays near the top of the chart.",
    caption="""The certificate, round by round. A pick pays for itself only if it also corrects
    other examples, and with random labels it cannot. The mistakes are counted only every few
    rounds, and the search stops once it no longer gains.""",
)

# %% tags=["hide-input"]
shape = image_shape(data.shape)
others = np.setdiff1d(np.arange(found.n), found.compression)
groups = {
    "the first picks": found.compression[: found.picked][:12],
    "the last picks": found.compression[: found.picked][-12:],
    "mistakes that were not picked": found.compression[found.picked :][:12],
    "outside the compression set": torch.from_numpy(others[:12]),
}
groups = {title: rows for title, rows in groups.items() if len(rows)}
with figure(
    0.7 * len(groups),
    width=4.5,
    name="examples",
    alt="Rows of training examples: early picks, late picks, remaining mistakes and idle ones.",
    caption="""The examples that the network rests on, and some that it does not. The first of each
    class is chosen by its hash, and each later one was a mistake when it was picked.""",
) as canvas:
    for place, (title, rows) in enumerate(groups.items(), start=1):
        axes, x = canvas.add_subplot(len(groups), 1, place), train.x[rows]
        if shape and found.settings["augment"] != "none":
            strip = torch.cat(list(x.view(-1, *shape).mean(1)), dim=1)
            axes.imshow(strip, cmap="gray_r")
        else:  # a table's row is drawn as a line through its columns
            axes.plot(((x - train.x.mean(0)) / (train.x.std(0) + 1e-12)).T, linewidth=0.7)
        axes.set_title(title)
        axes.set_axis_off()

# %% [markdown]
# ### Beside a hold-out set
#
# The same examples can be spent in the ordinary way: train on three quarters of them, and count the
# mistakes on the rest. The [bound of Clopper and Pearson](19_bounds_side_by_side.ipynb) turns that
# count into a certificate. We give it the same share of $\delta$.


# %%
def ordinary(examples, epochs=10):
    history = gb.train_minibatch(
        copy.deepcopy(start),
        examples.x.double(),
        examples.y,
        steps=epochs * math.ceil(len(examples) / 100),
        batch_size=min(100, len(examples)),
        optimizer=lambda weights: torch.optim.Adam(weights, lr=0.003),
        cadences={"train": None, "norms": None},
        seed=seed,
    )
    return history.model


cut = 3 * len(train) // 4
held_out = train[cut:]
errors = int((ordinary(train[:cut])(held_out.x.double()).argmax(1) != held_out.y).sum())
hold_out = clopper_pearson(errors=errors, n=len(held_out), delta=found.delta)

# %% tags=["remove-input"]
say(f"""
    The network errs on {count(hold_out_errors=errors)} of the {count(held_out=len(held_out))}
    examples that were held out, which certifies
    {percent(hold_out_bound=rounded_up(hold_out), digits=2)}. That is
    {"lower" if float(hold_out) < float(found) else "higher"} than the certificate by compression,
    {percent(certificate=rounded_up(found), digits=2)}.
    The comparison is not like for like, since only Pick-to-Learn
    augments images here. At full scale the hold-out set wins, even on
    Fashion-MNIST, where it has no augmentation.
    """)

# %% [markdown]
# ### The mistakes that were never picked
#
# A mislabelled example is usually a bad miss, so it waits at the back of the queue and the network
# never learns it. The mistakes that were never picked are therefore a good place to look for wrong
# labels, and the result lists them as `suspects`. To test that, we change one label in twenty. For
# comparison, we train a network in the ordinary way on the same labels, and take equally many
# examples with the largest loss, or the largest gradient.

# %%
flipped = torch.from_numpy(rng.random(len(train)) < 0.05)
shift = torch.from_numpy(rng.integers(1, data.classes, len(train)))
noisy = Split(train.x.double(), (train.y + flipped * shift) % data.classes)
suspects = gb.certify_by_compression(start, noisy, **recipe).suspects

# %% tags=["hide-input"]
rows = [["wrong, and never picked", count(flipped[suspects].sum())]]
for epochs in (3, 30):
    model = ordinary(noisy, epochs)
    losses = cross_entropy(model(noisy.x), noisy.y, reduction="none")
    scores = {"loss": losses, "gradient": gb.gradient_norms(model, noisy.x, noisy.y)}
    for name, score in scores.items():
        caught = flipped[score.topk(len(suspects)).indices].sum()
        rows.append([f"largest {name}, after {epochs} epochs", count(caught)])
table(["examples chosen by", "changed labels among them"], rows, name="noise")
say(f"""
    We changed {count(flipped=flipped.sum())} labels, and there are {count(suspects=len(suspects))}
    suspects. A loss or a gradient shows a wrong label only until the network has memorised it, so
    what those find depends on when training stops, and the suspects need no such choice.
    """)

# %% [markdown]
# ## At full scale
#
# These runs use whole training sets, start from random weights, and pay for the whole family. The
# perceptron takes its best round, and the other runs stop after a number of rounds that we set. A
# "deep" network has five convolutions with batch normalisation. Each certificate holds with
# probability 0.965 if the images are independent draws, which is an idealisation that every bound
# here shares.

# %% tags=["hide-input"]
first_runs, wider = load_record("compression"), load_record("compression-wider")
record = replace(first_runs, runs=[*first_runs, *wider])
titles = [f"{data_title(run.spec['dataset'])}, {run.spec['network']}" for run in record]
table(
    ["data, network", "weights", "picked", "other mistakes", "certificate", "test error"],
    [
        [
            title,
            count(run["parameters"]),
            count(run["picked"]),
            count(len(run["compression"]) - run["picked"]),
            percent(rounded_up(certificate_of(run)), 2),
            percent(run["test_error"], 2),
        ]
        for title, run in zip(titles, record, strict=True)
    ],
    name="recorded",
)
say(f"{describe(first_runs)}\n\n{describe(wider)}")

# %% [markdown]
# The last two rows double the width, and on Fashion-MNIST also train for longer. That helps a
# little there, and not on MNIST. Here is the best certificate for each data set, beside other
# bounds on the error.

# %% tags=["hide-input"]
PUBLISHED = {"mnist": "11.6%", "fashion-mnist": "32.8%", "cifar10-jpeg": "58.2%"}
pac_bayes = {
    (run.spec["dataset"], run.spec["prior"]): evidence_of(run)
    for run in load_record("certificates").runs[:3]
}
rows = []
for name, runs in record.by("dataset").items():
    run = min(runs, key=lambda run: float(certificate_of(run)))
    free, learnt = (pac_bayes.get((name, prior)) for prior in ("data-free", "learnt"))
    errors = round(float(run["test_error"] * run["n_test"]))
    bounds = [
        certificate_of(run),
        free and free.bound,
        learnt and learnt.bound,
        learnt and learnt.hold_out,
        clopper_pearson(
            errors=errors, n=int(run["n_test"]), delta=DELTA / FAMILY_SIZE / MOST_ROUNDS
        ),
    ]
    cells = ["" if bound is None else percent(rounded_up(bound), 2) for bound in bounds]
    rows.append([data_title(name), *cells, PUBLISHED.get(name, "")])
table(
    [
        *("data", "compression", "PAC-Bayes, data-free", "PAC-Bayes, learnt prior"),
        *("hold-out, 40% of training set", "hold-out, test set", "Lotfi et al."),
    ],
    rows,
    name="compared",
)

# %% [markdown]
# The columns are not like for like.
#
# - The PAC-Bayes certificates are [those of this book](20_certificate.ipynb). They are for
#   perceptrons with random weights, and the compression column takes our best network.
# - The first hold-out bound is for the learnt prior's own perceptron, which was trained on 60% of
#   the training set and checked on the rest. It uses the same data as compression does. We did not
#   train a convolutional network in that way, and one would very likely give a smaller bound.
# - The second is for the very network of the compression column, and pays for the same recipes and
#   rounds. It needs 10,000 further images.
# - {cite:t}`lotfi2022` also certify fixed weights with no pretraining, by coding the weights in few
#   bits. Their networks are different, and their CIFAR-10 is the original and not a JPEG copy.
#   Lower figures than theirs have been published for networks whose start or prior was trained on
#   half of the data, as by {cite:t}`bazinet2024`.
#
# So compression is no reason to give up a test set: on MNIST and on Fashion-MNIST, a hold-out
# set that is cut from the same examples certifies less error, even for a perceptron. What
# compression adds is an explanation. This network generalizes *because* a small part of the sample
# was enough to determine it, and we learn which part that is, and which labels to doubt. It has a
# price, too. A network that is trained on its hardest examples alone is usually less accurate than
# one that is trained on all of them, and the noisier the labels, the greater the loss.
#
# ## How to void the guarantee without noticing
#
# The proof needs independent examples, and a run that is exactly the same without the idle ones.
# Many ordinary habits break that, and none of them raises an error by itself.
#
# | habit | what the library does |
# |---|---|
# | shuffling, or breaking ties, by row number | orders the examples by a hash of their content |
# | a schedule that uses $m$, or the count of mistakes left | uses only the number picked |
# | batch normalisation's statistics | takes them from the picked examples alone |
# | a model that is random, or learns, in evaluation mode | refuses it |
# | reading the set of classes from the data | picks an example of each class first |
# | rounding that depends on a place in a batch | runs each close call again, alone |
# | keeping the best round, seed or recipe | divides $\delta$ among the rounds and your `choices` |
# | a start that was trained on these examples | draws the start afresh |
# | oversampling a rare class | never counts a copy as evidence |
# | several rows for each patient | counts patients, if it has their ids |
# | standardising the inputs by the whole sample | cannot tell, and prints it as an assumption |
#
# ### A start that has seen the examples
#
# Here a linear classifier has memorised coin flips before we hand it over. By default the library
# draws its weights afresh. With `start="given"` we give our word, falsely, that the weights owe
# nothing to these examples.

# %%
x = torch.from_numpy(rng.normal(size=(200, 400)))
y = torch.from_numpy(rng.integers(2, size=200))
cheat = torch.nn.Linear(400, 1, bias=False, dtype=torch.float64)
cheat.weight.data = (x.pinverse() @ (20.0 * y - 10).double())[None]
honest = gb.certify_by_compression(cheat, (x, y), rounds=1)
void = gb.certify_by_compression(cheat, (x, y), rounds=1, start="given")

# %% tags=["remove-input"]
say(f"""
    The true error is 50%. The fresh start is certified at
    {percent(fresh_bound=rounded_up(honest))}, and for the given one the formula returns
    {percent(void_bound=float(void))}.
    """)

# %% [markdown]
# A part that was trained on *other* data may be kept, with `pretrained=["backbone"]`. Given those
# weights, the rule is fixed and the sample keeps its distribution, so the theorem holds as it
# stands, whether or not the part is frozen. But the part must be independent of the sample. It is
# not if it met these inputs without their labels, or other rows of the same patients, or if it was
# chosen for doing well on them.
#
# (copies-are-no-evidence)=
# ### Copies are no evidence
#
# Copy each of 100 examples twenty times. Once one copy is picked, the other nineteen look like
# examples that the network got right without help. Dropping all repeats is no cure, because
# independent draws can be equal too. If a third of all patients have the same record, then one
# mistake on that record is worth a third of the error. From the rows alone we cannot tell which
# kind of repeat we have, so we let a repeat count only *against* the network.
#
# :::{admonition} Compression with repeated rows
# :class: statement
# :label: compression-with-repeats
# Let the data hold each of $n$ independent draws at least once, and any number of copies of them,
# however those were chosen. Run Pick-to-Learn on the distinct rows. Let $k$ count the rows that the
# network gets wrong, with all their repeats, and each other pick once. Let $r$ count the remaining
# distinct rows. With probability at least $1 - \delta$, the error is at most
# $\varepsilon(k, k + r)$, where $\varepsilon(k, m)$ is the compression bound for $k$ of $m$
# examples.
# :::
#
# :::{prf:proof}
# We apply the compression bound to the $n$ draws, which we cannot see, and show that our count is
# no more favourable than theirs.
#
# 1. Give each draw an independent random number, to tell equal draws apart. Compress the draws to
#    all that the network gets wrong and, for each other pick, the equal draw with the least number.
#    A further draw is idle if it changes no pick, is classified correctly, and does not undercut
#    the number of an equal pick. As before, draws that are idle one by one are idle together, so
#    this rule is stable. If it keeps $k_0$ draws, the error is at most $\varepsilon(k_0, n)$.
# 2. Copies change neither the distinct rows nor, therefore, the network. They can only add wrong
#    rows, so $k \ge k_0$. Each of the $r$ remaining distinct rows is a different draw outside the
#    compression set, so $r \le n - k_0$.
# 3. It remains to show that $\varepsilon(k, k + r)$ rises with $k$ and falls with $r$. Put
#    $m = k + r$ in the bound's equation, and multiply it by $\varepsilon^{k + 1}$. Its sum
#    becomes the chance
#    that a coin of bias $\varepsilon$ comes up for the $(k + 1)$th time within $m$ tosses, which is
#    the binomial chance of more than $k$. Divide by the left side, and write
#    $t = \varepsilon / (1 - \varepsilon)$:
#
#    $$\delta \sum_{i = 1}^{r} \frac{t^{i - 1}}{1 - \varepsilon} \cdot \frac{r}{k + r} \cdot
#    \frac{(r - 1) \cdots (r - i + 1)}{(k + 1) \cdots (k + i)} = 1 .$$
#
#    Every term rises with $\varepsilon$ and with $r$, and falls with $k$. So the root moves as we
#    claimed, and $\varepsilon(k, k + r) \ge \varepsilon(k_0, n)$. If $r = 0$, the bound is 1.
# :::
#
# With no repeats, this is the bound that we had. It is loose if many independent draws happen to be
# equal. If you know that no row is a copy, `repeats="independent"` uses all the rows as $m$.

# %%
x, y = x[:100, :20].repeat(20, 1), y[:100].repeat(20)
small = gb.mlp([20, 64, 2], dtype=torch.float64)
quick = {"rounds": 16, "growth": 0.3, "step_size": 0.03}
copied = gb.certify_by_compression(small, (x, y), **quick)
fooled = gb.certify_by_compression(small, (x, y), **quick, repeats="independent")

# %% tags=["remove-input"]
say(f"""
    These labels are coin flips again. The certificate is
    {percent(copied_bound=rounded_up(copied))}. Had we called the 2,000 rows independent, the
    formula would have returned {percent(fooled_bound=float(fooled))}.
    """)

# %% [markdown]
# Rows that are nearly equal, such as the visits of one patient, are not independent either. With
# `group="patient"`, an example is a patient with all of their rows, and $k$ counts the patients who
# have a picked or a wrong row. Among the other patients, those with exactly the same rows count
# once towards $r$. One whose rows all belong to different patients too may be a copy, and does not
# count. The proofs above go through for such examples, and then bound the chance that a new patient
# has *any* wrong row. That is at least the error on a random row of a new patient. It does not
# bound an average over visits, in which some patients weigh more than others.
#
# ## A network that is already trained
#
# None of this covers a network $f$ that was trained in the ordinary way on the whole sample. But if
# $f$ nearly always agrees with a certified network $h$, it cannot be much worse, and to count
# disagreements we need no labels. The idea is due to {cite:t}`kaariainen2005`, and
# {cite:t}`bazinet2026` apply it to deep networks.
#
# :::{admonition} A certificate through a certified twin
# :class: statement
# :label: certified-twin
# Let $h$ have a certificate $B$, which fails with a chance of at most $\delta_1$, and let $f$ be
# any classifier. Draw $n$ further inputs from the same distribution, independently of each other
# and of $f$ and $h$, and let the two disagree on $D$ of them. With probability at least
# $1 - \delta_1 - \delta_2$,
#
# $$R(f) \le B + \mathrm{CP}(D, n, \delta_2),$$
#
# where CP is the bound of Clopper and Pearson for $D$ mistakes among $n$ examples.
# :::
#
# :::{prf:proof}
# Wherever $f$ errs, either $h$ errs too or the two disagree. So $R(f) \le R(h) + q$, where $q$ is
# the chance that they disagree on a new input. Given $f$ and $h$, the count $D$ is binomial with
# $n$ trials and the chance $q$, so $q$ exceeds $\mathrm{CP}(D, n, \delta_2)$ with a chance of at
# most $\delta_2$. Add the two chances of failure.
# :::
#
# We take the live network above as $h$, and the test images without their labels as the further
# inputs. An input that is also in the sample counts as a disagreement, because both networks may
# simply remember it. An agreement that is repeated counts once, since it may be a copy, and of a
# group of rows we take only one.

# %%
further = independent_rows(data.test)
f, h, inputs = ordinary(train), found.model, further.x.double()
keys = row_hashes(Split(inputs, torch.zeros(len(inputs))))
seen = np.isin(keys, row_hashes(Split(train.x, torch.zeros(len(train)))))
disputed = (f(inputs).argmax(1) != h(inputs).argmax(1)).numpy() | seen
D, agreed = int(disputed.sum()), len(set(keys[~disputed]))
through_twin = float(found) + float(clopper_pearson(errors=D, n=D + agreed, delta=0.015))

# %% tags=["remove-input"]
missed = (f(inputs).argmax(1) != further.y).numpy()
wrong = int(missed.sum())
labelled = clopper_pearson(errors=int((missed | seen).sum()), n=len(inputs), delta=0.05)
say(f"""
    They disagree on {count(disputed=D)} of {count(unlabelled=len(inputs))} inputs. So with
    probability 0.95, the ordinary network's error is at most
    {percent(twin_certificate=rounded_up(min(through_twin, 1)), digits=2)}. Its test error is
    {percent(ordinary_test_error=wrong / len(inputs))}. With their labels, the same inputs would
    have certified {percent(labelled_certificate=rounded_up(labelled), digits=2)}, so this route is
    for when inputs are cheap and labels are dear.
    """)

# %% [markdown]
# There are three traps.
#
# - **The twin may take nothing from $f$:** not its start, its features or its predictions as
#   targets. Otherwise the twin's own certificate is void. Let $f$ memorise coin flips, and start
#   $h$ from it. Both terms are then small, and the error is a half.
# - **The further inputs must have played no part,** not even without labels, as in normalising the
#   data or choosing $f$. To choose among $J$ pairs of networks by them, divide $\delta_2$ by $J$,
#   and $\delta_1$ among the different twins.
# - **The bound cannot be improved from these two numbers.** If the networks disagree only where $h$
#   is right, and $f$ is wrong there, then $R(f) = R(h) + q$ exactly.
#
# ## Exercises
#
# **1.** What did the choice of recipe and round cost the recorded certificates? What would they be
# if we paid for $2^{256}$ choices, which is every recipe that can be written in 32 bytes?

# %% tags=["solution"]
rows = []
for title, run in zip(titles, record, strict=True):
    size, sample = len(run["compression"]), int(run["n"])
    unpaid = compression_bound(k=size, m=sample, delta=DELTA)
    bounds = (size / sample, rounded_up(unpaid), rounded_up(certificate_of(run)))
    reserve = rounded_up(compression_bound(k=size, m=sample, delta=DELTA / 2**256))
    rows.append([title, *(percent(bound, 2) for bound in (*bounds, reserve))])
header = ["data, network", "k / m", "unpaid, and so not valid", "certificate", "paying 256 bits"]
table(header, rows, name="cost")
say(r"The margin over $k / m$ grows like $\sqrt{k \log(1 / \delta)} / m$, so choices are cheap.")

# %% [markdown]
# **2.** The examples are numbers from a continuous distribution. A rule keeps the $k$ largest, or
# all of them if there are fewer, and predicts that a new number will be below all of those. Show
# that it is stable. At $k = 10$ and $m = 500$, which error does it exceed with probability 0.035,
# and what does the theorem give?

# %% tags=["solution"]
exact = stats.beta(k, n - k + 1).isf(DELTA)
assert exact <= by_hand
say(f"""
    A number is idle exactly when $k$ are kept and it is below them all, whatever else is added.
    Then the prediction is right, so a mistake is never idle. The error is the mass above the $k$th
    largest of $m$ draws, which has the law Beta($k$, $m - k + 1$). It exceeds
    {percent(exact_quantile=exact)} with the chance {DELTA}, and the theorem gives
    {named(theorem_quantile=rounded_up(by_hand)):.2%}. The difference is the price of not knowing
    $k$ in advance.
    """)

# %% [markdown]
# **3.** Why must the compression set hold the remaining mistakes, if the network does not depend on
# them?

# %% tags=["solution"]
first = toy_runs[0]
without = compression_bound(k=first.picked, m=first.n, delta=first.delta)
say(f"""
    Without them a mistake could be idle, and the theorem would bound only the chance that a new
    example changes the network. After one round in the plane, two points are picked. With $\\delta$
    divided among the {len(STOPS)} rounds, we would claim an error of
    {percent(without_mistakes=float(without))} for a network that gets
    {percent(first_round_error=(len(first.compression) - first.picked) / first.n)} of the sample
    wrong.
    """)

# %% [markdown]
# **4.** Write `count_examples(values, picked, wrong)`, which returns $k$ and $k + r$ of the theorem
# on repeated rows. The list `values` has an entry for each row, and equal rows have equal entries.
# The sets `picked` and `wrong` hold the entries that were picked, and those that the network gets
# wrong.


# %% tags=["solution", "exercise"]
def count_examples(values, picked, wrong):
    """Return k, and k + r."""
    # BEGIN SOLUTION
    k = sum(value in wrong for value in values) + len(picked - wrong)
    return k, k + len(set(values) - picked - wrong)
    # END SOLUTION


# %% tags=["solution", "check"]
assert count_examples([*"aaabbbbccccceeeeeeeddf"], {"a", "b"}, {"b", "c"}) == (10, 13)
values = [row % 100 for row in range(2000)]
picks = {values[row] for row in copied.compression[: copied.picked]}
misses = {values[row] for row in (copied.model(x).argmax(1) != y).nonzero()}
assert count_examples(values, picks, misses) == (copied.k, copied.n)
print("The check passes.")

# %% [markdown]
# ## Further reading
#
# Sample compression goes back to {cite:t}`littlestone1986`, whose bound pays for every subset of
# size $k$, and so carries a factor of about $\log(m / k)$. Stability removes that factor.
# {cite:t}`campi2023` also give conditions under which $k / m$ bounds the chance of a change from
# below. {cite:t}`bazinet2024` extend Pick-to-Learn to losses with real values.
#
# ## What this part has shown
#
# The stability paper's thesis is that a network generalizes if the gradients that SGD meets are
# small. Its own proof follows two runs step by step, and fails where they disagree about a gate.
# Two relatives of the thesis hold, by proofs that never compare two different networks. In one
# pass, each example is a fresh test, so [small gradients bound the error](23_small_gradients.ipynb)
# of an iterate drawn at random. If small gradients are skipped, removing a skipped example changes
# nothing at all. Pick-to-Learn takes that second argument to any architecture, though its bound no
# longer involves a gradient.
#
# All of these are certificates, and all of them tell true labels from random ones. None covers
# ordinary training for many epochs on every example, except through a certified twin. For that, a
# test set is still the best tool that this book has. To certify a model of your own, see
# [`genbounds certify --method compression`](../book/manual/commands.md#by-compression).

# %% tags=["remove-input"]
rerun()
