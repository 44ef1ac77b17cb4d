"""The filter's second stage: the correlation of the shocks, averaged over a grid of priors.

Every prior on the grid keeps the eigenvectors of the discounted scatter matrix and changes
only its eigenvalues, so one decomposition serves them all.
"""

import numpy as np

from e2e_lib._inputs import Floats
from e2e_lib.risk.filter.averages import FAST, FIRST_ROWS, MISS_CAP, RECORD, SLOW
from e2e_lib.risk.filter.scales import CLIP, Scales

DISCOUNTS, MEMORY = 0.5 ** (1 / np.array([FAST, SLOW])), np.array([0.15, 0.85])
STRENGTHS = np.array([0.05, 0.5, 5, 50])  # imagined rows per asset


class CorrelationFilter:
    """Discounted inverse-Wishart filters, weighted by how well they have predicted."""

    def __init__(self, scales: Scales) -> None:
        self.scales, self.seen = scales, 0
        # A tenth of a row of uncorrelated shocks, for each half-life: more would blur close hedges.
        self.scatter = np.array([0.1 * np.eye(scales.shock.shape[1])] * len(DISCOUNTS))
        # Each prior's log-likelihood, and how far its forecasts have fallen short.
        self.evidence, self.level = np.zeros(len(STRENGTHS)), np.ones(len(STRENGTHS))
        self.scored = float(FIRST_ROWS)

    def forecast(self, stop: int) -> Floats:
        """A square root of the shocks' covariance at row `stop`. The state is left as it was."""
        vectors, spectra = _posteriors(self._scatter_before(stop), stop + 1)
        return vectors * self._sizes(vectors, spectra)

    def update(self, stop: int) -> Floats:
        """Learn from the rows up to `stop`. Returns a square root of their forecast's inverse."""
        vectors, spectra = _posteriors(self.scatter, self.seen + 1)
        whiten = vectors / self._sizes(vectors, spectra)
        exposure, own, shock, _ = (part[self.seen : stop] for part in self.scales)
        blind = vectors[0] - (exposure / own) @ vectors[1:]
        distance, log_det = _distance_and_log_det(shock @ vectors, blind, spectra)
        traded = np.count_nonzero(shock[:, 1:], axis=1, keepdims=True).clip(1)
        age, fade = 0.5 ** (np.arange(len(shock))[::-1] / RECORD), 0.5 ** (len(shock) / RECORD)
        # With each period's overall size integrated out, no wild period can decide the matter.
        self.evidence = fade * self.evidence - age @ (log_det + traded * np.log(distance)) / 2
        self.scored = fade * self.scored + age.sum()
        self.level += age @ (np.minimum(distance / traded, MISS_CAP) - self.level) / self.scored
        self.scatter, self.seen = self._scatter_before(stop), stop
        return whiten

    def _sizes(self, vectors: Floats, spectra: Floats) -> Floats:
        """What multiplies each entry of the eigenvectors, once the priors are averaged."""
        chances = np.exp(self.evidence - self.evidence.max())
        spectrum, level = (np.average(x, axis=0, weights=chances) for x in (spectra, self.level))
        variance = 1 / (vectors**2 @ spectrum)  # back to a correlation matrix
        # The level is set by the many small components, and must not drag a large one down.
        spectrum *= np.maximum(level, np.clip(spectrum - 1, 0, 1))
        variance[0] = 1 / (vectors[0] ** 2 @ spectrum)  # nor change the market's variance
        return np.outer(np.sqrt(variance), np.sqrt(spectrum))

    def _scatter_before(self, stop: int) -> Floats:
        shock = self.scales.shock[self.seen : stop].clip(-CLIP, CLIP)
        age = DISCOUNTS[:, None] ** np.arange(len(shock))[::-1]
        scatter = self.scatter * DISCOUNTS[:, None, None] ** len(shock)
        return scatter + (shock.T * (age * self.scales.weight[self.seen : stop])[:, None]) @ shock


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

    # The target keeps the principal components that stand above the largest eigenvalue that
    # pure noise would give (the Marchenko-Pastur edge).
    factors = np.maximum(values - (1 + np.sqrt(size / rows)) ** 2, 0)
    share = (STRENGTHS * size / (STRENGTHS * size + rows))[:, None]
    return vectors, (1 - share) * values + share * (1 + factors - factors.mean())


def _distance_and_log_det(shock: Floats, blind: Floats, spectra: Floats) -> tuple[Floats, Floats]:
    """Squared Mahalanobis distance and log-determinant of the returns, (row, prior).

    N + 1 shocks make N returns, so the blind direction is integrated out. Terms that all priors
    share are left out of the determinant. `shock` and `blind` are in the eigenvectors' basis.
    """
    precision = 1 / spectra.T
    length = blind**2 @ precision
    distance = shock**2 @ precision - ((shock * blind) @ precision) ** 2 / length
    return distance, np.log(spectra).sum(axis=1) + np.log(length)
