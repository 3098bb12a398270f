"""From a design to the maximum of its likelihood, on the rows where there is one.

A row is separated when some coefficients can predict it ever better at no cost to other rows. In
the limit it drops out of the likelihood, and those coefficients are infinite. The other estimates
are those of the remaining rows.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np

from ...errors import DataError, listing, plural
from ...inference.influence import Influence, Orthonormal
from ...inference.sparse_influence import beside_sparse_columns
from ...inference.variances.base import Variance
from ...model_frame.design import INTERCEPT, Design
from ...model_frame.fewer_rows import keep_rows
from ...numerics.absorb import parameters
from ...numerics.families import Family
from ...numerics.iterated import Likelihood, Point, Regressors, maximise
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix
from ...numerics.partitioned import Partitioned
from ...numerics.rows import Array, Groups, group_sums, side_by_side, sums, take_rows
from ...numerics.sparse_regression import SparseRegression
from .groups import short_categories


def column_names(design: Design) -> list[str]:
    """Controls come first, so that of two equal columns it is the treatment that is redundant."""
    return [*([INTERCEPT] if design.intercept else []), *design.x.names, *design.d.names]


def regressors_of(design: Design) -> Regressors:
    if effects := list(design.effects.values()):
        if design.sparse_controls:
            return Regressors(design.sparse_controls.joined(design.d.matrix(False)), effects)
        blocks = [*design.x.blocks(), *design.d.blocks()]
        return Regressors(Matrix.of(side_by_side(*blocks)), effects)
    matrix = design.d.matrix(design.intercept)
    if len(design.x):
        matrix = design.x.matrix(design.intercept).joined(matrix)
    return Regressors(matrix)


def likelihood_of(design: Design, family: Family) -> Likelihood:
    return Likelihood(family, design.y, regressors_of(design), design.weights, design.offset)


def independent_columns(regressors: Regressors, design: Design) -> Array:
    return regressors.regression(side_by_side(design.y)[:, :0], design.weights).kept


@dataclass(frozen=True, eq=False)
class Remaining:
    """A design, less the rows that can say nothing about the slopes."""

    whole: Design
    design: Design
    levels: dict[str, Array]  # of each fixed effect, the positions of those that are left
    reasons: dict[str, int] = field(default_factory=dict)  # how many rows were dropped for each
    masks: tuple[Array, ...] = ()  # the rows that each round kept, of those left by the one before

    @classmethod
    def of(cls, design: Design) -> "Remaining":
        levels = {name: np.arange(groups.count) for name, groups in design.effects.items()}
        return cls(design, design, levels)

    def without(self, rows: Array, reason: str) -> "Remaining":
        design, kept, count = self.design, np.logical_not(rows), int(sums(rows))
        levels = {
            name: self.levels[name][group_sums(1.0 * kept, groups.codes, groups.count) > 0]
            for name, groups in design.effects.items()
        }
        reasons = self.reasons | {reason: self.reasons.get(reason, 0) + count}
        return Remaining(self.whole, keep_rows(design, kept), levels, reasons, (*self.masks, kept))

    def applied_to(self, design: Design) -> Design:
        """Another design on the same sample, less the same rows."""
        return reduce(keep_rows, self.masks, design)

    def without_constant_groups(self, family: Family, drop_singletons: bool) -> "Remaining":
        """The commonest separation needs no search: a group whose outcome is always 0, or 1."""
        design = self.design
        for name, groups in (short_categories(design) | design.effects).items():
            never, always = constant_groups(groups, design.y, family)
            unwanted = {f"{design.outcome_name} never varies within {name}": never | always}
            if drop_singletons:
                unwanted[f"{name} has a single row"] = groups.sizes == 1
            for reason, levels in unwanted.items():
                if levels.all():
                    raise DataError(
                        f"No row is left to estimate from: in each, {reason}, so its own "
                        "effect predicts it perfectly. Use coarser groups, or none."
                    )
                if levels.any():
                    fewer = self.without(take_rows(levels, groups.codes), reason)
                    return fewer.without_constant_groups(family, drop_singletons)
        return self

    def notes(self) -> list[str]:
        return [f"{plural(n, 'row')} dropped: {reason}." for reason, n in self.reasons.items()]


def constant_groups(groups: Groups, y: Array, family: Family) -> tuple[Array, Array]:
    """Which groups' outcomes are all zero, and which are all as large as they can be."""
    never = group_sums(y, groups.codes, groups.count) == 0
    if np.isinf(family.top):
        return never, np.zeros_like(never)
    return never, group_sums(family.top - y, groups.codes, groups.count) == 0


