"""The stretch of market history on which the notebooks repeat the talk's experiment."""

import pandas as pd

from e2e_lib._market import shared_dates

FIRST_DAY, LAST_DAY = "2014-01-03", "2016-07-01"
DAYS, ASSETS = 629, 17
CLOSURE = 10  # rows; a shorter one is a holiday


def talk_period(history: pd.DataFrame) -> pd.DataFrame:
    """The talk's 629 days, or the latest 629 of a history that does not cover them.

    Of the assets that trade throughout, holidays aside, the first 17 are kept on shared dates.
    """
    if len(history.loc[FIRST_DAY:LAST_DAY]) >= DAYS:
        history = history.loc[:LAST_DAY]
    trading = history.tail(DAYS).rolling(CLOSURE).count().min() > 0
    period = history.loc[:, trading].iloc[:, :ASSETS]
    period = shared_dates(period).tail(DAYS) if period.size else period
    if len(period) < DAYS or period.shape[1] < 3:
        raise ValueError(
            f"the talk's experiment needs {DAYS} days of at least 3 assets in common, "
            f"but the file has {len(period)} days of {period.shape[1]}"
        )
    return period
