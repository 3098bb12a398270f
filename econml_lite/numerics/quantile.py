"""Exact quantile regression, plain or with an l1 penalty. Weights are positive."""

import numpy as np

from .least_squares import LeastSquares
from .matrix import Matrix, check_memory
from .quantile_lp import QuantileFit, interior_point, without_rounding
from .rows import Array

MANY_ROWS = 4_000  # from here on, it pays to set aside the rows that are far from the fit


def check_loss(residuals: Array, tau: float) -> Array:
    """rho_tau(u) = u (tau - 1[u < 0])."""
    return residuals * (tau - (residuals < 0))


class QuantileProblem:
    """Minimise sum w rho_tau(y - x b) at any quantile. Redundant columns get a zero coefficient."""

    def __init__(self, x: Matrix, y: Array, weights: Array | None = None):
        check_memory(x.n_stored, x.n_columns, "Quantile regression")
        # Work with a y of size 1 and orthonormal columns, so that units cannot matter.
        self.centre = _centre(x, y)
        y = y - self.centre
        self.unit = float(np.median(np.abs(y[y != 0]))) if y.any() else 1.0
        self.y = y / self.unit
        self.w = np.ones(len(y)) if weights is None else weights / weights.mean()
        least_squares = LeastSquares(x, np.empty((len(y), 0)), None if weights is None else self.w)
        self.kept, self.basis = least_squares.kept, least_squares.inverse_root * np.sqrt(len(y))
        self.x = Matrix(x.times(self.basis).rows[:], x.index)
        self.sway = np.sqrt(self.x.row_squares()) + 1e-6  # how far an error in b moves each fit

    def solve(self, tau: float, near: QuantileFit | None = None) -> QuantileFit:
        """The exact solution. A fit at a nearby quantile gives a head start."""
        n, p = self.x.n_rows, self.x.n_columns
        # With no such fit, start from least squares, less the wildest outliers.
        guess = self.y.clip(-100, 100) if near is None else self.y - near.residuals / self.unit
        b = self.x.crossprod(self.w * guess) / n
        if n < max(MANY_ROWS, 40 * p):
            fit = interior_point(self.x.to_array(), self.y, self.w, tau, b)
        else:
            band = int(2 * np.sqrt(n * p))
            b = self._smoothed_fit(tau, b, n // 3 if near is None else 2 * band, band)
            fit = self._solve_in_band(tau, b, band)
        return QuantileFit(self._in_users_units(fit.coef), fit.residuals * self.unit, fit.scores)

    def _in_users_units(self, b: Array) -> Array:
        """Ties often make a coefficient exactly zero, and it should not come out as 1e-17."""
        coef, size = self.basis @ b, np.linalg.norm(np.linalg.inv(self.basis[self.kept]), axis=0)
        coef[self.kept] = without_rounding(coef[self.kept] * size, b) / size * self.unit
        coef[0] += self.centre
        return coef

    def _smoothed_fit(self, tau: float, b: Array, rounded: int, fewest: int) -> Array:
        """A close guess: Newton's method, with the loss's corner rounded for ever fewer rows."""
        residuals = self.y - self.x.matvec(b)
        for _ in range(30):
            h = np.partition(np.abs(residuals) / self.sway, rounded)[rounded] * self.sway
            if h.max() < 1e-6:  # that many rows are on the fit already
                break
            loss, scores = _smoothed_loss(residuals, self.w, tau, h)
            inside = np.flatnonzero(np.abs(residuals) <= h)
            hessian = self.x.take(inside).gram(self.w[inside] / h[inside] / 2)
            hessian += np.eye(len(b)) * 1e-3 * hessian.diagonal().mean()  # for rare categories
            step = np.linalg.lstsq(hessian, self.x.crossprod(scores))[0]
            move = self.x.matvec(step)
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
        guess = self.y - self.x.matvec(b)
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
        kept = np.flatnonzero(side == 0)
        pools = [pool for pool in (side < 0, side > 0) if pool.any()]
        totals = [self.w @ pool for pool in pools]
        shares = [self.w * pool / total for pool, total in zip(pools, totals, strict=True)]
        x = np.vstack([self.x.take(kept).to_array(), *map(self.x.crossprod, shares)])
        y = np.r_[self.y[kept], [share @ self.y for share in shares]]
        fit = interior_point(x, y, np.r_[self.w[kept], totals], tau, b)
        scores = np.empty(len(side))
        scores[kept] = fit.scores[: len(kept)]
        for pool, score in zip(pools, fit.scores[len(kept) :], strict=True):
            scores[pool] = score
        residuals = without_rounding(self.y - self.x.matvec(fit.coef), fit.coef)
        return QuantileFit(fit.coef, residuals, scores)


def _centre(x: Matrix, y: Array) -> float:
    """What the intercept, if there is one, can take off y to leave less rounding error."""
    return 0.0 if x.shift is None else float(np.median(y))


def _smoothed_loss(residuals: Array, w: Array, tau: float, h: Array) -> tuple[float, Array]:
    """The check loss made quadratic within h of its corner, and each row's slope."""
    side = (residuals / h).clip(-1, 1)
    scores = w * (tau - 0.5 + side / 2)
    return scores @ residuals - (w * h) @ side**2 / 4, scores


def l1_quantile(
    x: Matrix, y: Array, tau: float, penalty: Array, weights: Array | None = None
) -> QuantileFit:
    """Minimise sum w rho_tau(y - x b) + sum penalty |b|, where the first column has no penalty.

    A coefficient may stay at zero while its column's score is within its penalty. So we solve
    for a few columns and add those that break this rule, which keeps p > n cheap.
    """
    w, centre = np.ones(len(y)) if weights is None else weights, _centre(x, y)
    working = np.flatnonzero(penalty == 0)
    while True:
        fit = _solve_penalised(x.select(working), y - centre, tau, penalty[working], w)
        outside = np.setdiff1d(np.arange(len(penalty)), working)
        pressure = np.abs(x.crossprod(w * fit.scores))[outside] / penalty[outside]
        wanted = min(np.count_nonzero(pressure > 1 + 1e-9), 20 + len(working))
        if not wanted:
            coef = np.zeros(len(penalty))
            coef[working] = fit.coef
            coef[0] += centre
            return fit._replace(coef=coef)
        working = np.union1d(working, outside[np.argsort(-pressure)[:wanted]])


def _solve_penalised(x: Matrix, y: Array, tau: float, penalty: Array, w: Array) -> QuantileFit:
    """|b| = rho_tau(b) + rho_tau(-b), so each penalty is two more rows with an outcome of zero."""
    n, taxed = len(y), np.flatnonzero(penalty)
    size = np.sqrt(x.column_squares(None) / n)
    rows, tax, extra = np.diag(size)[taxed], penalty[taxed] / size[taxed], np.arange(2 * len(taxed))
    index = None if x.index is None else np.r_[x.index, x.n_stored + extra]
    longer = Matrix(np.vstack([x.rows[:], rows, -rows]), index)
    fit = QuantileProblem(longer, np.r_[y, 0 * extra], np.r_[w, tax, tax]).solve(tau)
    fit.coef[taxed[fit.residuals[n : n + len(taxed)] == 0]] = 0
    return QuantileFit(fit.coef, fit.residuals[:n], fit.scores[:n])
