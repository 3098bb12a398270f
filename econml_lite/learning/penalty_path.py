"""The Lasso, the elastic net or ridge on several samples, as the penalty falls."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..numerics import lapack
from ..numerics.lasso import Lassos
from ..numerics.least_squares import GRAM_PIVOT, independent_by_cholesky
from ..numerics.rows import Array
from ..numerics.standardised import Standardised


class Paths:
    """Penalised fits of some targets on some samples. Each step of `depth` halves the penalty.

    There is a path for each sample and target, numbered `sample * len(targets) + target`, and the
    methods take arrays of these numbers, in rising order. `allowed` is a mask of targets x columns.
    """

    def __init__(
        self,
        samples: Sequence[Standardised],
        targets: Array,
        allowed: Array,
        free: Array,
        lasso: float = 1.0,
        ridge: float = 0.0,
    ):
        self.targets, self.lasso, self.ridge = targets, lasso, ridge
        self.sample = np.repeat(np.arange(len(samples)), len(targets))
        self.mass = np.array([each.mass for each in samples])[self.sample]
        self.mean = np.array([each.mean for each in samples])
        self.scale = np.array([each.scale for each in samples])
        self.target_mean = np.concatenate([each.target_mean[targets] for each in samples])
        self.target_squares = np.concatenate([each.target_squares[targets] for each in samples])

        # The penalised columns compete for what the free ones leave (Frisch, Waugh and Lovell).
        self.partialled = [_partial_out(each, free) for each in samples]
        left = [each.left for each in self.partialled]
        allowed = np.concatenate([allowed & each.varies for each in left])
        self.cross = np.concatenate([each.cross.T[targets] for each in left]) * allowed
        self.barred = np.where(allowed, 0, np.inf)
        self.largest = np.abs(self.cross).max(axis=1)
        squares = np.concatenate([each.target_squares[targets] for each in left])
        self.spread = np.sqrt(np.where(squares > 0, squares, 1))
        self.lassos = Lassos([each.gram for each in left])

    def penalties(self, path: Array, depth: Array) -> tuple[Array, Array]:
        """Those of the Lasso and of ridge."""
        if not self.lasso:
            return np.zeros(np.shape(depth)), 1000 * 4.0**-depth
        level = self.largest[path] * 2.0**-depth
        return level, self.ridge * level / self.spread[path]

    def penalty(self, path: Array, depth: Array) -> Array:
        """Beside the mean squared error, on the coefficients of columns with variance one."""
        lasso, ridge = self.penalties(path, depth)
        return 2 * lasso / np.sqrt(self.mass[path]) if self.lasso else ridge

    def depth(self, path: Array, penalty: float) -> Array:
        """The inverse of `penalty`."""
        ratio = np.maximum(self.penalty(path, np.zeros(len(path))) / penalty, 1e-300)
        return np.log2(ratio) / (1 if self.lasso else 2)

    def solve(self, path: Array, depth: Array, start: Array | None = None) -> Array:
        """A row of standardised coefficients for each path. A `start` nearby saves steps."""
        lasso, ridge = self.penalties(path, depth)
        sample, cross = self.sample[path], self.cross[path]
        coef = np.zeros(cross.shape)
        if self.lasso:
            start = coef if start is None else start
            penalty = self.barred[path] + lasso[:, None]
            coef = self.lassos.solve(sample, cross, penalty, start, ridge[:, None])
        for at, (free, on_columns, on_targets, left) in enumerate(self.partialled):
            if not self.lasso:
                coef[sample == at] = left.gram.ridge(cross[sample == at], ridge[sample == at])
            if len(free):
                (own,) = (sample == at).nonzero()
                targets = self.targets[path[own] % len(self.targets)]
                coef[np.ix_(own, free)] = on_targets.T[targets] - coef[own] @ on_columns.T
        return coef

    def trace(self, depths: Array) -> Array:
        """The first path's solutions at rising depths."""
        rows, coef = [], None
        for depth in depths:
            coef = self.solve(np.zeros(1, dtype=np.intp), np.array([depth]), coef)
            rows.append(coef[0])
        return np.array(rows)

    def on_matrix(self, path: Array, coef: Array) -> Array:
        """Those rows as coefficients on the matrix, with the intercept."""
        coef = coef / self.scale[self.sample[path]]
        coef[:, 0] = self.target_mean[path] - np.vecdot(self.mean[self.sample[path]], coef)
        return coef


class _Partialled(NamedTuple):
    free: Array  # those that are not redundant
    on_columns: Array  # their coefficients
    on_targets: Array
    left: Standardised  # the residuals' moments


def _partial_out(moments: Standardised, free: Array) -> _Partialled:
    """Regress every column and target on the free columns."""
    if len(free):
        kept, root = independent_by_cholesky(moments.gram.block(free))
        free = free[kept]
    if not len(free):
        return _Partialled(free, np.empty((0, 0)), np.empty((0, 0)), moments)
    reach, explained = (
        lapack.dtrtrs(root, each, trans=1)[0]
        for each in (moments.gram.rows(free), moments.cross[free])
    )
    varies = moments.varies & (1 - (reach**2).sum(axis=0) > GRAM_PIVOT)
    left = replace(
        moments,
        scale=np.where(varies, moments.scale, np.inf),
        gram=moments.gram.without(free, reach, root).scaled(1.0 * varies),
        cross=(moments.cross - reach.T @ explained) * varies[:, None],
        target_squares=np.maximum(moments.target_squares - (explained**2).sum(axis=0), 0),
    )
    return _Partialled(free, lapack.dtrtrs(root, reach)[0], lapack.dtrtrs(root, explained)[0], left)
