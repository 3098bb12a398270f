"""The columns that play one role: the treatments, the controls or the instruments."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..formula.values import Basis, Factor
from ..numerics.combined import lean_or_array
from ..numerics.matrix import Matrix, check_memory
from ..numerics.rows import Array, side_by_side, typical_row
from ..numerics.sparse_matrix import SparseMatrix
from .coding import Column, Layout, Products, column_name
from .dummy_sets import saves_products, sparse_matrix
from .sample import Variables
from .sharing import once

_CACHES = ("array", "sparse", "sparse_rows")


class Dummy(NamedTuple):
    """One level of the category `key`."""

    key: str
    codes: Array
    level: int


@dataclass(frozen=True, eq=False)
class Part:
    columns: Sequence[Column]
    variables: Variables
    layouts: Mapping[str, Layout]
    absorbed: Array | Matrix | None = None  # the columns, less any fixed effects
    unpenalised: frozenset[Column] = frozenset()

    def __len__(self) -> int:
        return len(self.columns)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the columns that the variables can give again."""
        return {key: value for key, value in vars(self).items() if key not in _CACHES}

    @cached_property
    def names(self) -> list[str]:
        return [column_name(column) for column in self.columns]

    @cached_property
    def always(self) -> Array:
        """The positions of the columns that always() keeps out of any penalty."""
        return np.flatnonzero([column in self.unpenalised for column in self.columns])

    def matrix(self, intercept: bool = True, shift: Array | None = None) -> Matrix:
        return once((Matrix, self, intercept, shift), lambda: self._matrix(intercept, shift))

    def _matrix(self, intercept: bool, shift: Array | None) -> Matrix:
        lean = self.absorbed if isinstance(self.absorbed, Matrix) else shift is None and self.sparse
        if lean:
            return lean.after_intercept() if intercept else lean
        if self.absorbed is not None:
            return Matrix.with_intercept(self.array) if intercept else Matrix.of(self.array)
        return self.dense_matrix(intercept, shift)

    def dense_matrix(self, intercept: bool, shift: Array | None = None) -> Matrix:
        """Straight from the variables."""
        check_memory(min(self.variables.n_stored, len(self)), len(self), "This model")
        columns = [(), *self.columns] if intercept else list(self.columns)
        rows = Products(columns, self.variables, self.layouts)
        if not intercept:
            return Matrix(rows, self.variables.index)
        shift = np.r_[0.0, typical_row(rows)[1:]] if shift is None else shift
        return Matrix(
            replace(rows, shift=shift), self.variables.index, shift, self.variables.counts
        )

    @cached_property
    def array(self) -> Array:
        """Rows by columns, without an intercept."""
        if self.absorbed is None or isinstance(self.absorbed, Matrix):
            return self.matrix(intercept=False).to_array()
        return self.absorbed

    @cached_property
    def sparse(self) -> SparseMatrix | None:
        """The columns without an intercept, if most of their entries are known to be zero."""
        if self.absorbed is None:
            return self.sparse_rows if saves_products(self.columns, self.variables) else None
        return self.absorbed if isinstance(self.absorbed, SparseMatrix) else None

    @cached_property
    def sparse_rows(self) -> SparseMatrix | None:
        """The same, for work that would fill in every row, such as taking out fixed effects."""
        if self.absorbed is None:
            return sparse_matrix(self.columns, self.variables, self.layouts)
        return self.sparse

    def blocks(self) -> list[Array]:
        """Arrays that make `array` when put side by side. Plain variables are not copied."""
        atoms = [atom for column in self.columns for atom in column if atom.kind == "number"]
        if self.variables.index is None and self.columns == [(atom,) for atom in atoms]:
            return [self.variables.values[atom.key] for atom in atoms]
        return [self.array]

    def take(self, rows: Array) -> "Part":
        """These rows, of a part that has had no fixed effects removed."""
        return replace(self, variables=self.variables.take(rows))

    def select(self, positions: Sequence[int] | Array) -> "Part":
        absorbed: Array | Matrix | None = None
        if isinstance(self.absorbed, Matrix):
            absorbed = lean_or_array(self.absorbed.select(np.asarray(positions, dtype=np.intp)))
        elif self.absorbed is not None:
            absorbed = self.absorbed[:, positions]
        return replace(self, columns=[self.columns[j] for j in positions], absorbed=absorbed)

    def categories(self) -> dict[frozenset[str], list[int]]:
        """The positions of the columns that are made of categories alone, by those categories."""
        found: dict[frozenset[str], list[int]] = {}
        for j, column in enumerate(self.columns):
            if all(atom.kind in ("level", "contrast") for atom in column):
                found.setdefault(frozenset(atom.key for atom in column), []).append(j)
        return found

    def cell_dummies(self) -> Iterator["Part"]:
        """For each category or crossing that has several columns: those, and its margins'."""
        found = self.categories()
        for crossing, own in found.items():
            if len(own) > 1:
                yield self.select([j for keys in found if keys <= crossing for j in found[keys]])

    def underlying(self) -> tuple[list[str], Array, Array | None]:
        """Each variable once, without powers or interactions: names, stored rows and index."""
        features, n_stored = self.underlying_variables(), self.variables.n_stored
        check_memory(n_stored, len(features), "This learner")
        columns = (f.codes == f.level if isinstance(f, Dummy) else f for f in features.values())
        return list(features), side_by_side(np.empty((n_stored, 0)), *columns), self.variables.index

    def underlying_variables(self) -> dict[str, Array | Dummy]:
        """The same by name, with no dummy written out."""
        features: dict[str, Array | Dummy] = {}
        for key in dict.fromkeys(atom.key for column in self.columns for atom in column):
            value, layout = self.variables.values[key], self.layouts[key]
            node = layout.node
            names = {part.value for part in node.walk() if part.kind == "name"}
            if isinstance(value, Factor):
                atoms = layout.full if len(value.levels) > 2 else layout.reduced
                features |= {atom.name: Dummy(key, value.codes, atom.position) for atom in atoms}
            elif isinstance(value, Basis) and value.inputs:
                labels = (arg.label for arg in node.args)
                features |= dict(zip(labels, value.inputs, strict=False))
            elif isinstance(value, Basis):
                features |= {atom.name: value.columns[:, atom.position] for atom in layout.full}
            elif node.kind == "name" or len(names) > 1 or not names <= self.variables.values.keys():
                features[node.label] = value
        return features
