"""What the page's Check button runs, in a browser that has only Python and NumPy."""

import contextlib
import io
import json
import linecache
import pickle
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from e2e_lib.course.grader.answers import Verdict
from e2e_lib.course.grader.feedback import crash

_FILE = "your answer"
_MOST_PRINTED = 10_000  # characters; a loop that prints must not fill the memory
_ONLY_NUMPY = "This page has only NumPy and Python's own modules. The notebook has the rest."


class _Printed(io.StringIO):
    def write(self, text: str) -> int:
        room = _MOST_PRINTED - self.tell()
        if room >= 0:
            super().write(text if len(text) <= room else text[:room] + "\n(The rest is left out.)")
        return len(text)


def function_from_source(source: str, name: str) -> Callable[..., Any]:
    """Rebuild a function that is the argument of a case. Bytecode would not survive the trip."""
    namespace: dict[str, Any] = {}
    exec(f"from __future__ import annotations\nimport numpy as np\n{source}", namespace)
    return namespace[name]


def run(parcel: bytes, code: str) -> str:
    """Run a reader's cell. Returns, as JSON, what it printed and the verdicts by key.

    `parcel` is what the build pickled: the page's set-up code and the cell's exercises.
    """
    setup, exercises = pickle.loads(parcel)
    verdicts: dict[str, Verdict] = {}

    def check(key: str, answer: Any) -> None:
        if key not in exercises:
            raise ValueError(f"no exercise {key!r} here; the keys are {list(exercises)}")
        verdicts[key] = exercises[key].judge(answer)

    namespace = {"__name__": "__main__", "grader": SimpleNamespace(check=check)}
    with contextlib.redirect_stdout(io.StringIO()):
        exec(setup, namespace)
    linecache.cache[_FILE] = len(code), None, code.splitlines(keepends=True), _FILE
    printed = _Printed()
    unreached = Verdict("not attempted", "Keep the line that begins grader.check.")
    try:
        with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
            exec(compile(code, _FILE, "exec"), namespace)
    except ModuleNotFoundError as error:
        unreached = Verdict("error", f"There is no {error.name} here. {_ONLY_NUMPY}")
    except (Exception, SystemExit) as error:
        unreached = crash(error)
    found = {key: verdicts.get(key, unreached)._asdict() for key in exercises}
    return json.dumps({"printed": printed.getvalue(), "verdicts": found})
