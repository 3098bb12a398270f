"""Adjusting any score for groups, where demeaning the data beforehand would not do.

An average effect needs each row's chance of treatment and its outcome in each arm, in levels. So
the learners see each group's means in place of its name (Arkhangelsky and Imbens 2024). Afterwards
each group's own intercept is fitted to what they leave: on the logit scale for a propensity, so
that it matches the group's share treated, and by least squares for any other nuisance. Whatever a
learner makes of the groups, an additive effect of theirs then cancels from the score.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy.special import expit, logit

from ..errors import DataError, listing, plural
from ..formula.values import take
from ..learning.features import PlainColumns
from ..learning.folds import is_two_valued
from ..learning.nuisance import Learned, Nuisance, nuisance_weights
from ..model_frame.design import Design, check_clusters
from ..model_frame.group_controls import MANY_LEVELS
from ..model_frame.part import Part
from ..numerics.absorb import absorb
from ..numerics.least_squares import LeastSquares
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, Groups, group_sums, side_by_side, take_rows, weighted, weights_at
from .group_slopes import GroupSlopes

PLENTY = 20  # rows or clusters in one arm of every group, from which that arm has its own effects
ROWS_PER_CONTROL = 20  # with fewer, the groups' effects are fitted without the controls
EDGE = 1e-6  # keeps a logit finite
MAX_SWEEPS = 100


def assigned(design: Design) -> Part:
    """What is as good as random given the controls: the instruments, or else the treatments."""
    return design.z if len(design.z) else design.d


def comparable_rows(design: Design) -> Array:
    """The positions of the rows whose groups hold every arm."""
    kept, arms = np.ones(design.nobs, dtype=bool), assigned(design).array
    if np.isin(arms, (0, 1)).all():
        exclusive = arms.sum(axis=1).max() == 1
        arms = side_by_side(arms, 1 - arms.sum(axis=1) if exclusive else 1 - arms)
        before = None
        while before != kept.sum():  # leaving out one effect's groups can empty another's arm
            before = kept.sum()
            for groups in design.effects.values():
                counts = group_sums(weighted(arms, kept), groups.codes, groups.count)
                kept &= (counts.min(axis=1) > 0)[groups.codes]
    return np.flatnonzero(kept)


def on_comparable_rows(design: Design, rows: Array) -> Design:
    """The design on those rows, with a note on the others."""
    if len(rows) == design.nobs:
        return design
    names, effects = listing(assigned(design).names), " or ".join(design.effects)
    if not len(rows) and len(design.effects) > 1:
        raise DataError(
            f"With effects for {' and '.join(design.effects)}, no row has a counterpart in the "
            f"other arm of {names}, as when units adopt a treatment in turn and keep it. Use "
            "estimand='slope', or el.did for a panel."
        )
    if not len(rows):
        raise DataError(
            f"No group of {effects} holds every arm of {names}, so no effect is identified. "
            "Remove the group from the controls, and name it in cluster=."
        )
    note = (
        f"{plural(design.nobs - len(rows), 'row')} dropped: their group of {effects} lacks an arm "
        f"of {names}. The effect is that in the other groups."
    )
    smaller = replace(on_rows(design, rows), row_notes=[*design.row_notes, note])
    check_clusters(smaller)
    return smaller


def on_rows(design: Design, rows: Array) -> Design:
    return replace(
        design,
        rows=rows if design.rows is None else design.rows[rows],
        nobs=len(rows),
        y=design.y[rows],
        d=design.d.take(rows),
        x=design.x.take(rows),
        z=design.z.take(rows),
        weights=weights_at(design.weights, rows),
        clusters={name: groups.take(rows) for name, groups in design.clusters.items()},
        effects={name: groups.take(rows) for name, groups in design.effects.items()},
        extra={option: take(value, rows) for option, value in design.extra.items()},
    )


@dataclass(frozen=True, eq=False)
class GroupAdjustment:
    effects: Sequence[Groups]
    weights: Array | None
    clusters: Sequence[Groups]
    assigned: Array
    controls: Array  # none, if there are too many to regress on
    slopes: GroupSlopes | None  # they are fitted with the groups' intercepts

    @classmethod
    def of(
        cls, design: Design, slopes: GroupSlopes | None
    ) -> tuple["GroupAdjustment", PlainColumns]:
        """The adjustment, and the groups' means, which the learners see beside the controls."""
        names, rows, index = design.x.underlying()
        variables = Matrix(rows, index).to_array()
        few = ROWS_PER_CONTROL * len(names) <= design.nobs
        everyone = Groups(np.zeros(design.nobs, dtype=np.intp), 1)
        adjustment = cls(
            effects=list(design.effects.values()) or [everyone],
            weights=design.weights,
            clusters=list(design.clusters.values()),
            assigned=assigned(design).array,
            controls=variables if few else variables[:, :0],
            slopes=slopes,
        )
        return adjustment, _group_means(design, names, variables)

    def learn(
        self, fitter: Callable[[Sequence[Nuisance]], list[Learned]], nuisances: Sequence[Nuisance]
    ) -> list[Learned]:
        starts = [self._start(nuisance) for nuisance in nuisances]
        rests = [replace(n, target=n.target - s) for n, s in zip(nuisances, starts, strict=True)]
        adjusted = []
        for nuisance, start, learned in zip(nuisances, starts, fitter(rests), strict=True):
            predictions = start + learned.predictions
            if nuisance.kind == "propensity":
                predictions = self._calibrated(nuisance, predictions)
            else:
                predictions += self._effects_in(nuisance.target - predictions, nuisance.among)
            adjusted.append(replace(learned, nuisance=nuisance, predictions=predictions))
        return adjusted

    def _start(self, nuisance: Nuisance) -> Array | float:
        """A first guess at the groups' effects, which would be noise to a learner."""
        if nuisance.probability or is_two_valued(nuisance.target):  # a classifier needs it as it is
            return 0.0
        return self._effects_in(nuisance.target, nuisance.among, self.controls)

    def _effects_in(self, values: Array, among: Array | None, *beside: Array) -> Array:
        """The groups' part in a regression of the values on the groups and the columns `beside`.

        An arm with few rows in a group shares that group's effect with the other arms, which may
        differ from it by any linear function of the controls.
        """
        weights = self.weights
        if among is not None and self._has_plenty(among):
            weights = weighted(1.0 * among, weights)
        elif among is not None:
            differences = side_by_side(np.ones(len(values)), self.assigned, self.controls)
            beside = (*beside, weighted(differences, 1.0 - among))
        columns = side_by_side(values, *beside)
        left, explained = self.absorb(columns, weights)
        coef = np.empty(0)
        if columns.shape[1] > 1:
            coef = LeastSquares(Matrix(left[:, 1:]), left[:, :1], weights).coef[:, 0]
        return explained @ np.r_[1, -coef]

    def absorb(self, columns: Array, weights: Array | None) -> tuple[Array, Array]:
        """What the groups leave of each column, and what they explain, even where weights are 0."""
        if self.slopes:
            return self.slopes.absorb(columns, self.effects, weights)
        left, levels, _, _ = absorb([columns], self.effects, weights)
        parts = (take_rows(own, g.codes) for g, own in zip(self.effects, levels, strict=True))
        return left, reduce(np.add, parts)

    def _has_plenty(self, among: Array) -> bool:
        for groups in self.effects:
            codes = groups.codes[among]
            counts = [np.bincount(codes, minlength=groups.count)]
            for clusters in self.clusters:
                pairs = np.unique(clusters.codes[among] * groups.count + codes)
                counts.append(np.bincount(pairs % groups.count, minlength=groups.count))
            if np.min(counts) < PLENTY:
                return False
        return True

    def _calibrated(self, nuisance: Nuisance, chances: Array) -> Array:
        """Shift each group's log odds, by Newton's method, until its chances sum to its count."""
        index, mass = (
            logit(np.clip(chances, EDGE, 1 - EDGE)),
            nuisance_weights(nuisance, self.weights),
        )
        for _ in range(MAX_SWEEPS):
            largest = 0.0
            for groups in self.effects:
                p = expit(index)
                terms = weighted(side_by_side(nuisance.target - p, p * (1 - p)), mass)
                gap, curvature = group_sums(terms, groups.codes, groups.count).T
                step = gap / np.maximum(curvature + np.abs(gap) / 2, 1e-300)  # at most 2 at a time
                index += step[groups.codes]
                largest = max(largest, np.abs(step).max())
            if largest < 1e-9:
                break
        # Crossed groups can separate the arms, so that no finite shift will do. The chances then
        # approach 0 and 1, where they are clipped and reported as poor overlap.
        return expit(index)


