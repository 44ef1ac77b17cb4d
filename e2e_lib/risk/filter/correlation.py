"""The filter's second stage: the correlation of the shocks, averaged over a grid of priors.

Every prior on the grid keeps the eigenvectors of the discounted scatter matrix and changes
only its eigenvalues, so one decomposition serves them all.
"""

import numpy as np
from scipy.special import softmax

from e2e_lib._inputs import Floats
from e2e_lib.risk.filter.scales import CLIP, HALF_LIVES, Row

MEMORIES = np.array([[0.0, 1.0], [0.2, 0.8]])  # blends of the fast and the slow scatter
STRENGTHS = np.array([0.05, 0.2, 0.6, 1.5, 4.0, 12.0])  # imagined rows per asset
EVIDENCE_DISCOUNT = 0.5 ** (1 / 125)
TEMPER = 0.03  # untempered, the average jumps from one prior to the next
TAIL = 6.0  # degrees of freedom of the Student's t that scores the priors
MISS_CAP = 10.0  # the most that one period can say the forecast was too low


class CorrelationFilter:
    """Discounted inverse-Wishart filters, weighted by how well they have predicted."""

    def __init__(self, assets: int) -> None:
        # One imagined row of uncorrelated shocks, for each half-life.
        self.scatter = np.array([np.eye(assets + 1)] * len(HALF_LIVES))
        self.count = 1
        grid = (len(MEMORIES), 2 * len(STRENGTHS))
        self.evidence = np.zeros(grid)
        # How far forecasts have fallen short, as a ratio of discounted sums that starts at 1.
        self.missed, self.scored = np.full(grid, 5.0), 5.0

    def forecast(self, rows: list[Row]) -> tuple[Floats, float]:
        """Return the shocks' covariance, and the factor that calibrates own variances.

        `rows` are those seen since the last update. The state is left as it was.
        """
        vectors, spectra = _posteriors(self._scatter_after(rows), self.count + len(rows))
        weights = softmax(TEMPER * self.evidence)
        averaged = (weights[..., None] * spectra).sum(axis=1)
        correlation = ((vectors * averaged[:, None]) @ vectors.swapaxes(1, 2)).sum(axis=0)
        return correlation, (weights * self.missed).sum() / self.scored

    def update(self, rows: list[Row]) -> None:
        """Score each prior on `rows`, which none has seen, and then learn from them."""
        shock, blind, _, idle = map(np.array, zip(*rows, strict=True))
        vectors, spectra = _posteriors(self.scatter, self.count)
        distance, log_det = _distance_and_log_det(shock @ vectors, blind @ vectors, spectra)

        traded = (~idle).sum(axis=1)
        level = (self.missed / self.scored)[..., None]
        log_density = -0.5 * (
            log_det
            + traded * np.log(level)
            + (TAIL + traded) * np.log1p(distance / level / (TAIL - 2))
        )
        age = EVIDENCE_DISCOUNT ** np.arange(len(rows))[::-1]
        fade = EVIDENCE_DISCOUNT ** len(rows)
        self.evidence = fade * self.evidence + log_density @ age
        self.missed = fade * self.missed + np.minimum(distance / traded, MISS_CAP) @ age
        self.scored = fade * self.scored + age.sum()
        self.scatter = self._scatter_after(rows)
        self.count += len(rows)

    def _scatter_after(self, rows: list[Row]) -> Floats:
        if not rows:
            return self.scatter
        shock, _, weight, idle = map(np.array, zip(*rows, strict=True))
        shock = shock.clip(-CLIP, CLIP)
        age = 0.5 ** (np.arange(len(rows))[::-1] / HALF_LIVES[:, None])
        scatter = self.scatter * 0.5 ** (len(rows) / HALF_LIVES[:, None, None])
        scatter += (shock.T * (age * weight)[:, None]) @ shock
        # An unseen shock is expected to be of ordinary size; the 1e-6 keeps a lone asset's
        # residual, which is always zero, from vanishing.
        own = np.arange(1, shock.shape[1])
        scatter[:, own, own] += age @ idle
        scatter += 1e-6 * np.eye(shock.shape[1])
        return scatter


def _posteriors(scatter: Floats, count: int) -> tuple[Floats, Floats]:
    """Eigenvectors (memory, N + 1, N + 1) and each prior's eigenvalues (memory, prior, N + 1)."""
    size = scatter.shape[-1]
    discount = 0.5 ** (1 / HALF_LIVES)
    total = (1 - discount**count) / (1 - discount)
    blend = MEMORIES / total
    # The number of equally weighted rows that would be as noisy: 1 / sum of squared weights.
    pairs = np.outer(discount, discount)
    rows = 1 / ((blend @ ((1 - pairs**count) / (1 - pairs))) * blend).sum(axis=1)[:, None]

    mean = np.tensordot(blend, scatter, axes=1)
    scale = np.sqrt(np.diagonal(mean, axis1=1, axis2=2))
    values, vectors = np.linalg.eigh(mean / scale[:, None] / scale[..., None])

    # Two targets: no correlation, and the principal components that stand above the largest
    # eigenvalue that pure noise would give (the Marchenko-Pastur edge).
    factors = np.maximum(values - (1 + np.sqrt(size / rows)) ** 2, 0)
    targets = np.stack([0 * values, factors - factors.mean(axis=1, keepdims=True)], axis=1) + 1
    share = (STRENGTHS * size / (STRENGTHS * size + rows))[:, None, :, None]
    spectra = (1 - share) * values[:, None, None] + share * targets[:, :, None]
    return vectors, spectra.reshape(len(MEMORIES), -1, size)


def _distance_and_log_det(shock: Floats, blind: Floats, spectra: Floats) -> tuple[Floats, Floats]:
    """Squared Mahalanobis distance and log-determinant of the returns, (memory, prior, row).

    N + 1 shocks make N returns, so the blind direction is integrated out. Terms that all priors
    share are left out of the determinant. `shock` and `blind` are in the eigenvectors' basis.
    """

    def product(left: Floats, right: Floats) -> Floats:
        return (1 / spectra) @ (left * right).swapaxes(1, 2)

    length = product(blind, blind)
    distance = product(shock, shock) - product(shock, blind) ** 2 / length
    return distance, np.log(spectra).sum(axis=2, keepdims=True) + np.log(length)