@dataclass(frozen=True, eq=False)
class Estimate:
    """A point, and the weighted regression that the estimator amounts to near it."""

    likelihood: Likelihood
    point: Point
    index: Array
    residual: Array
    weights: Array

    @cached_property
    def regression(self) -> LeastSquares | SparseRegression:
        none = side_by_side(self.residual)[:, :0]
        return self.likelihood.regressors.regression(none, self.weights)

    @property
    def coef(self) -> Array:
        return self.likelihood.regressors.matrix.unshift(self.point.coef)

    def with_errors_for(self, columns: Array) -> "Estimate":
        """Columns that were swept out have no errors, until they are factored with the rest."""
        regression = self.regression
        if (
            isinstance(regression, LeastSquares)
            or not regression.regressors.is_sparse[columns].any()
        ):
            return self
        return self._unswept

    @cached_property
    def _unswept(self) -> "Estimate":
        regressors = replace(self.likelihood.regressors, sweep=False)
        return replace(self, likelihood=replace(self.likelihood, regressors=regressors))

    def influence(self, columns: Array, variance: Variance) -> Influence:
        """On the coefficients of these columns."""
        regression, regressors = (
            self.with_errors_for(columns).regression,
            self.likelihood.regressors,
        )
        leverage = None
        if variance.needs_leverage and regressors.effects:
            (groups,) = regressors.effects
            leverage = groups.leverage(self.weights)
        influence = Influence(
            Orthonormal.of(
                regression if isinstance(regression, LeastSquares) else regression.within
            ),
            regressors.matrix.unshift(regression.inverse_root)[columns].T,
            self.residual,
            self.weights,
            effects=regressors.effects,
            partialled=parameters(regressors.effects),
            earlier_leverage=leverage,
        )
        if isinstance(regression, LeastSquares):
            return influence
        return beside_sparse_columns(influence, regression, variance)

    def without_redundant_columns(self) -> "Estimate":
        """The same index, from coefficients that are zero for the redundant columns."""
        if not np.delete(self.point.coef, self.regression.kept).any():
            return self
        regressors = self.likelihood.regressors
        return replace(self, point=regressors.regress(regressors.at(self.point), self.weights))


def estimate(rows: Remaining, family: Family, drop_singletons: bool) -> tuple[Remaining, Estimate]:
    """Maximise the likelihood, dropping separated rows until it has a maximum."""
    earlier = None
    while True:
        rows = rows.without_constant_groups(family, drop_singletons)
        design = rows.design
        likelihood = likelihood_of(design, family)
        maximum = maximise(likelihood, earlier and _carried_over(*earlier, rows, likelihood))
        point, index, separated = maximum.point, maximum.index, maximum.separated
        if separated is None:
            found = Estimate(likelihood, point, index, *likelihood.linearised(index))
            if not _has_lost_columns(found, design):
                return rows, found.without_redundant_columns()
            separated = likelihood.is_perfect(index)
        if earlier:  # the first search may have thrown some rows too far to come back
            earlier = None
            continue
        if not sums(separated):
            raise DataError("The outcome's fitted means differ too widely in size to be computed.")
        left = np.logical_not(separated)
        if not sums(left & (design.y > 0)) or not sums(left & (design.y < family.top)):
            raise _complete_separation(rows.whole, family)
        earlier = Point(likelihood.regressors.matrix.unshift(point.coef), point.levels), rows
        rows = rows.without(separated, f"{design.outcome_name} is predicted perfectly")


def _carried_over(point: Point, more: Remaining, rows: Remaining, likelihood: Likelihood) -> Point:
    """A point that was found on `more` rows. The search had all but settled in those now left."""
    pairs = zip(point.levels, more.levels.values(), rows.levels.values(), strict=True)
    levels = [values[np.searchsorted(before, left)] for values, before, left in pairs]
    return Point(likelihood.regressors.matrix.reshift(point.coef), levels)


def _has_lost_columns(found: Estimate, design: Design) -> bool:
    """A column that only perfectly fitted rows identify has no weight left, and so stops moving."""
    regressors, rank = found.likelihood.regressors, found.regression.rank
    return rank < regressors.matrix.n_columns and rank < len(
        independent_columns(regressors, design)
    )


def _complete_separation(design: Design, family: Family) -> DataError:
    names = [*design.d.names, *design.x.names, *(f"fe({name})" for name in design.effects)]
    cause = names[0] if len(names) == 1 else f"A combination of {listing(names)}"
    if not isinstance(design.y, Partitioned):
        for part in (design.x, design.d):
            for j, name in enumerate(part.names):
                column = part.select([j]).array[:, 0]
                some, short = column[design.y > 0], column[design.y < family.top]
                if some.min() > short.max() or some.max() < short.min():
                    cause = name
    return DataError(
        f"{cause} predicts {design.outcome_name} perfectly (complete separation), so the "
        "coefficients are infinite and no estimate exists. Remove whatever gives the outcome "
        "away, use fewer terms, or fit a linear model with el.ols."
    )
