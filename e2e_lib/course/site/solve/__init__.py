"""The Sphinx extension that lets a reader answer exercises on the page."""

import json
import zipfile
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx

from e2e_lib.course import CourseError
from e2e_lib.course.location import LIBRARY
from e2e_lib.course.site.solve import runtime
from e2e_lib.course.site.solve.stubs import read_stubs


def _folder(app: Sphinx) -> Path:
    return Path(app.outdir, "_static", "solve")


def _add_static_files(app: Sphinx, config: Any) -> None:
    config.html_static_path.append(str(Path(__file__).with_name("static")))


def _offer_exercises(app: Sphinx, docname: str, *_: Any) -> None:
    """Describe a page's stubs to its script, and write a parcel for each that can run there."""
    folder, page = docname.rpartition("/")[::2]
    if folder != "notebooks" or not (stubs := read_stubs(page)):
        return
    described = []
    for number, stub in enumerate(stubs):
        parcel = f"{page}-{number}.pickle" if stub.parcel else None
        described.append(stub._asdict() | {"parcel": parcel})
        if parcel:
            _folder(app).mkdir(parents=True, exist_ok=True)
            (_folder(app) / parcel).write_bytes(stub.parcel)
    text = json.dumps({"page": page, "numpy": runtime.NUMPY.file, "stubs": described})
    inert = text.replace("<", "\\u003c")  # so that no text can end the script element
    app.add_js_file(None, body=inert, type="application/json", id="solve-data")
    app.add_js_file("solve.js", priority=100, loading_method="defer")  # ahead of MathJax
    app.add_css_file("solve.css")


def _add_python(app: Sphinx, failure: Exception | None) -> None:
    """Put the judge, Python and NumPy in the site, if any page has an editor."""
    if failure or not _folder(app).is_dir():
        return
    with zipfile.ZipFile(_folder(app) / "judge.zip", "w") as judge:
        for path in sorted((LIBRARY / "course" / "grader").glob("*.py")):
            judge.writestr(f"e2e_lib/course/grader/{path.name}", path.read_bytes())
        for package in "e2e_lib", "e2e_lib/course":
            judge.writestr(f"{package}/__init__.py", "")
    cache = Path(app.config.e2e_runs or app.outdir.parent / "runs").with_name("runtime")
    try:
        runtime.install(cache, _folder(app))
    except CourseError as error:
        # The rest of the book needs no network, so it is still built.
        print(f"{error}\nThe editors on the pages will not run until a build has fetched it.")


def setup(app: Sphinx) -> dict[str, Any]:
    app.connect("config-inited", _add_static_files)
    app.connect("html-page-context", _offer_exercises)
    app.connect("build-finished", _add_python)
    return {"parallel_read_safe": True}
