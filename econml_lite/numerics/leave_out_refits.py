"""Leaving clusters out of a regression with several effects that each have thousands of levels.

This is `leave_out_levels` where the effects' corner of the Gram matrix is sparse, and not diagonal.
Without each cluster they are estimated afresh by iteration, from tables that take one pass over the
rows. That costs a fit for each cluster, so it suits a few of them.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from . import lapack
from .category import Category
from .leave_out import LEVERAGE_OF_ONE, Batch, ByGrams, LeftOut, Stretch, turned
from .leave_out_levels import inverse_root_rule
from .level_tables import sums_by_level
from .matrix import Matrix
from .partitioned import summed
from .progress import tracked
from .rows import Array, weighted
from .sparse_matrix import scale_rows

TOLERANCE = 1e-10  # as a share of a column's length
FEWEST_STEPS, MOST_STEPS = 300, 10_000
PATIENCE = 1e10  # multiplications, for which more than the fewest steps are allowed
LEAST_ROOM, DIGITS = 1e-4, 10  # of the quadrature for a square root


class PoorlyLinked(Exception):
    """The effects' levels form such long chains that iteration would take too long."""


class ByRefits:
    """Q is the effects' `columns`, the largest first, and then the first `rank` of the others.

    Those and the outcomes are `parts` times `root`. `grams` has the parts' own in each cluster.
    Rows with a code past the last cluster are never left out. No direction may involve the effects.
    """

    def __init__(
        self,
        columns: Sequence[Category],
        codes: Array,
        parts: Sequence[Matrix],
        root: Array,
        weights: Array | None,
        grams: Array,
        rank: int,
        power: float,
    ):
        count, n_swept, grams = len(grams), columns[0].count, turned(grams, root)
        tables = _tables(columns, codes, count + 1, weights)
        whole = sum(tables[1:], tables[0])
        sums = sums_by_level(columns, codes, count + 1, parts, weights)
        # Zero but for rounding error, which a singular system would not forgive.
        total = sums.sum(axis=0) @ root[:, :rank]
        steps = int(np.clip(PATIENCE / (count * rank * whole.nnz), FEWEST_STEPS, MOST_STEPS))
        nodes = [(0.0, 1.0)]  # the first also shows what a cluster alone identifies
        if power != 1:
            nodes = [(0.0, 0.0), *zip(*inverse_root_rule(LEAST_ROOM, DIGITS), strict=True)]

        # Each cluster's u is linear in the direction, so every direction is solved for at once.
        self.moments = np.empty((count, root.shape[1], rank))
        self.squares, swept = np.empty((count, rank, rank)), np.empty(self.moments.mT.shape)
        fits = np.zeros((whole.shape[0], count, rank))
        for g in tracked(range(count), "Cluster jackknife"):
            own, gram = sums[g] @ root, grams[g, :, :rank]
            cross = own[:, :rank] - total
            of_levels, of_rest = np.zeros(cross.shape), np.zeros((rank, rank))
            for shift, weight in nodes:
                slopes = _solve(whole - tables[g] / (1 + shift), cross, n_swept, steps)
                slopes /= 1 + shift
                hat = (gram[:rank] + cross.T @ slopes) / (1 + shift)
                if not shift:
                    swept[g] = np.hstack([hat, gram[rank:].T + slopes.T @ own[:, rank:]])
                part = weight * Stretch(hat[None], 1, reused=True).matrix[0]
                fit = slopes @ part
                fits[:, g] += fit
                of_levels += fit / (1 + shift)
                of_rest += part / (1 + shift)
            self.moments[g] = own.T @ of_levels + gram @ of_rest
            self.squares[g] = (
                of_levels.T @ (whole @ fits[:, g]) + of_rest.T @ self.moments[g, :rank]
            )
        self.rest, self.rank = ByGrams(swept, rank, 1, reused=True), rank
        self.may_be_singular = self.rest.may_be_singular

        # The effects' fit to u is their columns times `fits`. Only those fits' products with one
        # another matter, so short vectors can stand for them.
        fits = fits.reshape(len(fits), -1)
        self.on_effects = _factor(fits.T @ (whole @ fits)).reshape(count, rank, -1).mT

    def of(self, mix: Array) -> LeftOut:
        moments = self.moments @ mix
        reach = np.concatenate([self.on_effects @ mix, moments[:, : self.rank]], axis=1)
        factors = [(np.broadcast_to(mix, moments[:, : self.rank].shape), self.squares @ mix)]
        return LeftOut(moments[:, self.rank :].mT, factors, reach, self.rest.stretch(mix)[1])

    def shortened(self, count: int) -> tuple[Batch, Array]:
        return self.rest.shortened(count)


def _tables(
    columns: Sequence[Category], codes: Array, count: int, weights: Array | None
) -> list[sparse.csr_array]:
    """Each group's Gram matrix of the columns."""
    edges = np.cumsum([0, *(each.count for each in columns)])
    places = (each.codes + start for each, start in zip(columns, edges, strict=False))
    values = (each.values for each in columns)
    size = int(edges[-1])
    stacked = _stacked_tables(codes, count, size, weights, *places, *values)
    return [stacked[g * size : (g + 1) * size] for g in range(count)]


@summed
def _stacked_tables(
    codes: Array, count: int, size: int, weights: Array | None, *places_then_values: Array
) -> sparse.csr_array:
    depth = len(places_then_values) // 2
    places = np.column_stack(places_then_values[:depth])
    values = np.column_stack(places_then_values[depth:]).ravel()
    starts, apart = np.arange(len(codes) + 1) * depth, places + size * codes[:, None]
    rows = sparse.csr_array((values, places.ravel(), starts), (len(codes), size))
    by_group = sparse.csr_array((values, apart.ravel(), starts), (len(codes), count * size))
    return by_group.T.tocsr() @ scale_rows(rows, weights)


def _solve(gram: sparse.csr_array, cross: Array, n_swept: int, steps: int) -> Array:
    """A solution of gram x = cross. The first `n_swept` columns are orthogonal to one another."""
    from scipy.sparse.linalg import LinearOperator, cg

    def inverse_lengths(squares: Array) -> Array:
        """A column that leaves with the cluster gets a coefficient of zero."""
        return np.where(squares > 1 - LEVERAGE_OF_ONE, squares, np.inf) ** -0.5

    diagonal = gram.diagonal()
    unit = inverse_lengths(diagonal[:n_swept])
    links, rest = scale_rows(gram[:n_swept, n_swept:], unit), gram[n_swept:, n_swept:]
    swept, back = weighted(cross[:n_swept], unit), links.T
    explained = np.bincount(links.indices, links.data**2, links.shape[1])
    scale, width = inverse_lengths(diagonal[n_swept:] - explained), cross.shape[1]

    def times_gram(scaled: Array) -> Array:
        coef = weighted(scaled.reshape(-1, width), scale)
        return weighted(rest @ coef - back @ (links @ coef), scale).ravel()

    right = weighted(cross[n_swept:] - back @ swept, scale).ravel()
    system = LinearOperator((len(right), len(right)), times_gram, dtype=float)
    found, unfinished = cg(system, right, rtol=0, atol=TOLERANCE, maxiter=steps)
    if unfinished:
        raise PoorlyLinked
    coef = weighted(found.reshape(-1, width), scale)
    return np.vstack([weighted(swept - links @ coef, unit), coef])


def _factor(gram: Array) -> Array:
    """Rows with this Gram matrix, which may be singular."""
    triangle, order, rank, _ = lapack.dpstrf(gram)
    triangle[rank:] = 0
    return np.triu(triangle).T[np.argsort(order)]
