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
# # Kinks have measure zero
#
# The [bound on twins](02_sgd_recursion.ipynb) needs the gradient to change gradually with the
# weights. But ReLU has a corner, at which the gradient jumps. How often does the corner get in the
# way?
#
# Almost never, at any one point: for almost every choice of weights, almost every input sees a
# network that is a polynomial nearby. The paper {cite:p}`pandey2024` claims this for *every* choice
# of weights, which is slightly too much; and "nearby" turns out to be very near indeed.

# %% tags=["parameters"]
dataset: str = "mnist-5k"  # a data set's name, or the path of a file or folder of examples
m: int = 4000  # inputs to measure, or all that the data set has; in [100, inf)
hidden_layers: int = 2  # hidden layers; in [1, 6]
width: int = 32  # units in each hidden layer of the network on real data; in [1, 1024]
step_size: float = 0.001  # the first step, to compare with the distance to a kink; in (0, inf)
seed: int = 0  # for the weights and the random inputs; in [0, 1e15]
device: str = "cpu"  # cpu, cuda, cuda:N or auto
# main: median_kink_distance, data_slope, step_over_radius
# curves: near_kinks.the_data_set
# seconds: 8 + 2 * (m / 4000) * (width / 32) ** 1.5 * hidden_layers / 2
# bytes: 3e8 + 40 * m * (784 + width * hidden_layers)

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
    named,
    number,
    percent,
    pictures,
    rerun,
    say,
    table,
    tolerate,
)
from genbounds.papers.stability import linear_regions

accept_parameters("relu_measure_zero", globals())
tolerate("gradient_jumps.*", absolute=1e-12, because="each is a difference of two close gradients")
tolerate("exceptional_weights.*", absolute=1e-12, because="corners at the origin are 0 to rounding")
tolerate("*.open_shares", absolute=0.005, because="a grid point on a kink can round to either side")

# %%
import copy
import math

import numpy as np
import sympy
import torch

import genbounds as gb
from genbounds.core import gates, kink_distances, pre_activations, safe_radius, with_weights
from genbounds.papers.stability import SingleExampleSpec, gradient_jumps
from genbounds.papers.stability import polynomials as poly

data = gb.load_dataset(dataset)

# %% [markdown]
# ## Regions and kinks
#
# A ReLU unit first takes a weighted sum of its inputs, its *pre-activation*. If that is positive,
# the unit is an *open* gate and passes it on. Otherwise it is *closed*, and passes 0. As long as no
# gate changes, the network only adds and multiplies, and is as smooth as could be. Trouble is
# confined to the *kinks*, where some pre-activation is exactly zero. (A unit that closed gates cut
# off, so that it stays at zero when the weights move, does not count.)
#
# There are two ways to reach a kink: move the input, or move the weights. The picture shows both,
# for a network with two inputs, three units in its first hidden layer and two in its second. We
# call two of its first-layer weights $a$ and $b$.

# %% tags=["hide-input"]
marked_input = np.array([1.0, 0.8])


def small_network(a, b):
    matrices = (
        [[a, -0.6], [0.5, b], [-0.7, -0.4]],
        [[1.0, 0.8, -0.6], [-0.9, 1.0, 0.9]],
        [[1.0, 1.0]],
    )
    model = gb.mlp([2, 3, 2, 1], dtype=torch.float64).requires_grad_(False)
    for layer, matrix, bias in zip(model[::2], matrices, (0.55, -1.15, 0.0), strict=True):
        layer.weight.copy_(torch.tensor(matrix))
        layer.bias.fill_(bias)
    return model.requires_grad_()


def at_marked_input(weights):
    found = [
        pre_activations(small_network(a, b), torch.tensor(marked_input)[None]) for a, b in weights
    ]
    return [torch.cat(layer) for layer in zip(*found, strict=True)]


def kink_lines(regions):
    for layer, segments in enumerate(regions.kinks, start=1):
        if broken := [np.vstack([segment, [np.nan] * 2]) for segment in segments]:
            yield Curve(f"kinks of layer {layer}", *np.vstack(broken).T)


