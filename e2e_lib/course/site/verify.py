"""Holding notebooks' runs against the stored numbers, and refreshing the book's own."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

from e2e_lib.course import CourseError
from e2e_lib.course.location import NUMBERS
from e2e_lib.course.site.files import write_whole
from e2e_lib.course.site.runner import Run
from e2e_lib.course.stored import own_figures, printed_figures


def computed(run: Run) -> list[dict[str, Any]]:
    return [entry for entry in run["log"] if "name" in entry]


def _run_problems(page: str, run: Run) -> Iterator[str]:
    for entry in run["log"]:
        if "claim" in entry and not entry["holds"]:
            yield f"{page}: the claim is false: {entry['claim']}"
    for outputs in run["outputs"]:
        for output in outputs:
            if output.get("name") == "stderr":
                yield f"{page}: a cell wrote a warning: {output['text'].strip()[:500]}"


def problems(runs: Mapping[str, Run], *, whole_book: bool) -> Iterator[str]:
    """Every way in which the runs contradict the stored numbers or their own claims."""
    own = own_figures()
    figures = printed_figures() | own
    recomputed = set()
    for page, run in runs.items():
        yield from _run_problems(page, run)
        for entry in computed(run):
            name, found = entry["name"], entry["value"]
            recomputed.add(name)
            if name not in figures:
                yield f"{page}: {name} is not stored (found {found:.6g}); run `e2e refresh {page}`"
            elif not figures[name].matches(found):
                yield f"{page}: {name}: {figures[name].difference(found)}"
    for name, figure in figures.items():
        owner = name.partition(":")[0]
        if (whole_book or owner in runs) and (figure.beside or name) not in recomputed:
            yield f"{owner}: {name}: expected {figure.value:g}, but no notebook recomputed it"


def refresh(page: str, run: Run) -> Iterator[str]:
    """Store what `page` computed as the book's own figures, and yield each change."""
    path = NUMBERS / f"{page}.json"
    old = json.loads(path.read_text("utf-8")) if path.exists() else {}
    new: dict[str, dict[str, Any]] = {}
    for entry in computed(run):
        owner, _, key = entry["name"].partition(":")
        if owner != page:
            continue
        if not math.isfinite(entry["value"]):
            raise CourseError(f"{page}: {key} is {entry['value']}, which cannot be stored")
        new[key] = {
            "value": float(f"{entry['value']:.8g}"),
            "tolerance": entry["tolerance"],
            "format": entry["format"],
            "origin": f"notebooks/{page}.md",
        }

    def shown(entry: dict[str, Any] | None) -> str:
        return "{value:.8g} ± {tolerance:g} as {format}".format(**entry) if entry else "nothing"

    if new:
        rows = (f"  {json.dumps(key)}: {json.dumps(entry)}" for key, entry in new.items())
        write_whole(path, "{\n" + ",\n".join(rows) + "\n}\n")
    else:
        path.unlink(missing_ok=True)
    for key in old | new:
        if old.get(key) != new.get(key):
            yield f"{page}:{key}: {shown(old.get(key))} -> {shown(new.get(key))}"
