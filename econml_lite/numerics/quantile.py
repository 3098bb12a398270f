"""Exact quantile regression, plain or with an l1 penalty. Weights are positive."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from ..errors import DataError
from .least_squares import LeastSquares
from .matrix import Matrix, check_memory
from .quantile_lp import QuantileFit, interior_point, without_rounding
from .quantile_network import UNEVEN_WEIGHTS, Network, is_worth_iterating
from .quantile_regressors import Regressors
from .rows import Array, Groups, group_sums
from .sparse_columns import SparseColumns
from .sparse_matrix import SparseMatrix
from .sparse_regression import NO_GROUP, SparseRegression, SparseRegressors

MOST_CROSSING = 10_000  # columns that each step must factor together
LEAST_LEFT = 1e-4  # of a sparse column's length, by the others; with less it needs a dense basis
MANY_ROWS = 4_000  # from here on, it pays to set aside the rows that are far from the fit


def check_loss(residuals: Array, tau: float) -> Array:
    """rho_tau(u) = u (tau - 1[u < 0])."""
    return residuals * (tau - (residuals < 0))


class QuantileProblem:
    """Minimise sum w rho_tau(y - x b - effect) at any quantile, with any number of fixed effects.

    Redundant columns get a zero coefficient; with effects, that includes the intercept. A row whose
    group is `NO_GROUP` has no effect. The effects, and the columns that `x` holds as sparse, are
    swept out of the others, and only those others have a `basis`.
    """

    def __init__(
        self, x: Matrix, y: Array, weights: Array | None = None, effects: Sequence[Groups] = ()
    ):
        n = len(y)
        self.w = np.ones(n) if weights is None else weights / weights.mean()
        self.effects, self.groups = effects, effects[0] if effects else None
        # Work with a y of size 1 and orthonormal columns, so that units cannot matter.
        if self.groups is None:
            self.centre = _centre(x, y)
            y = y - self.centre
        else:
            self.medians = pd.Series(y).groupby(self.groups.codes).median().loc[0:].to_numpy()
            y = y - np.append(self.medians, 0.0)[self.groups.codes]
        self.unit = float(np.median(np.abs(y[y != 0]))) if y.any() else 1.0
        self.y = y / self.unit

        self.regression = swept_out(x, effects, self.w)
        self.sparse: SparseColumns | None = None
        if self.regression is None:
            check_memory(x.n_stored, x.n_columns, "Quantile regression")
            dense = LeastSquares(x, np.empty((n, 0)), None if weights is None else self.w)
            self.kept, self.rank, root = dense.kept, dense.rank, dense.inverse_root
        else:
            dense, factored = self.regression.within, self.regression.factored
            self.kept, self.rank = self.regression.kept, self.regression.n_parameters
            root, lengths = self.regression.inverse_root, factored.lengths
            self._scale = np.sqrt(n) / np.where(lengths > 0, lengths, np.inf)
            self.sparse = factored.swept.scaled(self._scale)
        self._dense_kept, self._dense_basis = dense.kept, dense.inverse_root * np.sqrt(n)
        self.basis = root * np.sqrt(n)
        self.x = Matrix(dense.matrix.times(self._dense_basis).rows[:], dense.matrix.index)
        # Nearly collinear columns, such as powers of the year, lose digits on the way here.
        sizes = np.sqrt(x.column_squares(None) / n)
        self.noise = float(np.finfo(float).eps * (sizes @ np.abs(self.basis)).max(initial=0))
        squares = self.x.row_squares() + (self.sparse.row_squares() if self.sparse else 0)
        self.sway = np.sqrt(squares) + 1e-6  # how far an error in b moves each row's fit

    @property
    def n_dummies(self) -> int:
        """The parameters of the effects after the first."""
        return self.rank - len(self.kept) - (self.groups.count if self.groups else 0)

    @property
    def spans_constant(self) -> bool:
        """Whether the fit can shift up and down, as with an intercept or a full set of dummies."""
        n = len(self.w)
        return bool(self._crossprod(self.w) @ self._regress(np.ones(n)) / n > 1 - 1e-6)

    def within(self, mass: Array) -> Matrix:
        """What the effects and the sparse columns leave of `x`, under other weights."""
        if self.regression is None:
            return self.x
        return Matrix(self.regression.factored_at(mass).split(self.x.to_array())[1])

    def solve(self, tau: float, near: QuantileFit | None = None) -> QuantileFit:
        """The exact solution. A fit at a nearby quantile gives a head start."""
        n = len(self.y)
        # With no such fit, start from least squares, less the wildest outliers.
        guess = self.y.clip(-100, 100) if near is None else self.y - near.residuals / self.unit
        b = self._regress(guess)
        if n < max(MANY_ROWS, 40 * self.rank) or isinstance(self.sparse, Network):
            everything = Regressors(self.x.to_array(), self.sparse)
            fit = interior_point(everything, self.y, self.w, tau, b, self.noise)
        else:
            band = int(2 * np.sqrt(n * self.rank))
            b = self._smoothed_fit(tau, b, n // 3 if near is None else 2 * band, band)
            fit = self._solve_in_band(tau, b, band)
        return self._in_users_units(fit)

    def least_squares(self) -> tuple[Array, Array]:
        """The coefficients and residuals of the regression for the mean."""
        b = self._regress(self.y)
        fit = self._in_users_units(QuantileFit(b, self.y - self._fitted(b), np.empty(0)))
        return fit.coef, fit.residuals

    def _in_users_units(self, fit: QuantileFit) -> QuantileFit:
        kept, basis, regression = self._dense_kept, self._dense_basis, self.regression
        b, of_sparse = np.split(fit.coef, [len(kept)])
        coef, size = basis @ b, np.linalg.norm(np.linalg.inv(basis[kept]), axis=0)
        # Ties often make a coefficient exactly zero, and it should not come out as 1e-17.
        coef[kept] = without_rounding(coef[kept] * size, fit.coef) / size * self.unit
        effects: list[Array] = []
        if regression is not None:
            own = regression.factored.unswept(of_sparse * self._scale * self.unit)
            coef, effects = regression.coefficients(coef, own)
        if effects:
            effects[0] += self.medians
        else:
            coef[0] += self.centre
        return QuantileFit(coef, fit.residuals * self.unit, fit.scores, effects)

    def _regress(self, values: Array) -> Array:
        b = self.x.crossprod(self.w * values) / len(values)
        if self.regression is None:
            return b
        own = self.regression.factored.regress_swept(values)
        return np.r_[b, own / np.where(self._scale > 0, self._scale, np.inf)]

    def _fitted(self, b: Array) -> Array:
        if self.sparse is None:
            return self.x.matvec(b)
        return Regressors(self.x.to_array(), self.sparse).matvec(b)

    def _crossprod(self, values: Array) -> Array:
        if self.sparse is None:
            return self.x.crossprod(values)
        return Regressors(self.x.to_array(), self.sparse).crossprod(values)

    def _take(self, rows: Array) -> Regressors:
        return Regressors(self.x.take(rows).to_array(), self.sparse and self.sparse.take(rows))

    def _smoothed_fit(self, tau: float, b: Array, rounded: int, fewest: int) -> Array:
        """A close guess: Newton's method, with the loss's corner rounded for ever fewer rows."""
        residuals = self.y - self._fitted(b)
        for _ in range(30):
            h = np.partition(np.abs(residuals) / self.sway, rounded)[rounded] * self.sway
            if h.max() < 1e-6:  # that many rows are on the fit already
                break
            loss, scores = _smoothed_loss(residuals, self.w, tau, h)
            inside = np.flatnonzero(np.abs(residuals) <= h)
            curvature = self.w[inside] / h[inside] / 2
            ridge = 1e-3 * curvature @ self.sway[inside] ** 2 / len(b)  # for rare categories
            step = self._take(inside).normal_equations(curvature, ridge)(self._crossprod(scores))
            move = self._fitted(step)
            while _smoothed_loss(residuals - move, self.w, tau, h)[0] > loss:
                step, move = step / 2, move / 2
            b, residuals = b + step, residuals - move
            if np.mean(np.abs(move) / h) < 0.3:
                if rounded <= fewest:
                    break
                rounded = max(fewest, rounded // 3)
        return b

    def _solve_in_band(self, tau: float, b: Array, band: int) -> QuantileFit:
        """Keep the rows near a guess, and pool the rest into one row below and one above.

        Pooling can only lower the loss, and leaves it unchanged if no pooled row changes side.
        A solution at which none does therefore solves the full problem (Portnoy and Koenker 1997).
        """
        guess = self.y - self._fitted(b)
        distance = np.abs(guess) / self.sway
        kept = distance <= np.partition(distance, band)[band]
        while True:
            fit = self._solve_pooled(tau, b, np.where(kept, 0, np.sign(guess)))
            crossed = ~kept & (fit.residuals * guess < 0)
            if not crossed.any():
                return fit
            if crossed.sum() < band / 2:
                kept |= crossed
            else:
                band = min(2 * band, len(kept) - 1)
                kept |= distance <= np.partition(distance, band)[band]

    def _solve_pooled(self, tau: float, b: Array, side: Array) -> QuantileFit:
        """Each pool becomes its mean row. Groups are pooled apart, so that a row is in one."""
        kept, far = np.flatnonzero(side == 0), np.flatnonzero(side)
        above = (side[far] > 0).astype(np.intp)
        pools = Groups.of(above if self.sparse is None else 2 * self.sparse.codes[far] + above)
        codes = np.full(len(side), pools.count)  # a last pool, never used, takes the kept rows
        codes[far] = pools.codes
        totals = pools.mass(self.w[far])
        x_sums = self.x.group_sums(self.w, codes, pools.count + 1)[:-1]
        y_sums = group_sums(self.w * self.y, codes, pools.count + 1)[:-1]
        sparse = None
        if self.sparse is not None:
            shares = np.r_[np.ones(len(kept)), self.w[far] / totals[pools.codes]]
            at = np.r_[np.arange(len(kept)), len(kept) + pools.codes], np.r_[kept, far]
            sparse = self.sparse.mixed(
                csr_array((shares, at), (len(kept) + pools.count, len(side)))
            )
        x = Regressors(np.vstack([self.x.take(kept).to_array(), x_sums / totals[:, None]]), sparse)
        y, w = np.r_[self.y[kept], y_sums / totals], np.r_[self.w[kept], totals]
        fit = interior_point(x, y, w, tau, b, self.noise)
        scores = np.empty(len(side))
        scores[kept], scores[far] = fit.scores[: len(kept)], fit.scores[len(kept) + pools.codes]
        residuals = without_rounding(self.y - self._fitted(fit.coef), fit.coef)
        return QuantileFit(fit.coef, residuals, scores)


def swept_out(x: Matrix, effects: Sequence[Groups], w: Array) -> SparseRegression | None:
    """None if there is nothing to sweep. Nearly collinear sparse columns are treated as dense."""
    if not effects and not isinstance(x, SparseMatrix):
        return None
    regressors = SparseRegressors.of(x, effects)
    is_pair = len(effects) == 2 and not isinstance(x, SparseMatrix)
    is_large = regressors.n_crossing > MOST_CROSSING
    if is_pair and (is_large or is_worth_iterating(regressors.n_crossing, x.n_rows, x.n_columns)):
        regressors = replace(regressors, columns=Network.of(regressors.columns))
    elif is_large:
        raise DataError(
            "With slopes by group or a third large effect, only one set of groups may have any "
            f"size. The others add {regressors.n_crossing:,} columns, and the limit is "
            f"{MOST_CROSSING:,}. Use coarser groups, or unconditional=True."
        )
    found = regressors.regression(w)
    if isinstance(x, SparseMatrix) and (found is None or found.factored.least_left < LEAST_LEFT):
        return swept_out(Matrix(x.to_array(), None, x.shift), effects, w)
    if found is None:
        raise DataError(UNEVEN_WEIGHTS)
    return found


def _centre(x: Matrix, y: Array) -> float:
    """What the intercept, if there is one, can take off y to leave less rounding error."""
    return 0.0 if x.shift is None else float(np.median(y))


def _smoothed_loss(residuals: Array, w: Array, tau: float, h: Array) -> tuple[float, Array]:
    """The check loss made quadratic within h of its corner, and each row's slope."""
    side = (residuals / h).clip(-1, 1)
    scores = w * (tau - 0.5 + side / 2)
    return scores @ residuals - (w * h) @ side**2 / 4, scores


