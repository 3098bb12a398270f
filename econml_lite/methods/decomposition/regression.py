"""One regression's part in a decomposition: some means of the controls, times its coefficients.

Both factors are estimated, so each row moves such a product in two ways.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...inference.variances.base import Variance
from ...model_frame.design import Design
from ...numerics.absorb import absorb
from ...numerics.least_squares import LeastSquares
from ...numerics.leave_out import LEVERAGE_OF_ONE
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, Groups, side_by_side, weighted, weights_at
from .arranged import Arranged
from .by_row import ByRow, Contributions, Multiplier

MEAN_0, MEAN_1, GAP = np.array([[1.0, 0], [1, 1], [0, 1]])
UNIDENTIFIED = 1e-7  # as a share of the size of what should cancel


@dataclass(frozen=True, eq=False)
class Parts:
    """Some estimates that are linear in the outcome. The last axis of each array runs over them."""

    values: Array
    rows: ByRow  # each row's contribution to the error
    on_outcome: ByRow  # the weight of each row's outcome
    unknown: Array  # how far each depends on coefficients that the data do not identify

    def plus(self, other: "Parts", times: float = 1.0) -> "Parts":
        return Parts(
            self.values + times * other.values,
            self.rows.plus(other.rows, times),
            self.on_outcome.plus(other.on_outcome, times),
            np.vstack([self.unknown, other.unknown]),
        )

    def summed(self, blocks: Sequence[Sequence[int]]) -> "Parts":
        """The sum of the estimates at each list of positions."""
        members = np.zeros((len(self.values), len(blocks)))
        for j, block in enumerate(blocks):
            members[block, j] = 1

        def sums(array: Array) -> Array:
            return array @ members

        return Parts(
            sums(self.values),
            self.rows.mapped(sums, len(blocks)),
            self.on_outcome.mapped(sums, len(blocks)),
            sums(self.unknown),
        )

    @property
    def identified(self) -> Array:
        return ~(np.abs(self.unknown) > UNIDENTIFIED).any(axis=0)


def enlargement(leverage: Array, variance: Variance) -> Array:
    """Fitting shrinks the residuals. HC2's factor undoes that, unless HC0 or HC3 was chosen."""
    power = {"HC0": 0, "HC3": 1}.get(variance.short_name, 0.5)
    return np.where(leverage < LEVERAGE_OF_ONE, 1 - leverage, np.inf) ** -power


class Means:
    """The regression on the groups alone. A contrast of its coefficients is a contrast of means.

    For two groups, (1, 0) is the mean in group 0, (1, 1) that in group 1, and (0, 1) their gap.
    """

    def __init__(self, design: Design, variance: Variance, sample: Arranged):
        self._own = np.r_[0, sample.matrix.n_columns - np.arange(len(design.d), 0, -1)]
        self._sample, self._matrix = sample, sample.matrix.select(self._own)
        cross, nothing = sample.products_with(self._own), np.empty((design.nobs, 0))
        fit = LeastSquares(
            self._matrix, nothing, sample.weights, (cross[:, self._own], cross[:, :0])
        )
        self._inverse = fit.inverse_root @ fit.inverse_root.T
        self._unshifted = fit.inverse_root @ self._matrix.unshift(fit.inverse_root).T
        self._enlargement = enlargement(fit.leverage(), variance)
        # Every feature's coefficients in this regression.
        self._slopes, self._contrasts = self._inverse @ cross, self._unshifted.T @ cross

    def of_features(self, contrast: Array) -> Array:
        return contrast @ self._contrasts

    def weights_of(self, contrast: Array) -> Array:
        """The contrast, as a weighted sum of the rows."""
        return weighted(self._matrix.matvec(self._unshifted @ contrast), self._sample.weights)

    def errors(self, coef: Array, contrast: Array) -> ByRow:
        """Each row's contribution to the error in that contrast of features @ coef."""
        residual = coef.copy()
        residual[self._own] -= self._slopes @ coef
        if len(self._sample.groups) == 1:
            multiplier = Multiplier(
                self._sample.everyone, self.weights_of(contrast) * self._enlargement
            )
            return ByRow(self._sample, {multiplier: residual}, coef.shape[1])
        # Every contrast mixes the same two means, so sums of contrasts need no further multipliers.
        mix = zip(self._in_groups, [contrast[0] - contrast[1], contrast[1]], strict=True)
        pieces = {multiplier: times * residual for multiplier, times in mix if times}
        return ByRow(self._sample, pieces, coef.shape[1])

    @cached_property
    def _in_groups(self) -> list[Multiplier]:
        values = np.abs(self.weights_of(GAP)) * self._enlargement
        return [Multiplier(rows, values[rows]) for rows in self._sample.groups]

    def of(self, outcome: Array, contrast: Array) -> Parts:
        sample, weights = self._sample, self.weights_of(contrast)
        coef = self._inverse @ self._matrix.crossprod(weighted(outcome, sample.weights))
        errors = weights * self._enlargement * (outcome - self._matrix.matvec(coef))
        rows, on_outcome = (
            ByRow.outer(sample, Multiplier(sample.everyone, each), np.ones(1))
            for each in (errors, weights)
        )
        return Parts(weights @ side_by_side(outcome), rows, on_outcome, np.empty((0, 1)))


