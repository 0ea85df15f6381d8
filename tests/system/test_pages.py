"""The built book, opened from disk as a reader would."""

import re
from functools import cache
from urllib.parse import urljoin

import browser
import firefox
import nbformat
import numpy as np
import pytest
from browser import DESKTOP, PHONE, opened
from bs4 import BeautifulSoup
from shown_names import shown_names

from genbounds.book.launch import origin
from genbounds.book.running import pdf
from genbounds.book.values import read_values, slug
from genbounds.support.files import ROOT

SITE = ROOT / "_build" / "html"
PAGES = [page for part in pdf.book_parts().values() for page in part]
CHAPTER = SITE / "notebooks" / "01_mcdiarmid.html"
PUBLISHED = origin().site  # where the notebooks lead, if the build was given an address
THEOREM = "07_main_theorem.html#"
DRAWN = """() => [...document.querySelectorAll("genbounds-explore")].map(picture => {
  const axes = JSON.parse(picture.querySelector("script").textContent).axes;
  return [...picture.shadowRoot.querySelectorAll("svg.plot")].flatMap((plot, k) =>
    [...plot.querySelectorAll("[data-label]:not([data-label=''])")].map(mark => ({
      label: mark.dataset.label,
      path: mark.getAttribute("d"),
      filled: mark.getAttribute("fill") != "none",
      height: Number(plot.getAttribute("height")),
      axis: axes[k].y,
    })));
})"""
# Give a picture's first slider the keyboard, and return what the picture shows.
FRAME = """number => {
  const root = document.querySelectorAll("genbounds-explore:not([hidden])")[number].shadowRoot;
  root.querySelector("input").focus({preventScroll: true});
  return root.querySelector(".panels").innerHTML + root.querySelector(".readout").textContent;
}"""

# For each figure that shows, its smallest type in pixels. A still has 10 points, at 160 dpi.
TYPE = """() => [...document.querySelectorAll("article :is(img, genbounds-explore)")]
  .filter(figure => figure.checkVisibility()).map(figure => {
    if (!figure.shadowRoot) return 10 / 72 * 160 * figure.clientWidth / figure.naturalWidth;
    const parts = [...figure.shadowRoot.querySelectorAll(".live *")];
    return Math.min(...parts.map(part => parseFloat(getComputedStyle(part).fontSize)));
  })"""
# What is wrong with the words that the script draws.
LABELS = r"""() => [...document.querySelectorAll("genbounds-explore")].flatMap(picture => {
  const all = selector => [...picture.shadowRoot.querySelectorAll(selector)];
  const words = all(".panel > b, .box > span, .box + div, .legend > span");
  const boxes = words.map(each => {
    const range = document.createRange();
    range.selectNodeContents(each);
    return range.getBoundingClientRect();
  });
  const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
  const samples = all(".legend svg").map(svg => svg.innerHTML.replace(/ data-label=".*?"/g, ""));
  const faults = {
    "raw TeX": words.filter(each => /[\\$^_]/.test(each.textContent)),
    overlaps: words.filter((_, k) => boxes.slice(0, k).some(other => meet(other, boxes[k]))),
    "cut off": words.filter((_, k) => boxes[k].left < 0 || boxes[k].right > innerWidth),
    "another's sample": all(".legend > span").filter((_, k) => samples.indexOf(samples[k]) < k),
  };
  return Object.entries(faults).flatMap(([kind, found]) =>
    found.map(each => `${picture.dataset.alt} ${kind}: ${each.textContent}`));
})"""


@pytest.fixture(scope="module")
def launched():
    with browser.chromium() as chromium:
        yield chromium


@pytest.fixture
def site():
    if not (SITE / "index.html").exists():
        browser.skip_unless_in_ci("the book is not built; run `make book`")
    return SITE


@pytest.fixture
def chromium(site, launched):
    return launched


