"""Least squares for y = x'b + unit effect + period effect + a low-rank matrix.

Given b and a value for every empty cell, the effects are row and column means, and the
low-rank part comes from one singular value decomposition. So only b and the empty cells are
searched over. Matrix completion shrinks the singular values; a factor model keeps the largest.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..errors import DataError
from .descent import Trial, descend
from .effect_levels import two_way_effects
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


def demean(panels: np.ndarray, root: np.ndarray | None = None) -> np.ndarray:
    """Remove unit and period means from a full panel, or from a stack of them.

    With weights, each unit's row has been multiplied by its entry in the column `root`.
    """
    units, periods = panels.shape[-2:]
    panels = panels - (panels @ np.full(periods, 1 / periods))[..., None]
    if root is None:
        panels -= (np.full(units, 1 / units) @ panels)[..., None, :]
    else:
        panels -= root * (root.T @ panels / np.vdot(root, root))
    return panels


def remove_effects(panels: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """Subtract, from every cell, the unit and period effects fitted to the observed cells.

    `mass` is a mask of those, or every cell's weight.
    """
    if mass.dtype == bool and mass.all():
        return demean(panels)
    if mass.shape[0] < mass.shape[1]:
        return remove_effects(panels.mT, mass.T).mT
    mass = mass.astype(float)
    stack = (panels * mass).reshape(-1, *mass.shape)
    by_unit, by_period = two_way_effects(mass, stack.sum(axis=2).T, stack.sum(axis=1).T)
    return panels - (by_unit.T[:, :, None] + by_period.T[:, None, :]).reshape(panels.shape)


def observed_cells(panels: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Those of a panel, unit by unit; or a column of them for each of a stack. It may be a view."""
    flat = panels.reshape(*panels.shape[:-2], observed.size)
    return (flat if observed.all() else flat.compress(observed.ravel(), axis=-1)).T


def cell_weights(observed: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Each observed cell gets its unit's weight. Without weights, this is just the mask."""
    return observed if weights is None else observed * weights[:, None]


def low_rank_part(matrix: np.ndarray, rule: Shrinkage) -> tuple[np.ndarray, int, float]:
    """Apply a rule to the singular values. Returns the matrix, its rank and the penalty."""
    if matrix.shape[0] < matrix.shape[1]:
        part, rank, penalty = low_rank_part(matrix.T, rule)
        return part.T, rank, penalty
    values, vectors = _leading(matrix, rule.most)
    shares, penalty = rule.apply(values)
    rank = int(np.count_nonzero(shares))
    top = np.ascontiguousarray(vectors[:, :rank])
    return (matrix @ top * shares[:rank]) @ top.T, rank, penalty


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
    """Loadings, and factors with mean square one whose largest entry is positive."""
    if matrix.shape[0] < matrix.shape[1]:
        vectors = np.linalg.svd(matrix, full_matrices=False)[2].T
    else:
        vectors = _leading(matrix, rank)[1]
    factors = vectors[:, :rank] * np.sqrt(matrix.shape[1])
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


class LowRankProblem:
    """A panel `y`, a stack `x` of regressor panels, and the cells to learn from.

    A unit with a weight of two counts as two copies of it. The search works on rows that are
    multiplied by the weights' roots, which have the same singular values as those copies.
    """

    def __init__(
        self, y: np.ndarray, x: np.ndarray, observed: np.ndarray, weights: np.ndarray | None = None
    ) -> None:
        within = remove_effects(np.concatenate([y[None], x]), cell_weights(observed, weights))
        self.root = None if weights is None else np.sqrt(weights)[:, None]
        self.x, self.effects, self.empty = within[1:], y - within[0], np.flatnonzero(~observed)
        seen = self._scaled(within * observed if len(self.empty) else within)
        self.y, flat = seen[0], seen[1:].reshape(len(x), y.size)
        # In an orthonormal basis, slopes and empty cells are on one scale for the search.
        lengths = np.sqrt(np.einsum("kit,kit->k", x, x))[:, None] + 1e-300
        squares, turn = np.linalg.eigh(flat @ flat.T / lengths / lengths.T)
        varies = squares > 1e-14  # a regressor may be redundant in these cells alone
        self.to_slopes = turn[:, varies] / np.sqrt(squares[varies]) / lengths
        self.unseen = turn[:, ~varies] / lengths
        self.basis = self.to_slopes.T @ flat
        self.from_slopes = self.basis @ flat.T
        self.rounding = 1e-13 * np.linalg.norm(y[observed] if len(self.empty) else y)

    def _scaled(self, panels: np.ndarray) -> np.ndarray:
        return panels if self.root is None else panels * self.root

    def _unscaled(self, panel: np.ndarray) -> np.ndarray:
        return panel if self.root is None else panel / self.root

    def two_way_slopes(self) -> np.ndarray:
        return self.to_slopes @ (self.basis @ self.y.ravel())

    def largest_singular_value(self) -> float:
        """Of the two-way fixed effects residuals: the threshold that leaves no low-rank part."""
        explained = (self.basis @ self.y.ravel() @ self.basis).reshape(self.y.shape)
        return largest_singular_value(self.y - explained)

    def out_of_reach(self) -> np.ndarray:
        """The cells whose prediction needs a slope that the observed cells leave open."""
        return (np.abs(np.tensordot(self.unseen.T, self.x, 1)) > 1e-5).any(axis=0)

    def solve(
        self, rule: Shrinkage, start: LowRankFit | None = None, tolerance: float = 1e-7
    ) -> LowRankFit:
        """Search until the gradient is `tolerance` times the size of the residuals."""
        count = len(self.basis)

        def evaluate(point: np.ndarray) -> Trial:
            filled = np.dot(-point[:count], self.basis)
            filled += self.y.ravel()
            filled[self.empty] = point[count:]
            filled = filled.reshape(self.y.shape)
            centred = demean(filled, self.root) if len(self.empty) else filled  # or it has no means
            part, rank, penalty = low_rank_part(centred, rule)
            residual = np.subtract(centred, part, out=centred)  # a new array costs more than this
            flat = residual.ravel()
            gradient = np.concatenate([-(self.basis @ flat), flat[self.empty]])
            squares = flat @ flat
            done = np.sqrt(gradient @ gradient) <= tolerance * np.sqrt(squares) + self.rounding
            return Trial(squares / 2 + penalty, gradient, done, (residual, part, rank))

        point, trial = descend(evaluate, self._point(start))
        residual, part, rank = trial.details
        slopes, fitted = self.to_slopes @ point[:count], self.y - residual
        fitted.flat[self.empty] += point[count:] + slopes @ self._in_empty_cells(self.x)
        fitted, part = self.effects + self._unscaled(fitted), self._unscaled(part)
        return LowRankFit(slopes, fitted, part, rank, trial.objective, trial.done)

    def _in_empty_cells(self, panels: np.ndarray) -> np.ndarray:
        return self._scaled(panels).reshape(*panels.shape[:-2], self.y.size)[..., self.empty]

    def _point(self, fit: LowRankFit | None) -> np.ndarray:
        """Where the search starts: at an earlier fit, or at two-way fixed effects."""
        if fit is None:
            return np.append(self.basis @ self.y.ravel(), np.zeros(len(self.empty)))
        fitted, effects, x = map(self._in_empty_cells, (fit.fitted, self.effects, self.x))
        return np.append(self.from_slopes @ fit.slopes, fitted - effects - fit.slopes @ x)
