import matplotlib.pyplot as plt
import pandas as pd
import pytest
from matplotlib.figure import Figure

from e2e_lib import slider
from e2e_lib.course.plots import plot_intervals


def test_a_sliders_text_stays_text():
    hostile = '"><script>alert(1)</script>'
    page = slider(lambda _: plt.figure(figsize=(1, 1)), [hostile], label=hostile, alt=hostile)
    assert "<script>" not in page.data and "&lt;script&gt;" in page.data


def test_too_many_frames_are_refused_before_any_is_drawn():
    with pytest.raises(ValueError, match="not 101"):
        slider(None, range(101), label="x", alt="x")


def test_intervals_run_down_the_axes_in_the_order_of_the_table():
    axes = Figure().subplots()
    plot_intervals(axes, pd.DataFrame([[1, 0, 3], [-1, -2, 0.5]], ["$a$", "b"]))
    drawn = [line.get_xydata().tolist() for line in axes.lines[1:]]
    assert drawn == [[[0, 0], [3, 0]], [[1, 0]], [[-2, 1], [0.5, 1]], [[-1, 1]]]
    assert axes.yaxis_inverted() and not axes.get_yticklabels()[0].get_parse_math()
