"""Predictions from a linear fit, for the rows whose prediction the data identify."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..errors import DataError, listing, plural
from ..numerics.absorb import absorb
from ..numerics.least_squares import LeastSquares
from ..numerics.partitioned import Partitioned
from ..numerics.rows import Array, Groups, sums_of_squares, take_rows, weighted
from ..numerics.sparse_regression import SparseRegression
from .design import Design
from .part import Part
from .recipe import NewRows, Recipe

TOLERANCE = 1e-8  # as a share of the size of what should cancel


@dataclass(frozen=True, eq=False)
class Combination:
    """An intercept, plus a slope for each column of some roles, plus each fixed effect's levels."""

    intercept: float
    slopes: Mapping[str, Array]
    effects: Sequence[Array]

    def at(self, parts: Mapping[str, Part], codes: Sequence[Array]) -> Array:
        total: Any = self.intercept
        for role, slopes in self.slopes.items():
            total = total + parts[role].matrix(intercept=False).matvec(slopes)
        for levels, own in zip(self.effects, codes, strict=True):
            total = total + take_rows(levels, own)
        return total


@dataclass(frozen=True, eq=False)
class Span:
    """Tells whether new rows are combinations of the rows of a fit.

    Each redundant column obeys a relation with the others, such as "this cell's dummy is zero". A
    row that breaks one would get another prediction had another column been dropped. A random mix
    of the relations is broken whenever any of them is, so that one mix is all that is kept.
    """

    relation: Combination | None = None
    tolerance: float = 0.0
    effects: Sequence[Groups] = ()  # kept where some of their levels may have no link

    @classmethod
    def of(cls, design: Design, regression: LeastSquares, levels: Sequence[Array] = ()) -> "Span":
        """`regression` is on the controls or, without a bar, on every term.

        With fixed effects, `levels` are those absorbed from y, d, z and x, as in `Absorbed.levels`.
        """
        effects = list(design.effects.values())
        codes = [groups.codes for groups in effects]
        if len(effects) < 2 or isinstance(codes[0], Partitioned):
            effects = []
        if regression.rank == regression.matrix.n_columns:
            return cls(effects=effects)
        has_bar = len(design.model.parts) > 1
        role, part = ("controls", design.x) if has_bar else ("treatments", design.d)
        size = np.sqrt(part.matrix(intercept=False).column_squares(None) / design.nobs)
        coef = _random_relation(regression, np.r_[1.0, size] if design.intercept else size)
        intercept, slopes = (coef[0], coef[1:]) if design.intercept else (0.0, coef)
        absorbed = [-each[:, -len(slopes) :] @ slopes for each in levels]
        relation = Combination(intercept, {role: slopes}, absorbed)
        rounding = np.sqrt(sums_of_squares(relation.at({role: part}, codes)))
        return cls(relation, TOLERANCE * np.abs(slopes) @ size + 10 * rounding, effects)

    @classmethod
    def of_design(cls, design: Design) -> "Span":
        """For a method that has no least-squares regression at hand."""
        part = design.x if len(design.model.parts) > 1 else design.d
        levels: Sequence[Array] = ()
        if design.effects and len(part):
            left, levels, _, _ = absorb(part.blocks(), list(design.effects.values()))
            part = replace(part, absorbed=left)
        regression = LeastSquares(part.matrix(design.intercept), np.empty((design.nobs, 0)))
        return cls.of(design, regression, levels)

    @classmethod
    def of_sparse(
        cls,
        design: Design,
        regression: SparseRegression,
        combination: Callable[[Array, Sequence[Array]], Combination],
    ) -> "Span":
        """`combination` reads the regression's coefficients and levels."""
        matrix, effects = regression.regressors.matrix, list(design.effects.values())
        size = np.sqrt(matrix.column_squares(None) / matrix.n_rows)
        coef, levels = regression.random_relation(size)
        tolerance = TOLERANCE * np.abs(coef) @ size
        relation = combination(coef, levels) if tolerance else None
        return cls(relation, tolerance, effects if len(effects) > 1 else ())

    def outside(self, new: NewRows) -> Array:
        found = np.zeros(len(new.index if new.rows is None else new.rows), dtype=bool)
        if self.relation:
            found |= np.abs(self.relation.at(new.parts, new.effects)) > self.tolerance
        if self.effects:
            relation, tolerance = self._unlinked
            found |= np.abs(relation.at({}, new.effects)) > tolerance
        return found

    def links_every_level(self) -> bool:
        """Whether the levels of each fixed effect can all be compared with one another."""
        if not self.effects:
            return True
        relation, tolerance = self._unlinked
        return all(np.ptp(levels) <= tolerance for levels in relation.effects)

    @cached_property
    def _unlinked(self) -> tuple[Combination, float]:
        """Random levels, less those that the rows recover from their sums."""
        rng, codes = np.random.default_rng(0), [groups.codes for groups in self.effects]
        drawn = [rng.normal(size=groups.count) for groups in self.effects]
        found = absorb([Combination(0.0, {}, drawn).at({}, codes)], self.effects).levels
        relation = Combination(0.0, {}, [a - b[:, 0] for a, b in zip(drawn, found, strict=True)])
        return relation, 100 * (TOLERANCE + np.abs(relation.at({}, codes)).max())


def _random_relation(regression: LeastSquares, size: Array) -> Array:
    """Coefficients that make zero in every row, and give each redundant column a like share."""
    matrix, root = regression.matrix, regression.inverse_root
    coef = np.random.default_rng(0).uniform(1, 2, len(size)) / np.where(size > 0, size, 1)
    coef[regression.kept] = 0
    for _ in range(2):  # the second round removes the rounding error of the first
        left = weighted(matrix.matvec(coef), regression.weights)
        coef = coef - root @ (root.T @ matrix.crossprod(left))
    return matrix.unshift(coef)


@dataclass(frozen=True, eq=False)
class LinearPredictor:
    recipe: Recipe
    intercept: float
    slopes: Mapping[str, Array]  # by role
    effects: Sequence[Array]
    span: Span = field(default_factory=Span)  # by default any row is predicted, as after a Lasso

    def __call__(self, data: Any) -> pd.Series:
        return self.at(self.recipe.apply(data))

    def at(self, new: NewRows) -> pd.Series:
        if (outside := self.span.outside(new)).any():
            labels = (new.index if new.rows is None else new.index[new.rows])[outside]
            raise DataError(
                f"The prediction is not identified for {plural(len(labels), 'row')} (index "
                f"{listing(labels[:6].tolist(), 5)}), whose values are combined in a way that the "
                "fit's data never show, such as an empty cell of a*b. Leave out those rows, or "
                "simplify the formula."
            )
        total = Combination(self.intercept, self.slopes, self.effects).at(new.parts, new.effects)
        if new.offset is not None:
            total = total + new.offset
        return new.label({"prediction": np.asarray(total)})["prediction"]
