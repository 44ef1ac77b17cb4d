"""Tell one asset's fields from several assets' prices, and find the field to read."""

from itertools import permutations

import numpy as np
import pandas as pd

from e2e_lib._dates import periods_per_year

# Names settle what the numbers leave open, as in a file of a few rows. The best come first.
PRICE_NAMES = [r"adj(usted)?\W?.?(close)?\W*", r"close(/last)?\W*", "price|last|prc"]
FIELD_NAME = r"(adj.*)?(open|high|low|bid|ask|market.?cap)|" + "|".join(PRICE_NAMES)


def named(columns: pd.Index, patterns: list[str]) -> list[str]:
    """The columns that match the first pattern to match any, less a shared prefix like OAK."""
    shared = len(columns) > 1 and columns.str.extract(r"(^.*?[._])").nunique(dropna=False)[0] == 1
    plain = columns.str.replace(r"^.*?[._]", "", n=1, regex=True) if shared else columns
    matches = (columns[plain.str.fullmatch(p, case=False)].tolist() for p in patterns)
    return next(filter(None, matches), [])


def price_fields(table: pd.DataFrame) -> list[str]:
    """The candidates for the price, in a table by asset and date; none if they are assets."""
    numbers = table.iloc[:, :64].apply(pd.to_numeric, errors="coerce").sort_index()
    numbers = numbers.where(np.isfinite(numbers))
    moves = np.log(numbers.where(numbers > 0)).groupby(level=0).diff()
    # No price typically moves by 150% a year.
    yearly = moves.abs().median() * periods_per_year(numbers.index.unique(1).sort_values()) ** 0.5
    volume = (yearly > 1.5) & (numbers.median() > 1000) | numbers.columns.str.match("(?i).*volume")
    prices = numbers.loc[:, ((numbers <= 0).mean() < 0.1) & moves.any() & ~volume]
    names, closes = named(table.columns, PRICE_NAMES), _closes(prices)
    if {"PRC", "RET"} <= set(numbers) and any(abs(np.expm1(moves.PRC) - numbers.RET) > 0.3):
        return ["PRC", "RET"]  # CRSP's return knows of a split that its price does not
    if len(names) == 1 and names[0] in closes:
        return _adjusted(names, prices, moves)
    known = len(named(prices.columns.union(names), [FIELD_NAME]))
    if len(names) == 1 and (2 * known > len(prices.columns.union(names)) or (closes and known > 2)):
        return names
    if any(closes.values()):
        return _adjusted(list(closes), prices, moves)
    if closes and prices.shape[1] <= 5:
        return list(prices)
    if prices.shape[1] == 1:
        # Beside one asset's lone price there may be its volume and its own change.
        agrees = numbers.mul(moves[prices.columns[0]], axis=0).lt(0).mean() < 0.05
        others = sum(volume | agrees & (numbers < 0).any())
        if 0 < others == table.shape[1] - 1 or len(table.index.unique(0)) > 1:
            return list(prices)
    may_be_volume = (moves.abs().median() > 0.1) & (numbers.median() > 1e5)
    return list(table) if any(volume | may_be_volume) else []


def _closes(prices: pd.DataFrame) -> dict[str, bool]:
    """The columns between a high and a low that may be closes, and whether each surely is."""
    values, closes = np.log(prices.where(prices > 0).dropna(how="all").to_numpy()[-500:]), {}
    for high, low in permutations(range(values.shape[1]), 2):
        if abs(high - low) > 4 or np.mean(values[:, high] < values[:, low]) > 0.01:
            continue
        bars = values[values[:, high] > values[:, low]]
        for column in (inside := _inside(bars, bars[:, [high]], bars[:, [low]])):
            own, rivals = bars[:, [column]], np.c_[bars[:, inside], bars[:, [high, low]].mean(1)]
            # Today's open is nearer to yesterday's close than the reverse: a sign test.
            votes = np.sign(abs(own[1:] - rivals[:-1]) - abs(rivals[1:] - own[:-1]))
            lead = np.nansum(votes, axis=0) / len(votes) ** 0.5
            if lead.min() > -2.5:
                closes[prices.columns[column]] = lead.max() > 3 or len(bars) > 200
    return closes


def _inside(bars: np.ndarray, high: np.ndarray, low: np.ndarray) -> list[int]:
    """The columns that range from `low` to `high` afresh each day, as ordered assets do not."""
    # A day's range is about two of its moves.
    if len(bars) < 2 or not 1 / 8 < abs(np.diff(high, axis=0)).mean() / (high - low).mean() < 1.5:
        return []
    place, chance = (bars - low) / (high - low), min(0.3, len(bars) ** -0.5)
    within = (abs(place - 0.5) <= 0.5).mean(axis=0) >= 0.97
    roams = (abs(np.diff(place, axis=0)) > 0.2).mean(axis=0) > 0.5 - chance
    escapes = ((bars[1:] > high[:-1]) | (bars[1:] < low[:-1])).mean(axis=0) >= 0.3 - chance
    return np.flatnonzero(within & roams).tolist() if any(within & roams & escapes) else []


def _adjusted(closes: list[str], prices: pd.DataFrame, moves: pd.DataFrame) -> list[str]:
    """Prefer a column that moves as the close does, but for gaining dividends and not splitting."""
    own = moves[closes[0]]
    apart = moves[prices.columns].sub(own, axis=0)
    noise, distance = apart.abs().median(), np.log(prices.div(prices[closes[0]], axis=0)).abs()
    twins = prices.columns[(noise <= own.abs().mean() / 4) & (distance.min() < np.log(1000))]
    gain = apart.mask(apart.abs() > 0.2, moves.abs().rsub(own.abs(), axis=0)).sum()
    better = twins[(gain > 20 * noise + 0.001)[twins]]
    # An adjusted price meets the close somewhere; a P/E ratio or another share class does not.
    candidates = list(dict.fromkeys([*closes, *better]))
    if set(candidates) <= set(twins[distance.min()[twins] < 1e-6]):
        return [gain[candidates].idxmax()]
    return candidates
