"""Find the table among a file's cells: its header, its dates and its end."""

import pandas as pd

from e2e_lib.data.cells import choose_dates, date_readings

UNIT = r"|-|%|[$€£]|USD|EUR|GBP|\(.*\)|\[.*\]"


def find_table(cells: pd.DataFrame, dayfirst: bool | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give the rows above the first table, and its cells, indexed by line number and date."""
    if cells.empty:
        raise ValueError("the file is empty")
    near_top = date_readings(cells.iloc[:100, :50].stack()).dropna(axis=1, how="all")
    dates = cells[near_top.notna().any(axis=1).groupby(level=1).sum().idxmax()]
    values, readings = cells.drop(columns=dates.name), date_readings(dates, list(near_top))
    dated, filled = readings.notna().any(axis=1), (values != "").any(axis=1)
    if not (dated & filled).any():
        raise ValueError(
            "found no column of dates with values beside it. Give each date a row, write it "
            "like 2020-03-31 (not as a serial number like 43921), and separate the columns by "
            "commas, semicolons or tabs."
        )
    first, last = (dated & filled).idxmax(), dated[::-1].idxmax()
    numeric = values[~dated].stack().str.fullmatch(r"\W*\d[\W\deE]*").groupby(level=0).any()
    above = values[filled & (values.index < first)]
    if len(above) > 1 and above.iloc[-1].str.fullmatch(UNIT).all() and above.iloc[-2].all():
        above = above.iloc[:-1]
    header, has_digit = max(above.index, default=first), dates.str.contains(r"\d")
    has_prices = values.loc[header].str.fullmatch(r"-?\d+[.,]\d\d+").all()
    if above.empty or has_prices or (numeric[header] and has_digit[header]):
        raise ValueError(
            f"line {header} should be a header naming the assets, or start with a date like "
            "2020-03-31. Dates must run down the rows."
        )

    # The first row with no date ends the table, unless it repeats the header or is a passing note.
    goes_on = (dated & ~dates.duplicated())[::-1].cummax()[::-1]
    end = cells[~dated & (filled | ~goes_on)].drop_duplicates().loc[first:].first_valid_index()
    is_total = (dates.index > last) & dates.str.contains(r"[^\W\d]") & ~has_digit
    if end and (goes_on[end] or (numeric[end] and not is_total[end])):
        raise ValueError(f"line {end}: {dates[end]!r} is not a date, or is in another spelling")
    values = values[dated].loc[first:end]
    # A column before the dates holds row numbers if it has no name, or counts up.
    ones = (values.loc[:, : dates.name].apply(pd.to_numeric, errors="coerce").diff() == 1).sum()
    counters = ones.index[(above.loc[header, ones.index] == "") | (ones >= max(2, len(values) - 1))]
    days = choose_dates(dates[values.index], readings.loc[values.index], dayfirst)
    return above.drop(columns=counters), values.drop(columns=counters).set_index(days, append=True)