def outline(regions, point):
    polygon = regions.around(point)
    return [
        Curve("same gates", *np.vstack([polygon, polygon[:1]]).T, "shape", family="twin"),
        *kink_lines(regions),
        Curve("where we are", *np.transpose([point]), "points", family="here"),
    ]


weight_plane = linear_regions(at_marked_input, extent=2)
square = {"x_range": (-2, 2), "y_range": (-2, 2), "equal": True}


def draw_regions(a, b):
    model, x = small_network(a, b), torch.tensor(marked_input)[None]
    input_plane = linear_regions(lambda inputs: pre_activations(model, torch.tensor(inputs)), 2)
    return Frame(
        [
            Panel("x₁", "x₂", outline(input_plane, marked_input), "the inputs", **square),
            Panel("weight a", "weight b", outline(weight_plane, (a, b)), "the weights", **square),
        ],
        f"The square of inputs has {len(input_plane.polygons)} regions. At the marked input "
        f"{int(gates(model, x).sum())} of the 5 gates are open, and the nearest kink is "
        f"{kink_distances(model, x).item():.2f} away.",
    )


stops = np.arange(-4, 5) * 0.4
explore(
    draw_regions,
    name="regions",
    alt="""Two planes, one of inputs and one of weights, each cut into polygons by a few lines. A
    dot in each lies inside a shaded polygon.""",
    caption="""All inputs, for the chosen weights; and all values of two weights, for the marked
    input. In the shaded regions every gate is as it is at the dot. Move a weight: just as the dot
    crosses a line in the plane of weights, a line in the plane of inputs sweeps over the input. The
    first layer's kinks are straight, and the second layer's bend where they cross them.""",
    a=Slider("weight a", stops.round(1), start=1.2),
    b=Slider("weight b", stops.round(1), start=0.8),
)

# %% [markdown]
# ### By hand: counting gates
#
# A real network has too many dimensions to draw, but we can still say which region an input is in:
# list its gates. We do so for real inputs, take one step of SGD on the first of them, and count the
# gates that have *flipped*, from open to closed or back.


# %%
def open_gates(model, x):
    """Return a row for each input, with True for each hidden unit that is open."""
    found = []
    for layer in model[:-1:2]:  # the hidden linear layers, without their ReLUs
        pre_activation = x @ layer.weight.T + layer.bias
        found.append(pre_activation > 0)
        x = pre_activation * found[-1]  # this is the ReLU
    return torch.cat(found, dim=1)


layers = [data.features, *[width] * hidden_layers, data.classes]
network = gb.mlp(layers, seed=seed, device=device).double()
real = data.train[:m].to(network[0].weight.device)
real_x = real.x.double()

stepped = copy.deepcopy(network)
torch.nn.functional.cross_entropy(stepped(real_x[:1]), real.y[:1]).backward()
with torch.no_grad():
    for weight in stepped.parameters():
        weight -= step_size * weight.grad
before, after = open_gates(network, real_x), open_gates(stepped, real_x)
flips = (before != after).sum(1)  # for each input

trace = gb.train_sgd(network, real_x[:1], real.y[:1], order=[0], step_sizes=[step_size])
assert torch.equal(before, gates(network, real_x))
assert torch.equal(after, gates(trace.model, real_x))

# %% tags=["remove-input"]
say(f"""
    The network has {count(gates=before.shape[1])} gates, of which
    {percent(open_share=before.double().mean(), digits=0)} are open on average. The
    {count(inputs_gated=len(before))} inputs lie in
    {count(regions_met=len(np.unique(before.cpu(), axis=0)))} different regions. One step of size
    {step_size:g} flips {count(flipped_gates=flips.sum().item())} gates over all these inputs, and
    so moves {percent(moved_share=(flips > 0).double().mean())} of them into another region.
    """)

