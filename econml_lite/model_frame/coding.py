"""From terms to columns: which dummies and products each term needs, by R's rule."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations, product
from math import comb, prod
from typing import Any, NamedTuple

import numpy as np

from ..errors import DataError, listing
from ..formula.factors import MAX_LEVELS, label_of
from ..formula.syntax import Node
from ..formula.terms import MAX_COLUMNS, ROLES, Model, Term, too_many
from ..formula.values import (
    Basis,
    Days,
    Factor,
    Logical,
    Value,
    as_factor,
    numbers,
    refuse_numeric_text,
    spell,
)
from ..numerics.rows import Array
from ..numerics.threads import as_long_as, in_shares
from .sample import Variables

MAX_CONTRAST_LEVELS = 100
LARGE_CROSSING = 1000  # columns in one interaction
MAX_CROSSED = 10_000  # columns in all the large ones


class Atom(NamedTuple):
    """One column of one variable: a number, a column of a basis, a level, or a contrast."""

    key: str
    kind: str
    position: int
    name: str


Column = tuple[Atom, ...]  # a product


@dataclass(frozen=True, eq=False)
class Layout:
    """How a variable becomes columns: `full` has a dummy for every level, `reduced` drops one."""

    node: Node
    full: list[Atom]
    reduced: list[Atom]
    levels: Sequence[Any] | None = None
    contrasts: Array | None = None

    @classmethod
    def of(cls, node: Node, value: Value, references: Sequence[str] | None = None) -> "Layout":
        """With `references`, as in i(), every other level has a dummy in any term."""
        key, label = node.text, node.label
        if isinstance(value, np.ndarray):
            atoms = [Atom(key, "number", 0, label)]
            return cls(node, atoms, atoms)
        if isinstance(value, Basis):
            atoms = [Atom(key, "basis", j, f"{label}[{s}]") for j, s in enumerate(value.labels)]
            return cls(node, atoms, atoms)
        levels = (False, True) if isinstance(value, Logical) else _levels(node, value)
        words = [spell(level) for level in levels]
        full = [Atom(key, "level", j, f"{label}[{word}]") for j, word in enumerate(words)]
        if references and isinstance(value, Factor) and value.labelled:
            references = [label_of(value, word) for word in references]
        if references is not None:
            atoms = _all_but(node, full, words, references)
            return cls(node, atoms, atoms, levels)
        if len(levels) == 1 or words == ["FALSE", "TRUE"]:
            # A single level gives a column of zeros, so that it is reported as constant.
            return cls(node, full, [Atom(key, "level", 1, label)], levels)
        if value.contrasts is None:
            return cls(node, full, full[1:], levels)
        if len(levels) > MAX_CONTRAST_LEVELS:
            raise node.error(f"Contrasts are limited to {MAX_CONTRAST_LEVELS} levels.")
        coding = value.contrasts.get_coding_matrix(words)
        reduced = [Atom(key, "contrast", j, f"{label}[{s}]") for j, s in enumerate(coding.columns)]
        return cls(node, full, reduced, levels, coding.to_numpy(dtype=float))

    def conform(self, value: Value) -> Value:
        """A value in the form that the atoms read, with the levels of the estimation data."""
        if self.levels is None:
            if isinstance(value, Factor):
                refuse_numeric_text(value)
                raise DataError(f"{self.node.label} held numbers in the fit, but holds text here.")
            return numbers(value) if isinstance(value, Logical | Days) else value
        if isinstance(value, np.ndarray) and isinstance(self.levels[0], bool):
            value = Logical(numbers(value)) if np.isin(value, (0, 1)).all() else value
        return known_levels(self.node.label, as_factor(value), self.levels)


def _all_but(
    node: Node, atoms: list[Atom], levels: list[str], references: Sequence[str]
) -> list[Atom]:
    if not references and levels == ["FALSE", "TRUE"]:
        return [atoms[1]._replace(name=node.label)]
    if absent := [level for level in references if level not in levels]:
        raise DataError(
            f"{node.label} is never {absent[0]} in the rows used, so that cannot be the reference. "
            f"Its values are {listing(levels, 12)}."
        )
    if len(references) == len(levels):
        raise DataError(f"Every value of {node.label} is a reference, so i() has no column left.")
    return [atom for atom, level in zip(atoms, levels, strict=True) if level not in references]


def known_levels(label: str, factor: Factor, levels: Sequence[Any]) -> Factor:
    if list(factor.levels) == list(levels):
        return factor
    known = factor.with_levels(levels)
    if len(unseen := np.unique(factor.codes[known.codes < 0])):
        raise DataError(
            f"{label} has the level {listing([repr(factor.levels[j]) for j in unseen])}, which "
            f"the fit has not seen. Its levels are {listing([spell(level) for level in levels])}."
        )
    return known


def _levels(node: Node, factor: Factor) -> list[Any]:
    refuse_numeric_text(factor)
    used = factor.used()
    check_levels(node, len(used))
    return [factor.levels[j] for j in used]


def check_levels(node: Node, count: int) -> None:
    if count > MAX_LEVELS:
        raise DataError(
            f"{node.label} has {count:,} levels, and dummies are limited to {MAX_LEVELS:,}. "
            f"Absorb it with fe({node.label}), or leave it out if it only identifies rows."
        )


def code_terms(model: Model, layouts: Mapping[str, Layout]) -> dict[str, dict[Term, list[Column]]]:
    """Each role's columns, by term. Treatments and controls are coded as one model, as in `lm`."""
    effects = [*model.effects.values(), *model.absorbed]
    regressors = [*effects, *model.terms["treatments"], *model.terms["controls"]]
    coder = _Coder(model, layouts, regressors, model.intercept or bool(effects))
    exogenous = [*effects, *model.terms["controls"], *model.terms["instruments"]]
    coders = (coder, coder, _Coder(model, layouts, exogenous, True))
    width = crossed = 0
    for role, coder, part in zip(ROLES, coders, model.parts, strict=False):
        width += sum(coder.width(term) for term in model.terms[role])
        crossed += sum(coder.large_crossings(term) for term in model.terms[role])
        if width > MAX_COLUMNS:
            raise too_many(part, "columns")
        if crossed > MAX_CROSSED:
            raise part.error(
                f"These interactions expand to {crossed:,} columns, and the limit for such large "
                f"ones is {MAX_CROSSED:,}. For an effect in each combination, write fe(a:b) among "
                "the controls; otherwise use fewer or coarser categories."
            )
    return {
        role: {term: coder.columns(term) for term in model.terms[role]}
        for role, coder in zip(ROLES, coders, strict=True)
    }


