"""A regression seen cluster by cluster: the sums behind the jackknife and the bootstrap.

Each cluster is left out in the smallest space that holds it: its rows, its Gram matrix, its cells
of a category or, with several huge effects, a refit. `cluster_columns` chooses the columns.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from ..numerics.category import Category
from ..numerics.combined import Combined, are_lean, together
from ..numerics.grouped_gram import grouped_gram
from ..numerics.leave_out import Batch, ByGrams, alike, by_rows, in_batches, turned
from ..numerics.leave_out_refits import ByRefits
from ..numerics.level_tables import LOT, LevelTables
from ..numerics.matrix import Matrix, check_memory
from ..numerics.partitioned import Partitioned
from ..numerics.rows import Array, Groups, side_by_side, take_rows, weighted
from .influence import Orthonormal

UNSEEN_SHARE = 1e-6
ROWS_PER_COLUMN = 2  # with fewer, a cluster's rows are turned more quickly than its Gram matrix


@dataclass(frozen=True, eq=False)
class ClusteredRegression:
    """Q is any `levels` or `refitted` effects, then the `spans`, with the regressors last.

    All these blocks are orthogonal. An effect that is in none of them is nested in the clusters,
    and so leaves with its own, or is `held` at its estimate from all the rows.
    """

    spans: Sequence[Orthonormal]
    weights: Array | None
    clusters: Groups
    held: Sequence[Groups] = ()
    levels: LevelTables | None = None
    refitted: Sequence[Category] = ()
    overlap: Array | None = None  # of the dummies with regressors that are not quite orthogonal
    is_turned: bool = False  # whether the levels were taken out of one of the spans
    turn: Array | None = None  # to Q's coordinates from the regressors', if they held the levels

    @cached_property
    def root(self) -> Array:
        root = block_diag(*(span.root for span in self.spans))
        if self.levels and self.levels.others:
            return block_diag(self.levels.root, root)
        if self.overlap is not None:
            levels, k = self.overlap.shape
            spectrum, vectors = np.linalg.eigh(np.eye(levels) - self.overlap @ self.overlap.T)
            left = root[:, :levels] - root[:, -k:] @ self.overlap.T
            root[:, :levels] = left @ vectors / np.sqrt(np.maximum(spectrum, 1e-9))
        return root

    @property
    def rank(self) -> int:
        """Of all but the levels."""
        return self.root.shape[1]

    @property
    def n_levels(self) -> int:
        return self.levels.count if self.levels else 0

    def n_reached(self, n_chosen: int) -> int:
        """The length of each cluster's `reach`."""
        return self.rank * (1 + n_chosen if self.refitted else 1)

    def padded(self, mix: Array) -> Array:
        """Combinations of the regressors, as the `mix` that a batch takes."""
        if self.turn is not None:
            return self.turn @ mix
        return np.vstack([np.zeros((self.rank - len(mix), mix.shape[1])), mix])

    def sums(self, values: Array) -> Array:
        """Q'Wv within each cluster, for the spans."""
        values, groups = weighted(values, self.weights), self.clusters
        totals = [s.matrix.group_sums(values, groups.codes, groups.count) for s in self.spans]
        return np.hstack(totals) @ self.root

    def losses(self, chosen: Array, mix: Array, residual: Array) -> Array:
        """The most that losing one of the `chosen` clusters adds to each estimate's variance.

        It is a multiple of that variance, and infinite if the estimate is lost with the cluster.
        Finite losses matter only beside `held` effects, and may otherwise be left at zero.
        """
        k, variances = mix.shape[1], (mix**2).sum(axis=0)
        found, lot = np.zeros(k), min(k, LOT) if self.levels else k
        for _, batch in self.batches(chosen, side_by_side(residual), 1, lot, k > lot):
            if not (batch.may_be_singular or self.held):
                continue
            for start in range(0, k, lot):
                some = slice(start, start + lot)
                left = batch.of(self.padded(mix[:, some]))
                added = (left.own_squares() - (left.reach**2).sum(axis=1)).max(axis=0)
                added[is_unseen(left.alone, variances[some])] = np.inf
                found[some] = np.maximum(found[some], added)
        return found / np.where(variances > 0, variances, 1)

    def batches(
        self,
        chosen: Array,
        outcomes: Array,
        power: float,
        n_directions: int,
        reused: bool,
        known: Array | None = None,
    ) -> Iterator[tuple[Array, Batch]]:
        """The `chosen` clusters, some at a time, each in the smallest space that holds it.

        `known` has each cluster's Gram matrix of the controls, the regressors and the outcomes.
        """
        parts = [*(span.matrix for span in self.spans), Matrix.of(outcomes)]
        root = block_diag(self.root, np.eye(outcomes.shape[1]))
        few_rows = self.rank * (ROWS_PER_COLUMN if known is None else 1)
        small = chosen & (self.clusters.sizes < few_rows)
        if self.levels or self.refitted or isinstance(outcomes, Partitioned):
            small[:] = False
        direct = None
        if are_lean(parts) and known is None and not (self.levels or self.refitted):
            lean = together(parts)  # these are combined anyway, and so turned at no cost
            direct = Combined(lean.source, lean.mix @ root)
        if small.any():
            for clusters, rows in self._padded_rows(small, direct or parts, root, n_directions):
                yield clusters, by_rows(rows, self.rank, power, reused)
        if not len(members := np.flatnonzero(chosen & ~small)):
            return
        codes = self._positions(members)
        grams = self._grams(members, codes, [direct] if direct else parts, known)
        pieces = codes, parts, root, self.weights, grams, self.rank, power
        if self.refitted:
            yield members, ByRefits(self.refitted, *pieces)
        elif self.levels:
            for some, batch in self.levels.batches(*pieces):
                yield members[some], batch
        else:
            for run in in_batches(len(members), len(root) * max(len(root), n_directions)):
                own = grams[run] if direct else turned(grams[run], root)
                yield members[run], ByGrams(own, self.rank, power, reused)

    def _positions(self, members: Array) -> Array:
        """Each row's cluster, as a position among `members`. The others come one past the last."""
        if len(members) == self.clusters.count:
            return self.clusters.codes
        position = np.full(self.clusters.count, len(members))
        position[members] = np.arange(len(members))
        return take_rows(position, self.clusters.codes)

    def _grams(
        self, members: Array, codes: Array, parts: Sequence[Matrix], known: Array | None
    ) -> Array:
        width = sum(part.n_columns for part in parts)
        check_memory(len(members) * width, width, "The cluster jackknife")
        if known is not None and len(members) < len(known):
            known = known[members]
        return grouped_gram(parts, self.weights, codes, len(members), known)

    def _padded_rows(
        self, chosen: Array, columns: Combined | Sequence[Matrix], root: Array, n_directions: int
    ) -> Iterator[tuple[Array, Array]]:
        """Clusters of about one size, with their rows of Q and of the outcomes."""
        codes, sizes = self.clusters.codes, self.clusters.sizes * chosen
        members = np.flatnonzero(chosen[codes])
        members = members[np.argsort(codes[members], kind="stable")]
        scale = np.ones(len(members)) if self.weights is None else np.sqrt(self.weights[members])
        if not isinstance(columns, Combined):
            columns = [part.take(members) for part in columns]
        for clusters, at, real in alike(sizes, n_directions, len(root)):
            own = (scale[at] * real).ravel()
            if isinstance(columns, Combined):
                rows = columns.written_out(members[at.ravel()], own)
            else:
                rows = _turned_rows([part.take(at.ravel()) for part in columns], root)
                rows *= own[:, None]
            yield clusters, rows.reshape(*at.shape, -1)


def _turned_rows(parts: Sequence[Matrix], root: Array) -> Array:
    """The parts side by side times `root`, whose blocks of zeros cost nothing."""
    rows = np.zeros((parts[0].n_rows, root.shape[1]))
    roots = np.split(root, np.cumsum([part.n_columns for part in parts[:-1]]))
    for part, own in zip(parts, roots, strict=True):
        used = np.flatnonzero(own.any(axis=0))
        columns = slice(used[0], used[-1] + 1)
        rows[:, columns] += part.matvec(own[:, columns])
    return rows


def is_unseen(alone: Array, variances: Array) -> Array:
    """Which estimates have a part that only one cluster knows about."""
    return (np.einsum("gzi,gzi->gi", alone, alone) > UNSEEN_SHARE * variances).any(axis=0)
