"""What a normal likelihood would misread: one asset's jump, and days on which it did not trade."""

import numpy as np
import pandas as pd
from scipy import ndimage

from e2e_lib._inputs import Floats, unit_diagonal

_STALE_DAYS = 5  # this many zero returns in a row mean that the asset did not trade


def ordinary_moves(blocks: Floats) -> tuple[Floats, Floats]:
    """Split returns of shape (block, day, asset) into rows to fit and each block's jump variance.

    A jump is a return beyond five of its asset's standard deviations, and beyond three times the
    day's median move: a crash that most assets share is none. The deviations come from quantiles,
    of the block or of the whole sample, which a jump cannot move. In its place goes its regression
    on the other assets, since even a clipped jump would break a close hedge.

    Further rows credit each day without a trade with the asset's usual variance. Taken at face
    value, a block of zeros has unbounded likelihood as the variance goes to zero.
    """
    sizes, assets = np.abs(blocks), blocks.shape[2]
    usual = np.nanmedian(np.where(sizes > 0, sizes, np.nan), axis=(0, 1)) / 0.674
    scale = np.maximum(np.quantile(sizes, 0.9, 1, method="lower", keepdims=True) / 1.645, usual)
    shared = np.quantile(sizes / scale, 0.5, axis=2, method="lower", keepdims=True)
    jumped = sizes > scale * np.maximum(5, 3 * shared)
    moves, calm = np.where(jumped, 0, blocks), blocks[~jumped.any(axis=2)]
    precision = np.linalg.pinv((calm / usual).T @ (calm / usual), hermitian=True)
    for day in map(tuple, np.argwhere(jumped.any(axis=2))):
        rows = precision[gaps := jumped[day]]
        moves[day][gaps] = (
            -usual[gaps] * np.linalg.lstsq(rows[:, gaps], rows @ (moves[day] / usual))[0]
        )

    still = ndimage.binary_opening(blocks.reshape(-1, assets) == 0, np.ones((_STALE_DAYS, 1)))
    stale = still.reshape(blocks.shape) | ~blocks.any(axis=1, keepdims=True)
    unseen = np.sqrt(stale.sum(axis=1) * np.mean(moves**2, axis=(0, 1)))
    rows = np.concatenate([moves, unseen[:, None] * np.eye(assets)], axis=1)
    return rows, np.mean((blocks - moves) ** 2, axis=1)


def pooled_correlation(blocks: Floats, assets: pd.Index) -> Floats:
    """Return the correlations, about zero, of all the days together, unless they are singular."""
    days = blocks.reshape(-1, len(assets))
    return unit_diagonal(
        "the covariance of returns", days.T @ days, assets, noun="asset", advice="Drop one."
    )[0]
