"""Stacking: the mix of several learners' held-out predictions that has the least squared error."""

from typing import NamedTuple

import numpy as np

from ..numerics.grouped_gram import moments_by
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, extremes, side_by_side
from .folds import Split

# With fixed effects, a stacking weight may exceed one, to undo the shrinkage that demeaning causes.
# That shrinkage is at most fourfold, in groups of two rows. A larger weight could only come from a
# learner that predicts next to nothing in most folds, and would blow up its remaining one.
MAX_STRETCH = 4


class Stacked(NamedTuple):
    predictions: Array
    shares: Array  # of each learner, on average over the folds
    members: Array  # their predictions, as they were mixed


def stack(
    columns: Array,
    target: Array,
    split: Split,
    among: Array | None,
    weights: Array | None,
    stretch: bool,
) -> Stacked:
    """Each fold's shares come from the other folds, so no row weighs its own predictions."""
    held = np.clip(columns, *extremes(target))  # one wild extrapolation must not decide the shares
    values = side_by_side(held, target) if stretch else held - target[:, None]
    grams, _ = moments_by(
        Matrix.of(values), split.cell_among(among), split.n_cells, values[:, :0], weights
    )
    shares = np.array([stacking_weights(grams[c].sum(axis=0), stretch) for c in split.training])
    return Stacked(Matrix.of(held).matvec_by(split.row_fold, shares.T), shares.mean(axis=0), held)


def stacking_weights(gram: Array, stretch: bool = False) -> Array:
    """Non-negative weights with the least squared error, which sum to one unless they `stretch`.

    `gram` is that of the learners' errors or, to stretch, of their predictions and the target.
    """
    from scipy.optimize import lsq_linear, nnls

    scale = gram[-1, -1] if stretch else np.diag(gram).min()
    spectrum, vectors = np.linalg.eigh(gram / (scale or gram.max() or 1))
    # A little ridge shares the weight between learners that agree.
    root = (vectors * np.sqrt(np.maximum(spectrum, 0) + 1e-9)).T
    if stretch:
        return lsq_linear(root[:, :-1], root[:, -1], (0, MAX_STRETCH), "bvls").x
    shares = nnls(np.vstack([root, np.ones(len(root))]), np.r_[np.zeros(len(root)), 1])[0]
    return shares / shares.sum()
