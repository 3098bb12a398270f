"""Difference-in-differences with controls: a doubly robust signal for each comparison."""

from dataclasses import dataclass, field

import numpy as np

from ...debiasing import scores
from ...debiasing.repeats import Recorder, clip_bounds
from ...errors import (
    DataError,
    dropped_note,
    listing,
    plural,
)
from ...learning.cross_fitting import CrossFitter
from ...learning.features import Features
from ...learning.folds import Split, default_repeats, given_split, random_split
from ...learning.nuisance import Nuisance
from ...model_frame.part import Part
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix, check_memory
from ...numerics.rows import Array, Groups
from ...numerics.workers import Workers
from .did_doubly_robust import LinearTrend, doubly_robust, logit_propensity
from .did_group_time import Cohorts, Comparison
from .did_options import FEWEST_FOR_PROPENSITY, FOLDS, Learning
from .panel import Panel


def adjust_for_controls(
    panel: Panel, cohorts: Cohorts, clusters: list[Groups], learning: Learning
) -> tuple[dict[int, Array], list[str]]:
    """Every cohort's signals by its start, and notes on how they were made."""
    comparisons = list(cohorts)
    treated = np.any([cells.treated[cells.start :].any(axis=0) for cells in comparisons], axis=0)
    if np.count_nonzero(treated) == 1:
        raise DataError(
            f"Only {panel.named(treated)} is treated, which is too few to learn from "
            "controls. Leave them out, or use matrix_completion."
        )
    with Workers(learning.n_jobs, 2 * len(comparisons), "Cross-fitting") as workers:
        adjustment = _Adjustment(panel, cohorts, clusters, learning, workers)
        signals = {cells.start: adjustment.signal(cells) for cells in comparisons}
    return signals, adjustment.notes()


@dataclass(frozen=True, eq=False)
class _Units:
    """Those that take part in one comparison, with their controls at the baseline."""

    positions: Array
    rows: Array  # of the design
    d: Array
    weights: Array
    x: Part
    groups: list[Groups]  # among the controls, the finest first
    clusters: list[Groups]

    @property
    def has_propensity(self) -> bool:
        sizes = [len(np.unique(groups.codes[self.d == 1])) for groups in self.clusters]
        return min(sizes, default=self.d.sum()) >= FEWEST_FOR_PROPENSITY

    @property
    def share_treated(self) -> float:
        return float(np.average(self.d, weights=self.weights))

    def trend(self, x: Array) -> LinearTrend:
        """On these columns and every group: the finest gives the strata, and the rest dummies."""
        strata, *others = self.groups or [Groups(np.zeros(len(x), dtype=np.intp), 1)]
        check_memory(len(x), sum(groups.count for groups in others), "This model")
        dummies = [groups.codes[:, None] == np.arange(1, groups.count) for groups in others]
        return LinearTrend(np.hstack([x, *dummies]), self.d, strata, self.weights)


