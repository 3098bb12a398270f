"""How each row's score moves the reported coefficients: w x (X'WFX)^-1, where F holds densities.

A column is NaN if too few rows lie near the quantile to estimate the density that it needs.
"""

from collections.abc import Callable

import numpy as np

from ...numerics.matrix import Matrix
from ...numerics.quantile import QuantileProblem
from ...numerics.quantile_lp import QuantileFit
from ...numerics.rows import Array, Groups, group_sums, sums_of_squares, take_rows, weighted
from .density import broad_kernel, density_within_groups, relative_densities, window_density

BORROWED_ROWS = 10
RARE = 0.2  # a share of the rows
NO_DENSITY = 1e-6  # stands in for zero, relative to a typical density


def sandwich_directions(
    columns: Callable[[Array], Matrix], w: Array, f: Array, to_reported: Array
) -> Array:
    """The directions of the combinations of coefficients in the rows of `to_reported`.

    `columns` gives x, less whatever is swept out of it, under the weights that it is passed.
    A small category may have no row with a positive density. That is harmless if it is only a
    control, so zeros are lifted a little, and we withhold only what comes to rest on them.
    """
    if not f.any():
        return np.full((len(f), len(to_reported)), np.nan)
    empty, floor = f == 0, NO_DENSITY * np.median(f[f > 0])
    mass = w * np.where(empty, floor, f)
    x = columns(mass)
    bread = np.linalg.solve(x.gram(mass), to_reported.T)
    directions = x.matvec(bread)
    on_floor = floor * w[empty] @ directions[empty] ** 2
    directions[:, on_floor > (to_reported.T * bread).sum(axis=0) / 2] = np.nan
    return weighted(directions, w)


def pooled_directions(
    problem: QuantileProblem, fit: QuantileFit, tau: float, to_reported: Array
) -> Array:
    """Directions that hold when there are too few rows to give each its own density.

    A broad kernel shapes them. Their length comes from the slope of each coefficient's score, which
    is one number, measured over all the rows in a window around the fit.
    """
    groups, w = problem.groups, problem.w
    guide = broad_kernel(problem, fit)
    v = weighted(sandwich_directions(problem.within, w, guide, to_reported), 1 / w)
    if groups is None:
        # Without a constant, the share of rows below the fit need not be tau.
        below = tau if problem.spans_constant else np.average(fit.residuals < 0, weights=w)
        f = window_density(fit.residuals, w, float(np.clip(below, 1e-3, 1 - 1e-3)))
        slope = sums_of_squares(v, w * f)
    else:
        f = density_within_groups(problem, fit, tau)
        slope = _within_squares(v, w * f, groups)
    if not f.any():
        return np.full(v.shape, np.nan)
    # In a small sample the window holds few rows, so each slope leans on the common one.
    rows, by_guide = informative_rows(problem, to_reported), sums_of_squares(v, w * guide)
    own, common, in_window = slope / by_guide, (w @ f) / (w @ guide), rows * np.mean(f > 0)
    ratio = (in_window * own + BORROWED_ROWS * common) / (in_window + BORROWED_ROWS)
    # A rare category may be far more or less spread out than the rest, and needs its own window.
    if (rare := rows < RARE * len(w)).any():
        squares = v[:, rare] ** 2
        relative = relative_densities(fit.residuals, w, squares, rows[rare], tau)
        ratio[rare] = relative * np.average(f, weights=w) * (w @ squares) / by_guide[rare]
    return weighted(v, w) / ratio


def informative_rows(problem: QuantileProblem, to_reported: Array) -> Array:
    """About how many rows each coefficient rests on: for a rare category, its own."""
    squares = problem.x.matvec(to_reported.T) ** 2
    return np.count_nonzero(squares >= squares.mean(axis=0) / 2, axis=0)


def less_group_means(values: Array, mass: Array, groups: Groups) -> Array:
    total = groups.mass(mass)
    sums = group_sums(weighted(values, mass), groups.codes, groups.count)
    return values - take_rows(weighted(sums, 1 / np.where(total > 0, total, 1)), groups.codes)


def _within_squares(values: Array, mass: Array, groups: Groups) -> Array:
    """Weighted squares about the group means, with Bessel's correction for having fitted those."""
    total = groups.mass(mass)
    room = 1 - groups.mass(mass**2) / np.where(total > 0, total, 1) ** 2
    corrected = mass / np.where(room > 1e-9, room, np.inf)[groups.codes]
    return sums_of_squares(less_group_means(values, mass, groups), corrected)
