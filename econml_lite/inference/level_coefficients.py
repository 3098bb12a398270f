"""The jackknife for the coefficients of a large category's own levels, all of them at once.

Each such direction is `a` on one level and `b` on the few other columns. Without cluster g, those
others get the coefficients c = R_g (b + a p), and its levels get P_g c. Here R_g is the cluster's
`stretch`, P_g its `slopes`, and p their row for the level, which is zero unless the cluster has it.
So for two clusters that both lack the level, m_g'm_h is a quadratic form in b whose matrix is the
same for every level. Only the pairs with a cluster that has the level are taken one by one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..numerics.leave_out_levels import ByLevels
from ..numerics.progress import tracked
from ..numerics.rows import Array
from .clustered_regression import UNSEEN_SHARE

ROUNDING = 1e-9  # of a direction's length, below which its part on a level counts as none
MOST_CELLS = 2**26  # clusters x columns x levels or estimates


class _Terms(NamedTuple):
    """Of some clusters, which run along the last axis."""

    changes: Array  # estimates x clusters
    alone: Array
    has: Array  # whether the cluster shares the estimate's level with others
    coef: Array  # estimates x columns x clusters: c
    fitted: Array  # p'c
    own: Array  # what else the level gets
    slopes: Array  # levels x columns x clusters
    stretch: Array  # columns x columns x clusters


@dataclass(frozen=True, eq=False)
class LevelCoefficients:
    levels: Array
    on_level: Array  # a
    on_rest: Array  # b: estimates x columns

    @classmethod
    def of(cls, mix: Array, n_levels: int, n_clusters: int) -> "LevelCoefficients | None":
        """For the directions in the columns, if each is on one level at most and this way pays."""
        rank, k = len(mix) - n_levels, mix.shape[1]
        if 2 * rank**2 > n_levels or n_clusters * rank * max(n_levels, k) > MOST_CELLS:
            return None
        is_on = np.abs(mix[:n_levels]) > ROUNDING * np.sqrt(np.einsum("ij,ij->j", mix, mix))
        if (is_on.sum(axis=0) > 1).any():
            return None
        levels = is_on.argmax(axis=0)
        return cls(levels, mix[levels, np.arange(k)] * is_on.any(axis=0), mix[n_levels:].T.copy())

    @property
    def _variances(self) -> Array:
        return self.on_level**2 + np.vecdot(self.on_rest, self.on_rest)

    def effects(
        self, batches: Sequence[ByLevels], with_moments: bool
    ) -> tuple[Array, Array, Array]:
        """The changes, the estimates that one cluster identifies, and the moments of a `Tally`."""
        each = zip(*map(self._terms, batches), strict=True)
        terms = _Terms(*(np.concatenate(parts, axis=-1) for parts in each))
        changes, alone = terms.changes.T, terms.alone.max(axis=1)
        if not with_moments:
            return changes, alone, np.zeros((2, len(alone)))
        on_rest, unit = self.on_rest, np.where(self._variances > 0, self._variances, 1)
        along = (on_rest[:, None] @ terms.coef)[:, 0]
        along -= np.vecdot(on_rest, on_rest)[:, None]
        blocks = self.on_level[:, None] * (terms.fitted + terms.own) + along  # m_g'm_g
        squares = np.vecdot(blocks, blocks) + self._between(terms, along)
        moments = np.array([blocks.sum(axis=1) / unit, squares / unit**2])
        return changes, alone, moments

    def _terms(self, batch: ByLevels) -> _Terms:
        real, stretch, a = batch.shares > 0, batch.stretch, self.on_level
        places = np.nonzero(real)[0], batch.levels[real]

        def by_level(values: Array) -> Array:
            table = np.zeros((len(real), batch.n_levels, *values.shape[2:]))
            table[places] = values[real]
            return table

        in_cells, outcome = batch.cross / batch.room, batch.sums[:, :, batch.rank, None]
        slopes, room = by_level(in_cells), batch.room[:, :, 0]
        scalars = np.stack([batch.shares / room, outcome[:, :, 0] / room, batch.lone], axis=2)
        own, changes, lost = by_level(scalars).take(self.levels, axis=1).transpose(2, 0, 1) * a
        slope = slopes.take(self.levels, axis=1) * (a != 0)[:, None]
        start = self.on_rest + a[:, None] * slope
        coef = start @ stretch.matrix
        changes += (coef @ (in_cells.mT @ outcome + batch.grams[:, :, batch.rank, None]))[:, :, 0]
        lost **= 2
        lost[stretch.singular] += ((start[stretch.singular] @ stretch.null.mT) ** 2).sum(axis=2)
        alone, fitted = lost > UNSEEN_SHARE * self._variances, np.einsum("gjc,gjc->gj", slope, coef)
        found = changes, alone, own != 0, coef, fitted, own, slopes, stretch.matrix
        return _Terms(*(np.moveaxis(each, 0, -1) for each in found))

    def _between(self, terms: _Terms, along: Array) -> Array:
        """Each estimate's sum of (m_g'm_h)² over different clusters. `along` is b'(c - b)."""
        (k, rank, count), b = terms.coef.shape, self.on_rest
        coef, slopes = np.ascontiguousarray(terms.coef), np.ascontiguousarray(terms.slopes)
        stretch, identity = np.moveaxis(terms.stretch, -1, 0).copy(), np.eye(rank)
        # m_g'm_h is c_g'(P_g'P_h + I)c_h, plus the product of these.
        ones, length = np.ones((k, count)), np.vecdot(b, b)[:, None]
        left = np.stack([-along - length, -ones, terms.own, terms.fitted], axis=2)
        right = np.stack([ones, along, terms.fitted + terms.own, terms.own], axis=1)
        first, second = np.triu_indices(rank)
        pairs = b[:, first] * b[:, second] * np.where(first == second, 0.5, 1)
        times = 2.0 - terms.has  # a pair is met from both sides only if both have the level

        total, shared = np.zeros(k), np.zeros((len(first), len(first)))
        for g in tracked(range(count), "Cluster jackknife"):
            levels, at = (
                np.flatnonzero(slopes[:, :, g].any(axis=1)),
                np.flatnonzero(terms.has[:, g]),
            )
            cross = slopes[levels, :, g].T @ slopes[levels].reshape(len(levels), rank * count)
            cross = cross.reshape(rank, rank, count) + identity[:, :, None]
            form = (stretch[g] @ cross.reshape(rank, -1)).reshape(cross.shape).transpose(2, 0, 1)
            form = (form - identity) @ stretch - (stretch[g] - identity)
            form = form[:, first, second] + form[:, second, first]
            form[g] = 0
            shared += form.T @ form

            lacking = pairs[at] @ form.T  # what the products would be without the level
            products = (coef[at, :, g] @ cross.reshape(rank, -1)).reshape(len(at), rank, count)
            products = np.einsum("jcg,jcg->jg", products, coef[at])
            products += (left[at, g, None] @ right[at])[:, 0]
            products[:, g] = 0
            total[at] += np.vecdot(times[at], products**2 - lacking**2)
        return total + np.vecdot(pairs @ shared, pairs)
