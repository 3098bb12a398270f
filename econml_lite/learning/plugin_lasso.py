"""The Lasso with a penalty from theory (Belloni, Chen, Chernozhukov and Hansen 2012)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from ..errors import check_count, check_positive, check_share
from ..numerics.lasso import refit, solve_lasso
from ..numerics.logistic import logistic
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, Groups, sums, weighted
from ..numerics.standardised import Standardised

STARTING_COLUMNS = 5


@dataclass(frozen=True)
class PluginPenalty:
    """A penalty just large enough to drown the noise in the score.

    The Lasso minimises RSS + level * sum_j loading_j |b_j|, where
    level = 2 c sqrt(n) qnorm(1 - gamma / (2 p)) and loading_j = sqrt(mean(x_j^2 e^2)).

    Parameters
    ----------
    c
        The slack above the noise: 1.1 by default, or 0.5 without the refit.
    gamma
        The chance that noise exceeds the penalty: 0.1 / log(n) by default.
    post
        Whether to refit the selected columns by least squares.
    max_iterations
        How often the loadings are re-estimated from the residual e, at most.
    level
        A fixed level, in place of the formula.
    """

    c: float | None = None
    gamma: float | None = None
    post: bool = True
    max_iterations: int = 15
    level: float | None = None

    def __post_init__(self) -> None:
        check_count("max_iterations", self.max_iterations, 1)
        for name in ("c", "level"):
            if (value := getattr(self, name)) is not None:
                check_positive(name, value)
        if self.gamma is not None:
            check_share("gamma", self.gamma)

    def level_for(self, n: int, p: int) -> float:
        """The penalty's level, lambda.

        Parameters
        ----------
        n, p
            The numbers of rows and of penalised columns.
        """
        if self.level is not None:
            return self.level
        c = self.c or (1.1 if self.post else 0.5)
        gamma = self.gamma or 0.1 / np.log(max(n, 2))
        return float(2 * c * np.sqrt(n) * -ndtri(gamma / (2 * max(p, 1))))


def score_squares(x: Matrix, errors: Array, mean: Array, clusters: Sequence[Groups] = ()) -> Array:
    """The sum of squares of each column's score, (x_j - mean_j) * e, over rows or clusters."""
    if not clusters:
        return x.column_squares(errors**2, mean)
    squares = []
    for groups in clusters:  # with two ways, the larger guards against both
        totals = x.group_sums(errors, groups.codes, groups.count)
        squares.append(((totals - np.outer(totals[:, 0], mean)) ** 2).sum(axis=0))
    return np.max(squares, axis=0)


class PluginLasso:
    """Plug-in Lassos of several targets on one matrix with an intercept, sharing its moments.

    Rows of zero weight take no part, which is how a training sample is chosen. The columns at the
    positions `free` carry no penalty.
    """

    def __init__(
        self,
        matrix: Matrix,
        targets: Array,
        penalty: PluginPenalty,
        weights: Array | None = None,
        clusters: Sequence[Groups] = (),
        moments: Standardised | None = None,
        free: Sequence[int] | Array = (),
    ):
        self.free = np.isin(np.arange(matrix.n_columns), free)
        self.n = matrix.n_rows if weights is None else int(sums(weights > 0))
        self.weights = None if weights is None else weights * (self.n / sums(weights))
        self.matrix, self.targets, self.penalty, self.clusters = matrix, targets, penalty, clusters
        self.moments = (moments or Standardised.of(matrix, targets, weights)).with_mass(self.n)

    def fit(self, target: int, candidates: Array | None = None) -> Array:
        """Coefficients on the matrix. `candidates` marks the columns that may enter."""
        moments, post = self.moments, self.penalty.post
        cross, squares = moments.cross[:, target], moments.target_squares[target]
        allowed = moments.varies if candidates is None else moments.varies & candidates
        free = allowed & self.free
        penalised = allowed & ~free
        half_level = self.penalty.level_for(self.n, int(penalised.sum())) / 2
        # The first residual comes from the few columns most correlated with the target.
        # Rounding puts columns that are equal but for their units in one order.
        strength = np.round(np.abs(cross) / np.sqrt(squares or 1), 10)
        strongest = np.flatnonzero(penalised)[np.argsort(-strength[penalised], kind="stable")]
        strongest = strongest[: min(STARTING_COLUMNS, self.n // 2)]
        coef = refit(moments, cross, np.union1d(strongest, np.flatnonzero(free)))
        shrunk, rss = np.zeros_like(coef), squares
        known: dict[bytes, Array] = {}  # the loop often alternates between two selections
        for iteration in range(self.penalty.max_iterations if allowed.any() else 0):
            if (key := coef.tobytes()) not in known:
                known[key] = self.loadings(target, moments.matrix_coef(coef, target))
            level = half_level / 2 if post and not iteration else half_level
            # A perfect fit has no noise, but the problem still needs a penalty to be well posed.
            penalty = np.maximum(level * known[key] / moments.scale, 1e-7 * np.sqrt(squares))
            penalty[free] = 0
            shrunk = solve_lasso(moments.gram, cross, np.where(allowed, penalty, np.inf), shrunk)
            selected = np.flatnonzero(shrunk)
            coef = refit(moments, cross, selected) if post else shrunk
            explained = coef @ (2 * cross - moments.gram.times(coef[None])[0])
            before, rss = rss, squares - explained
            if not len(selected) or abs(before - rss) <= 1e-10 * squares:
                break
        return moments.matrix_coef(coef, target)

    def residual(self, target: int, coef: Array) -> Array:
        return self.targets[:, target] - self.matrix.matvec(coef)

    def loadings(self, target: int, coef: Array) -> Array:
        """The standard deviation of each column's score, x_j * e."""
        errors = weighted(self.residual(target, coef), self.weights)
        squares = score_squares(self.matrix, errors, self.moments.mean, self.clusters)
        return np.sqrt(squares / self.n)

    def fit_logistic(self, target: int) -> Array:
        """The logistic Lasso for a 0/1 target, with hdm's penalty."""
        moments, y = self.moments, self.targets[:, target]
        level = self.penalty.level_for(self.n, int((moments.varies & ~self.free).sum()))
        level = level if self.penalty.level else level / 4
        lasso = level / 2 / np.sqrt(self.n) * self._design_effect(target)
        coef = logistic(
            self.matrix, y, self.weights, lasso, 0, moments.scale, np.flatnonzero(self.free)
        )
        if self.penalty.post:
            selected = np.union1d([0], np.flatnonzero(coef))
            coef[selected] = logistic(self.matrix.select(selected), y, self.weights)
        return coef

    def _design_effect(self, target: int) -> float:
        """How much noisier weights and clusters make a typical score."""
        moments = self.moments
        has_signal = moments.varies.any() and moments.target_squares[target] > 0
        if not has_signal or (not self.clusters and self.weights is None):
            return 1.0
        if not self.clusters and self.weights is not None:
            return float(np.sqrt(sums(self.weights**2) / self.n))
        loadings = self.loadings(target, self.fit(target))[moments.varies]
        independent = moments.scale[moments.varies] * np.sqrt(moments.target_squares[target])
        return max(float(np.median(loadings / independent)) * self.n, 1.0)
