"""One asset's fields, long tables, and tables of assets that resemble them. All are invented."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from e2e_lib import read_returns

PROPERTY = settings(
    max_examples=20,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


@pytest.fixture
def read(tmp_path):
    def read(table, kind="prices", **options):
        text = table if isinstance(table, str) else table.to_csv()
        (tmp_path / "Oak.csv").write_text(text, encoding="utf-8")
        return read_returns(tmp_path / "Oak.csv", kind, **options)

    return read


def share(rows=120, seed=0, split=2.0, frequency="B"):
    """A share's bars, from a walk within each day, with a dividend and a split."""
    rng = np.random.default_rng(seed)
    steps = rng.normal(0, 0.003, (rows, 25))
    steps[:, 0] *= 2.5
    path = 80 * np.exp(steps.cumsum().reshape(rows, 25))
    factor = np.where(np.arange(rows) < rows // 3, 1.015, 1) * np.where(
        np.arange(rows) < rows // 2, split, 1
    )
    raw = path * factor[:, None]
    fields = {"open": raw[:, 0], "high": raw.max(1), "low": raw.min(1), "close": raw[:, -1]}
    fields |= {"adjusted": path[:, -1], "mean": raw.mean(1)}
    table = pd.DataFrame(fields, pd.date_range("2015-01-05", periods=rows, freq=frequency))
    table = table.round(2).rename_axis("date")
    return table.assign(
        volume=rng.lognormal(13, 0.4, rows).astype(int),
        change=100 * table["adjusted"].pct_change(),
        previous=table["close"].shift(),
        cap=table["adjusted"] * 1e7 * np.where(np.arange(rows) < 9, 1, 1.05),
    )


def assert_returns(got, prices):
    np.testing.assert_allclose(got.squeeze(axis=1), prices.pct_change()[1:], atol=1e-12)


def read_or_answer(read, table, column):
    """Read with no option, or with `column` if the reader asks for it."""
    try:
        return read(table)
    except ValueError as error:
        assert "column=" in str(error)
        return read(table, column=column)


LAYOUTS = {
    "日期 开盘 收盘 最高 最低 成交量": "open close high low volume",
    "日付 始値 高値 安値 終値 出来高 調整後終値": "open high low close volume adjusted",
    "날짜 종가 시가 고가 저가 거래량 변동": "close open high low volume change",
    "Дата Цена Откр. Макс. Мин. Объём": "close open high low volume",
    "Datum Vortag Erster Hoch Tief Schluss Mittel Wert": "previous open high low close mean cap",
    "Datum Kurs Umsatz": "adjusted volume",
    "Datum Schlusskurs Bereinigt": "close adjusted",
    "Fecha Ajustado Cierre": "adjusted close",
    "t c h l o v a": "close high low open volume adjusted",
    "Date Open Close": "open close",
    "Date Close Adj_Close Volume": "close adjusted volume",
    "date open high low close skorygowany": "open high low close adjusted",
}


@pytest.mark.parametrize("header", LAYOUTS)
@pytest.mark.parametrize(("rows", "split"), [(100, 2.0), (400, 0.1)])
def test_fields_in_any_language_give_the_adjusted_close(read, header, rows, split):
    (date, *names), fields = header.split(), LAYOUTS[header].split()
    table = share(rows, rows, split)
    got = read(table[fields].set_axis(names, axis=1).rename_axis(date))
    assert got.columns.tolist() == ["Oak"]
    assert_returns(got, table["adjusted" if "adjusted" in fields else "close"])


@PROPERTY
@given(seed=st.integers(0, 999), rows=st.integers(5, 90), order=st.permutations(range(5)))
def test_unnamed_fields_give_the_close_or_a_question(read, seed, rows, order):
    table = share(rows, seed, split=1)[["open", "high", "low", "close", "volume"]]
    unnamed = table.set_axis(list("vwxyz"), axis=1).iloc[:, order]
    assert_returns(read_or_answer(read, unnamed, column="y"), table["close"])


