"""The table of verdicts: a row for each notebook, and a column for each exercise."""

import contextlib
import csv
import io
import json
import re
from typing import Any

from e2e_lib.course.grader import Grader

type Row = dict[str, Any]


def one_line(text: str) -> str:
    """`text` without what a terminal would obey, such as line breaks and escape codes."""
    return "".join(letter if letter.isprintable() else " " for letter in text).strip()


def row(file: str, log: str, problem: str) -> Row:
    """One notebook's row. An exercise that was checked twice has its last verdict."""
    statuses: dict[str, str] = {}
    settings: dict[str, None] = {}
    for line in log.splitlines():
        with contextlib.suppress(ValueError, LookupError, TypeError, ImportError):  # cut short
            entry = json.loads(line)
            page = entry["page"]
            unchecked = {f"{page}: {key}": "not checked" for key in Grader(page).exercises}
            statuses = unchecked | statuses | {f"{page}: {entry['key']}": entry["status"]}
            settings |= dict.fromkeys(f"{name}={x}" for name, x in entry["settings"].items())
    return {
        "file": file,
        "solved": list(statuses.values()).count("correct"),
        "out of": len(statuses),
        "settings": ", ".join(settings),
        "problem": problem or ("" if statuses else "No check ran."),
        **statuses,
    }


def _as_text(value: Any) -> str:
    """A spreadsheet runs a cell that begins like a formula, and in places splits at `;` too."""
    return re.sub(r"(^|;)(?=[\s\"]*[-=+@])", r"\1'", one_line(str(value)))


def as_csv(rows: list[Row]) -> bytes:
    columns = list(dict.fromkeys(column for each in rows for column in each))
    text = io.StringIO()
    lines = [columns, *([each.get(column, "") for column in columns] for each in rows)]
    csv.writer(text).writerows(map(_as_text, line) for line in lines)
    return text.getvalue().encode("utf-8-sig")  # Excel needs the mark to read UTF-8
