"""Variation between and within units, and the error's two variances (Swamy and Arora 1972)."""

from dataclasses import dataclass

import numpy as np

from ...errors import DataError, plural
from ...numerics.least_squares import LeastSquares, negligible
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, Groups, side_by_side, sums_of_squares, take_rows


@dataclass(frozen=True, eq=False)
class ByUnit:
    """Each column of `matrix` is its unit's mean, plus the row's deviation from that.

    The first column is the intercept. What does not vary at one level must not live on there as
    rounding error, so the columns that vary at each are marked.
    """

    matrix: Matrix
    units: Groups
    means: Array  # a row for each unit
    varies_between: Array
    varies_within: Array

    @classmethod
    def of(cls, matrix: Matrix, units: Groups, weights: Array | None) -> "ByUnit":
        assert matrix.shift is not None
        mass = units.mass(weights)
        means = matrix.group_sums(weights, units.codes, units.count) / mass[:, None]
        centre, every = mass @ means / mass.sum(), np.ones(matrix.n_columns, dtype=bool)
        deviations = cls(matrix, units, means, every, every).deviations(every)
        between, within = mass @ (means - centre) ** 2, deviations.column_squares(weights)
        level = np.abs(centre + matrix.shift) * np.sqrt(mass.sum())
        floor = negligible(np.sqrt(between + within), level) ** 2
        return cls(matrix, units, means, between > floor, within > floor)

    def deviations(self, columns: Array) -> Matrix:
        positions = np.arange(self.matrix.n_columns)[columns]
        return Matrix(_Rows(self, positions, np.zeros(self.units.count)))

    def less_share(self, theta: Array, columns: Array | slice = slice(None)) -> Matrix:
        """These columns, less each unit's share `theta` of its mean."""
        assert self.matrix.shift is not None
        positions = np.arange(self.matrix.n_columns)[columns]
        shift = self.matrix.shift[positions] if positions[0] == 0 else None
        return Matrix(_Rows(self, positions, 1 - theta), None, shift)


@dataclass(frozen=True, eq=False)
class _Rows:
    """Deviations plus a share of the means, a block at a time: dummies would fill the memory."""

    source: ByUnit
    columns: Array
    remaining: Array  # of each unit's mean

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.matrix.n_rows, len(self.columns)

    def __getitem__(self, rows: slice) -> Array:
        source, matrix = self.source, self.source.matrix
        stored = matrix.rows[rows] if matrix.index is None else matrix.rows[:]
        block = stored.T[self.columns].T
        if matrix.index is not None:
            block = take_rows(block, matrix.index[rows])
        codes = source.units.codes[rows]
        remaining = self.remaining[codes]
        for column, j in zip(block.T, self.columns, strict=True):
            means = source.means[:, j][codes]
            column -= means
            column *= source.varies_within[j]
            means *= remaining
            column += means
        return block


def swamy_arora(y: ByUnit, x: ByUnit, weights: Array | None, unit: str) -> tuple[float, float]:
    """The variances of a unit's effect and of a row's own error. `weights` have a mean of one.

    They come from the regressions between and within units, each on the columns that it can use.
    """
    units = x.units
    between = _independent(x.means[:, x.varies_between])
    if units.count <= between.shape[1]:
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
    of_means = _residual_squares(y.means[:, 1], between) / (units.count - between.shape[1])
    return max(of_means - of_row * float(np.mean(1 / units.sizes)), 0.0), of_row


def _independent(columns: Array) -> Array:
    """A constant, and the columns that it and earlier ones do not explain, each of length one."""
    columns = side_by_side(np.ones(len(columns)), columns - columns.mean(axis=0))
    kept = columns[:, LeastSquares(Matrix.of(columns), columns[:, :0]).kept]
    return kept / np.linalg.norm(kept, axis=0)


def _residual_squares(y: Array, x: Array) -> float:
    from linearmodels.iv import IV2SLS

    # With no instruments this is least squares.
    model = IV2SLS(y, x, None, None)
    return float(model.fit(cov_type="unadjusted").resid_ss)
