"""The products m_g'm_h, where m_g'e is what cluster g adds to a variance, and sums over them.

There are too many pairs of clusters to store, so the products are kept in factors.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ..numerics.leave_out import Cells, LeftOut, alike
from ..numerics.progress import tracked
from ..numerics.rows import Array

PAIRWISE_CLUSTERS = 100  # up to here, forming every m_g'm_h is cheap, and keeps the most digits
SPARSE_COST = 200  # of a multiplication in a sparse product, against one in a dense product
PAIR_CELLS = 2**21
COMBINED_AT_ONCE = 32
MOST_CELLS = 2**24
MOST_PAIRED = 2**13  # clusters times estimates
MOST_PRODUCTS = 1e9  # for an exact joint test
MOST_DRAWS, FEWEST_DRAWS = 64, 8  # of signs, for a joint test whose products do not fit in memory


@dataclass(frozen=True, eq=False)
class Products:
    """m_g'm_h is reach_g' diag(signs) reach_h, plus own_g if g is h, else less cells_g'cells_h."""

    own: Array  # clusters x estimates x estimates
    reach: Array  # clusters x columns x estimates
    signs: Array  # the negative ones first
    cells: Cells | None = None

    @classmethod
    def of(cls, left: LeftOut, signs: Array) -> "Products":
        return cls(left.squares(), left.reach, signs, left.cells)

    @classmethod
    def joined(cls, batches: Sequence["Products"]) -> "Products":
        if len(batches) == 1:
            return batches[0]
        own, reach = (
            np.concatenate(x) for x in zip(*((b.own, b.reach) for b in batches), strict=True)
        )
        cells = [batch.cells for batch in batches if batch.cells]
        return cls(own, reach, batches[0].signs, Cells.joined(cells) if cells else None)

    @property
    def count(self) -> int:
        return len(self.own)

    def can_combine(self, k: int) -> bool:
        return can_spread(self.count, len(self.signs), self.cells.n_levels if self.cells else 0, k)

    def combined(self, combinations: Array) -> "Products":
        """The same for the combinations of estimates in the rows."""
        mix, own, reach, cells = self._mixed(combinations)
        return replace(self, own=mix @ own @ mix.T, reach=reach, cells=cells)

    def _mixed(self, combinations: Array) -> tuple[Array, Array, Array, Cells | None]:
        """The mix and `own` for the estimates in use, and the combinations' reach and cells."""
        used = np.flatnonzero(combinations.any(axis=0))
        mix, cells = combinations[:, used], self.cells
        reach = self.reach if len(used) == self.reach.shape[2] else self.reach[:, :, used]
        cells = cells and cells._replace(values=cells.values[:, used] @ mix.T)
        return mix, self.own[:, used[:, None], used], reach @ mix.T, cells

    def in_batches(self, combinations: Array) -> Iterator["Products"]:
        yield self.combined(combinations)

    def moments(self, combinations: Array, variances: Array) -> Array:
        """Of each combination alone, so their products with one another are never formed."""
        moments = np.empty((2, len(combinations)))
        for start in range(0, len(combinations), COMBINED_AT_ONCE):
            some = slice(start, start + COMBINED_AT_ONCE)
            mix, own, reach, cells = self._mixed(combinations[some])
            tally = Tally(self.count, variances[some], self.signs)
            tally.add(np.vecdot(mix @ own, mix), reach, cells)
            moments[:, some] = tally.moments()
        return moments

    def blocks(self) -> Array:
        """m_g'm_g for each cluster."""
        return self.own + _signed_gram(self.reach.mT, self.signs)

    def spread(self) -> float:
        """The total variance of V's entries, were the errors independent and standard normal."""
        reach, signs, own = self.reach, self.signs, spread_of(self.blocks())
        if cells := self.cells:
            k, full = reach.shape[2], self.count * cells.n_levels
            is_sparse = SPARSE_COST * len(cells.levels) ** 2 < full**2 or full * k > MOST_CELLS
            if is_sparse and self.count * k <= MOST_PAIRED:
                return own + _pair_by_pair(reach, signs, cells)
            table = np.zeros((self.count, cells.n_levels, k))
            table[cells.clusters, cells.levels] = cells.values
            reach, signs = np.hstack([table, reach]), np.r_[-np.ones(cells.n_levels), signs]
        return own + _between_clusters(reach, signs)


def can_spread(count: int, n_columns: int, n_levels: int, k: int) -> bool:
    """Whether the products of k estimates, taken together, fit in memory."""
    if count * k > MOST_PAIRED:
        n_columns += n_levels
    return count * (n_columns + k) * k <= MOST_CELLS