@dataclass(eq=False)
class _Adjustment:
    panel: Panel
    cohorts: Cohorts
    clusters: list[Groups]  # of units
    learning: Learning
    workers: Workers
    clipped: set[int] = field(default_factory=set)  # units
    small: set[int] = field(default_factory=set)  # cohorts that got no propensity model
    informative: set[int] = field(default_factory=set)  # controls that vary at some baseline

    def signal(self, cells: Comparison) -> Array:
        weights = self.cohorts.weighted(cells.treated | cells.untreated)
        changes = self.cohorts.changes(cells) * (weights > 0)
        samples: dict[bytes, list[int]] = {}  # periods with the same units share their fits
        for t in np.flatnonzero(changes.any(axis=1)).tolist():
            samples.setdefault(weights[t].tobytes(), []).append(t)
        signal = np.zeros(changes.shape)
        for periods in samples.values():
            units = self._units(cells, periods[0], weights[periods[0]])
            if not units.has_propensity:
                self.small.add(cells.start)
            block = np.ix_(np.array(periods), units.positions)
            estimate = self._cross_fitted if self.learning.cross_fits else self._whole_sample
            try:
                signal[block] = estimate(changes[block].T, units).T
            except DataError as error:
                cohort = self.panel.periods[cells.start]
                raise DataError(f"For the units that adopt in {cohort}: {error}") from None
        return signal

    def notes(self) -> list[str]:
        columns = enumerate(self.panel.design.x.names)
        notes = dropped_note("control", [name for j, name in columns if j not in self.informative])
        if self.learning.cross_fits and self._repeats() > 1:
            notes.append(f"The signals are averaged over {self._repeats()} random splits.")
        if self.clipped:
            units = plural(len(self.clipped), "unit")
            notes.append(f"Propensities near 0 or 1 were clipped for {units}.")
        if self.small:
            notes.append(
                f"Fewer than {FEWEST_FOR_PROPENSITY} clusters adopt in "
                f"{listing(list(self.panel.periods[sorted(self.small)]))}, so there the controls "
                "adjust the trend, but there is no propensity model."
            )
        return notes

    def _units(self, cells: Comparison, period: int, weights: Array) -> _Units:
        design = self.panel.design
        positions = np.flatnonzero(weights)
        rows = self.panel.row[positions, cells.baseline[-1]]
        groups = [groups.take(rows) for groups in design.effects.values()]
        return _Units(
            positions,
            rows,
            1.0 * cells.treated[period, positions],
            weights[positions],
            design.x.take(rows),
            sorted(groups, key=lambda each: -each.count),
            [groups.take(positions) for groups in self.clusters],
        )

    def _whole_sample(self, changes: Array, units: _Units) -> Array:
        trend = self._checked_trend(units, np.arange(len(units.x)))
        propensity = np.full(len(units.d), units.share_treated)
        if units.has_propensity:
            fitted = logit_propensity(trend)
            propensity = np.clip(fitted, *clip_bounds(self.learning.clip, units.share_treated))
            self.clipped.update(units.positions[propensity != fitted].tolist())
        return doubly_robust(changes, trend, propensity, by_logit=units.has_propensity)

    def _cross_fitted(self, changes: Array, units: _Units) -> Array:
        """Learners take the controls. Groups and always() are left to least squares, in full."""
        d, weights, always = units.d, units.weights, units.x.always
        if 2 * (1 + len(units.x)) > np.count_nonzero(d == 0):  # only a learner can choose
            self.informative.update(range(len(units.x)))
            trend = self._checked_trend(units, always)
        else:
            trend = self._checked_trend(units, np.arange(len(units.x)))
        in_full = bool(units.groups) or len(always) > 0
        if in_full:  # or the learner would credit the groups' trends to controls that track them
            changes = trend.surprises(changes)
        signals = []
        for split in self._splits(units):
            surprises, propensity = self._learn(changes, units, split)
            if in_full:
                signal = doubly_robust(surprises, trend, propensity, by_logit=False)
            else:
                odds = propensity / (1 - propensity)
                signal = np.transpose(
                    [
                        weights * scores.effect_on_treated(each, d, 1 - d, odds, True, weights)
                        for each in surprises.T
                    ]
                )
            signals.append(signal)
        return np.mean(signals, axis=0)

    def _learn(self, changes: Array, units: _Units, split: Split) -> tuple[Array, Array]:
        """The changes less their predicted untreated trends, and the propensity, out of fold."""
        d, learning = units.d, self.learning
        weights = None if self.cohorts.weights is None else units.weights
        controls = Features([units.x], weights, units.clusters)
        fitter = CrossFitter.of(controls, learning.learner, split, learning.seed, self.workers)
        learn, untreated = Recorder(fitter, learning.clip), d == 0
        trends = learn(*(Nuisance("the untreated trend", dy, among=untreated) for dy in changes.T))
        propensity = np.full(len(d), units.share_treated)
        if units.has_propensity:
            (propensity,) = learn(Nuisance("adoption", d, "treatment", kind="propensity"))
            moved = propensity != learn.learned[-1].predictions
            self.clipped.update(units.positions[moved].tolist())
        return changes - np.transpose(trends), propensity

    def _repeats(self) -> int:
        if isinstance(self.learning.folds, str):
            return 1
        count = min((groups.count for groups in self.clusters), default=len(self.panel.units))
        return self.learning.repeats or default_repeats(count)

    def _splits(self, units: _Units) -> list[Split]:
        folds, seed = self.learning.folds or FOLDS, self.learning.seed
        if isinstance(folds, str):
            labels = Groups.of(self.panel.design.extra["folds 0"].codes[units.rows])
            return [given_split(folds, labels, units.clusters)]
        sides = units.d.astype(int)
        return [
            random_split(folds, sides, units.clusters, (seed, repeat))
            for repeat in range(self._repeats())
        ]

    def _checked_trend(self, units: _Units, columns: Array) -> LinearTrend:
        """Untreated units say nothing of the trend for a kind of unit that is always treated."""
        d, x = units.d, units.x.select(columns).array
        trend = units.trend(x)
        self.informative.update(columns[_independent(x)].tolist())
        alone = trend.strata.mass(1 - d)[trend.strata.codes] == 0
        if not alone.any() and trend.spare_units < 1:
            raise DataError(
                f"{plural(int((1 - d).sum()), 'untreated unit')} are too few for so many controls "
                "and groups. Use fewer, or let learner='lasso' choose among the controls."
            )
        if not alone.any() and trend.fit.rank < trend.matrix.n_columns:
            alone = _out_of_reach(trend)
        if alone.any():
            raise DataError(
                "no untreated unit has controls like those of "
                f"{self.panel.named(units.positions[alone])}, so their trend is not identified. "
                "Drop those units, or merge or leave out the category that only treated units "
                "are in."
            )
        return trend


def _independent(x: Array) -> Array:
    """The columns that earlier ones, and a constant, do not explain."""
    return LeastSquares(Matrix.with_intercept(x), x[:, :0]).kept[1:] - 1


def _out_of_reach(trend: LinearTrend) -> Array:
    """The treated units whose controls are no combination of the untreated units'."""
    matrix, seen = trend.matrix, trend.fit.kept
    unseen = np.setdiff1d(LeastSquares(matrix, trend.fit.targets).kept, seen)
    if not len(unseen):
        return np.zeros(len(trend.d), dtype=bool)
    columns = matrix.select(unseen).to_array()
    gaps = np.abs(LeastSquares(matrix.select(seen), columns, 1 - trend.d).residuals)
    return (gaps > 1e-6 * gaps.max(axis=0)).any(axis=1) & (trend.d == 1)
