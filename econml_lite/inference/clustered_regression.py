"""A regression seen cluster by cluster: the sums behind the jackknife and the bootstrap."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from ..numerics.absorb import absorb
from ..numerics.category import Category, disjoint_columns
from ..numerics.grouped_gram import grouped_gram
from ..numerics.leave_out import Batch, ByGrams, ByRows
from ..numerics.leave_out_effects import LargeEffects, concentration, n_layers
from ..numerics.leave_out_levels import ByLevels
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
# A category is instead swept out, cell by cell, within these limits.
FEWEST_LEVELS = 16
FREE_ROWS = 2**16  # up to here, any number of levels takes no time
MOST_PAIRED = 2**11  # clusters or levels, whichever are fewer
# Holding an effect errs by about the share of a level that leaves with a cluster, at worst.
HARMLESS_SHARE = 0.03  # from here on, it is estimated afresh within these wider limits
MOST_TABLE_CELLS = 2**24
MOST_TABLE_PRODUCTS = 3e10
MOST_REFITS = 512  # clusters times estimates, where the tables are beyond those limits
BATCH_CELLS = 2**19
LOT = 32  # estimates at a time, since all of them for every cluster may not fit in memory
UNSEEN_SHARE = 1e-6


@dataclass(frozen=True, eq=False)
class ClusteredRegression:
    """Q is any `category`, then the `spans`: mutually orthogonal blocks, with the regressors last.

    An effect nested in the clusters leaves with its cluster, and so needs no column. One that
    crosses them gets columns or, if it is too large, is `held` at its estimate from all the rows.
    `large` effects come before the spans too, in place of a category.
    """

    spans: Sequence[Orthonormal]
    weights: Array | None
    clusters: Groups
    held: Sequence[Groups]
    overlap: Array | None = None  # of the dummies with regressors that are not quite orthogonal
    category: Category | None = None
    is_turned: bool = False  # whether the category was taken out of one of the spans
    turn: Array | None = None  # to Q's coordinates from the regressors', if they held the category
    large: LargeEffects | None = None
    holding_matters: bool = False  # whether what is held is known not to be harmless

    @classmethod
    def of(
        cls, influence: Influence, regressors: Orthonormal, clusters: Groups
    ) -> "ClusteredRegression":
        """With no effect held whose holding could matter, as far as that is affordable."""
        found = cls.quickly(influence, regressors, clusters)
        spans = _spans(influence, regressors)
        if not found.held or not spans or influence.asymptotic:
            return found
        exact = _worth_estimating(influence, spans, clusters, found.held)
        if exact is None:
            return found
        if not any(effect in exact for effect in found.held):
            return replace(found, holding_matters=True)
        large = LargeEffects.of(exact[-1], exact[:-1], influence.weights)
        held = [effect for effect in influence.effects if effect not in exact]
        return cls(
            spans, influence.weights, clusters, held, large=large, holding_matters=bool(held)
        )

    @classmethod
    def quickly(
        cls, influence: Influence, regressors: Orthonormal, clusters: Groups
    ) -> "ClusteredRegression":
        """With the largest category, among the effects or the columns, set apart if that pays."""
        nested, crossing = _nested_and_crossing(influence.effects, clusters)
        spans, weights = _spans(influence, regressors), influence.weights
        if spans and crossing and not (nested or influence.asymptotic or with_slopes(crossing)):
            *smaller, largest = crossing
            width = sum(span.rank for span in spans) + sum(effect.count for effect in smaller)
            is_short = influence.n_rows <= min(FREE_ROWS, 10 * MOST_PRODUCTS / width**2)
            is_cheap = is_short or _can_afford(width + largest.count, clusters)
            if is_cheap and _can_sweep(largest.count, width, clusters):
                category = Category.of(largest, weights)
                if not smaller:
                    return cls(spans, weights, clusters, [], category=category)
                if dummies := _dummies(smaller, [largest], weights):
                    spans = [dummies, *spans] if dummies.rank else spans
                    return cls(spans, weights, clusters, [], category=category)
        found = cls.with_dummies(influence, regressors, clusters)
        if spans and found.overlap is None and regressors is influence.regressors:
            return found._with_own_category()
        return found

    @classmethod
    def with_dummies(
        cls, influence: Influence, regressors: Orthonormal, clusters: Groups
    ) -> "ClusteredRegression":
        """With every column in the `spans`."""
        nested, crossing = _nested_and_crossing(influence.effects, clusters)
        spans = _spans(influence, regressors)
        for n_exact in range(len(crossing), 0, -1):
            width = sum(span.rank for span in spans) + sum(e.count for e in crossing[:n_exact])
            if not _can_afford(width, clusters):
                continue
            if dummies := _dummies(crossing[:n_exact], nested, influence.weights):
                spans, overlap = [dummies, *spans] if dummies.rank else spans, None
                if influence.asymptotic and dummies.rank:  # each fold has predictions of its own
                    columns = regressors.matrix.matvec(regressors.root)
                    overlap = dummies.coordinates(weighted(columns, influence.weights))
                return cls(spans, influence.weights, clusters, crossing[n_exact:], overlap)
        return cls(spans, influence.weights, clusters, crossing)

    def _with_own_category(self) -> "ClusteredRegression":
        """The same Q, turned so that any category among the widest span's columns stands apart."""
        at = int(np.argmax([span.rank for span in self.spans]))
        span, used = self.spans[at], np.count_nonzero(self.spans[at].root, axis=1) > 0
        found = disjoint_columns(span.matrix, used) if used.sum() == span.rank else None
        if found is None or not _can_sweep(
            found.n_columns, self.rank - found.n_columns, self.clusters
        ):
            return self
        category = Category.of(Groups(found.codes, found.n_columns), self.weights, found.values)
        others = span.matrix.select(found.others).to_array()
        means = category.coordinates(others, self.weights)
        left = Matrix(others - weighted(take_rows(means, category.codes), category.values))
        rest = Orthonormal.spanning(left, self.weights)
        if rest.rank < len(found.others):
            return self
        spans, turn = [*self.spans[:at], rest, *self.spans[at + 1 :]], None
        if at == len(spans) - 1:
            root = span.root[found.others]
            on_rest = rest.coordinates(weighted(left.to_array(), self.weights)) @ root
            on_levels = weighted(span.root[found.columns], category.lengths) + means @ root
            between = np.zeros((self.rank - span.rank, span.rank))
            turn = np.vstack([on_levels, between, on_rest])
        return replace(self, spans=spans, category=category, is_turned=True, turn=turn)

    @cached_property
    def root(self) -> Array:
        root = block_diag(*(span.root for span in self.spans))
        if self.large and self.large.others:
            return block_diag(self.large.root, root)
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
        levels = self.category or self.large
        return levels.count if levels else 0

    def padded(self, mix: Array) -> Array:
        """Combinations of the regressors, as combinations of all the columns."""
        if self.turn is not None:
            return self.turn @ mix
        return np.vstack([np.zeros((self.n_levels + self.rank - len(mix), mix.shape[1])), mix])

    def sums(self, values: Array) -> Array:
        """Q'Wv within each cluster, for the spans."""
        values, groups = weighted(values, self.weights), self.clusters
        totals = [s.matrix.group_sums(values, groups.codes, groups.count) for s in self.spans]
        return np.hstack(totals) @ self.root

    def unseen(self, chosen: Array, mix: Array, residual: Array) -> Array:
        """Which estimates have a part that only one of the `chosen` clusters knows about."""
        found = np.zeros(mix.shape[1], dtype=bool)
        for _, batch in self.batches(chosen, side_by_side(residual), 1, len(found) > LOT):
            if not batch.may_be_singular:
                continue
            for start in range(0, len(found), LOT):
                some = mix[:, start : start + LOT]
                alone = batch.of(self.padded(some)).alone
                found[start : start + LOT] |= is_unseen(alone, (some**2).sum(axis=0))
        return found

    def batches(
        self, chosen: Array, outcomes: Array, power: float, reused: bool, known: Array | None = None
    ) -> Iterator[tuple[Array, Batch]]:
        """The `chosen` clusters, some at a time, each in the smallest space that holds it.

        `known` has each cluster's Gram matrix of the controls, the regressors and the outcomes.
        """
        parts = [*(span.matrix for span in self.spans), Matrix.of(outcomes)]
        root = block_diag(self.root, np.eye(outcomes.shape[1]))
        if self.n_levels:
            yield from self._by_levels(chosen, parts, root, power, known)
            return
        small = chosen & (self.clusters.sizes < self.rank) & (not isinstance(outcomes, Partitioned))
        if len(large := np.flatnonzero(chosen & ~small)):
            grams = self._grams(large, parts, known)
            for batch in _batches(len(large), len(root) ** 2):
                yield large[batch], ByGrams(_turned(grams[batch], root), self.rank, power, reused)
        if small.any():
            for clusters, rows in self._padded_rows(small, parts, root):
                yield clusters, ByRows(rows, self.rank, power, reused)

    def _positions(self, members: Array) -> Array:
        """Each row's cluster, as a position among `members`. The others come one past the last."""
        if len(members) == self.clusters.count:
            return self.clusters.codes
        position = np.full(self.clusters.count, len(members))
        position[members] = np.arange(len(members))
        return take_rows(position, self.clusters.codes)

    def _grams(self, members: Array, parts: Sequence[Matrix], known: Array | None) -> Array:
        width = sum(part.n_columns for part in parts)
        check_memory(len(members) * width, width, "The cluster jackknife")
        if known is not None and len(members) < len(known):
            known = known[members]
        return grouped_gram(parts, self.weights, self._positions(members), len(members), known)

    def _by_levels(
        self, chosen: Array, parts: Sequence[Matrix], root: Array, power: float, known: Array | None
    ) -> Iterator[tuple[Array, Batch]]:
        members = np.flatnonzero(chosen)
        grams = self._grams(members, parts, known)
        groups, axes = (self._positions(members), len(members), parts, self.weights), None
        if self.large:
            cells, shares, axes, grams = self.large.in_groups(*groups, grams)
        else:
            assert self.category is not None
            cells, shares = self.category.in_groups(*groups)
        depth = 1 if axes is None else axes.shape[1]
        sums = cells.values @ root
        for batch, at, real in _padded(cells.sizes, len(root), max(len(root), LOT)):
            own = sums[at]
            own[~real] = 0
            pieces = cells.levels[at], shares[at] * real, own, _turned(grams[batch], root)
            turns = None if axes is None or depth == 1 else axes[at[:, ::depth] // depth]
            yield members[batch], ByLevels(*pieces, cells.n_levels, self.rank, power, turns)

    def _padded_rows(
        self, chosen: Array, parts: Sequence[Matrix], root: Array
    ) -> Iterator[tuple[Array, Array]]:
        """Clusters of about one size, with their rows of Q and of the outcomes."""
        codes, sizes = self.clusters.codes, self.clusters.sizes * chosen
        members = np.flatnonzero(chosen[codes])
        members = members[np.argsort(codes[members], kind="stable")]
        parts = [part.take(members) for part in parts]
        roots = np.split(root, np.cumsum([part.n_columns for part in parts[:-1]]))
        scale = np.ones(len(members)) if self.weights is None else np.sqrt(self.weights[members])
        for clusters, at, real in _padded(sizes, LOT // 8, len(root)):
            rows = np.zeros((at.size, root.shape[1]))
            for part, own in zip(parts, roots, strict=True):
                used = np.flatnonzero(own.any(axis=0))
                columns = slice(used[0], used[-1] + 1)
                rows[:, columns] += part.take(at.ravel()).matvec(own[:, columns])
            rows *= (scale[at] * real).reshape(-1, 1)
            yield clusters, rows.reshape(*at.shape, -1)


def is_unseen(alone: Array, variances: Array) -> Array:
    """Which estimates have a part that only one cluster knows about."""
    return (np.einsum("gii->gi", alone) > UNSEEN_SHARE * variances).any(axis=0)


def _spans(influence: Influence, regressors: Orthonormal) -> list[Orthonormal]:
    return [span for span in (influence.controls, regressors) if span and span.rank]


def _nested_and_crossing(
    effects: Sequence[Groups], clusters: Groups
) -> tuple[list[Groups], list[Groups]]:
    nested = [effect for effect in effects if effect is clusters or effect.nested_in(clusters)]
    return nested, sorted((e for e in effects if e not in nested), key=lambda e: e.count)


def _worth_estimating(
    influence: Influence, spans: Sequence[Orthonormal], clusters: Groups, held: Sequence[Groups]
) -> list[Groups] | None:
    """The effects that can be estimated afresh, with the largest last, if holding could matter."""
    nested, crossing = _nested_and_crossing(influence.effects, clusters)
    rank, n_rows = sum(span.rank for span in spans), influence.n_rows
    n_cells = {effect: effect.count for effect in influence.effects}  # at least

    def n_columns(effect: Groups) -> int:
        return effect.count * n_layers(effect)

    def is_affordable(effects: Sequence[Groups], most: float = MOST_TABLE_PRODUCTS) -> bool:
        *smaller, largest = sorted(effects, key=n_columns)
        dummies = sum(map(n_columns, smaller))
        cells, width = n_cells[largest] * n_layers(largest), rank + dummies
        return (
            min(n_columns(largest), clusters.count) <= MOST_PAIRED
            and clusters.count * width**2 <= MOST_GRAM_CELLS
            and cells * dummies <= MOST_TABLE_CELLS
            and (cells + 3 * clusters.count * width) * width**2 <= most + n_rows * rank**2
        )

    is_hopeless = not any(is_affordable([*nested, effect]) for effect in held)
    if is_hopeless and clusters.count > MOST_REFITS:
        return None
    regressors, weights, shares = spans[-1], influence.weights, {}
    leverage = weighted(regressors.matrix.row_squares(regressors.root), weights)
    for effect in crossing:
        shares[effect], n_cells[effect] = concentration(effect, clusters, weights, leverage)
    every = sorted(influence.effects, key=n_columns)
    if with_slopes(every) and n_rows <= FREE_ROWS and is_affordable(every, 10 * MOST_PRODUCTS):
        return every
    if max(shares.values()) <= HARMLESS_SHARE:
        return None
    exact = list(nested)  # even a harmless effect changes what the others' columns are
    for effect in sorted(crossing, key=lambda each: -shares[each]):
        if is_affordable([*exact, effect]):
            exact.append(effect)
    return sorted(exact, key=n_columns)


def _can_afford(width: int, clusters: Groups) -> bool:
    """Whether so many columns, dummies included, cost little."""
    n_rows = len(clusters.codes)
    products = min(n_rows, clusters.count * width) * width**2
    allowed = MOST_PRODUCTS * (10 if n_rows < THIN_LEVELS * width else 1)
    return products <= allowed and clusters.count * width**2 <= MOST_GRAM_CELLS


def _can_sweep(n_levels: int, width: int, clusters: Groups) -> bool:
    """Each cluster then needs a system of `width` columns, which small ones may not repay."""
    is_repaid = clusters.count * width <= max(len(clusters.codes), MOST_DUMMY_CELLS / width)
    fits = clusters.count * width**2 <= MOST_GRAM_CELLS
    is_paired = min(n_levels, clusters.count) <= MOST_PAIRED
    return n_levels >= FEWEST_LEVELS and is_repaid and fits and is_paired


def _turned(grams: Array, root: Array) -> Array:
    return root.T @ (grams.reshape(-1, len(root)) @ root).reshape(len(grams), len(root), -1)


def _batches(count: int, cells_each: int) -> Iterator[slice]:
    size = max(BATCH_CELLS // cells_each, 1)
    return (slice(start, start + size) for start in range(0, count, size))


def _padded(sizes: Array, more_rows: int, width: int) -> Iterator[tuple[Array, Array, Array]]:
    """Groups of about one size, with their members' positions, and which are not padding."""
    starts, size_class = np.cumsum(sizes) - sizes, np.frexp(sizes)[1]
    for each in np.unique(size_class[sizes > 0]):
        alike = np.flatnonzero(size_class == each)
        alike = alike[np.argsort(sizes[alike], kind="stable")]
        for batch in _batches(len(alike), (sizes[alike[-1]] + more_rows) * width):
            groups = alike[batch]
            steps = np.arange(sizes[groups[-1]])
            real = steps < sizes[groups, None]
            yield groups, starts[groups, None] + steps * real, real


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
    if isinstance(cells.codes, Partitioned):
        levels = [Groups(np.rint(cells.homes(e.codes)).astype(int), e.count) for e in effects]
    else:
        examples = cells.examples()
        levels = [Groups(e.codes[examples], e.count) for e in effects]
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
