"""Curves on labelled axes, and rankings of estimates, each with one legend for all panels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.patches import Patch
from matplotlib.ticker import LogLocator
from numpy.typing import ArrayLike, NDArray

from genbounds.book.style import COLOURS, NARROW, WIDTH, colours_for, figure
from genbounds.book.values import record, slug, unique

_STYLES: dict[str, dict[str, Any]] = {
    "line": {},
    "dashed": {"linestyle": "--"},
    "dotted": {"linestyle": ":"},
    "marked": {"marker": "o", "markersize": 4},
    "marked dashed": {"marker": "s", "markersize": 4, "linestyle": "--"},
    "points": {"marker": "o", "markersize": 4, "linestyle": ""},
    "cloud": {"marker": ".", "markersize": 2, "linestyle": "", "alpha": 0.5},
    "area": {},  # filled down to 0
    "shape": {},  # a filled polygon
    "bars": {"linestyle": "", "marker": "s", "markersize": 0},
}
Estimates = Mapping[str, tuple[float, float, float]]  # the value, and its interval's two ends


@dataclass(frozen=True)
class Curve:
    """A series. `band` is its lower and upper edge, and curves of one `family` share a colour."""

    label: str
    x: ArrayLike
    y: ArrayLike
    style: str = "line"
    band: tuple[ArrayLike, ArrayLike] | None = None
    family: str | None = None


@dataclass(frozen=True)
class Panel:
    """One pair of axes. `log` names the logarithmic ones, and `levels` are horizontal lines."""

    x_label: str
    y_label: str
    curves: Sequence[Curve]
    title: str = ""
    log: str = ""
    levels: Mapping[str, float] = field(default_factory=dict)
    y_range: tuple[float | None, float | None] = (None, None)
    x_range: tuple[float | None, float | None] = (None, None)
    equal: bool = False  # whether both axes have one scale


def looks(frames: Sequence[Sequence[Panel]]) -> tuple[dict[str, str], dict[str, str]]:
    """Return the colour of each family of curves, and the line of each level."""
    panels = [panel for frame in frames for panel in frame]
    colours = colours_for(curve.family or curve.label for p in panels for curve in p.curves)
    levels = dict.fromkeys(label for panel in panels for label in panel.levels)
    return colours, dict(zip(levels, cycle(("dashed", "dotted", "dashdot"))))


def show_panels(frames: Sequence[Sequence[Panel]], columns: int, name: str, **about: Any) -> None:
    """Show and record the first frame's panels, on axes that would hold any frame."""
    panels, (colours, dashes) = frames[0], looks(frames)
    _record(name, panels)
    labels = {*dashes, *(curve.label for panel in panels for curve in panel.curves)}
    abreast = 2 if max(map(len, labels)) > 22 else 3  # in the legend
    rows, columns = math.ceil(len(panels) / columns), min(columns, len(panels))
    height = (3.4 if len(panels) == 1 else 2.7 * rows) + 0.22 * math.ceil(len(labels) / abreast)
    with figure(height, name=name, **about) as canvas:
        handles: dict[str, Any] = {}
        for place, panel in enumerate(panels, start=1):
            last = rows * columns if place == len(panels) else place  # fill the final row
            axes = canvas.add_subplot(rows, columns, (place, last))
            for frame in frames[1:]:
                _make_room(axes, frame[place - 1])
            handles |= _draw(axes, panel, colours, dashes)
        legend = canvas.legend(handles.values(), handles, loc="outside lower center", ncols=abreast)
        for line in legend.get_lines():
            if line.get_marker() == "." or line.get_markersize() == 0:
                line.set(markersize=9, alpha=1)


def _record(name: str, panels: Sequence[Panel]) -> None:
    """Where there are several panels, each adds its title, or its quantity, to the name."""
    titles = unique(slug(panel.title or panel.y_label) or "panel" for panel in panels)
    for title, panel in zip(titles, panels, strict=True):
        prefix = f"{name}.{title}" if len(panels) > 1 else name
        labels = unique(slug(curve.label) or "curve" for curve in panel.curves)
        for label, curve in zip(labels, panel.curves, strict=True):
            band = () if curve.band is None else zip(("low", "high"), curve.band, strict=True)
            for part, values in (("x", curve.x), ("y", curve.y), *band):
                axis = panel.x_label if part == "x" else panel.y_label
                record(f"{prefix}.{label}.{part}", np.atleast_1d(np.asarray(values)), axis=axis)
        for label, level in panel.levels.items():
            record(f"{prefix}.{slug(label)}", level)


def points(x: ArrayLike, y: ArrayLike, log: str = "") -> NDArray[np.float64]:
    """Return a row for each point, with NaN for what a logarithmic axis cannot show."""
    found = np.column_stack([np.asarray(x, dtype=np.float64), np.asarray(y, dtype=np.float64)])
    positive = np.where(found > 0, found.clip(1e-200, 1e200), np.nan)
    return np.where(["x" in log, "y" in log], positive, found)


