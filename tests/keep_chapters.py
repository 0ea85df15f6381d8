"""A pytest plugin that keeps each chapter as nbval executed it, so that a build need not again.

`make.py chapters` loads it, with the one thread that the build gives a chapter.
"""

import os

import pytest

from genbounds.book.chapters import Chapter
from genbounds.book.running.build import book_cache
from genbounds.book.running.execute import ONE_THREAD, Execution, code_cells

CACHE, OUTPUTS = pytest.StashKey(), pytest.StashKey()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    notebook = item.parent
    if item.cell_num == 0:  # the cache notices whatever is edited from now on
        notebook.stash[CACHE], notebook.stash[OUTPUTS] = book_cache(), []
    yield
    passed = notebook.stash.get(OUTPUTS, [])
    passed.append((item.cell.source, item.test_outputs))
    if len(passed) == len(code_cells(notebook.nb)):
        keep(notebook.stash[CACHE], Chapter(item.path.with_suffix(".py")), passed)


def keep(cache, chapter, passed):
    """Store the cells' outputs, if the build would have run the same code in the same way."""
    same_code = [source for source, _ in passed] == [source for source, _ in chapter.code]
    same_way = ONE_THREAD.items() <= os.environ.items() and "ATEN_CPU_CAPABILITY" not in os.environ
    if not (same_code and same_way):
        return
    execution = Execution(chapter, {})

    def fill():
        for count, cell in enumerate(code_cells(execution.notebook), start=1):
            cell.execution_count, cell.outputs = count, passed[count - 1][1]

    execution.run = fill
    cache.run(execution)
