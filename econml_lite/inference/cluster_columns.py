"""Which columns stand for the fixed effects and categories when clusters are left out.

An effect nested in the clusters leaves with its cluster, and needs none. One that crosses them
must be estimated afresh without each. From the cheapest, it is written out as dummies, swept out
cell by cell, or refitted. Failing those it is held at its estimate: see `held_effects`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..numerics.absorb import absorb
from ..numerics.category import Category, disjoint_columns, layers, n_columns
from ..numerics.level_tables import LevelTables, concentration
from ..numerics.matrix import Matrix, PartitionedMatrix
from ..numerics.partitioned import Partitioned, by_row, summed
from ..numerics.rows import Array, Groups, group_sums, side_by_side, take_rows, weighted
from ..numerics.swept import with_slopes
from .clustered_regression import ClusteredRegression
from .influence import Influence, Orthonormal

# Dummies are written out while they stay this cheap.
MOST_DUMMY_CELLS = 2**20
MOST_GRAM_CELLS = 2**25
MOST_PRODUCTS = 2e8
THIN_LEVELS = 100  # with fewer rows than this for each, dummies matter enough to be worth more
# A category is swept out within these limits.
FEWEST_LEVELS = 16
FREE_ROWS = 2**16  # up to here, any number of levels takes no time
MOST_PAIRED = 2**11  # clusters or levels, whichever are fewer
# Once this share of a level leaves with a cluster, sweeping it out is worth more.
HARMLESS_SHARE = 0.03
MOST_TABLE_CELLS = 2**24
MOST_TABLE_PRODUCTS = 3e10
# Beyond that, the effects are refitted within these limits.
FEW_CLUSTERS = 20  # which are worth a fit each, however long that takes
MOST_REFIT_WORK = 2**26  # clusters x columns x rows, where the clusters are more
MOST_REFIT_COLUMNS = 2**12  # clusters x columns
MOST_REFIT_CELLS = 2**27  # clusters x columns x levels


def for_jackknife(
    influence: Influence, regressors: Orthonormal, clusters: Groups
) -> ClusteredRegression:
    """With no effect held whose holding could matter, as far as that is affordable."""
    found, spans = quickly(influence, regressors, clusters), _spans(influence, regressors)
    if not found.held or not spans or influence.asymptotic:
        return found
    effects, weights = sorted(influence.effects, key=n_columns), influence.weights
    rank, n_rows = sum(span.rank for span in spans), influence.n_rows
    most_cells = min(n_rows, clusters.count * effects[-1].count)
    if clusters.count * HARMLESS_SHARE < 1 and _can_tabulate(effects, most_cells, rank, clusters):
        return _swept(effects, spans, weights, clusters)  # so few cannot all have a small share
    can_refit = _can_refit(effects, rank, clusters)
    if not (can_refit or _can_tabulate(effects, effects[-1].count, rank, clusters)):
        return found

    matters, n_cells = False, effects[-1].count
    for effect in nested_and_crossing(effects, clusters)[1]:
        cells, shares = concentration(effect, clusters, weights)
        if not matters and shares.max() > HARMLESS_SHARE:  # then their mean, by leverage, decides
            mass = group_sums(weighted(spans[-1].row_squares, weights), cells, len(shares))
            matters = shares @ mass > HARMLESS_SHARE * mass.sum()
        if effect is effects[-1]:
            n_cells = len(shares)
    if matters or (with_slopes(effects) and n_rows <= FREE_ROWS):
        most = MOST_TABLE_PRODUCTS if matters else 10 * MOST_PRODUCTS
        if _can_tabulate(effects, n_cells, rank, clusters, most):
            return _swept(effects, spans, weights, clusters)
    if matters and can_refit:
        columns = [each for effect in effects[::-1] for each in layers(effect, weights)]
        return ClusteredRegression(spans, weights, clusters, refitted=columns)
    return found


def quickly(influence: Influence, regressors: Orthonormal, clusters: Groups) -> ClusteredRegression:
    """With the largest category, among the effects or the columns, swept out if that pays."""
    nested, crossing = nested_and_crossing(influence.effects, clusters)
    spans = _spans(influence, regressors)
    if spans and crossing and not (nested or influence.asymptotic or with_slopes(crossing)):
        *smaller, largest = crossing
        n_dummies, n_rows = sum(effect.count for effect in smaller), influence.n_rows
        width = sum(span.rank for span in spans) + n_dummies
        is_short = n_rows <= min(FREE_ROWS, 10 * MOST_PRODUCTS / width**2)
        is_cheap = is_short or _can_afford(width + largest.count, clusters)
        fits = min(n_rows, clusters.count * largest.count) * n_dummies <= MOST_TABLE_CELLS
        if is_cheap and fits and _can_sweep(largest.count, width, clusters):
            return _swept(crossing, spans, influence.weights, clusters)
    found = with_dummies(influence, regressors, clusters)
    if spans and found.overlap is None and regressors is influence.regressors:
        return _with_own_category(found)
    return found


def with_dummies(
    influence: Influence, regressors: Orthonormal, clusters: Groups
) -> ClusteredRegression:
    """With every column in the `spans`."""
    nested, crossing = nested_and_crossing(influence.effects, clusters)
    spans, weights = _spans(influence, regressors), influence.weights
    for n_exact in range(len(crossing), 0, -1):
        width = sum(span.rank for span in spans) + sum(e.count for e in crossing[:n_exact])
        if not _can_afford(width, clusters):
            continue
        if dummies := _dummies(crossing[:n_exact], nested, weights):
            spans, overlap = [dummies, *spans] if dummies.rank else spans, None
            if influence.asymptotic and dummies.rank:  # each fold has predictions of its own
                columns = regressors.matrix.matvec(regressors.root)
                overlap = dummies.coordinates(weighted(columns, weights))
            held = crossing[n_exact:]
            return ClusteredRegression(spans, weights, clusters, held, overlap=overlap)
    return ClusteredRegression(spans, weights, clusters, crossing)


def _swept(
    effects: Sequence[Groups], spans: Sequence[Orthonormal], weights: Array | None, clusters: Groups
) -> ClusteredRegression:
    """The last of the effects is the largest."""
    levels = LevelTables.of(layers(effects[-1], weights), effects[:-1], weights)
    return ClusteredRegression(spans, weights, clusters, levels=levels)


def _with_own_category(whole: ClusteredRegression) -> ClusteredRegression:
    """The same Q, turned so that any category among the widest span's columns stands apart."""
    at, weights = int(np.argmax([span.rank for span in whole.spans])), whole.weights
    span = whole.spans[at]
    used = np.asarray(span.root.any(axis=1))
    found = disjoint_columns(span.matrix, used) if used.sum() == span.rank else None
    if not found or not _can_sweep(found.n_columns, whole.rank - found.n_columns, whole.clusters):
        return whole
    category = Category.of(Groups(found.codes, found.n_columns), weights, found.values)
    others = span.matrix.select(found.others).to_array()
    means = category.coordinates(others, weights)
    left = Matrix(others - weighted(take_rows(means, category.codes), category.values))
    rest = Orthonormal.spanning(left, weights)
    if rest.rank < len(found.others):
        return whole
    spans, turn = [*whole.spans[:at], rest, *whole.spans[at + 1 :]], None
    if at == len(spans) - 1:
        root = span.root[found.others]
        on_rest = rest.coordinates(weighted(left.to_array(), weights)) @ root
        on_levels = weighted(span.root[found.columns], category.lengths) + means @ root
        between = np.zeros((whole.rank - span.rank, span.rank))
        turn = np.vstack([on_levels, between, on_rest])
    levels = LevelTables.of([category], [], weights)
    return replace(whole, spans=spans, levels=levels, is_turned=True, turn=turn)


