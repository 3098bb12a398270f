"""How far the estimates move without each cluster, and how far they would by chance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..numerics.leave_out import LOT, Batch
from ..numerics.leave_out_refits import PoorlyLinked
from ..numerics.leave_out_stages import TwoStages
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
        options, ready = (self.outcomes, self.power, True, self.known), []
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
        """How many combinations to take at once. Every lot repeats the work on the instruments."""
        width = self.regression.n_reached(self.count)
        fitting = int(np.clip(MOST_LOT_CELLS // (min(self.count, width) * width), 1, LOT))
        return max(fitting, len(self.stages.totals)) if self.stages else fitting

    def effects(self, combinations: Array, with_moments: bool = True) -> Effects:
        """For the combinations in the rows."""
        k, lot, count = len(combinations), self._lot, self.count
        changes, moments = np.zeros((len(self.chosen), k)), np.zeros((2, k))
        if k > lot and with_moments and (found := self._of_levels(combinations)):
            return found
        alone, kept = np.zeros(k, dtype=bool), []
        columns = len(self._signs) + min(self.regression.n_levels, len(self.outcomes) / count)
        keep = with_moments and k <= lot and count * (columns + k) * k <= MOST_KEPT_CELLS
        with progress("Cluster jackknife", k * count) as task:
            for start in range(0, k, lot):
                some = slice(start, start + lot)
                directions = self._directions(combinations[some])
                variances = (directions**2).sum(axis=0)
                tally = Tally(count, variances)
                for at, moved, lost, products in self._terms(combinations[some], directions):
                    changes[at, some] = moved
                    alone[some] |= is_unseen(lost, variances)
                    if with_moments:
                        tally.add(products)
                    if keep:
                        kept.append(products)
                    task.advance(moved.size)
                if with_moments:
                    moments[:, some] = tally.moments()
        return Effects(changes, alone, moments, Products.joined(kept) if keep else None)

    def _of_levels(self, combinations: Array) -> Effects | None:
        """The same in one lot, if these are the coefficients of a category's own levels."""
        regression = self.regression
        if not self.ready or regression.turn is None or self.stages or self.power != 1:
            return None
        mix = regression.padded(self._directions(combinations))
        if not (found := LevelCoefficients.of(mix, regression.n_levels, self.count)):
            return None
        clusters, batches = zip(*self.ready, strict=True)
        changes = np.zeros((len(self.chosen), len(combinations)))
        changes[np.concatenate(clusters)], alone, moments = found.effects(batches)
        return Effects(changes, alone, moments, None)

    def moments(self, combinations: Array, variances: Array) -> Array:
        return self.effects(combinations).moments

    def combined(self, combinations: Array) -> Products:
        return Products.joined(list(self.in_batches(combinations)))

    def in_batches(self, combinations: Array) -> Iterator[Products]:
        for *_, products in self._terms(combinations, self._directions(combinations)):
            yield products

    def _directions(self, combinations: Array) -> Array:
        used = np.flatnonzero(combinations.any(axis=0))
        return self.mix[:, used] @ combinations[:, used].T

    def _terms(
        self, combinations: Array, directions: Array
    ) -> Iterator[tuple[Array, Array, Array, Products]]:
        """For each batch: its clusters, the changes, what each alone knows, and the products."""
        regression, stages, signs = self.regression, self.stages, self._signs
        mix = regression.padded(stages.directions(combinations.T) if stages else directions)
        options = self.outcomes, self.power, False, self.known
        for at, batch in self.ready or regression.batches(self.chosen, *options):
            left = batch.of(mix)
            reach = left.reach
            if stages:
                left, remixed = stages.refit(left, combinations.T)
                reach = np.concatenate([left.reach, remixed], axis=1)
            products = Products(left.squares, reach, signs, left.cells)
            yield at, left.products[:, :, 0], left.alone, products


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