def assert_pictures_show_their_values(page, name):
    """Compare the heights on the screen with the stored values. Count the pictures that move."""
    values = read_values(nbformat.read(SITE / "_sources" / f"{name}.ipynb", as_version=4))
    pictures = page.evaluate(DRAWN)
    assert pictures
    for marks in pictures:
        compared = 0
        for mark in marks:
            scale = np.log10 if mark["axis"]["log"] else np.asarray
            low, high = scale(mark["axis"]["range"])
            pixels = np.array(re.findall(r",([-\d.]+)", mark["path"]), float)
            if mark["filled"]:
                pixels = pixels[1::4]  # a bar has four corners
            heights = low + (1 - pixels / mark["height"]) * (high - low)
            names = [n for n in values if re.search(rf"\.{slug(mark['label'])}(_\d+)?\.y$", n)]
            with np.errstate(all="ignore"):
                curves = [scale(values[name]) for name in names]
            span = abs(high - low)
            edges = min(low, high) - span, max(low, high) + span
            curves = [c[np.isfinite(c)].clip(*edges) for c in curves]
            compared += any(
                len(c) == len(heights) > 0 and np.allclose(c, heights, 0, span / 50) for c in curves
            )
        assert compared
    return page.evaluate("() => document.querySelectorAll('genbounds-explore > img').length")


def assert_figures_can_be_read(page):
    """Each figure shows once, in type of 10 pixels or more."""
    sizes = page.evaluate(TYPE)
    captions = page.locator("article .cell_output strong", has_text=re.compile(r"^Figure \d"))
    assert len(sizes) == captions.count() + page.locator("article p > img").count()
    assert min(sizes, default=10) >= 10
    assert page.evaluate(LABELS) == []


def assert_keys_move(page, picture, press, keys):
    frames = []
    for key in keys:
        page.evaluate(FRAME, picture)
        press(key)
        frames.append(page.evaluate(FRAME, picture))
    assert frames[0] != frames[1]


@pytest.mark.parametrize("name", PAGES)
def test_a_built_page_is_whole_needs_no_network_and_its_pictures_move(chromium, name):
    """Typesetting a page takes most of the time, so each is opened once."""
    with opened(chromium, SITE / f"{name}.html", PHONE) as (page, found):
        assert_figures_can_be_read(page)
        drawn = page.locator("genbounds-explore").count()
        for picture in range(assert_pictures_show_their_values(page, name) if drawn else 0):
            assert_keys_move(page, picture, page.keyboard.press, ["Home", "End"])
        assert page.locator("mjx-container[tabindex='0']:not(.scrolls)").count() == 0
        assert browser.survey_faults(page, [PHONE, DESKTOP]) + found == []
        assert_figures_can_be_read(page)


@pytest.mark.parametrize("medium", [{"java_script_enabled": False}, {}], ids=["no script", "paper"])
def test_a_narrow_page_has_every_still_picture_where_no_script_draws(chromium, medium):
    with chromium.new_page(viewport={"width": PHONE, "height": 900}, **medium) as page:
        page.goto(CHAPTER.as_uri())
        page.emulate_media(media="screen" if medium else "print")
        assert page.locator("article img:visible").count() == 4
        assert page.locator("svg.plot:visible").count() == 0


def test_formulas_and_sliders_work_in_firefox(site, tmp_path):
    with firefox.launched(tmp_path) as page:
        for name in ("notebooks/02_sgd_recursion", "notebooks/07_main_theorem"):
            page.set_viewport_size({"width": PHONE, "height": 900})
            page.call("Navigate", url=(site / f"{name}.html").as_uri())
            page.evaluate(browser.READY)
            assert page.evaluate(LABELS) == []
            for picture in range(assert_pictures_show_their_values(page, name)):
                assert_keys_move(page, picture, page.press, [firefox.HOME, firefox.END])
            assert browser.survey_faults(page, [PHONE, DESKTOP]) == []


def test_a_tap_moves_a_slider_and_a_swipe_does_not(chromium):
    with opened(chromium, CHAPTER, PHONE, has_touch=True) as (page, _):
        picture = page.locator("genbounds-explore").first
        slider, live = picture.locator("input").first, picture.locator(".live")
        start = live.inner_html()
        slider.tap(position={"x": 2, "y": 16})
        assert live.inner_html() != start
        last, result = (picture.locator(k).last.bounding_box() for k in ("input", ".readout"))
        assert 0 < result["y"] - last["y"] < 60
        picture.locator("button").tap()
        assert live.inner_html() == start

        box, scrolled = slider.bounding_box(), page.evaluate("scrollY")
        touch = page.context.new_cdp_session(page)
        for kind, rise in [("Start", 0), ("Move", 30), ("Move", 60), ("Move", 90), ("End", None)]:
            points = [] if rise is None else [{"x": box["x"] + 4, "y": box["y"] + 16 - rise}]
            touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        page.wait_for_function(f"scrollY > {scrolled}")
        assert live.inner_html() == start


