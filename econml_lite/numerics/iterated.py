"""Maximum likelihood by Newton's method, each step of which is a weighted regression.

Sometimes there is no maximum: a direction improves the fit of some rows without end, and leaves the
others alone. Newton's steps then settle on that direction, which shows the rows that it separates.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from ..errors import DataError
from .absorb import absorb_beside, absorbed_gram
from .families import TINY, Family
from .least_squares import LeastSquares, independent_by_cholesky
from .matrix import Matrix, PartitionedMatrix
from .partitioned import by_row, summed
from .rows import (
    Array,
    Groups,
    group_sums,
    in_blocks,
    means,
    side_by_side,
    sums,
    weighted,
    weights_at,
)
from .sparse_matrix import MANY_COLUMNS, SparseMatrix
from .sparse_regression import SparseRegression, SparseRegressors

MAX_STEPS = 200
MAX_HALVINGS = 50
MAX_RESIDUAL = 1e9  # a larger working residual would swamp the tolerance of the fixed effects
LEAST_LEFT = 1e-2  # of a column's length, once the effects and earlier columns are taken out
MOST_CROSSING = 3000  # columns left to factor beside slopes by group, unless those are even more
PERFECT = 1e-9  # a fitted mean this near the outcome has no say in the estimates
# These four are changes in a row's index.
SAFE = 0.2  # so short a step barely changes the curvature, and is sure to lower the loss
SETTLED = 3e-4  # the error left after a step is about half the square of the step
STILL = 1e-6
RUNNING = 1e-2


class Point(NamedTuple):
    """A coefficient for each column, and a value for each level of each fixed effect."""

    coef: Array
    levels: Sequence[Array] = ()

    def plus(self, change: "Point", share: float = 1.0) -> "Point":
        levels = [a + share * b for a, b in zip(self.levels, change.levels, strict=True)]
        return Point(self.coef + share * change.coef, levels)


@dataclass(frozen=True, eq=False)
class Regressors:
    """Columns, and fixed effects. With no effects, a matrix with a shift has an intercept."""

    matrix: Matrix
    effects: Sequence[Groups] = ()
    sweep: bool = True  # whether sparse columns may be solved for group by group

    def at(self, point: Point, offset: Array | None = None) -> Array:
        index = self.matrix.matvec(point.coef)
        if self.effects:
            index = _plus_levels(index, point.levels, *(groups.codes for groups in self.effects))
        return index if offset is None else index + offset

    @cached_property
    def sparse(self) -> SparseRegressors | None:
        """The same regressors, if their sparse columns are worth sweeping out."""
        if not self.sweep or not isinstance(self.matrix, SparseMatrix):
            return None
        found, n_sparse = SparseRegressors.of(self.matrix, self.effects), self.matrix.thin.shape[1]
        if not self.effects and n_sparse - found.n_crossing < MANY_COLUMNS:
            return None
        return found if found.n_crossing <= max(MOST_CROSSING, 2 * n_sparse) else None

    def regression(self, none: Array, weights: Array | None) -> LeastSquares | SparseRegression:
        """Of a target with no columns: it tells which are redundant, and gives the variance."""
        if self.sparse and (found := self.sparse.regression(weights)):
            return found
        return self.within(none, weights)[0]

    def within(self, targets: Array, weights: Array | None) -> tuple[LeastSquares, list[Array]]:
        """Regress the targets on the columns, once the effects are absorbed from both.

        Also gives the levels that were absorbed: the targets', and then the columns'.
        """
        if not self.effects:
            return LeastSquares(self.matrix, targets, weights), []
        absorbed, matrix = absorb_beside([targets], self.matrix, self.effects, weights)
        return LeastSquares(matrix, absorbed.left, weights), absorbed.levels

    def regress(self, target: Array, weights: Array | None) -> Point:
        if self.sparse and (found := self.sparse.regression(weights)):
            return Point(*found.regress(target))
        fit, levels = self.within(side_by_side(target), weights)
        coef = fit.coef[:, 0]
        return Point(coef, [each @ np.r_[1, -coef] for each in levels])

    def step(self, target: Array, weights: Array | None) -> Point:
        """`regress`, to the fewer digits that Newton's method needs, since it corrects itself."""
        if self.sparse and (found := self.sparse.regression(weights, as_in_r=False)):
            return Point(*found.regress(target))
        if not self.effects or isinstance(self.matrix, SparseMatrix):
            return self.regress(target, weights)
        blocks = [target, self.matrix.to_array()]
        gram, before, levels = absorbed_gram(blocks, self.effects, weights)
        scale = np.sqrt(np.where(before > 0, before, np.inf))[1:]
        kept, root = independent_by_cholesky(gram[1:, 1:] / np.outer(scale, scale))
        if len(kept) < len(scale) or np.diag(root).min(initial=1) < LEAST_LEFT:
            return self.regress(target, weights)
        coef = cho_solve((root, False), gram[1:, 0] / scale) / scale
        return Point(coef, [each @ np.r_[1, -coef] for each in levels])

    def select(self, columns: Array) -> "Regressors":
        if len(columns) == self.matrix.n_columns:
            return self
        return replace(self, matrix=self.matrix.select(columns))