# %% [markdown]
# So a step can cross a kink. Can it also land on one? In the picture the kinks are lines, and lines
# have no area. A set with no area, or in higher dimensions no volume, is said to have *measure
# zero*: a point drawn from any density misses it with probability 1. *Almost every* point means
# every point outside such a set. So the picture suggests that a random input, or a random choice of
# weights, is almost never on a kink. To prove it for every network, we need to know what the
# network is inside a region.
#
# ## Inside a region, a network is a polynomial
#
# Take a network with one output, and for brevity no biases. Its layers are numbered from 0, the
# input, to $H$. Layer $i$ has $k_i$ neurons, and the weight $w^{(i)}_{j,k}$ joins neuron $j$ of
# layer $i$ to neuron $k$ of the next. Suppose first that every gate is open. Multiply out the
# layers, and the output is a sum with one term for each path from an input to the output:
#
# $$\phi(w, x) = \sum_{j_0, \dots, j_{H-1}} x_{j_0}\, w^{(0)}_{j_0, j_1} \cdots
#   w^{(H-1)}_{j_{H-1}, 1}.$$
#
# The paper calls this the *base polynomial*. A closed gate deletes every path through it, just as
# if its incoming weights were zero. So at each $(w, x)$ the network equals its base polynomial,
# less the terms that pass through a closed gate. The same goes for each pre-activation.
#
# ### One polynomial, written out
#
# We write out the polynomial of a small network, strike out the closed gates at one input, and
# compare with the network itself.

# %%
widths, w, x = [2, 2, 3, 1], poly.weight, poly.coordinate
small = gb.mlp(widths, seed=8, bias=False, dtype=torch.float64)
point = torch.tensor([[1.0, -0.5]], dtype=torch.float64)
closed = [
    (layer, index + 1)
    for layer, z in enumerate(pre_activations(small, point), start=1)
    for index in (z[0] <= 0).nonzero()[:, 0].tolist()
]
active = poly.substitute(poly.base_polynomial(widths), poly.closing_values(widths, closed))

numbers = {w(i, j, k): small[2 * i].weight[k - 1, j - 1].item() for i, j, k in poly.edges(widths)}
assert math.isclose(active.subs(numbers | {x(1): 1.0, x(2): -0.5}), small(point).item())

# %% tags=["remove-input"]
inputs = {(0, 1): "$x_1$", (0, 2): "$x_2$"}
pictures.network(
    widths,
    poly.closing_values(widths, closed),
    closed,
    inputs | dict.fromkeys(closed, "closed") | {(3, 1): r"$\phi$"},
    name="closed_gates",
    alt="A small network in which the weights into closed neurons are set to zero.",
    caption=f"""Random weights at $x = (1, -0.5)$, as in the paper's figure 5. Of the base
    polynomial's {count(all_paths=len(poly.base_polynomial(widths).args))} terms,
    {count(open_paths=len(active.args))} survive the closed gates. Their sum is the network's
    output, {number(small_output=small(point).item())}.""",
)

