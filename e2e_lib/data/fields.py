"""Tell one asset's fields from several assets' prices, and find the field to read."""

import numpy as np
import pandas as pd

from e2e_lib._dates import periods_per_year

# Names settle what the numbers leave open, as in a file of a few rows. The best come first.
PRICE_NAMES = [r"adj(usted)?\W?.?(close)?[\W\d]*", r"close(/last)?[\W\d]*", "price|last|prc"]
FIELD_NAME = "|".join(["open|high|low|market.?cap", *PRICE_NAMES])
TICKER = r"[A-Z]{1,5}([.-][A-Z]+)?"  # two that move alike are share classes, or index funds
CLEAR_LEAD = 13  # days won less days lost, which chance seldom gives


def named(columns: pd.Index, patterns: list[str]) -> list[str]:
    """The columns that match the first pattern to match any, less a shared prefix like OAK."""
    shared = len(columns) > 1 and columns.str.extract(r"(^.*?[._])").nunique(dropna=False)[0] == 1
    plain = columns.str.replace(r"^.*?[._]", "", n=1, regex=True) if shared else columns
    matches = (columns[plain.str.fullmatch(p, case=False)].tolist() for p in patterns)
    return next(filter(None, matches), [])


def price_fields(table: pd.DataFrame) -> list[str]:
    """The candidates for the price, in a table by asset and date; none if they are assets."""
    numbers = table.apply(pd.to_numeric, errors="coerce").sort_index()
    logs = np.log(numbers.where(np.isfinite(numbers) & (numbers > 0)))
    moves = logs.groupby(level=0).diff()
    move, level = moves.abs().median(), numbers.median()
    # No price typically moves by 150% a year. A month's volume may move less, but is huge.
    yearly = move * periods_per_year(numbers.index.unique(1).sort_values()) ** 0.5
    volume = (yearly > 1.5) & (level > 1000) | numbers.columns.str.match("(?i).*volume")
    prices = numbers.columns[((numbers <= 0).mean() < 0.1) & moves.any() & ~volume][:32]
    near, twin, is_close = _compare(logs[prices].dropna(how="all").to_numpy()[-500:])
    names, is_long = named(table.columns, PRICE_NAMES), len(table.index.unique(0)) > 1
    are_tickers = not names and prices.str.fullmatch(TICKER).all()
    related = (near if are_tickers else near | twin).sum(axis=1) > 1
    is_named = prices.isin(named(table.columns, [FIELD_NAME]) if names else [])
    if not (is_long or any(is_close) or sum(related | is_named) > len(prices) / 2):
        return list(prices) if any(volume | (move > 0.1) & (level > 1e5)) else []

    for name in named(table.columns, ["ret"]) if named(table.columns, ["prc"]) else []:
        if any(abs(np.expm1(moves[names[0]]) - numbers[name]) > 0.3):
            return [*names, name]  # CRSP's return knows of a split that its price does not
    closes = names or list(prices[is_close]) or list(prices)
    twins = prices[twin[prices.isin(closes[:1])].any(axis=0) & (~is_named | prices.isin(closes))]
    if named(table.columns, PRICE_NAMES[:1]) or not closes or not set(closes) <= set(twins):
        return closes
    return _adjusted(logs[twins], moves[twins].dropna())


def _compare(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mark the pairs of log prices that stay together, those that move alike, and the closes."""
    gap = logs[:, :, None] - logs[:, None, :]
    step, move = abs(np.diff(gap, axis=0)), abs(np.diff(logs, axis=0))[:, :, None]
    # The gap between two prices of one day is new each day. Between two assets, it builds up.
    size, change = np.nansum(abs(gap[1:]), axis=0), np.nansum(step.clip(max=0.2), axis=0)
    above = ((gap < 0).sum(axis=0) <= len(gap) / 50) & (size < 1.75 * change)
    near = above | above.T | (size < change)
    twin = (np.nansum(np.sign(move / 10 - step), axis=0) > 0) & ~near
    # A close lies between a high and a low, and tomorrow's prices start from it.
    inside = above.any(axis=0) & above.any(axis=1)
    overnight = abs(logs[1:, None, :] - logs[:-1, :, None])
    lead = near * np.nansum(np.sign(overnight.swapaxes(1, 2) - overnight), axis=0)
    unbeaten = inside & (lead[:, inside] > -CLEAR_LEAD).all(axis=1)
    closes = unbeaten & any(lead[unbeaten].sum(axis=1) > CLEAR_LEAD)
    # A twin a thousand times as large is the market value, and no candidate for the price.
    is_value = size > np.log(1000) * len(gap)
    return near | twin & is_value, twin & ~is_value, closes


def _adjusted(twins: pd.DataFrame, moves: pd.DataFrame) -> list[str]:
    """Of log prices that move alike, the one that gains dividends and does not jump at splits."""
    # An adjusted price ends at the close; a P/E ratio or another share class does not.
    if twins.dropna().tail(2).nunique(axis=1).max() != 1:
        return list(twins)
    split = moves.max(axis=1) - moves.min(axis=1) > 0.2
    return [(moves[~split].sum() - moves[split].abs().sum()).idxmax()]
