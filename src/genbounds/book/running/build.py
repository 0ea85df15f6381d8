"""Execute the chapters that may have changed, and make of them the site or the stored notebooks."""

import json
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nbformat import NotebookNode
from nbformat.v4 import new_notebook

from genbounds.book.chapters import Chapter, all_chapters
from genbounds.book.launch import origin
from genbounds.book.running.cache import ChapterCache, contents, digest, file_digest, library
from genbounds.book.running.execute import ONE_THREAD, Execution, as_file, execute_all
from genbounds.book.running.pages import build_pages, require_writable
from genbounds.book.values import KEY, differences, outputs_of
from genbounds.support.files import ROOT, cache_folder, locked, write_atomically

_MANIFEST = ".genbounds-site.json"  # what the last build wrote, and from what
_ALWAYS_WRITTEN = ("index.html", "genindex.html", "search.html", "searchindex.js", "objects.inv")


def build_book(
    out: Path, *, jobs: int | None = None, force: bool = False, device: str | None = None
) -> Path:
    """Write the site into `out`, and return its front page."""
    require_writable(out)
    origin()  # refuse a wrong address early
    chapters = all_chapters()
    sources = [*ROOT.glob("book/**/*.md"), *(chapter.path for chapter in chapters)]
    pages = [source.relative_to(ROOT).with_suffix(".html").as_posix() for source in sources]
    _ours(out, [*_ALWAYS_WRITTEN, *pages, *_read_manifest(out).get("files", ())])  # refuse early
    write_site(executed_chapters(chapters, jobs, force, device), out, force=force)
    return out / "index.html"


def book_cache() -> ChapterCache:
    return ChapterCache(cache_folder() / "book" / digest(ROOT)[:16])


def executed_chapters(
    chapters: Sequence[Chapter],
    jobs: int | None = None,
    force: bool = False,
    device: str | None = None,
) -> dict[str, NotebookNode]:
    """Map each file's stem to the chapter with its outputs, which are kept as soon as it ends."""
    cache, executions = book_cache(), []
    for chapter in chapters:
        moves = device and chapter.values({}).get("device", device) != device
        executions.append(Execution(chapter, {"device": device} if moves else {}, ONE_THREAD))
    stale = [execution for execution in executions if force or not cache.restore(execution)]
    unchanged = len(chapters) - len(stale)
    print(f"{unchanged} of {len(chapters)} chapters are unchanged", file=sys.stderr)
    execute_all(stale, jobs, cache.run)
    return {execution.name: execution.notebook for execution in executions}


def write_site(notebooks: Mapping[str, NotebookNode], out: Path, *, force: bool = False) -> None:
    """Make the pages from executed chapters, unless `out` already holds just those pages."""
    sources = {f"notebooks/{stem}.ipynb": as_file(each) for stem, each in notebooks.items()}
    sources["_toc.yml"] = (ROOT / "_toc.yml").read_bytes()
    settings = file_digest(ROOT / "_config.yml"), origin()
    key = digest(library(), settings, contents(ROOT / "book"), sources)
    manifest = _read_manifest(out)
    if not force and manifest == {"format": 1, "key": key, "files": _ours(out, [])}:
        print("The pages are unchanged", file=sys.stderr)
        return
    print("Writing the pages", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        html = build_pages(Path(scratch), sources, {}, strict=True)
        with locked(out):
            _publish(html, out, key)


def _read_manifest(out: Path) -> dict[str, Any]:
    try:
        return dict(json.loads((out / _MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _ours(out: Path, needed: Iterable[str]) -> dict[str, str | None]:
    """Return the files that are as a build wrote them. Refuse if one that is needed is not."""
    manifest = _read_manifest(out)
    lists = [each for key in ("files", "next") if isinstance(each := manifest.get(key), dict)]
    marks = {(name, mark) for each in lists for name, mark in each.items()}
    inside = ((n, m) for n, m in marks if (out / n).resolve().is_relative_to(out.resolve()))
    ours = {name: mark for name, mark in inside if file_digest(out / name) == mark}
    for name in needed:
        if name not in ours and (out / name).exists():
            raise FileExistsError(
                f"{out / name} would be replaced, but `genbounds book` did not write it as it now "
                "is; move it away, or write somewhere else"
            )
    return ours


def _publish(html: Path, out: Path, key: str) -> None:
    """Write all the files that differ beside the old ones, and only then put any in its place.

    Pages go last, so that none is there before the images that it shows.
    """

    def note(**manifest: object) -> None:
        write_atomically(out / _MANIFEST, json.dumps({"format": 1, **manifest}).encode())

    files, waiting = contents(html), out / ".genbounds-next"
    changed = [name for name, mark in files.items() if file_digest(out / name) != mark]
    changed.sort(key=lambda name: name.endswith(".html"))
    old = _ours(out, changed)
    try:
        for name in changed:
            write_atomically(waiting / name, (html / name).read_bytes())
            (out / name).parent.mkdir(parents=True, exist_ok=True)
        note(files=old, next=files)  # if this build is killed, the next one knows both
        for name in changed:
            (waiting / name).replace(out / name)
    finally:
        shutil.rmtree(waiting, ignore_errors=True)
    for name in old.keys() - files.keys():
        (out / name).unlink()
    note(key=key, files=files)


def accept(chapters: Sequence[Chapter]) -> Iterator[tuple[Path, list[str]]]:
    """Rewrite each .ipynb for nbval, and yield it with a line for each value that moved."""
    for chapter in chapters:
        _stored(chapter)  # refuse before the work
    in_book = [chapter for chapter in chapters if chapter.in_book]
    executed = executed_chapters(in_book) if in_book else {}
    for chapter in chapters:
        if not chapter.in_book:
            execution = Execution(chapter, {}, ONE_THREAD)
            execute_all([execution], 1, lambda each: each.run(as_nbval=True))
        new = executed[chapter.path.stem] if chapter.in_book else execution.notebook
        path, old = chapter.path.with_suffix(".ipynb"), _stored(chapter)
        if path != chapter.path:
            new.metadata[KEY] = {"cells": digest(_cells(new))}
        write_atomically(path, as_file(new))
        yield path, list(differences(outputs_of(old), outputs_of(new)))


def _stored(chapter: Chapter) -> NotebookNode:
    """Return the notebook that would be replaced, or refuse if some work would be lost with it.

    None is, if the source has all its cells, or if they are as they were written from a script.
    """
    path = chapter.path.with_suffix(".ipynb")
    stored: NotebookNode = Chapter(path).read() if path.exists() else new_notebook()
    cells = _cells(stored)
    as_written = path != chapter.path and stored.metadata.get(KEY) == {"cells": digest(cells)}
    if not as_written and not set(cells) <= set(_cells(chapter.read())):
        raise FileExistsError(
            f"{path} has been saved since it was read; accept it again"
            if path == chapter.path
            else f"{path} has cells that {chapter.path.name} lacks, and they may be your edits; "
            "copy them into the script, or move the notebook away"
        )
    return stored


def _cells(notebook: NotebookNode) -> list[str]:
    return [
        digest(c.cell_type, text, c.metadata.get("tags") or [], c.get("attachments") or {})
        for c in notebook.cells
        if (text := c.source.strip())
    ]
