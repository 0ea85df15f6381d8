"""What a chart hands to the page's script, for any values that a run can produce."""

import base64
import json

import numpy as np
import pytest
from bs4 import BeautifulSoup

from genbounds.book import Curve, Panel, chart, data_title
from genbounds.book.labels import as_html
from genbounds.book.values import begin

X = np.arange(1.0, 6.0)


@pytest.fixture
def packed(monkeypatch):
    """Return a function that draws a chart, and gives its axes and each mark's places."""
    outputs = []
    monkeypatch.setattr("genbounds.book.style.emit", lambda data, _: outputs.append(data))

    def places(text):
        codes = np.frombuffer(base64.b64decode(text), "<u2")
        return np.where(codes == 65535, np.nan, codes / 65534 * 3 - 1)

    def draw(panel):
        chart(panel, alt="A chart.", caption="A chart.")
        drawing, still = outputs
        assert still["image/png"] not in drawing["text/html"]
        data = json.loads(BeautifulSoup(drawing["text/html"], "html.parser").script.text)
        [[_, [marks]]] = data["frames"]
        return data["axes"][0], [[places(data["arrays"][k]) for k in mark[1:]] for mark in marks]

    yield draw
    begin()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("y", "log", "shown"),
    [
        ([1, 0, -1, np.nan, 2], "y", 2),
        ([1, 1e300, np.inf, 1e-300, 2], "xy", 5),
        ([0, 0, 0, 0, 0], "y", 0),
        ([1, np.inf, 3, np.nan, 2], "", 3),
    ],
)
def test_only_what_an_axis_cannot_show_is_left_out(packed, y, log, shown):
    curves = [Curve("y", X, y, band=(y, y)), Curve("none", [], [], "bars")]
    _, marks = packed(Panel("x", "y", curves, log=log))
    line = next(heights for _, heights in marks[::-1] if len(heights) == 5)
    assert np.sum((line >= 0) & (line <= 1)) == shown


def test_a_band_breaks_at_a_gap_and_runs_off_a_logarithmic_axis(packed):
    band = [-1, 1, np.nan, 1, 1], [3, 3, np.nan, 3, 3]
    _, [(_, heights), _] = packed(Panel("x", "y", [Curve("y", X, [2] * 5, band=band)], log="y"))
    assert np.flatnonzero(np.isnan(heights)).tolist() == [4, 9]
    assert heights[3] < 0 < heights[2]


def test_a_factor_that_the_ticks_leave_out_is_in_the_label(packed):
    axes, _ = packed(Panel("x", "y", [Curve("y", X, 1e-8 * X)]))
    assert axes["y"]["label"] == "y (1e−8)"
    assert "3.0" in [text for _, text in axes["y"]["ticks"]]


@pytest.mark.parametrize(
    ("label", "written"),
    [
        (r"$\log_{10} \beta$", "log <sub>10</sub> β"),
        (r"$\mathbb{E}_z \|g\|^2$", "&Eopf;<sub><i>z</i></sub> ‖<i>g</i>‖<sup>2</sup>"),
        (r"$\mathdefault{2\times10^{-1}}$", "2×10<sup>−1</sup>"),
        (r"$\frac{1}{2}$", r"\frac{1}{2}"),
        ("a_b <b>", "a_b &lt;b&gt;"),
        (data_title("$a_b$ <b>"), "$a_b$ &lt;b&gt;"),
    ],
)
def test_a_label_in_html(label, written):
    assert as_html(label) == written


@pytest.mark.parametrize(("options", "rows"), [({}, 2), ({"columns": 1}, 3), ({"columns": 3}, 1)])
def test_a_chart_has_the_columns_that_are_asked_for(options, rows, monkeypatch):
    drawn = []
    monkeypatch.setattr("genbounds.book.style.png", lambda figure: drawn.append(figure) or b"")
    chart(*[Panel("x", "y", [Curve("a", X, X)])] * 3, alt="Lines.", caption="Lines.", **options)
    begin()
    assert drawn[0].axes[0].get_gridspec().nrows == rows
