"""Open built pages from disk in headless Chromium, and list what is wrong with them."""

import os
import re
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote, urlsplit
from urllib.request import url2pathname

import pytest
from playwright.sync_api import sync_playwright

from genbounds.book.running.pdf import find_chromium

DESKTOP, PHONE = 1280, 390
SURVEY = """() => {
  const article = document.querySelector("article.bd-article");
  const prose = article.cloneNode(true);
  const others = prose.querySelectorAll("pre, code, .sig, mjx-container, script, style");
  others.forEach(node => node.remove());
  const all = selector => [...article.querySelectorAll(selector)];
  return {
    prose: prose.textContent,
    untypeset: all(".math").filter(n => !n.querySelector("mjx-container")).map(n => n.textContent),
    bad_tex: all("mjx-merror, [mathcolor=red]").map(n => n.textContent),
    missing_images: all("img").filter(i => !i.naturalWidth).map(i => i.src),
    no_alt: all("img").filter(i => i.alt.split(" ").length < 4).map(i => i.src),
    links: [...document.querySelectorAll("a[href]")].map(a => a.href),
    repeated_ids: all("[id]").map(n => n.id).filter((id, i, ids) => ids.indexOf(id) < i),
    colour_alone: all(".statement:is(.false, .refuted, .open, .unproved) > .admonition-title")
      .map(n => n.textContent).filter(title => !/false|refuted|unproved/i.test(title)),
  };
}"""
# Folds are opened and the sidebar stops sliding. Then the page has a few frames to fit its width.
LAYOUT = """async () => {
  const article = document.querySelector("article.bd-article");
  article.querySelectorAll("details").forEach(fold => fold.open = true);
  await new Promise(requestAnimationFrame);
  document.getAnimations().forEach(sliding => sliding instanceof CSSTransition && sliding.finish());
  for (let frame = 0; frame < 3; frame++) await new Promise(requestAnimationFrame);
  const cued = node => {
    const cue = (node.closest("div.math, div.highlight") ?? node).previousElementSibling;
    return getComputedStyle(node).overflowX == "auto" && cue?.matches(".scroll-cue");
  };
  const boxes = article.querySelectorAll("div, p, a, pre, span.math, mjx-container, details");
  const cut = [...boxes].filter(node => node.scrollWidth > node.clientWidth + 2
    && node.clientWidth > 1 && getComputedStyle(node).overflowX != "visible");
  return {
    cut_off: cut.filter(node => !cued(node)).map(node => node.textContent.slice(0, 60)),
    scrolled_inline: cut.filter(node => node.matches("span.math")).map(node => node.textContent),
    code_too_wide: innerWidth < 1200 ? [] : cut.filter(node => node.matches("pre"))
      .map(node => node.textContent.slice(0, 60)),
    overflow: document.documentElement.scrollWidth - innerWidth,
  };
}"""
READY = "async () => { await window.MathJax?.startup?.promise; await window.genbounds?.fitted; }"


def skip_unless_in_ci(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@contextmanager
def chromium():
    found = find_chromium()
    if found is None:
        skip_unless_in_ci("no Chromium on PATH; install it, or name it in CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=found, args=["--disable-gpu"])


@contextmanager
def opened(browser, address, width=DESKTOP, **options):
    """Yield a page that is ready, and the list of what has gone wrong in it."""
    page, found = browser.new_page(viewport={"width": width, "height": 900}, **options), []

    def refuse(route):
        found.append(f"outside request: {route.request.url}")
        route.abort()

    page.route(re.compile("^(?!file:|blob:)"), refuse)
    page.on("requestfailed", lambda request: found.append(f"failed: {request.url}"))
    page.on("pageerror", lambda error: found.append(f"script error: {error}"))
    page.on("console", lambda line: line.type == "error" and found.append(f"console: {line.text}"))
    try:
        page.goto(address.as_uri() if isinstance(address, Path) else address)
        page.evaluate(READY)
        yield page, found
    finally:
        page.close()


def faults(browser, path, *widths):
    with opened(browser, path, widths[0]) as (page, found):
        return survey_faults(page, widths) + found


def survey_faults(page, widths):
    survey, found = page.evaluate(SURVEY), []
    for width in widths:
        page.set_viewport_size({"width": width, "height": 900})
        layout = page.evaluate(LAYOUT)
        if (overflow := layout.pop("overflow")) > 1:
            found.append(f"at {width}: the page is {overflow} pixels too wide")
        found += [f"at {width}: {kind}: {each}" for kind in layout for each in layout[kind]]

    prose, links = survey.pop("prose"), set(survey.pop("links"))
    found += [f"{kind}: {each}" for kind in survey for each in survey[kind]]
    raw = re.findall(r".{0,20}(?:\$|\\[a-z]{2,}|:::|\{cite|\]\(|\*\*|Proof\. 1\.).{0,20}", prose)
    found += [f"raw markup: {text}" for text in raw]
    return found + [f"broken link: {link}" for link in links if not is_whole(link)]


@lru_cache(maxsize=256)
def anchors(path, _modified):
    return set(re.findall(r' id="([^"]+)"', path.read_text(encoding="utf-8")))


def is_whole(link):
    parts = urlsplit(link)
    if parts.scheme != "file":
        return True
    target = Path(url2pathname(parts.path))
    if not target.exists() or not parts.fragment:
        return target.exists()
    return unquote(parts.fragment) in anchors(target, target.stat().st_mtime_ns)
