"""Which coefficients the remaining rows identify, and the predictions that follow."""

from dataclasses import dataclass

import numpy as np

from ...errors import DataError, dropped_note, listing
from ...model_frame.design import Design
from ...model_frame.linear_predictor import TOLERANCE, Combination, LinearPredictor, Span
from ...numerics.iterated import Point
from ...numerics.partitioned import Partitioned
from ...numerics.rows import Array, sums_of_squares
from ...numerics.sparse_regression import INVOLVED
from .estimation import (
    Estimate,
    Remaining,
    column_names,
    constant_groups,
    independent_columns,
    regressors_of,
)


@dataclass(frozen=True, eq=False)
class Columns:
    """Masks over the model's columns."""

    names: list[str]
    wanted: Array  # those before the bar or, with no bar, all
    redundant: Array  # even before any row was dropped
    separated: Array  # with no finite coefficient

    @classmethod
    def of(cls, rows: Remaining, found: Estimate) -> "Columns":
        design, names = rows.whole, column_names(rows.whole)
        positions, has_bar = np.arange(len(names)), len(design.model.parts) > 1
        wanted = positions >= (len(names) - len(design.d) if has_bar else 0)
        lost = ~np.isin(positions, found.regression.kept)
        redundant, separated = lost, np.zeros_like(lost)
        if lost.any() and rows.reasons:
            redundant = ~np.isin(positions, independent_columns(regressors_of(design), design))
            relation, size = _relation(rows, found, lost & ~redundant)
            coef = found.likelihood.regressors.matrix.unshift(relation.coef)
            separated = (np.abs(coef) * size > INVOLVED) & ~redundant
        columns = cls(names, wanted, redundant, separated)
        columns._check(design, has_bar)
        return columns

    def named(self, mask: Array) -> list[str]:
        return [self.names[j] for j in np.flatnonzero(mask)]

    @property
    def reported(self) -> Array:
        return self.wanted & ~self.redundant & ~self.separated

    def _check(self, design: Design, has_bar: bool) -> None:
        if has_bar and (repeats := self.named(self.wanted & self.redundant)):
            others = "the other terms and fixed effects" if design.effects else "the other terms"
            raise DataError(
                f"The treatment {listing(repeats)} is constant, or is explained exactly by "
                f"{others}, so no effect is identified. Remove whatever repeats it."
            )
        if not len(design.d) or self.reported[-len(design.d) :].any():
            return
        if infinite := [name for name in self.named(self.separated) if name in design.d.names]:
            raise DataError(f"{_no_coefficient(infinite, design)} {_REMEDY}")
        where = "within the fixed effects" if design.effects else "in the rows used"
        raise DataError(f"{listing(design.d.names)} must vary {where}, or no slope is identified.")

    def warnings(self, design: Design) -> list[str]:
        if infinite := self.named(self.separated & self.wanted):
            return [f"{_no_coefficient(infinite, design)} The other estimates are unaffected."]
        return []

    def notes(self, design: Design) -> list[str]:
        noun = "column" if self.wanted.all() else "control"
        notes = dropped_note(noun, self.named(self.redundant))
        if infinite := self.named(self.separated & ~self.wanted):
            notes.append(_no_coefficient(infinite, design))
        return notes


_REMEDY = "Merge rare categories, choose another base level with relevel(), or use el.ols."


def _no_coefficient(names: list[str], design: Design) -> str:
    return (
        f"No finite coefficient exists for {listing(names)} (separation): the rows that would "
        f"identify it are those in which {design.outcome_name} is predicted perfectly."
    )


def _relation(rows: Remaining, found: Estimate, lost: Array) -> tuple[Point, Array]:
    """A random mix of the ways in which the `lost` columns repeat others, and each column's size.

    Its index is zero in every remaining row, and almost surely in no row that breaks a relation.
    """
    regressors, design = found.likelihood.regressors, rows.design
    whole = regressors_of(rows.whole).matrix
    size = np.sqrt(whole.column_squares(None) / whole.n_rows)
    size[size == 0] = 1
    coef = np.random.default_rng(0).uniform(1, 2, len(size)) * lost / size
    relation = Point(coef, [np.zeros(groups.count) for groups in regressors.effects])
    repeated = regressors.regress(regressors.at(relation), design.weights)
    return relation.plus(repeated, -1), size


def predictor(rows: Remaining, found: Estimate) -> LinearPredictor:
    """Of the index. A group whose outcome is always 0, or 1, has an infinite effect."""
    whole, likelihood = rows.whole, found.likelihood
    regressors = likelihood.regressors

    def combination(point: Point, dropped: list[Array]) -> Combination:
        coef = regressors.matrix.unshift(point.coef)
        intercept, coef = (coef[0], coef[1:]) if whole.intercept else (0.0, coef)
        for values, positions, found in zip(
            dropped, rows.levels.values(), point.levels, strict=True
        ):
            values[positions] = found
        slopes = {"treatments": coef[len(whole.x) :], "controls": coef[: len(whole.x)]}
        return Combination(intercept, slopes, dropped)

    limits = []
    for name, groups in whole.effects.items():
        limits.append(np.full(groups.count, np.nan))
        if len(rows.levels[name]) < groups.count:
            never, always = constant_groups(groups, whole.y, likelihood.family)
            limits[-1][never], limits[-1][always] = -np.inf, np.inf
    index = combination(found.point, limits)

    crossed = len(whole.effects) > 1 and not isinstance(whole.y, Partitioned)
    span = Span(effects=list(whole.effects.values()) if crossed else [])
    if (lost := ~np.isin(np.arange(len(found.coef)), found.regression.kept)).any():
        relation, size = _relation(rows, found, lost)
        rounding = np.sqrt(sums_of_squares(regressors.at(relation)))
        tolerance = TOLERANCE * np.abs(relation.coef) @ size + 10 * rounding
        unknown = [np.full(groups.count, np.nan) for groups in whole.effects.values()]
        span = Span(combination(relation, unknown), tolerance, span.effects)
    return LinearPredictor(whole.recipe, index.intercept, index.slopes, index.effects, span)
