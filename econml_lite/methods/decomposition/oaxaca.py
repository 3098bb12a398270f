"""The Oaxaca-Blinder decomposition. With the pooled reference it is also Gelbach's.

    explained   = (x1 - x0)' b*
    unexplained = x1' b1 - x0' b0 - explained

where x0 and x1 are the groups' mean controls, b0 and b1 their coefficients, and b* the reference's.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...errors import DataError, listing
from ...inference.variances.base import Variance
from ...model_frame.design import Design
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, side_by_side, weighted
from .arranged import Arranged
from .by_row import ByRow, Contributions, Multiplier
from .comparison import AVERAGE, POOLED, WITHOUT_DUMMY, Comparison
from .means import GAP, MEAN_0, MEAN_1, GroupMeans, Slopes
from .regression import Parts, Regression
from .terms import Terms

MOST_UNSEEN = 0.1  # of a variance
LONE_ROWS = (
    "No standard error for {}: too much rests on rows that are alone in their category within "
    "their group, and whose errors are unknown. Merge rare categories."
)


@dataclass(frozen=True, eq=False)
class Oaxaca:
    design: Design
    variance: Variance
    comparison: Comparison
    outcomes: Array  # a column for each that is to be decomposed

    @cached_property
    def terms(self) -> Terms:
        return Terms.of(self.design)

    @cached_property
    def _sample(self) -> Arranged:
        return Arranged.of(self.design, self.comparison, self.terms, self.outcomes)

    def on_controls(self) -> LeastSquares | None:
        """The regression of the outcome and the group on the controls, from the groups' moments.

        None if the terms are coded in another way than the controls.
        """
        design = self.design
        if design.effects or design.x.sparse or self.terms.part.columns != list(design.x.columns):
            return None
        sample, k = self._sample, 1 + len(design.x)
        stored, (gram, cross) = sample.corner(sample.everyone, k), sample.moments(sample.everyone)
        index = sample.positions if stored.index is None else stored.index[sample.positions]
        assert sample.matrix.shift is not None
        with_group = gram[:k, k:] + np.outer(gram[:k, 0], sample.matrix.shift[k:])
        moments = gram[:k, :k], np.c_[cross[:k], with_group]
        matrix, targets = (
            Matrix(stored.rows, index, stored.shift),
            side_by_side(design.y, design.d.array),
        )
        return LeastSquares(matrix, targets, design.weights, moments)

    @cached_property
    def _group_means(self) -> GroupMeans:
        return GroupMeans(self._sample, self.variance)

    @cached_property
    def means(self) -> GroupMeans | Slopes:
        if self.comparison.members is None:
            return Slopes(self._sample, self.variance, len(self.design.d))
        return self._group_means

    @cached_property
    def _regressions(self) -> dict[str | int, Regression]:
        return {}

    def _regression(self, which: str | int) -> Regression:
        """In one group, or in both together."""
        if which not in self._regressions:
            sample = self._sample
            rows = sample.groups[which] if isinstance(which, int) else sample.everyone
            self._regressions[which] = Regression(
                sample, self.variance, self.terms.owners, rows, which == POOLED
            )
        return self._regressions[which]

    @property
    def _references(self) -> list[str | int]:
        """The regressions that the reference's coefficients come from."""
        reference = self.comparison.reference
        return [reference] if reference in (0, 1, POOLED, WITHOUT_DUMMY) else [0, 1]

    def explained(self, blocks: Array, contrast: Array = GAP, outcome: int = 0) -> Parts:
        first, *second = (
            self._regression(which).times(self.means, contrast, blocks, outcome)
            for which in self._references
        )
        if not second:
            return first
        change = second[0].plus(first, -1)
        if self.comparison.reference == AVERAGE:
            return first.plus(change, 0.5)
        # Cotton's weight, the share in group 1, is an estimate too.
        sample = self._sample
        mass = weighted(np.ones(self.design.nobs), sample.weights)
        mass, d = mass / mass.sum(), self.design.d.array[sample.order, 0]
        share = float(mass @ d)
        blend = first.plus(change, share)
        multiplier = Multiplier(sample.everyone, mass * (d - share))
        of_share = ByRow.outer(sample, {multiplier: change.values})
        return replace(blend, rows=blend.rows.plus(of_share))

    def unexplained(self, blocks: Array, explained: Parts) -> Parts:
        in_group_1 = self._regression(1).times(self.means, MEAN_1, blocks)
        in_group_0 = self._regression(0).times(self.means, MEAN_0, blocks)
        return in_group_1.plus(in_group_0, -1).plus(explained, -1)

    def gap_and_unexplained(self) -> tuple[Parts, Parts]:
        gap = Parts(*self._group_means.gap_in(self._sample.outcomes[:, 0]), np.empty((0, 1)))
        explained = self.explained(np.ones((len(self.terms.labels), 1)))
        if not explained.identified.all():
            raise self._unmatched()
        return gap, gap.plus(explained, -1)

    def rests_on_lone_rows(self, parts: Parts) -> Array:
        """Whether each estimate owes much to rows that a group's own regression fits exactly."""
        groups = (each for which, each in self._regressions.items() if which in (0, 1))
        unseen = np.zeros(len(parts.values))
        for regression in groups:
            unseen += regression.unseen_variance(parts.on_outcome)
        if not unseen.any():
            return unseen > 0
        everyone = np.ones(self.design.nobs, dtype=bool)
        return unseen > MOST_UNSEEN * Contributions(parts.rows).squares(everyone)

    def _unmatched(self) -> DataError:
        labels = np.array(self.terms.labels)
        for group in self._references:
            regression = self._regression(group)
            if not regression.times(self.means, GAP, np.ones((len(labels), 1))).identified.all():
                break
        lacking = ~regression.times(self.means, GAP, np.eye(len(labels))).identified
        return self.comparison.unmatched(int(group), f"in {listing(labels[lacking].tolist())}")

    def by_term(self, parts: Parts, intercept: bool) -> tuple[list[str], Parts]:
        """A part for each term, but one for all the terms that the data cannot tell apart."""
        labels, apart = self.terms.labels, parts.identified
        blocks = [[j] for j in np.flatnonzero(apart).tolist() if j or intercept]
        if not apart.all():
            blocks.append(np.flatnonzero(~apart).tolist())
        blocks.sort(key=lambda block: block[0] == 0)  # the intercept goes last
        return [" + ".join(labels[j] for j in block) for block in blocks], parts.summed(blocks)
