"""One regression's part in a decomposition: some means of the controls, times its coefficients.

Both factors are estimated, so each row moves such a product in two ways.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ...inference.variances.base import Variance
from ...numerics.absorb import absorb
from ...numerics.least_squares import LeastSquares
from ...numerics.leave_out import LEVERAGE_OF_ONE
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, Groups, weighted, weights_at
from .arranged import Arranged
from .by_row import ByRow, Contributions, Multiplier
from .means import GroupMeans, Slopes, enlargement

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

    def times(
        self, means: GroupMeans | Slopes, contrast: Array, blocks: Array, outcome: int = 0
    ) -> Parts:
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
            unknown = unknown / means.size_of(contrast)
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
