"""The one style, and the one way in which a figure reaches a page."""

import base64
import io
import logging
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from inspect import cleandoc
from itertools import cycle

import matplotlib.style
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Text

from genbounds.book.prose import say
from genbounds.book.values import FIGURES_VARIABLE, emit, running, slug
from genbounds.support.escape import CODE_SPAN
from genbounds.support.files import named_folder
from genbounds.support.outputs import write_output

# From seaborn's palette for colour-blind readers. Importing it would cost each chapter seconds.
COLOURS = ["#0173b2", "#d55e00", "#029e73", "#cc78bc", "#56b4e9", "#de8f05", "#ca9161", "#949494"]
# For each colour, what has it throughout the book. A figure shows only some of the optimisers.
_RECURRING = (
    ("measured", "train", "true labels", "SGD"),
    ("bound", "printed", "SGD, momentum"),
    ("corrected", "test", "weight decay 1"),
    ("random labels", "regulariser"),
    ("twin", "coefficient 0"),
    ("estimate", "spectral norm alone"),
    ("coefficient 100",),
)
Output = dict[str, str]  # by media type
WIDTH, NARROW = 6.6, 4.5  # inches; a phone shows the second whole, with its type at 10 pixels
_DRAWING = threading.RLock()  # matplotlib's settings belong to the whole process
_STYLE = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), "0.15"),
    "axes.axisbelow": True,
    "axes.edgecolor": "0.8",
    "axes.grid": True,
    "axes.titlesize": 10.5,
    "grid.color": "0.92",
    "legend.frameon": False,
    "lines.solid_capstyle": "round",
    "patch.edgecolor": "white",
    "patch.force_edgecolor": True,
    "pdf.fonttype": 42,  # journals refuse Type 3
    "xtick.bottom": False,
    "ytick.left": False,
}


@contextmanager
def canvas(height: float, width: float = WIDTH) -> Iterator[Figure]:
    """Yield a blank figure in the book's style, whatever the user's matplotlibrc says."""
    with _DRAWING, matplotlib.style.context(["default", _STYLE]):
        yield Figure(figsize=(width, height), dpi=160, layout="constrained")


def png(drawn: Figure) -> bytes:
    # savefig would draw everything twice.
    return _written(drawn, FigureCanvasAgg(drawn).print_png, Software=None)


def pdf(drawn: Figure) -> bytes:
    logging.getLogger("fontTools").setLevel(logging.ERROR)  # it frets over the fonts' dates
    return _written(drawn, partial(drawn.savefig, format="pdf"), CreationDate=None)


def _written(drawn: Figure, write: Callable[..., None], **metadata: None) -> bytes:
    """As in Markdown, what a label has in a code span is text, and never mathematics."""
    labels = {label: label.get_text() for label in drawn.findobj(Text) if "`" in label.get_text()}
    for label, text in labels.items():
        label.set_text(re.sub(CODE_SPAN, _as_text, text))
    content = io.BytesIO()
    write(content, metadata=metadata)
    for label, text in labels.items():
        label.set_text(text)
    return content.getvalue()


def _as_text(span: re.Match[str]) -> str:
    return span[0].strip("`").strip(" ").replace("$", r"\$")


def colours_for(families: Iterable[str]) -> dict[str, str]:
    """Give each thing that recurs in the book its own colour, and the rest whichever are free."""
    wanted, colours = list(dict.fromkeys(families)), {}
    for colour, owners in zip(COLOURS, _RECURRING, strict=False):
        if present := [family for family in wanted if family in owners]:
            colours[present[0]] = colour
    free = cycle([colour for colour in COLOURS if colour not in colours.values()] or COLOURS)
    return {family: colours.get(family) or next(free) for family in wanted}


def figure_name(name: str | None) -> str:
    return name or f"figure_{len(running.figures) + 1}"


@contextmanager
def figure(
    height: float,
    width: float = WIDTH,
    *,
    alt: str,
    caption: str,
    name: str | None = None,
    outputs: Callable[[Figure, Output], list[Output]] = lambda _, still: [still],
) -> Iterator[Figure]:
    """Yield a blank figure, then show it with its numbered caption.

    `outputs` may add to the still picture what stands for it where scripts run.
    """
    name = figure_name(name)
    with canvas(height, width) as drawn:
        yield drawn
        image = png(drawn)
        if folder := named_folder(FIGURES_VARIABLE):
            write_output(folder / f"{slug(name)}.pdf", pdf(drawn))
            write_output(folder / f"{slug(name)}.png", image)
    if name not in running.figures:  # a cell that is run again keeps its number
        running.figures.append(name)
    place = running.figures.index(name) + 1
    number = place if running.number is None else f"{running.number}.{place}"
    still = {"image/png": base64.b64encode(image).decode(), "text/plain": f"Figure {number}"}
    about = {"width": min(700, round(125 * width)), "alt": " ".join(alt.split()), "name": name}
    for output in outputs(drawn, still):
        emit(output, {"image/png": about} if "image/png" in output else {})
    say(f"**Figure {number}.** {cleandoc(caption)}")
