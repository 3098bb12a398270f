"""One sample for every role: evaluate the variables, then drop each incomplete row everywhere."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..errors import DataError, listing
from ..formula.evaluate import Evaluator, columns_in, infinite_error, not_a_column
from ..formula.syntax import Node
from ..formula.table import Table
from ..formula.values import (
    Factor,
    Logical,
    Misuse,
    State,
    Value,
    as_factor,
    is_column,
    is_missing,
    numbers,
    raw,
    refuse_numeric_text,
    spell,
    take,
)
from ..numerics.rows import Array, Groups
from ..numerics.threads import as_long_as, in_threads
from .sharing import once


@dataclass(frozen=True, eq=False)
class Variables:
    """Evaluated variables. With an `index`, row i has the values at position `index[i]`."""

    values: dict[str, Value]
    index: Array | None
    n_stored: int
    counts: Array | None = None  # of the rows at each position, if they are known

    def per_row(self, key: str) -> Value:
        return self.values[key] if self.index is None else take(self.values[key], self.index)

    def take(self, rows: Array) -> "Variables":
        return once((Variables, self, rows), partial(self._take, rows))

    def _take(self, rows: Array) -> "Variables":
        index = None
        if self.index is not None:
            cells = Groups.of(self.index[rows])
            index, rows = cells.codes, self.index[rows[cells.examples()]]

        def fewer(value: Value) -> Value:
            return once((take, value, rows), partial(take, value, rows))

        taken = in_threads(fewer, self.values.values(), len(rows))
        return Variables(dict(zip(self.values, taken, strict=True)), index, len(rows))


class Sample:
    """The variables of each role, and a record of the rows that were dropped and why."""

    def __init__(self, table: Table, state: State):
        self.table, self.state = table, state
        self.roles: dict[str, Variables] = {}
        self.rows: Array | None = None  # positions in the table; None while all are kept
        self.dropped: dict[str, int] = {}
        self._groups: dict[tuple[str, ...], Groups] = {}
        self._incomplete: dict[str, Array] = {}
        self._infinite: list[tuple[Node, Array]] = []

    @property
    def n_rows(self) -> int:
        return self.table.n_rows if self.rows is None else len(self.rows)

    def positions(self) -> Array:
        return np.arange(self.table.n_rows) if self.rows is None else self.rows

    def numbers(self, role: str, node: Node) -> Array:
        """A variable that must be numeric, such as the outcome."""
        value = self.roles[role].per_row(node.text)
        if isinstance(value, Factor) and not value.labelled:
            refuse_numeric_text(value)
            example = spell(value.levels[-1]) if value.levels else "yes"
            raise DataError(
                f"{node.label} must hold numbers, not categories ({listing(value.levels, 4)}). "
                f'For a 0/1 variable, write I({node.text} == "{example}").'
            )
        try:
            return once((numbers, value), partial(numbers, value))
        except Misuse as fault:
            raise node.error(str(fault)) from None

    def total(self, role: str, nodes: Sequence[Node]) -> Array | None:
        """The sum of some numeric variables, if there are any."""
        return np.sum([self.numbers(role, node) for node in nodes], axis=0) if nodes else None

    def category(self, key: str) -> Factor:
        """Each row's level of an option's or a fixed effect's variable, or else of a control."""
        role = "other" if key in self.roles["other"].values else "controls"
        return as_factor(self.roles[role].per_row(key))

    def groups(self, keys: tuple[str, ...]) -> Groups:
        """The groups formed by some categories, computed once."""
        if keys not in self._groups:
            inputs = Groups, self.table.identity, self.rows, keys
            self._groups[keys] = once(inputs, partial(self._grouped, keys))
        return self._groups[keys]

    def groups_of_each(self, terms: Collection[tuple[str, ...]]) -> list[Groups]:
        singles = dict.fromkeys((key,) for keys in terms for key in keys)
        in_threads(self.groups, singles, self.n_rows)
        return [self.groups(keys) for keys in terms]

    def _grouped(self, keys: tuple[str, ...]) -> Groups:
        if len(keys) == 1:
            return self.category(keys[0]).groups()
        return self.groups(keys[:-1]).crossed(self.groups(keys[-1:]))

    def categorical_controls(self) -> list[str]:
        values = self.roles["controls"].values
        for value in values.values():
            if isinstance(value, Factor):
                refuse_numeric_text(value)
        return [key for key, value in values.items() if isinstance(value, Factor | Logical)]

    def add(self, role: str, nodes: Mapping[str, Node], group: bool = False) -> None:
        """Evaluate a role's variables; with `group`, only on the distinct rows of their columns."""
        self.roles[role], learned = self._evaluate(nodes, group)
        self.state.update(learned)

    def require(self, nodes: Mapping[str, Node]) -> None:
        """Count a row as incomplete unless it has these variables too, which no role uses."""
        if nodes:
            self._evaluate(nodes, group=False)

    def _evaluate(self, nodes: Mapping[str, Node], group: bool) -> tuple[Variables, State]:
        """The variables and what they learned. Their missing values are noted."""

        def apart() -> tuple[Variables, Sample]:
            scratch = Sample(self.table, State(self.state))
            return scratch._inspected(nodes, group), scratch

        inputs = Sample, self.table.identity, list(self.state.items()), list(nodes), group
        variables, scratch = once(inputs, apart)
        self._infinite += scratch._infinite
        for reason, rows in scratch._incomplete.items():
            self._note(reason, rows)
        return variables, scratch.state

    def _inspected(self, nodes: Mapping[str, Node], group: bool) -> Variables:
        evaluator = Evaluator(self.table, nodes.values(), self.state, group)
        cells = evaluator.cells
        values = {key: evaluator.value(node) for key, node in nodes.items()}
        for key, value in values.items():
            if not is_column(value):
                raise not_a_column(nodes[key])
        size = self.table.n_rows if cells is None else cells.count
        clean = in_threads(
            lambda value: once((_is_clean, value), partial(_is_clean, value)),
            values.values(),
            as_long_as(size, len(values)),
        )
        for (key, value), is_clean in zip(values.items(), clean, strict=True):
            if not is_clean:
                self._inspect(nodes[key], value if cells is None else take(value, cells.codes))
        return Variables(values, None if cells is None else cells.codes, size, evaluator.counts)

    def drop_incomplete(self) -> None:
        incomplete = np.zeros(self.table.n_rows, dtype=bool)
        for reason, rows in self._incomplete.items():
            incomplete |= rows
            self.dropped[reason] = int(np.count_nonzero(rows))
        for node, rows in self._infinite:
            if count := int((rows & ~incomplete).sum()):
                raise infinite_error(node, self.table, count)
        self.drop(incomplete)

    def drop(self, unwanted: Array, reason: str | None = None) -> None:
        if not unwanted.any():
            return
        if reason:
            self.dropped[reason] = int(unwanted.sum())
        kept = once(
            (np.packbits(unwanted).tobytes(), self.n_rows), lambda: np.flatnonzero(~unwanted)
        )
        earlier, grouped, self._groups = self.rows, list(self._groups), {}
        self.rows = kept if earlier is None else once((take, earlier, kept), lambda: earlier[kept])
        self.roles = {role: variables.take(kept) for role, variables in self.roles.items()}
        self.groups_of_each(grouped)

    def _inspect(self, node: Node, value: Value) -> None:
        """Put each missing value down to a column if possible, and otherwise to the expression."""
        missing = is_missing(value)
        unexplained = missing
        for name in columns_in(node, self.table) if missing.any() else ():
            absent = missing & is_missing(self.table.column(name))
            self._note(f"{name} is missing", absent)
            unexplained = unexplained & ~absent
        self._note(f"{node.text} is undefined", unexplained)
        if isinstance(value, Factor):
            return
        size = np.abs(raw(value)).reshape(len(missing), -1).max(axis=1)
        if (infinite := np.isinf(size)).any():
            self._infinite.append((node, infinite))
        if (size[np.isfinite(size)] > 1e140).any():
            raise DataError(f"{node.text} is too large to square (above 1e140). Rescale it.")

    def _note(self, reason: str, rows: Array) -> None:
        if rows.any():
            self._incomplete[reason] = rows | self._incomplete.get(reason, False)


def _is_clean(value: Value) -> bool:
    values = raw(value)
    if values.dtype.kind != "f":
        return not isinstance(value, Factor) or values.min(initial=0) >= 0
    flat = values.ravel(order="K")
    return bool(np.einsum("i,i", flat, flat) < 1e280)  # one pass finds NaN, infinity and overflow
