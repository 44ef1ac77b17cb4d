import pytest

from e2e_lib import StoredNumbers, printed
from e2e_lib.course import stored


def test_interactive_checks_report_and_carry_on(capsys):
    numbers = StoredNumbers("forecast_loss")
    numbers.check("chapter:ls_all.net", 0.1949)
    numbers.claim("all is well", True)
    assert capsys.readouterr().out == ""
    numbers.check("chapter:ls_all.net", 0.1951)
    numbers.check("chapter:ls_all.net", float("nan"))
    numbers.claim("the methods tie", False)
    off, nan, claim = capsys.readouterr().out.splitlines()
    assert off.startswith("Differs from the text. It quotes 0.19 (") and "ls_all" not in off
    assert off.endswith("and this run gives 0.20.")
    assert nan.endswith("this run gives nan.")
    assert claim.endswith("does not bear out its claim “the methods tie”.")


def test_a_percentage_is_reported_as_one():
    figure = stored.StoredFigure(0.123, 0.0005, "12.3%", origin="")
    assert figure.contrast(0.1) == "It quotes 12.3%, and this run gives 10.0%."


def test_a_printed_tolerance_cannot_be_widened(tmp_path, monkeypatch):
    (tmp_path / "paper.toml").write_text('[x]\nvalue = "0.60"\ntolerance = 0.05\norigin = "p. 1"')
    monkeypatch.setattr(stored, "NUMBERS", tmp_path)
    with pytest.raises(ValueError, match=r"paper:x must be 0\.005"):
        printed("paper:x")


def test_an_unknown_printed_figure_is_named():
    with pytest.raises(ValueError, match="chapter:nothing"):
        printed("chapter:nothing")
