import re

import nbformat
import papermill
import pytest
from chapter_rules import unnamed_numbers

from genbounds.book.chapters import all_chapters
from genbounds.book.running.execute import Execution
from genbounds.book.values import read_values
from genbounds.support.files import ROOT

each_chapter = pytest.mark.parametrize("chapter", all_chapters(), ids=lambda c: c.name)
WITH_PARAMETERS = [chapter for chapter in all_chapters() if chapter.parameters()]
COMMON = {"dataset", "hidden_layers", "width", "m", "step_size", "seed", "device"}


def executed(chapter):
    return nbformat.read(chapter.path.with_suffix(".ipynb"), as_version=4)


@each_chapter
def test_the_notebook_agrees_with_its_script(chapter):
    script, notebook = (
        [(cell.cell_type, cell.source, cell.metadata.get("tags")) for cell in twin.cells]
        for twin in (chapter.read(), executed(chapter))
    )
    assert notebook == script, "run `make notebooks`"


@each_chapter
def test_the_notebook_was_run_once_from_the_top_without_warnings(chapter):
    cells = [cell for cell in executed(chapter).cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    for output in (output for cell in cells for output in cell.outputs):
        assert output.output_type != "error"
        assert output.get("name") != "stderr", output.text


@each_chapter
def test_papermill_sees_every_parameter_and_the_defaults_are_valid(chapter):
    parameters = chapter.parameters()
    assert list(papermill.inspect_notebook(chapter.path.with_suffix(".ipynb"))) == list(parameters)
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    assert chapter.accept(defaults) == defaults
    for parameter in parameters.values():  # a mistyped rule would be taken for prose
        meaning, _, rule = parameter.comment.partition("; ")
        assert (bool(meaning), rule) == (True, parameter.rule)


@each_chapter
def test_every_computed_number_has_a_name_that_someone_chose(chapter):
    assert list(unnamed_numbers(chapter)) == []
    names = read_values(executed(chapter))
    assert names
    assert [name for name in names if re.match(r"(table|figure)_\d+\.", name)] == []


@pytest.mark.parametrize("chapter", WITH_PARAMETERS, ids=lambda c: c.name)
def test_a_sweep_knows_a_chapter_s_main_values_and_its_cost(chapter):
    hints, values = chapter.hints(), read_values(executed(chapter))
    assert set(hints) - {"curves"} == {"main", "seconds", "bytes"}
    assert all(Execution(chapter, {}).cost(cost) > 0 for cost in ("seconds", "bytes"))
    for curve in filter(None, hints.get("curves", "").split(", ")):
        assert any(name.startswith(f"{curve}.") and name.endswith(".y") for name in values)
    assert all(isinstance(values[name], int | float) for name in hints["main"].split(", "))


@pytest.mark.parametrize("chapter", WITH_PARAMETERS, ids=lambda c: c.name)
def test_a_chapter_that_trains_has_the_common_parameters(chapter):
    trains = chapter.name not in ("mcdiarmid", "support_stability")
    assert (set(chapter.parameters()) >= COMMON) == trains


@each_chapter
def test_no_table_row_is_wrapped(chapter):
    prose = "\n".join(cell.source for cell in chapter.read().cells if cell.cell_type == "markdown")
    rows = [line for line in prose.splitlines() if line.startswith("| ")]
    assert [row for row in rows if not row.endswith("|")] == []


@each_chapter
def test_no_panel_is_named_by_its_side_since_a_phone_stacks_them(chapter):
    text = re.sub(r"\s*\n[#\s]*", " ", chapter.path.read_text(encoding="utf-8"))
    side, panel = "(?:left|right)(?:-hand)?", "(?:panel|half|picture|plot|chart)s?"
    assert re.findall(rf"\b(?:Left|Right)[:,]|{side} {panel}|{panel} \w+ the {side}", text) == []
    captions = [found[2] for found in re.finditer(r'caption=\w*("""|")(.*?)\1', text)]
    assert [caption for caption in captions if re.search(rf"(?i)\bon the {side}", caption)] == []


@each_chapter
def test_no_figure_has_type_of_its_own_which_a_phone_could_make_too_small(chapter):
    assert not re.search("fontsize|labelsize", chapter.path.read_text(encoding="utf-8"))


def test_every_notebook_has_a_script_and_a_place_in_the_book():
    stems = [chapter.path.stem for chapter in all_chapters()]
    assert sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb")) == stems
    contents = (ROOT / "_toc.yml").read_text()
    assert all(f"notebooks/{stem}\n" in contents for stem in stems)
