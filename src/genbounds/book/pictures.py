"""Figures that are not curves: networks, and a map of settings.

Each takes the `name`, `alt` and `caption` of `figure`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.colors import LinearSegmentedColormap
from numpy.typing import ArrayLike

from genbounds.book.style import COLOURS, NARROW, figure
from genbounds.book.values import record, slug


def network(
    widths: Sequence[int],
    values: Mapping[tuple[int, int, int], int],
    marked: Sequence[tuple[int, int]],
    labels: Mapping[tuple[int, int], str],
    **about: Any,
) -> None:
    """Draw a network whose edges (layer, source, target) are free, or set to 0 or 1."""
    looks: dict[int | None, dict[str, Any]] = {
        None: {"color": "0.55", "label": "free weight"},
        0: {"color": COLOURS[1], "linestyle": ":", "linewidth": 2, "label": "set to 0"},
        1: {"color": COLOURS[2], "linewidth": 2.4, "label": "set to 1"},
    }

    def height(layer: int, index: int) -> float:
        return (widths[layer] + 1) / 2 - index

    with figure(2.6, NARROW, **about) as canvas:
        axes = canvas.add_subplot()
        for layer, width in enumerate(widths):
            for index in range(1, width + 1):
                here = height(layer, index)
                for target in range(1, (*widths, 0)[layer + 1] + 1):
                    look = looks[values.get((layer, index, target))]
                    axes.plot([layer, layer + 1], [here, height(layer + 1, target)], **look)
                fill = "#ffe9b0" if (layer, index) in marked else "white"
                axes.scatter(layer, here, s=1150, color=fill, edgecolor="0.2", zorder=3)
                text = labels.get((layer, index), "")
                axes.text(layer, here, text, ha="center", va="center", zorder=4)
        axes.set_axis_off()
        axes.margins(0.09, 0.2)
        handles = {str(line.get_label()): line for line in axes.lines}
        canvas.legend(handles.values(), handles.keys(), loc="outside lower center", ncols=3)


def heat_maps(
    maps: Mapping[str, tuple[ArrayLike, Sequence[Sequence[str]]]],
    rows: Sequence[str],
    columns: Sequence[str],
    x_label: str,
    **about: Any,
) -> None:
    """Draw one grid for each title, from shades in [0, 1] (1 is good, NaN blank) and cell texts."""
    colours = LinearSegmentedColormap.from_list("", [COLOURS[1], "0.96", COLOURS[0]])
    centred: dict[str, Any] = {"ha": "center", "va": "center_baseline", "in_layout": False}
    with figure(0.5 + len(maps) * (0.65 + 0.25 * len(rows)), **about) as canvas:
        for place, (title, (shades, texts)) in enumerate(maps.items(), start=1):
            axes, grid = canvas.add_subplot(len(maps), 1, place), np.asarray(shades, np.float64)
            record(f"{about['name']}.{slug(title)}", grid)
            axes.pcolormesh(grid, cmap=colours, vmin=0, vmax=1, edgecolor="white", linewidth=1)
            for row, column in np.argwhere(np.isfinite(grid)):
                ink = "white" if abs(grid[row, column] - 0.5) > 0.3 else "0.15"
                axes.text(column + 0.5, row + 0.5, texts[row][column], color=ink, **centred)
            axes.set_xticks(np.arange(len(columns)) + 0.5, columns)
            axes.set_yticks(np.arange(len(rows)) + 0.5, rows)
            axes.grid(False)
            axes.set(title=title, xlabel=x_label if place == len(maps) else "", ylim=(len(rows), 0))