def test_the_survey_notices_each_kind_of_fault(launched, tmp_path):
    (tmp_path / "bad.html").write_text(
        '<article class="bd-article"><span class="math">x</span> $y$ <img src="gone.png">'
        '<a href="#nowhere">link</a><p style="width: 5000px">wide</p><mjx-merror>z</mjx-merror>'
        f'<details><pre id="a" style="overflow: auto">{"long " * 99}</pre></details><b id="a"></b>'
        '<div class="statement false"><p class="admonition-title">Lemma 1</p></div>'
        "<script>console.error('logged'); undeclared</script>"
        '<script src="https://outside.invalid/a.js"></script></article>'  # never sent
    )
    found = " ".join(browser.faults(launched, tmp_path / "bad.html", PHONE))
    kinds = "outside untypeset bad_tex missing_im no_alt raw broken wide cut_off repeated_ids"
    for kind in [*kinds.split(), "colour_alone", "logged", "script error"]:
        assert kind in found


def test_a_long_formula_breaks_and_what_cannot_says_that_it_scrolls(chromium):
    terms = " + ".join(f"x_{i}" for i in range(10))
    added = rf"""<p><span class="math" id="sum">\({terms} \le {terms}\)</span></p>
        <div class="math" id="fraction">\[\frac{{{terms} + {terms}}}{{2}}\]</div>"""
    add = """async html => {
      const holder = Object.assign(document.createElement("div"), {innerHTML: html});
      document.querySelector("article").prepend(holder);
      await MathJax.typesetPromise([holder]);
      genbounds.fit(holder);
    }"""
    with opened(chromium, CHAPTER, PHONE) as (page, _):
        page.evaluate(add, added)
        box = page.locator("#sum").bounding_box()
        assert box["x"] + box["width"] <= PHONE
        assert box["height"] > 40
        assert page.locator(".scroll-cue + #fraction").count() == 1
        page.set_viewport_size({"width": 1400, "height": 900})
        page.wait_for_selector(".scroll-cue + #fraction", state="detached")


def test_code_fits_a_laptop_and_a_solution_opens_on_its_result(chromium):
    height = "(code, n) => { code.textContent = 'x'.repeat(n); return code.clientHeight; }"
    with opened(chromium, CHAPTER) as (page, _):
        code = page.locator(".cell > .cell_input pre").first
        assert code.evaluate(height, 100) == code.evaluate(height, 1)
        assert not page.locator(".tag_parameters pre").is_visible()
        assert "parameters" in page.locator(".tag_parameters summary").inner_text()
        solution = page.locator(".tag_solution:has(.fold-code)").first
        assert solution.inner_text().strip() == "Show the solution"
        solution.locator("summary").first.click()
        assert solution.locator(".cell_output p").first.is_visible()
        assert "say(" not in solution.inner_text()
        solution.locator(".fold-code summary").click()
        assert "say(" in solution.inner_text()


def test_a_dark_chapter_has_no_cards_and_prints_light_without_its_drawing_code(chromium):
    colours = """picture => [
      getComputedStyle(picture.closest(".text_html")).backgroundColor,
      getComputedStyle(picture).color == getComputedStyle(picture.closest("article")).color,
    ]"""
    printed = """() => ({
      theme: document.documentElement.dataset.theme,
      ink: getComputedStyle(document.querySelector("article p")).color,
      folded: document.querySelectorAll("article details:not([open])").length,
      clipped: [...document.querySelectorAll("article pre")]
        .filter(code => code.scrollWidth > code.clientWidth + 1).length,
    })"""
    with opened(chromium, CHAPTER, 600, color_scheme="dark") as (page, _):
        picture = page.locator("genbounds-explore").first
        assert picture.evaluate(colours) == ["rgba(0, 0, 0, 0)", True]
        on_screen = page.evaluate(printed)
        page.hover(".btn-fullscreen-button")
        page.wait_for_selector(".tooltip")
        page.emulate_media(media="print")
        page.wait_for_selector("html[data-theme=light]")
        on_paper = page.evaluate(printed)
        assert (on_paper["folded"], on_paper["clipped"]) == (0, 0)
        assert max(map(int, re.findall(r"\d+", on_paper["ink"]))) < 80
        assert not page.locator(".tooltip").is_visible()
        assert page.locator("pre:visible").count() > 0
        assert page.locator(".tag_hide-input .cell_input:visible").count() == 0
        page.emulate_media(media="screen")
        page.wait_for_selector("html[data-theme=dark]")
        assert page.evaluate(printed)["folded"] == on_screen["folded"] > 0