@by_row
def _plus_levels(index: Array, levels: Sequence[Array], *codes: Array) -> Array:
    """In place, so `index` must be an array of the caller's own."""

    def add(rows: slice) -> None:
        for level, own in zip(levels, codes, strict=True):
            index[rows] += level.take(own[rows])

    in_blocks(add, len(index))
    return index


@dataclass(frozen=True, eq=False)
class Likelihood:
    family: Family
    y: Array
    regressors: Regressors
    weights: Array | None = None
    offset: Array | None = None

    def index(self, point: Point) -> Array:
        return self.regressors.at(point, self.offset)

    def loss(self, index: Array) -> float:
        return float(_total_loss(self.family, index, self.y, self.weights))

    def is_perfect(self, index: Array) -> Array:
        """A mask of the rows that are fitted all but exactly."""
        return np.abs(by_row(self.family.mean)(index) - self.y) < PERFECT

    def working(self, index: Array, floor: float = TINY) -> tuple[Array, Array]:
        """The outcome and the weights of the regression that gives Newton's step."""
        both = _regression_terms(_newton, self.family, index, self.y, self.weights, floor)
        return both[:, 0], both[:, 1]

    def linearised(self, index: Array) -> tuple[Array, Array]:
        """The same with the expected curvature, as R's standard errors use."""
        both = _regression_terms(_fisher, self.family, index, self.y, self.weights, TINY)
        return both[:, 0], both[:, 1]

    def start(self) -> Point:
        """No slopes, and an intercept or effects that roughly match the outcome's means."""
        family, regressors, weights = self.family, self.regressors, self.weights
        coef = np.zeros(regressors.matrix.n_columns)
        centre = 0.0 if self.offset is None else means(self.offset, weights)

        def link(mean: Array) -> Array:
            return family.link(np.clip(mean, 1e-300, family.top - 1e-12))

        if not regressors.effects:
            level = link(means(self.y, weights)) - centre
            if regressors.matrix.shift is None:
                return regressors.regress(np.ones_like(self.y) * level, weights)
            return Point(np.r_[level, coef[1:]])
        levels: list[Array] = []
        for groups in regressors.effects:
            mass = groups.mass(weights)
            level = link(group_sums(weighted(self.y, weights), groups.codes, groups.count) / mass)
            if levels or self.offset is not None:  # take off what is explained already
                earlier = replace(regressors, effects=regressors.effects[: len(levels)])
                index = earlier.at(Point(coef, levels), self.offset)
                shift = 0.0 if levels else centre
                fitted = weighted(by_row(family.mean)(index - shift), weights)
                level -= link(group_sums(fitted, groups.codes, groups.count) / mass) + shift
            levels.append(level)
        return Point(coef, levels)

    def loss_at(self, point: Point) -> float:
        fewest = self.by_distinct_row or self
        return fewest.loss(fewest.index(point))

    @cached_property
    def by_distinct_row(self) -> "Likelihood | None":
        """The likelihood is linear in the outcome, so equal rows act as one with their mean."""
        matrix = self.regressors.matrix
        if isinstance(matrix, PartitionedMatrix) or matrix.index is None:
            return None
        if self.regressors.effects or self.offset is not None:
            return None
        mass = np.bincount(matrix.index, self.weights, matrix.n_stored).astype(float)
        totals = np.bincount(matrix.index, weighted(self.y, self.weights), matrix.n_stored)
        if not mass.all():
            return None
        stored = Regressors(Matrix(matrix.rows, None, matrix.shift))
        return Likelihood(self.family, totals / mass, stored, mass)


@summed
def _total_loss(family: Family, index: Array, y: Array, weights: Array | None) -> float:
    def loss(rows: slice) -> Array:
        with np.errstate(over="ignore"):
            each = family.loss(index[rows], y[rows])
            return sums(each, weights_at(weights, rows))

    return sum(map(float, in_blocks(loss, len(y))))


@by_row
def _regression_terms(
    rule: Callable[..., tuple[Array, Array]],
    family: Family,
    index: Array,
    y: Array,
    weights: Array | None,
    floor: float,
) -> Array:
    both = np.empty((2, len(y)))

    def fill(rows: slice) -> None:
        score, curvature = rule(family, index[rows], y[rows])
        np.maximum(curvature, floor, out=both[1, rows])
        np.divide(score, both[1, rows], out=both[0, rows])
        if weights is not None:
            both[1, rows] *= weights[rows]

    in_blocks(fill, len(y))
    return both.T


