"""The Lasso, the elastic net and ridge, solved exactly from standardised moments."""

import numpy as np

from ..errors import DataError
from . import lapack
from .least_squares import independent_by_cholesky
from .rows import Array
from .standardised import GramOnDemand, Standardised

JITTER = 1e-11  # lets the solver step along an exact collinearity, until one column leaves
SLACK = 1e-9  # rounding error allowed in the optimality conditions


def solve_lasso(
    gram: Array | GramOnDemand,
    cross: Array,
    penalty: Array,
    start: Array | None = None,
    ridge: float = 0.0,
) -> Array:
    """Minimise b'Gb / 2 - c'b + sum(penalty * |b|) + ridge * b'b / 2.

    An active-set method: given the signs, the minimum solves a linear system. Unlike coordinate
    descent it ends at the exact solution, however correlated the columns are. An infinite
    penalty keeps a column out.
    """
    coef = np.zeros(len(cross)) if start is None else np.where(np.isfinite(penalty), start, 0)
    slack = SLACK * np.abs(cross).max(initial=0)
    for sweep in range(100 + 10 * len(cross)):
        active = np.flatnonzero(coef)
        gradient = cross - coef[active] @ gram[active]
        excess = np.abs(gradient) - penalty
        excess[active] = 0
        entering = np.flatnonzero(excess > slack)
        if not len(entering) and (sweep or not len(active)):
            return coef
        entering = entering[np.argsort(-excess[entering], kind="stable")][: 8 + len(active) // 2]
        signs = np.concatenate([np.sign(coef[active]), np.sign(gradient[entering])])
        active = np.concatenate([active, entering])
        block = gram[active][:, active]
        block.flat[:: len(active) + 1] += ridge + JITTER
        coef[active] = _descend(block, cross[active] - signs * penalty[active], coef[active], signs)
    raise DataError("The Lasso did not converge. Remove controls that nearly repeat one another.")


def _descend(gram: Array, cross: Array, coef: Array, signs: Array) -> Array:
    """Move towards the minimum for these signs, dropping each coefficient that reaches zero."""
    free = np.arange(len(coef))
    block = gram
    while len(free):
        _, goal, failed = lapack.dposv(block, cross[free])
        if failed:  # rounding left the block indefinite
            goal = np.linalg.solve(block, cross[free])
        now = coef[free]
        crossing = np.flatnonzero(goal * signs[free] < 0)
        if not len(crossing):
            coef[free] = goal
            break
        steps = now[crossing] / (now[crossing] - goal[crossing])
        coef[free] = now + steps.min() * (goal - now)
        leaving = crossing[steps == steps.min()]
        coef[free[leaving]] = 0
        free = np.delete(free, leaving)
        block = gram[free][:, free]
    return coef


def refit(moments: Standardised, cross: Array, selected: Array) -> Array:
    """Least squares on the selected columns, less any that the others explain."""
    kept, root = independent_by_cholesky(moments.gram[selected][:, selected])
    coef = np.zeros(len(cross))
    if len(kept):
        coef[selected[kept]] = lapack.dpotrs(root, cross[selected[kept]])[0]
    return coef


class Ridge:
    """Ridge regression at any penalty, from one eigendecomposition."""

    def __init__(self, moments: Standardised):
        if isinstance(moments.gram, GramOnDemand):
            _, singular, directions = np.linalg.svd(moments.gram.columns, full_matrices=False)
            self.values, self.vectors = singular**2, directions.T
        else:
            self.values, self.vectors = np.linalg.eigh(moments.gram)

    def solve(self, cross: Array, penalty: float) -> Array:
        return self.vectors @ (cross @ self.vectors / (self.values + penalty))
