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


class Effect(NamedTuple):
    """An average effect, with its derivatives. Columns are the controls', then the treatments'."""

    estimate: float
    own: Array  # the positions of the columns that hold the variable
    by_column: Array  # in each coefficient, were every row's fitted index to stay as it is
    rows: Array | slice  # those that it averages over
    by_row: Array | None = None  # in the fitted index of each of them; a linear model has none
    parts: Array | None = None  # each one's effect less the average, times its weight in it


@dataclass(frozen=True, eq=False)
class Cells:
    """The groups of rows that each have an average of their own."""

    titles: Sequence[str]
    codes: Array  # of each row; any will do for a row that is in no cell
    shares: Array  # each row's weight in its cell's average, or zero

    @cached_property
    def members(self) -> Sequence[Array | slice]:
        if len(self.titles) == 1:
            return [slice(None)]
        ends = np.cumsum(np.bincount(self.codes))[:-1]
        return np.split(np.argsort(self.codes, kind="stable"), ends)


class _Scenario(NamedTuple):
    """The columns that a scenario changes and does not make zero, and where they are among all."""

    positions: Array
    matrix: Matrix

    def times(self, coef: Array) -> Array:
        return self.matrix.matvec(coef[self.positions])

    def totals(self, weights: Array, cells: Cells, n_columns: int) -> Array:
        """Each column's weighted sum, with a row for each cell."""
        totals = np.zeros((len(cells.titles), n_columns))
        if len(totals) == 1:
            totals[0, self.positions] = self.matrix.crossprod(weights)
        else:
            totals[:, self.positions] = self.matrix.group_sums(weights, cells.codes, len(totals))
        return totals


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
    def _index(self) -> Array:
        with np.errstate(invalid="ignore"):  # one group's effect may be +inf and another's -inf
            index = self._at_rows(self.predictor)
        return index if self.design.offset is None else index + self.design.offset

    def _scenario(self, positions: Array, values: Mapping[str, Value]) -> _Scenario:
        return _Scenario(positions, self.scenarios.matrix(positions, values))

    def effects(
        self, changes: Sequence[Change], at: Mapping[str, Value], cells: Cells
    ) -> Iterator[tuple[str, str, Effect | None]]:
        """The effect of each change, averaged within each cell.

        The changes are of one variable, from one start. Each effect comes after its change's label
        and its cell's title, and is None where it is not identified.
        """
        scenarios, (name, start) = self.scenarios, (changes[0].name, changes[0].before)
        positions, own = (scenarios.positions_of([name, *more]) for more in (at, ()))
        before = self._scenario(positions, {**at, name: start})
        observed = self._scenario(positions, {})
        for change in tracked(changes, "Marginal effects"):
            left = [j for j in positions if change.zero_after.isdisjoint(scenarios.columns[j])]
            after = self._scenario(np.array(left or positions), {**at, name: change.after})
            for title, effect in self._averages(change, own, observed, before, after, cells):
                yield change.label, title, effect

    def _averages(
        self,
        change: Change,
        own: Array,
        observed: _Scenario,
        before: _Scenario,
        after: _Scenario,
        cells: Cells,
    ) -> Iterator[tuple[str, Effect | None]]:
        coef = self._by_column(self.predictor)
        per_unit = 1.0 if change.step is None else 1 / change.step
        start = before.times(coef)
        rise = after.times(coef) - start
        live, unknown = self._identified(change, observed, before, after)

        if self.family is None:
            effect, low, high, by_row = rise * per_unit, per_unit, per_unit, None
        else:
            index = np.where(live, self._index, 0) - observed.times(coef) + start
            if change.step is None:
                effect = self.family.mean(index + rise) - self.family.mean(index)
                low, high = self.family.slope(index), self.family.slope(index + rise)
                by_row = high - low
            else:
                middle = index + rise / 2
                slope = self.family.slope(middle) * per_unit
                effect = slope * rise
                by_row = effect * self.family.bend(middle)
                low, high = slope - by_row / 2, slope + by_row / 2

        share, n_columns = cells.shares * live * self.inflation, len(coef)
        by_column = after.totals(share * high, cells, n_columns)
        by_column -= before.totals(share * low, cells, n_columns)
        if by_row is not None:
            by_row = share * by_row
            by_column -= observed.totals(by_row, cells, n_columns)
        effect, unknown = share * effect, unknown & (cells.shares > 0)
        for title, rows, gradient in zip(cells.titles, cells.members, by_column, strict=True):
            estimate = float(effect[rows].sum())
            if unknown[rows].any():
                yield title, None
            elif by_row is None:
                yield title, Effect(estimate, own, gradient, rows)
            else:
                parts = effect[rows] - cells.shares[rows] * estimate
                yield title, Effect(estimate, own, gradient, rows, by_row[rows], parts)

    def _identified(
        self, change: Change, observed: _Scenario, before: _Scenario, after: _Scenario
    ) -> tuple[Array, Array]:
        """The rows that respond to the change, and those whose response the data cannot tell.

        Redundant columns obey a relation in the fitted rows. A scenario that breaks it would have
        another prediction had another column been dropped.
        """
        span, n_rows = self.predictor.span, self.design.nobs
        fitted = np.ones(n_rows, dtype=bool) if self.fitted is None else self.fitted
        if span.relation is None:
            return fitted, np.zeros(n_rows, dtype=bool)
        relation = self._by_column(span.relation)
        now, first, second = (each.times(relation) for each in (observed, before, after))
        # A derivative's step is small, so its breach is magnified to the variable's own scale.
        gain = 1 if change.step is None else 1e4
        breaks = np.abs(second - first) * gain > span.tolerance
        if self.family is None:
            return fitted, breaks
        stays = np.abs((first + second) / 2 - now) <= span.tolerance
        frozen = ~fitted & stays & (~breaks | (change.step is not None))
        frozen |= ~np.isfinite(self._index)
        breach = self._at_rows(span.relation) - now + (first + second) / 2
        live = ~frozen & ~breaks & (np.abs(breach) <= span.tolerance)
        return live, ~live & ~frozen
