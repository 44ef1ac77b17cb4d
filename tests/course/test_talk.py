import numpy as np
import pytest

from e2e_lib import load_etfs
from e2e_lib.course.talk import talk_period


def test_the_bundled_funds_give_the_talk_s_sample():
    assert talk_period(load_etfs()).equals(load_etfs().loc["2014-01-03":"2016-07-01"])


def test_another_history_gives_its_latest_days_and_complete_assets():
    history = load_etfs().loc[:"2012"].copy()
    history.loc["2012-06", "EEM"] = np.nan
    assert talk_period(history).equals(history.tail(629).drop(columns="EEM"))


def test_a_holiday_drops_neither_its_asset_nor_the_others_moves():
    history = load_etfs().loc[:"2012"].copy()
    history.loc["2012-06-04", "EEM"] = np.nan
    both_days = (1 + history.loc["2012-06-04":"2012-06-05", "SPY"]).prod() - 1
    period = talk_period(history)
    assert period.shape == (629, 17)
    assert period.loc["2012-06-05", "SPY"] == pytest.approx(both_days)


def test_a_short_history_is_refused():
    with pytest.raises(ValueError, match="needs 629 days"):
        talk_period(load_etfs().head(300))
