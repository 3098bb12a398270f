"""Formulas of the form "variables ~ groups", for descriptive statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...errors import DataError
from ...formula.syntax import as_category, parse
from ...formula.table import Table
from ...formula.terms import Model, assign_roles
from ...formula.values import spell
from ...inference.variances.base import Variance
from ...inference.variances.choice import design_and_variance
from ...model_frame.design import Design
from ...model_frame.part import Part
from ...numerics.rows import Array, Groups

MAX_GROUPS = 200


@dataclass(frozen=True, eq=False)
class Grouped:
    design: Design
    variance: Variance
    codes: Array
    labels: list[str]

    @property
    def variables(self) -> Part:
        """With a dummy for every level of a category."""
        return self.design.d

    @property
    def weights(self) -> Array | None:
        return self.design.weights

    def column(self, at: int) -> Array:
        """They are made one at a time, since a category may have thousands."""
        return self.variables.select([at]).array[:, 0]

    def sums(self) -> Array:
        """Of each column, weighted, in each group. A category's levels are simply counted."""
        part, count = self.variables, len(self.labels)
        sums, others = np.empty((count, len(part))), np.ones(len(part), dtype=bool)
        for keys, own in part.categories().items():
            if len(keys) == 1 and all(part.columns[j][0].kind == "level" for j in own):
                factor = part.variables.per_row(*keys)
                cells = self.codes * len(factor.levels)
                cells += factor.codes
                table = np.bincount(cells, self.weights, count * len(factor.levels))
                levels = [part.columns[j][0].position for j in own]
                sums[:, own], others[own] = table.reshape(count, -1)[:, levels], False
        if others.any():
            rest = part.select(np.flatnonzero(others)).matrix(intercept=False)
            sums[:, others] = rest.group_sums(self.weights, self.codes, count)
        return sums


def read_groups(formula: str, table: Table, reserved: Sequence[Any] = ()) -> Model:
    """`reserved` columns have another role, so '.' leaves them out."""
    left, parts = parse(formula)
    if len(parts) > 1:
        raise parts[1].error("Write the variables, '~', and the groups: wage + exp ~ female.")
    model = Model(formula, None, parts if left is None else [left, *parts], every_level=True)
    assign_roles(model, table, [name for name in reserved if isinstance(name, str)])
    # The groups travel as one fixed effect: a category for each combination of their values.
    nodes = [as_category(node) for node in model.used_by(model.terms["controls"]).values()]
    nodes += model.used_by(model.effects.values()).values()
    model.variables |= {node.text: node for node in nodes}
    model.terms["controls"] = []
    model.effects = {"groups": tuple(node.text for node in nodes)} if nodes else {}
    return model


def by_group(model: Model, table: Table, **options: Any) -> Grouped:
    """`options` are those of `design_and_variance`."""
    design, variance = design_and_variance(
        model, table, robust=lambda _: "HC2", outcome=False, drop_singletons=False, **options
    )
    nodes = [model.variables[key] for key in model.effects.get("groups", ())]
    groups = design.effects.get("groups", Groups(np.zeros(design.nobs, dtype=np.intp), 1))
    if groups.count > MAX_GROUPS:
        raise DataError(f"There are {groups.count:,} groups. Bin a numeric one with cut(x, 4).")
    levels = design.recipe.effect_levels.get("groups", [])
    order = np.lexsort([factor.codes for factor in reversed(levels)]) if levels else np.array([0])
    labels = [
        ", ".join(
            f"{n.label} = {spell(f.levels[f.codes[at]])}"
            for n, f in zip(nodes, levels, strict=True)
        )
        for at in order
    ]
    codes = np.argsort(order)[groups.codes]
    return Grouped(design, variance, codes, labels)
