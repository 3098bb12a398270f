"""A long frame as units x periods arrays, and the checks that every panel method shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ...errors import DataError, FormulaError, listing, plural
from ...formula.values import Factor
from ...inference.variances.choice import CLUSTERED
from ...model_frame.build import build_design
from ...model_frame.design import Design
from ...model_frame.requirements import require_intercept, require_treatment
from ...numerics.panel_stack import observed_cells
from ...numerics.rows import Array, Groups


@dataclass(frozen=True, eq=False)
class Panel:
    design: Design
    row: Array  # units x periods: each cell's row of the design, or -1 if it has none
    units: pd.Index
    periods: pd.Index
    notes: Sequence[str] = ()
    by_unit: bool = False  # whether each cell gets its unit's mean weight, in place of its own

    @cached_property
    def observed(self) -> Array:
        return self.row >= 0

    def wide(self, values: Array, empty: float = np.nan) -> Array:
        """A column as a units x periods array, or several as a stack of them."""
        cells = np.take(values.T, self.row, axis=-1)
        return cells if self.observed.all() else np.where(self.observed, cells, empty)

    def cells(self, panels: Array) -> Array:
        """The observed cells of a panel, unit by unit; of a stack, one column for each panel."""
        return observed_cells(panels, self.observed)

    @cached_property
    def weights(self) -> Array | None:
        """Each cell's, with a mean of one over the design's rows; zero in an empty cell."""
        weights = self.design.weights
        if weights is None:
            return None
        cells = self.wide(weights / weights.mean(), 0.0)
        return self.observed * self._unit_means(cells)[:, None] if self.by_unit else cells

    def _unit_means(self, cells: Array) -> Array:
        return cells.sum(axis=1) / np.maximum(self.observed.sum(axis=1), 1)

    @property
    def mass(self) -> Array:
        """The same, or one in each observed cell if there are no weights."""
        return 1.0 * self.observed if self.weights is None else self.weights

    @cached_property
    def unit_weights(self) -> Array | None:
        """Each unit's mean weight. These have a mean of one too."""
        if self.weights is None:
            return None
        means = self._unit_means(self.weights)
        return means / means.mean()

    def changing_weights(self) -> Array:
        """The units whose weight changes over time."""
        mass = self.mass
        return (self.observed & (mass < mass.max(axis=1, keepdims=True) * (1 - 1e-6))).any(axis=1)

    def steady_weights(self, user: str) -> Array | None:
        """The units' weights, for a `user` that cannot let them change over time."""
        if self.weights is not None and (changing := self.changing_weights()).any():
            raise DataError(
                f"{user} weights whole units, but {self.design.weights_name} changes over time for "
                f"{self.named(changing)}. Use each unit's first value, or its mean."
            )
        return self.unit_weights

    def named(self, chosen: Array) -> str:
        """Some units, for a message."""
        return f"{self.units.name} {listing(list(self.units[chosen]))}"

    def dropped_note(self, cells: Array, reason: str) -> list[str]:
        """A note on the rows in a units x periods mask, if there are any."""
        if not cells.any():
            return []
        rows = plural(int(cells.sum()), "row")
        return [f"{rows} dropped: {reason} for {self.named(np.any(cells, axis=1))}."]

    def facts(self) -> dict[str, object]:
        return {"Units": len(self.units), "Periods": len(self.periods)}


def build_panel(
    method: str, formula: str, data: Any, unit: str, time: str, **options: Any
) -> Panel:
    """The formula's rows, laid out by unit and period. `options` go to `build_design`."""
    labels = {"unit": unit, "time": time, **options.pop("labels", {})}
    return lay_out(design_over_time(method, formula, data, labels=labels, **options), unit, time)


def design_over_time(method: str, formula: str, data: Any, **options: Any) -> Design:
    design = build_design(formula, data, drop_singletons=False, **options)
    if design.effects.keys() - design.model.implied_effects or len(design.z):
        raise FormulaError(
            f"{method} takes no instruments and no fe(): it already removes both sets of effects. "
            "Write outcome ~ treatment, with any controls after one '|'."
        )
    require_treatment(design)
    require_intercept(design, method)
    return design


def check_vcov(method: str, vcov: object) -> None:
    if not isinstance(vcov, str) or vcov not in CLUSTERED:
        raise FormulaError(
            f"{method} clusters its errors, by the unit unless cluster= names wider groups. So "
            f"vcov is 'robust', 'CR1', 'CR2' or 'CR3', not {vcov!r}."
        )


def lay_out(design: Design, unit: str, time: str) -> Panel:
    units, periods = design.extra["unit"].groups(), in_order(design.extra["time"])
    if unit == time or min(units.count, periods.count) < 2:
        raise DataError(
            f"A panel needs several units ({unit}), each over several periods ({time})."
        )
    if units.count * periods.count > max(50 * design.nobs, 10**6):
        raise DataError(
            f"{units.count:,} units and {periods.count:,} periods share only {design.nobs:,} "
            f"rows. Round {time} to periods that the units have in common."
        )
    row = np.full((units.count, periods.count), -1)
    cell = units.codes * periods.count + periods.codes
    row.ravel()[cell] = np.arange(design.nobs)
    labels = labels_of(design, unit, row.max(axis=1)), labels_of(design, time, row.max(axis=0))
    panel = Panel(design, row, *labels)
    if np.count_nonzero(panel.observed) < design.nobs:
        i, t = np.divmod(np.flatnonzero(np.bincount(cell) > 1), periods.count)
        raise DataError(
            f"More than one row has the same {time} (such as {panel.periods[t[0]]}) for "
            f"{panel.named(np.unique(i))}. Drop or average the repeats or, if a change of the "
            "clocks made them, convert the times to UTC. If the rows are individuals within "
            f"groups, use did with cohort={unit!r} in place of unit=."
        )
    return panel


def labels_of(design: Design, name: str, rows: Array) -> pd.Index:
    rows = rows if design.rows is None else design.rows[rows]
    return pd.Index(design.table.series(name).array.take(rows), name=name)


def in_order(time: Factor) -> Groups:
    """Number the periods from the earliest. A categorical's levels may be listed in any order."""
    used = time.used().tolist()
    position = np.empty(len(time.levels), dtype=np.intp)
    position[used if time.ordered else sorted(used, key=time.levels.__getitem__)] = range(len(used))
    return Groups(position[time.codes], len(used))