def polygons(curve: Curve, log: str) -> list[NDArray[np.float64]]:
    """Return what is filled for this curve. A logarithmic axis puts 0 below its lower end."""
    x, y = points(curve.x, curve.y, log).T
    if curve.style == "shape":
        return [points(x, y)]
    if curve.style == "bars":
        gaps = np.diff(np.unique(x))
        half = 0.4 * (np.nanmin(gaps) if len(gaps) else 1)
        x, y = np.add.outer(x, [-half, half, np.nan]).ravel(), np.repeat(y, 3)
    elif curve.style != "area" and curve.band is None:
        return []
    edges = (0, y) if curve.band is None else curve.band
    most = 1e200 if "y" in log else np.inf
    low, high = (points(x, np.minimum(np.broadcast_to(edge, x.shape), most)) for edge in edges)
    known = np.flatnonzero(np.isfinite(low).all(1) & np.isfinite(high).all(1))
    runs = np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)
    return [np.concatenate([high[run], low[run][::-1]]) for run in runs]


def _make_room(axes: Axes, panel: Panel) -> None:
    for curve in panel.curves:
        drawn = [points(curve.x, curve.y, panel.log), *polygons(curve, panel.log)]
        axes.update_datalim(np.concatenate(drawn))
    axes.update_datalim([(0, level) for level in panel.levels.values()], updatex=False)


def _draw(axes: Axes, panel: Panel, colours: dict[str, str], dashes: dict[str, str]) -> Any:
    """Return the sample for the legend under each label."""
    samples: dict[str, Any] = {}
    for curve in panel.curves:
        colour, (x, y) = colours[curve.family or curve.label], points(curve.x, curve.y, panel.log).T
        (samples[curve.label],) = axes.plot(x, y, color=colour, **_STYLES[curve.style])
        if filled := polygons(curve, panel.log):
            shade = (colour, 0.7 if curve.style == "bars" else 0.22)
            axes.add_collection(PolyCollection(filled, facecolor=shade, linewidth=0))
        if curve.style in ("area", "shape"):
            samples[curve.label] = Patch(facecolor=(colour, 0.22), edgecolor=colour)
    for label, level in panel.levels.items():
        samples[label] = axes.axhline(level, color="0.25", linestyle=dashes[label], linewidth=1.1)
    if "x" in panel.log:
        axes.set_xscale("log")
        places = np.unique(np.concatenate([np.asarray(curve.x) for curve in panel.curves]))
        # A short range has too few powers of ten to label it.
        if 0 < len(places) <= 6 and places[-1] < 5000 * places[0]:
            axes.set_xticks(places, [_short(place) for place in places])
            axes.set_xticks([], minor=True)
    if "y" in panel.log and np.isfinite(axes.dataLim.minposy):
        axes.set_yscale("log")
        axes.yaxis.set_minor_locator(LogLocator(subs=(2, 5)))
    axes.set(xlim=panel.x_range, ylim=panel.y_range, aspect="equal" if panel.equal else "auto")
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label, title=panel.title)
    return samples


def _short(value: float) -> str:
    if value >= 1e6:
        return f"{value / 1e6:.3g}M"
    if 1000 < value < 10_000 and value % 10:
        return f"{value:.0f}"
    return f"{value / 1000:.3g}k" if value >= 1000 else f"{value:.{3 if value >= 1 else 2}g}"


def ranking_chart(
    panels: Mapping[str, Estimates],
    *,
    families: Mapping[str, str],
    x_label: str,
    x_range: tuple[float, float],
    **about: Any,
) -> None:
    """Show the panels side by side, in the first one's order. The middle of the range is chance."""
    names = list(next(iter(panels.values())))
    colours = dict(zip(dict.fromkeys(families.values()), COLOURS, strict=False))
    markers = dict(zip(colours, "osD^v<>p", strict=False))
    low, high = x_range
    for title, estimates in panels.items():
        for label, estimate in zip(unique(map(slug, estimates)), estimates.values(), strict=True):
            record(f"{about['name']}.{slug(title)}.{label}", estimate)
    with figure(1.4 + 0.2 * len(names), NARROW if len(panels) <= 2 else WIDTH, **about) as canvas:
        handles = {}
        row = canvas.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        for axes, (title, estimates) in zip(row, panels.items(), strict=True):
            for place, label in enumerate(names):
                (value, *ends), family = estimates[label], families[label]
                axes.plot(ends, [place] * 2, color=colours[family])
                style = {"color": colours[family], "markersize": 4}
                (handles[family],) = axes.plot(value, place, markers[family], **style)
            handles["chance"] = axes.axvline((low + high) / 2, color="0.25", ls="--", lw=1)
            axes.set(title=title, xlim=(low - 0.08 * (high - low), high + 0.08 * (high - low)))
            ticks = [low, (low + high) / 2, high]
            axes.set_xticks(ticks, [f"{tick:g}".replace("-", "−") for tick in ticks])
        row[0].set_yticks(range(len(names)), names)
        row[0].set_ylim(len(names) - 0.4, -0.6)
        canvas.supxlabel(x_label, fontsize="medium")
        labels = [*colours, "chance"]
        canvas.legend([handles[k] for k in labels], labels, loc="outside upper center", ncols=2)