def spread_in_passing(batches: Iterable[Products]) -> float:
    """`Products.spread`, with only one batch in memory at a time.

    Each cluster's own term is exact. The smaller sum over pairs is estimated without bias: give the
    clusters two sets of random signs, and in the square of the signed sum of the m_g'm_h only each
    term's own square has a mean.
    """
    generator, own, draws = np.random.default_rng(0), 0.0, 0
    for batch in batches:
        (count, width, k), cells = batch.reach.shape, batch.cells
        same = _signed_gram(batch.reach.mT, batch.signs)  # a cluster with itself is no pair
        if not draws:
            signs = np.r_[batch.signs, -np.ones(cells.n_levels if cells else 0)]
            draws = int(np.clip(MOST_CELLS // (len(signs) * k), FEWEST_DRAWS, MOST_DRAWS))
            sums = np.zeros((draws, len(signs), k))
            traces, neighbours = np.zeros((draws, draws)), np.zeros((draws - 1, k, k))
        own += spread_of(batch.own + same)
        flips = generator.choice([-1.0, 1.0], (count, draws)).T
        sums[:, :width] += np.tensordot(flips, batch.reach, 1)
        if cells:
            for own_same, values in zip(same, cells.by_cluster(), strict=True):
                own_same -= values.T @ values
            order, signed = np.argsort(cells.levels), flips.T[cells.clusters]
            for levels, at, real in alike(np.bincount(cells.levels), draws, k):
                in_levels = (signed[order[at]] * real[:, :, None]).mT @ cells.values[order[at]]
                sums[:, width + levels] += in_levels.swapaxes(0, 1)
        traces -= flips * np.einsum("gii->g", same) @ flips.T
        neighbours -= np.tensordot(flips[1:] * flips[:-1], same, 1)
    signed = sums * signs[:, None]
    traces += signed.reshape(draws, -1) @ sums.reshape(draws, -1).T
    neighbours += signed[1:].mT @ sums[:-1]
    between = _off_diagonal(traces) / draws + (neighbours * neighbours.mT).sum()
    return own + max(between / (draws - 1), 0)


class Tally:
    """For estimates taken one by one: V's mean, and half its variance, in units of `variances`."""

    def __init__(self, count: int, variances: Array, signs: Array):
        self.count, self.unit, self.signs = count, np.where(variances > 0, variances, 1), signs
        self.mean, self.squares = np.zeros((2, len(variances)))
        self.waiting: list[tuple[Array, Cells | None]] = []
        self.grams: Array | float = 0.0
        self.unsummed: list[Array] = []

    def add(self, own: Array, by_cluster: Array, cells: Cells | None) -> None:
        """The parts of some clusters' `Products`, with only the diagonal of `own`."""
        reach = np.empty((len(self.unit), *by_cluster.shape[:2]))  # each estimate's in one piece
        np.multiply(by_cluster.transpose(2, 0, 1), self.unit[:, None, None] ** -0.5, out=reach)
        negative, positive = np.split(reach, [np.count_nonzero(self.signs < 0)], axis=2)
        shared = np.einsum("igj,igj->ig", positive, positive)
        shared -= np.einsum("igj,igj->ig", negative, negative)
        blocks = own.T / self.unit[:, None] + shared
        self.mean += blocks.sum(axis=1)
        self.squares += np.vecdot(blocks, blocks)
        if cells or self.count <= max(len(self.signs), PAIRWISE_CLUSTERS):
            self.waiting.append((reach, cells))
        else:  # the sum over all pairs is then quicker from the columns' side, and needs no storage
            self.unsummed.append(reach)
            self.squares -= np.vecdot(shared, shared)
            if sum(each.shape[1] for each in self.unsummed) >= len(self.signs):
                self._add_to_grams()

    def _add_to_grams(self) -> None:
        """Many clusters at once, since the cost of a few is that of writing the Gram matrices."""
        if self.unsummed:
            reach = np.concatenate(self.unsummed, axis=1) if self.unsummed[1:] else self.unsummed[0]
            self.unsummed = []
            self.grams += reach.mT @ reach

    def moments(self) -> Array:
        if not self.waiting:
            self._add_to_grams()
            between = self.grams**2 @ self.signs @ self.signs
        else:
            reach = np.concatenate([each for each, _ in self.waiting], axis=1)
            if cells := [each for _, each in self.waiting if each]:
                between = _with_levels(reach, self.signs, cells, self.unit)
            else:
                between = np.array([_off_diagonal(_signed_gram(x, self.signs)) for x in reach])
        return np.array([self.mean, self.squares + between])


def _signed_gram(rows: Array, signs: Array) -> Array:
    """rows diag(signs) rows', from products of an array with itself, which take half the time."""
    negative, positive = np.split(rows, [np.count_nonzero(signs < 0)], axis=-1)
    gram = negative @ negative.mT
    return positive @ positive.mT - gram if positive.size else np.negative(gram, out=gram)


def _off_diagonal(pairs: Array) -> float:
    np.fill_diagonal(pairs, 0)
    return float(np.vdot(pairs, pairs))


def _with_levels(reach: Array, signs: Array, cells: Sequence[Cells], unit: Array) -> Array:
    """Each estimate's sum of squared products of different clusters."""
    sizes, levels = (
        np.concatenate([c.sizes for c in cells]),
        np.concatenate([c.levels for c in cells]),
    )
    values = np.empty((len(unit), len(levels)))
    np.concatenate([each.values.T for each in cells], axis=1, out=values)
    values *= unit[:, None] ** -0.5
    count, n_levels = len(sizes), cells[0].n_levels
    table = sparse.csr_array((values[0], levels, np.r_[0, np.cumsum(sizes)]), (count, n_levels))
    by_clusters = count <= max(n_levels, PAIRWISE_CLUSTERS)
    sharing = np.bincount(levels) if by_clusters else sizes
    is_dense = count * n_levels * min(count, n_levels) < SPARSE_COST * (sharing @ sharing)
    clusters, found = np.repeat(np.arange(count), sizes), []
    dense, places = np.zeros(table.shape if is_dense else 0), clusters * n_levels + levels
    for own, rest in zip(values, reach, strict=True):
        if is_dense:
            dense.ravel()[places] = own
            gram = dense @ dense.T if by_clusters else dense.T @ dense
        else:
            table.data = own
            gram = (table @ table.T if by_clusters else table.T @ table).toarray()
        if by_clusters:
            gram -= _signed_gram(rest, signs)
            found.append(_off_diagonal(gram))
        else:
            cross = (dense if is_dense else table).T @ rest
            same = rest**2 @ signs - np.bincount(clusters, own**2, count)
            every = np.vdot(gram, gram) + (rest.T @ rest) ** 2 @ signs @ signs
            found.append(every - 2 * (cross**2 @ signs).sum() - same @ same)
    return np.array(found)


def _between_clusters(reach: Array, signs: Array) -> float:
    """`spread_of` the m_g'm_h of different clusters, which is the sum of tr(P)² + tr(PP)."""
    count, width, k = reach.shape
    fewer = min(count, width)
    if fewer * count * width * k**2 > MOST_PRODUCTS and count + width < k * fewer:
        return _bound_between(reach, signs)
    if count <= max(width, PAIRWISE_CLUSTERS):
        return _pair_by_pair(reach, signs)
    flat, size, total = reach.reshape(count, -1), max(PAIR_CELLS // (width * k * k), 1), 0.0
    for start in tracked(range(0, width, size), "Joint test"):
        later = flat[:, start * k :]
        products = (later[:, : size * k].T @ later).reshape(-1, k, width - start, k)
        each = np.einsum("aibj,aibj->ab", products, products + products.swapaxes(1, 3))
        each[:, size:] *= 2  # these stand for their mirror images too
        total += signs[start : start + size] @ each @ signs[start:]
    return max(total - spread_of(_signed_gram(reach.mT, signs)), 0)


def _pair_by_pair(reach: Array, signs: Array, cells: Cells | None = None) -> float:
    count, width, k = reach.shape
    flat, size, total = reach.mT.reshape(-1, width), max(PAIR_CELLS // (count * k * k), 1), 0.0
    if cells:
        places = (cells.clusters[:, None] * k + np.arange(k)).ravel(), np.repeat(cells.levels, k)
        table = sparse.csr_array((cells.values.ravel(), places), (count * k, cells.n_levels))
    for start in tracked(range(0, count, size), "Joint test"):
        some, later = slice(start * k, min(start + size, count) * k), slice(start * k, None)
        pairs = flat[some] * signs @ flat[later].T
        if cells:
            pairs -= (table[some] @ table[later].T).toarray()
        pairs = pairs.reshape(-1, k, count - start, k).swapaxes(1, 2)
        pairs[np.tril_indices(len(pairs))] = 0
        total += 2 * spread_of(pairs)
    return total


def _bound_between(reach: Array, signs: Array) -> float:
    """The same with tr(P'P) for tr(PP). It is no smaller, and takes k times less work."""
    count, width, k = reach.shape
    traces = _off_diagonal(_signed_gram(reach.reshape(count, -1), np.repeat(signs, k)))
    by_column = reach.swapaxes(0, 1).reshape(width, -1)
    every_pair = (by_column @ by_column.T) ** 2 @ signs @ signs
    return traces + max(every_pair - (_signed_gram(reach.mT, signs) ** 2).sum(), 0)


def spread_of(blocks: Array) -> float:
    """What these m_g'm_h add to the total variance of V's entries."""
    traces = np.einsum("...ii->...", blocks)
    return np.vdot(traces, traces) + np.einsum("...ij,...ji->...", blocks, blocks).sum()
