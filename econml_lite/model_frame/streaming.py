"""The design of data that is read in partitions.

The first passes learn what must be common to all partitions: knots and means, levels, and the
numbers of the groups. After that, any partition can be turned into its part of the design whenever
a sum needs it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd

from ..formula.table import Table
from ..formula.terms import Term
from ..formula.values import Factor
from ..numerics.matrix import Matrix, PartitionedMatrix
from ..numerics.partitioned import DATA, EmptyPartition, Partitioned, by_row, summed
from ..numerics.rows import Array, Groups
from ..reading.partitions import DaskFrame, Parquet
from .census import Census, Sampler, add_sizes, codes_among, group_sizes, searchable, take_census
from .coding import check_levels
from .design import Design, assemble, check_rows
from .group_controls import absorb_group_controls
from .part import Part
from .recipe import Recipe, sources_of
from .request import Request
from .sample import Sample
from .tallies import Reader, learn_state, stacked


def stream_design(request: Request, source: Parquet | DaskFrame, head: Table) -> Design:
    reader = Reader(source, [head.labels[name] for name in request.columns(head)])
    sampler, census = take_census(Sampler(request, learn_state(request, reader, head)), reader)
    notes = check_rows(census.usable, census.total, census.dropped)
    reader.n_rows = census.usable
    rows = _PartitionedSample(sampler, reader, census)
    if request.adjust_groups:
        categories, clusters = rows.example.categorical_controls(), request.cluster_terms
        model, on_groups = absorb_group_controls(
            request.model, categories, rows.groups, clusters, census.usable
        )
        for key, node in model.used_by(model.terms["controls"]).items():
            if key in categories:
                check_levels(node, len(census.sizes[key,]))
        for name in model.implied_effects:  # they have been counted already, as controls
            keys = model.effects[name]
            census.sizes[keys] = census.sizes[tuple(model.variables[k].args[0].text for k in keys)]
        request, notes = replace(request, model=model), notes + on_groups
        rows = _PartitionedSample(replace(sampler, request=request), reader, census)
    return replace(_design(request, rows), row_notes=notes)


class _PartitionedSample:
    """`samples` is a `Sample` in each partition, and `example` is that of the witness rows."""

    def __init__(self, sampler: Sampler, reader: Reader, census: Census):
        self.example = sampler.sample(stacked(census.witnesses))
        sources = sources_of(sampler.request.model, self.example.table)
        self.samples: Any = Partitioned(reader, self.example, _local_sample, sampler, sources, DATA)
        self.sizes = census.sizes
        self._groups: dict[Term, Groups] = {}

    def groups(self, keys: Term) -> Groups:
        if keys not in self.sizes:
            self.sizes[keys] = summed(group_sizes, add_sizes)(self.samples, keys)
        if keys not in self._groups:
            sizes = self.sizes[keys] = self.sizes[keys].sort_index()
            codes = by_row(codes_among)(self.samples, keys, searchable(sizes.index))
            self._groups[keys] = Groups(codes, len(sizes))
            vars(self._groups[keys])["sizes"] = sizes.to_numpy()  # fills the cache, saving a pass
        return self._groups[keys]

    def category(self, key: str) -> Factor:
        return Factor(self.groups((key,)).codes, self.sizes[key,].index)

    def levels(self, keys: Term) -> list[Factor]:
        """The factors that form some groups, with one row for each group."""
        cells = self.sizes[keys].index
        found = [pd.factorize(cells.get_level_values(j)) for j in range(len(keys))]
        return [Factor(codes, levels.tolist()) for codes, levels in found]


def _design(request: Request, rows: _PartitionedSample) -> Design:
    model = request.model
    effects = {name: rows.groups(keys) for name, keys in model.effects.items()}
    recipe = Recipe.of(model, rows.example)
    local: Any = by_row(assemble)(request, rows.samples, recipe)
    field = partial(by_row(getattr), local)
    extra = {key: by_row(_extra)(local, key) for key in request.quantities if key != "weights"}
    levels = {name: rows.levels(keys) for name, keys in model.effects.items()}
    return replace(
        local.example,
        recipe=replace(recipe, effect_levels=levels),
        rows=None,
        nobs=len(local),
        y=field("y"),
        weights=field("weights") if "weights" in request.quantities else None,
        offset=field("offset") if model.offsets else None,
        clusters={name: rows.groups(keys) for name, keys in request.cluster_terms.items()},
        effects=effects,
        extra=extra | {option: rows.category(node.text) for option, node in request.labels.items()},
        d=PartitionedPart.of(field("d")),
        x=PartitionedPart.of(field("x")),
        z=PartitionedPart.of(field("z")),
    )


def _local_sample(sampler: Sampler, sources: dict[str, Factor | None], data: Any) -> Sample:
    sample = sampler.sample(Table(data, sources)) if len(data) else None
    if sample is None or not sample.n_rows:
        raise EmptyPartition
    return sample


def _extra(design: Design, option: str) -> Any:
    return design.extra[option]


@dataclass(frozen=True, eq=False)
class PartitionedPart(Part):
    """Its names and layouts are those of the example rows; its numbers are in the partitions."""

    parts: Any = None

    @classmethod
    def of(cls, parts: Any, absorbed: Array | None = None) -> "PartitionedPart":
        part = parts.example
        return cls(part.columns, part.variables, part.layouts, absorbed, part.unpenalised, parts)

    def matrix(self, intercept: bool = True, shift: Array | None = None) -> Matrix:
        if self.absorbed is not None:
            return super().matrix(intercept)
        shift = self.dense_matrix(intercept).shift  # one for all partitions, so that sums add up
        return PartitionedMatrix(by_row(Part.dense_matrix)(self.parts, intercept, shift))

    @property
    def sparse_rows(self) -> None:
        return None

    @property
    def sparse(self) -> None:
        return None

    def blocks(self) -> list[Array]:
        return [self.array] if len(self) else []

    def select(self, positions: Sequence[int] | Array) -> "Part":
        absorbed = None if self.absorbed is None else self.array[:, positions]
        return PartitionedPart.of(by_row(Part.select)(self.parts, positions), absorbed)
