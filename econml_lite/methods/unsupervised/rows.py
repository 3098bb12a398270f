"""What the unsupervised verbs share: a formula of variables alone, and the rows that have them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...errors import DataError, FormulaError, check_count
from ...formula.syntax import parse
from ...formula.table import Table
from ...formula.terms import Model, assign_roles
from ...formula.unsupervised import MAX_K, Scaling
from ...formula.values import Misuse
from ...model_frame.build import build_design
from ...model_frame.design import Design
from ...numerics.matrix import check_memory
from ...numerics.rows import Array
from ...report import summary as summaries
from ...report.grid import Grid

PRINTED_ROWS = 20
FEW_LEVELS = 12  # a category with more, and fewer than two rows for each, is taken for a name


def check_request(formula: str, k: int, least: int) -> None:
    if not isinstance(formula, str):
        raise FormulaError("The formula comes first, and then the data: ('~ x1 + x2', data).")
    check_count("k", k, least)
    if k > MAX_K:
        raise FormulaError(f"k={k} is too many: the limit is {MAX_K:,}.")


def read_variables(formula: str, table: Table, weights: str | None, example: str) -> Model:
    """A category gets a dummy for every level, so that no level is special."""
    left, parts = parse(formula)
    if left is not None or len(parts) > 1:
        raise FormulaError(f"There is no outcome here, and no bar. Write {example!r}.")
    model = Model(formula, None, parts, every_level=True)
    assign_roles(model, table, [] if weights is None else [weights])
    if model.effects or model.offsets:
        raise FormulaError(f"fe() and offset() belong in a regression. Write {example!r}.")
    return model


@contextmanager
def as_data_error() -> Iterator[None]:
    """What would be a fault of a term, inside a formula, is here a fault of the data."""
    try:
        yield
    except Misuse as fault:
        raise DataError(str(fault)) from None


@dataclass(frozen=True, eq=False)
class Rows:
    """The complete rows of a formula's variables."""

    formula: str
    design: Design

    @classmethod
    def of(cls, formula: str, data: Any, weights: str | None) -> "Rows":
        table = Table(data)
        model = read_variables(formula, table, weights, "~ x1 + x2 + x3")
        design = build_design(model, table, weights=weights, outcome=False)
        if not len(design.d):
            raise FormulaError("List the variables after '~', as in '~ x1 + x2 + x3'.")
        for key, layout in design.recipe.layouts.items():
            if (levels := len(layout.levels or ())) > max(FEW_LEVELS, design.nobs / 2):
                raise DataError(
                    f"{key} has {levels:,} levels in {design.nobs:,} rows, so it names rows and "
                    f"does not describe them. Leave it out, as in '~ . - {key}'."
                )
        check_memory(design.nobs, len(design.d), "This formula")
        return cls(formula, design)

    @property
    def x(self) -> Array:
        return self.design.d.array

    @property
    def mass(self) -> Array:
        """The weights, with a mean of one."""
        weights = self.design.weights
        return np.ones(self.design.nobs) if weights is None else weights / weights.mean()

    def scaling(self, scale: bool) -> Scaling:
        if not isinstance(scale, bool | np.bool_):
            raise FormulaError(f"scale is True or False, not {scale!r}.")
        with as_data_error():
            return Scaling.of(self.design.d.names, self.x, self.mass, scale)

    def applied(self, new: Any, rule: Callable[[Array], pd.DataFrame]) -> pd.DataFrame:
        """The rule's result for each new row, and NaN for those that lack a variable."""
        rows = self.design.recipe.apply(new)
        is_empty = not len(rows.index if rows.rows is None else rows.rows)
        found = rule(self.x[:1])[:0] if is_empty else rule(rows.parts["treatments"].array)
        frame = rows.label({name: column.to_numpy() for name, column in found.items()})
        return frame.set_axis(found.columns, axis=1)

    def summary(
        self, title: str, table: pd.DataFrame, corner: str, facts: Mapping[str, object]
    ) -> summaries.Summary:
        notes = list(self.design.row_notes)
        if len(table) > PRINTED_ROWS:
            notes.append(f"These are the first {PRINTED_ROWS} of {len(table):,}. See to_frame().")
        if self.design.weights_name:
            facts = {**facts, "Weights": self.design.weights_name}
        return summaries.compose(
            f"{title}: {self.formula}",
            Grid.of(table[:PRINTED_ROWS], None, corner),
            summaries.facts({**facts, "Observations": self.design.nobs}),
            notes,
        )
