"""The columns that a change of one variable moves, and their sums within the cells of `by=`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...formula.values import Value
from ...model_frame.coding import Column
from ...model_frame.scenarios import Scenarios
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, group_sums
from .changes import Setting


@dataclass(frozen=True, eq=False)
class Cells:
    """The groups of rows that each have an average of their own."""

    titles: Sequence[str]
    codes: Array  # of each row; any will do for a row that is in no cell
    shares: Array  # each row's weight in its cell's average, or zero

    @property
    def count(self) -> int:
        return len(self.titles)

    def take(self, rows: Array | slice) -> "Cells":
        return replace(self, codes=self.codes[rows], shares=self.shares[rows])

    def sums(self, values: Array) -> Array:
        if self.count == 1:
            return values.sum(keepdims=True)
        return group_sums(values, self.codes, self.count)

    def totals(self, matrix: Matrix, weights: Array) -> Array:
        """Each column's weighted sum, with a row for each cell."""
        if self.count == 1 or not matrix.n_columns:
            return np.tile(matrix.crossprod(weights), (self.count, 1))
        return matrix.group_sums(weights, self.codes, self.count)


@dataclass(frozen=True, eq=False)
class _Values:
    matrix: Matrix
    cells: Cells

    @cached_property
    def means(self) -> Array:
        return self.cells.totals(self.matrix, self.cells.shares)


@dataclass(frozen=True, eq=False)
class Scenario:
    """The columns that a scenario changes and does not make zero, and where they are among all."""

    positions: Array
    values: _Values
    n_columns: int

    def times(self, coef: Array) -> Array:
        return self.values.matrix.matvec(coef[self.positions])

    def totals(self, weights: Array) -> Array:
        return self._among_all(self.values.cells.totals(self.values.matrix, weights))

    def means(self) -> Array:
        return self._among_all(self.values.means)

    def _among_all(self, found: Array) -> Array:
        every = np.zeros((len(found), self.n_columns))
        every[:, self.positions] = found
        return every


class Variable:
    """The scenarios for one variable, while some others are held `at` given values."""

    def __init__(self, scenarios: Scenarios, name: str, at: Mapping[str, Value], cells: Cells):
        self.scenarios, self.name, self.at, self.cells = scenarios, name, at, cells
        self.own, self.positions = (scenarios.positions_of([name, *more]) for more in ((), at))
        self._keys = set(scenarios.keys_of(name))
        self._by_dummy: dict[tuple[str, int], list[int]] = {}
        for j in self.positions.tolist():
            for atom in scenarios.columns[j]:
                if atom.kind == "level" and atom.key in self._keys:
                    self._by_dummy.setdefault((atom.key, atom.position), []).append(j)
        self._without_dummy: dict[str, list[int]] = {}
        self._shared: dict[tuple[Column, ...], _Values] = {}

    @cached_property
    def observed(self) -> Scenario:
        return self._scenario(self.positions, self._values(self.positions, {}))

    def given(self, setting: Setting) -> Scenario:
        if setting.level is None:
            return self._scenario(self.positions, self._at(self.positions, setting))
        key = setting.level[0]
        positions = np.array(self._others(key) + self._by_dummy.get(setting.level, []), dtype=int)
        # The level's dummy is one in every row, so its columns are what multiplies that dummy.
        partners = tuple(
            tuple(atom for atom in self.scenarios.columns[j] if atom[:2] != (key, "level"))
            for j in positions
        )
        if any(atom.key in self._keys for column in partners for atom in column):
            return self._scenario(positions, self._at(positions, setting))
        if partners not in self._shared:
            self._shared[partners] = self._at(positions, setting)
        return self._scenario(positions, self._shared[partners])

    def _others(self, key: str) -> list[int]:
        """The columns that hold none of this category's dummies."""
        if key not in self._without_dummy:
            held = {j for (k, _), own in self._by_dummy.items() if k == key for j in own}
            self._without_dummy[key] = [j for j in self.positions.tolist() if j not in held]
        return self._without_dummy[key]

    def _at(self, positions: Array, setting: Setting) -> _Values:
        if not len(positions):
            return _Values(Matrix(np.empty((self.scenarios.design.nobs, 0))), self.cells)
        return self._values(positions, {**self.at, self.name: setting.values()})

    def _values(self, positions: Array, changes: Mapping[str, Value]) -> _Values:
        return _Values(self.scenarios.matrix(positions, changes), self.cells)

    def _scenario(self, positions: Array, values: _Values) -> Scenario:
        return Scenario(positions, values, len(self.scenarios.columns))
