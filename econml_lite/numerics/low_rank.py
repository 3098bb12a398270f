"""Least squares for y = x'b + unit effect + period effect + a low-rank matrix.

Given b and a value for every empty cell, the effects are row and column means, and the
low-rank part comes from one singular value decomposition. So only b and the empty cells are
searched over. Matrix completion shrinks the singular values; a factor model keeps the largest.
"""

from collections.abc import Callable
from copy import copy
from typing import NamedTuple

import numpy as np
from scipy.linalg.blas import dgemm

from ..errors import DataError
from .descent import Trial, descend
from .panel_stack import Stack, cell_weights, demean, remove_effects
from .sparse_regression import SparseRegression
from .threads import one_thread

FEW_COLUMNS = 50  # with fewer, finding all the singular values is as quick as finding some


class Shrinkage(NamedTuple):
    """From singular values, largest first, to the share of each that is kept and the penalty."""

    apply: Callable[[np.ndarray], tuple[np.ndarray, float]]
    most: int | None = None  # that it may keep


def shrink_by(threshold: float) -> Shrinkage:
    """The rule that minimises |residual|^2 / 2 + threshold * nuclear norm."""

    def rule(values: np.ndarray) -> tuple[np.ndarray, float]:
        kept = np.maximum(values - threshold, 0.0)
        return kept / np.where(kept > 0, values, 1.0), threshold * kept.sum()

    return Shrinkage(rule)


def keep_largest(rank: int) -> Shrinkage:
    """The rule that minimises |residual|^2 at a given rank: principal components."""
    return Shrinkage(lambda values: (np.ones(len(values)), 0.0), rank)


def low_rank_part(matrix: np.ndarray, rule: Shrinkage) -> tuple[np.ndarray, np.ndarray, float]:
    """Apply a rule to the singular values. Returns A and B of the result AB', and the penalty."""
    if matrix.shape[0] < matrix.shape[1]:
        right, left, penalty = low_rank_part(matrix.T, rule)
        return left, right, penalty
    values, vectors = _leading(matrix, rule.most)
    shares, penalty = rule.apply(values)
    rank = int(np.count_nonzero(shares))
    top = np.ascontiguousarray(vectors[:, :rank])
    return matrix @ top, top * shares[:rank], penalty


def _leading(tall: np.ndarray, count: int | None) -> tuple[np.ndarray, np.ndarray]:
    """The `count` largest singular values, or all, and their right vectors.

    The Gram matrix is several times faster than an SVD, and as accurate for the large values.
    """
    width = tall.shape[1]
    if count == 0:
        return np.zeros(0), np.zeros((width, 0))
    gram = tall.T @ tall
    if count is None or width < max(FEW_COLUMNS, 4 * count):
        squares, vectors = np.linalg.eigh(gram)
    else:
        from scipy.linalg import eigh

        with one_thread():  # SciPy's threads would fight with NumPy's
            squares, vectors = eigh(gram, subset_by_index=(width - count, width - 1))
    return np.sqrt(np.abs(squares[::-1][:count])), vectors[:, ::-1][:, :count]


def largest_singular_value(matrix: np.ndarray) -> float:
    tall = matrix.T if matrix.shape[0] < matrix.shape[1] else matrix
    return float(np.sqrt(np.linalg.eigvalsh(tall.T @ tall)[-1]))


