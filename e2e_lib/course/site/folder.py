"""A student's folder of notebooks, which outlives a release. Nothing in it is overwritten."""

import itertools
import json
import os
import re
import textwrap
from pathlib import Path

from e2e_lib.course.site.export import export, exported_names, file_names, revision
from e2e_lib.course.site.files import write_whole

# A page is known by its name, whatever number it had when it was written.
_FILE_NAME = re.compile(r"(?:(?P<prefix>(?P<number>\d+)a*)_)?(?P<page>\w+)\.ipynb")


def write_course(folder: Path) -> str:
    """Write the notebooks that `folder` lacks, and say what was done.

    Where the book has revised a notebook that is there, the fresh copy goes in a subfolder.
    """
    revisions = {page: revision(page) for page in exported_names()}

    def is_current(page: str, path: Path) -> bool:
        return _revision_of(path) == revisions[page]

    present: dict[str, str] = {}
    for path in sorted(folder.glob("*.ipynb")):
        page = match["page"] if (match := _FILE_NAME.fullmatch(path.name)) else ""
        if page in revisions and (page not in present or is_current(page, path)):
            present[page] = path.name
    names = exported_names() | _numbered_round(present) | present
    revised = [p for p in names if p in present and not is_current(p, folder / names[p])]

    # Copies from an earlier revision may hold answers too.
    for attempt in itertools.count(1):
        fresh = folder / ("revised" if attempt == 1 else f"revised-{attempt}")
        if all(is_current(p, fresh / names[p]) for p in revised if (fresh / names[p]).exists()):
            break
    paths = {page: (fresh if page in revised else folder) / name for page, name in names.items()}
    missing = [page for page, path in paths.items() if not path.exists()]
    for page in paths:
        _write_page(page, paths)

    if not present:
        return f"Wrote {len(missing)} notebooks to {folder}, and solutions to {folder}/solutions."
    lines = []
    if new := [names[page] for page in missing if page not in revised]:
        lines.append(textwrap.fill(f"New in your folder: {', '.join(new)}.", 80))
    if changed := [page for page in missing if page in revised]:
        lines.append(textwrap.fill(f"Revised since you got them: {', '.join(changed)}.", 80))
    if revised:
        lines.append(f"Your notebooks are untouched. Fresh copies of {len(revised)} are in {fresh}")
    return "\n".join(lines) or f"{folder} is up to date."


def _revision_of(path: Path) -> str | None:
    try:
        return json.loads(path.read_bytes())["metadata"]["e2e_revision"]
    except (ValueError, LookupError, TypeError):  # not a notebook, or one without the mark
        return None


def _numbered_round(present: dict[str, str]) -> dict[str, str]:
    """Names that keep the book's order: between 14 and 15, a new notebook is 14a."""
    numbered = {page: m for page, name in present.items() if (m := _FILE_NAME.fullmatch(name))}
    taken = {int(match["number"]) for match in numbered.values() if match["number"]}
    names, prefix = {}, "00"
    for page in file_names():
        following = int(prefix.rstrip("a")) + 1
        if page in numbered:
            prefix = numbered[page]["prefix"] or prefix
        else:
            prefix = f"{prefix}a" if following in taken else f"{following:02}"
            names[page] = f"{prefix}_{page}.ipynb"
    return names


def _write_page(page: str, paths: dict[str, Path]) -> None:
    """Write whichever of the page's notebook and its solutions is missing."""
    notebook = paths[page]
    for path, solved in (notebook, False), (notebook.parent / "solutions" / notebook.name, True):
        links = {to: Path(os.path.relpath(paths[to], path.parent)).as_posix() for to in paths}
        if not path.exists() and (text := export(page, solved=solved, links=links)):
            write_whole(path, text)
