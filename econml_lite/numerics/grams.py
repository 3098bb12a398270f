"""A Gram matrix as the Lasso uses it, stored whole, by the rows in use, or by its nonzeros."""

from functools import cached_property

import numpy as np
from scipy import sparse

from . import lapack
from .matrix import check_memory
from .rows import NARROW, Array

CACHED_WIDTH = 300  # columns, up to which a whole matrix stays in the processor's cache
SMALL_BLOCK = 200  # columns, up to which a dense solve is quicker than a sparse one
MOST_FILL = 0.15  # the share of nonzeros in a sparse factor beyond which that is so again
SOLVED = 1e-12  # the share of a system's right side that an iteration may leave
MOST_ITERATIONS = 500
NARROW_BAND = 50  # columns


class Gram:
    """X'X, of `width` columns."""

    width: int

    def rows(self, at: Array) -> Array:
        raise NotImplementedError

    def scaled(self, by: Array) -> "Gram":
        """That of the columns, each multiplied by a number."""
        raise NotImplementedError

    def without(self, at: Array, reach: Array, root: Array) -> "Gram":
        """That of the residuals from the columns `at`, whose block is R'R and rows are R'reach."""
        raise NotImplementedError

    def block(self, at: Array) -> Array:
        """A copy of the entries in these rows and columns."""
        return self.rows(at).take(at, 1)

    def times(self, coef: Array) -> Array:
        """Each row of `coef` times the matrix."""
        used = np.flatnonzero(coef.any(axis=0))
        return coef.take(used, 1) @ self.rows(used)

    def solve(self, at: Array, ridge: Array, right: Array) -> Array:
        """The solution for that block, with `ridge` added to its diagonal."""
        block = self.block(at)
        block.ravel()[:: len(at) + 1] += ridge
        _, solution, failed = lapack.dposv(block.T, right, lower=True, overwrite_a=True)
        if failed:  # rounding left the block indefinite
            return np.linalg.solve(self.block(at) + np.diag(ridge), right)
        return solution

    def ridge(self, cross: Array, penalty: Array) -> Array:
        """Ridge regression for each row of `cross`, at that row's penalty."""
        values, vectors = self._eigen
        return (cross @ vectors / (values + penalty[:, None])) @ vectors.T

    @cached_property
    def _eigen(self) -> tuple[Array, Array]:
        """The eigenvalues and their vectors. Those of zero may be missing."""
        return np.linalg.eigh(self.rows(np.arange(self.width)))


class WholeGram(Gram):
    def __init__(self, values: Array):
        self.values, self.width = values, len(values)

    def rows(self, at: Array) -> Array:
        return self.values.take(at, 0)

    def scaled(self, by: Array) -> Gram:
        return WholeGram(self.values * np.outer(by, by))

    def without(self, at: Array, reach: Array, root: Array) -> Gram:
        return WholeGram(self.values - reach.T @ reach)

    def times(self, coef: Array) -> Array:
        if self.width > CACHED_WIDTH and 3 * np.count_nonzero(coef) < self.width * len(coef):
            return super().times(coef)
        if len(coef) <= NARROW:  # one by one, which spares BLAS a copy of the matrix
            return (coef[:, None] @ self.values)[:, 0]
        return coef @ self.values


class GramOnDemand(Gram):
    """For many `columns` of few rows. Only the rows asked for are ever computed."""

    def __init__(self, columns: Array):
        self.columns, self.width = columns, columns.shape[1]
        self.known, self.n_known = np.empty((0, self.width)), 0
        self.place = np.full(self.width, -1)  # of each row in `known`

    def _places(self, at: Array) -> Array:
        new = at[self.place[at] < 0]
        start, end = self.n_known, self.n_known + len(new)
        if end > len(self.known):
            room = np.empty((min(2 * end, self.width), self.width))
            room[:start], self.known = self.known[:start], room
        if len(new):
            self.known[start:end] = self.columns[:, new].T @ self.columns
            self.place[new], self.n_known = np.arange(start, end), end
        return self.place[at]

    def rows(self, at: Array) -> Array:
        places = self._places(at)
        return self.known.take(places, 0)

    def block(self, at: Array) -> Array:
        places = self._places(at)
        return self.known.take(places[:, None] * self.width + at)

    def scaled(self, by: Array) -> Gram:
        return GramOnDemand(self.columns * by)

    def without(self, at: Array, reach: Array, root: Array) -> Gram:
        return GramOnDemand(self.columns - self.columns[:, at] @ lapack.dtrtrs(root, reach)[0])

    @cached_property
    def _eigen(self) -> tuple[Array, Array]:
        _, singular, directions = np.linalg.svd(self.columns, full_matrices=False)
        return singular**2, directions.T


