"""Two large fixed effects, whose normal equations are too many to factor at every step of a search.

The levels are the nodes of a network, such as workers and firms, and each row links two of them.
Conjugate gradients solve the equations. The search's weights grow so uneven that they need a good
guide, which is `within`'s approximate Cholesky factor of the network.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..errors import DataError
from .rows import Array, weighted
from .sparse_columns import JITTER, Factored, SparseColumns
from .sparse_matrix import scale_rows

# What may be left of the equations, as a share of their size. A search corrects itself as it goes.
SOLVED, SOLVED_IN_SEARCH = 1e-11, 1e-9
MOST_STEPS = 500
STEP_COST = 20_000  # for each row and dense column, against a cube of the levels for a factor
UNEVEN_WEIGHTS = "The weights are too uneven to tell the fixed effects apart. Trim them."


def is_worth_iterating(n_levels: int, n_rows: int, n_dense: int) -> bool:
    return n_levels**3 > STEP_COST * n_rows * (n_dense + 6)


class Network(SparseColumns):
    """One layer holds the workers' dummies, and the crossing columns are the firms'.

    Each column may have any scale. A row with no firm's column belongs to the base firm.
    """

    @classmethod
    def of(cls, columns: SparseColumns) -> "Network":
        return cls(columns.codes, columns.n_groups, columns.layers, columns.crossing)

    def take(self, rows: Array) -> "Network":
        return self.of(super().take(rows))

    def factor(self, weights: Array, ridge: float | None = None) -> Factored:
        workers = SparseColumns(self.codes, self.n_groups, self.layers).factor(weights, ridge)
        firms: Any = _Firms(self, workers, ridge)  # in place of their Cholesky factor
        return replace(workers, swept=self, rest=firms)


class _Firms:
    """The equations that are left once the workers are swept out, at columns of length one."""

    def __init__(self, network: Network, workers: Factored, ridge: float | None):
        assert network.crossing is not None
        self._network, self._weights, self._is_search = network, workers.weights, ridge is not None
        self._entries = network.crossing.tocoo(copy=True)
        self._entries.eliminate_zeros()
        self.links = (
            scale_rows(workers.swept.to_csr(), self._weights).T @ network.crossing
        ).tocsr()
        self.back = self.links.T
        self.lengths = np.sqrt(self._weights @ network.crossing.power(2) + (ridge or 0))
        self.kept = np.flatnonzero(self.lengths)
        if ridge is None:
            self.kept = np.setdiff1d(self.kept, self._redundant())
        self._scale = np.zeros(len(self.lengths))
        self._scale[self.kept] = 1 / self.lengths[self.kept]
        scaled = scale_rows(self.links, np.sqrt(workers.inverse)) @ sparse.diags_array(self._scale)
        # Workers who never move link no firms, and only take something off the diagonal.
        moves = np.diff(scaled.indptr) > 1
        self._diagonal = 1 + JITTER * self._is_search - scaled[~moves].power(2).sum(axis=0)
        self._movers = scaled[moves]

    def _by_row(self, firms: Array) -> Array:
        """Each row's firm. One past the last stands for the base, and for any but these."""
        base, entries = len(self.lengths), self._entries
        number, found = np.full(base, base), np.full(len(self._weights), base)
        number[firms] = firms
        found[entries.row] = number[entries.col]
        return found

    def _mass(self, firms: Array) -> sparse.csr_array:
        """The rows' weight, by worker and firm."""
        network = self._network
        places, shape = (network.codes, firms), (network.n_groups, len(self.lengths) + 1)
        mass = sparse.csr_array((self._weights * (network.layers[0] != 0), places), shape)
        mass.eliminate_zeros()
        return mass

    def _redundant(self) -> Array:
        """The last firm in each part of the network that no worker ties to the base."""
        mass = self._mass(self._by_row(self.kept))
        graph = sparse.block_array([[None, mass], [mass.T, None]])
        parts = connected_components(graph, directed=False)[1][mass.shape[0] :]
        return len(parts) - 1 - np.unique(parts[::-1], return_index=True)[1]

    @cached_property
    def _guide(self) -> tuple[Any, Array]:
        """The approximate inverse for dummies of 0 and 1, and the map from our columns to those."""
        import within

        mass = self._mass(self._by_row(self.kept))
        totals = mass.sum(axis=0)
        totals[totals == 0] = 1
        # One more worker ties every firm to the base, as lightly as the diagonal was raised.
        ties = np.r_[JITTER * totals[:-1], totals.sum()]
        links = sparse.vstack([mass[np.diff(mass.indptr) > 1], sparse.csr_array([ties])]).tocoo()
        options = within.PreconditionerConfig.Additive()
        codes = np.array([links.row, links.col], dtype=np.uint32).T
        inverse = within.Solver(codes, links.data, options).preconditioner
        return inverse, np.sqrt(totals[:-1]) * (self._scale > 0)

    def _guided(self, cross: Array) -> Array:
        """The workers come first in the guide, and the base firm last."""
        (inverse, lengths), coef = self._guide, np.empty(cross.shape)
        both, firms = np.zeros(inverse.nrows), slice(-len(cross) - 1, -1)
        for j, column in enumerate(cross.T):
            both[firms] = column * lengths
            both[-1] = -both[firms].sum()
            found = inverse.apply(both)
            coef[:, j] = (found[firms] - found[-1]) * lengths
        return coef

    def solve(self, cross: Array) -> Array:
        targets = weighted(cross, self._scale).reshape(len(cross), -1)
        return weighted(self._iterate(targets), self._scale).reshape(cross.shape)

    def _iterate(self, left: Array) -> Array:
        """Conjugate gradients, for all the columns in step."""
        links, back = self._movers, self._movers.T
        enough = (SOLVED_IN_SEARCH if self._is_search else SOLVED) ** 2 * _dots(left, left)
        found, direction = np.zeros((2, *left.shape))
        size = np.full(left.shape[1], np.inf)
        for _ in range(MOST_STEPS):
            is_open = _dots(left, left) > enough
            if not is_open.any():
                return found
            guided = self._guided(left)
            last_size, size = size, np.where(is_open, _dots(left, guided), np.inf)
            direction = guided + direction * np.where(is_open, size, 0) / last_size
            change = weighted(direction, self._diagonal) - back @ (links @ direction)
            length = np.divide(size, _dots(direction, change), out=0 * enough, where=is_open)
            found, left = found + length * direction, left - length * change
        if self._is_search:  # which proves its answer optimal before it gives it
            return found
        raise DataError(UNEVEN_WEIGHTS)


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)