def principal_components(matrix: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Of a matrix of this rank: loadings, and factors of mean square one, largest entry above 0."""
    # A few random mixes of the rows span them all, which leaves only a small matrix to decompose.
    mixes = np.random.default_rng(0).normal(size=(rank + 2, len(matrix)))
    span = np.linalg.qr((mixes @ matrix).T)[0]
    turn = np.linalg.svd(matrix @ span, full_matrices=False)[2]
    factors = span @ turn[:rank].T * np.sqrt(matrix.shape[1])
    factors *= np.sign(factors[np.abs(factors).argmax(axis=0), np.arange(rank)])
    return matrix @ factors / matrix.shape[1], factors


class LowRankFit(NamedTuple):
    slopes: np.ndarray
    fitted: np.ndarray  # in every cell, observed or not
    low_rank: np.ndarray
    rank: int
    objective: float  # half the sum of squared residuals, plus the penalty
    converged: bool

    def checked(self) -> "LowRankFit":
        if not self.converged:
            raise DataError(
                "The low-rank fit did not converge: the observed cells say too little about "
                "it. Use fewer factors or a larger penalty, or drop units with few periods."
            )
        return self


class DenseBasis:
    """Orthonormal coordinates for what regressors add to the effects, in the cells with a `mass`.

    The panels that they stand for are flat, times the weights' roots, and zero in empty cells.
    """

    def __init__(self, x: np.ndarray, mass: np.ndarray):
        self.x = remove_effects(x, mass)
        flat = _rooted(self.x, mass).reshape(len(x), mass.size)
        lengths = Stack(x).lengths()[:, None] + 1e-300
        squares, turn = np.linalg.eigh(flat @ flat.T / lengths / lengths.T)
        varies = squares > 1e-14  # a regressor may be redundant in these cells alone
        self.to_slopes = turn[:, varies] / np.sqrt(squares[varies]) / lengths
        self._unseen = turn[:, ~varies] / lengths
        self._rows = self.to_slopes.T @ flat
        self._from_slopes = self._rows @ flat.T
        self.size = len(self._rows)

    def expand(self, coordinates: np.ndarray) -> np.ndarray:
        return np.dot(coordinates, self._rows)

    def project(self, flat: np.ndarray) -> np.ndarray:
        return self._rows @ flat

    def slopes(self, coordinates: np.ndarray) -> np.ndarray:
        return self.to_slopes @ coordinates

    def coordinates(self, slopes: np.ndarray) -> np.ndarray:
        return self._from_slopes @ slopes

    def explained(self, slopes: np.ndarray) -> np.ndarray:
        """The regressors times the slopes, less the effects, in every cell."""
        return np.tensordot(slopes, self.x, 1)

    def out_of_reach(self) -> np.ndarray:
        return (np.abs(np.tensordot(self._unseen.T, self.x, 1)) > 1e-5).any(axis=0)


class SparseBasis:
    """The same for thin regressors. A basis would be dense, so a panel is its own coordinates."""

    def __init__(self, x: Stack, mass: np.ndarray, regression: SparseRegression):
        self._x, self._mass, self._regression, self.size = x, mass, regression, mass.size
        self._cells = np.flatnonzero(mass)
        self._root = np.sqrt(1.0 * mass.flat[self._cells])

    def expand(self, coordinates: np.ndarray) -> np.ndarray:
        return coordinates.copy()

    def project(self, flat: np.ndarray) -> np.ndarray:
        values, fitted = flat[self._cells] / self._root, np.zeros(self._mass.shape)
        fitted.flat[self._cells] = values - self._regression.residuals(values, refine=False)
        return _rooted(remove_effects(fitted, self._mass), self._mass).ravel()

    def slopes(self, coordinates: np.ndarray) -> np.ndarray:
        return self._regression.regress(coordinates[self._cells] / self._root)[0]

    def coordinates(self, slopes: np.ndarray) -> np.ndarray:
        return _rooted(self.explained(slopes), self._mass).ravel()

    def explained(self, slopes: np.ndarray) -> np.ndarray:
        return remove_effects(self._x.times(slopes), self._mass)

    def out_of_reach(self) -> np.ndarray:
        relation = self._regression.random_relation(self._x.lengths())[0]
        return np.abs(self.explained(relation)) > 1e-5


def _rooted(panels: np.ndarray, mass: np.ndarray) -> np.ndarray:
    if mass.dtype != bool:
        return panels * np.sqrt(mass)
    return panels if mass.all() else panels * mass


class LowRankProblem:
    """A panel `y`, a stack `x` of regressor panels, and the cells to learn from.

    A unit with a weight of two counts as two copies of it. The search works on rows that are
    multiplied by the weights' roots, which have the same singular values as those copies.
    """

    def __init__(
        self,
        y: np.ndarray,
        x: Stack | np.ndarray,
        observed: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> None:
        mass, x = cell_weights(observed, weights), x if isinstance(x, Stack) else Stack(x)
        self.root = None if weights is None else np.sqrt(weights)[:, None]
        self._mass, self.empty = mass, np.flatnonzero(~observed)
        # In an orthonormal basis, slopes and empty cells are on one scale for the search.
        self.basis: DenseBasis | SparseBasis
        if regression := x.regression(mass):
            self.basis = SparseBasis(x, mass, regression)
        else:
            self.basis = DenseBasis(x.to_array(), mass)
        self._set_outcome(y)

    def of(self, y: np.ndarray) -> "LowRankProblem":
        """The same problem for another outcome."""
        other = copy(self)
        other._set_outcome(y)
        return other

    def _set_outcome(self, y: np.ndarray) -> None:
        within = remove_effects(y, self._mass)
        self.y, self.effects = _rooted(within, self._mass), y - within
        self.rounding = 1e-13 * np.linalg.norm(y[self._mass > 0] if len(self.empty) else y)

    def _scaled(self, panels: np.ndarray) -> np.ndarray:
        return panels if self.root is None else panels * self.root

    def _unscaled(self, panel: np.ndarray) -> np.ndarray:
        return panel if self.root is None else panel / self.root

    def two_way_slopes(self) -> np.ndarray:
        return self.basis.slopes(self.basis.project(self.y.ravel()))

    def largest_singular_value(self) -> float:
        """Of the two-way fixed effects residuals: the threshold that leaves no low-rank part."""
        explained = self.basis.expand(self.basis.project(self.y.ravel())).reshape(self.y.shape)
        return largest_singular_value(self.y - explained)

    def out_of_reach(self) -> np.ndarray:
        """The cells whose prediction needs a slope that the observed cells leave open."""
        return self.basis.out_of_reach()

    def solve(
        self, rule: Shrinkage, start: LowRankFit | None = None, tolerance: float = 1e-7
    ) -> LowRankFit:
        """Search until the gradient is `tolerance` times the size of the residuals."""
        basis, count = self.basis, self.basis.size

        def evaluate(point: np.ndarray) -> Trial:
            filled = basis.expand(-point[:count])
            filled += self.y.ravel()
            filled[self.empty] = point[count:]
            filled = filled.reshape(self.y.shape)
            centred = demean(filled, self.root) if len(self.empty) else filled  # or it has no means
            left, right, penalty = low_rank_part(centred, rule)
            residual = centred
            if left.size:  # in place, since a new array costs more than the product
                residual = dgemm(-1, right, left, 1, centred.T, trans_b=True, overwrite_c=True).T
            flat = residual.ravel()
            gradient = np.concatenate([-basis.project(flat), flat[self.empty]])
            squares = flat @ flat
            done = np.sqrt(gradient @ gradient) <= tolerance * np.sqrt(squares) + self.rounding
            return Trial(squares / 2 + penalty, gradient, done, (residual, left, right))

        point, trial = descend(evaluate, self._point(start))
        residual, left, right = trial.details
        slopes, fitted = basis.slopes(point[:count]), self.y - residual
        if len(self.empty):
            fitted.flat[self.empty] += point[count:] + self._in_empty_cells(basis.explained(slopes))
        fitted, part = self.effects + self._unscaled(fitted), self._unscaled(left) @ right.T
        return LowRankFit(slopes, fitted, part, left.shape[1], trial.objective, trial.done)

    def _in_empty_cells(self, panel: np.ndarray) -> np.ndarray:
        return self._scaled(panel).ravel()[self.empty]

    def _point(self, fit: LowRankFit | None) -> np.ndarray:
        """Where the search starts: at an earlier fit, or at two-way fixed effects."""
        if fit is None:
            return np.append(self.basis.project(self.y.ravel()), np.zeros(len(self.empty)))
        coordinates = self.basis.coordinates(fit.slopes)
        if not len(self.empty):
            return coordinates
        latent = fit.fitted - self.effects - self.basis.explained(fit.slopes)
        return np.append(coordinates, self._in_empty_cells(latent))
