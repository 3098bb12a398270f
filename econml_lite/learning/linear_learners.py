"""Learners that work on the controls matrix: OLS, Lasso, ridge, elastic net and post-Lasso.

One pass gives each cell's moments. After that, least squares, with or without a penalty, is fitted
and cross-validated on any set of cells without another look at the rows.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from ..errors import DataError
from ..numerics.lasso import Ridge, refit, solve_lasso
from ..numerics.least_squares import GRAM_PIVOT, LeastSquares, independent_by_cholesky
from ..numerics.logistic import logistic
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, Groups, group_sums, means, sums_of_squares, take_rows, weighted
from ..numerics.standardised import GramOnDemand, Standardised, is_wide
from .folds import Split, inner_folds
from .plugin_lasso import PluginLasso, PluginPenalty
from .tuning import Tuning

REMEMBERED_CELLS = 2**25


class Training:
    """Some targets on one matrix, ready to be fitted on any set of cells.

    Only the rows in `among` train, as when each arm of a trial has its own regression. The
    columns at the positions `free` carry no penalty.
    """

    def __init__(
        self,
        matrix: Matrix,
        targets: Array,
        split: Split,
        weights: Array | None = None,
        among: Array | None = None,
        clusters: Sequence[Groups] = (),
        free: Sequence[int] | Array = (),
    ):
        self.matrix, self.targets, self.weights, self.clusters = matrix, targets, weights, clusters
        self.free = np.asarray(free, dtype=np.intp)
        self.split = split
        self.n_cells, self.wide = split.n_cells, is_wide(matrix)
        self.cell = split.cell_among(among)
        self.counts = group_sums(None, self.cell, self.n_cells + 1)[:-1]
        self.centre = means(targets, weights)
        self.last_logit: dict[Hashable, Array] = {}
        self._remembered: dict[Hashable, Any] = {}

    @cached_property
    def _by_cell(self) -> tuple[Array, Array, Array]:
        targets = self.targets - self.centre
        squares = group_sums(weighted(targets**2, self.weights), self.cell, self.n_cells + 1)
        return *self.matrix.moments_by(self.cell, self.n_cells, targets, self.weights), squares[:-1]

    def moments(self, cells: Array) -> tuple[Array, Array, Array]:
        chosen = np.flatnonzero(cells).tolist()
        gram, cross, squares = (reduce(np.add, [each[j] for j in chosen]) for each in self._by_cell)
        return gram, cross, squares

    def row_weights(self, cells: Array) -> Array:
        return weighted(take_rows(np.append(cells, False).astype(float), self.cell), self.weights)

    def remember(self, key: Hashable, compute: Callable[[], Any]) -> Any:
        """Neighbouring folds tune on the same cells, so recent work is worth keeping."""
        if key not in self._remembered:
            size = self.matrix.n_columns * (
                self.matrix.n_rows if self.wide else self.matrix.n_columns
            )
            if len(self._remembered) > max(REMEMBERED_CELLS // size, 12):
                del self._remembered[next(iter(self._remembered))]
            self._remembered[key] = compute()
        return self._remembered[key]

    def standardised(self, cells: Array) -> Standardised:
        def compute() -> Standardised:
            if self.wide:
                return Standardised.of(self.matrix, self.targets, self.row_weights(cells))
            return Standardised.from_moments(self.matrix, *self.moments(cells), self.centre)

        return self.remember(cells.tobytes(), compute)

    def scorer(self, cells: Array, target: int) -> Callable[[Array], float]:
        """The squared error on these cells, as a function of the coefficients."""
        if self.wide:
            weights, y = self.row_weights(cells), self.targets[:, target]
            rows = np.flatnonzero(weights)
            matrix = self.matrix.take(rows)
            return lambda coef: float(sums_of_squares(y[rows] - matrix.matvec(coef), weights[rows]))
        gram, cross, squares = self.moments(cells)
        centre, total = self.centre[target], float(squares[target])
        pull = 2 * cross[:, target]

        def error(coef: Array) -> float:
            coef = coef.copy()
            coef[0] -= centre
            return total + coef @ (gram @ coef - pull)

        return error

    def held_out_error(self, learner: "LinearLearner", target: int) -> float:
        """The mean squared error of the cross-fitted predictions, without making them."""
        total = sum(
            self.scorer(self.split.fold == fold, target)(learner.fit(self, target, cells, False))
            for fold, cells in enumerate(self.split.training)
        )
        return max(float(total), 0) / self._by_cell[0][:, 0, 0].sum()


@dataclass(frozen=True)
class LinearLearner:
    """`fit` returns coefficients on the matrix; for a `probability`, those of a logit."""

    name: str
    smooth: bool = False  # whether it expands the variables by itself

    def fit(self, data: Training, target: int, cells: Array, probability: bool) -> Array:
        raise NotImplementedError

    def lasso_path(self, data: Training, target: int, cells: Array) -> "Tuned | None":
        """For a picture of the coefficients as the penalty falls."""
        return None

    def tuning(self, data: Training, target: int, cells: Array) -> Tuning | None:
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
        coef = refit(moments, moments.cross[:, target], np.flatnonzero(moments.varies))
        return moments.matrix_coef(coef, target)


@dataclass(frozen=True)
class Plugin(LinearLearner):
    penalty: PluginPenalty = PluginPenalty()  # noqa: RUF009 (it is frozen)

    def fit(self, data: Training, target: int, cells: Array, probability: bool) -> Array:
        weights = data.row_weights(cells)
        moments = data.standardised(cells)
        lasso = PluginLasso(
            data.matrix, data.targets, self.penalty, weights, data.clusters, moments, data.free
        )
        return lasso.fit_logistic(target) if probability else lasso.fit(target)

    def lasso_path(self, data: Training, target: int, cells: Array) -> "Tuned":
        return Path(data.standardised(cells), target, 1.0, 0.0, data.free), None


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


Tuned = tuple[Path, float | None]  # with the depth that cross-validation chose, if it did


@dataclass(frozen=True)
class CrossValidated(LinearLearner):
    lasso: float = 1.0
    ridge: float = 0.0
    penalty: float | None = None  # in place of cross-validation

    def fit(self, data: Training, target: int, cells: Array, probability: bool) -> Array:
        path, depth = self._tuned(data, target, cells)
        if not probability:
            return path.coef(depth).copy()
        # The logit's gradient is the linear model's, X'(y - p), so the tuned penalty carries over.
        moments, (lasso, ridge) = path.moments, path.penalties(depth)
        share = moments.target_mean[target]
        y, weights = data.targets[:, target], data.row_weights(cells)
        ridge *= share * (1 - share)
        # With every column penalised there is one minimum, and the last fold's lies near it.
        near = None if len(data.free) else data.last_logit.get((self, target))
        coef = logistic(data.matrix, y, weights, lasso, ridge, moments.scale, data.free, near)
        data.last_logit[self, target] = coef
        return coef

    def lasso_path(self, data: Training, target: int, cells: Array) -> Tuned | None:
        return self._tuned(data, target, cells) if self.lasso else None

    def tuning(self, data: Training, target: int, cells: Array) -> Tuning | None:
        if self.penalty is not None:
            return None
        path, (best, errors) = self.path(data, target, cells), self._searched(data, target, cells)
        depths = sorted(errors)
        tried = np.array([path.penalty(depth) for depth in depths])
        mean_squares = np.array([errors[depth] for depth in depths]) / path.moments.mass
        return Tuning("penalty", path.penalty(best), tried, mean_squares)

    def _tuned(self, data: Training, target: int, cells: Array) -> tuple[Path, float]:
        path = self.path(data, target, cells)
        if self.penalty is not None:
            return path, path.depth(self.penalty)
        return path, self._searched(data, target, cells)[0]

    def _searched(
        self, data: Training, target: int, cells: Array
    ) -> tuple[float, dict[float, float]]:
        key = "depth", self, target, cells.tobytes()
        return data.remember(key, lambda: self.tune(data, target, cells))

    def path(self, data: Training, target: int, cells: Array) -> Path:
        return data.remember(
            (self, target, cells.tobytes()),
            lambda: Path(data.standardised(cells), target, self.lasso, self.ridge, data.free),
        )

    def tune(self, data: Training, target: int, cells: Array) -> tuple[float, dict[float, float]]:
        """Halve the penalty until the cross-validated error turns up, then look more closely."""
        trials = [
            (self.path(data, target, fitted), data.scorer(scored, target))
            for fitted, scored in inner_folds(cells & (data.counts > 0))
            if fitted.any()
        ]
        errors: dict[float, float] = {}

        def best_after(*depths: float) -> float:
            for depth in depths:
                errors[depth] = sum(score(path.coef(depth)) for path, score in trials)
            # Among errors equal but for rounding, the largest penalty wins.
            least = min(errors.values())
            return min(d for d, error in errors.items() if error <= least + 1e-10 * abs(errors[0]))

        short_of_rows = self.lasso and data.matrix.n_columns > data.counts[cells].sum()
        deepest = 7 if short_of_rows else 14
        for depth in range(deepest + 1):
            best = best_after(depth)
            if depth >= 4 and depth - best >= 2 - (errors[depth] > 1.05 * errors[best]):
                break
        for step in (0.5, 0.25):
            best = best_after(*(d for d in (best - step, best + step) if 0 <= d <= deepest))
        return best, errors
