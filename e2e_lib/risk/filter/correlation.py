"""The filter's second stage: the covariance of the shocks, averaged over a grid of priors.

Every prior on the grid keeps the eigenvectors of the discounted scatter matrix and changes
only its eigenvalues, so one decomposition serves them all.
"""

from typing import NamedTuple

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.risk.filter.scales import CLIP, FAST, SLOW, Rows

DISCOUNTS, MEMORY = 1 - np.array([FAST, SLOW]), np.array([0.1, 0.9])
STRENGTHS = 0.05 * 4.0 ** np.arange(6)  # imagined rows per asset
EVIDENCE_DISCOUNT = 0.5 ** (1 / 125)
TEMPER = 0.03  # untempered, the average jumps from one prior to the next
TAIL = 6.0  # degrees of freedom of the Student's t that scores the priors
MISS_CAP = 10.0  # the most that one period can say a forecast was too low
FACTOR = 2.0  # the eigenvalue above which a component is checked on its own


class Shocks(NamedTuple):
    """The shocks' covariance is ``root @ root.T``, for ``root = scale * vectors * sizes``."""

    scale: Floats
    vectors: Floats
    sizes: Floats


class Misses:
    """The discounted mean of realised over forecast variances, which starts at 1."""

    def __init__(self, shape: tuple[int, ...], discount: float) -> None:
        self.mean, self.weight, self.discount = np.ones(shape), 5.0, discount

    def update(self, ratios: Floats) -> None:
        """Add some periods, which lie along the first axis."""
        age = self.discount ** np.arange(len(ratios))[::-1]
        self.weight = self.discount ** len(ratios) * self.weight + age.sum()
        capped = np.minimum(ratios, MISS_CAP * np.maximum(self.mean, 1))
        self.mean = self.mean + age @ (capped - self.mean) / self.weight


class CorrelationFilter:
    """Discounted inverse-Wishart filters, weighted by how well they have predicted."""

    def __init__(self, assets: int) -> None:
        # One imagined row of uncorrelated shocks, for each half-life.
        self.scatter, self.count = np.array([np.eye(assets + 1)] * len(DISCOUNTS)), 1
        self.evidence = np.zeros(2 * len(STRENGTHS))
        self.by_prior = Misses(self.evidence.shape, EVIDENCE_DISCOUNT)
        self.by_component = Misses((assets + 1,), EVIDENCE_DISCOUNT)

    def forecast(self, rows: Rows) -> Shocks:
        """Allow for the `rows` seen since the last update. The state is left as it was."""
        count = self.count + len(rows.shock)
        return self._average(*_posteriors(self._scatter_after(rows), count), count)[0]

    def update(self, rows: Rows) -> Shocks:
        """Score each prior on `rows` and learn from them. Returns the forecast made before them."""
        vectors, spectra = _posteriors(self.scatter, self.count)
        forecast, spectrum = self._average(vectors, spectra, self.count)
        shock, traded = rows.shock @ vectors, (~rows.idle).sum(axis=1, keepdims=True)
        distance, log_det = _distance_and_log_det(shock, rows.blind @ vectors, spectra)
        level = self.by_prior.mean
        log_density = -0.5 * (
            log_det
            + traded * np.log(level)
            + (TAIL + traded) * np.log1p(distance / level / (TAIL - 2))
        )
        age = EVIDENCE_DISCOUNT ** np.arange(len(shock))[::-1]
        self.evidence = EVIDENCE_DISCOUNT ** len(shock) * self.evidence + age @ log_density
        self.by_prior.update(distance / traded)
        self.by_component.update(np.where(spectrum > FACTOR, shock**2 / spectrum, 1))
        self.scatter = self._scatter_after(rows)
        self.count += len(shock)
        return forecast

    def _average(self, vectors: Floats, spectra: Floats, count: int) -> tuple[Shocks, Floats]:
        """The calibrated forecast, and the averaged eigenvalues from which it was made."""
        weights = np.exp(TEMPER * (self.evidence - self.evidence.max()))
        weights /= weights.sum()
        spectrum, level = weights @ spectra, weights @ self.by_prior.mean
        # The level is set by the many small components, and must not drag a large one down.
        lift = np.where(spectrum > FACTOR, np.maximum(self.by_component.mean / level, 1), 1)
        scale = np.r_[1 / (vectors[0] ** 2 @ (lift * spectrum)), np.full(len(vectors) - 1, level)]
        # Scales taken from few rows are uncertain, which widens the predictive distribution.
        return Shocks(np.sqrt((1 + 2 / count) * scale), vectors, np.sqrt(lift * spectrum)), spectrum

    def _scatter_after(self, rows: Rows) -> Floats:
        shock = rows.shock.clip(-CLIP, CLIP)
        age = DISCOUNTS[:, None] ** np.arange(len(shock))[::-1]
        scatter = self.scatter * DISCOUNTS[:, None, None] ** len(shock)
        scatter += (shock.T * (age * rows.weight)[:, None]) @ shock
        # An unseen shock is expected to be of ordinary size; the 1e-6 keeps a lone asset's
        # residual, which is always zero, from vanishing.
        own = np.arange(1, shock.shape[1])
        scatter[:, own, own] += age @ (rows.idle + 1e-6)
        scatter[:, 0, 0] += 1e-6
        return scatter


def _posteriors(scatter: Floats, count: int) -> tuple[Floats, Floats]:
    """Eigenvectors (N + 1, N + 1) and each prior's eigenvalues (prior, N + 1)."""
    size = scatter.shape[-1]
    blend = MEMORY * (1 - DISCOUNTS) / (1 - DISCOUNTS**count)
    # The number of equally weighted rows that would be as noisy: 1 / sum of squared weights.
    pairs = DISCOUNTS[:, None] * DISCOUNTS
    rows = 1 / (blend @ ((1 - pairs**count) / (1 - pairs)) @ blend)

    mean = blend[0] * scatter[0] + blend[1] * scatter[1]
    scale = np.sqrt(mean.diagonal())
    values, vectors = np.linalg.eigh(mean / scale / scale[:, None])

    # Two targets: no correlation, and the principal components that stand above the largest
    # eigenvalue that pure noise would give (the Marchenko-Pastur edge).
    factors = np.maximum(values - (1 + np.sqrt(size / rows)) ** 2, 0)
    targets = 1 + np.array([0 * values, factors - factors.mean()])[:, None]
    share = (STRENGTHS * size / (STRENGTHS * size + rows))[:, None]
    return vectors, ((1 - share) * values + share * targets).reshape(-1, size)


def _distance_and_log_det(shock: Floats, blind: Floats, spectra: Floats) -> tuple[Floats, Floats]:
    """Squared Mahalanobis distance and log-determinant of the returns, (row, prior).

    N + 1 shocks make N returns, so the blind direction is integrated out. Terms that all priors
    share are left out of the determinant. `shock` and `blind` are in the eigenvectors' basis.
    """
    precision = 1 / spectra.T
    length = blind**2 @ precision
    distance = shock**2 @ precision - ((shock * blind) @ precision) ** 2 / length
    return distance, np.log(spectra).sum(axis=1) + np.log(length)