class Regression:
    """Of some outcomes on the terms, in a group's `rows` or in all, perhaps beside the groups."""

    def __init__(
        self,
        sample: Arranged,
        variance: Variance,
        owners: Array,
        rows: slice,
        beside_groups: bool = False,
    ):
        self._sample, self._rows, self._owners, self._variance = sample, rows, owners, variance
        self._weights = weights_at(sample.weights, rows)
        matrix = sample.corner(rows, None if beside_groups else len(owners))
        self._shift, outcomes, k = matrix.shift, sample.outcomes[rows], matrix.n_columns
        if sample.swept is None:
            gram, cross = sample.moments(rows)
            self._fit = LeastSquares(matrix, outcomes, self._weights, (gram[:k, :k], cross[:k]))
        else:
            self._fit = LeastSquares(*self._sweep(sample.swept, matrix, outcomes), self._weights)

    def _sweep(self, swept: Groups, matrix: Matrix, outcomes: Array) -> tuple[Matrix, Array]:
        """Take out each level's means, and keep them. A level with no rows here gets zeros."""
        codes, k = swept.codes[self._rows], outcomes.shape[1]
        self._mass = np.bincount(codes, self._weights, swept.count)
        present = Groups.among(codes, swept.count)
        absorbed = absorb([outcomes, matrix.to_array()], [present], self._weights)
        means = np.zeros((swept.count, k + matrix.n_columns))
        means[self._mass > 0] = absorbed.levels[0]
        self._outcome_means, self._column_means = means[:, :k], means[:, k:]
        return Matrix(absorbed.left[:, k:]), absorbed.left[:, :k]

    def times(self, means: Means, contrast: Array, blocks: Array, outcome: int = 0) -> Parts:
        """A contrast of the controls' means, times the coefficients, summed in blocks of terms.

        `blocks` has a row for each term, and a 0/1 column for each sum.
        """
        sample, shift, swept = self._sample, self._shift, self._sample.swept
        assert shift is not None
        chosen = np.zeros((len(shift), blocks.shape[1]))  # the groups' dummies are in none
        chosen[: len(self._owners)] = blocks[self._owners]

        # Each block's fitted value in every row, whose mean is a sample's.
        coef, by_level = self._fit.coef[:, outcome].copy(), None
        if swept is not None:
            levels = self._outcome_means[:, outcome] - self._column_means @ coef
            coef[0] = levels.mean()
            by_level = np.outer(levels - coef[0], blocks[-1])
        coef[0] -= shift @ coef
        by_column = chosen * coef[:, None]
        by_column[0] += shift @ by_column
        fitted = self._on_features(by_column, by_level)

        # The same estimates, as combinations of the coefficients, and so of the outcomes.
        total, mean = contrast[0], means.of_features(contrast)  # the weights sum to the first
        on_columns = chosen * (mean[: len(shift)] + total * shift)[:, None]
        on_columns[0] = total * chosen[0]
        on_columns -= np.outer(shift, on_columns[0])
        on_levels = None
        if swept is not None:
            on_levels = np.outer(mean[-swept.count :] - total / swept.count, blocks[-1])
            on_levels += on_columns[0] / swept.count
        directions, unknown = self._as_sums_of_outcomes(on_columns, on_levels)

        count = blocks.shape[1]
        through_coef = ByRow(sample, {self._scores[outcome]: directions}, count)
        on_outcome = ByRow(sample, {self._mass_of_rows: directions}, count)
        if len(unknown):
            unknown = unknown / np.abs(means.weights_of(contrast)).sum()
        rows = means.errors(fitted, contrast).plus(through_coef)
        return Parts(mean @ fitted, rows, on_outcome, unknown)

    def _on_features(self, by_column: Array, by_level: Array | None) -> Array:
        coef = np.zeros((self._sample.n_features, by_column.shape[1]))
        coef[: len(by_column)] = by_column
        if by_level is not None:
            coef[-len(by_level) :] = by_level
        return coef

    def _as_sums_of_outcomes(
        self, on_columns: Array, on_levels: Array | None
    ) -> tuple[Array, Array]:
        """The features' mix that weights the outcomes, and what no weights can give."""
        root = self._fit.inverse_root
        if on_levels is not None:
            on_columns = on_columns - self._column_means.T @ on_levels
        by_column, by_level = root @ (root.T @ on_columns), None
        unknown = self._relations.T @ on_columns
        if on_levels is not None:
            by_level = on_levels / np.where(self._mass > 0, self._mass, np.inf)[:, None]
            by_level -= self._column_means @ by_column
            unknown = np.vstack([unknown, on_levels[self._mass == 0]])
        return self._on_features(by_column, by_level), unknown

    @cached_property
    def _relations(self) -> Array:
        """For each redundant column, coefficients that give zero in every row of this fit."""
        fit, root = self._fit, self._fit.inverse_root
        redundant = np.setdiff1d(np.arange(len(root)), fit.kept)
        relations = np.zeros((len(root), len(redundant)))
        if not len(redundant):
            return relations
        relations[redundant, np.arange(len(redundant))] = 1
        for _ in range(2):  # the second round removes the rounding error of the first
            left = weighted(fit.matrix.matvec(relations), self._weights)
            relations -= root @ (root.T @ fit.matrix.crossprod(left))
        size = self._sample.sizes[: len(root)] @ np.abs(relations)
        return relations / np.where(size > 0, size, 1)

    @cached_property
    def _leverages(self) -> tuple[Array, Array | float]:
        """In the columns, and in the swept effect."""
        swept = self._sample.swept
        if swept is None:
            return self._fit.leverage(), 0.0
        in_level = 1 / self._mass[swept.codes[self._rows]]
        return self._fit.leverage(), weighted(in_level, self._weights)

    @cached_property
    def _errors(self) -> Array:
        leverage, in_level = self._leverages
        swept, order = self._sample.swept, self._sample.order
        clusters = (Groups(way.codes[order], way.count) for way in self._variance.clusters.values())
        # An effect within a cluster takes nothing from that cluster's sum.
        if swept is not None and not any(map(swept.nested_in, clusters)):
            leverage = leverage + in_level
        return weighted(self._fit.residuals, enlargement(leverage, self._variance))

    @cached_property
    def _scores(self) -> list[Multiplier]:
        return [
            Multiplier(self._rows, weighted(errors, self._weights)) for errors in self._errors.T
        ]

    @cached_property
    def _mass_of_rows(self) -> Multiplier:
        return Multiplier(self._rows, weighted(np.ones(self._fit.matrix.n_rows), self._weights))

    def unseen_variance(self, on_outcome: ByRow) -> Array:
        """Roughly what the rows that are fitted exactly, and so show no error, add to each sum."""
        leverage, in_level = self._leverages
        exact = leverage + in_level >= LEVERAGE_OF_ONE
        if not exact.any():
            return np.zeros(on_outcome.n_estimates)
        noise = self._sample.outcomes[:, 0].var()
        if not exact.all():
            noise = np.mean(self._errors[~exact] ** 2)
        chosen = np.zeros(len(self._sample.order), dtype=bool)
        chosen[self._rows] = exact
        return noise * Contributions(on_outcome).squares(chosen)
