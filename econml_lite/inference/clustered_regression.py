"""A regression seen cluster by cluster: the sums behind the jackknife and the bootstrap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from ..numerics import leave_out
from ..numerics.absorb import absorb
from ..numerics.grouped_gram import grouped_gram
from ..numerics.matrix import Matrix, PartitionedMatrix, check_memory
from ..numerics.partitioned import Partitioned, by_row, summed
from ..numerics.rows import Array, Groups, side_by_side, take_rows, weighted
from ..numerics.swept import with_slopes
from .influence import Influence, Orthonormal

# A fixed effect that crosses the clusters enters as dummies while they stay this cheap.
MOST_DUMMY_CELLS = 2**20
MOST_GRAM_CELLS = 2**25
MOST_PRODUCTS = 2e8
THIN_LEVELS = 100  # with fewer rows than this for each, dummies matter enough to be worth more
BATCH_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class ClusteredRegression:
    """`spans` are the orthonormal columns Q in mutually orthogonal blocks, the regressors last.

    An effect nested in the clusters leaves with its cluster, and so needs no column. One that
    crosses them gets dummies or, if it is too large, is `held` at its estimate from all the rows.
    """

    spans: Sequence[Orthonormal]
    weights: Array | None
    clusters: Groups
    held: Sequence[Groups]
    overlap: Array | None = None  # of the dummies with regressors that are not quite orthogonal

    @classmethod
    def of(
        cls, influence: Influence, regressors: Orthonormal, clusters: Groups
    ) -> "ClusteredRegression":
        nested = [e for e in influence.effects if e is clusters or e.nested_in(clusters)]
        crossing = sorted((e for e in influence.effects if e not in nested), key=lambda e: e.count)
        spans = [span for span in (influence.controls, regressors) if span and span.rank]
        for n_exact in range(len(crossing), 0, -1):
            width = sum(span.rank for span in spans) + sum(e.count for e in crossing[:n_exact])
            products = min(influence.n_rows, clusters.count * width) * width**2
            allowed = MOST_PRODUCTS * (10 if influence.n_rows < THIN_LEVELS * width else 1)
            if products > allowed or clusters.count * width**2 > MOST_GRAM_CELLS:
                continue
            if dummies := _dummies(crossing[:n_exact], nested, influence.weights):
                spans, overlap = [dummies, *spans] if dummies.rank else spans, None
                if influence.asymptotic and dummies.rank:  # each fold has predictions of its own
                    columns = regressors.matrix.matvec(regressors.root)
                    overlap = dummies.coordinates(weighted(columns, influence.weights))
                return cls(spans, influence.weights, clusters, crossing[n_exact:], overlap)
        return cls(spans, influence.weights, clusters, crossing)

    @cached_property
    def root(self) -> Array:
        root = block_diag(*(span.root for span in self.spans))
        if self.overlap is not None:
            levels, k = self.overlap.shape
            spectrum, vectors = np.linalg.eigh(np.eye(levels) - self.overlap @ self.overlap.T)
            left = root[:, :levels] - root[:, -k:] @ self.overlap.T
            root[:, :levels] = left @ vectors / np.sqrt(np.maximum(spectrum, 1e-9))
        return root

    @property
    def rank(self) -> int:
        return self.root.shape[1]

    def padded(self, mix: Array) -> Array:
        """Combinations of the regressors, as combinations of all the columns."""
        return np.vstack([np.zeros((self.rank - len(mix), mix.shape[1])), mix])

    def sums(self, values: Array) -> Array:
        """Q'Wv within each cluster."""
        values, groups = weighted(values, self.weights), self.clusters
        totals = [s.matrix.group_sums(values, groups.codes, groups.count) for s in self.spans]
        return np.hstack(totals) @ self.root

    def leave_out(
        self, chosen: Array, mix: Array, outcomes: Array, power: float, known: Array | None = None
    ) -> Iterator[tuple[Array, leave_out.LeftOut]]:
        """Batches of the `chosen` clusters, each with what leaving them out in turn would do.

        `known` has each cluster's Gram matrix of the controls, the regressors and the outcomes.
        """
        mix, sizes = self.padded(mix), self.clusters.sizes
        parts = [*(span.matrix for span in self.spans), Matrix.of(outcomes)]
        root = block_diag(self.root, np.eye(outcomes.shape[1]))
        small = chosen & (sizes < self.rank) & (not isinstance(outcomes, Partitioned))

        if len(large := np.flatnonzero(chosen & ~small)):
            check_memory(len(large) * len(root), len(root), "The cluster jackknife")
            codes = self.clusters.codes
            if len(large) < self.clusters.count:
                position = np.full(self.clusters.count, len(large))
                position[large] = np.arange(len(large))
                codes, known = take_rows(position, codes), None if known is None else known[large]
            grams = grouped_gram(parts, self.weights, codes, len(large), known)
            for batch in _batches(len(large), len(root) ** 2):
                yield large[batch], leave_out.from_grams(root.T @ grams[batch] @ root, mix, power)
        if small.any():
            for clusters, rows in self._padded_rows(small, parts, mix.shape[1]):
                yield clusters, leave_out.from_rows(rows @ root, mix, power)

    def _padded_rows(
        self, chosen: Array, parts: Sequence[Matrix], n_estimates: int
    ) -> Iterator[tuple[Array, Array]]:
        """Clusters of about one size, with their rows padded with zeros to equal length."""
        codes, sizes = self.clusters.codes, self.clusters.sizes * chosen
        members = np.flatnonzero(chosen[codes])
        members = members[np.argsort(codes[members], kind="stable")]
        parts = [part.take(members) for part in parts]
        scale = np.ones(len(members)) if self.weights is None else np.sqrt(self.weights[members])
        starts, size_class = np.cumsum(sizes) - sizes, np.frexp(sizes)[1]
        for each in np.unique(size_class[chosen]):
            alike = np.flatnonzero(size_class == each)
            steps = np.arange(sizes[alike].max())
            for batch in _batches(len(alike), self.rank * max(len(steps), n_estimates)):
                clusters = alike[batch]
                real = steps < sizes[clusters, None]
                at = (starts[clusters, None] + steps * real).ravel()
                rows = np.hstack([part.take(at).to_array() for part in parts])
                rows *= (scale[at] * real.ravel())[:, None]
                yield clusters, rows.reshape(len(clusters), len(steps), -1)


