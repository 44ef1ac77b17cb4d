"""Decide whose number each cell of a table is, and what the columns are called."""

import re

import pandas as pd

from e2e_lib._market import clean_table
from e2e_lib.data.fields import PRICE_NAMES, named, price_fields

ASSET_NAME = "tic|ticker|symbol|isin|asset|stock|name|id|code"


def by_asset(above: pd.DataFrame, values: pd.DataFrame, stem: str) -> pd.DataFrame:
    """Index the cells by asset and date. A table that names no asset so is `stem`'s alone."""
    owner, header = _headers(above, values, stem)
    table = values[header.index].droplevel(0).set_axis([owner, header], axis=1)
    table = table.loc[:, ~(table.columns.duplicated() & table.apply(_is_label).to_numpy())]
    if table.columns.has_duplicates:
        clean_table(table.droplevel(0, axis=1), "the table")  # refuses, naming the two columns
    table = pd.concat({name: table[name] for name in owner.unique()}).fillna("")
    if key := _asset_column(table):
        # A ticker typed in another way is the same asset; capitals sort first.
        plain = table[key].str.normalize("NFKC").str.upper().str.rstrip(".")
        table.index = [table.pop(key).groupby(plain).transform("min"), table.index.droplevel(0)]
    return table[[name for name, cells in table.items() if not _is_label(cells)] or list(table)]


def one_column_an_asset(numbers: pd.DataFrame, prices: bool, wanted: list[str]) -> pd.DataFrame:
    """Keep the wanted columns, or else the field with the price or return; index them by date."""
    if not set(wanted) <= set(numbers):
        raise ValueError(f"column={wanted} is not among the columns {list(numbers)[:40]}")
    assets = numbers.index.unique(0)
    # CRSP's price is negative where it is the middle of bid and ask, and zero where there is none.
    for name in named(numbers.columns, ["prc"]) if prices else []:
        numbers[name] = pd.to_numeric(numbers[name]).abs().mask(numbers[name] == 0)
    fields = price_fields(numbers) if prices and numbers.size else []
    is_crsp = not prices and len(named(numbers.columns, ["prc|retx?|dlret"])) > 1
    if len(assets) == 1 and (len(wanted) > 1 or not (fields or is_crsp)):
        return numbers.filter(wanted or numbers.columns).droplevel(0)
    fields = wanted or fields or named(numbers.columns, ["(dl)?ret(urns?)?", ".*"])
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
    """The columns' owners, if a second header row gives them as yfinance's do, and their names."""
    header = above.iloc[-1]
    if (extra := (values.loc[:, header == ""] != "").any(axis=1)).any():
        raise ValueError(
            f"line {extra.idxmax()[0]} has more fields than the header has names. If the numbers "
            "have decimal commas, quote them or separate the columns by semicolons."
        )
    header = header[header != ""]
    # A spreadsheet merges the equal cells of the upper row; a title leaves the first uncovered.
    upper = above.mask(above == "").ffill(axis=1).shift().iloc[-1][header.index]
    if upper.isna().any() or (header.is_unique and upper.nunique() > 1):
        return pd.Series(stem, header.index), header
    on_top = named(pd.Index(upper), PRICE_NAMES) and not named(pd.Index(header), PRICE_NAMES)
    return (header, upper) if on_top else (upper, header)


def _asset_column(table: pd.DataFrame) -> str | None:
    """The column of fewest words or codes that tells each date's rows apart, if there is one."""
    repeats = table.index.duplicated().mean() > 0.25
    # CRSP's permanent number comes first, because tickers change and are used again.
    names = named(table.columns, ["permno", ".*" if repeats else ASSET_NAME])[:64]
    for name, count in table[names].nunique().sort_values(kind="stable").items():
        cells = table[name]
        is_key = 1 < count <= len(cells) / 2 and cells.str.fullmatch(r"\d+|[^%]*[^\W\d].*").all()
        is_time = "time" in name.lower() or cells.str.fullmatch(r"\d{3,4}00|\d+:.*").all()
        if is_key and not is_time and cells.reset_index().duplicated().mean() < 0.25:
            return name
    return None


def _is_label(cells: pd.Series) -> bool:
    """Is the column empty, words alone, or one code throughout? A spreadsheet's error is none."""
    is_code = len(cells) > 2 and re.fullmatch(r"(?!10*$|#)(\d{4,}|.*[A-Z].*)", cells.iloc[0])
    has_value = any(re.search(r"\d|#(?!N/A|n/a)", cell) for cell in cells)
    return not has_value or bool(is_code and cells.nunique() == 1)
