"""Variation between and within units, and the error's two variances (Swamy and Arora 1972)."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ...errors import DataError, plural
from ...numerics.least_squares import LeastSquares, negligible
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, Groups, side_by_side, sums_of_squares, take_rows
from ...numerics.sparse_matrix import SparseMatrix, dummies, scale_rows

DENSE_SHARE = 0.1  # of its entries, from which a matrix is better off dense


@dataclass(frozen=True, eq=False)
class ByUnit:
    """Each column of `matrix` is its unit's mean, plus the row's deviation from that.

    The first column is the intercept. What does not vary at one level must not live on there as
    rounding error, so the columns that vary at each are marked.
    """

    matrix: Matrix
    units: Groups
    means: Matrix  # a row for each unit
    varies_between: Array
    varies_within: Array

    @classmethod
    def of(cls, matrix: Matrix, units: Groups, weights: Array | None) -> "ByUnit":
        assert matrix.shift is not None
        mass, means = units.mass(weights), _unit_means(matrix, units, weights)
        centre, every = means.crossprod(mass / mass.sum()), np.ones(matrix.n_columns, dtype=bool)
        deviations = cls(matrix, units, means, every, every).deviations(every)
        between, within = means.column_squares(mass, centre), deviations.column_squares(weights)
        level = np.abs(centre + matrix.shift) * np.sqrt(mass.sum())
        floor = negligible(np.sqrt(between + within), level) ** 2
        return cls(matrix, units, means, between > floor, within > floor)

    def deviations(self, columns: Array) -> Matrix:
        positions = np.arange(self.matrix.n_columns)[columns]
        return self._with_share(np.zeros(self.units.count), positions, None)

    def less_share(self, theta: Array, columns: Array | slice = slice(None)) -> Matrix:
        """These columns, which start with the intercept, less a share of each unit's mean."""
        assert self.matrix.shift is not None
        positions = np.arange(self.matrix.n_columns)[columns]
        return self._with_share(1 - theta, positions, self.matrix.shift[positions])

    def _with_share(self, remaining: Array, columns: Array, shift: Array | None) -> Matrix:
        """The deviations, plus the `remaining` share of each unit's mean."""
        matrix, means, codes = self.matrix, self.means, self.units.codes
        varies, remaining = self.varies_within, remaining[codes]
        if not (isinstance(matrix, SparseMatrix) and isinstance(means, SparseMatrix)):
            return Matrix(_Rows(matrix, means, codes, varies, remaining, columns), None, shift)
        # A row's dummies stay sparse: it gets a share of only the levels that its unit is ever in.
        is_sparse, every = matrix.is_sparse, np.arange(matrix.dense.shape[1])
        parts = Matrix(matrix.dense), Matrix(means.dense)
        dense = _Rows(*parts, codes, varies[~is_sparse], remaining, every)[:]
        own = means.thin[codes]
        thin = (matrix.thin - own) @ sparse.diags_array(1.0 * varies[is_sparse])
        whole = SparseMatrix(dense, thin + scale_rows(own, remaining), is_sparse)
        chosen = whole.select(columns)
        chosen.shift = shift
        return chosen


def _unit_means(matrix: Matrix, units: Groups, weights: Array | None) -> Matrix:
    mass = units.mass(weights)
    if isinstance(matrix, SparseMatrix):
        members = scale_rows(dummies(units.codes, units.count), weights)
        shares = scale_rows(sparse.csr_array(members.T), 1 / mass)
        thin = shares @ matrix.thin
        if np.diff(thin.indptr) @ units.sizes < DENSE_SHARE * np.prod(matrix.thin.shape):
            return SparseMatrix(shares @ matrix.dense, thin, matrix.is_sparse)
    return Matrix(matrix.group_sums(weights, units.codes, units.count) / mass[:, None])


@dataclass(frozen=True, eq=False)
class _Rows:
    """Deviations plus a share of the means, built a block at a time."""

    matrix: Matrix
    means: Matrix
    codes: Array  # each row's unit
    varies: Array  # whether each column has deviations
    remaining: Array  # each row's share
    columns: Array

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.n_rows, len(self.columns)

    def __getitem__(self, rows: slice) -> Array:
        matrix, codes, remaining = self.matrix, self.codes[rows], self.remaining[rows]
        stored = matrix.rows[rows] if matrix.index is None else matrix.rows[:]
        block, all_means = stored.T[self.columns].T, self.means.rows[:]
        if matrix.index is not None:
            block = take_rows(block, matrix.index[rows])
        for column, j in zip(block.T, self.columns, strict=True):
            means = all_means[:, j][codes]
            column -= means
            column *= self.varies[j]
            means *= remaining
            column += means
        return block


def swamy_arora(y: ByUnit, x: ByUnit, weights: Array | None, unit: str) -> tuple[float, float]:
    """The variances of a unit's effect and of a row's own error. `weights` have a mean of one.

    They come from the regressions between and within units, each on the columns that it can use.
    """
    units = x.units
    between, n_between = _between(y, x)
    if units.count <= n_between:
        raise DataError(
            f"The regressors take a parameter for each of the {plural(units.count, 'unit')} of "
            f"{unit}, which leaves no effect to be random. For an effect in each, use el.ols with "
            f"fe({unit}); otherwise use fewer regressors."
        )
    errors = y.deviations(np.array([1])).to_array()
    total, spare = sums_of_squares(errors[:, 0], weights), x.matrix.n_rows - units.count
    if x.varies_within.any():
        within = LeastSquares(x.deviations(x.varies_within), errors, weights)
        errors, spare = within.residuals, spare - within.rank
    if spare <= 0:
        raise DataError(
            f"Too few units of {unit} have more than one row, so their effects cannot be told from "
            "the rows' own errors. Check unit=, or use el.ols."
        )
    of_row = float(sums_of_squares(errors[:, 0], weights)) / spare
    if of_row * spare <= 1e-20 * total:
        raise DataError(
            f"Within units of {unit}, the outcome is constant or is fitted exactly, so the rows "
            "have no errors of their own. Use el.ols."
        )
    of_means = between / (units.count - n_between)
    return max(of_means - of_row * float(np.mean(1 / units.sizes)), 0.0), of_row


def _between(y: ByUnit, x: ByUnit) -> tuple[float, int]:
    """The regression of the units' means: its residual sum of squares, and its parameters."""
    outcome, varies, n_dummies = y.means.to_array()[:, 1:], x.varies_between, 0
    if isinstance(x.means, SparseMatrix):
        columns = x.means.dense[:, varies[~x.means.is_sparse]]
    else:
        columns = x.means.to_array()[:, varies]
    columns = side_by_side(np.ones(len(columns)), columns - columns.mean(axis=0))
    if isinstance(x.means, SparseMatrix) and (varies & x.means.is_sparse).any():
        levels = x.means.select(np.flatnonzero(varies & x.means.is_sparse))
        fit = LeastSquares(levels, side_by_side(outcome, columns))  # sparse dummies go first
        outcome, left, n_dummies = fit.residuals[:, :1], fit.residuals[:, 1:], fit.rank
        sizes = np.linalg.norm(columns, axis=0)
        columns = left[:, np.linalg.norm(left, axis=0) > negligible(sizes, sizes)]
    if not columns.shape[1]:
        return float(sums_of_squares(outcome[:, 0])), n_dummies
    fit = LeastSquares(Matrix(columns), outcome)
    return float(sums_of_squares(fit.residuals[:, 0])), n_dummies + fit.rank