def _spans(influence: Influence, regressors: Orthonormal) -> list[Orthonormal]:
    return [span for span in (influence.controls, regressors) if span and span.rank]


def nested_and_crossing(
    effects: Sequence[Groups], clusters: Groups
) -> tuple[list[Groups], list[Groups]]:
    nested = [effect for effect in effects if effect is clusters or effect.nested_in(clusters)]
    return nested, sorted((e for e in effects if e not in nested), key=lambda e: e.count)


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


def _can_tabulate(
    effects: Sequence[Groups],
    n_cells: int,
    rank: int,
    clusters: Groups,
    most: float = MOST_TABLE_PRODUCTS,
) -> bool:
    """Whether the last effect can be swept out in its `n_cells`, with the others' dummies dense."""
    *smaller, largest = effects
    n_dummies = sum(map(n_columns, smaller))
    cells, width = n_cells * n_columns(largest) // largest.count, rank + n_dummies
    products = (cells + 3 * clusters.count * width) * width**2
    return (
        min(n_columns(largest), clusters.count) <= MOST_PAIRED
        and clusters.count * width**2 <= MOST_GRAM_CELLS
        and cells * n_dummies <= MOST_TABLE_CELLS
        and products <= most + len(clusters.codes) * rank**2
    )


def _can_refit(effects: Sequence[Groups], rank: int, clusters: Groups) -> bool:
    width = clusters.count * rank
    is_worthwhile = clusters.count <= FEW_CLUSTERS or width * len(clusters.codes) <= MOST_REFIT_WORK
    fits = width <= MOST_REFIT_COLUMNS and width * sum(map(n_columns, effects)) <= MOST_REFIT_CELLS
    return is_worthwhile and fits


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
