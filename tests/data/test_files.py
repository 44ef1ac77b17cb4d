import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from e2e_lib import read_returns
from e2e_lib.data import sheet

PRICES = pd.DataFrame(
    {"Oak": [1000.0, 1012.5, 992.25], "Élan": [20.0, 19.5, 19.89]},
    pd.DatetimeIndex(["2024-01-30", "2024-01-31", "2024-02-01"], name="Date"),
)
EXPECTED = np.array([[0.0125, -0.025], [-0.02, 0.02]])
CLEAN = PRICES.to_csv(lineterminator="\n")


@pytest.fixture
def save(tmp_path):
    def save(text, name="Oak.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


def assert_expected(returns, names=("Oak", "Élan")):
    assert returns.columns.tolist() == list(names)
    assert returns.index.tolist() == PRICES.index[1:].tolist()
    np.testing.assert_allclose(returns, EXPECTED[:, : len(names)])


SPELLINGS = ["%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%m/%d/%y"]
SPELLINGS += ["%d-%b-%y", "%b %d, %Y", "%A %d %B %Y", "%Y-%m-%dT23:30:00-05:00", "%d/%m/%Y 0:00"]


@settings(max_examples=50, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    separator=st.sampled_from(",;\t|"),
    marks=st.sampled_from(
        [("", "."), ("", ","), (",", "."), (".", ","), ("\u00a0", ","), ("'", ".")]
    ),
    spelling=st.sampled_from(SPELLINGS),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    title=st.sampled_from(["", "\ufeff", "My funds\n\n", "# Saved 2024-02-02\n"]),
    order=st.sampled_from([1, -1]),
)
def test_every_way_of_saving_gives_the_same_returns(
    save, separator, marks, spelling, end, title, order
):
    table = PRICES.map(lambda x: f"{x:,.2f}".translate({44: marks[0], 46: marks[1]}))[::order]
    text = table.to_csv(sep=separator, date_format=spelling, lineterminator=end)
    assert_expected(read_returns(save(title + text), "prices"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN + "Total,3004.75,59.39\n",
        CLEAN + ",,\nSource: invented\n",
        CLEAN + "2024-01-31,1012.5,19.5\n",
        CLEAN.replace("2024-01-31", "Date,Oak,Élan\n2024-01-31"),
        CLEAN.replace("2024-01-31", "Checked to here\n2024-01-31"),
        CLEAN.replace("Élan\n", "Élan\n,USD,EUR\n"),
        CLEAN.replace("\n", ",\n"),
        PRICES.assign(Remarks="checked").to_csv(),
        PRICES.reset_index().to_csv(),
        PRICES.reset_index().rename_axis("No.").to_csv(),
        "".join(f",{line}\n" for line in PRICES.reset_index().to_csv().splitlines()),
        ",,Price\n" + CLEAN,
        PRICES.reset_index()[["Oak", "Date", "Élan"]]
        .to_csv(index=False)
        .replace("n\n", "n\n,,EUR\n"),
        PRICES.reset_index()[["Oak", "Élan", "Date"]].to_csv(index=False),
        "Price,Close,Close,Volume,Volume\nTicker,Oak,Élan,Oak,Élan\nDate,,,,\n"
        + PRICES.assign(a=7, b=0).to_csv(header=False),
        "Ticker,Oak,Oak,Élan,Élan\nPrice,Open,Close,Open,Close\n"
        + PRICES.assign(a=7, b=8)[["a", "Oak", "b", "Élan"]].to_csv(header=False),
    ],
)
def test_layouts(save, text):
    assert_expected(read_returns(save(text), "prices"))


DOWNLOADS = {
    "Yahoo": """Date,Open,High,Low,Close,Adj Close,Volume
2024-01-29,null,null,null,null,null,null
2024-01-30,5,6,4,5,1000,0
2024-01-31,5,6,4,5,1012.5,70
2024-02-01,5,6,4,5,992.25,80""",
    "yfinance history": """Date,Open,Close,Dividends
2024-01-30 00:00:00+09:00,5,1000,0.0
2024-01-31 00:00:00+09:00,5,1012.5,0.0
2024-02-01 00:00:00+10:00,5,992.25,0.0""",
    "Nasdaq": """Date, Close/Last, Volume, Open
02/01/2024, $992.25, 80, $5
01/31/2024, $1012.5, 70, $5
01/30/2024, $1000, N/A, $5""",
    "Investing.com": '''\ufeff"Date","Price","Open","Vol.","Change %"
"02/01/2024","992.25","5.00","1.2M","-2.00%"
"01/31/2024","1,012.50","5.00","","1.25%"
"01/30/2024","1,000.00","5.00","3K","0.10%"''',
}


@pytest.mark.parametrize("source", DOWNLOADS)
def test_a_download_gives_its_close_under_the_name_of_its_file(save, source):
    assert_expected(read_returns(save(DOWNLOADS[source]), "prices"), ["Oak"])


def test_french_files_give_their_first_table(save):
    table = ",Farm ,Soda\n199011,   2.50, -99.99\n199012,  -1.25,   3.00\n"
    text = f"Made from the 202412 data, in per cent.\n\n  Value weights\n{table}\n  Equal weights\n"
    text += table.replace("2.50", "9.00") + "\n Annual\n,Farm ,Soda\n  1990, 1, 2\nCopyright 2024"
    returns = read_returns(save(text), "percent")
    assert returns.columns.tolist() == ["Farm", "Soda"]
    assert returns.index.strftime("%Y-%m").tolist() == ["1990-11", "1990-12"]
    np.testing.assert_allclose(returns, [[0.025, np.nan], [-0.0125, 0.03]])


def test_a_workbook_is_read_from_its_first_sheet_with_dates(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame(["Notes"]).to_excel(book, sheet_name="About")
        pd.concat({"Close": PRICES, "Open": PRICES + 1}, axis=1).to_excel(book, startrow=2)
    assert_expected(read_returns(tmp_path / "book.xlsx", "prices"))


def test_files_are_joined_by_date_and_a_holiday_is_missing_not_zero(save):
    elm = save("Date,Close\n2024-01-30,10\n2024-02-01,11", "Elm.csv")
    returns = read_returns([save(DOWNLOADS["Nasdaq"]), elm], "prices")
    assert_expected(returns[["Oak"]], ["Oak"])
    np.testing.assert_allclose(returns["Elm"], [np.nan, 0.1])


def test_files_that_do_not_belong_together_are_named(save):
    with pytest.raises(ValueError, match=r"'Oak' twice"):
        read_returns([save(DOWNLOADS["Yahoo"]), save(CLEAN, "all.csv")], "prices")
    monthly = save("Date,Close\n2024-01,10\n2024-02,11", "Elm.csv")
    with pytest.raises(ValueError, match=r"Elm has 12"):
        read_returns([save(CLEAN), monthly], "prices")


@pytest.mark.parametrize("kind", ["returns", "percent"])
def test_a_per_cent_sign_settles_the_units(save, kind):
    text = "Date,Oak,Élan\n2024-01-31,1.25%,(2.5%)\n2024-02-01,−2%,+2 %"
    assert_expected(read_returns(save(text), kind))


def test_each_ambiguity_names_the_option_that_settles_it(save):
    file = save("Date,Oak\n01/02/2024,10\n01/03/2024,11")
    with pytest.raises(ValueError, match=r"'01/02/2024'.*dayfirst"):
        read_returns(file, "prices")
    assert read_returns(file, "prices", dayfirst=True).index[0] == pd.Timestamp("2024-03-01")
    assert read_returns(file, "prices", dayfirst=False).index[0] == pd.Timestamp("2024-01-03")

    file = save("Date;Oak\n2024-01-30;990\n2024-01-31;1.089")
    with pytest.raises(ValueError, match=r"'1\.089'.*decimal="):
        read_returns(file, "prices")
    assert read_returns(file, "prices", decimal=",").iloc[0, 0] == pytest.approx(0.1)

    file = save(CLEAN, encoding="cp1252")
    with pytest.raises(ValueError, match="encoding="):
        read_returns(file, "prices")
    assert_expected(read_returns(file, "prices", encoding="cp1252"))


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        (CLEAN.replace("19.5", "0"), "prices", "'Élan' on 2024-01-31 is 0"),
        (CLEAN.replace("19.5", "-19.5"), "prices", "'Élan' on 2024-01-31 is -19.5"),
        (CLEAN.replace("19.5", "19.05.2021"), "prices", "'Élan' on 2024-01-31 is '19.05.2021'"),
        (CLEAN.replace("19.5", "19.5%"), "prices", "'Élan' on 2024-01-31"),
        (CLEAN.replace("19.5", "19,5"), "prices", "line 3 has more fields"),
        (CLEAN.replace("01-30", "01-32"), "prices", "line 2"),
        (CLEAN.replace("01-31", "01-32"), "prices", "line 3: '2024-01-32'"),
        (CLEAN.replace("02-01", "02-30"), "prices", "line 4: '2024-02-30'"),
        (CLEAN + "2024-01-31,1012.5,19.6", "prices", "'Élan' on 2024-01-31"),
        (CLEAN.replace("Élan", "Oak"), "prices", "'Oak' twice"),
        (PRICES.to_csv(header=False), "prices", "header"),
        (PRICES.to_csv(index=False), "prices", "no column of dates"),
        (PRICES[:1].to_csv(), "prices", "two dates"),
        (PRICES.pct_change().to_csv(), "prices", "look like returns"),
        (CLEAN, "returns", "looks like prices"),
        (CLEAN, "percent", "looks like prices"),
        (CLEAN, "levels", "kind must be"),
        ("Date,A\n20240129,1.2\n20240130,-0.8\n20240131,-2.1", "returns", "like percentages"),
        ("Date,A\n13/01/2024,1\n01/14/2024,2", "prices", "another order"),
        (CLEAN.replace("2024-01-31", "31 Jan 2024"), "prices", "line 3: .*another.*spelling"),
        (CLEAN.replace("2024-02-01", "Date,Élan,Oak\n2024-02-01"), "prices", "line 4: 'Date'"),
        (
            CLEAN.replace("2024-01-30", "Today")
            .replace("20.0", "20.25")
            .replace("1000.0", "1000.25"),
            "prices",
            "line 2 should be a header",
        ),
        (CLEAN.replace("2024-02-01", "########"), "prices", "line 4: '########' is not a date"),
        ("", "prices", "empty"),
        ("Date,Oak\n2024-01-30,#N/A\n2024-01-31,#N/A", "prices", "holds no numbers"),
        (CLEAN.replace("19.5", "1950"), "prices", "'Élan' on 2024-01-31 is 97.5 times"),
        (CLEAN.replace("992.25", "9.9225"), "prices", "'Oak' on 2024-02-01 is 0.0098 times"),
        (PRICES.assign(Volume=[5, 9, 7]).to_csv(), "prices", "column="),
    ],
)
def test_faults_are_named(save, text, kind, message):
    with pytest.raises(ValueError, match=message):
        read_returns(save(text), kind)


