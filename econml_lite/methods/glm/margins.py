"""What marginal effects need from a nonlinear fit: the rows to average over, and the errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from ...errors import plural
from ...inference.influence import Influence
from ...inference.margins.effects import Effect, IndexModel
from ...inference.uncertainty import Uncertainty
from ...inference.variances.base import Variance
from ...inference.variances.independent import Robust
from ...inference.variances.information import InverseInformation
from ...numerics.absorb import absorb
from ...numerics.rows import Array, Groups, group_sums
from ...numerics.sparse_matrix import dummies
from ...numerics.sparse_regression import SparseRegression
from ...numerics.swept import Swept
from .directions import Directions, Levels, lots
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

    def uncertainty(self, effects: Sequence[Effect], variance: Variance) -> Uncertainty:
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
        found, by_row = self.found.with_errors_for(columns), partial(self._by_row, effects)
        influence = found.influence(columns, variance)
        mix = influence.mix @ gradients[used]
        for lot in lots(len(found.index), len(effects)):
            mix[:, lot] += influence.regressors.coordinates(by_row(lot))
        main = replace(influence, mix=_own_parts(mix, influence, effects, used))
        uncertainty = variance.assess(main)

        directions = Directions.of(replace(influence, mix=mix))

        # The errors of the effects, and of any slopes by group, move each row's index too.
        def per_weight(lot: slice) -> Array:
            return by_row(lot) / found.weights[:, None]

        if isinstance(regression := found.regression, SparseRegression):
            each_lot = map(per_weight, lots(len(found.index), len(effects)))
            values = np.hstack([regression.factored.split(each)[0] for each in each_lot])
            directions = directions.plus(Levels(regression.regressors.columns.to_csr(), values))
        elif influence.effects:
            directions = directions.plus(self._between(per_weight, len(effects), influence.effects))
        covariance = uncertainty.covariance - _sandwich(variance, influence, Directions.of(main))
        if self.correction.method and self.correction.groups:
            # Few rows give an effect a far from linear error, which the groups' spread shows.
            directions = self._within(directions, list(self.correction.groups.values()))
            covariance += self._spread_of_groups(effects)
        elif not self.correction.groups:
            covariance += self._hidden_in_clusters(directions, influence, variance)
        covariance += _sandwich(variance, influence, directions)
        return replace(uncertainty, covariance=covariance, form=None, source=None)

    def _by_row(self, effects: Sequence[Effect], lot: slice) -> Array:
        """Some effects' derivatives in each fitted row's index, side by side."""
        columns = np.zeros((len(effects[lot]), len(self.fitted)))
        for column, effect in zip(columns, effects[lot], strict=True):
            column[effect.rows] = effect.by_row
        return (columns if self.fitted.all() else columns.compress(self.fitted, axis=1)).T

    def _between(
        self, columns: Callable[[slice], Array], count: int, groups: Sequence[Groups]
    ) -> Levels:
        """What the groups explain of `count` columns, which are built a lot at a time."""
        weights = self.found.weights
        found = [
            absorb([columns(lot)], groups, weights).levels for lot in lots(len(weights), count)
        ]
        members = sparse.hstack([dummies(each.codes, each.count) for each in groups], format="csr")
        return Levels(members, np.hstack([np.vstack(each) for each in found]))

    def _within(self, directions: Directions, groups: Sequence[Groups]) -> Directions:
        members, values = self._between(directions.columns, directions.shape[1], groups)
        return directions.plus(Levels(members, -values))

    def _spread_of_groups(self, effects: Sequence[Effect]) -> Array:
        groups = intercepts(self.rows.whole)[next(iter(self.correction.groups))]
        codes, count = groups.codes, groups.count
        totals = np.array([group_sums(each.parts, codes[each.rows], count) for each in effects]).T
        return totals.T @ totals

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
        within, by_row = self._within(directions, nested), Robust("HC1")
        added = _sandwich(by_row, influence, directions) - _sandwich(by_row, influence, within)
        grows = np.diag(added) > 0  # rows are not independent, so no error may shrink by this
        return added * np.outer(grows, grows)


def _own_parts(mix: Array, influence: Influence, effects: Sequence[Effect], used: Array) -> Array:
    """The part of each effect's error that its variable's coefficients account for.

    `influence` is on the coefficients of the `used` columns.
    """
    own = np.empty_like(mix)
    for j, effect in enumerate(effects):
        columns = influence.mix[:, np.searchsorted(used, effect.own)]
        basis = np.linalg.qr(columns[:, columns.any(axis=0)])[0]
        own[:, j] = basis @ (basis.T @ mix[:, j])
    return own


def _sandwich(variance: Variance, influence: Influence, directions: Directions) -> Array:
    matrix, bread = directions.as_product()
    if isinstance(variance, InverseInformation):
        return Robust().of_sums(matrix, np.sqrt(np.asarray(influence.weights)), bread)
    return variance.of_sums(matrix, variance.scores(influence), bread)
