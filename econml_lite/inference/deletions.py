"""How far the estimates move without each cluster, and how far they would by chance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..numerics.leave_out import Batch, LeftOut
from ..numerics.leave_out_refits import PoorlyLinked
from ..numerics.leave_out_stages import TwoStages
from ..numerics.level_tables import LOT
from ..numerics.matrix import Matrix
from ..numerics.progress import progress
from ..numerics.rows import Array, Groups, side_by_side, sums_of_squares, weighted
from . import cluster_columns
from .cluster_products import Products, Tally, can_spread
from .clustered_regression import ClusteredRegression, is_unseen
from .influence import Influence, Orthonormal
from .level_coefficients import LevelCoefficients

MOST_LOT_CELLS = 2**23
MOST_KEPT_CELLS = 2**22  # of products that stay with a fit; larger ones are found again on request


class Effects(NamedTuple):
    """Of leaving out each cluster, on some combinations of the estimates."""

    changes: Array  # clusters x combinations
    alone: Array  # those that some cluster identifies by itself
    moments: Array  # as `Tally` gives them
    products: Products | None  # if they are small enough to keep


@dataclass(frozen=True, eq=False)
class Deletions:
    """The `chosen` clusters of a regression, to be left out in turn."""

    regression: ClusteredRegression
    chosen: Array
    mix: Array  # the estimates' directions
    outcomes: Array
    power: float
    stages: TwoStages | None
    known: Array | None = None  # each cluster's Gram matrix
    ready: list[tuple[Array, Batch]] | None = None

    @classmethod
    def of(cls, influence: Influence, clusters: Groups, chosen: Array, kind: str) -> "Deletions":
        span, outcomes, stages = influence.regressors, side_by_side(influence.residual), None
        if influence.instrumented and kind != "CR2":  # the first stage is estimated afresh too
            span, outcomes, stages = _two_stages(influence, *influence.instrumented)
        power = 0.5 if kind == "CR2" else 1

        def prepared(regression: ClusteredRegression) -> Deletions:
            known = None if regression.is_turned else influence.known_grams(clusters)
            found = cls(regression, chosen, influence.mix, outcomes, power, stages, known)
            return found._prepared(influence.n_estimates)

        try:
            return prepared(cluster_columns.for_jackknife(influence, span, clusters))
        except PoorlyLinked:
            return prepared(cluster_columns.quickly(influence, span, clusters))

    def _prepared(self, k: int) -> "Deletions":
        """With the batches kept, if k estimates take several lots or the batches are refits."""
        if k <= self._lot and not self.regression.refitted:
            return self
        options, ready = (self.outcomes, self.power, min(k, self._lot), True, self.known), []
        with progress("Cluster jackknife", 0 if self.regression.refitted else self.count) as task:
            for at, batch in self.regression.batches(self.chosen, *options):
                ready.append((at, batch))
                task.advance(len(at))
        return replace(self, known=None, ready=ready)

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.chosen))

    def can_combine(self, k: int) -> bool:
        return can_spread(self.count, len(self._signs), self.regression.n_levels, k)

    @property
    def _signs(self) -> Array:
        n_instruments = len(self.stages.totals) if self.stages else 0
        return np.r_[-np.ones(self.regression.n_reached(self.count)), np.ones(n_instruments)]

    @property
    def _lot(self) -> int:
        """How many combinations to take at once."""
        width = len(self._signs)
        fitting = max(MOST_LOT_CELLS // (min(self.count, width) * width), 1)
        return min(fitting, LOT) if self.regression.levels else fitting

    def effects(self, combinations: Array | None = None, with_moments: bool = True) -> Effects:
        """For the combinations in the rows, or else for the estimates themselves."""
        directions = self.mix if combinations is None else self._directions(combinations)
        k, lot, count = directions.shape[1], self._lot, self.count
        changes, moments = np.zeros((len(self.chosen), k)), np.zeros((2, k))
        if k > lot and (found := self._of_levels(directions, with_moments)):
            return found
        combinations = np.eye(k) if combinations is None else combinations
        alone, kept = np.zeros(k, dtype=bool), []
        columns = len(self._signs) + min(self.regression.n_levels, len(self.outcomes) / count)
        keep = with_moments and k <= min(lot, LOT) and count * (columns + k) * k <= MOST_KEPT_CELLS
        with progress("Cluster jackknife", k * count) as task:
            for start in range(0, k, lot):
                some = slice(start, start + lot)
                variances = (directions[:, some] ** 2).sum(axis=0)
                tally = Tally(count, variances, self._signs)
                for at, left in self._left_out(combinations[some], directions[:, some]):
                    changes[at, some] = left.products[:, :, 0]
                    alone[some] |= is_unseen(left.alone, variances)
                    if with_moments:
                        tally.add(left.own_squares(), left.reach, left.cells)
                    if keep:
                        kept.append(Products.of(left, self._signs))
                    task.advance(len(at) * len(variances))
                if with_moments:
                    moments[:, some] = tally.moments()
        return Effects(changes, alone, moments, Products.joined(kept) if keep else None)

    def _of_levels(self, directions: Array, with_moments: bool) -> Effects | None:
        """The same in one lot, if these are the coefficients of a category's own levels."""
        regression = self.regression
        if not self.ready or regression.turn is None or self.stages or self.power != 1:
            return None
        mix = regression.padded(directions)
        if not (found := LevelCoefficients.of(mix, regression.n_levels, self.count)):
            return None
        clusters, batches = zip(*self.ready, strict=True)
        changes = np.zeros((len(self.chosen), mix.shape[1]))
        changes[np.concatenate(clusters)], alone, moments = found.effects(batches, with_moments)
        return Effects(changes, alone, moments, None)

    def moments(self, combinations: Array, variances: Array) -> Array:
        return self.effects(combinations).moments

    def combined(self, combinations: Array) -> Products:
        return Products.joined(list(self.in_batches(combinations)))

    def in_batches(self, combinations: Array) -> Iterator[Products]:
        for _, left in self._left_out(combinations, self._directions(combinations)):
            yield Products.of(left, self._signs)

    def _directions(self, combinations: Array) -> Array:
        used = np.flatnonzero(combinations.any(axis=0))
        return self.mix[:, used] @ combinations[:, used].T

    def _left_out(self, combinations: Array, directions: Array) -> Iterator[tuple[Array, LeftOut]]:
        """Each batch's clusters, and what leaving them out does."""
        regression, stages = self.regression, self.stages
        mix = directions if stages else regression.padded(directions)
        options = self.outcomes, self.power, len(combinations), False, self.known
        for at, batch in self.ready or regression.batches(self.chosen, *options):
            yield at, stages.leave_out(batch, combinations.T) if stages else batch.of(mix)