def _group_means(design: Design, names: Sequence[str], variables: Array) -> PlainColumns:
    """Each group's mean treatment, as log odds if it is a share, and its mean of each control."""
    part, shares, others = assigned(design), {}, {}
    for effect, groups in design.effects.items():
        for name, values in zip(part.names, part.array.T, strict=True):
            if (share := _means_by(groups, values, design.weights)) is not None:
                if np.isin(values, (0, 1)).all():
                    share = logit(np.clip(share, EDGE, 1 - EDGE))
                shares[f"{name} in {effect}"] = share
        # The means of many controls in few groups would only name the groups again.
        if groups.count >= max(MANY_LEVELS, 2 * len(names)):
            for name, values in zip(names, variables.T, strict=True):
                if (mean := _means_by(groups, values, design.weights)) is not None:
                    others[f"{name} in {effect}"] = mean
    columns = shares | others
    array = side_by_side(np.empty((design.nobs, 0)), *columns.values())
    return PlainColumns(list(columns), array, always=np.arange(len(shares)))


def _means_by(groups: Groups, values: Array, weights: Array | None) -> Array | None:
    """Each row's group mean, unless that repeats the values or is the same in every group."""
    means = group_sums(weighted(values, weights), groups.codes, groups.count) / groups.mass(weights)
    if groups.hold_constant(values) or np.ptp(means) <= 1e-9 * np.ptp(values):
        return None
    return means[groups.codes]
