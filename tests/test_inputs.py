import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr

from e2e_lib._inputs import as_floats, finite_array, unit_diagonal

DATES = pd.date_range("2020-01-01", periods=2)
GAPPY = pd.DataFrame({"Oak": [1, 2], "Elm": [3, np.nan]}, DATES)


@pytest.mark.parametrize(
    "value",
    [
        [1, 2],
        {"a": 1, "b": 2},
        pd.Series([1, 2], dtype="Int64"),
        xr.DataArray([1, 2]),
        torch.tensor([1, 2], dtype=torch.bfloat16, requires_grad=True),
    ],
)
def test_every_container_gives_the_same_floats(value):
    array = as_floats("x", value)
    assert array.dtype == np.float64 and array.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("value", "axes", "place"),
    [
        (np.nan, (), "x"),
        (GAPPY.to_numpy(), (), "x[1, 1]"),
        (torch.tensor(GAPPY.to_numpy()), (None, GAPPY.columns), "x[1, 'Elm']"),
        (GAPPY.to_numpy()[..., None], GAPPY.axes, "x[2020-01-02, 'Elm', 0]"),
        (GAPPY, (), "x[2020-01-02, 'Elm']"),
        (xr.DataArray(GAPPY), (), "x[2020-01-02, 'Elm']"),
        ({"Oak": 1, "Elm": np.nan}, (), "x['Elm']"),
    ],
)
def test_a_gap_is_named_by_label_or_else_by_position(value, axes, place):
    with pytest.raises(ValueError) as error:
        finite_array("x", value, axes=axes)
    assert str(error.value).startswith(f"{place} is nan")


def test_a_matrix_is_split_into_correlations_and_scales():
    data = np.random.default_rng(0).normal(size=(3, 20)) * [[1e-9], [1], [1e9]]
    correlation, scale = unit_diagonal("C", np.cov(data), noun="asset", advice="")
    assert correlation == pytest.approx(np.corrcoef(data))
    assert scale == pytest.approx(data.std(axis=1, ddof=1))


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.diag([1.0, 0, 1]), r"C is singular: it is zero for asset \['b'\]. Mend"),
        ([[1, 0, 2], [0, 1, 0], [2, 0, 4]], r"rank 2, and assets \['a', 'c'\] are collinear"),
        ([np.eye(3), [[1, 2, 0], [2, 1, 0], [0, 0, 1]]], r"C\[1\] is indefinite.*\['a', 'b'\]"),
    ],
)
def test_a_defective_matrix_names_those_involved(matrix, message):
    with pytest.raises(ValueError, match=message):
        unit_diagonal("C", np.array(matrix, float), list("abc"), noun="asset", advice="Mend it.")
