"""The Lasso, the elastic net or ridge on one sample, as the penalty falls."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..numerics.lasso import Ridge, solve_lasso
from ..numerics.least_squares import GRAM_PIVOT, independent_by_cholesky
from ..numerics.rows import Array
from ..numerics.standardised import GramOnDemand, Standardised


class Path:
    """One target's penalised fits on one sample. Each step of `depth` halves the penalty."""

    def __init__(self, moments: Standardised, target: int, lasso: float, ridge: float, free: Array):
        self.moments, self.target = moments, target
        # The penalised columns compete for what the free ones leave (Frisch, Waugh and Lovell).
        self.free, self.on_free, self.left = _partial_out(moments, free)
        self.cross = self.left.cross[:, target]
        self.largest = float(np.abs(self.cross).max())
        self.lasso, self.ridge = lasso, ridge
        self.spread = float(np.sqrt(self.left.target_squares[target] or 1))
        self.barred = np.where(self.left.varies, 0, np.inf)
        self.solved: dict[float, Array] = {}
        self.on_matrix: dict[float, Array] = {}

    def penalties(self, depth: float) -> tuple[float, float]:
        if not self.lasso:
            return 0.0, 1000 * 4.0**-depth
        level = self.largest * 2.0**-depth
        return level, self.ridge * level / self.spread

    def penalty(self, depth: float) -> float:
        """Beside the mean squared error, on the coefficients of columns with variance one."""
        lasso, ridge = self.penalties(depth)
        return 2 * lasso / np.sqrt(self.moments.mass) if self.lasso else ridge

    def depth(self, penalty: float) -> float:
        """The inverse of `penalty`."""
        return float(np.log2(max(self.penalty(0) / penalty, 1e-300))) / (1 if self.lasso else 2)

    @cached_property
    def _ridge(self) -> Ridge:
        return Ridge(self.left)

    def standard_coef(self, depth: float) -> Array:
        coef = self._penalised_coef(depth)
        if len(self.free):
            coef = coef.copy()
            coef[self.free] = (
                self.on_free[:, len(coef) + self.target] - self.on_free[:, : len(coef)] @ coef
            )
        return coef

    def _penalised_coef(self, depth: float) -> Array:
        lasso, ridge = self.penalties(depth)
        if not self.lasso:
            return self._ridge.solve(self.cross, ridge)
        if depth not in self.solved:
            earlier = [known for known in self.solved if known < depth]
            start = self.solved[max(earlier)] if earlier else None
            penalty = self.barred + lasso
            self.solved[depth] = solve_lasso(self.left.gram, self.cross, penalty, start, ridge)
        return self.solved[depth]

    def coef(self, depth: float) -> Array:
        if depth not in self.on_matrix:  # the folds on either side both tune on this path
            self.on_matrix[depth] = self.moments.matrix_coef(self.standard_coef(depth), self.target)
        return self.on_matrix[depth]


def _partial_out(moments: Standardised, free: Array) -> tuple[Array, Array, Standardised]:
    """Regress every column and target on the free columns.

    Gives those of them that are not redundant, the coefficients, and the residuals' moments.
    """
    if len(free):
        free = free[independent_by_cholesky(moments.gram.take(free, 0).take(free, 1))[0]]
    if not len(free):
        return free, np.empty((0, 0)), moments
    links, cross = moments.gram.take(free, 0), moments.cross[free]
    coef = np.linalg.solve(links[:, free], np.hstack([links, cross]))
    on_columns, on_targets = np.split(coef, [links.shape[1]], axis=1)
    varies = moments.varies & (1 - (links * on_columns).sum(axis=0) > GRAM_PIVOT)
    gram: Array | GramOnDemand
    if isinstance(moments.gram, GramOnDemand):
        columns = moments.gram.columns
        gram = GramOnDemand((columns - columns[:, free] @ on_columns) * varies)
    else:
        gram = (moments.gram - links.T @ on_columns) * np.outer(varies, varies)
    left = replace(
        moments,
        scale=np.where(varies, moments.scale, np.inf),
        gram=gram,
        cross=(moments.cross - links.T @ on_targets) * varies[:, None],
        target_squares=np.maximum(moments.target_squares - (cross * on_targets).sum(axis=0), 0),
    )
    return free, coef, left
