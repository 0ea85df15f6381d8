"""A report as one page that needs no other file, its bounds as CSV and LaTeX, its examples as CSV.

A user's text stays text in all of them.
"""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbounds.book.style import COLOURS, canvas, colours_for, png
from genbounds.report.splits import NORMS
from genbounds.report.summary import TEMPLATES, Report
from genbounds.support.escape import inert, printable
from genbounds.support.outputs import require_replaceable, write_output
from genbounds.theory.bound import Kind
from genbounds.train.recording import Recording

FILES = ("index.html", "examples.csv", "bounds.csv", "bounds.tex", "report.json")
_COLUMNS = ("name", "target", "kind", "value", "log10_value", "vacuous", "note")
_MOST_POINTS = 500  # of a curve over training
_LATEX = str.maketrans(
    {
        **{char: f"\\{char}" for char in "&%$#_{}"},
        **{char: f"{{{char}}}" for char in "[]*"},  # these would be read as options of \\
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "–": "--",
        "²": r"\textsuperscript{2}",
    }
)
_GLYPHS = {chr(code) for code in (*range(256), *_LATEX)} - set("«»ÐðÞþ")  # those need fontenc


def write_report(report: Report, folder: str | os.PathLike[str]) -> Path:
    """Write index.html, examples.csv, bounds.csv, bounds.tex and report.json; return the first.

    Only the unedited files of an earlier report are replaced.
    """
    paths = [Path(folder, name) for name in FILES]
    require_replaceable(paths)
    stored = report.as_dict()
    examples = [
        {"split": name, **split.example(row, report.class_names)}
        for name, split in report.splits.items()
        for row in range(split.n)
    ]
    bounds = [{key: row[key] for key in _COLUMNS} for row in stored["bounds"]]
    as_json = json.dumps(stored, indent=2) + "\n"
    texts = _page(report), _csv(examples), _csv(bounds), _tabular(report), as_json
    for path, text in zip(paths, texts, strict=True):
        write_output(path, text.encode("utf-8", "backslashreplace"))
    return paths[0]


def _page(report: Report) -> str:
    run, offered = report.recording, [row for row in report.bounds if row.claimed]
    useful = [r for r in offered if r.kind is Kind.CERTIFICATE and r.bound and not r.bound.vacuous]
    return TEMPLATES.get_template("page.html").render(
        report=report,
        guarantees=report.bounds_table(useful),
        offered=report.bounds_table(offered),
        others=report.bounds_table([row for row in report.bounds if not row.claimed]),
        files=FILES[1:],
        norms=_norms_png(report),
        training=_recording_png(run) if run and len(run.step_sizes) else None,
    )


def _norms_png(report: Report) -> bytes:
    with canvas(2.9) as figure:
        for axes, kind in zip(figure.subplots(1, 2), NORMS, strict=True):
            for name, colour in colours_for(report.splits).items():
                if len(norms := getattr(report.splits[name], f"{kind.lower()}_norms")):
                    axes.ecdf(norms, complementary=True, color=colour, label=name)
                    axes.legend()
            axes.set(xlabel=f"{kind} norm", ylabel="share above it", yscale="log")
        return png(figure)


def _recording_png(run: Recording) -> bytes:
    largest = "largest in the batch"
    panels = {
        "gradient norm": {largest: run.gradient_max, "root mean square": run.gradient_mean_sq**0.5},
        "Hessian norm": {largest: run.hessian_max, "mean": run.hessian_mean},
        "step size": {"": run.step_sizes},
    }
    if np.isnan(run.hessian_max).all():
        del panels["Hessian norm"]
    with canvas(1.7 * len(panels)) as figure:
        column = figure.subplots(len(panels), sharex=True)
        for axes, (title, curves) in zip(column, panels.items(), strict=True):
            for colour, (label, values) in zip(COLOURS, curves.items(), strict=False):
                steps = peaks(values)
                marker = "o" if len(steps) < 30 else ""
                axes.plot(steps, values[steps], color=colour, label=label, marker=marker, ms=3)
            axes.set(ylabel=title, ylim=(0, None))
            if len(curves) > 1:
                axes.legend(loc="lower right", bbox_to_anchor=(1, 0.95), ncols=2, fontsize=9)
        column[-1].set(xlabel="step")
        return png(figure)


def peaks(values: NDArray[np.float64], most: int = _MOST_POINTS) -> NDArray[np.int64]:
    """Return at most so many steps to plot: that of the largest finite value in each stretch.

    >>> peaks(np.array([1, 9, 2, np.nan, 3, 5, 4]), most=2).tolist()
    [1, 5]
    """
    steps = np.flatnonzero(np.isfinite(values))
    stretches = np.array_split(steps, min(most, len(steps))) if len(steps) else []
    return np.array([stretch[values[stretch].argmax()] for stretch in stretches], dtype=np.int64)


def _csv(rows: list[dict[str, Any]]) -> str:
    """A cell is empty where no Hessian was taken, or where a bound is too large for a float."""
    return str(pd.DataFrame(rows).map(inert).to_csv(index=False, lineterminator="\n"))


def _latex(cell: str) -> str:
    r"""Spell out what plain pdflatex has no glyph for.

    >>> print(_latex("é þ «"))
    é \textbackslash{}xfe \textbackslash{}xab
    """
    known = (c if c in _GLYPHS else ascii(c)[1:-1] for c in printable(cell))
    return "".join(known).translate(_LATEX)


def _tabular(report: Report) -> str:
    """Return a tabular that needs no package."""
    table = report.bounds_table()
    header, *rows = (" & ".join(map(_latex, line)) + r" \\" for line in (table.header, *table.rows))
    widths = (0.22, 0.11, 0.14, 0.13, 0.25)
    columns = "".join(rf"p{{{width}\linewidth}}" for width in widths)
    lines = [rf"\begin{{tabular}}{{@{{}}{columns}@{{}}}}", r"\hline", header, r"\hline", *rows]
    return "\n".join([f"% {table.title}", *lines, r"\hline", r"\end{tabular}", ""])
