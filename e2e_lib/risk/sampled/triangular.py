"""Division by many small triangular matrices at once, and its gradient.

A stack of K lower-triangular matrices is *packed* into an array of shape (N(N + 1)/2, K): the N
diagonal entries first, then those below the diagonal, row by row. With the stack's axis last,
each step of the substitution works on all K matrices together, where LAPACK would be called K
times on matrices too small to repay the call.
"""

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.risk.sampled.nuts import kernel


def packed_order(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and the column of each packed entry."""
    rows, columns = np.tril_indices(size, -1)
    return np.r_[:size, rows], np.r_[:size, columns]


def pack(matrices: Floats) -> Floats:
    """From shape (K, N, N) to packed."""
    return np.ascontiguousarray(matrices[:, *packed_order(matrices.shape[-1])].T)


def positions(size: int, side: str = "left") -> np.ndarray:
    """Where entry (i, j) is packed: the table that tells `solve` on which side to divide.

    Mirroring matrices in their anti-diagonal keeps them lower-triangular and reverses their
    products, so dividing on the right is dividing on the left with a mirrored table.
    """
    table = np.zeros((size, size), dtype=np.int64)
    table[packed_order(size)] = np.arange(size * (size + 1) // 2)
    return table if side == "left" else np.ascontiguousarray(table[::-1, ::-1].T)


@kernel
def solve(T: Floats, C: Floats, at: np.ndarray) -> Floats:
    """Packed X with T X = C, or with X T = C, by forward substitution."""
    X = C.copy()
    for j in range(len(at)):
        for i in range(j, len(at)):
            ij, ii = at[i, j], at[i, i]
            for m in range(j, i):
                im, mj = at[i, m], at[m, j]
                for k in range(C.shape[1]):
                    X[ij, k] -= T[im, k] * X[mj, k]
            for k in range(C.shape[1]):
                X[ij, k] /= T[ii, k]
    return X


@kernel
def solve_backward(T: Floats, X: Floats, d_X: Floats, at: np.ndarray) -> Floats:
    """The gradient in T, from the substitution run in reverse. It overwrites `d_X`."""
    d_T = np.zeros(T.shape)
    for j in range(len(at)):
        for i in range(len(at) - 1, j - 1, -1):
            ij, ii = at[i, j], at[i, i]
            for k in range(T.shape[1]):
                d_X[ij, k] /= T[ii, k]
                d_T[ii, k] -= d_X[ij, k] * X[ij, k]
            for m in range(j, i):
                im, mj = at[i, m], at[m, j]
                for k in range(T.shape[1]):
                    d_T[im, k] -= d_X[ij, k] * X[mj, k]
                for k in range(T.shape[1]):
                    d_X[mj, k] -= d_X[ij, k] * T[im, k]
    return d_T