class SparseGram(Gram):
    """S - U'U, for the dummies of a large category: centring takes a few rows U from a sparse S."""

    def __init__(self, uncentred: sparse.csr_array, taken: Array):
        self.uncentred, self.taken, self.width = uncentred, taken, taken.shape[1]
        self.converges = True  # until an iteration has proved to be slow
        self.fills = False  # whether a factor has proved to be dense

    def rows(self, at: Array) -> Array:
        check_memory(len(at), self.width, "The Gram matrix")
        return self.uncentred[at].toarray() - self.taken[:, at].T @ self.taken

    def block(self, at: Array) -> Array:
        check_memory(len(at), len(at), "The Gram matrix")
        block, taken = self.uncentred[at][:, at].toarray(), self.taken[:, at]
        block -= taken.T @ taken
        return block

    def scaled(self, by: Array) -> Gram:
        factors = sparse.diags_array(by, format="csr")
        return SparseGram(factors @ self.uncentred @ factors, self.taken * by)

    def without(self, at: Array, reach: Array, root: Array) -> Gram:
        return SparseGram(self.uncentred, np.vstack([self.taken, reach]))

    def times(self, coef: Array) -> Array:
        return (self.uncentred @ coef.T).T - (coef @ self.taken.T) @ self.taken

    def ridge(self, cross: Array, penalty: Array) -> Array:
        if self.fills:
            return super().ridge(cross, penalty)
        every, ones = np.arange(self.width), np.ones(self.width)
        rows = [self.solve(every, own * ones, row) for row, own in zip(cross, penalty, strict=True)]
        return np.reshape(rows, cross.shape)

    @cached_property
    def _bordered(self) -> sparse.csr_array:
        """[[S, U'], [U, I]], which is S - U'U once its last rows are eliminated."""
        border, corner = sparse.csr_array(self.taken), sparse.eye_array(len(self.taken))
        return sparse.block_array([[self.uncentred, border.T], [border, corner]], format="csr")

    def solve(self, at: Array, ridge: Array, right: Array) -> Array:
        if self.fills or len(at) <= SMALL_BLOCK:
            return super().solve(at, ridge, right)
        if self.converges and not self._is_banded:
            solutions = [self._by_iteration(at, ridge, each) for each in np.atleast_2d(right.T)]
            if self.converges:
                return np.transpose(solutions).reshape(right.shape)
        return self._by_factor(at, ridge, right)

    @cached_property
    def _is_banded(self) -> bool:
        """Whether levels are tied to a few neighbours, as when nested, which a factor suits."""
        from scipy.sparse.csgraph import reverse_cuthill_mckee

        thin = np.flatnonzero(np.diff(self.uncentred.indptr) < self.width / 4)
        ties = self.uncentred[thin][:, thin]
        if not ties.nnz:
            return True
        place = np.argsort(reverse_cuthill_mckee(ties, symmetric_mode=True))
        first, second = place[np.array(ties.nonzero())]
        return bool(0 < (first - second).max() <= NARROW_BAND)

    def _by_iteration(self, at: Array, ridge: Array, right: Array) -> Array:
        """Conjugate gradients. Categories that cross freely suit them, and would fill a factor."""
        from scipy.sparse.linalg import LinearOperator, cg

        block, taken = self.uncentred[at][:, at], self.taken[:, at]
        product = LinearOperator(
            block.shape, lambda v: block @ v - (taken @ v) @ taken + ridge * v, dtype=float
        )
        solution, failed = cg(product, right, rtol=SOLVED, maxiter=MOST_ITERATIONS)
        self.converges &= not failed
        return solution

    def _by_factor(self, at: Array, ridge: Array, right: Array) -> Array:
        from scipy.sparse.linalg import splu

        # Eliminating the columns with the fewest entries first keeps the factor sparse.
        order = np.argsort(np.diff(self.uncentred.indptr)[at], kind="stable")
        kept = np.r_[at[order], self.width : self._bordered.shape[0]]
        diagonal, padded = np.zeros(len(kept)), np.zeros((len(kept), *right.shape[1:]))
        diagonal[: len(at)], padded[: len(at)] = ridge[order], right[order]
        block = self._bordered[kept][:, kept] + sparse.diags_array(diagonal, format="csr")
        factor = splu(block.T, "NATURAL", diag_pivot_thresh=0, relax=1, panel_size=1)
        self.fills = factor.nnz > MOST_FILL * len(kept) ** 2
        solution = np.empty(right.shape)
        solution[order] = factor.solve(padded)[: len(at)]
        return solution