def l1_quantile(
    x: Matrix,
    y: Array,
    tau: float,
    penalty: Array,
    weights: Array | None = None,
    effects: Sequence[Groups] = (),
) -> QuantileFit:
    """Minimise sum w rho_tau(y - x b - effect) + sum penalty |b|. The first column is free.

    A coefficient may stay at zero while its column's score is within its penalty. So we solve
    for a few columns and add those that break this rule, which keeps p > n cheap.
    """
    w, centre = np.ones(len(y)) if weights is None else weights, _centre(x, y)
    working = np.flatnonzero(penalty == 0)
    while True:
        fit = _solve_penalised(x.select(working), y - centre, tau, penalty[working], w, effects)
        outside = np.setdiff1d(np.arange(len(penalty)), working)
        pressure = np.abs(x.crossprod(w * fit.scores))[outside] / penalty[outside]
        wanted = min(np.count_nonzero(pressure > 1 + 1e-9), 20 + len(working))
        if not wanted:
            coef = np.zeros(len(penalty))
            coef[working] = fit.coef
            coef[0] += centre
            return fit._replace(coef=coef)
        working = np.union1d(working, outside[np.argsort(-pressure)[:wanted]])


def _solve_penalised(
    x: Matrix, y: Array, tau: float, penalty: Array, w: Array, effects: Sequence[Groups]
) -> QuantileFit:
    """|b| = rho_tau(b) + rho_tau(-b), so each penalty is two more rows with an outcome of zero."""
    n, taxed = len(y), np.flatnonzero(penalty)
    size = np.sqrt(x.column_squares(None) / n)
    rows, tax, extra = np.diag(size)[taxed], penalty[taxed] / size[taxed], np.arange(2 * len(taxed))
    index = None if x.index is None else np.r_[x.index, x.n_stored + extra]
    longer = Matrix(np.vstack([x.rows[:], rows, -rows]), index)
    effects = [Groups(np.r_[e.codes, np.full(len(extra), NO_GROUP)], e.count) for e in effects]
    fit = QuantileProblem(longer, np.r_[y, 0 * extra], np.r_[w, tax, tax], effects).solve(tau)
    fit.coef[taxed[fit.residuals[n : n + len(taxed)] == 0]] = 0
    return fit._replace(residuals=fit.residuals[:n], scores=fit.scores[:n])
