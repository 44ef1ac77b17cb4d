"""Decide whose number each cell of a table is, and what the columns are called."""

import re

import pandas as pd

from e2e_lib._market import clean_table
from e2e_lib.data.cells import MISSING
from e2e_lib.data.fields import PRICE_NAMES, named, price_fields

UNIT = r"|-|%|[$€£]|USD|EUR|GBP|\(.*\)|\[.*\]"
TICKER = r"(?i)tic|ticker|symbol|permno|isin|asset|stock|name|id|code"


def by_asset(above: pd.DataFrame, values: pd.DataFrame, dates: pd.Index, stem: str) -> pd.DataFrame:
    """Index the cells by asset and date. A table that names no asset so is `stem`'s alone."""
    header, upper = _headers(above, values, stem)
    values = values[header.index].set_axis(dates)
    if header.duplicated().any() and not pd.MultiIndex.from_arrays([header, upper]).has_duplicates:
        groups = header.groupby(upper, sort=False)
        assets = {name: values[own.index].set_axis(own, axis=1) for name, own in groups}
        return pd.concat(assets).fillna("")
    values = values.set_axis(header, axis=1)
    kept = values.loc[:, [not _is_label(cells) for _, cells in values.items()]]
    if kept.columns.has_duplicates:
        clean_table(kept, "the table")  # refuses, naming the two columns
    if key := _asset_column(values):
        return kept.drop(columns=key, errors="ignore").set_index([_tickers(values[key]), dates])
    return pd.concat({upper.iloc[0] if upper.nunique() == 1 else stem: kept})


def one_column_an_asset(numbers: pd.DataFrame, prices: bool, wanted: list[str]) -> pd.DataFrame:
    """Keep the wanted columns, or else the field with the price or return; index them by date."""
    numbers, assets = numbers.dropna(axis=1, how="all"), numbers.index.unique(0)
    if not set(wanted) <= set(numbers):
        raise ValueError(f"column={wanted} is not among the columns {list(numbers)[:40]}")
    is_crsp = "RET" in numbers and ("PRC" in numbers or "RETX" in numbers)
    fields = price_fields(numbers) if prices else ["RET"] if is_crsp else []
    if len(assets) == 1 and (len(wanted) > 1 or not fields):
        return numbers.filter(wanted or numbers.columns).droplevel(0)
    fields = wanted or fields or named(numbers.columns, ["ret(urns?)?", ".*"])
    if len(fields) != 1:
        raise ValueError(
            f"cannot tell which of the columns {fields[:12]} to read. Pass column= with its "
            "name, or with a list of names if they are assets."
        )
    # Rows that repeat a date are numbered, so that they survive to be compared.
    cells = numbers[fields].set_index(numbers.groupby(level=[0, 1]).cumcount(), append=True)
    wide = cells[fields[0]].unstack(0).droplevel(1)[assets.tolist()].rename_axis(columns=None)
    # The rows of a long table may have been one asset's fields.
    again = len(assets) > 1 and numbers.shape[1] == 1 and not wanted
    return one_column_an_asset(pd.concat({fields[0]: wide}), prices, []) if again else wide


def _headers(above: pd.DataFrame, values: pd.DataFrame, stem: str) -> tuple[pd.Series, pd.Series]:
    """The columns' names, and their owners if a second header row gives them, as yfinance's do."""
    if len(above) > 1 and above.iloc[-1].str.fullmatch(UNIT).all() and above.iloc[-2].all():
        above = above.iloc[:-1]
    header = above.iloc[-1]
    before_dates = header.index[header.index == list(range(len(header)))]
    header = header.drop([k for k in before_dates if _numbers_rows(header[k], values[k])])
    unnamed = values[header.index[header == ""]]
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
    permanent = values.filter(regex="(?i)^permno$")  # tickers change, and are used again
    for name, cells in (values.iloc[:, :64] if permanent.empty else permanent).items():
        if re.fullmatch(TICKER, name) or (repeats and not re.search("(?i)time", name)):
            is_key = cells.str.fullmatch(r"\d+|[^%]*[^\W\d].*").all()
            is_time = cells.str.fullmatch(r"\d{3,4}00").all()
            if is_key and not is_time and 1 < cells.nunique() <= len(cells) / 2:
                counts[name] = (cells.reset_index().duplicated().sum(), cells.nunique())
    key = min(counts, key=counts.__getitem__, default=None)
    return key if key and counts[key][0] <= len(values) / 4 else None


def _tickers(cells: pd.Series) -> pd.Series:
    """Spell each ticker one way, unless two spellings share a date and so are two assets."""
    plain = cells.str.normalize("NFKC").str.upper().str.rstrip(".")
    usual = cells.groupby(plain.to_numpy()).transform(lambda own: own.mode()[0])
    return cells if usual.reset_index().duplicated().any() else usual


def _numbers_rows(name: str, cells: pd.Series) -> bool:
    steps = pd.to_numeric(cells, errors="coerce").diff().iloc[1:]
    return not name or (len(steps) > 1 and bool((steps == 1).all()))


def _is_label(cells: pd.Series) -> bool:
    """Is the column empty, words alone, or one identifier throughout?"""
    if not any(re.search(r"[\d#]", cell) for cell in cells if cell.lower() not in MISSING):
        return True
    is_code = re.fullmatch(r"(?!10*$|#)(\d{4,}|.*[A-Z].*)", cells.iloc[0])
    return bool(is_code) and len(cells) > 2 and cells.nunique() == 1
