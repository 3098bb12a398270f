"""Learners that work on the controls matrix: OLS, Lasso, ridge, elastic net and post-Lasso."""

from dataclasses import dataclass

import numpy as np

from ..errors import DataError
from ..numerics.lasso import refit
from ..numerics.least_squares import LeastSquares
from ..numerics.logistic import logistic
from ..numerics.rows import Array
from .folds import inner_folds
from .penalty_path import Path
from .plugin_lasso import PluginLasso, PluginPenalty
from .training import Training
from .tuning import Tuning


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
