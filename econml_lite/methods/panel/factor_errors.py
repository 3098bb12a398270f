"""Clustered errors for slopes that were fitted beside factors."""

from dataclasses import replace

import numpy as np

from ...inference.influence import Influence
from ...inference.uncertainty import Caution, Uncertainty
from ...inference.variances.base import Variance
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix
from ...numerics.panel_stack import Stack, observed_cells
from ...numerics.rows import Array, Groups, group_sums
from .panel import Panel

FEWEST_SPARE_CELLS = 10  # with fewer, the factors fit the noise, and residuals do not show its size
_ONE_CLUSTER = (
    "No standard error for {}: too few clusters carry its variation. For one treated unit, use "
    "synthetic_did or matrix_completion."
)
TOO_SMALL = (
    "No standard error for {}: the panel is so small that factors can fit its noise. Use "
    "factors=0, or more units or periods."
)


def clusters_of_cells(panel: Panel) -> dict[str, Groups]:
    rows = panel.cells(panel.row)
    clusters = {name: Groups(g.codes[rows], g.count) for name, g in panel.design.clusters.items()}
    count = len(panel.units)
    units = Groups(np.repeat(np.arange(count), panel.observed.sum(axis=1)), count)
    return clusters or {str(panel.units.name): units}


def is_too_small(panel: Panel, rank: int, n_slopes: int) -> bool:
    spent = (rank + 1) * (sum(panel.row.shape) - rank - 1) + n_slopes
    return panel.design.nobs - spent < FEWEST_SPARE_CELLS


def slopes_uncertainty(
    panel: Panel, variance: Variance, directions: Array, residual: Array, x: Stack, rank: int
) -> Uncertainty:
    """`directions` say how each cell's outcome moves the treatments' slopes, per unit of weight."""
    n, k = directions.shape
    mass = panel.cells(panel.mass)[:, None]
    regressors = np.linalg.solve((mass * directions).T @ directions, directions.T).T
    # Whatever is fitted within a cluster, as loadings are within units, costs it no freedom.
    spent = (rank + 1) * (len(panel.periods) - rank - 1) + 1 + len(x)
    enlarged = residual * np.sqrt((n - k) / max(n - spent, 1))
    weights = None if panel.weights is None else mass[:, 0]
    found = variance.estimate(Influence.of_regression(Matrix.of(regressors), enlarged, weights))

    # Factors spread a treatment's variation over other units, so it is also counted without them.
    most, ways = len(panel.units) - rank - 2, variance.clusters.values()
    refitted = np.min([_effective_count(regressors * mass**0.5, groups) for groups in ways], axis=0)
    df = np.minimum(refitted - 1, most)
    own_df = np.minimum(df, _informative_clusters(x, k, panel.observed, variance) - 1)
    valid = own_df > 0
    if variance.needs_regression:
        found = replace(found, own_df=np.clip(found.each_df, 1, np.maximum(own_df, 1)), form=None)
    else:
        found = replace(found, df=int(min(df[valid], default=1)))
    return found.withholding(Caution(~valid, _ONE_CLUSTER))


def _effective_count(columns: Array, clusters: Groups) -> Array:
    """How many equal clusters would carry each column's variation as evenly as these do."""
    shares = group_sums(columns**2, clusters.codes, clusters.count)
    return np.round(shares.sum(axis=0) ** 2 / (shares**2).sum(axis=0))


def _informative_clusters(x: Stack, k: int, observed: Array, variance: Variance) -> Array:
    """For each of `k` treatments, about how many equal clusters carry its own variation.

    The period effects spread it a little, so a cluster that may hold it all is checked exactly.
    """
    counts = np.full(k, np.inf)
    cells = observed_cells(x.dense, observed) if x.thin is None else x.net_of_thin(observed)
    for j, own in enumerate(_own_variation(cells, k).T):
        for groups in variance.clusters.values():
            counts[j] = min(counts[j], _effective_count(own[:, None], groups)[0])
            shares = group_sums(own**2, groups.codes, groups.count) / (own @ own)
            if shares.max() > 0.25:
                others = observed.copy()
                others[observed] = groups.codes != shares.argmax()
                left = _less_the_others(x.net_of_thin(others), j)
                if np.linalg.norm(left) < 1e-7 * np.linalg.norm(own):
                    counts[j] = 1
    return counts


def _own_variation(regressors: Array, k: int) -> Array:
    """Each of the first `k` columns, less what the others explain. None may be redundant."""
    root = LeastSquares(Matrix.of(regressors), regressors[:, :0]).inverse_root
    inverse = root @ root[:k].T
    return Matrix.of(regressors).matvec(inverse / np.diag(inverse))


def _less_the_others(regressors: Array, j: int) -> Array:
    if regressors.shape[1] == 1:
        return regressors[:, 0]
    others = Matrix.with_intercept(np.delete(regressors, j, axis=1))
    return LeastSquares(others, regressors[:, [j]]).residuals[:, 0]