def _two_stages(
    influence: Influence, instruments: Matrix, treatments: Array
) -> tuple[Orthonormal, Array, TwoStages]:
    """The instruments' span, the outcomes, and how the estimates follow from them."""
    weights, count = influence.weights, _n_exogenous(instruments, treatments)
    span = Orthonormal.spanning(instruments, weights)
    exogenous, explained = np.zeros((0, 0)), np.zeros((0, treatments.shape[1]))
    if count:  # they are the first of the instruments, and so have the first of the coordinates
        triangle = span.coordinates(weighted(treatments, weights))[:count]
        exogenous = np.linalg.inv(triangle[:, :count]).T
        explained = exogenous.T @ triangle[:, count:]
        treatments = treatments[:, count:] - treatments[:, :count] @ explained
    outcomes = side_by_side(influence.residual, treatments)
    totals = span.coordinates(weighted(outcomes, weights))[count:]
    return span, outcomes, TwoStages(totals, exogenous, explained)


def _n_exogenous(instruments: Matrix, treatments: Array) -> int:
    """How many regressors, from the first, are their own instruments."""
    k = treatments.shape[1] - 1
    if not k:
        return 0
    gaps = sums_of_squares(instruments.select(np.arange(k)).to_array() - treatments[:, :k])
    return int(np.argmin(np.r_[gaps <= 1e-24 * sums_of_squares(treatments[:, :k]), False]))
