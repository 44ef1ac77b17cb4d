import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from e2e_lib.risk.sampled.triangular import pack, positions, solve


@pytest.mark.parametrize("side", ["left", "right"])
@given(size=st.integers(1, 8), count=st.integers(1, 5), seed=st.integers(0, 99))
def test_solve_divides_as_lapack_does(side, size, count, seed):
    rng = np.random.default_rng(seed)
    T, C = np.tril(rng.uniform(-1, 1, (2, count, size, size))) + 2 * np.eye(size)
    expected = np.linalg.inv(T) @ C if side == "left" else C @ np.linalg.inv(T)
    found = solve(pack(T), pack(C), positions(size, side))
    np.testing.assert_allclose(found, pack(expected), atol=1e-10)
