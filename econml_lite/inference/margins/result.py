"""`fit.margins()`: which effects are wanted, and the fit that reports them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...errors import DataError, FormulaError, listing
from ...formula.values import Factor, as_factor, spell
from ...model_frame.group_controls import MANY_LEVELS
from ...numerics.category import in_order
from ...numerics.matrix import check_memory
from ...numerics.partitioned import NEEDS_MEMORY, Partitioned
from ...numerics.rows import Groups
from ..results import Fit
from ..uncertainty import Uncertainty
from .changes import NoEffect, changes, check_variable
from .columns import Cells
from .effects import Effect, IndexModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_CELLS = 200  # combinations of at= and by=
_INHERITED = ("Sample", "Base level", "Fixed effects", "Weights", "Standard errors")
_UNIDENTIFIED = (
    "The marginal effect of {} is not identified. It needs a coefficient that the data cannot "
    "give: of an empty cell of a*b, a term that the fixed effects absorb, or one that separates "
    "the outcome."
)
_WEAK = "The instruments are weak, so these intervals and p-values cannot be trusted."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MarginsFit(Fit):
    """Average marginal effects.

    Attributes
    ----------
    grid
        Which variable, `at` and `by` each effect is for.
    """

    grid: pd.DataFrame

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        from ...report.plots.margins import curves

        kinds = super()._plots()
        numeric = self.grid.select_dtypes("number")
        if along := [name for name in numeric if numeric[name].nunique() > 2]:
            frame = self.tidy()
            return {
                "curve": lambda ax: curves(frame, self.grid, along[0], self.outcome, ax)
            } | kinds
        return kinds


class HasMargins:
    """For a fit whose mean is a function of a linear index."""

    def _index_model(self) -> IndexModel:
        raise NotImplementedError

    def _margins_uncertainty(self, effects: Sequence[Effect], cells: Cells) -> Uncertainty:
        raise NotImplementedError

    def _margins_notes(self) -> list[str]:
        return []

    def margins(
        self,
        variables: str | Sequence[str] | Mapping[str, Any] | None = None,
        at: Mapping[str, Any] | None = None,
        by: str | Sequence[str] | None = None,
    ) -> MarginsFit:
        """How much does the outcome's mean change with a variable, on average over the rows?

        A number gets the slope, through every term that it enters. A category or a 0/1 variable
        gets the change from its base level. The errors hold the rows fixed.

        Parameters
        ----------
        variables
            Columns of the data; by default, those of the reported terms. A dict such as
            {"exp": (5, 20)} asks for the change between two values.
        at
            Values that every row is given first, such as {"exp": [5, 10, 20]}.
        by
            A column, or several, within whose groups to average.
        """
        assert isinstance(self, Fit)
        model = self._index_model()
        design = model.design
        if isinstance(design.y, Partitioned):
            raise DataError(f"margins() {NEEDS_MEMORY}")
        settings, (cells, groups) = _settings(model, at), _cells(model, by)
        if len(settings) * len(groups) > MOST_CELLS:
            raise FormulaError(f"at= and by= make over {MOST_CELLS} combinations. Use fewer.")

        found: dict[str, tuple[Effect, dict[str, Any]]] = {}
        passed_over: list[str] = []
        for name, ends in _wanted(model, variables).items():
            try:
                own, refusals = _effects_of(model, name, ends, settings, cells, groups)
            except DataError as undefined:
                if variables is not None:
                    raise
                own, refusals = {}, [str(undefined)]
            if variables is not None and not own:
                raise NoEffect(refusals[0])
            found |= own
            passed_over += refusals
        if not found:
            raise NoEffect(" ".join(passed_over) or "Name a variable, as in margins('x').")

        effects, rows = zip(*found.values(), strict=True)
        facts = {name: self.facts[name] for name in _INHERITED if name in self.facts}
        return MarginsFit(
            method=f"{self.method}, marginal effects",
            formula=self.formula,
            outcome=self.outcome,
            nobs=int(np.count_nonzero(cells.shares)),
            names=list(found),
            estimates=np.array([effect.estimate for effect in effects]),
            **self._margins_uncertainty(effects, cells).fields(),
            roles={"Outcome": [self.outcome]},
            facts=facts,
            _design=design,
            notes=self._margins_notes(),
            warnings=[_WEAK, *passed_over] if self.weak_instruments else passed_over,
            grid=pd.DataFrame(list(rows), list(found)),
        )


def _effects_of(
    model: IndexModel,
    name: str,
    ends: Any,
    settings: Sequence[Mapping[str, Any]],
    cells: Cells,
    groups: Mapping[str, Mapping[str, Any]],
) -> tuple[dict[str, tuple[Effect, dict[str, Any]]], list[str]]:
    """Each effect by its name in the table, with its row of the grid; and why any are missing."""
    found, refusals, scenarios = {}, [], model.scenarios
    for setting in settings:
        at = {column: scenarios.constant(column, value) for column, value in setting.items()}
        try:
            wanted = list(changes(scenarios, name, ends, at))
        except NoEffect as reason:
            return {}, [str(reason)]
        for what, title, effect in model.effects(wanted, at, cells):
            where = {**setting, **groups[title]}
            label = f"{what} | {_title(where)}" if where else what
            if effect is None:
                refusals.append(label)
            else:
                found[label] = effect, {"effect of": what, **where}
            if model.family is not None:  # each keeps a derivative for every row of its cell
                check_memory(model.design.nobs // len(groups), len(found), "margins()")
    return found, [_UNIDENTIFIED.format(listing(refusals))] if refusals else []


def _title(where: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={spell(value)}" for name, value in where.items())


def _wanted(model: IndexModel, variables: Any) -> dict[str, Any]:
    """Each column of the data, with the two values to compare if the user gave them."""
    if isinstance(variables, Mapping):
        return dict(variables)
    if variables is not None:
        return dict.fromkeys(variables if isinstance(variables, list | tuple) else [variables])
    design, sources = model.design, model.scenarios.sources
    keys = dict.fromkeys(atom.key for column in design.d.columns for atom in column)
    # A category with many levels among other terms is there to adjust for groups.
    few = [key for key in keys if len(design.d.layouts[key].levels or ()) < MANY_LEVELS]
    return dict.fromkeys(name for key in few or keys for name in sources[key])


def _settings(model: IndexModel, at: Any) -> list[dict[str, Any]]:
    if at is None:
        return [{}]
    if not isinstance(at, Mapping) or not all(np.size(values) for values in at.values()):
        raise FormulaError("at is a dict from a column to its values, such as {'age': [30, 50]}.")
    for name in at:
        check_variable(model.scenarios, name)
    lists = [list(each) if np.ndim(each) else [each] for each in at.values()]
    if np.prod([float(len(each)) for each in lists]) > MOST_CELLS:
        raise FormulaError(f"at= makes over {MOST_CELLS} combinations. Use fewer.")
    return [dict(zip(at, values, strict=True)) for values in product(*lists)]


def _cells(model: IndexModel, by: Any) -> tuple[Cells, dict[str, dict[str, Any]]]:
    """The groups to average within and, by title, the values that define each."""
    table, weights = model.design.table, model.weights
    cell = np.zeros(len(weights), dtype=np.intp)
    if by is None:
        return Cells([""], cell, weights / weights.sum()), {"": {}}
    names = [table.check_option("by", n) for n in (by if isinstance(by, list | tuple) else [by])]
    factors: list[Factor] = [as_factor(model.scenarios.in_sample(table.column(n))) for n in names]
    counted = np.logical_and.reduce([weights > 0, *(each.codes >= 0 for each in factors)])
    rows = np.flatnonzero(counted)
    grouped = Groups(np.zeros(len(rows), dtype=np.intp), 1)
    for each in factors:  # in the order of the levels
        codes, present = in_order(grouped.codes * len(each.levels) + each.codes[rows])
        grouped = Groups(codes, len(present))
    if not 0 < grouped.count <= MOST_CELLS:
        raise FormulaError(
            f"by= forms {grouped.count:,} groups from {listing(names)}, and it takes from 1 to "
            f"{MOST_CELLS}. Add a coarser column to the data, or use at=."
        )
    cell[rows], groups = grouped.codes, {}
    for row in rows[grouped.examples()]:
        where = {name: f.levels[f.codes[row]] for name, f in zip(names, factors, strict=True)}
        groups[_title(where)] = where
    weights = weights * counted
    return Cells(list(groups), cell, weights / np.bincount(cell, weights)[cell]), groups
