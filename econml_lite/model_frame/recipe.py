"""What a fit remembers of its formula, so that new rows get exactly the same columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError
from ..formula.columns import template
from ..formula.evaluate import columns_in
from ..formula.table import Table
from ..formula.terms import ROLES, Model
from ..formula.unsupervised import learned_terms
from ..formula.values import Factor, State, as_factor, spell, take
from ..numerics.rows import Array, Groups
from .coding import Column, Layout, code_terms, known_levels
from .part import Part
from .sample import Sample, Variables
from .sharing import once


@dataclass(frozen=True, eq=False)
class NewRows:
    """New data, coded as in the fit. Incomplete rows are set aside."""

    parts: dict[str, Part]
    effects: list[Array]  # each row's level of each fixed effect
    rows: Array | None
    index: pd.Index
    offset: Array | None = None

    def label(self, values: Mapping[str, Array]) -> pd.DataFrame:
        """Results for the complete rows, on the data's own index and with NaN for the others."""
        if self.rows is None:
            return pd.DataFrame(dict(values), self.index.copy())
        frame = pd.DataFrame(dict(values), index=self.rows)
        return frame.reindex(range(len(self.index))).set_axis(self.index)


@dataclass(frozen=True, eq=False)
class Recipe:
    model: Model
    state: State
    layouts: dict[str, Layout]
    columns: dict[str, list[Column]]
    sources: dict[str, Factor | None]  # the type of each column used
    effect_levels: dict[str, list[Factor]]  # for each effect, its factors, with a row per level
    unpenalised: frozenset[Column]  # the columns of the terms inside always()

    @classmethod
    def of(cls, model: Model, sample: Sample) -> "Recipe":
        values = {key: value for role in ROLES for key, value in sample.roles[role].values.items()}
        layouts = {
            key: Layout.of(model.variables[key], value, model.references.get(key))
            for key, value in values.items()
        }
        sources = sources_of(model, sample.table)
        levels = {}
        for name, keys in model.effects.items():
            factors = [sample.roles["other"].values[key] for key in keys]
            levels[name] = _levels_of(sample.groups(keys), factors)
        coded = code_terms(model, layouts)
        columns = {role: list(chain.from_iterable(coded[role].values())) for role in ROLES}
        unpenalised = frozenset(
            column
            for term, own in coded[_penalised_role(model)].items()
            if frozenset(term) in model.always
            for column in own
        )
        return cls(model, State(sample.state), layouts, columns, sources, levels, unpenalised)

    @property
    def learned_terms(self) -> dict[str, Any]:
        return learned_terms(self.state)

    def part(self, role: str, variables: Variables) -> Part:
        inputs = Part, role, variables, self.columns[role], sorted(self.unpenalised)
        return once(inputs, lambda: self._part(role, variables))

    def _part(self, role: str, variables: Variables) -> Part:
        values = {key: self.layouts[key].conform(v) for key, v in variables.values.items()}
        conformed = replace(variables, values=values)
        unpenalised = self.unpenalised if role == _penalised_role(self.model) else frozenset()
        return Part(self.columns[role], conformed, self.layouts, unpenalised=unpenalised)

    def apply(self, data: Any, roles: Sequence[str] = ("treatments", "controls")) -> NewRows:
        model, sample = self.model, Sample(Table(data, self.sources), self.state)
        for role in roles:
            sample.add(role, model.used_by(model.terms[role]), group=True)
        sample.add("effects", model.used_by(model.effects.values()))
        sample.add("offsets", {node.text: node for node in model.offsets})
        sample.drop_incomplete()
        parts = {role: self.part(role, sample.roles[role]) for role in roles}
        effects = [self._effect(name, sample.roles["effects"]) for name in model.effects]
        offset = sample.total("offsets", model.offsets)
        return NewRows(parts, effects, sample.rows, sample.table.index, offset)

    def _effect(self, name: str, variables: Variables) -> Array:
        known = self.effect_levels[name]
        factors = [
            known_levels(
                self.model.variables[key].label, as_factor(variables.values[key]), f.levels
            )
            for key, f in zip(self.model.effects[name], known, strict=True)
        ]
        cells, new = (pd.MultiIndex.from_arrays([f.codes for f in fs]) for fs in (known, factors))
        positions = cells.get_indexer(new)
        if len(unseen := np.flatnonzero(positions < 0)):
            level = ":".join(spell(f.levels[f.codes[unseen[0]]]) for f in factors)
            raise DataError(
                f"fe({name}) has no estimate for the level {level!r}. Leave out its rows or, if "
                "the fit dropped it for having one row, refit with drop_singletons=False."
            )
        return positions


def sources_of(model: Model, table: Table) -> dict[str, Factor | None]:
    """The type of each column that the treatments, the controls and the instruments use."""
    nodes = model.used_by([*chain.from_iterable(model.terms.values()), *model.absorbed]).values()
    names = {name for node in nodes for name in columns_in(node, table)}
    return {name: template(table.column(name)) for name in names}


def _penalised_role(model: Model) -> str:
    return "controls" if len(model.parts) > 1 else "treatments"


def _levels_of(groups: Groups, factors: Sequence[Factor]) -> list[Factor]:
    """The factors that form some groups, with one row for each group."""
    examples = once((Groups.examples, groups), groups.examples)
    return [take(factor, examples) for factor in factors]
