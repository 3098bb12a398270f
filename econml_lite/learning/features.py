"""What learners predict from, in the form that each kind wants, and how its rows are sampled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import combinations
from typing import Self

import numpy as np

from ..model_frame.design import Design
from ..model_frame.part import Part
from ..numerics.absorb import absorb
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, Groups, side_by_side, take_rows, typical_row, weights_at
from .standardiser import Standardiser

MAX_KINKS = 7
MAX_SMOOTH_COLUMNS = 300
CODED_LEVELS = 100  # a category with this many is too much for boosting as dummies


@dataclass(frozen=True, eq=False)
class PlainColumns:
    """Controls that no formula wrote, such as group means. It stands in for a `Part`."""

    names: list[str]
    array: Array
    always: Array  # the positions of those that no penalty touches

    def matrix(self) -> Matrix:
        return Matrix.with_intercept(self.array)

    def underlying(self) -> tuple[list[str], Array, Array | None]:
        return self.names, self.array, None

    def take(self, rows: Array) -> Self:
        return replace(self, array=self.array[rows])


class Features:
    """Each form is built on first use. With `effects`, the parts have been absorbed already."""

    def __init__(
        self,
        parts: Sequence[Part | PlainColumns],
        weights: Array | None = None,
        clusters: Sequence[Groups] = (),
        effects: Sequence[Groups] = (),
    ):
        self.parts, self.weights, self.clusters, self.effects = parts, weights, clusters, effects
        self.names = [name for part in parts for name in part.names]

    @classmethod
    def of(cls, design: Design, parts: Sequence[Part]) -> "Features":
        """Some parts of a design, with its weights, clusters and fixed effects."""
        clusters, effects = list(design.clusters.values()), list(design.effects.values())
        return cls(parts, design.weights, clusters, effects)

    @cached_property
    def matrix(self) -> Matrix:
        """The formula's columns, for linear learners."""
        return reduce(Matrix.joined, (part.matrix() for part in self.parts))

    @cached_property
    def always(self) -> Array:
        """The positions in `matrix` of the columns that always() keeps out of the penalty."""
        starts = np.cumsum([1, *(len(part.names) for part in self.parts)])
        found = [start + part.always for start, part in zip(starts, self.parts, strict=False)]
        return np.concatenate(found).astype(np.intp)

    @cached_property
    def columns(self) -> Array:
        """The formula's columns as a plain array, for a user's own estimator."""
        raw = (
            replace(part, absorbed=None).array if isinstance(part, Part) else part.array
            for part in self.parts
        )
        return self._with_group_means(side_by_side(*raw))

    @property
    def column_names(self) -> list[str]:
        if not self.effects:
            return self.names
        return self.names + [f"mean of {name}" for name in self.names]

    @cached_property
    def _underlying(self) -> tuple[list[str], Array, Array | None]:
        found = [part.underlying() for part in self.parts]
        if len(found) == 1:
            return found[0]
        per_row = (rows if index is None else take_rows(rows, index) for _, rows, index in found)
        return [name for names, _, _ in found for name in names], side_by_side(*per_row), None

    @property
    def variable_names(self) -> list[str]:
        return self._underlying[0]

    @property
    def stored_variables(self) -> tuple[Array, Array | None]:
        """The underlying variables' distinct rows and, if some repeat, an index into them."""
        return self._underlying[1:]

    @property
    def dummies(self) -> list[str]:
        """The underlying variables that hold only 0 and 1."""
        names, rows, _ = self._underlying
        are_dummies = ((rows == 0) | (rows == 1)).all(axis=0)
        return [name for name, is_dummy in zip(names, are_dummies, strict=True) if is_dummy]

    @cached_property
    def variables(self) -> Array:
        """Each underlying variable once, for trees and neural nets."""
        _, rows, index = self._underlying
        return self._with_group_means(Matrix(rows, index).to_array())

    @cached_property
    def large_categories(self) -> dict[str, Array]:
        """Each row's code in each. With effects they stay dummies, which have group means."""
        return {
            key: part.variables.per_row(key).codes
            for part in self.parts
            if isinstance(part, Part) and not self.effects
            for key in dict.fromkeys(atom.key for column in part.columns for atom in column)
            if len(part.layouts[key].levels or ()) >= CODED_LEVELS
        }

    @cached_property
    def coded(self) -> Array:
        """`variables`, but ending with the large categories' codes in place of their dummies."""
        if not (large := self.large_categories):
            return self.variables
        parts = []
        for part in self.parts:
            if isinstance(part, Part):
                rests = (tuple(a for a in column if a.key not in large) for column in part.columns)
                part = replace(part, columns=list(filter(None, dict.fromkeys(rests))))
            parts.append(part)
        return side_by_side(Features(parts).variables, *large.values())

    def smooth(self, basis: "SmoothBasis") -> Matrix:
        """The basis, and then the columns at the positions `basis.always` of `matrix`."""
        if not len(basis.always):
            return self._expanded(basis)
        return self._expanded(basis).joined(self.matrix.select(np.r_[0, basis.always]))

    def _expanded(self, basis: "SmoothBasis") -> Matrix:
        _, rows, index = self._underlying
        expanded = _Expanded(basis, rows)
        if self.effects:
            return Matrix.with_intercept(self.within(Matrix(expanded, index).to_array()[:, 1:]))
        shift = np.r_[0, typical_row(expanded)[1:]]
        return Matrix(replace(expanded, shift=shift), index, shift)

    @cached_property
    def smooth_basis(self) -> "SmoothBasis":
        _, rows, index = self._underlying
        variables = Matrix(rows, index)
        sample = variables.every(variables.n_rows // 20_000 + 1).to_array()
        return SmoothBasis.of(sample, self.always)

    @cached_property
    def smooth_matrix(self) -> Matrix:
        return self.smooth(self.smooth_basis)

    def within(self, values: Array, among: Array | None = None) -> Array:
        """Columns less any fixed effects. They may hold only the rows that are `among` a mask."""
        effects, weights = self.effects, self.weights
        if effects and among is not None:
            effects = [groups.take(among) for groups in effects]
            weights = weights_at(weights, among)
        return absorb([values], effects, weights).left if effects else values

    def _with_group_means(self, values: Array) -> Array:
        """A demeaned target depends on a row's own controls and on those of its group (Mundlak)."""
        return side_by_side(values, values - self.within(values)) if self.effects else values


@dataclass(frozen=True, eq=False)
class SmoothBasis:
    """Each standardised variable, its square, its kinks at quantiles, and products of pairs."""

    centre: Array
    spread: Array
    fences: Array  # a curve is not extrapolated beyond these
    kinks: Sequence[tuple[int, float]]
    products: Sequence[tuple[int, int]]
    always: Array  # the formula's columns that follow these, without a penalty

    @classmethod
    def of(cls, sample: Array, always: Array) -> "SmoothBasis":
        low, high = np.quantile(sample, [0.005, 0.995], axis=0)
        reach = np.where(high > low, (high - low) / 4, np.inf)
        fences = np.array([low - reach, high + reach])
        sample = np.clip(sample, *fences)
        units = Standardiser.of(sample)
        centre, spread = units.centre, units.spread
        sample = (sample - centre) / spread
        room = MAX_SMOOTH_COLUMNS - sample.shape[1]
        curved = [j for j, column in enumerate(sample.T) if len(np.unique(column)) > 2]
        count = min(MAX_KINKS, max(room // max(len(curved), 1) - 1, 0))
        levels = np.arange(1, count + 1) / (count + 1)
        kinks = [
            (j, knot)
            for j in curved
            for knot in np.unique(np.quantile(sample[:, j], levels, method="lower"))
            if sample[:, j].min() < knot < sample[:, j].max()
        ]
        products = [(j, j) for j in curved]
        if len(centre) * (len(centre) - 1) / 2 <= room - len(kinks) - len(products):
            products += combinations(range(len(centre)), 2)
        return cls(centre, spread, fences, kinks, products, always)

    @property
    def width(self) -> int:
        return 1 + len(self.centre) + len(self.kinks) + len(self.products)


@dataclass(frozen=True, eq=False)
class _Expanded:
    basis: SmoothBasis
    variables: Array
    shift: Array | float = 0.0

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.variables), self.basis.width

    def __getitem__(self, rows: slice) -> Array:
        basis, variables = self.basis, self.variables[rows]
        block = np.empty((basis.width, len(variables)))  # filled in place, as every pass needs it
        block[0], x = 1, block[1 : 1 + len(basis.centre)]
        np.clip(variables, *basis.fences, out=x.T)
        x -= basis.centre[:, None]
        x /= basis.spread[:, None]
        kinks, products = np.split(block[1 + len(x) :], [len(basis.kinks)])
        for column, (j, knot) in zip(kinks, basis.kinks, strict=True):
            np.subtract(x[j], knot, out=column)
        np.maximum(kinks, np.zeros(len(variables)), out=kinks)  # far faster than with a scalar
        for column, (i, j) in zip(products, basis.products, strict=True):
            np.multiply(x[i], x[j], out=column)
        return np.subtract(block.T, self.shift, out=block.T)
