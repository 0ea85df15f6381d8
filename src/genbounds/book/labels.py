"""A figure's labels in HTML, for the page's own drawing."""

import html
import re

from matplotlib.mathtext import get_unicode_index

from genbounds.support.escape import CODE_SPAN

_TEX = {
    r"\\mathbb\{([A-Z])\}": r"&\1opf;",
    r"(?<![\\&a-zA-Z])[a-zA-Z](?![a-z])": r"<i>\g<0></i>",
    r"\\(log|exp|max|min|Pr)(?![a-z])|\\[,; ]": r"\1 ",
    r"_(?:\{(.*?)\}|(<i>.</i>|\\[a-zA-Z]+|.))": r"<sub>\1\2</sub>",
    r"\^(?:\{(.*?)\}|(<i>.</i>|\\[a-zA-Z]+|.))": r"<sup>\1\2</sup>",
    r"\\math(?:default|rm)\{(.*?)\}": r"\1",
    "-": "−",
    "'": "′",
}


def as_html(label: str) -> str:
    r"""Write symbols and indices. Other TeX stays as it was typed, and a code span is text.

    >>> as_html(r"`$a$` < $10^{-3} \alpha_t$")
    '$a$ &lt; 10<sup>−3</sup> α<sub><i>t</i></sub>'
    """
    return re.sub(rf"{CODE_SPAN}|\$(?P<tex>.+?)\$", _span, html.escape(label, quote=False))


def _span(span: re.Match[str]) -> str:
    if not (tex := span["tex"]):
        return span[0].strip("`").strip(" ")
    for pattern, written in _TEX.items():
        tex = re.sub(pattern, written, tex)
    return re.sub(r"\\(?:[a-zA-Z]+|.)", _symbol, tex)


def _symbol(command: re.Match[str]) -> str:
    try:
        return chr(get_unicode_index(command[0]))
    except ValueError:
        return command[0]
