"""The average change in the fitted mean, and how the coefficients move it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...formula.values import Value
from ...model_frame.design import Design
from ...model_frame.linear_predictor import Combination, LinearPredictor
from ...model_frame.scenarios import Scenarios
from ...numerics.families import Family
from ...numerics.matrix import Matrix
from ...numerics.progress import tracked
from ...numerics.rows import Array
from .changes import Change
from .columns import Cells, Scenario, Variable


class Effect(NamedTuple):
    """An average effect, with its derivatives. Columns are the controls', then the treatments'."""

    estimate: float
    own: Array  # the positions of the columns that hold the variable
    by_column: Array  # in each coefficient, were every row's fitted index to stay as it is
    cell: int  # whose rows it averages over
    by_row: Array | None = None  # in each row's fitted index, for all the cells; not if linear
    parts: Array | None = None  # of the rows' effects less the average, summed in some groups


@dataclass(frozen=True, eq=False)
class IndexModel:
    """The mean is `family.mean(index)` or, with no family, the index itself.

    Rows that are not `fitted` were predicted perfectly: their index is infinite, and stays so.
    """

    design: Design
    predictor: LinearPredictor
    family: Family | None = None
    fitted: Array | None = None
    counted: Array | None = None  # the rows to average over, if not all
    inflation: Array | float = 1.0  # of each row's effect
    groups: Matrix | None = None  # the dummies of those in which to sum the effects' `parts`

    @cached_property
    def scenarios(self) -> Scenarios:
        return Scenarios(self.design)

    @cached_property
    def weights(self) -> Array:
        weights = self.design.weights
        weights = np.ones(self.design.nobs) if weights is None else weights
        return weights if self.counted is None else weights * self.counted

    def _at_rows(self, combination: Combination | LinearPredictor) -> Array:
        design = self.design
        same = Combination(combination.intercept, combination.slopes, combination.effects)
        codes = [groups.codes for groups in design.effects.values()]
        return same.at({"treatments": design.d, "controls": design.x}, codes)

    def _by_column(self, combination: Combination | LinearPredictor) -> Array:
        parts = {"controls": self.design.x, "treatments": self.design.d}
        slopes = [combination.slopes.get(role, np.zeros(len(part))) for role, part in parts.items()]
        return np.concatenate(slopes)

    @cached_property
    def coef(self) -> Array:
        return self._by_column(self.predictor)

    @cached_property
    def _fitted(self) -> Array:
        return np.ones(self.design.nobs, dtype=bool) if self.fitted is None else self.fitted

    @cached_property
    def _breach(self) -> Array:
        assert self.predictor.span.relation is not None
        return self._at_rows(self.predictor.span.relation)

    @cached_property
    def index(self) -> Array:
        with np.errstate(invalid="ignore"):  # one group's effect may be +inf and another's -inf
            index = self._at_rows(self.predictor)
        return index if self.design.offset is None else index + self.design.offset

    def effects(
        self, changes: Sequence[Change], at: Mapping[str, Value], cells: Cells
    ) -> Iterator[tuple[str, str, Effect | None]]:
        """The effect of each change, averaged within each cell.

        The changes are of one variable, from one start. Each effect comes after its change's label
        and its cell's title, and is None where it is not identified.
        """
        variable = Variable(self.scenarios, changes[0].name, at, cells)
        before, start = variable.given(changes[0].before), None
        for change in tracked(changes, "Marginal effects"):
            after = variable.given(change.after)
            live, unknown = self._identified(change, variable, before, after)
            if self.family is None:
                found = self._linear(change, variable, before, after)
            else:
                if start is None or start.live is not live:
                    start = _Start.of(self, variable, before, live)
                found = self._nonlinear(change, variable, start, after)
            is_unknown = np.zeros(cells.count, dtype=bool)
            if unknown is not None:
                is_unknown[cells.codes[unknown & (cells.shares > 0)]] = True
            for title, effect, lost in zip(cells.titles, found, is_unknown, strict=True):
                yield change.label, title, None if lost else effect

    def _linear(
        self, change: Change, variable: Variable, before: Scenario, after: Scenario
    ) -> list[Effect]:
        cells, coef = variable.cells, self.coef
        if change.step is None:
            by_column = after.means() - before.means()
            estimates = by_column @ coef
        else:  # a small step is taken in each row, where it loses fewer digits
            share = cells.shares / change.step
            by_column = after.totals(share) - before.totals(share)
            estimates = cells.sums(share * (after.times(coef) - before.times(coef)))
        return [Effect(estimates[j], variable.own, by_column[j], j) for j in range(cells.count)]

    def _nonlinear(
        self, change: Change, variable: Variable, start: "_Start", after: Scenario
    ) -> list[Effect]:
        cells, family, share = variable.cells, start.family, start.share
        rise = after.times(self.coef) - start.part
        if change.step is None:
            index = start.index + rise
            effect = share * (family.mean(index) - start.mean)
            low, high = start.slope, share * family.slope(index)
            by_row = high - low
        else:
            middle = start.index + rise / 2
            slope = share * family.slope(middle) / change.step
            effect = slope * rise
            by_row = effect * family.bend(middle)
            low, high = slope - by_row / 2, slope + by_row / 2
        by_column = after.totals(high) - start.scenario.totals(low)
        by_column -= variable.observed.totals(by_row)
        estimates, parts = cells.sums(effect), [None] * cells.count
        if self.groups is not None:
            excess = effect - cells.shares * estimates[cells.codes]
            parts = list(cells.totals(self.groups, excess))
        return [
            Effect(estimates[j], variable.own, by_column[j], j, by_row, parts[j])
            for j in range(cells.count)
        ]

    def _identified(
        self, change: Change, variable: Variable, before: Scenario, after: Scenario
    ) -> tuple[Array, Array | None]:
        """The rows that respond to the change, and any whose response the data cannot tell.

        Redundant columns obey a relation in the fitted rows. A scenario that breaks it would have
        another prediction had another column been dropped.
        """
        span, fitted = self.predictor.span, self._fitted
        if span.relation is None:
            return fitted, None
        relation = self._by_column(span.relation)
        now, first, second = (each.times(relation) for each in (variable.observed, before, after))
        # A derivative's step is small, so its breach is magnified to the variable's own scale.
        gain = 1 if change.step is None else 1e4
        breaks = np.abs(second - first) * gain > span.tolerance
        if self.family is None:
            return fitted, breaks
        stays = np.abs((first + second) / 2 - now) <= span.tolerance
        frozen = ~fitted & stays & (~breaks | (change.step is not None))
        frozen |= ~np.isfinite(self.index)
        breach = self._breach - now + (first + second) / 2
        live = ~frozen & ~breaks & (np.abs(breach) <= span.tolerance)
        return live, ~live & ~frozen


@dataclass(frozen=True, eq=False)
class _Start:
    """A nonlinear model before the change, which the switches to every level share."""

    family: Family
    scenario: Scenario
    live: Array
    share: Array  # of each row in its cell's effect
    part: Array  # of the index, from the scenario's columns
    index: Array

    @classmethod
    def of(cls, model: IndexModel, variable: Variable, before: Scenario, live: Array) -> "_Start":
        assert model.family is not None
        part, share = before.times(model.coef), variable.cells.shares * live * model.inflation
        index = np.where(live, model.index, 0) - variable.observed.times(model.coef) + part
        return cls(model.family, before, live, share, part, index)

    @cached_property
    def mean(self) -> Array:
        return self.family.mean(self.index)

    @cached_property
    def slope(self) -> Array:
        """Times each row's share."""
        return self.share * self.family.slope(self.index)
