"""What may move through time in the model of ``structured``.

Each layout plugs in, from the pooled correlations of the whole sample, a basis of portfolios and
a shape to shrink towards. None depends on the order or the units of the assets.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.linalg import block_diag, helmert
from scipy.spatial.distance import squareform

from e2e_lib._inputs import Floats, in_order, whole_number


class Layout(NamedTuple):
    """The fixed parts of the model."""

    basis: Floats  # B, orthonormal
    target: Floats  # the shape that Ω shrinks towards
    on_assets: Floats  # (paths, N): log D is paths @ on_assets
    on_basis: Floats  # (paths, N): log E is paths @ on_basis
    shares: Floats  # each portfolio's share of each asset's variance, where D must offset E


def volatility_correlation(pooled: Floats) -> Layout:
    """Each volatility moves, and one path, which spares the volatilities, moves correlations."""
    size = len(pooled)
    layout = principal_components(pooled, 1)
    return layout._replace(
        on_assets=np.vstack([layout.on_assets, helmert(size)]),
        on_basis=np.vstack([layout.on_basis, np.zeros((size - 1, size))]),
        shares=(layout.basis * (pooled @ layout.basis)).T,
    )


def principal_components(pooled: Floats, components: Any) -> Layout:
    """The volatilities of the leading principal components move, and the rest move as one."""
    count = min(3, len(pooled) - 1) if components is None else components
    if whole_number("components", count, 1) >= len(pooled):
        raise ValueError(
            f"model 'principal_components' needs more assets than components, but returns has "
            f"{len(pooled)} and components is {count}"
        )
    variances, basis = np.linalg.eigh(pooled)
    variances, basis = variances[::-1], basis[:, ::-1]
    variances[count:] = variances[count:].mean()
    return _moving_basis(basis, np.diag(variances), np.eye(len(pooled))[:count])


def grouped(pooled: Floats, assets: pd.Index, groups: Any) -> Layout:
    """Each group of assets has a path for its average and one for its members' spread."""
    labels = _clusters(pooled) if groups is None else _group_numbers(groups, assets)
    members = [np.eye(len(assets))[:, labels == label] for label in np.unique(labels)]
    averages = np.column_stack([m.sum(axis=1) / np.sqrt(m.shape[1]) for m in members])
    # Helmert's contrasts are orthonormal and sum to zero: here, long-short bets within a group.
    spreads = [m @ helmert(m.shape[1]).T for m in members if m.shape[1] > 1]
    if not spreads:
        raise ValueError("groups puts every asset in a group of its own: join at least two")
    target = block_diag(
        averages.T @ pooled @ averages,
        *(np.diag(s.T @ pooled @ s).mean() * np.eye(s.shape[1]) for s in spreads),
    )
    in_spread = block_diag(*(np.ones(s.shape[1]) for s in spreads))
    # Own paths sum to zero, which leaves the common and market paths something to do.
    own = block_diag(helmert(len(members)), helmert(len(spreads)) @ in_spread)
    market = np.arange(len(assets)) < len(members)
    return _moving_basis(np.hstack([averages, *spreads]), target, np.vstack([market, own]))


def _moving_basis(basis: Floats, target: Floats, on_basis: Floats) -> Layout:
    """Put the common path, which scales every asset, before paths that scale portfolios."""
    size = len(basis)
    on_assets = np.vstack([np.ones(size), np.zeros_like(on_basis)])
    on_basis = np.vstack([np.zeros(size), on_basis])
    return Layout(basis, target, on_assets, on_basis, shares=np.zeros((size, size)))


def _clusters(pooled: Floats) -> np.ndarray:
    """About √N groups of assets that move together."""
    distance = np.sqrt(squareform(1 - pooled, checks=False))
    return fcluster(linkage(distance, "ward"), round(len(pooled) ** 0.5), "maxclust")


def _group_numbers(groups: Any, assets: pd.Index) -> np.ndarray:
    """Number the groups, matching by name where `groups` has names."""
    groups = in_order("groups", groups, assets, spare=True)
    labels = list(groups) if pd.api.types.is_list_like(groups, allow_sets=False) else []
    if len(labels) != len(assets) or not all(map(pd.api.types.is_scalar, labels)):
        raise ValueError(
            f"groups must map each asset to the name of its group, or list one name for each of "
            f"the {len(assets)} assets"
        )
    numbers = pd.factorize(pd.Series(labels, dtype=object))[0]
    if (numbers < 0).any():
        raise ValueError(f"groups gives no group for asset {assets[numbers < 0].tolist()[0]!r}")
    return numbers
