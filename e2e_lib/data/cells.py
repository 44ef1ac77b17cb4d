"""Dates and numbers in the spellings that people and spreadsheets use."""

import re

import numpy as np
import pandas as pd

MISSING = {"", "-", "--", "–", "—", ".", "null", "none", "nan", "na", "n/a", "#n/a", "#n/a n/a"}
ORNAMENTS = str.maketrans({"−": "-", "–": "-"} | dict.fromkeys("$€£¥₹'’ \u00a0\u202f\u2009"))
NUMBER = re.compile(r"[+-]?(\d*|[1-9]\d{0,2}(,\d\d)*(,\d{3})+)(\.\d*)?(?<=\d)([eE][+-]?\d+)?")
SWAP_MARKS = str.maketrans(".,", ",.")

# Applied in order, these leave a date's parts with single spaces between them.
DATE_REWRITES = {
    r"[t ]\d\d?:\d\d.*|(?<=\d)(z|\+\d\d:\d\d)$": "",
    r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b": "",
    r"([a-z]{3})[a-z]*": r" \1 ",
    r"^(\d{4})(\d\d)(\d\d)?(\.0)?$": r"\1 \2 \3",
    r"[\W_年月日년월일]+": " ",
}
FORMATS = ["%Y %m %d", "%Y %m", "%m %Y", "%Y %b %d", "%Y %b", "%b %Y", "%b %y", "%y %m %d"]
FORMATS += ["%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y"]
FORMATS += ["%d %m %Y", "%d %m %y", "%m %d %Y", "%m %d %y"]


def date_readings(cells: pd.Series, formats: list[str] = FORMATS) -> pd.DataFrame:
    """Read the cells in each format, NaT where it fails, without time of day or time zone."""
    codes, distinct = pd.factorize(cells)
    text = pd.Series(distinct).str.lower()
    for pattern, replacement in DATE_REWRITES.items():
        text = text.str.replace(re.compile(pattern), replacement, regex=True).str.strip()
    readings = {}
    for spelling in formats:
        dates = pd.to_datetime(text, format=spelling, errors="coerce")
        latest = pd.Timestamp.now().year + 1 if "%y" in spelling else 2200
        if spelling.endswith("%y"):  # prices come from the past: 31/01/65 is in 1965
            dates = dates.mask(dates.dt.year > latest, dates - pd.DateOffset(years=100))
        readings[spelling] = dates.where(dates.dt.year.between(1700, latest)).dt.as_unit("us")
    return pd.DataFrame(readings, text.index).take(codes).set_axis(cells.index)


def choose_dates(cells: pd.Series, readings: pd.DataFrame, dayfirst: bool | None) -> pd.Index:
    """Take the one reading that fits a whole column of dates, indexed by line number."""
    ruled_out = () if dayfirst is None else ("%y", "%m %d" if dayfirst else "%d %m")
    readings = readings.reindex(columns=[f for f in FORMATS if not f.startswith(ruled_out)])
    fitting = [dates for _, dates in readings.items() if dates.notna().all()]
    if not fitting:
        line = readings[readings.count().idxmax()].isna().idxmax()
        raise ValueError(f"line {line}: the date {cells[line]!r} is in another order or spelling")
    in_order = [d for d in fitting if d.is_monotonic_increasing or d.is_monotonic_decreasing]
    first, *others = in_order or fitting
    for other in others:
        if (differs := first != other).any():
            line = differs.idxmax()
            raise ValueError(
                f"line {line}: day and month are ambiguous, since {cells[line]!r} may be "
                f"{first[line]:%d %B %Y} or {other[line]:%d %B %Y}. "
                "Pass dayfirst=True or dayfirst=False."
            )
    dates = pd.DatetimeIndex(first, name="Date")
    # Saved in UTC, an eastern midnight falls the day before: on Sundays, or on months' last days.
    eve = cells.str.contains(r"[T ](?:1[13-9]|2\d):[03]0(?::00[.0]*)? ?(?:Z|UTC|\+00:?0*)$")
    later = dates + eve.to_numpy("timedelta64[D]")
    fewer_weekends = sum(later.day_of_week > 4) < 0.6 * sum(dates.day_of_week > 4)
    return later if fewer_weekends or (later.day == 1).all() else dates


def parse_number(cell: str, decimal: str, per_cent: float = 0.01) -> float | str:
    """Give the cell's number, NaN if it is marked missing, or else the cell unchanged."""
    text = cell if decimal == "." else cell.translate(SWAP_MARKS)
    try:
        return float(text)
    except ValueError:
        if cell.lower() in MISSING:
            return np.nan
    text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", text.translate(ORNAMENTS))
    text, scale = (text[:-1], per_cent) if text.endswith("%") else (text, 1)
    return scale * float(text.replace(",", "")) if NUMBER.fullmatch(text) else cell


def decimal_mark(cells: pd.DataFrame, usual: str | None) -> str:
    """Find the decimal mark under which most cells are numbers, or ask for it."""
    flat = cells.to_numpy().ravel("F")
    sample = [cell for cell in flat[:: len(flat) // 5000 + 1] if cell.lower() not in MISSING]
    point, comma = ([parse_number(cell, mark) for cell in sample] for mark in ".,")
    failures = [sum(isinstance(value, str) for value in values) for values in (point, comma)]
    if failures[0] != failures[1]:
        return ".,"[int(np.argmin(failures))]
    doubtful = [cell for cell, a, b in zip(sample, point, comma, strict=True) if a != b]
    for mark in ".,":
        # Three digits after the mark in every cell is a fixed number of decimals.
        if all(mark in cell for cell in (doubtful if mark == usual or not doubtful else sample)):
            return mark
    raise ValueError(
        f"{doubtful[0]!r} is ambiguous: its mark may separate decimals or thousands. "
        "Pass decimal='.' or decimal=','."
    )