@pytest.mark.parametrize("chapter", ["01_mcdiarmid", "99_ledger"])
def test_a_notebook_downloads_from_disk_as_plain_markdown(chromium, chapter):
    with opened(chromium, SITE / "notebooks" / f"{chapter}.html") as (page, found):
        with page.expect_download() as waited:
            page.click(".btn-download-notebook-button")
        assert (waited.value.suggested_filename, found) == (f"{chapter}.ipynb", [])
        notebook = nbformat.read(waited.value.path(), as_version=4)
    nbformat.validate(notebook)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    prose = [cell.source for cell in notebook.cells if cell.cell_type == "markdown"]
    prose += [output.get("data", {}).get("text/markdown", "") for output in outputs]
    assert outputs
    here = "\n".join(prose).replace(PUBLISHED or SITE.as_uri() + "/", SITE.as_uri() + "/")
    links = re.findall(r"\]\((?!https?:)(.*?)\)", here)
    assert links
    assert [link for link in links if "file:" not in link or not browser.is_whole(link)] == []
    assert re.findall(r"(?m):::|\{[\w:]+\}`|^:\w+:|^\(.+\)=$", "\n".join(prose)) == []


def test_the_search_puts_a_numbered_statement_first(chromium):
    def results(query):
        with opened(chromium, f"{(SITE / 'search.html').as_uri()}?q={query}") as (page, found):
            page.wait_for_selector(".search-summary:not(:empty)")
            assert found == []
            return page.eval_on_selector_all(".search a", "all => all.map(a => [a.text, a.href])")

    title, address = results("Theorem 5.1")[0]
    assert "Theorem 5.1" in title
    assert THEOREM in address
    assert results("Theorem 9.9") == []
    assert re.match(r"Theorem 1\b(?!\.\d)", results("Theorem 1")[0][0])
    found = " ".join(address for _, address in results("regularizer"))
    assert "15_regulariser" in found
    assert "18_optimiser_trial" in found


def test_a_search_s_excerpt_is_prose(chromium):
    with opened(chromium, SITE / "search.html") as (page, _):
        text = page.evaluate("html => Search.htmlToText(html)", CHAPTER.read_text("utf-8"))
    assert "McDiarmid" in text
    assert re.findall(r"\\[(\[]|import \w+|say\(", text) == []


def test_what_is_cited_is_previewed_by_mouse_keyboard_and_touch(chromium):
    def preview():
        return page.wait_for_selector("#preview.placed").inner_text()

    with opened(chromium, SITE / "book" / "intro.html") as (page, found):
        page.locator("a[href*='bibliography.html#']").first.focus()
        assert re.search("Pandey|Tirumala|Zhang", preview())
        page.keyboard.press("Escape")
        assert page.locator("#preview").count() == 0
    with opened(chromium, SITE / "genindex.html") as (page, found):  # it has no formula of its own
        page.locator(f"li:has-text('Theorem 5.1') a[href*='{THEOREM}']").first.hover()
        assert "Theorem 5.1" in preview()
        assert page.locator("#preview mjx-container").count() > 0
        assert found == []
    with opened(chromium, CHAPTER, PHONE, has_touch=True) as (page, found):
        page.locator("a.symbol", has_text="Y").first.tap()
        assert "a set of outcomes" in preview()
        box = page.locator("#preview").bounding_box()
        assert 0 <= box["x"] < box["x"] + box["width"] <= PHONE
        page.tap("article h1")
        page.locator("a.term").first.tap()
        assert len(preview().split()) > 8
        assert (page.url, found) == (CHAPTER.as_uri(), [])