def test_absent_mislabelled_and_oversized_files_are_refused(save, monkeypatch):
    with pytest.raises(ValueError, match=r"no file .*absent\.csv"):
        read_returns(save("").with_name("absent.csv"), "prices")
    with pytest.raises(ValueError, match="not an xlsx"):
        read_returns(save(CLEAN, "text.xlsx"), "prices")
    monkeypatch.setattr(sheet, "MAX_BYTES", 50)
    with pytest.raises(ValueError, match="the limit is 50"):
        read_returns(save(CLEAN), "prices")


@pytest.mark.parametrize("name", ["Price", "LAST", "Close", "Price (T. Rowe)"])
def test_an_asset_may_be_called_like_a_downloads_field(save, name):
    text = CLEAN.replace("Élan", name)
    assert_expected(read_returns(save(text), "prices"), ["Oak", name])


@pytest.mark.parametrize("label", ["Ticker", "Fund"])
def test_a_long_table_is_pivoted(save, label):
    long = PRICES.rename_axis(columns=label).stack().rename("Price")
    assert_expected(read_returns(save(long.to_csv()), "prices"))


def test_tickers_that_share_no_date_are_not_spliced_into_one_asset(save):
    text = "Date,Symbol,Close\n2024-01-29,A,10\n2024-01-30,A,11\n2024-01-31,B,12\n2024-02-01,B,15"
    np.testing.assert_allclose(read_returns(save(text), "prices"), [[0.1, np.nan], [np.nan, 0.25]])
    assert read_returns(save(text.replace(",B,", ",A,")), "prices").shape == (3, 1)


