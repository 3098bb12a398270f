"""A formula and data, turned into the arrays that every method starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError, FormulaError, listing, plural
from ..numerics.absorb import singletons
from ..numerics.rows import Array, Groups
from .coding import Layout, code_terms
from .evaluate import columns_in
from .part import Part
from .recipe import Recipe
from .sample import Sample, describe_losses
from .syntax import Node, name_node, parse_expression, quoted
from .table import Table
from .terms import ROLES, Model, Term, as_category, read_model
from .values import Factor, Misuse, Value, numbers, refuse_numeric_text, spell, take

INTERCEPT = "(Intercept)"


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """The model's matrices, on the rows where nothing is missing.

    `outcome`, `treatments`, `controls` and `instruments` are labelled frames. The methods use
    `y`, `d`, `x` and `z`, which hold the same numbers compactly.
    """

    recipe: Recipe
    table: Table
    rows: Array | None  # positions in the data; None if every row is used
    nobs: int
    y: Array
    d: Part
    x: Part
    z: Part
    weights: Array | None = None
    clusters: dict[str, Groups] = field(default_factory=dict)
    effects: dict[str, Groups] = field(default_factory=dict)
    extra: dict[str, Value] = field(default_factory=dict)
    weights_name: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def model(self) -> Model:
        return self.recipe.model

    @property
    def outcome_name(self) -> str:
        return self.model.outcome.label if self.model.outcome else ""

    @property
    def intercept(self) -> bool:
        return self.model.intercept and not self.effects

    @property
    def index(self) -> pd.Index:
        return self.table.index if self.rows is None else self.table.index[self.rows]

    @property
    def outcome(self) -> pd.DataFrame:
        return pd.DataFrame({self.outcome_name: self.y} if self.outcome_name else {}, self.index)

    @property
    def treatments(self) -> pd.DataFrame:
        return pd.DataFrame(self.d.array, self.index, self.d.names)

    @property
    def controls(self) -> pd.DataFrame:
        frame = pd.DataFrame(self.x.array, self.index, self.x.names)
        if self.intercept:
            frame.insert(0, INTERCEPT, 1.0, allow_duplicates=True)
        return frame

    @property
    def instruments(self) -> pd.DataFrame:
        return pd.DataFrame(self.z.array, self.index, self.z.names)

    def columns_of(self, role: str, terms: Sequence[Term] | None = None) -> list[str]:
        """The columns of the data that a role, or some of its terms, draws on."""
        nodes = self.model.used_by(terms or self.model.terms[role]).values()
        return list(dict.fromkeys(name for node in nodes for name in columns_in(node, self.table)))

    def __repr__(self) -> str:
        roles = {
            "Outcome": [self.outcome_name] * bool(self.outcome_name),
            "Treatments": self.d.names,
            "Controls": [INTERCEPT] * self.intercept + self.x.names,
            "Instruments": self.z.names,
            "Fixed effects": list(self.effects),
        }
        lines = [
            f"{role} ({len(names)}): {listing(names)}" for role, names in roles.items() if names
        ]
        return "\n".join([f"Design with {plural(self.nobs, 'row')}", *lines, *self.notes])


def build_design(
    formula: str | Model,
    data: Any,
    *,
    weights: str | None = None,
    cluster: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    quantities: Mapping[str, str] | None = None,
    outcome: bool | None = True,
    absorb: bool = True,
    drop_singletons: bool = True,
    within: Array | None = None,
) -> Design:
    """Evaluate a formula, and the columns that options name, on one sample.

    `labels` and `quantities` map an option to its column, which arrives in `Design.extra` as a
    `Factor` or as numbers. `outcome` says whether the formula must have one (None: either).
    `within` limits the sample to these positions.
    """
    table = data if isinstance(data, Table) else Table(data)
    categories = {f"cluster {at}": name for at, name in enumerate(_cluster_names(cluster))}
    categories |= labels or {}
    amounts = {**({} if weights is None else {"weights": weights}), **(quantities or {})}
    options = {**categories, **amounts}
    for option, name in options.items():
        table.check_option(option.split()[0], name)
    model = (
        formula
        if isinstance(formula, Model)
        else read_model(formula, table, options.values(), absorb)
    )
    _check_roles(model, table, outcome)

    nodes = {option: _option_node(name) for option, name in options.items()}
    nodes |= {option: as_category(nodes[option]) for option in categories}
    sample = Sample(table, {})
    sample.add("outcome", {"y": model.outcome} if model.outcome else {})
    for role in ROLES:
        variables = model.used_by(model.terms[role])
        lone = role == "treatments" and [node.kind for node in variables.values()] == ["name"]
        sample.add(role, variables, group=(bool(variables) and not lone) or role == "controls")
    sample.add("other", model.used_by(model.effects.values()) | {n.text: n for n in nodes.values()})
    sample.drop_incomplete()
    if within is not None:
        sample.drop(
            ~np.isin(np.arange(table.n_rows) if sample.rows is None else sample.rows, within)
        )
    if weights is not None:
        values = _numeric(nodes["weights"], sample.roles["other"].values[nodes["weights"].text])
        sample.drop(_weightless(weights, values), f"{weights} is zero")
    groups = _Grouper(sample)
    if model.effects and drop_singletons and sample.n_rows:
        alone = singletons([groups[keys] for keys in model.effects.values()])
        sample.drop(alone, "a fixed effect has a single row")
        groups = _Grouper(sample) if alone.any() else groups

    lost = table.n_rows - sample.n_rows
    notes = [describe_losses(sample.dropped, lost)] if sample.dropped else []
    if sample.n_rows < 2:
        raise DataError(f"The model has {plural(sample.n_rows, 'usable row')}. {' '.join(notes)}")
    other = sample.roles["other"].values
    effects = {name: groups[keys] for name, keys in model.effects.items()}
    recipe = _recipe(model, sample, effects)
    extra = {option: other[nodes[option].text] for option in labels or {}}
    extra |= {option: _numeric(nodes[option], other[nodes[option].text]) for option in amounts}
    clusters = {
        name: _checked_clusters(name, groups[(nodes[option].text,)])
        for option, name in categories.items()
        if option.startswith("cluster ")
    }
    y = np.empty(0)
    if model.outcome:
        y = _numeric(model.outcome, sample.roles["outcome"].values["y"])
    d, x, z = (recipe.part(role, sample.roles[role]) for role in ROLES)
    return Design(
        *(recipe, table, sample.rows, sample.n_rows, y, d, x, z),
        weights=extra.pop("weights", None),
        clusters=clusters,
        effects=effects,
        extra=extra,
        weights_name=weights,
        notes=(*notes, *_base_levels(d)),
    )


def _cluster_names(cluster: str | Sequence[str] | None) -> list[Any]:
    if cluster is None:
        return []
    names = list(cluster) if isinstance(cluster, list | tuple) else [cluster]
    if len(names) > 2:
        raise FormulaError("cluster takes the name of one column, or a list of two names.")
    return names


def _option_node(name: str) -> Node:
    return name_node(name, parse_expression(quoted(name.replace("`", "'") or " ")))


def _check_roles(model: Model, table: Table, outcome: bool | None) -> None:
    if model.outcome is None:
        if outcome:
            raise model.parts[0].error("The formula needs an outcome before '~'.")
        return
    if outcome is False:
        raise model.outcome.error("This formula takes no outcome; start it with '~'.")
    if len(model.parts) == 3 and not model.terms["instruments"]:
        raise model.parts[2].error("The third part lists instruments. Name one, or leave it out.")
    sources = set(columns_in(model.outcome, table))
    for role in ROLES:
        nodes = model.used_by([*model.terms[role], *model.effects.values()]).values()
        uses = {name: node for node in nodes for name in columns_in(node, table) if name in sources}
        if sources and uses.keys() == sources:
            raise next(iter(uses.values())).error(
                f"The outcome {model.outcome.label} also appears among the {role}. Remove it there."
            )


def _numeric(node: Node, value: Value) -> Array:
    if isinstance(value, Factor):
        refuse_numeric_text(value)
        example = spell(value.levels[-1]) if value.levels else "yes"
        raise DataError(
            f"{node.label} must hold numbers, but holds categories ({listing(value.levels, 4)}). "
            f'For a 0/1 variable, write I({node.text} == "{example}").'
        )
    try:
        return numbers(value)
    except Misuse as fault:
        raise node.error(str(fault)) from None


def _weightless(name: str, weights: Array) -> Array:
    if count := int((weights < 0).sum()):
        raise DataError(f"Weights cannot be negative, but {name!r} is in {plural(count, 'row')}.")
    return weights == 0


def _checked_clusters(name: str, groups: Groups) -> Groups:
    if groups.count < 2:
        raise DataError(f"cluster={name!r} has a single value. Clustering needs many groups.")
    return groups


class _Grouper(dict[tuple[str, ...], Groups]):
    """The groups formed by some categorical variables, computed once for each combination."""

    def __init__(self, sample: Sample):
        self.factors = sample.roles["other"].values

    def __missing__(self, keys: tuple[str, ...]) -> Groups:
        self[keys] = reduce(Groups.crossed, (Groups.of(self.factors[key].codes) for key in keys))
        return self[keys]


def _recipe(model: Model, sample: Sample, effects: dict[str, Groups]) -> Recipe:
    values = {key: value for role in ROLES for key, value in sample.roles[role].values.items()}
    layouts = {key: Layout.of(model.variables[key], value) for key, value in values.items()}
    levels = {}
    for name, groups in effects.items():
        examples = groups.examples()
        levels[name] = [
            take(sample.roles["other"].values[k], examples) for k in model.effects[name]
        ]
    return Recipe(model, sample.state, layouts, code_terms(model, layouts), levels)


def _base_levels(treatments: Part) -> list[str]:
    atoms = [atom for column in treatments.columns for atom in column if atom.kind == "level"]
    with_base = {atom.key for atom in atoms if atom.position == 0}
    layouts = [treatments.layouts[key] for key in dict.fromkeys(atom.key for atom in atoms)]
    bases = [
        f"{layout.node.label} = {spell(layout.levels[0])}"
        for layout in layouts
        if layout.levels and layout.node.text not in with_base
    ]
    return [f"Base level: {listing(bases, most=12)}."] if bases else []