def test_a_name_in_a_chapter_leads_to_its_docstring_and_its_source(chromium):
    with opened(chromium, CHAPTER) as (page, found):
        page.locator("pre a.name:visible", has_text="mcdiarmid").first.click()
        assert "Bound P(f" in page.locator("dt:target + dd").inner_text()
        page.click("dt:target .viewcode-link")
        assert "def mcdiarmid(" in page.locator("pre > :target").inner_text()
        page.click("pre > :target .viewcode-back")
        assert "mcdiarmid(" in page.locator("dt:target").inner_text()
        assert found == []


@pytest.mark.parametrize(
    ("name", "rows"), [("book/intro", "article td"), ("notebooks/99_ledger", ".statement")]
)
def test_a_claim_s_row_leads_to_its_passage(chromium, name, rows):
    with opened(chromium, SITE / f"{name}.html") as (page, _):
        links = page.locator(f"{rows} a[href*='#claim-']")
        assert links.count() >= 10
        assert page.locator(".statement:not(:has(a[href*='#claim-']))").count() == 0
        links.nth(5).click()
        page.wait_for_url("**#claim-*")
        page.evaluate(browser.READY)
        assert page.evaluate("scrollY") > 500
        assert (
            0 <= page.evaluate("document.querySelector(':target').getBoundingClientRect().y") < 300
        )


@pytest.mark.parametrize("name", [page for page in PAGES if page.startswith("notebooks/")])
def test_every_library_name_in_visible_code_links_to_a_description_and_its_source(site, name):
    shown = shown_names(nbformat.read(site / "_sources" / f"{name}.ipynb", as_version=4))
    text = (site / f"{name}.html").read_text(encoding="utf-8")
    found = re.findall(r'<a class="name [^>]*href="\.\./(.*?)">(<span class="n">.*?)</a>', text)
    links = {re.sub("<.*?>", "", code): address for address, code in found}
    assert shown.keys() <= links.keys()
    for page, anchor in (links[written].split("#") for written in shown):
        head = api_entries(page)[anchor]
        body = head.find_next_sibling("dd")
        if anchor.rpartition(".")[2].isupper():  # a constant's entry is its source
            assert "# " in body.pre.text
        else:
            assert body.find("p", recursive=False).text
            source = head.select_one("a:has(.viewcode-link)")["href"]
            assert browser.is_whole(urljoin((site / page).as_uri(), source))


@cache
def api_entries(page):
    soup = BeautifulSoup((SITE / page).read_text(encoding="utf-8"), "html.parser")
    return {head["id"]: head for head in soup.select("dt[id]")}


def test_the_bibliography_goes_by_author_and_year(site):
    page = BeautifulSoup((site / "book" / "bibliography.html").read_text("utf-8"), "html.parser")
    labels = [label.text.strip("[]") for label in page.select(".citation > .label")]
    assert {"Tirumala (n.d.)", "Bousquet and Elisseeff (2002)"} <= set(labels)
    assert len(labels) == (ROOT / "book" / "references.bib").read_text("utf-8").count("\n@") + 1


def test_the_pdf_joins_pages_and_keeps_their_links(chromium, tmp_path):
    parts = {"One": ["notebooks/01_mcdiarmid"], "Two": ["book/glossary"]}
    (tmp_path / "joined.html").write_text(pdf.one_page(SITE, parts), encoding="utf-8")
    assert browser.faults(chromium, tmp_path / "joined.html", DESKTOP) == []
    joined = (tmp_path / "joined.html").read_text(encoding="utf-8")
    assert 'href="#book/glossary--term-' in joined
    with opened(chromium, tmp_path / "joined.html") as (page, _):
        page.emulate_media(media="print")
        assert "accept_parameters" not in page.inner_text("article")  # the chapter's set-up
    printed = pdf.print_page(pdf.find_chromium(), joined)
    assert all(part in printed for part in (b"%PDF", b"/Outlines", b"MathJax"))


def test_the_pdf_names_what_to_install_before_any_work(monkeypatch):
    monkeypatch.setenv("CHROMIUM", "no-such-browser")
    monkeypatch.setattr(pdf, "build_book", pytest.fail)
    with pytest.raises(SystemExit, match="needs Chromium"):
        pdf.main()
