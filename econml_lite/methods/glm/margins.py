"""What marginal effects need from a nonlinear fit: the rows to average over, and the errors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from ...errors import plural
from ...inference.influence import Influence
from ...inference.margins.columns import Cells
from ...inference.margins.effects import Effect, IndexModel
from ...inference.uncertainty import Uncertainty
from ...inference.variances.base import Variance
from ...inference.variances.independent import Robust
from ...inference.variances.information import InverseInformation
from ...numerics.matrix import Matrix
from ...numerics.rows import Array
from ...numerics.sparse_regression import SparseRegression
from ...numerics.swept import Swept
from .directions import Directions, fitted_levels, members, thin_matrix
from .estimation import Estimate, Remaining
from .existence import predictor
from .groups import intercepts, short_categories, slopes_of
from .incidental import Correction

FEWEST_ROWS = 3  # a group, on average, for the plain maximum's effects to be nearly unbiased
MORE_FOR_A_SLOPE = 6
SLOPE_COST = 2 / 3  # in rows, by simulation: an intercept costs one, but a group's slope is shrunk


@dataclass(frozen=True, eq=False)
class Averages:
    model: IndexModel
    rows: Remaining
    found: Estimate
    fitted: Array  # a mask of the rows that were not dropped
    correction: Correction

    @classmethod
    def of(
        cls, rows: Remaining, corrected: Estimate, maximum: Estimate, correction: Correction
    ) -> "Averages":
        whole, family = rows.whole, maximum.likelihood.family
        fitted = np.ones(whole.nobs, dtype=bool)
        for kept in rows.masks:
            fitted[fitted] = kept
        # A row that is alone in its group is dropped whatever its outcome, so its effect is not 0.
        counted = fitted | (whole.y == 0) | (whole.y == family.top)
        for groups in (short_categories(whole) | whole.effects).values():
            counted &= fitted | (groups.sizes > 1)[groups.codes]

        # The maximum's slopes are too steep, but noisy effects push its probabilities towards 0 and
        # 1 by as much (Fernández-Val 2009). In the smallest groups that fails, so each is corrected
        # by itself.
        found, inflation = maximum, np.ones(whole.nobs)
        for groups in correction.groups.values() if correction.method == "conditional" else ():
            slopes = slopes_of(groups, correction.slopes)
            if rows.design.nobs < (FEWEST_ROWS + MORE_FOR_A_SLOPE * len(slopes)) * groups.count:
                n_own = sum(~lost for lost in Swept.along(groups, slopes, None, ()).lost)
                found, spare = corrected, np.maximum(groups.sizes - 1 - SLOPE_COST * n_own, 1)
                inflation[fitted] = (groups.sizes / spare)[groups.codes]
        model = IndexModel(whole, predictor(rows, found), family, fitted, counted, inflation)
        if correction.method and correction.groups:
            model = replace(
                model, groups=members([intercepts(whole)[next(iter(correction.groups))]])
            )
        return cls(model, rows, found, fitted, correction)

    def notes(self) -> list[str]:
        notes = []
        if count := int(np.count_nonzero(np.asarray(self.model.counted) & ~self.fitted)):
            notes.append(
                f"The average includes {plural(count, 'row')} whose outcome is predicted "
                "perfectly, as in a group where it never varies. Their effect is zero."
            )
        if np.max(self.model.inflation) > 1:
            notes.append(
                "With so few rows a group, marginal effects are only approximately identified: a "
                "large one may be a tenth off."
            )
        if self.model.design.offset is not None:
            notes.append("The offset is held fixed.")
        return notes

    def uncertainty(
        self, effects: Sequence[Effect], cells: Cells, variance: Variance
    ) -> Uncertainty:
        """The delta method, through every coefficient and fixed effect.

        Most of the error comes from the variable's own coefficients, and that part gets the
        variance's small-sample corrections. The rest gets the plain sandwich, so that a control
        which one row or cluster identifies does not cost the effect its standard error.
        """
        gradients = np.transpose([effect.by_column for effect in effects])
        used = np.union1d(
            np.flatnonzero(gradients.any(axis=1)), np.concatenate([each.own for each in effects])
        )
        columns = used + len(self.found.coef) - len(gradients)  # after any intercept
        found = self.found.with_errors_for(columns)
        influence, weights = found.influence(columns, variance), found.weights
        by_row, regressors = _ByRow(effects, cells, self.fitted), influence.regressors
        mix = influence.mix @ gradients[used] + regressors.root.T @ by_row.sums(regressors.matrix)
        main = replace(influence, mix=_own_parts(mix, influence, effects, used))
        uncertainty = variance.assess(main)

        # The errors of the effects, and of any slopes by group, move each row's index too.
        directions = Directions.of(replace(influence, mix=mix))
        if isinstance(regression := found.regression, SparseRegression):
            thin = thin_matrix(regression.columns.to_csr())
            directions = directions.plus(thin, regression.factored.solve(by_row.sums(thin)))
        elif influence.effects:
            thin = members(influence.effects)
            known = by_row.over(weights), by_row.sums(thin), by_row.squares_over(weights)
            directions = directions.plus(thin, fitted_levels(*known, influence.effects, weights))
        covariance = uncertainty.covariance - _sandwich(variance, influence, Directions.of(main))
        if self.model.groups is not None:
            # Few rows give an effect a far from linear error, which the groups' spread shows.
            directions = directions.within(list(self.correction.groups.values()), weights)
            parts = np.array([each.parts for each in effects])
            covariance += parts @ parts.T
        elif not self.correction.groups:
            covariance += self._hidden_in_clusters(directions, influence, variance)
        covariance += _sandwich(variance, influence, directions)
        return replace(uncertainty, covariance=covariance, form=None, source=None)

    def _hidden_in_clusters(
        self, directions: Directions, influence: Influence, variance: Variance
    ) -> Array | float:
        """An effect inside a cluster makes its scores sum to zero, so its noise is taken by row."""
        design = self.rows.design
        nested = [
            groups
            for groups in (short_categories(design) | design.effects).values()
            if any(groups.nested_in(clusters) for clusters in variance.clusters.values())
        ]
        if not nested or variance.short_name == "CR1":  # which is to agree with other packages
            return 0.0
        within, by_row = directions.within(nested, self.found.weights), Robust("HC1")
        added = _sandwich(by_row, influence, directions) - _sandwich(by_row, influence, within)
        grows = np.diag(added) > 0  # rows are not independent, so no error may shrink by this
        return added * np.outer(grows, grows)


class _ByRow:
    """The effects' derivatives in each fitted row's index. One change's cells share an array."""

    def __init__(self, effects: Sequence[Effect], cells: Cells, fitted: Array):
        self.effects, self.rows = effects, slice(None) if fitted.all() else fitted
        self.cells = cells.take(self.rows)

    def _changes(self) -> Iterator[tuple[Array, list[int]]]:
        for _, same in groupby(self.effects, lambda effect: id(effect.by_row)):
            own = list(same)
            yield np.asarray(own[0].by_row)[self.rows], [effect.cell for effect in own]

    def sums(self, matrix: Matrix) -> Array:
        """Of their products with each column: columns x effects."""
        return np.vstack([self.cells.totals(matrix, each)[at] for each, at in self._changes()]).T

    def over(self, weights: Array) -> Iterator[Array]:
        for each, at in self._changes():
            yield from (each / weights * (self.cells.codes == cell) for cell in at)

    def squares_over(self, weights: Array) -> Array:
        return np.hstack([self.cells.sums(each**2 / weights)[at] for each, at in self._changes()])


def _own_parts(mix: Array, influence: Influence, effects: Sequence[Effect], used: Array) -> Array:
    """The part of each effect's error that its variable's coefficients account for.

    `influence` is on the coefficients of the `used` columns.
    """
    found, start = np.empty_like(mix), 0
    for own, same in groupby(effects, lambda effect: effect.own.tolist()):
        some = slice(start, start + len(list(same)))
        columns = influence.mix[:, np.searchsorted(used, own)]
        basis = np.linalg.qr(columns[:, columns.any(axis=0)])[0]
        found[:, some] = basis @ (basis.T @ mix[:, some])
        start = some.stop
    return found


def _sandwich(variance: Variance, influence: Influence, directions: Directions) -> Array:
    matrix, bread = directions.as_product()
    if isinstance(variance, InverseInformation):
        return Robust().of_sums(matrix, np.sqrt(np.asarray(influence.weights)), bread)
    return variance.of_sums(matrix, variance.scores(influence), bread)