@pytest.mark.parametrize("fields", ["close high low", "open close", "close change", "close cap"])
@pytest.mark.parametrize("rows", [30, 100, 400])
def test_a_few_unnamed_fields_are_never_several_assets(read, fields, rows):
    table = share(rows, rows)
    unnamed = table[fields.split()].rename(columns=lambda name: name[::-1])
    assert_returns(read_or_answer(read, unnamed, column="esolc"), table["close"])


def test_a_price_adjusted_to_a_later_date_is_asked_about(read):
    table = pd.DataFrame({"Kurs": share()["close"], "Bereinigt": 0.9 * share()["adjusted"]})
    with pytest.raises(ValueError, match=r"\['Kurs', 'Bereinigt'\].*column="):
        read(table)


def test_the_open_is_not_read_for_want_of_a_close(read):
    table = share(300)[["open", "high", "low", "volume"]].set_axis(list("wxyz"), axis=1)
    with pytest.raises(ValueError, match="column="):
        read(table)


def test_a_ratio_that_follows_the_price_is_not_taken_for_its_adjustment(read):
    table = share(split=1)[["open", "high", "low", "close"]].set_axis(list("wxyz"), axis=1)
    table["PE"] = table["z"] / np.where(np.arange(120) < 50, 5, 4.5)
    with pytest.raises(ValueError, match=r"\['z', 'PE'\].*column="):
        read(table)


def test_two_shares_fields_side_by_side_are_asked_about(read):
    both = {"OAK": share(), "ELM": share(seed=1)}
    table = pd.concat([t.iloc[:, :5].add_prefix(f"{name}.") for name, t in both.items()], axis=1)
    with pytest.raises(ValueError, match="column="):
        read(table)
    got = read(table, column=["OAK.adjusted", "ELM.adjusted"])
    assert_returns(got[["ELM.adjusted"]], both["ELM"]["adjusted"])


def assets(kind, rows, seed):
    rng = np.random.default_rng(seed)
    common, own = rng.normal(0, 0.01, (rows, 1)).cumsum(0), rng.normal(0, 1, (rows, 6))
    logs = {
        "similar prices": common + 0.01 * own.cumsum(0),
        "share classes": common + 0.0005 * own + 0.002 * np.arange(6),
        "trackers": common + 0.0005 * own,
        "yield curve": common + 0.002 * own.cumsum(0) + 0.05 * np.arange(6),
        "noisy yields": 0.1 * common + 0.01 * own + 0.045 * np.arange(6),
    }[kind]
    dates = pd.bdate_range("2015-01-05", periods=rows)
    return pd.DataFrame(50 * np.exp(logs), dates, ["OPEN", "LOW", "HIGH", "A", "B", "C"]).round(3)


@pytest.mark.parametrize("kind", ["similar prices", "yield curve", "noisy yields"])
@pytest.mark.parametrize("rows", [25, 60, 500])
def test_several_assets_are_never_one_assets_fields(read, kind, rows):
    prices = assets(kind, rows, seed=rows)
    np.testing.assert_allclose(read(prices), prices.pct_change()[1:], atol=1e-12)


@pytest.mark.parametrize("kind", ["share classes", "trackers"])
@pytest.mark.parametrize("rows", [25, 60, 500])
def test_assets_that_move_as_one_are_asked_about_unless_most_do_not(read, kind, rows):
    prices = assets(kind, rows, seed=rows)
    with pytest.raises(ValueError, match=r"'OPEN fund'.*'C fund'.*column="):
        read(prices.add_suffix(" fund"))
    np.testing.assert_allclose(read(prices, column=list(prices)), prices.pct_change()[1:])
    mixed = prices[["A", "B"]].join(assets("similar prices", rows, 1).add_prefix("x"))
    np.testing.assert_allclose(read(mixed), mixed.pct_change()[1:], atol=1e-12)


