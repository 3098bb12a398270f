"""Least squares with interactive fixed effects (Bai 2009)."""

from collections.abc import Callable

import numpy as np

from ..numerics.low_rank import LowRankFit, LowRankProblem, keep_largest, shrink_by


def typical_depth(observed: np.ndarray) -> float:
    """The median number of cells behind a unit's parameters, or a period's if that is fewer."""
    return min(np.median(observed.sum(axis=0)), np.median(observed.sum(axis=1)))


def most_factors(observed: np.ndarray) -> int:
    """The largest number of factors worth trying on a panel of this shape."""
    return int(min(8, typical_depth(observed) // 3))


def fit_factors(y: np.ndarray, x: np.ndarray, observed: np.ndarray, rank: int | None) -> LowRankFit:
    """The fit at a given rank or, if that is None, at the best by an information criterion.

    The sum of squares has local minima, so the search starts from a convex problem whose answer
    is already consistent: the nuclear-norm estimate (Moon and Weidner).
    """
    problem = LowRankProblem(y, x, observed)
    largest = problem.largest_singular_value()
    pilot = problem.solve(shrink_by(0.05 * largest), tolerance=3e-2)
    if rank is not None:
        return problem.solve(keep_largest(rank), pilot).checked()
    ranks = range(most_factors(observed) + 1)
    fits = [problem.solve(keep_largest(r), pilot, tolerance=3e-3) for r in ranks]
    squares = np.maximum([2 * fit.objective for fit in fits], (1e-7 * largest) ** 2 + 1e-300)
    criterion = np.log(squares / observed.sum()) + [chance_improvement(observed, r) for r in ranks]
    best = int(criterion.argmin())
    return problem.solve(keep_largest(best), fits[best]).checked()


def chance_improvement(observed: np.ndarray, rank: int) -> float:
    """A bound on how far `rank` factors fitted to pure noise lower the log sum of squares.

    The first principal component of an N x T noise matrix explains a share near
    (sqrt N + sqrt T)^2 / NT. This replaces the larger penalties of Bai and Ng (2002), because a
    factor too few biases the slopes and a factor too many does not (Moon and Weidner 2015).
    """
    units, periods = (size - 1 - np.arange(rank) for size in observed.shape)
    freedom = np.maximum(units * periods - (~observed).sum(), 1)
    return 1.3 * ((np.sqrt(units) + np.sqrt(periods)) ** 2 / freedom).sum()


def partial_out_factors(
    x: np.ndarray, loadings: np.ndarray, factors: np.ndarray, observed: np.ndarray
) -> np.ndarray:
    """The part of each regressor that no change in effects, loadings or factors could mimic.

    This is Bai's M_loadings X M_factors. With empty cells the two projections do not commute,
    so the joint one is found by conjugate gradients.
    """
    from scipy.sparse.linalg import LinearOperator, cg

    across_periods = _projection(factors, observed)
    across_units = _projection(loadings, observed.T)

    def sweep(panel: np.ndarray) -> np.ndarray:
        return across_periods(across_units(panel.T).T)

    x = np.array([sweep(panel * observed) for panel in x])
    if observed.all():
        return x
    mimicked = LinearOperator(
        (observed.size,) * 2, lambda v: v - sweep(v.reshape(observed.shape)).ravel(), dtype=float
    )
    for panel in x:
        floor = 1e-12 * np.linalg.norm(panel)
        panel -= cg(mimicked, mimicked @ panel.ravel(), rtol=0, atol=floor)[0].reshape(panel.shape)
    return x


def _projection(basis: np.ndarray, observed: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Residuals of each row's observed cells on a constant and `basis`."""
    basis = np.linalg.qr(np.column_stack([np.ones(len(basis)), basis]))[0]
    if observed.all():
        return lambda panel: panel - panel @ basis @ basis.T
    inverses = np.linalg.pinv((observed[:, None, :] * basis.T) @ basis, 1e-11, hermitian=True)
    return lambda panel: (
        panel - observed * ((inverses @ (panel @ basis)[..., None])[..., 0] @ basis.T)
    )
