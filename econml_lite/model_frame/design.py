"""A formula and data, turned into the arrays that every method starts from."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError, listing, plural
from ..formula.evaluate import columns_in, same_row_sources
from ..formula.table import Table
from ..formula.terms import ROLES, Model, Term
from ..formula.values import Value, spell
from ..numerics.rows import Array, Groups
from ..numerics.sparse_matrix import SparseMatrix
from ..numerics.threads import WIDE, our_threads
from .part import Part
from .recipe import Recipe
from .request import Request
from .sample import Sample
from .sharing import once

INTERCEPT = "(Intercept)"


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """The model's matrices, on the rows where nothing is missing.

    Attributes
    ----------
    outcome, treatments, controls, instruments
        Labelled frames, with the data's index.
    y, d, x, z
        The same numbers, held compactly. The methods use these.
    nobs, index
        The number of rows used, and their labels in the data.
    notes
        The rows that were dropped, how the controls were read, and the base levels.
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
    offset: Array | None = None
    clusters: dict[str, Groups] = field(default_factory=dict)
    effects: dict[str, Groups] = field(default_factory=dict)
    extra: dict[str, Value] = field(default_factory=dict)
    weights_name: str | None = None
    row_notes: Sequence[str] = ()  # on the rows that were dropped, and how controls were read

    @property
    def model(self) -> Model:
        return self.recipe.model

    @property
    def outcome_name(self) -> str:
        return self.model.outcome.label if self.model.outcome else ""

    @property
    def learned_terms(self) -> dict[str, Any]:
        """The loadings, centres and top words of any pca(), kmeans() and topics()."""
        return self.recipe.learned_terms

    @property
    def notes(self) -> tuple[str, ...]:
        if self.base_levels:
            return *self.row_notes, f"Base level: {self.base_levels}."
        return tuple(self.row_notes)

    @property
    def base_levels(self) -> str:
        """Of the categorical treatments."""
        return _base_levels(self.d)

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
        return self._frame(self.d)

    @property
    def controls(self) -> pd.DataFrame:
        frame = self._frame(self.x)
        if self.intercept:
            frame.insert(0, INTERCEPT, 1.0, allow_duplicates=True)
        return frame

    @property
    def instruments(self) -> pd.DataFrame:
        return self._frame(self.z)

    def _frame(self, part: Part) -> pd.DataFrame:
        """Newly built, so that changing it leaves the design alone."""
        matrix = part.matrix(intercept=False)
        return pd.DataFrame(matrix.to_array(), self.index, part.names, copy=matrix.index is None)

    def columns_of(self, role: str, terms: Sequence[Term] | None = None) -> list[str]:
        """The columns of the data that a role, or some of its terms, draws on."""
        if not terms:
            absorbed = self.model.absorbed if role == "controls" else []
            terms = [*self.model.terms[role], *absorbed]
        nodes = self.model.used_by(terms).values()
        names = (name for node in nodes for name in same_row_sources(node, self.table))
        return list(dict.fromkeys(names))

    @property
    def sparse_controls(self) -> SparseMatrix | None:
        """Taking out fixed effects would fill in every row of dense ones."""
        return self.x.sparse_rows if self.effects else self.x.sparse

    def linked_treatments(self) -> list[list[int]]:
        """The treatments' positions, in runs such that no two runs share a variable."""
        nodes = self.model.variables
        runs: list[list[int]] = []
        sources = [
            {n for a in c for n in columns_in(nodes[a.key], self.table)} for c in self.d.columns
        ]
        for j, names in enumerate(sources):
            linked = (at for at, run in enumerate(runs) if any(sources[i] & names for i in run))
            first = next(linked, len(runs))
            runs[first:] = [[i for run in runs[first:] for i in run] + [j]]
        return runs

    def threads(self) -> AbstractContextManager[None]:
        """The best use of the cores: our own threads share the rows, unless the model is wide."""
        is_wide = len(self.d) + len(self.x) + len(self.z) >= WIDE - 1
        in_memory = isinstance(self.y, np.ndarray)
        return our_threads(self.nobs if in_memory and not is_wide else 0)

    def less_offset(self) -> "Design":
        """For a linear model, in which an offset is simply taken off the outcome."""
        return self if self.offset is None else replace(self, y=self.y - self.offset, offset=None)

    def __repr__(self) -> str:
        roles = {
            "Outcome": [self.outcome_name] if self.outcome_name else [],
            "Treatments": self.d.names,
            "Controls": [INTERCEPT, *self.x.names] if self.intercept else self.x.names,
            "Instruments": self.z.names,
            "Fixed effects": list(self.effects),
        }
        lines = [
            f"{role} ({len(names)}): {listing(names)}" for role, names in roles.items() if names
        ]
        return "\n".join([f"Design with {plural(self.nobs, 'row')}", *lines, *self.notes])


def assemble(request: Request, sample: Sample, recipe: Recipe) -> Design:
    model, other = request.model, sample.roles["other"].values
    extra = {option: other[node.text] for option, node in request.labels.items()}
    extra |= {option: sample.numbers("other", node) for option, node in request.quantities.items()}
    d, x, z = (recipe.part(role, sample.roles[role]) for role in ROLES)
    weights = request.quantities.get("weights")
    return Design(
        recipe=recipe,
        table=sample.table,
        rows=sample.rows,
        nobs=sample.n_rows,
        y=sample.numbers("outcome", model.outcome) if model.outcome else np.empty(0),
        d=d,
        x=x,
        z=z,
        weights=_own_copy(extra.pop("weights")) if weights else None,
        offset=sample.total("other", model.offsets),
        weights_name=weights.label if weights else None,
        clusters={name: sample.groups(keys) for name, keys in request.cluster_terms.items()},
        effects={name: sample.groups(keys) for name, keys in model.effects.items()},
        extra=extra,
    )


def _own_copy(values: Array) -> Array:
    """Results keep these, and must not change when the user's frame does."""
    return once((np.copy, values), values.copy)


def check_rows(usable: int, total: int, dropped: Mapping[str, int]) -> list[str]:
    """A note on the rows that were dropped, unless too few are left."""
    largest = sorted(dropped.items(), key=lambda item: (-item[1], item[0]))
    reasons = listing([f"{reason} in {count:,}" for reason, count in largest], most=8)
    notes = [f"{plural(total - usable, 'row')} dropped: {reasons}."] if dropped else []
    if usable < 2:
        raise DataError(f"The model has {plural(usable, 'usable row')}. {' '.join(notes)}")
    return notes


def check_clusters(design: Design) -> None:
    for name, groups in design.clusters.items():
        if groups.count < 2:
            raise DataError(f"cluster={name!r} has a single value. Clustering needs many groups.")


def _base_levels(treatments: Part) -> str:
    """The levels that have no column of their own."""
    shown: dict[str, set[int]] = {}
    for atom in chain.from_iterable(treatments.columns):
        if atom.kind == "level":
            shown.setdefault(atom.key, set()).add(atom.position)
    bases = []
    for key, positions in shown.items():
        layout = treatments.layouts[key]
        omitted = [spell(v) for j, v in enumerate(layout.levels or ()) if j not in positions]
        if omitted:
            bases.append(f"{layout.node.label} = {' or '.join(omitted)}")
    return listing(list(dict.fromkeys(bases)), most=12)