def test_tickers_may_be_called_like_crsps_fields(read):
    prices = assets("similar prices", 60, 0).set_axis(["RET", "PRC", "LAST", "A", "B", "C"], axis=1)
    np.testing.assert_allclose(read(prices), prices.pct_change()[1:], atol=1e-12)


@pytest.mark.parametrize("ids", [("OAK", "ELM"), (10107, 14593), ("600519.SH", "000001.SZ")])
@pytest.mark.parametrize("fields", ["adjusted", "open high low close volume adjusted"])
@pytest.mark.parametrize("by_date", [False, True])
def test_a_long_table_gives_a_column_for_each_asset(read, ids, fields, by_date):
    shares = dict(zip(ids, (share(), share(90, seed=1)), strict=True))
    long = pd.concat(shares, names=["代码"])[fields.split()].rename(columns=lambda x: x[::-1])
    long = long.assign(kraj="PL", sektor=[1 + (i == ids[0]) for i, _ in long.index])
    got = read(long.sort_index(level=1) if by_date else long)
    for name, table in shares.items():
        assert_returns(got[[str(name)]].dropna(), table["adjusted"])


CRSP = """PERMNO,date,TICKER,PRC,RET,RETX
11111,20240131,OAK,10,C,C
11111,20240229,OAK,-11,0.1,0.1
11111,20240328,OAKS,12.1,0.12,0.1
22222,20240131,ELM,50,0.02,0.02
22222,20240229,ELM,0,-99,-99
22222,20240328,ELM,45,-0.1,-0.1
"""


def test_crsp_is_read_by_permanent_number_with_its_codes(read):
    got = read(CRSP, "returns")
    assert got.columns.tolist() == ["11111", "22222"]
    np.testing.assert_allclose(got, [[np.nan, 0.02], [0.1, np.nan], [0.12, -0.1]])
    np.testing.assert_allclose(read(CRSP), [[0.1, np.nan], [0.1, -0.1]])
    assert read(CRSP, "returns", column="RETX").iloc[-1, 0] == 0.1


def test_a_price_is_not_read_past_a_split_that_its_own_return_denies(read):
    table = share().assign(RET=lambda t: t["change"] / 100).rename(columns={"close": "PRC"})
    with pytest.raises(ValueError, match=r"'PRC', 'RET'.*column="):
        read(table[["PRC", "RET"]])
    assert_returns(read(table[["PRC", "RET"]], "returns"), table["adjusted"])


def test_a_ticker_typed_another_way_is_the_same_asset(read):
    text = CRSP.replace("11111", "OAK").replace("22222", "ELM").replace("OAK,202401", "oak.,202401")
    text = "\n".join(",".join(np.delete(line.split(","), 2)) for line in text.splitlines())
    assert read(text)["OAK"].tolist() == pytest.approx([0.1, 0.1])


def test_one_assets_fields_may_be_stacked(read):
    table = share().iloc[:, :5]
    assert_returns(
        read(table.stack().rename_axis(["date", "field"]).rename("x")), table["adjusted"]
    )


def test_fields_with_different_prefixes_are_different_assets(read):
    table = pd.DataFrame({"OAK.Adjusted": share()["close"], "ELM.Close": share(seed=1)["close"]})
    assert read(table).columns.tolist() == table.columns.tolist()


def test_times_of_day_are_not_assets(read):
    rows = [f"2024-01-0{d},{h}0000,{100 + d + h / 10}" for d in (2, 3, 4) for h in (10, 11)]
    with pytest.raises(ValueError, match="two different rows"):
        read("\n".join(["Data,Hora,Price", *rows]))


