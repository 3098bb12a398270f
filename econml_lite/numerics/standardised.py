"""The second moments of centred, unit-length columns: all that a penalised regression needs."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from .grams import Gram, GramOnDemand, SparseGram, WholeGram
from .least_squares import SHARE_OF_LEVEL
from .matrix import Matrix
from .rows import Array, centred_squares, means, sums_of_squares, weighted
from .sparse_matrix import SparseMatrix, scale_rows

WIDE_COLUMNS = 600
SPARSE_COLUMNS, SPARSE_SHARE = 400, 0.9


def is_wide(matrix: Matrix) -> bool:
    """Whether working on the columns is cheaper than forming their whole Gram matrix."""
    if isinstance(matrix, SparseMatrix):
        return matrix.n_columns > matrix.n_rows
    return matrix.n_columns > max(WIDE_COLUMNS, matrix.n_rows // 4)


def has_sparse_gram(matrix: Matrix) -> bool:
    """Whether nearly all of many columns are dummies, or dummies times a number."""
    if not isinstance(matrix, SparseMatrix) or is_wide(matrix):
        return False
    return matrix.thin.shape[1] >= max(SPARSE_COLUMNS, SPARSE_SHARE * matrix.n_columns)


@dataclass(frozen=True)
class Standardised:
    """Moments of a matrix with an intercept, and of some targets.

    Columns keep their positions. The intercept and other constants have an infinite `scale`,
    and so zeros in `gram` and `cross`.
    """

    mass: float  # the sum of the weights
    mean: Array
    scale: Array
    gram: Gram
    cross: Array  # columns x targets
    target_mean: Array
    target_squares: Array  # about the mean

    @classmethod
    def of(cls, matrix: Matrix, targets: Array, weights: Array | None = None) -> "Standardised":
        squares, centre, _ = centred_squares(targets, weights)
        targets = targets - centre
        if isinstance(matrix, SparseMatrix) and has_sparse_gram(matrix):
            cross = matrix.crossprod(weighted(targets, weights))
            return cls.from_moments(matrix, _sparse_gram(matrix, weights), cross, squares, centre)
        if not is_wide(matrix):
            return cls.from_moments(matrix, *matrix.moments(targets, weights), squares, centre)
        columns = matrix.to_array()
        if weights is not None:
            rows = np.flatnonzero(weights)
            columns, targets, weights = columns[rows], targets[rows], weights[rows]
        root = None if weights is None else np.sqrt(weights)
        mass = len(columns) if weights is None else weights.sum()
        mean = means(columns, weights)
        columns = weighted(columns - mean, root)
        scale = _scale(matrix, sums_of_squares(columns), mean, mass)
        columns /= scale
        cross = columns.T @ weighted(targets, root)
        return cls(mass, mean, scale, GramOnDemand(columns), cross, centre, squares)

    @classmethod
    def from_moments(
        cls,
        matrix: Matrix,
        gram: Array | sparse.csr_array,
        cross: Array,
        squares: Array,
        centre: Array | float = 0.0,
    ) -> "Standardised":
        """From X'WX, X'WY and the diagonal of Y'WY, where Y has had `centre` taken off."""
        totals = gram[0] if isinstance(gram, np.ndarray) else gram[[0]].toarray()[0]
        mass = totals[0]
        mean, target_mean = totals / mass, cross[0] / mass
        scale = _scale(matrix, gram.diagonal() - mean * totals, mean, mass)
        standard: Gram
        if isinstance(gram, np.ndarray):
            centred = gram - np.outer(mean, totals)
            centred /= np.outer(scale, scale)
            standard = WholeGram(centred)
        else:
            standard = SparseGram(gram, totals[None] / np.sqrt(mass)).scaled(1 / scale)
        cross = (cross - np.outer(mean, cross[0])) / scale[:, None]
        spread = squares - mass * target_mean**2
        varies = spread > 1e-14 * squares  # or a Lasso would chase rounding error
        target_mean = target_mean + centre
        return cls(mass, mean, scale, standard, cross * varies, target_mean, spread * varies)

    @property
    def varies(self) -> Array:
        return np.isfinite(self.scale)

    def with_mass(self, mass: float) -> "Standardised":
        """The moments after multiplying every weight by one number."""
        root = np.sqrt(mass / self.mass)
        scale, cross, squares = self.scale * root, self.cross * root, self.target_squares * root**2
        return replace(self, mass=mass, scale=scale, cross=cross, target_squares=squares)

    def rescaled(self, scale: Array) -> "Standardised":
        """The same moments, with each column divided by `scale` instead of by its own length."""
        ratio = np.where(self.varies, self.scale, 0) / scale
        gram = self.gram.scaled(ratio)
        return replace(self, scale=scale, gram=gram, cross=self.cross * ratio[:, None])

    def matrix_coef(self, coef: Array, target: int) -> Array:
        """Standardised coefficients as coefficients on the matrix, with the intercept."""
        coef = coef / self.scale
        coef[0] = self.target_mean[target] - self.mean @ coef
        return coef

    def standard_coef(self, coef: Array) -> Array:
        return coef * np.where(self.varies, self.scale, 0)


def _sparse_gram(matrix: SparseMatrix, weights: Array | None) -> sparse.csr_array:
    """X'WX, in the order of the matrix's columns."""
    scaled = scale_rows(matrix.thin, weights).T
    dense, mixed = Matrix(matrix.dense).gram(weights), sparse.csr_array(scaled @ matrix.dense)
    blocks = [[sparse.csr_array(dense), mixed.T], [mixed, scaled @ matrix.thin]]
    place = np.argsort(np.argsort(matrix.is_sparse, kind="stable"))
    return sparse.block_array(blocks, format="csr")[place][:, place]


def _scale(matrix: Matrix, squares: Array, mean: Array, mass: float) -> Array:
    level = mean if matrix.shift is None else mean + matrix.shift
    rounding = mass * (1e-12 * mean**2 + (SHARE_OF_LEVEL * level) ** 2)
    return np.sqrt(np.where(squares > rounding, squares, np.inf))
