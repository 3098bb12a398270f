"""What a call asks of the data: the formula, and the columns that its options name."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from ..errors import DataError, FormulaError, plural
from ..formula.evaluate import columns_in, same_row_sources
from ..formula.ladders import Rung
from ..formula.lags import looks_across_rows
from ..formula.syntax import NAME, Node, as_category, name_node, parse_expression, quoted
from ..formula.table import Table
from ..formula.terms import ROLES, Model, Term, crossed, read_model
from ..formula.values import Factor, State
from ..numerics.absorb import singletons
from ..numerics.rows import Array
from .sample import Sample
from .sharing import once

SINGLETON = "a fixed effect has a single row"


@dataclass(frozen=True, eq=False)
class Request:
    model: Model
    clusters: dict[str, list[Node]]  # for each way, the variables that it crosses
    labels: dict[str, Node]  # by option
    quantities: dict[str, Node]  # by option, the weights included
    drop_singletons: bool
    adjust_groups: bool
    ladder: Sequence[Model] = ()  # models that must all use the same rows as this one

    @classmethod
    def of(
        cls,
        formula: str | Model,
        table: Table,
        *,
        weights: str | None = None,
        cluster: str | Sequence[str] | None = None,
        labels: Mapping[str, str] | None = None,
        quantities: Mapping[str, str] | None = None,
        outcome: bool | None = True,
        absorb: bool = True,
        drop_singletons: bool = True,
        adjust_groups: bool = False,
        offset: bool = False,
    ) -> "Request":
        ways = {name: _cluster_nodes(name, table) for name in _cluster_names(cluster)}
        categories = {k: _column_node(k, name, table) for k, name in (labels or {}).items()}
        amounts = {k: _column_node(k, name, table) for k, name in (quantities or {}).items()}
        if weights is not None:
            amounts["weights"] = expression_node("weights", weights, table)
        named = [*chain.from_iterable(ways.values()), *categories.values(), *amounts.values()]
        rung = formula if isinstance(formula, Rung) else Rung()
        named += rung.reserved
        reserved = [name for node in named for name in columns_in(node, table)]
        model = (
            formula if isinstance(formula, Model) else read_model(formula, table, reserved, absorb)
        )
        _check_roles(model, table, outcome)
        if model.offsets and not offset:
            raise model.offsets[0].error(
                "This method takes no offset(). If the model is linear in the outcome, subtract it "
                "there: I(y - x) ~ ..."
            )
        return cls(
            model,
            {name: [as_category(node) for node in nodes] for name, nodes in ways.items()},
            {option: as_category(node) for option, node in categories.items()},
            amounts,
            drop_singletons,
            adjust_groups,
            once(
                (rung.ladder, reserved, absorb, table.identity),
                lambda: [read_model(text, table, reserved, absorb) for text in rung.ladder],
            ),
        )

    @property
    def cluster_terms(self) -> dict[str, Term]:
        return {name: tuple(node.text for node in nodes) for name, nodes in self.clusters.items()}

    @property
    def effect_terms(self) -> list[Term]:
        """The fixed effects whose singletons are dropped."""
        models = [*self.ladder, self.model]
        return list(dict.fromkeys(keys for model in models for keys in model.effects.values()))

    @cached_property
    def variables(self) -> dict[str, dict[str, Node]]:
        """Everything to evaluate, by role."""
        model = self.model
        clusters = chain.from_iterable(self.clusters.values())
        options = [*clusters, *self.labels.values(), *self.quantities.values(), *model.offsets]
        effects: dict[str, Node] = {}
        steps: dict[str, Node] = {}
        for each in [*self.ladder, model]:
            effects |= each.used_by(each.effects.values())
        for each in self.ladder:
            steps |= each.used_by(chain.from_iterable(each.terms.values()))
            steps |= {node.text: node for node in each.offsets}
        return {
            "outcome": {model.outcome.text: model.outcome} if model.outcome else {},
            **{role: model.used_by(model.terms[role]) for role in ROLES},
            "other": effects | {node.text: node for node in options},
            "ladder": steps,
        }

    def columns(self, table: Table) -> list[str]:
        nodes = (node for role in self.variables.values() for node in role.values())
        return list(dict.fromkeys(name for node in nodes for name in columns_in(node, table)))

    def can_stream(self) -> bool:
        """Unsupervised terms and lags need all the rows at once."""
        nodes = [node for role in self.variables.values() for node in role.values()]
        learns = any(n.calls("pca", "kmeans", "topics") for node in nodes for n in node.walk())
        return not learns and not any(map(looks_across_rows, nodes))

    def sample(self, table: Table, state: State, within: Array | None = None) -> Sample:
        """Evaluate the variables, and drop the rows that any role cannot use."""
        sample = Sample(table, state)
        for role, nodes in self.variables.items():
            if role == "ladder":
                sample.require(nodes)
                continue
            # Looking for repeated rows pays where columns multiply.
            expands = role in ROLES and (
                len(nodes) > 1 or any(not _is_plain_number(node, table) for node in nodes.values())
            )
            sample.add(role, nodes, group=role == "controls" or expands)
        sample.drop_incomplete()
        if within is not None:
            sample.drop(~np.isin(sample.positions(), within))
        if node := self.quantities.get("weights"):
            values = sample.numbers("other", node)
            if count := int((values < 0).sum()):
                raise DataError(
                    f"Weights cannot be negative, but {node.label!r} is in {plural(count, 'row')}."
                )
            sample.drop(values == 0, f"{node.label} is zero")
        if self.effect_terms and self.drop_singletons and sample.n_rows:
            effects = sample.groups_of_each(self.effect_terms)
            sample.drop(once((singletons, effects), lambda: singletons(effects)), SINGLETON)
        return sample


def _is_plain_number(node: Node, table: Table) -> bool:
    if node.kind != "name" or node.value not in table:
        return False
    return not isinstance(table.column(node.value), Factor)


def _cluster_names(cluster: str | Sequence[str] | None) -> list[Any]:
    if cluster is None:
        return []
    names = list(cluster) if isinstance(cluster, list | tuple) else [cluster]
    if len(names) > 2:
        raise FormulaError("cluster takes the name of one column, or a list of two names.")
    return names


def _column_node(option: str, name: str, table: Table) -> Node:
    table.check_option(option.split()[0], name)
    return name_node(name, parse_expression(quoted(name.replace("`", "'") or " ")))


def expression_node(option: str, text: str, table: Table) -> Node:
    """The column of exactly this name, or else an expression such as "1/p"."""
    if isinstance(text, str) and text not in table and not NAME.fullmatch(text):
        with suppress(FormulaError):  # what is no expression is taken for a misspelt name
            node = parse_expression(text)
            if columns_in(node, table):
                return node
    return _column_node(option, text, table)


def _cluster_nodes(text: str, table: Table) -> list[Node]:
    """The variables whose combinations are the clusters."""
    nodes = crossed(expression_node("cluster", text, table).unbracketed())
    for node in nodes:
        if node.kind == "sum" or (node.kind == "operator" and node.value in ("*", "/")):
            raise node.error(
                "To cluster in two ways, write cluster=['a', 'b']. For a cluster in each "
                "combination, write 'a:b'. Wrap arithmetic in I()."
            )
    return nodes


def _check_roles(model: Model, table: Table, outcome: bool | None) -> None:
    if model.outcome is None:
        if outcome:
            raise model.parts[0].error("The formula needs an outcome before '~'.")
        return
    if outcome is False:
        raise model.outcome.error("This formula takes no outcome; start it with '~'.")
    if len(model.parts) == 3 and not model.terms["instruments"]:
        raise model.parts[2].error("The third part lists instruments. Name one, or leave it out.")
    sources = set(same_row_sources(model.outcome, table))
    for role in ROLES:
        nodes = model.used_by([*model.terms[role], *model.effects.values()]).values()
        uses = {name: n for n in nodes for name in same_row_sources(n, table) if name in sources}
        if sources and uses.keys() == sources:
            raise next(iter(uses.values())).error(
                f"The outcome {model.outcome.label} also appears among the {role}. Remove it there."
            )