@pytest.mark.parametrize(
    "text",
    [
        "PERMNO,date,PRC\n12345,20240313,100\n12345,20240314,102\n12345,20240315,96.9",
        "day,price,market_cap,total_volume\n20240313,100,1e6,50\n20240314,102,1.02e6,90\n"
        "20240315,96.9,9.7e5,40",
        "Index,X.Open,X.High,X.Low,X.Close,X.Adjusted\n20240313,9,9,9,9,100\n"
        "20240314,8,9,7,8,102\n20240315,8,8,7,7,96.9",
        "Price,Adj Close,Close,Close\nTicker,GONE,GONE,Oak\nDate,,,\n20240313,,,100\n"
        "20240314,,,102\n20240315,,,96.9",
        "Date,Oak,CYP\n2024年3月13日,100,N/A\n2024年3月14日,102,N/A\n2024年3月15日,96.9,N/A",
    ],
)
def test_three_rows_are_enough_where_the_names_help(read, text):
    assert read(text).round(9).to_dict("list") == {"Oak": [0.02, -0.05]}


def test_column_picks_assets_and_names_what_there_is(read):
    prices = assets("similar prices", 30, 0)
    assert read(prices, column="B").columns.tolist() == ["B"]
    assert read(prices, column=["C", "A"]).columns.tolist() == ["C", "A"]
    with pytest.raises(ValueError, match=r"'Z'.*'OPEN'"):
        read(prices, column="Z")


@PROPERTY
@given(closed=st.lists(st.tuples(st.integers(0, 2), st.integers(1, 58), st.integers(1, 30))))
def test_under_any_closures_returns_compound_to_the_ratio_of_prices(tmp_path, closed):
    prices = assets("similar prices", 60, 0)[["A", "B", "C"]]
    for asset, start, length in closed:
        prices.iloc[start : min(start + length, 59), asset] = np.nan
    prices.to_csv(tmp_path / "wide.csv")
    prices.stack().dropna().rename_axis(["date", "ticker"]).to_csv(tmp_path / "long.csv")
    for file in ("wide.csv", "long.csv"):
        got = read_returns(tmp_path / file, "prices")
        np.testing.assert_allclose((1 + got).prod(), prices.iloc[-1] / prices.iloc[0])
        assert got.count().tolist() == (prices.count() - 1).tolist()


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_crsp_follows_a_permno_through_a_new_ticker_and_does_not_hide_a_delisting(read, case):
    rows = [f"7,2020{m:02}28,{'OLD' if m < 4 else 'NEW'},11,-20.5,0.0{m}," for m in range(1, 7)]
    text = "\n".join([case("PERMNO,date,TICKER,SHRCD,PRC,RET,DLRET"), *rows]) + "-0.5"
    with pytest.raises(ValueError, match=case(r"'RET', 'DLRET'")):
        read(text, "returns")
    found = read(text, "returns", column=case("RET"))
    assert found["Oak"].tolist() == pytest.approx([0.01, 0.02, 0.03, 0.04, 0.05, 0.06])
    assert read(text, "returns", column=case("DLRET"))["Oak"].tolist() == [-0.5]


@pytest.mark.parametrize("end", [1, 100])
def test_two_funds_on_one_index_are_two_assets(read, end):
    funds = assets("trackers", 300, seed=0)[["A", "B"]].set_axis(["SPY", "IVV"], axis=1)
    funds = funds * [1, 1.3] if end == 1 else end * funds / funds.iloc[-1]
    funds["IVV"] *= np.exp(np.linspace(-0.01, 0, 300))
    np.testing.assert_allclose(read(funds), funds.pct_change()[1:], atol=1e-12)
    with pytest.raises(ValueError, match="column="):
        read(funds.set_axis(["Fund one", "Fund two"], axis=1))


def test_the_second_of_two_closes_is_not_dropped(read):
    fields = ["open", "high", "low", "close"]
    both = share(seed=1)[fields].join(share(seed=2)[fields], rsuffix=".1")
    with pytest.raises(ValueError, match=r"'close', 'close.1'"):
        read(both)


def test_a_long_table_may_repeat_rows_and_have_a_constant_code(read):
    prices = assets("similar prices", 40, seed=0)[["A", "B"]].rename_axis("date")
    long = prices.melt(var_name="firm", ignore_index=False).assign(code="US")
    np.testing.assert_allclose(read(pd.concat([long, long[:8]])), prices.pct_change()[1:])
