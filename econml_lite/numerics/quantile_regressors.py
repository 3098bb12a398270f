"""The regressors of a quantile regression: dense columns, and sparse ones for many groups."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import lapack
from .rows import Array
from .sparse_columns import JITTER, SparseColumns

Solver = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Regressors:
    """The dense columns come first among the coefficients, and then any sparse ones."""

    columns: Array
    sparse: SparseColumns | None = None

    def take(self, rows: Array) -> "Regressors":
        return Regressors(self.columns[rows], self.sparse and self.sparse.take(rows))

    def matvec(self, b: Array) -> Array:
        if self.sparse is None:
            return self.columns @ b
        p = self.columns.shape[1]
        return self.columns @ b[:p] + self.sparse.matvec(b[p:])

    def crossprod(self, values: Array) -> Array:
        if self.sparse is None:
            return values @ self.columns
        return np.concatenate([values @ self.columns, self.sparse.crossprod(values)])

    def normal_equations(self, weights: Array, ridge: float = 0.0) -> Solver:
        """A solver for x' diag(weights) x + ridge I.

        The sparse columns are swept out, and what remains to be factored is only as wide as the
        dense ones. This is the within transformation, or a Schur complement.
        """
        if self.sparse is None:
            return _dense_solver(self.columns, weights, ridge)
        p = self.columns.shape[1]
        factored = self.sparse.factor(weights, ridge)
        means = factored.regress(self.columns)
        within = self.columns - self.sparse.matvec(means)
        size = float(np.einsum("i,ij,ij->", weights, self.columns, self.columns))
        if factored.rest is not None or len(self.sparse.layers) > 1:
            # The sparse columns' diagonal was raised, so `within` is only known that closely.
            ridge += JITTER * size
        solve_dense = _dense_solver(within, weights, ridge, size)

        def solve(rhs: Array) -> Array:
            slopes = solve_dense(rhs[:p] - rhs[p:] @ means)
            return np.concatenate([slopes, factored.solve(rhs[p:]) - means @ slopes])

        return solve


def _dense_solver(x: Array, weights: Array, ridge: float, size: float = 0.0) -> Solver:
    """The matrix is singular when the optimum is not unique, as judged against its `size`."""
    if not x.shape[1]:
        return lambda rhs: rhs
    scaled = x * np.sqrt(weights)[:, None]
    gram = scaled.T @ scaled
    if ridge:
        gram += ridge * np.eye(len(gram))
    size = size or gram.trace() or 1.0
    factor, failed = lapack.dpotrf(gram)
    if failed or factor.diagonal().min() ** 2 < 1e-13 * size:
        floor = 1e-10 * np.sqrt(size) * np.eye(len(gram))
        factor = np.linalg.qr(np.vstack([scaled, floor]), mode="r")
    return lambda rhs: lapack.dpotrs(factor, rhs)[0]
