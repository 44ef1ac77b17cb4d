"""Dates and numbers in the spellings that people and spreadsheets use."""

import re

import numpy as np
import pandas as pd

MISSING = {"", "-", "--", "–", "—", ".", "null", "none", "nan", "na", "n/a", "#n/a", "#n/a n/a"}
ORNAMENTS = str.maketrans({"−": "-", "–": "-"} | dict.fromkeys("$€£¥₹'’ \u00a0\u202f\u2009"))
NUMBER = {
    mark: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group}]\d\d)*([{group}]\d{{3}})+)"
                     rf"([{mark}]\d*)?(?<=\d)(e[+-]?\d+)?", re.IGNORECASE)
    for mark, group in (".,", ",.")
}  # fmt: skip

# Applied in order, these leave a date's parts with single spaces between them.
DATE_REWRITES = {
    r"[t ]\d\d?:\d\d.*|(?<=\d)(z|\+\d\d:\d\d)$": "",
    r"\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b": "",
    r"([a-z]{3})[a-z]*": r" \1 ",
    r"^(\d{4})(\d\d)(\d\d)?(\.0)?$": r"\1 \2 \3",
    r"[\W_年月日년월일]+": " ",
}
CLEAR_FORMATS = ["%Y %m %d", "%Y %m", "%m %Y", "%Y %b %d", "%Y %b", "%b %Y", "%b %y"]
CLEAR_FORMATS += ["%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y"]
ORDERS = {True: ["%d %m %Y", "%d %m %y"], False: ["%m %d %Y", "%m %d %y"], None: ["%y %m %d"]}


def date_readings(cells: pd.Series) -> dict[bool | None, pd.Series]:
    """Read the cells day first (True), month first (False) and year first; NaT where it fails.

    The time of day and the time zone are dropped, leaving the calendar date as written.
    """
    codes, distinct = pd.factorize(cells)
    text = pd.Series(distinct).str.lower()
    for pattern, replacement in DATE_REWRITES.items():
        text = text.str.replace(re.compile(pattern), replacement, regex=True).str.strip()

    def fill(dates: pd.Series, formats: list[str]) -> pd.Series:
        for spelling in formats:
            found = pd.to_datetime(text[dates.isna()], format=spelling, errors="coerce")
            if "%y" in spelling:
                # Prices come from the past: 31/01/65 is in 1965, and 31 is not its year.
                earlier = found - pd.DateOffset(years=100) if spelling[-1] == "y" else pd.NaT
                found = found.mask(found > pd.Timestamp.now() + pd.DateOffset(years=1), earlier)
            dates = dates.fillna(found[found.dt.year.between(1700, 2200)])
        return dates

    clear = fill(pd.Series(pd.NaT, text.index, dtype="datetime64[us]"), CLEAR_FORMATS)
    return {key: fill(clear, ORDERS[key]).take(codes).set_axis(cells.index) for key in ORDERS}


def is_date(cells: pd.Series) -> pd.Series:
    """Mark the cells that are a date in some reading."""
    return pd.concat(date_readings(cells).values(), axis=1).notna().any(axis=1)


def parse_dates(cells: pd.Series, dayfirst: bool | None) -> pd.DatetimeIndex:
    """Read a column of dates, indexed by line number, in the one order that fits them all."""
    by_order = date_readings(cells)
    readings = list(by_order.values()) if dayfirst is None else [by_order[bool(dayfirst)]]
    fitting = [dates for dates in readings if dates.notna().all()]
    if not fitting:
        line = max(readings, key=pd.Series.count).isna().idxmax()
        raise ValueError(
            f"line {line}: the date {cells[line]!r} has day and month in another order"
        )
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
    later = dates + pd.to_timedelta(eve.to_numpy(int), unit="D")
    if (later.day == 1).all() or sum(later.day_of_week > 4) < 0.6 * sum(dates.day_of_week > 4):
        return later.rename("Date")
    return dates


def parse_number(cell: str, decimal: str, per_cent: float = 0.01) -> float | str:
    """Give the cell's number, NaN if it is marked missing, or else the cell unchanged."""
    if decimal == ".":
        try:
            return float(cell)
        except ValueError:
            pass
    if cell.lower() in MISSING:
        return np.nan
    text = re.sub(r"^\((.*)\)$|^(.*)-$", r"-\1\2", cell.translate(ORNAMENTS))
    text, scale = (text[:-1], per_cent) if text.endswith("%") else (text, 1)
    if not NUMBER[decimal].fullmatch(text):
        return cell
    return scale * float(text.replace("," if decimal == "." else ".", "").replace(",", "."))


def decimal_mark(cells: pd.DataFrame, usual: str | None) -> str:
    """Find the decimal mark under which most cells are numbers, or ask for it."""
    flat = cells.to_numpy().ravel("F")
    flat = flat[flat != ""]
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
