"""Learners that work on the controls matrix: OLS, Lasso, ridge, elastic net and post-Lasso."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from ..numerics.lasso import refit
from ..numerics.least_squares import LeastSquares
from ..numerics.logistic import logistic
from ..numerics.rows import Array
from .penalty_path import Paths
from .penalty_search import STEPS, Search, best_depth, in_batches
from .plugin_lasso import PluginLasso, PluginPenalty
from .training import Training
from .tuning import Tuning

MOST_TARGETS = 64  # that are tuned side by side
FIRST = np.zeros(1, dtype=np.intp)  # of the targets


class LinearRule(NamedTuple):
    coef: Array  # on the matrix; for a probability, those of a logit
    tuning: Tuning | None = None
    depth: float | None = None  # on the path of penalties


@dataclass(frozen=True)
class LinearLearner:
    name: str
    smooth: bool = False  # whether it expands the variables by itself

    def fit_each(
        self, data: Training, targets: Array, folds: Sequence[Array], probability: Array
    ) -> list[list[LinearRule]]:
        """Each target's rule from each set of cells."""
        return [
            [LinearRule(self.fit(data, target, cells, is_logit)) for cells in folds]
            for target, is_logit in zip(targets, probability, strict=True)
        ]

    def fit(self, data: Training, target: int, cells: Array, probability: bool) -> Array:
        raise NotImplementedError

    def lasso_path(self, data: Training, cells: Array) -> Paths | None:
        """For a picture of the first target's coefficients as the penalty falls."""
        return None


class Unpenalised(LinearLearner):
    def fit(self, data: Training, target: int, cells: Array, probability: bool) -> Array:
        if probability:
            return logistic(data.matrix, data.targets[:, target], data.row_weights(cells))
        rank, coef = data.remember(("ols", cells.tobytes()), lambda: self._solve(data, cells))
        if rank >= data.counts[cells].sum():
            raise DataError(
                f"The linear learner has {rank:,} columns and no more rows to train on. "
                "Choose another learner, such as 'lasso', or use fewer controls."
            )
        return coef[:, target]

    @staticmethod
    def _solve(data: Training, cells: Array) -> tuple[int, Array]:
        moments = None if data.wide else data.moments(cells)[:2]
        fit = LeastSquares(
            data.matrix, data.targets - data.centre, data.row_weights(cells), moments
        )
        fit.coef[0] += data.centre
        return fit.rank, fit.coef


class QuickLinear(LinearLearner):
    """OLS from the moments alone, as a yardstick: it gives up on nearly collinear columns."""

    def fit(self, data: Training, target: int, cells: Array, probability: bool) -> Array:
        moments = data.standardised(cells)
        columns = np.flatnonzero(moments.varies & data.allowed[target])
        key = "line", cells.tobytes(), columns.tobytes()  # one factor serves every target
        coef = data.remember(key, lambda: refit(moments, moments.cross, columns))
        return moments.matrix_coef(coef[:, target], target)


@dataclass(frozen=True)
class Plugin(LinearLearner):
    penalty: PluginPenalty = PluginPenalty()  # noqa: RUF009 (it is frozen)

    def fit(self, data: Training, target: int, cells: Array, probability: bool) -> Array:
        weights = data.row_weights(cells)
        moments = data.standardised(cells)
        lasso = PluginLasso(
            data.matrix, data.targets, self.penalty, weights, data.clusters, moments, data.free
        )
        return (
            lasso.fit_logistic(target) if probability else lasso.fit(target, data.allowed[target])
        )

    def lasso_path(self, data: Training, cells: Array) -> Paths:
        return Paths([data.standardised(cells)], FIRST, data.allowed[FIRST], data.free)


@dataclass(frozen=True)
class CrossValidated(LinearLearner):
    lasso: float = 1.0
    ridge: float = 0.0
    penalty: float | None = None  # in place of cross-validation

    def fit_each(
        self, data: Training, targets: Array, folds: Sequence[Array], probability: Array
    ) -> list[list[LinearRule]]:
        rules: list[list[LinearRule]] = [[] for _ in targets]
        for batch, first in product(in_batches(data, folds), range(0, len(targets), MOST_TARGETS)):
            some = slice(first, first + MOST_TARGETS)
            paths, depths, tunings, start = self._tuned(data, targets[some], batch)
            every = np.arange(len(depths))
            coefs = paths.on_matrix(every, paths.solve(every, depths, start))
            for path, (cells, at) in enumerate(product(batch, range(len(targets))[some])):
                coef = coefs[path]
                if probability[at]:
                    # With every column penalised there is one minimum, near the last fold's.
                    near = rules[at][-1].coef if rules[at] and not len(data.free) else None
                    coef = _logit(data, targets[at], cells, paths, path, depths, near)
                rules[at].append(LinearRule(coef, tunings[path], depths[path]))
        return rules

    def lasso_path(self, data: Training, cells: Array) -> Paths | None:
        return self._paths(data, FIRST, [cells]) if self.lasso else None

    def _paths(self, data: Training, targets: Array, samples: Sequence[Array]) -> Paths:
        moments = [data.standardised(cells) for cells in samples]
        return Paths(moments, targets, data.allowed[targets], data.free, self.lasso, self.ridge)

    def _tuned(
        self, data: Training, targets: Array, folds: Sequence[Array]
    ) -> tuple[Paths, Array, Sequence[Tuning | None], Array | None]:
        """The folds' own paths, each one's depth, what it was chosen from, and a start near it."""
        every = np.arange(len(folds) * len(targets))
        if self.penalty is not None:
            paths = self._paths(data, targets, folds)
            return paths, paths.depth(every, self.penalty), [None] * len(every), None
        search = Search(data, targets, folds, partial(self._paths, data, targets))
        errors, paths = search.run().reshape(len(every), -1), self._paths(data, targets, folds)
        path, depth = np.indices(errors.shape)
        penalties, best = paths.penalty(path, depth / STEPS), best_depth(errors)
        mean_squares = errors / paths.mass[:, None]
        tunings = [
            Tuning(
                "penalty", float(penalties[j, best[j]]), penalties[j][tried], mean_squares[j][tried]
            )
            for j, tried in enumerate(np.isfinite(errors))
        ]
        return paths, best / STEPS, tunings, search.near_best()


def _logit(
    data: Training,
    target: int,
    cells: Array,
    paths: Paths,
    path: int,
    depths: Array,
    near: Array | None,
) -> Array:
    """The logit's gradient is the linear model's, X'(y - p), so the tuned penalty carries over."""
    (lasso,), (ridge,) = paths.penalties(np.array([path]), depths[[path]])
    share, scale = paths.target_mean[path], paths.scale[paths.sample[path]]
    y, weights = data.targets[:, target], data.row_weights(cells)
    ridge *= share * (1 - share)
    return logistic(data.matrix, y, weights, lasso, ridge, scale, data.free, near)
