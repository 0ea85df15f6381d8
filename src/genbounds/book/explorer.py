"""Panels that the page draws itself: to follow sliders, or to fit a phone.

Python draws every frame beforehand, from the library. The script in `explorer.js` only looks one
up, with no kernel and no network, and a still picture serves wherever scripts do not run.
"""

import base64
import html
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from genbounds.book.charts import Panel, looks, points, polygons, show_panels
from genbounds.book.labels import as_html
from genbounds.book.style import Output, figure_name

_MOST_FRAMES = 1000
_GAP = 2**16 - 1  # the code of a break in a line; the others run from -1 to 2 widths of the axis


@dataclass(frozen=True)
class Slider:
    """`start` is the stop, or the value nearest to it, at which the picture opens."""

    label: str
    stops: Sequence[Any] | NDArray[Any]
    start: Any = None

    @property
    def start_index(self) -> int:
        stops = list(self.stops)
        if self.start is None or self.start in stops:
            return 0 if self.start is None else stops.index(self.start)
        return int(np.abs(np.asarray(stops) - self.start).argmin())


@dataclass(frozen=True)
class Frame:
    """One position of the sliders: its panels, and a sentence in plain text."""

    panels: Sequence[Panel]
    readout: str = ""


def chart(
    *panels: Panel, alt: str, caption: str, columns: int = 2, name: str | None = None
) -> None:
    """Show the panels as one figure, and record each curve as NAME.LABEL.x and NAME.LABEL.y."""
    frame = Frame(panels)

    # Only a narrow page shows the drawing. Being apart, it needs no copy of the picture.
    def outputs(drawn: Figure, still: Output) -> list[Output]:
        return [_html(_packed(drawn, [frame], frame) | {"sliders": []}, alt, ""), still]

    show_panels([panels], columns, figure_name(name), alt=alt, caption=caption, outputs=outputs)


def explore(
    draw: Callable[..., Frame],
    *,
    alt: str,
    caption: str,
    name: str | None = None,
    **sliders: Slider,
) -> None:
    """Call `draw` with each combination of the sliders' stops, by keyword, and show the result."""
    sizes = [len(slider.stops) for slider in sliders.values()]
    if not sizes or not 0 < math.prod(sizes) <= _MOST_FRAMES:
        raise ValueError(f"the sliders must have from 1 to {_MOST_FRAMES} combinations of stops")
    combinations = product(*(slider.stops for slider in sliders.values()))
    frames = [draw(**dict(zip(sliders, stops, strict=True))) for stops in combinations]
    start = frames[np.ravel_multi_index([s.start_index for s in sliders.values()], sizes)]
    controls = [
        {"label": s.label, "stops": list(map(_label, s.stops)), "start": s.start_index}
        for s in sliders.values()
    ]

    def outputs(drawn: Figure, still: Output) -> list[Output]:
        content = _packed(drawn, frames, start) | {"sliders": controls}
        return [still | _html(content, alt, still["image/png"])]

    panels = [frame.panels for frame in (start, *frames)]
    show_panels(panels, 2, figure_name(name), alt=alt, caption=caption, outputs=outputs)


def _axes(axes: Axes) -> dict[str, Any]:
    """Describe the still picture's axes. A tick's place runs from 0 to 1."""
    found: dict[str, Any] = {"title": as_html(axes.get_title())}
    for k, axis in enumerate((axes.xaxis, axes.yaxis)):
        labels = [label for label in axis.get_ticklabels(which="both") if label.get_text()]
        places = _places(axes, np.reshape([label.get_position() for label in labels], (-1, 2)))
        ticks = zip(places[:, k].round(4), (as_html(t.get_text()) for t in labels), strict=True)
        offset = axis.get_major_formatter().get_offset()
        found["xy"[k]] = {
            "label": as_html(axis.get_label_text()) + (offset and f" ({offset})"),
            "range": list(axis.get_view_interval()),
            "log": axis.get_scale() == "log",
            "ticks": sorted(tick for tick in ticks if 0 <= tick[0] <= 1),
        }
    return found | {"aspect": None if axes.get_aspect() == "auto" else axes.get_data_ratio()}


def _places(axes: Axes, at: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray((axes.transScale + axes.transLimits).transform(at))


def _label(value: Any) -> str:
    if isinstance(value, str):
        return value
    whole = float(value).is_integer() and abs(value) < 1e6
    text = f"{int(value):,}" if whole else f"{value:.3g}".replace("e-0", "e-").replace("e+0", "e")
    return text.replace("e+", "e").replace("-", "−")


def _packed(drawn: Figure, frames: Sequence[Frame], start: Frame) -> dict[str, Any]:
    """Return the frames' marks. Each distinct list of coordinates is stored once, in 16 bits."""
    colours, dashes = looks([frame.panels for frame in (start, *frames)])
    series: dict[tuple[str, str, str], int] = {}
    arrays: dict[str, int] = {}

    def mark(look: tuple[str, str, str], places: NDArray[np.float64]) -> list[int]:
        codes = np.nan_to_num((places.clip(-1, 2) + 1) / 3 * (_GAP - 1), nan=_GAP).round()
        texts = [base64.b64encode(each.astype("<u2").tobytes()).decode() for each in codes.T]
        stored = [arrays.setdefault(text, len(arrays)) for text in texts]
        return [series.setdefault(look, len(series)), *stored]

    def marks(panel: Panel, axes: Axes) -> list[list[int]]:
        found = []
        for curve in panel.curves:
            colour = colours[curve.family or curve.label]
            if filled := [np.vstack([each, [np.nan] * 2]) for each in polygons(curve, panel.log)]:
                look = (curve.label if curve.style == "bars" else "", "fill", colour)
                found.append(mark(look, _places(axes, np.concatenate(filled))))
            if curve.style != "bars":
                places = _places(axes, points(curve.x, curve.y, panel.log))
                found.append(mark((curve.label, curve.style, colour), places))
        for label, level in panel.levels.items():
            places = _places(axes, points(axes.get_xlim(), [level, level]))
            found.append(mark((label, dashes[label], "currentColor"), places))
        return found

    return {
        "frames": [[frame.readout, list(map(marks, frame.panels, drawn.axes))] for frame in frames],
        "series": [[*look, as_html(look[0])] for look in series],
        "arrays": list(arrays),
        "axes": list(map(_axes, drawn.axes)),
    }


def _html(content: dict[str, Any], alt: str, still: str) -> Output:
    script = files("genbounds.book").joinpath("explorer.js").read_text(encoding="utf-8")
    data = json.dumps(content, separators=(",", ":")).replace("<", "\\u003c")
    alt = html.escape(" ".join(alt.split()))
    image = still and f'<img src="data:image/png;base64,{still}" alt="{alt}" width="700">'
    return {
        "text/html": '<div class="mathjax_ignore tex2jax_ignore">'
        f'<genbounds-explore data-alt="{alt}"{"" if still else " hidden"}>{image}'
        f'<script type="application/json">{data}</script>'
        f"</genbounds-explore><script>{script}</script></div>"
    }