# %% [markdown]
# (claim-relu-observation-d-1)=
# ### A region has room in it
#
# The polynomial is of use only if it stays the same when the weights move a little.
#
# :::{admonition} Gates are locally fixed (Observation D.1)
# :class: statement
# :label: observation-d-1
# If no pre-activation is zero at $(w, x)$, then there is a radius $r > 0$ such that every $w'$
# within $r$ of $w$ has the same gates at $x$, and so the same polynomial.
# :::
#
# :::{prf:proof}
# Pre-activations are continuous in the weights, so those that are not zero keep their signs nearby.
# That is enough, but we shall want to know how large $r$ is.
#
# Let layer $l$ have the matrix $W_l$ and the input $a_{l-1}$, with a 1 appended if there is a bias.
# Write $\|W_l\|$ for the most that the matrix can stretch a vector. Move the weights by at most
# $r$, and let $e_l$ bound how far the pre-activations of layer $l$ then move. They move because the
# layer's input has moved, by at most $e_{l-1}$ since ReLU never increases a distance, and because
# its own matrix has. So we can take $e_0 = 0$ and
#
# $$e_l = (\|W_l\| + r)\, e_{l-1} + r\, \|a_{l-1}\|.$$
#
# Each $e_l$ tends to 0 with $r$. Choose $r$ so that, in every layer, $e_l$ is less than the
# smallest pre-activation in absolute value.
# :::
#
# (claim-relu-theorem-5-2)=
# ## The theorem
#
# Write $f(w, z)$ for the loss on the example $z = (x, y)$. Call it *locally Lipschitz* at $w$ if,
# for some number $L$ and all $w'$ close enough to $w$,
#
# $$|f(w', z) - f(w, z)| \le L \|w' - w\|.$$
#
# Call it *locally smooth* if the same is true of its gradient. These are the two properties that
# the paper assumes for its bound on twins.
#
# :::{admonition} Kinks have measure zero (Theorem 5.2), corrected
# :class: statement
# :label: theorem-5-2
# Apply a twice differentiable loss to the output of a ReLU network. The result is locally Lipschitz
# in $w$ everywhere. For **almost every** $w$, it is locally smooth at almost every $x$.
# :::
#
# :::{prf:proof}
# The first part holds because sums, products and compositions of locally Lipschitz functions are
# locally Lipschitz. The second rests on one fact: a polynomial that is not identically zero
# vanishes only on a set of measure zero. (In one variable it has finitely many roots, and induction
# on the number of variables does the rest.)
#
# 1. **List the polynomials.** For each neuron, and each way of opening and closing the gates before
#    it, the pre-activation is a polynomial in $(w, x)$. The list is long, but finite.
# 2. **Collect their zeros.** Some of them are identically zero, because closed gates cut the neuron
#    off. Let $N$ be the set of pairs $(w, x)$ at which any of the *others* vanishes. It is a finite
#    union of sets of measure zero, so it has measure zero.
# 3. **Outside $N$, climb the layers.** Suppose that the earlier layers are fixed polynomials near
#    our point. Then so is each pre-activation in this layer. Either it is not zero here, and keeps
#    its sign nearby; or it is the zero polynomial, and stays zero nearby. In both cases its ReLU is
#    a fixed polynomial nearby. So the output is one too, and the loss is twice differentiable.
# 4. **Fix the weights.** For each $w$, let $N_w$ be the set of inputs $x$ for which $(w, x)$ is in
#    $N$. By Fubini's theorem, the volume of $N$ is the integral over $w$ of the volume of $N_w$.
#    That integral is zero, so $N_w$ has measure zero for almost every $w$.
# :::
#
# The paper credits the idea to {cite:t}`milne2019`. A real data set is finite, and so is itself a
# set of measure zero: a statement about almost every $x$ says nothing about it. But the same proof
# works with $x$ held fixed. At *each* input, the loss is smooth at almost every $w$. That is the
# plane of weights in our first picture, and it is the form that a random initialisation needs.
#
# ## How near is the nearest kink?
#
# Measure zero means that the share of inputs within $\varepsilon$ of a kink tends to zero with
# $\varepsilon$. How fast? Thicken each line of the picture into a strip of width $2\varepsilon$.
# The strips' area is proportional to $\varepsilon$, and so the share should be.
#
# For one hidden layer of $k$ units and a standard Gaussian input, that is a theorem. The signed
# distance to one unit's kink is Gaussian with variance 1, so its density is at most
# $1/\sqrt{2\pi}$, and the share is at most $2k\varepsilon / \sqrt{2\pi}$. For deeper networks and
# real data we measure it. Within a region each pre-activation $u$ is an affine function of the
# input, so the distance to the region's edge is exactly the least of the ratios
# $|u| / \|\nabla_x u\|$. The bound in the next figure is for the Gaussian inputs only. For the data
# set, which has its own network, it is the slope that we compare.

