"""Leaving clusters out by really refitting, for a few clusters and several very large effects."""

import numpy as np

from ..numerics.absorb import absorb
from ..numerics.leave_out import LEVERAGE_OF_ONE
from ..numerics.matrix import Matrix
from ..numerics.progress import tracked
from ..numerics.rows import Array, Groups, side_by_side, weighted, weights_at
from ..numerics.swept import Swept
from .cluster_products import Products
from .clustered_regression import MOST_REFITS, UNSEEN_SHARE
from .deletions import Effects
from .influence import Influence, Orthonormal

MOST_CELLS = 2**26  # clusters x rows x columns, each of which is absorbed


def can_refit(influence: Influence, clusters: Groups) -> bool:
    width = influence.regressors.rank + (influence.controls.rank if influence.controls else 0)
    width += sum(each.shape[1] for each in influence.instrumented or ())
    return (
        isinstance(influence.residual, np.ndarray)
        and clusters.count * influence.n_estimates <= MOST_REFITS
        and clusters.count * influence.n_rows * width <= MOST_CELLS
    )


def refitted(influence: Influence, clusters: Groups) -> Effects:
    """Every estimate is linear in the outcome, so each refit gives a new weight for each row."""
    weights, mix, k = influence.weights, influence.mix, influence.n_estimates
    root = np.ones(influence.n_rows) if weights is None else np.sqrt(weights)
    blocks = [_columns(influence.controls, influence.n_rows)]
    if influence.instrumented:  # the treatments are scaled to have orthonormal fitted values
        instruments, treatments = influence.instrumented
        span = Orthonormal.spanning(Matrix.of(instruments), weights)
        blocks += [_columns(span, influence.n_rows), treatments @ mix.T]
    else:
        blocks.append(_columns(influence.regressors, influence.n_rows))
    columns, ends = side_by_side(*blocks), np.cumsum([each.shape[1] for each in blocks[:-1]])

    variances, alone = (mix**2).sum(axis=0), np.zeros(k, dtype=bool)
    gaps = np.tile(weighted(influence.directions(), root).T, (clusters.count, 1, 1))
    changes = np.zeros((clusters.count, k))
    off_least_squares = influence.scores @ blocks[0]  # zero, but for GMM
    for cluster in tracked(range(clusters.count), "Cluster jackknife"):
        rows = np.flatnonzero(clusters.codes != cluster)
        own = weights_at(weights, rows)
        effects = [_among(effect, rows, own) for effect in influence.effects]
        left = weighted(absorb([columns[rows]], effects, own).left, root[rows])
        controls, *rest = np.hsplit(left, ends)
        on_controls = _root(controls)
        explained = on_controls @ (on_controls.T @ (controls.T @ rest[0]))
        instruments = rest[0] - controls @ explained
        on_instruments = _root(instruments)
        basis = instruments @ on_instruments
        first_stage = basis.T @ rest[-1]
        strength, vectors = np.linalg.eigh(first_stage.T @ first_stage)
        known, along = strength > 1 - LEVERAGE_OF_ONE, vectors.T @ mix
        alone |= (along[~known] ** 2).sum(axis=0) > UNSEEN_SHARE * variances
        coef = first_stage @ (vectors[:, known] / strength[known]) @ along[known]
        gaps[cluster][:, rows] -= (basis @ coef).T
        changes[cluster] = -off_least_squares @ explained @ on_instruments @ coef

    # Only the gaps' products with one another matter, so short vectors can stand for them.
    flat, unit = gaps.reshape(-1, influence.n_rows), np.tile(np.sqrt(variances), clusters.count)
    spectrum, vectors = np.linalg.eigh(flat @ flat.T / np.outer(unit, unit))
    short = weighted(vectors * np.sqrt(np.maximum(spectrum, 0)), unit).reshape(len(gaps), k, -1)
    products = Products(np.zeros((len(gaps), k, k)), short.mT, np.ones(len(flat)))
    changes += gaps @ (root * influence.residual)
    return Effects(changes, alone, products.moments(np.eye(k), variances), products)


def _columns(span: Orthonormal | None, n_rows: int) -> Array:
    return span.matrix.matvec(span.root) if span and span.rank else np.zeros((n_rows, 0))


def _among(effect: Groups, rows: Array, weights: Array | None) -> Groups:
    groups = effect.take(rows)
    if isinstance(effect, Swept):
        return Swept.along(groups, [each[rows] for each in effect.slopes], weights, ())
    return groups


def _root(columns: Array) -> Array:
    """Makes columns orthonormal again, as they were with every cluster, less any that are lost."""
    spectrum, vectors = np.linalg.eigh(columns.T @ columns)
    kept = spectrum > 1 - LEVERAGE_OF_ONE
    return vectors[:, kept] / np.sqrt(spectrum[kept])
