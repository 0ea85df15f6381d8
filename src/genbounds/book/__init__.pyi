from . import pictures
from .chapters import accept_parameters, find_chapter
from .charts import Curve, Panel, ranking_chart
from .explorer import Frame, Slider, chart, explore
from .prose import (
    at_most,
    count,
    data_title,
    log_number,
    number,
    percent,
    rerun,
    say,
    table,
    typeset,
)
from .style import figure
from .values import named, read_values, tolerate

__all__ = [
    "Curve",
    "Frame",
    "Panel",
    "Slider",
    "accept_parameters",
    "at_most",
    "chart",
    "count",
    "data_title",
    "explore",
    "figure",
    "find_chapter",
    "log_number",
    "named",
    "number",
    "percent",
    "pictures",
    "ranking_chart",
    "read_values",
    "rerun",
    "say",
    "table",
    "tolerate",
    "typeset",
]