def _newton(family: Family, index: Array, y: Array) -> tuple[Array, Array]:
    score, curvature = family.derivatives(index, y)
    return score, np.maximum(curvature, np.abs(score) * (1 / MAX_RESIDUAL))


def _fisher(family: Family, index: Array, y: Array) -> tuple[Array, Array]:
    score, curvature = family.derivatives(index, y)
    return score, curvature if family.is_canonical else family.information(index)


@dataclass(frozen=True, eq=False)
class Step:
    point: Point  # where it led
    index: Array  # at that point
    loss: float  # there, with any penalty; NaN for an unpenalised step too short to need checking
    gain: float  # the fall in the loss
    move: Array  # the change in each row's index, before any shortening
    outward: float  # the largest move towards an outcome that no index can reach
    other: float  # the largest move of any other kind


def newton_steps(
    likelihood: Likelihood,
    point: Point,
    solve: Callable[[Point, Array], Point] | None = None,
    penalty: Callable[[Point], float] = lambda point: 0.0,
    slack: float = 0.0,
    index: Array | None = None,
) -> Iterator[Step]:
    """Steps that lower the loss plus a `penalty`, for as long as the caller wants them.

    `solve(point, index)` gives the change to try. By default it is the unpenalised regression's.
    A step that raises the loss by more than `slack`, and rounding, is halved until it does not.
    `index` is that at `point`, if the caller has it.
    """
    regressors, best = likelihood.regressors, np.nan
    index = likelihood.index(point) if index is None else index
    total = float(sums(likelihood.y, likelihood.weights))
    for _ in range(MAX_STEPS):
        change = solve(point, index) if solve else regressors.step(*likelihood.working(index))
        trial, loss = point.plus(change), np.nan
        reached = likelihood.index(trial)
        move = reached - index
        outward, other = summed(_moves, np.maximum)(move, likelihood.y, likelihood.family.top)
        if solve or not max(outward, other) < SAFE:
            best = likelihood.loss(index) + penalty(point) if np.isnan(best) else best
            worst = best + slack + 1e-12 * (abs(best) + total)
            for halvings in range(1, MAX_HALVINGS):
                if (loss := likelihood.loss(reached) + penalty(trial)) <= worst:
                    break
                trial = point.plus(change, 0.5**halvings)
                reached = likelihood.index(trial)
            else:
                return
        yield Step(trial, reached, loss, best - loss, move, outward, other)
        point, index, best = trial, reached, loss


@dataclass(frozen=True, eq=False)
class Maximum:
    point: Point
    index: Array
    separated: Array | None = None  # if there is no maximum, a mask of rows that are the cause


def maximise(likelihood: Likelihood, start: Point | None = None) -> Maximum:
    if (distinct := likelihood.by_distinct_row) is not None:
        found, cells = maximise(distinct, start), likelihood.regressors.matrix.index
        separated = None if found.separated is None else found.separated[cells]
        return Maximum(found.point, found.index[cells], separated)
    step = None
    for step in newton_steps(likelihood, start or likelihood.start()):
        if max(step.outward, step.other) < SETTLED:
            return Maximum(step.point, step.index)
        if step.outward > RUNNING and step.other < STILL:
            outward = _outward(step.move, likelihood.y, likelihood.family.top)
            return Maximum(step.point, step.index, outward > RUNNING)
    if step is not None:
        # A maximum may lie so far in the tails that rounding hides it. That acts as separation.
        moving = np.abs(step.move) >= SETTLED
        if not sums(moving & ~likelihood.is_perfect(step.index)):
            return Maximum(step.point, step.index, moving)
    raise DataError(
        f"The {likelihood.family.name} regression did not converge. Some rows may be predicted "
        "almost perfectly: look for extreme values and rare categories, or use fewer terms."
    )


@by_row
def _outward(move: Array, y: Array, top: float) -> Array:
    """How far each row moves towards an outcome of zero or `top`, which no index can reach."""
    return np.abs(move) * _is_outward(move, y, top)


def _is_outward(move: Array, y: Array, top: float) -> Array:
    rises = move > 0
    return (rises & (y >= top)) | (~rises & (y <= 0))


def _moves(move: Array, y: Array, top: float) -> Array:
    def largest(rows: slice) -> tuple[float, float]:
        size = np.abs(move[rows])
        outward = size * _is_outward(move[rows], y[rows], top)
        return outward.max(), (size - outward).max()

    return np.max(in_blocks(largest, len(y)), axis=0)