def test_a_workbooks_other_sheets_are_never_passed_over(tmp_path):
    file = tmp_path / "book.xlsx"
    with pd.ExcelWriter(file) as book:
        for name in PRICES:
            PRICES[name].rename("Kurs").to_excel(book, sheet_name=name)
    for sheet_name in (None, "Ash"):
        with pytest.raises(ValueError, match=r"sheet=.*'Oak', 'Élan'"):
            read_returns(file, "prices", sheet=sheet_name)
    np.testing.assert_allclose(read_returns(file, "prices", sheet="Élan"), EXPECTED[:, 1:])


def test_a_stray_cell_far_out_in_a_workbook_is_located(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx", engine="openpyxl") as book:
        PRICES.to_excel(book)
        book.sheets["Sheet1"]["XFD20000"] = "note"
    with pytest.raises(ValueError, match="line 20000, column 16384"):
        read_returns(tmp_path / "book.xlsx", "prices")


@pytest.mark.parametrize("frequency", ["B", "MS"])
@pytest.mark.parametrize(
    ("zone", "hour"),
    [("Europe/London", 0), ("Europe/Berlin", 0), ("Asia/Kolkata", 0), ("America/New_York", 16)],
)
def test_dates_saved_in_utc_are_the_markets_own(save, frequency, zone, hour):
    dates = pd.date_range("2024-01-01", periods=150, freq=frequency)
    stamps = (dates + pd.Timedelta(hours=hour)).tz_localize(zone).tz_convert("UTC")
    prices = pd.DataFrame({"Oak": 100 + np.sin(np.arange(150))}, stamps)
    assert read_returns(save(prices.to_csv()), "prices").index.tolist() == dates[1:].tolist()


def test_months_are_matched_however_they_are_dated(save):
    oak = save("Date,Close\n2024-02-29,100\n2024-03-31,110\n2024-04-30,99\n2024-05-31,99")
    elm = "Date,Close\n2024-02-01,50\n2024-03-01,55\n2024-04-01,66\n2024-05-01,60\n2024-05-14,33"
    returns = read_returns([oak, save(elm, "Elm.csv")], "prices")
    np.testing.assert_allclose(returns, [[0.1, 0.1], [-0.1, 0.2], [0, -0.5]])


def test_a_spreadsheets_unicode_text_reads_once_its_encoding_is_named(save):
    file = save(PRICES.to_csv(sep="\t"), encoding="utf-16")
    with pytest.raises(ValueError, match="utf-16"):
        read_returns(file, "prices")
    assert_expected(read_returns(file, "prices", encoding="utf-16"))


@pytest.mark.parametrize(("frequency", "size"), [("B", 0.02), ("MS", 0.08)])
def test_decimals_are_not_read_as_percentages(save, frequency, size):
    dates = pd.date_range("2010-01-01", periods=60, freq=frequency)
    returns = pd.DataFrame({"Oak": np.random.default_rng(0).normal(0, size, 60)}, dates)
    with pytest.raises(ValueError, match="looks like decimal returns"):
        read_returns(save(returns.to_csv()), "percent")
    np.testing.assert_allclose(read_returns(save((100 * returns).to_csv()), "percent"), returns)


def test_a_note_before_overlapping_dates_does_not_end_the_table(save):
    text = PRICES[:2].to_csv() + "Downloaded again\n" + PRICES[1:].to_csv(header=False)
    pd.testing.assert_frame_equal(
        read_returns(save(text), "prices"), read_returns(save(CLEAN), "prices")
    )


def test_columns_of_remarks_may_share_a_heading(save):
    remarks = pd.DataFrame("USD", PRICES.index, ["Currency"] * 2)
    got = read_returns(save(pd.concat([PRICES, remarks], axis=1).to_csv()), "prices")
    assert got.columns.tolist() == PRICES.columns.tolist()
