"""The linear programme behind quantile regression, solved by an interior-point method.

    primal:  minimise  sum w (tau u + (1 - tau) v)   where  y - x b = u - v  and  u, v >= 0
    dual:    maximise  sum w a y                     where  x' w (a - (1 - tau)) = 0, 0 <= a <= 1

At the optimum a is 1 above the fit and 0 below it. Mehrotra's predictor-corrector steps approach
that point from the inside (Portnoy and Koenker 1997). Once they show which rows lie on the fit,
we jump onto those rows and check the optimality conditions, so the answer is exact.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from .quantile_regressors import Regressors
from .rows import Array

MAX_STEPS = 500
ROUNDING = 1e-12
BALANCE = 1e-10
NEAR_TIE = 1e-9  # the search cannot always tell rows this close to the fit from those on it


class QuantileFit(NamedTuple):
    coef: Array
    residuals: Array  # exactly zero for rows on the fit
    scores: Array  # tau - 1[residual < 0]; on the fit, the value that solves x'w scores = 0
    effects: Sequence[Array] = ()  # the levels of each fixed effect


class Point(NamedTuple):
    """A point strictly inside the constraints, or a direction in which to move it."""

    b: Array
    u: Array
    v: Array
    a: Array
    rest: Array  # 1 - a, which subtraction would round to zero


class Tolerance(NamedTuple):
    residual: float  # below which a row is on the fit
    balance: float  # below which a column's mean score is zero


def interior_point(
    x: Regressors, y: Array, w: Array, tau: float, start: Array, noise: float = 0.0
) -> QuantileFit:
    """Minimise sum w rho_tau(y - x b). Give y a size near 1, and x'x / n near the identity.

    `noise` is the rounding error in x. Where many fits are equally good it tilts the objective a
    little, so no score can be asked to balance more closely than that.
    """
    balance = max(BALANCE, noise)
    for rounding in (ROUNDING, max(NEAR_TIE, noise)):
        if fit := _search(x, y, w, tau, start, Tolerance(rounding, balance)):
            return fit
    raise DataError(
        f"The quantile regression at tau={tau:g} did not converge. "
        "Look for nearly collinear regressors or extreme weights."
    )


def _search(
    x: Regressors, y: Array, w: Array, tau: float, start: Array, tolerance: Tolerance
) -> QuantileFit | None:
    point = _first_point(x, y, w, tau, start)
    pull, on_fit = np.zeros(len(y)), np.ones(len(y), dtype=bool)
    for _ in range(MAX_STEPS):
        # A row's weight in the Newton step grows without bound if it ends on the fit, else fades.
        last_pull, pull = pull, 1 / (point.u / point.rest + point.v / point.a)
        last_on_fit, on_fit = on_fit, pull > last_pull
        settled = np.count_nonzero(on_fit != last_on_fit) <= 2
        if settled and (fit := _exact_fit(x, y, w, tau, point, on_fit, tolerance)):
            return fit
        point = _next_point(x, w, tau, point, pull)
        if not min(point.u.min(), point.v.min()) > 1e-100:
            break
    return None


def without_rounding(residuals: Array, b: Array, rounding: float = ROUNDING) -> Array:
    """Set to zero the residuals that are only rounding error."""
    return np.where(np.abs(residuals) <= rounding * (1 + np.linalg.norm(b)), 0.0, residuals)


def _first_point(x: Regressors, y: Array, w: Array, tau: float, b: Array) -> Point:
    residuals = y - x.matvec(b)
    margin = 0.1 * np.average(np.abs(residuals), weights=w) + 1e-6
    u, v = np.maximum(residuals, 0) + margin, np.maximum(-residuals, 0) + margin
    return Point(b, u, v, np.full(len(y), 1 - tau), np.full(len(y), tau))


def _next_point(x: Regressors, w: Array, tau: float, point: Point, pull: Array) -> Point:
    b, u, v, a, rest = point
    solve = x.normal_equations(w * pull)

    def newton(aim_v: Array | float, aim_u: Array | float) -> tuple[Point, float, float]:
        """The direction to a v = a aim_v and rest u = rest aim_u, and how far each side can go."""
        target = u - v + aim_v - aim_u
        db = solve(x.crossprod(w * (pull * target + tau - rest)))
        da = pull * (target - x.matvec(db))
        du, dv = aim_u - u + u * da / rest, aim_v - v - v * da / a
        return Point(db, du, dv, da, -da), _reach(du / u, dv / v), _reach(da / a, -da / rest)

    gap = w @ (a * v + rest * u)
    d, primal, dual = newton(0.0, 0.0)
    gap_ahead = w @ (
        (a + dual * d.a) * (v + primal * d.v) + (rest + dual * d.rest) * (u + primal * d.u)
    )
    # The less the first direction achieves, the further from the boundary the second one aims.
    barrier = (gap_ahead / gap) ** 3 * gap / (2 * w.sum())
    d, primal, dual = newton((barrier - d.a * d.v) / a, (barrier - d.rest * d.u) / rest)
    # Stop well short of a boundary that blocks the step, or later steps would crawl along it.
    caution = 0.8 + 0.199 * min(primal, dual)
    primal, dual = caution * primal, caution * dual
    return Point(
        b + primal * d.b, u + primal * d.u, v + primal * d.v, a + dual * d.a, rest + dual * d.rest
    )


def _reach(first: Array, second: Array) -> float:
    """The longest step, up to 1, that keeps variables with these relative changes positive."""
    return 1 / max(-first.min(), -second.min(), 1.0)


def _exact_fit(
    x: Regressors, y: Array, w: Array, tau: float, point: Point, on_fit: Array, tolerance: Tolerance
) -> QuantileFit | None:
    """The nearest fit through the given rows, if scores exist that prove it optimal."""
    rows, room = x.take(on_fit), (point.a * point.rest)[on_fit]
    solve = rows.normal_equations(room)
    b = point.b
    for _ in range(3):  # repeats win back the digits that the normal equations lose
        b = b + solve(rows.crossprod(room * (y[on_fit] - rows.matvec(b))))
    residuals = without_rounding(y - x.matvec(b), b, tolerance.residual)
    if residuals[on_fit].any():
        return None
    scores = np.where(residuals == 0, tau - point.rest, tau - (residuals < 0))
    for _ in range(3):
        scores[on_fit] -= room / w[on_fit] * rows.matvec(solve(x.crossprod(w * scores)))
    scores = scores.clip(tau - 1, tau)
    balanced = np.abs(x.crossprod(w * scores)).max() <= tolerance.balance * w.sum()
    return QuantileFit(b, residuals, scores) if balanced else None
