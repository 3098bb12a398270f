"""The Lasso with a penalty from theory (Belloni, Chen, Chernozhukov and Hansen 2012)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from ..errors import check_count, check_positive, check_share
from ..numerics.lasso import Lassos, refit
from ..numerics.logistic import logistic
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, Groups, side_by_side, sums, sums_of_squares, weighted
from ..numerics.standardised import Standardised

STARTING_COLUMNS = 5
SCORED_CELLS = 2**22  # the most residuals, or clusters' scores, that are held at once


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
    """The sum of squares of each column's score, (x_j - mean_j) * e, over rows or clusters.

    Several columns of errors give a row each.
    """
    if errors.ndim == 1:
        return score_squares(x, side_by_side(errors), mean, clusters)[0]
    if not clusters:
        return x.column_squares(errors**2, mean).T
    squares = []
    for groups in clusters:  # with two ways, the larger guards against both
        totals = x.group_crossprods(errors, groups.codes, groups.count)
        totals = totals - totals[:, :, :1] * mean
        squares.append(sums_of_squares(totals))
    return np.max(squares, axis=0)


class PluginLasso:
    """Plug-in Lassos of several targets on one matrix with an intercept, sharing its moments.

    Rows of zero weight take no part, which is how a training sample is chosen. The columns at the
    positions `free` carry no penalty. Those at `floored` have at least the loading that they would
    have if every row were equally noisy.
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
        floored: Sequence[int] | Array = (),
    ):
        self.floored = np.asarray(floored, dtype=np.intp)
        self.free = np.isin(np.arange(matrix.n_columns), free)
        self.n = matrix.n_rows if weights is None else int(sums(weights > 0))
        self.weights = None if weights is None else weights * (self.n / sums(weights))
        self.matrix, self.targets, self.penalty, self.clusters = matrix, targets, penalty, clusters
        self.moments = (moments or Standardised.of(matrix, targets, weights)).with_mass(self.n)
        self._known: dict[tuple[int, bytes], Array] = {}  # loadings, by target and coefficients

    def fit(self, target: int, candidates: Array | None = None) -> Array:
        """Coefficients on the matrix. `candidates` marks the columns that may enter."""
        return self.fit_each([target], candidates)[:, 0]

    def fit_each(self, targets: Sequence[int] | Array, candidates: Array | None = None) -> Array:
        """A column of coefficients for each target, which may have its own row of `candidates`.

        The Lassos take their turns together, so that they share each pass over the rows.
        """
        moments, post, targets = self.moments, self.penalty.post, np.asarray(targets)
        cross, squares = moments.cross.T[targets], moments.target_squares[targets]
        allowed = moments.varies if candidates is None else moments.varies & candidates
        allowed = np.broadcast_to(allowed, cross.shape)
        counts = (allowed & ~self.free).sum(axis=1).tolist()
        half_level = np.array([[self.penalty.level_for(self.n, p) / 2] for p in counts])
        # A perfect fit has no noise, but the problem still needs a penalty to be well posed.
        least = 1e-7 * np.sqrt(squares)[:, None]

        coef = np.array([self._start(*each) for each in zip(targets, allowed, strict=True)])
        lassos, shrunk, rss = Lassos([moments.gram]), np.zeros_like(coef), squares.copy()
        going = np.flatnonzero(allowed.any(axis=1))
        for iteration in range(self.penalty.max_iterations):
            if not len(going):
                break
            level = half_level[going] / 2 if post and not iteration else half_level[going]
            loadings = self._loadings_at(targets[going], coef[going])
            penalty = np.maximum(level * loadings / moments.scale, least[going]) * ~self.free
            penalty[~allowed[going]] = np.inf
            shrunk[going] = lassos.solve(
                np.zeros_like(going), cross[going], penalty, shrunk[going], np.zeros(())
            )
            for j in going:
                selected = np.flatnonzero(shrunk[j])
                coef[j] = refit(moments, cross[j], selected) if post else shrunk[j]
            explained = np.vecdot(coef[going], 2 * cross[going] - moments.gram.times(coef[going]))
            before, rss[going] = rss[going], squares[going] - explained
            has_moved = np.abs(before - rss[going]) > 1e-10 * squares[going]
            going = going[has_moved & shrunk[going].any(axis=1)]
        return self._on_matrix(targets, coef)

    def _start(self, target: int, allowed: Array) -> Array:
        """The first residual comes from the few columns most correlated with the target."""
        cross, squares = self.moments.cross[:, target], self.moments.target_squares[target]
        penalised = np.flatnonzero(allowed & ~self.free)
        # Rounding puts columns that are equal but for their units in one order.
        strength = np.round(np.abs(cross[penalised]) / np.sqrt(squares or 1), 10)
        strongest = penalised[np.argsort(-strength, kind="stable")]
        strongest = strongest[: min(STARTING_COLUMNS, self.n // 2)]
        free = np.flatnonzero(allowed & self.free)
        return refit(self.moments, cross, np.union1d(strongest, free))

    def _on_matrix(self, targets: Array, coef: Array) -> Array:
        pairs = zip(coef, targets, strict=True)
        return np.transpose([self.moments.matrix_coef(*pair) for pair in pairs])

    def _loadings_at(self, targets: Array, coef: Array) -> Array:
        """For each row of standardised coefficients. The same selection often comes up again."""
        keys = [(target, row.tobytes()) for target, row in zip(targets, coef, strict=True)]
        new = list({key: j for j, key in enumerate(keys) if key not in self._known}.values())
        sizes = [self.matrix.n_rows, *(g.count * self.matrix.n_columns for g in self.clusters)]
        at_once = max(SCORED_CELLS // max(sizes), 1)
        for start in range(0, len(new), at_once):
            some = new[start : start + at_once]
            found = self.loadings(targets[some], self._on_matrix(targets[some], coef[some]))
            self._known.update(zip((keys[j] for j in some), found, strict=True))
        return np.array([self._known[key] for key in keys])

    def loadings(self, target: int | Array, coef: Array) -> Array:
        """The standard deviation of each column's score, x_j * e, for one target or several."""
        errors = weighted(self.targets[:, target] - self.matrix.matvec(coef), self.weights)
        squares = score_squares(self.matrix, errors, self.moments.mean, self.clusters)
        if len(self.floored):
            spread = self._spreads[self.floored]
            least = np.multiply.outer(sums_of_squares(errors) / self.n, spread)
            squares[..., self.floored] = np.maximum(squares[..., self.floored], least)
        return np.sqrt(squares / self.n)

    @cached_property
    def _spreads(self) -> Array:
        """Each column's sum of squares about its mean."""
        return self.matrix.column_squares(None, self.moments.mean)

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
