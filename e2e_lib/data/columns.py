"""Decide whose number each cell of a table is, and what the columns are called."""

import re

import pandas as pd

from e2e_lib.data.cells import MISSING
from e2e_lib.data.fields import PRICE_NAMES, named, price_fields

UNIT = r"|-|%|[$€£]|USD|EUR|GBP|\(.*\)|\[.*\]"
TICKER = r"(?i)tic|ticker|symbol|permno|isin|asset|stock|name|id|code"


def by_asset(above: pd.DataFrame, values: pd.DataFrame, dates: pd.Index, stem: str) -> pd.DataFrame:
    """Index the cells by asset and date. A table that names no asset so is `stem`'s alone."""
    header, upper = _headers(above, values, stem)
    values = values[header.index].set_axis(dates)
    if header.duplicated().any() and not header.groupby(upper).value_counts().gt(1).any():
        groups = header.groupby(upper, sort=False)
        assets = {name: values[own.index].set_axis(own, axis=1) for name, own in groups}
        return pd.concat(assets).fillna("")
    if header.duplicated().any():
        raise ValueError(f"the header has {header[header.duplicated()].iloc[0]!r} twice")
    values = values.set_axis(header, axis=1)
    labels = [name for name, cells in values.items() if _is_label(cells)]
    owner = upper.iloc[0] if upper.nunique() == 1 else stem
    if key := _asset_column(values):
        return values.set_index([key, dates]).drop(columns=labels, errors="ignore")
    return pd.concat({owner: values.drop(columns=labels)})


def one_column_an_asset(numbers: pd.DataFrame, prices: bool, wanted: list[str]) -> pd.DataFrame:
    """Keep the wanted columns, or else the field with the price or return; index them by date."""
    numbers, assets = numbers.dropna(axis=1, how="all"), numbers.index.unique(0)
    if not set(wanted) <= set(numbers):
        raise ValueError(f"column={wanted} is not among the columns {list(numbers)[:40]}")
    fields = price_fields(numbers) if prices else named(numbers.columns, ["ret"])
    if len(assets) == 1 and (len(wanted) > 1 or not fields):
        return numbers.filter(wanted or numbers.columns).droplevel(0)
    fields = wanted or fields or named(numbers.columns, ["returns?", ".*"])
    if len(fields) != 1:
        raise ValueError(
            f"cannot tell which of the columns {fields[:12]} to read. Pass column= with its "
            "name, or with a list of names if they are assets."
        )
    # Rows that repeat a date are numbered, so that they survive to be compared.
    cells = numbers[fields].set_index(numbers.groupby(level=[0, 1]).cumcount(), append=True)
    return cells[fields[0]].unstack(0).droplevel(1)[assets.tolist()].rename_axis(columns=None)


def _headers(above: pd.DataFrame, values: pd.DataFrame, stem: str) -> tuple[pd.Series, pd.Series]:
    """The columns' names, and their owners if a second header row gives them, as yfinance's do."""
    if len(above) > 1 and above.iloc[-1].str.fullmatch(UNIT).all() and above.iloc[-2].all():
        above = above.iloc[:-1]
    header = above.iloc[-1]
    unnamed = values.loc[:, (header == "") & (header != "").cummax()]
    if (extra := (unnamed != "").any(axis=1)).any():
        raise ValueError(
            f"line {extra.idxmax()} has more fields than the header has names. If the numbers "
            "have decimal commas, quote them or separate the columns by semicolons."
        )
    header = header[header != ""]
    # A spreadsheet merges the equal cells of the upper row; a title leaves the first uncovered.
    upper = above.mask(above == "").ffill(axis=1).shift().iloc[-1][header.index]
    if upper.isna().any():
        return header, pd.Series(stem, header.index)
    on_top = named(pd.Index(upper), PRICE_NAMES) and not named(pd.Index(header), PRICE_NAMES)
    return (upper, header) if on_top else (header, upper)


def _asset_column(values: pd.DataFrame) -> str | None:
    """The column that says whose row each is, if the table is long."""
    repeats = values.index.duplicated().mean() > 0.25
    counts = {}
    for name, cells in values.iloc[:, :64].items():
        if re.fullmatch(TICKER, name) or (repeats and not re.search("(?i)time", name)):
            is_key = cells.str.fullmatch(r"\d+|[^%]*[^\W\d].*").all()
            if is_key and 1 < cells.nunique() <= len(cells) / 2:
                counts[name] = (cells.reset_index().duplicated().sum(), cells.nunique())
    key = min(counts, key=counts.__getitem__, default=None)
    return key if key and counts[key][0] <= len(values) / 4 else None


def _is_label(cells: pd.Series) -> bool:
    """Is the column empty, words alone, one identifier throughout, or a count of the rows?"""
    if not any(re.search(r"[\d#]", cell) for cell in cells if cell.lower() not in MISSING):
        return True
    if len(cells) < 3 or not re.fullmatch(r"[01]|\d{4,}|.*[A-Z].*", cells.iloc[0]):
        return False
    counting = cells.tolist() in ([str(k + n) for n in range(len(cells))] for k in (0, 1))
    return counting or (cells.nunique() == 1 and not re.fullmatch("0|10*|#.*", cells.iloc[0]))