class _Coder:
    """A factor drops its base level when an earlier term contains the rest of its term."""

    def __init__(
        self, model: Model, layouts: Mapping[str, Layout], terms: list[Term], intercept: bool
    ):
        self.model, self.layouts = model, layouts
        self.absorbed = {frozenset(term) for term in model.absorbed}
        self.keeps_base: dict[frozenset[str], set[str]] = {}
        earlier: dict[str, list[frozenset[str]]] = {}
        factors = {key for key, layout in layouts.items() if layout.levels}
        categories = factors.union(*model.absorbed)
        for term in sorted(terms, key=len) if factors else ():
            members = {key: model.identity(key, key in categories) for key in term}
            full = set()
            for key in filter(factors.__contains__, term):
                rest = {member for other, member in members.items() if other != key}
                contained = not rest or any(rest <= each for each in earlier.get(min(rest), ()))
                if not contained or not intercept:  # the first factor stands in for an intercept
                    full.add(key)
                intercept = True
            self.keeps_base.setdefault(frozenset(term), full)
            whole = frozenset(members.values())
            for member in whole:
                earlier.setdefault(member, []).append(whole)

    def width(self, term: Term) -> int:
        return prod(
            comb(sum(map(self.width, self.model.pairs[key])), 2)
            if key in self.model.pairs
            else len(self._atoms(term, key))
            for key in term
        )

    def large_crossings(self, term: Term) -> int:
        """How many of a term's columns come from crossing many levels."""
        if len(term) > 1:
            widths = [self.width(term)]
        else:
            inner = [each for each in self.model.pairs.get(term[0], ()) if self.width(each) > 1]
            widths = [
                self.width(first) * self.width(second)
                for first, second in combinations(inner, 2)
                if frozenset(first + second) not in self.absorbed
            ]
        return sum(width for width in widths if width > LARGE_CROSSING)

    def columns(self, term: Term) -> list[Column]:
        choices = [
            list(self._pairs(key))
            if key in self.model.pairs
            else [(atom,) for atom in self._atoms(term, key)]
            for key in reversed(term)  # the first variable varies fastest
        ]
        if len(choices) == 1:
            return list(choices[0])
        return [tuple(chain.from_iterable(reversed(chosen))) for chosen in product(*choices)]

    def _atoms(self, term: Term, key: str) -> list[Atom]:
        layout = self.layouts[key]
        if self.model.every_level and layout.reduced[0].name != layout.node.label:
            return layout.full
        return layout.full if key in self.keeps_base.get(frozenset(term), ()) else layout.reduced

    def _pairs(self, key: str) -> Iterator[Column]:
        inner = [column for term in self.model.pairs[key] for column in self.columns(term)]
        for first, second in combinations(inner, 2):
            if frozenset(atom.key for atom in first + second) in self.absorbed:
                continue
            levels = {atom.key: atom for atom in first if atom.kind == "level"}
            # Two levels of one factor never occur together, and a dummy is its own square.
            if all(levels.get(atom.key, atom) == atom for atom in second):
                yield first + tuple(atom for atom in second if atom.key not in levels)


def column_name(column: Column) -> str:
    return ":".join([atom.name for atom in column])


@dataclass(frozen=True, eq=False)
class Products:
    """The columns of a design, multiplied out a slice of rows at a time."""

    columns: Sequence[Column]  # the intercept is the empty product
    variables: Variables
    layouts: Mapping[str, Layout]
    shift: Array | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.variables.n_stored, len(self.columns)

    def __getitem__(self, rows: slice) -> Array:
        size = len(range(*rows.indices(self.variables.n_stored)))
        block = np.empty((len(self.columns), size))
        shifts = np.zeros(len(block)) if self.shift is None else self.shift

        def fill(positions: Sequence[int]) -> None:
            for j in positions:
                value, *others = [self._read(atom, rows) for atom in self.columns[j]] or [1.0]
                for factor in others:
                    value = np.multiply(value, factor, out=block[j], dtype=float)
                np.subtract(value, shifts[j], out=block[j], dtype=float)

        in_shares(fill, range(len(block)), as_long_as(size, len(block)))
        return block.T

    def select(self, columns: Array) -> "Products":
        shift = None if self.shift is None else self.shift[columns]
        return replace(self, columns=[self.columns[j] for j in columns], shift=shift)

    def _read(self, atom: Atom, rows: slice) -> Any:
        value = self.variables.values[atom.key]
        if atom.kind == "number":
            return value[rows]
        if atom.kind == "basis":
            return value.columns[rows, atom.position]
        if atom.kind == "level":
            return value.codes[rows] == atom.position
        return np.asarray(self.layouts[atom.key].contrasts)[value.codes[rows], atom.position]
