"""Building the site, or a few pages of it, with Jupyter Book."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import yaml
from jupyter_book.sphinx import build_sphinx

from e2e_lib.course import CourseError
from e2e_lib.course.location import ROOT
from e2e_lib.course.site import files, sources


def build(output: Path, *, preview: Sequence[str] = ()) -> list[Path]:
    """Build the book under `output`, and return the pages to open.

    `preview` names the only pages to build, with problems printed but not fatal.
    """
    documents = [sources.document(page) for page in dict.fromkeys(preview)]
    site = output / "preview" / Path(documents[0]).name if preview else output / "html"
    if not preview:
        files.require_ours(site, sources.book_title())
    output.mkdir(parents=True, exist_ok=True)
    # The last good site stays in place until the new one is whole.
    with TemporaryDirectory(dir=output, prefix=".partial-") as folder:
        work = Path(folder)
        settings: dict[str, object] = {
            "e2e_runs": str(output / "runs"),
            "external_toc_path": str(ROOT / "_toc.yml"),
            "latex_individualpages": False,
        }
        failure = build_sphinx(
            ROOT,
            work / "html",
            noconfig=True,
            path_config=ROOT / "_config.yml",
            confoverrides=settings | (_preview_settings(documents, work) if preview else {}),
            warningiserror=not preview,
            quiet=True,
        )
        if isinstance(failure, KeyboardInterrupt):
            raise failure
        if failure:
            raise CourseError("The build failed, for the reason above.")
        files.publish(work / "html", site)
    return [site / f"{document}.html" for document in documents or ["index"]]


def _preview_settings(documents: list[str], work: Path) -> dict[str, object]:
    first, *rest = dict.fromkeys([*documents, "book/glossary", "book/bibliography"])
    toc = {"format": "jb-book", "root": first, "chapters": [{"file": file} for file in rest]}
    (work / "_toc.yml").write_text(yaml.safe_dump(toc), "utf-8")
    return {
        "e2e_preview": True,
        "external_toc_path": str(work / "_toc.yml"),
        "nitpicky": False,
        "suppress_warnings": ["myst.xref_missing", "myst.domains", "ref.term"],
    }