def _batches(count: int, cells_each: int) -> Iterator[slice]:
    size = max(BATCH_CELLS // cells_each, 1)
    return (slice(start, start + size) for start in range(0, count, size))


def _dummies(
    crossing: Sequence[Groups], nested: Sequence[Groups], weights: Array | None
) -> Orthonormal | None:
    """The crossing effects' dummies less the nested effects, stored once for each combination."""
    effects, width = [*nested, *crossing], sum(effect.count for effect in crossing)
    if with_slopes(effects) or max(effect.count for effect in effects) * width > MOST_DUMMY_CELLS:
        return None
    cells = _cells(effects, MOST_DUMMY_CELLS // width)
    if cells is None:
        return None
    mass = cells.mass(weights).astype(float)
    levels = [Groups(np.rint(cells.homes(e.codes)).astype(int), e.count) for e in effects]
    rows = side_by_side(*(np.eye(e.count)[e.codes] for e in levels[len(nested) :]))
    if nested:
        rows = absorb([rows], levels[: len(nested)], mass).left
    size = np.sqrt(mass @ rows**2)
    size[size == 0] = np.inf
    spectrum, vectors = np.linalg.eigh(Matrix(rows / size).gram(mass))
    root = (vectors / size[:, None])[:, spectrum > 1e-9] / np.sqrt(spectrum[spectrum > 1e-9])
    return Orthonormal(_indexed(rows, cells.codes), root)


def _cells(effects: Sequence[Groups], most: int) -> Groups | None:
    """The combinations of levels that occur, unless there are more than `most`."""

    def union(*codes: Array) -> Array:
        return np.unique(np.concatenate(codes))[: most + 1]

    cells = effects[0]
    for effect in effects[1:]:
        cells = cells.crossed(effect)
        if isinstance(cells.codes, Partitioned):  # there, crossing leaves gaps in the numbering
            present = summed(np.unique, union)(cells.codes)
            cells = Groups(by_row(np.searchsorted)(present, cells.codes), len(present))
        if cells.count > most:
            return None
    return cells


def _indexed(rows: Array, index: Array) -> Matrix:
    if isinstance(index, Partitioned):
        return PartitionedMatrix(by_row(Matrix)(rows, index))
    return Matrix(rows, index)
