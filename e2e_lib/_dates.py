"""The labels of a table's rows: reading them as dates, and counting them by the year."""

from typing import Any

import numpy as np
import pandas as pd

TRADING_DAYS = 252
# Periods in a year of seven-day weeks down to two-day ones, then of weeks up to years.
USUAL_COUNTS = np.array([365, 313, TRADING_DAYS, 208, 156, 104, 52, 26, 12, 4, 2, 1])


def periods_per_year(index: pd.Index) -> float:
    """Count sorted dates by the year, long closures aside; other labels are trading days."""
    if not isinstance(index, pd.DatetimeIndex) or len(index) < 2:
        return TRADING_DAYS
    gaps = np.diff(days(index))
    usual = np.median(gaps)
    if 0.9 <= usual < 5 and gaps.sum() < 28:  # too few to count: only a weekend can tell
        return 365 if (index.day_of_week >= 5).any() else TRADING_DAYS
    count = 365.25 / (usual if usual >= 5 else gaps[gaps <= 14].mean())
    nearest = USUAL_COUNTS[np.abs(np.log(USUAL_COUNTS / count)).argmin()]
    return int(nearest) if abs(nearest / count - 1) < 0.095 else float(count)


def steady_frequency(index: pd.Index) -> float:
    """`periods_per_year`, refusing dates that change their frequency part of the way."""
    if isinstance(index, pd.DatetimeIndex) and len(index) > 6:
        gaps = np.diff(days(index))
        usual = np.median(gaps)
        # A closure makes one odd gap. Six in a row are another frequency.
        odd = np.convolve((gaps > 4 * usual) | (gaps < usual / 4), np.ones(6), "valid") == 6
        if odd.any():
            first, last = np.flatnonzero(odd)[[0, -1]]
            raise ValueError(
                f"the dates change frequency: they are usually {usual:g} day(s) apart, but about "
                f"{gaps[first]:g} from {date_text(index[first])} to {date_text(index[last + 6])}. "
                "Keep one of the two parts."
            )
    return periods_per_year(index)


def dated_frequency(index: pd.Index) -> float | None:
    """`steady_frequency` of row labels in any order and form; None if they are not dates."""
    try:
        dates = row_labels(index, "returns")
    except ValueError:
        return None
    if not isinstance(dates, pd.DatetimeIndex):
        return None
    is_sorted = dates.is_monotonic_increasing and dates.is_unique
    return steady_frequency(dates if is_sorted else dates.unique().sort_values())


def days(index: pd.Index) -> np.ndarray:
    """Each row's time in days since the first; rows without dates are trading days."""
    if not isinstance(index, pd.DatetimeIndex):
        return np.arange(len(index)) * (365.25 / TRADING_DAYS)
    stamps = (index if index.tz is None else index.tz_localize(None)).to_numpy()
    return (stamps - stamps[0]) / np.timedelta64(1, "D")


def dates_down(data: Any) -> Any:
    """A DataArray as a pandas object, and a table with its dates across turned to run down."""
    data = data.to_pandas() if hasattr(data, "to_pandas") else data
    dated = [isinstance(x, pd.DatetimeIndex | pd.PeriodIndex) for x in getattr(data, "axes", ())]
    return data.T if dated == [False, True] else data


def row_labels(index: pd.Index, name: str) -> pd.Index:
    """Labels that sort in time: dates wherever they spell dates, and otherwise numbers."""
    if isinstance(index, pd.MultiIndex):
        raise ValueError(f"{name} must have one row a date and one column an asset: unstack it")
    if index.hasnans:
        raise ValueError(f"row {np.argmax(index.isna())} of {name} has no date")
    if isinstance(index, pd.PeriodIndex):
        return index.to_timestamp()
    if pd.api.types.is_integer_dtype(index) and len(index) and index.min() > 170_000:
        # Ken French's 202403 and 20240331, as pandas reads them, are dates and not row numbers.
        spelling = "%Y%m" if index.max() < 1_000_000 else "%Y%m%d"
        dates = pd.to_datetime(index.astype(str), format=spelling, errors="coerce")
        return index if dates.hasnans else dates
    if isinstance(index, pd.DatetimeIndex) or pd.api.types.is_numeric_dtype(index):
        return index
    # Dates left as text would sort alphabetically.
    try:
        return pd.DatetimeIndex(pd.to_datetime(index, format="ISO8601"))
    except (TypeError, ValueError):
        raise ValueError(
            f"the rows of {name} must be labelled by dates, such as '2020-03-31', or by numbers, "
            f"but begin with {index[0]!r}. read_returns reads other spellings from a file."
        ) from None


def align_dates(dates: Any, index: pd.Index) -> pd.Index:
    """Return one date or several in a form that can be compared with `index`.

    A date with no time zone, such as "2020-03-02", is read in the index's zone. An index
    that holds no dates is addressed by its own labels.
    """
    labels = list(dates) if pd.api.types.is_list_like(dates) else [dates]
    if not isinstance(index, pd.DatetimeIndex):
        if pd.api.types.is_numeric_dtype(index) and not all(map(pd.api.types.is_number, labels)):
            raise ValueError(f"the returns have no dates, so give row numbers, not {labels[0]!r}")
        return pd.Index(labels)
    return pd.DatetimeIndex([_in_zone(label, index.tz) for label in labels], tz=index.tz)


def date_text(label: Any) -> str:
    """Write a row label as a reader would look for it."""
    if isinstance(label, pd.Timestamp):
        return str(label.date()) if label == label.normalize() else str(label)
    return f"row {label}" if pd.api.types.is_number(label) else str(label)


def _in_zone(label: Any, zone: Any) -> pd.Timestamp:
    label = label.start_time if isinstance(label, pd.Period) else label
    try:
        stamp = pd.NaT if pd.api.types.is_number(label) else pd.Timestamp(label)
    except (TypeError, ValueError):
        stamp = pd.NaT
    if stamp is pd.NaT:
        raise ValueError(f"{label!r} is not a date; write dates like '2020-03-31'")
    return stamp.tz_convert(zone) if stamp.tz and zone else stamp.tz_localize(zone)