# %%
shallow = gb.mlp([2, 6, 1], seed=seed, device=device).double()
gaussian = torch.randn(m, 2, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
of_gaussian = kink_distances(shallow, gaussian).cpu().numpy()
of_data = kink_distances(network, real_x).cpu().numpy()


# %% tags=["hide-input"]
def slope(found):
    """Fit log share against log epsilon, over the nearest fifth of the inputs."""
    nearest = np.unique(found[found > 0])[4 : len(found) // 5]
    if len(nearest) < 2:
        return math.nan
    return np.polyfit(np.log(nearest), np.log(np.mean(found[:, None] <= nearest, axis=0)), 1)[0]


epsilons = np.geomspace(1e-5, 3, 45)
labelled = {"Gaussian inputs, 6 units": of_gaussian, "the data set": of_data}
shares = {name: np.mean(found[:, None] <= epsilons, axis=0) for name, found in labelled.items()}
slab_bound = np.minimum(1, 12 * epsilons / math.sqrt(2 * math.pi))
chart(
    Panel(
        r"$\varepsilon$",
        r"share of inputs within $\varepsilon$ of a kink",
        [
            *(Curve(name, epsilons, share, "marked") for name, share in shares.items()),
            Curve("bound for the Gaussian case", epsilons, slab_bound, "dashed", family="bound"),
        ],
        log="xy",
        levels={"trivial bound": 1},
    ),
    name="near_kinks",
    alt="""On logarithmic axes, the share of inputs near a kink is a straight line until it
    saturates.""",
    caption=f"""The share of inputs near a kink, at initialisation. For {data_title(dataset)}, the
    network has {hidden_layers} × {width} hidden units, and the median input is
    {number(median_kink_distance=np.median(of_data))} from a kink. A slope of 1 means that the share
    is proportional to $\\varepsilon$. The fitted slope is
    {number(gaussian_slope=slope(of_gaussian))} for Gaussian inputs"""
    + (
        ", and the data set has too few inputs to fit one."
        if math.isnan(slope(of_data))
        else f", and {number(data_slope=slope(of_data))} for the data set."
    )
    + " The bound is for the Gaussian inputs only. Their lowest points rest on a handful of inputs,"
    " and can stray above it by chance.",
)

# %% [markdown]
# ## At the paper's scale
#
# The theorem gives each input *some* radius of smoothness, and no radius that serves them all. If
# the share within $\varepsilon$ is proportional to $\varepsilon$, then the closest of $m$ inputs is
# about $m$ times closer than a typical one. [Twins](02_sgd_recursion.ipynb) are sure to share their
# gates only while their distance is below the radius. They part by about one step of SGD, so we
# compare the two lengths. This section uses one hidden layer, as the paper's experiments do, of
# 128 units. The radius is then exact: it is the pre-activation nearest to zero, in absolute value,
# divided by the input's length.

# %%
stated = SingleExampleSpec(dataset=dataset, m=min(m, len(data.train)), seed=seed).draw(device)
margins = pre_activations(stated.model, stated.train.x)[0].abs().amin(1).cpu()
lengths = (stated.train.x.double().square().sum(1) + 1).sqrt()  # the 1 is the bias's input
radii = (margins / lengths).numpy()

assert np.allclose(radii[:300], [safe_radius(stated.model, z) for z in stated.train.x[:300]])

# %% tags=["remove-input"]
gradient = gb.gradient_norms(stated.model, stated.train.x, stated.train.y).median().item()
table(
    ["distance in weight space", "value"],
    [
        ["to the nearest kink, median input", np.median(radii)],
        ["to the nearest kink, closest input", radii.min()],
        ["a typical step at $t = 1$", step_size * gradient],
        ["a typical step at $t$ = 20,000", step_size * gradient / 20_000],
    ],
    name="lengths",
)
say(f"""
    These are {count(inputs_measured=len(radii))} inputs at initialisation, with the step size
    ${step_size:g}/t$ (by default, the paper's). The first step is
    {number(step_over_radius=step_size * gradient / np.median(radii), digits=2)} times the median
    radius. A radius holds for the worst direction, so a longer step need not flip a gate, but
    nothing then rules it out. **Smoothness near each run does not mean smoothness between the
    two.** We almost never stand on a kink, but a step can easily cross one.
    """)

# %% [markdown]
# ## Where the printed statement fails
#
# The paper states its theorem for *every* $w$. Its proof treats the equation *pre-activation* $= 0$
# as cutting a hyperplane out of the space of inputs. That the cut may bend, as in our first
# picture, does no harm. But for special weights all of the equation's coefficients vanish, and then
# it holds on a whole region. These are the weights that step 4 of our proof sets aside.
#
# The plainest case is $v \cdot \mathrm{relu}(ux)$ at $u = 0$, where every input is on the kink. No
# weight needs to be zero, though. In $\mathrm{relu}(\mathrm{relu}(x) - \mathrm{relu}(x))$ two equal
# units cancel, and the outer one sits on its kink for every $x > 0$. To test for smoothness, we
# compare the gradient of $(\text{output} - 1)^2$ on the two sides of $w$, at ever smaller
# distances. Where the loss is smooth, the difference shrinks with the distance.

# %%
cases = {
    "a zero weight": with_weights([[0.0]], [[1.0]]),
    "two units that cancel": with_weights([[1.0], [1.0]], [[1.0, -1.0]], [[1.0]]),
    "the same, 1% off": with_weights([[1.0], [0.99]], [[1.0, -1.0]], [[1.0]]),
}
line = torch.linspace(0.1, 2, 20, dtype=torch.float64)[:, None]
apart = (1e-3, 1e-6, 1e-9)
jumps = {name: [gradient_jumps(net, line, r) for r in apart] for name, net in cases.items()}

assert jumps["a zero weight"][-1].min() > 0.1
assert jumps["two units that cancel"][-1].min() > 0.1
assert jumps["the same, 1% off"][-1].max() < 1e-6

# %% tags=["remove-input"]
table(
    ["median jump of the gradient, at distance", *map(number, apart)],
    [[name, *(jump.median() for jump in found)] for name, found in jumps.items()],
    name="gradient_jumps",
)
axis = torch.linspace(-3, 3, 160, dtype=torch.float64)
grid = torch.cartesian_prod(axis, axis).flip(1)
cancelling = [[1.0, 0.5], [1.0, 0.5], [-0.5, 1.0]], [[1.0, -1.0, 0.0]], [[1.0]]
nudged = [[1.0, 0.5], [1.05, 0.45], [-0.5, 1.0]], [[1.0, -1.0, 0.02]], [[1.0]]


def kink_panel(title, weights):
    model = with_weights(*weights)
    opened = torch.hstack(pre_activations(model, grid)) > 0
    named(**{f"exceptional_weights.{title.replace(' ', '_')}.open_shares": opened.double().mean(0)})
    regions, flat = linear_regions(lambda x: pre_activations(model, torch.tensor(x)), 3), []
    for polygon in regions.polygons:
        first, second = pre_activations(model, torch.tensor(polygon))
        if first.mean(0).max() > 0 and second.abs().max() < 1e-12:
            flat.append(Curve("every point is a kink", *polygon.T, "shape", family="twin"))
    frame = {"x_range": (-3, 3), "y_range": (-3, 3), "equal": True}
    return Panel("$x_1$", "$x_2$", [*flat, *kink_lines(regions)], title, **frame)


chart(
    kink_panel("exceptional weights", cancelling),
    kink_panel("slightly moved", nudged),
    name="exceptional_weights",
    alt="With exceptional weights most of the plane is a kink; after a nudge only lines are.",
    caption="""With the exceptional weights, two equal units cancel in the next layer, whose
    pre-activation is then zero on a whole area although open gates feed it. A slight change of the
    weights leaves only lines.""",
)

# %% [markdown]
# ### SGD can head straight for them
#
# A random start avoids the exceptional weights with probability 1, so it is tempting to dismiss
# them. But training does not wander at random. It seeks low loss, and the lowest loss can lie *on*
# a kink, as the bottom of $|u|$ does.
#
# Take $v \cdot \mathrm{relu}(ux)$ again, with $x = \pm 1$ equally likely, and the loss
# $\mathrm{sigmoid}(\text{output})$, which wants a low output. If $u > 0$, the input $+1$ opens the
# gate and pushes $u$ down. If $u < 0$, the input $-1$ opens it and pushes $u$ up.

# %%
steps = gb.theory.step_sizes("slow", alpha0=0.1, m=600)
u, v, path = 0.05, 1.0, []
for step, sign in zip(steps, np.random.default_rng(seed).choice([-1, 1], 600), strict=True):
    if u * sign > 0:  # a closed gate passes no gradient
        loss = 1 / (1 + math.exp(-v * u * sign))
        pull = step * loss * (1 - loss)
        u, v = u - pull * v * sign, v - pull * u * sign
    path.append(u)

# %% tags=["remove-input"]
crossings = np.count_nonzero(np.diff(np.sign(path)))
t = np.arange(1, 601)
chart(
    Panel(
        "step $t$",
        "weight $u$",
        [Curve("SGD", t, path, family="measured")],
        log="x",
        levels={"the exceptional weight, $u = 0$": 0},
    ),
    name="drawn_to_a_kink",
    alt="A weight falls to zero, and then zigzags across zero in ever smaller steps.",
    caption=f"""SGD from $u = 0.05$, with the paper's slow schedule. It crosses the kink
    {count(crossings=crossings)} times in 600 steps, and ends {number(last_distance=abs(u))} from
    it. The curve begins after the first step.""",
)

# %% [markdown]
# No iterate need land exactly on the kink, so the loss can be locally smooth at every one. But the
# radius of that smoothness shrinks with the step size, and twins keep finding themselves on
# opposite sides. [Chapter 7](07_main_theorem.ipynb) turns this example into a proof that the
# smoothness constant can grow with $m$.
#
# (claim-relu-equation-19)=
# ### One neuron's polynomial, from the network's
#
# The paper's appendix has one more tool, which the theorem does not need. Neuron $j$ of layer $i$
# has a base polynomial of its own, $\phi_{i,j}$: the sum over the paths that end there. It can be
# read off from the network's, by choosing weights that carry this neuron's value, and no other, to
# the output.
#
# :::{admonition} Isolating a neuron (equation 19), corrected
# :class: statement
# :label: equation-19
# In $\phi$, set to 0 the weights that leave layer $i$ from any neuron but $j$. Set to 1 the weights
# that leave neuron $j$, and all weights in later layers. What remains is
# $\phi_{i,j} \cdot k_{i+1} \cdots k_H$.
# :::
#
# :::{prf:proof}
# The zeros delete every path that avoids the neuron. The ones make each remaining term equal to its
# part up to the neuron. Each such part has $k_{i+1} \cdots k_H$ ways to go on.
# :::
#
# The printed indices set to 1 only the layers *after* $i$, and leave the neuron's own outgoing
# weights free. After dividing by $k_{i+1} \cdots k_H$, as the paper does, we are then left with
# $\phi_{i,j}$ times the mean of those weights. It is a slip of one index.

# %%
neuron = (1, 1)
own = x(1) * w(0, 1, 1) + x(2) * w(0, 2, 1)
as_printed = poly.equation_19(widths, neuron, as_printed=True)

assert poly.equation_19(widths, neuron) == own == poly.base_polynomial(widths, neuron)
assert sympy.expand(as_printed - own * sum(w(1, 1, k) for k in (1, 2, 3)) / 3) == 0

# %% tags=["remove-input"]
values = poly.isolating_values(widths, neuron)
labels = dict(inputs)
for layer in (1, 2, 3):
    for index in range(1, widths[layer] + 1):
        here = poly.substitute(poly.base_polynomial(widths, (layer, index)), values)
        multiple = sympy.cancel(here / own)
        if multiple.is_number:
            labels[layer, index] = rf"${'' if multiple == 1 else multiple}\phi_{{1,1}}$"
pictures.network(
    widths,
    values,
    [neuron],
    labels,
    name="one_neuron",
    alt="A small network in which weights set to 0 and 1 carry one neuron's value to the output.",
    caption=f"""Isolating the shaded neuron, as in the paper's figure 4. Each label is computed by
    substituting into that neuron's polynomial. The value reaches the output along
    {count(paths_onward=math.prod(widths[2:]))} paths.""",
)

# %% [markdown]
# ## Exercises
#
# **1.** How many linear regions do $k$ lines in general position cut the plane into? Check it on a
# network with two inputs and one hidden layer of $k$ units with biases.

# %% tags=["solution"]
angles = torch.arange(5, dtype=torch.float64) * 2 * math.pi / 5
lines = gb.mlp([2, 5, 1], dtype=torch.float64)
lines[0].weight.data = torch.stack([angles.cos(), angles.sin()], dim=1)
lines[0].bias.data.fill_(-0.5)  # the sides of a pentagon
pieces = linear_regions(lambda inputs: pre_activations(lines, torch.tensor(inputs)), 3).polygons
assert len(pieces) == 1 + 5 + math.comb(5, 2)
say(rf"""
    Each new line adds one region, and one more for each line that it crosses. That makes
    $1 + k + \binom{{k}}{{2}}$, and for $k = 5$ we find {count(pentagon_regions=len(pieces))}.
    """)

# %% [markdown]
# **2.** In a network with two narrow hidden layers and no biases, many inputs have a pre-activation
# that is exactly zero, even with random weights. Why does that not contradict the theorem?

# %% tags=["solution"]
narrow = gb.mlp([2, 2, 2, 1], seed=seed, bias=False, dtype=torch.float64)
zero = (pre_activations(narrow, gaussian)[1] == 0).any(1)
assert (kink_distances(narrow, gaussian)[zero] > 0).all()
say(f"""
    Here {percent(cut_off=zero.double().mean(), digits=0)} of the inputs close both gates of the
    first layer. The second layer's pre-activations are then the zero polynomial, and stay zero when
    the weights move a little, so the loss is smooth. This is the second case in step 3 of the
    proof.
    """)

# %% [markdown]
# **3.** Let $N$ be the set of points $(w, x)$ in the plane with $wx = 0$. It has measure zero. For
# which $w$ does $N_w$, the set of $x$ with $(w, x)$ in $N$, have measure zero too?

# %% tags=["solution"]
say(r"""
    For every $w$ but 0. The set $N$ is the two axes. If $w \ne 0$, then $N_w$ is the single point
    $x = 0$, but $N_0$ is the whole line. This is the network $\mathrm{relu}(wx)$, and it shows why
    step 4 of the proof gives almost every $w$ and no more.
    """)

# %% [markdown]
# **4.** Measure the distance to a kink yourself. Write `nearest_kink(model, x)`, for a network from
# `gb.mlp` and one input `x`, a vector. Return the least of $|u| / \|\nabla_x u\|$ over the
# pre-activations $u$ of all the hidden layers. You need no autograd: carry the matrix of these
# gradients forward through the layers, and think what a closed gate does to it.


# %% tags=["solution", "exercise"]
def nearest_kink(model, x):
    """Return the distance from the input x to the edge of its region."""
    # BEGIN SOLUTION
    slopes, ratios = None, []  # row j of slopes is the gradient of unit j in the input
    for linear in model[:-1:2]:
        u = linear(x)
        slopes = linear.weight if slopes is None else linear.weight @ slopes
        ratios.append(u.abs() / slopes.norm(dim=1))
        x, slopes = u.relu(), slopes * (u > 0)[:, None]
    return torch.cat(ratios).min().item()
    # END SOLUTION


# %% tags=["solution", "check"]
deep = gb.mlp([3, 8, 8, 8, 8], seed=0, dtype=torch.float64)
points = torch.randn(100, 3, generator=torch.Generator().manual_seed(0)).double()
deep[-1].bias.data -= deep(points).mean(0).detach()  # an output of 0 is no kink
for each, distance in zip(points, kink_distances(deep, points), strict=True):
    assert math.isclose(nearest_kink(deep, each), distance, rel_tol=1e-6)
print("The check passes.")

# %% [markdown]
# ## Further reading
#
# {cite:t}`milne2019` uses the same division of weight space into pieces, to study the loss's
# convexity on each. The [next chapter](04_spectral_bounds.ipynb) asks how large the derivatives are
# inside a region.

# %% tags=["remove-input"]
rerun()
