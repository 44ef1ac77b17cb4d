"""Stored numbers: the figures the sources print, and the ones the book computes.

A figure is named ``owner:key``. The owner is a source (``notebooks/numbers/*.toml``,
edited only by hand) or a notebook (``notebooks/numbers/*.json``, written by
``e2e refresh``).
"""

import json
import os
import re
import tomllib
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, SupportsFloat

from e2e_lib.course.location import NUMBERS

# Names the file in which a notebook run by the build logs its results.
RECORD_VARIABLE = "E2E_RECORD"


@dataclass(frozen=True)
class StoredFigure:
    """One stored number, with the form in which prose shows it."""

    value: float
    tolerance: float
    text: str
    origin: str
    what: str = ""
    beside: str = ""
    differs: str = ""

    def matches(self, found: float) -> bool:
        """Whether `found` is within the tolerance. NaN never is."""
        return abs(found - self.value) <= self.tolerance

    def difference(self, found: float) -> str:
        return f"expected {self.value:g} ± {self.tolerance:g}, found {found:.6g}"

    def contrast(self, found: float) -> str:
        """The difference as a sentence for the reader, who knows the figure by its digits."""
        digits, per_cent = len(self.text.rstrip("%").partition(".")[2]), self.text.endswith("%")
        quoted = f"{self.text} ({self.what})" if self.what else self.text
        return f"It quotes {quoted}, and this run gives {found:.{digits}{'f%'[per_cent]}}."


def printed_figures() -> dict[str, StoredFigure]:
    """Every figure that a source prints."""
    figures = {}
    for path in sorted(NUMBERS.glob("*.toml")):
        for key, entry in tomllib.loads(path.read_text("utf-8")).items():
            name, text = f"{path.stem}:{key}", entry.pop("value")
            half_digit = float(Decimal("0.5").scaleb(int(Decimal(text).as_tuple().exponent)))
            if entry["tolerance"] != half_digit:
                raise ValueError(f"the tolerance of {name} must be {half_digit}, half a digit")
            figures[name] = StoredFigure(value=float(text), text=text, **entry)
    return figures


def own_figures(page: str = "*") -> dict[str, StoredFigure]:
    """The book's own figures, for one notebook or for all."""
    figures = {}
    for path in sorted(NUMBERS.glob(f"{page}.json")):
        for key, entry in json.loads(path.read_text("utf-8")).items():
            text = format(entry["value"], entry.pop("format"))
            if not re.search("[1-9]", text):
                text = text.lstrip("+-")  # a rounded zero has no sign
            figures[f"{path.stem}:{key}"] = StoredFigure(text=text, **entry)
    return figures


def printed(name: str) -> float:
    """Look up a figure as the Quant Book or the talk prints it.

    Parameters
    ----------
    name : str
        ``"chapter:key"`` or ``"talk:key"``; the keys are in ``notebooks/numbers``.

    Examples
    --------
    >>> printed("chapter:ls_all.net")
    0.19
    """
    figures = printed_figures()
    if name not in figures:
        raise ValueError(f"no source prints a figure named {name!r}")
    return figures[name].value


def _half_last_digit(spec: str) -> float:
    form = re.fullmatch(r"\+?,?\.(\d+)([f%])", spec)
    if form is None:
        raise ValueError(f"the format must look like '.2f', '+.0f' or '.1%', not {spec!r}")
    return float(f"0.5e-{int(form[1]) + 2 * (form[2] == '%')}")


class StoredNumbers:
    """Hold a notebook's results against the numbers that its text quotes.

    In the book's build any difference is an error. Anywhere else it is reported and
    the notebook carries on, so that you can change parameters freely.

    Parameters
    ----------
    page : str
        The notebook's name.

    Examples
    --------
    >>> stored = StoredNumbers("forecast_loss")
    >>> stored.check("chapter:ls_all.net", 0.188)
    >>> stored.check("chapter:ls_all.net", 0.5)  # doctest: +ELLIPSIS
    Differs from the text. It quotes 0.19 (Least squares, ...), and this run gives 0.50.
    """

    def __init__(self, page: str) -> None:
        self.page = page
        self._record = os.environ.get(RECORD_VARIABLE)
        self._figures = {} if self._record else printed_figures() | own_figures(page)

    def check(
        self, key: str, value: SupportsFloat, spec: str = ".2f", *, tolerance: float | None = None
    ) -> None:
        """Compare `value` with the stored figure `key`.

        `spec` is the format in which prose shows one of the book's own figures, and
        `tolerance` defaults to half its last digit. Printed figures bring their own.
        """
        name, found = key if ":" in key else f"{self.page}:{key}", float(value)
        half_digit = _half_last_digit(spec)
        if self._record:
            tolerance = half_digit if tolerance is None else float(tolerance)
            self._log(name=name, value=found, format=spec, tolerance=tolerance)
        elif name not in self._figures:
            print(
                f"Not in the text. This run gives {found:{spec}}, a figure that it does not quote."
            )
        elif not self._figures[name].matches(found):
            print(f"Differs from the text. {self._figures[name].contrast(found)}")

    def claim(self, statement: str, holds: object) -> None:
        """Assert something the text says, as a whole clause such as "the two methods tie"."""
        if self._record:
            self._log(claim=statement, holds=bool(holds))
        elif not holds:
            print(f"Differs from the text. This run does not bear out its claim “{statement}”.")

    def _log(self, **entry: Any) -> None:
        with open(str(self._record), "a", encoding="utf-8") as log:
            log.write(json.dumps(entry) + "\n")
