"""What a method hands to a variance: how each row moves the estimates.

To first order every estimator here is a weighted regression, so that is how it is described. The
regression's other columns and fixed effects come along, because small-sample corrections need them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from ..errors import DataError
from ..numerics.absorb import parameters
from ..numerics.combined import Combined, combined, together
from ..numerics.grouped_gram import grouped_gram, grouped_squares
from ..numerics.least_squares import LeastSquares
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, Groups, group_sums, side_by_side, sums, weighted, weights_at
from .cluster_grams import MOST_CELLS, ClusterGrams
from .final_stage import Solution

SHARE_CELLS = 2**22
FEWEST_AT_ONCE = 16  # estimates; in partitions, each lot takes a pass


@dataclass(frozen=True, eq=False)
class Orthonormal:
    """Columns such that `matrix` times `root` is orthonormal under the regression's weights."""

    matrix: Matrix
    root: Array

    @classmethod
    def of(cls, fit: LeastSquares) -> "Orthonormal":
        if fit.by_gram:
            return cls(fit.matrix, fit.inverse_root)
        # Sums of products of ill-conditioned columns would lose the digits that QR has saved.
        return cls(fit.matrix.times(fit.inverse_root), np.eye(fit.rank))

    @classmethod
    def spanning(cls, matrix: Matrix, weights: Array | None) -> "Orthonormal":
        return cls.of(LeastSquares(matrix, matrix.matvec(np.zeros((matrix.n_columns, 0))), weights))

    @property
    def rank(self) -> int:
        return self.root.shape[1]

    def __getstate__(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if key != "row_squares"}

    @cached_property
    def row_squares(self) -> Array:
        return self.matrix.row_squares(self.root)

    def coordinates(self, weighted_values: Array) -> Array:
        return self.root.T @ self.matrix.crossprod(weighted_values)

    def projection(self, weighted_values: Array) -> Array:
        return self.matrix.matvec(self.root @ self.coordinates(weighted_values))


@dataclass(frozen=True, eq=False)
class Influence:
    """The error in the estimates is the sum over rows of direction * weight * residual.

    The directions are the orthonormal `regressors` times `mix`. Any `controls` and `effects` have
    been partialled out of the regressors and of the residual.
    """

    regressors: Orthonormal
    mix: Array  # regressors x estimates
    residual: Array
    weights: Array | None = None
    controls: Orthonormal | None = None
    effects: Sequence[Groups] = ()
    partialled: int = 0  # parameters fitted beside the regressors
    earlier_leverage: Array | float | None = None  # of each row, in those fits
    instrumented: tuple[Matrix, Array] | None = None  # the instruments, and the treatments
    asymptotic: bool = False  # cross-fitted residuals have not been shrunk by fitting
    cluster_grams: ClusterGrams | None = None

    @classmethod
    def of(cls, solution: Solution) -> "Influence":
        score, stage = solution.score, solution.stage
        found = cls(
            Orthonormal.of(stage),
            stage.matrix.unshift(stage.inverse_root)[stage.kept].T,
            solution.residual,
            stage.weights,
            Orthonormal.of(score.controls) if score.controls else None,
            score.effects,
            score.partialled,
            score.leverage,
            None if score.instruments is None else (score.z_matrix, score.d),
            score.cross_fitted,
        )
        if isinstance(found.regressors.matrix, Combined) and found._is_long_regression:
            return found._with_controls_inside(found.regressors.matrix)
        if (known := solution.cluster_grams) is None:
            return found
        if score.controls and not score.controls.rank:  # then they are no part of the jackknife
            unused = score.controls.matrix.n_columns
            known = replace(known, grams=known.grams[:, unused:, unused:])
        return replace(found, cluster_grams=known.of(*found._columns))

    @property
    def _is_long_regression(self) -> bool:
        return self.controls is not None and not self.effects and self.earlier_leverage is None

    def _with_controls_inside(self, regressors: Combined) -> "Influence":
        """By FWL the same, but with the dummies still apart, as the jackknife likes them."""
        assert self.controls is not None
        earlier = np.zeros((len(regressors.mix), self.controls.rank))
        earlier[: len(self.controls.root)] = self.controls.root  # the source starts with them
        root = np.hstack([earlier, regressors.mix @ self.regressors.root])
        return replace(
            self,
            regressors=Orthonormal(regressors.source, root),
            mix=np.vstack([np.zeros((self.controls.rank, self.n_estimates)), self.mix]),
            controls=None,
            partialled=self.partialled - self.controls.rank,
        )

    @property
    def _columns(self) -> tuple[object, ...]:
        return self.controls, self.regressors, self.residual, self.weights

    def known_grams(self, clusters: Groups) -> Array | None:
        """Each cluster's Gram matrix of the controls, regressors and residual, if it is known."""
        known = self.cluster_grams
        if known and known.clusters is clusters and known.holds(*self._columns):
            return known.grams
        return None

    @classmethod
    def of_regression(
        cls, regressors: Matrix, residual: Array, weights: Array | None = None, **more: object
    ) -> "Influence":
        """For the coefficients of these columns, less any that earlier ones explain."""
        fit = LeastSquares(regressors, side_by_side(residual)[:, :0], weights)
        mix = regressors.unshift(fit.inverse_root)[fit.kept].T
        return cls(Orthonormal.of(fit), mix, residual, weights, **more)  # type: ignore[arg-type]

    @classmethod
    def of_means(
        cls, rows: Array, sides: Array | None = None, weights: Array | None = None
    ) -> "Influence":
        """For one estimate that is a sum of means, given each row's influence on it.

        `sides` has a column for each mean, which holds the size of each row's part in it: the
        treated rows and the untreated ones, say. By default there is one, over all the rows.
        """
        sides = side_by_side(np.ones_like(rows)) if sides is None else sides
        mass = weighted(sides @ np.ones(sides.shape[1]), weights)
        member = 1.0 * (sides > 0)
        totals = sums(weighted(member, mass))
        member, totals = member[:, totals > 0], totals[totals > 0]
        mass = np.where(mass > 0, mass, 1)
        direction = member @ (1 / totals)
        residual = rows / (mass * np.where(direction > 0, direction, np.inf))
        span = Orthonormal(Matrix.of(member), np.diag(totals**-0.5))
        return cls(span, totals[:, None] ** -0.5, residual, mass, asymptotic=True)

    @property
    def n_rows(self) -> int:
        return len(self.residual)

    @property
    def n_estimates(self) -> int:
        return self.mix.shape[1]

    @property
    def n_parameters(self) -> int:
        return self.partialled + self.regressors.rank

    @property
    def spare_rows(self) -> int:
        return check_spare_rows(self.n_rows, self.n_parameters)

    def less_nested(self, clusters: Iterable[Groups]) -> "Influence":
        """Not counting the fixed effects that are nested in some clusters, as in fixest."""
        nested = parameters(self.effects) - parameters(self.effects, list(clusters))
        return replace(self, partialled=self.partialled - nested)

    @cached_property
    def bread(self) -> Array:
        """The directions are the regressors' own columns times this."""
        return self.regressors.root @ self.mix

    @property
    def scores(self) -> Array:
        return weighted(self.residual, self.weights)

    def directions(self) -> Array:
        """How each row's outcome moves the estimates, per unit of weight."""
        return self.regressors.matrix.matvec(self.bread)

    def rows(self) -> Array:
        """Each row's contribution to the error in the estimates."""
        return weighted(self.directions(), self.scores)

    @property
    def own_leverage(self) -> Array:
        """Each row's leverage in the regressors alone."""
        return weighted(self.regressors.row_squares, self.weights)

    def of_some(self, rows: Array) -> "Influence":
        """These rows' directions, residuals and weights, as they are in the whole fit."""
        regressors = replace(self.regressors, matrix=self.regressors.matrix.take(rows))
        return Influence(regressors, self.mix, self.residual[rows], weights_at(self.weights, rows))

    def shares(self) -> Iterator[Array]:
        """The part of each estimate's variance that each row would give, were all equally noisy.

        They come a few estimates at a time, since rows by estimates may not fit in memory.
        """
        unit_bread = self.bread / np.linalg.norm(self.mix, axis=0)
        count = max(SHARE_CELLS // self.n_rows, FEWEST_AT_ONCE)
        for start in range(0, self.n_estimates, count):
            directions = self.regressors.matrix.matvec(unit_bread[:, start : start + count])
            yield weighted(directions**2, self.weights)

    def shares_of(self, groups: Groups) -> Array:
        """The same, for each group of rows."""
        unit_bread = self.bread / np.linalg.norm(self.mix, axis=0)
        if self.regressors.matrix.is_lean and self.n_estimates >= FEWEST_AT_ONCE:
            directions = together([combined(self.regressors.matrix, unit_bread)])
            if 2 * groups.count * directions.source.dense.shape[1] <= self.n_rows:
                return grouped_squares(directions, self.weights, groups)
        if (grams := self._own_grams(groups)) is not None:
            return np.array([(unit_bread * (gram @ unit_bread)).sum(axis=0) for gram in grams])
        return np.hstack([group_sums(each, groups.codes, groups.count) for each in self.shares()])

    def _own_grams(self, groups: Groups) -> Iterable[Array] | None:
        """Each group's Gram matrix of the regressors, if that is quicker than their directions."""
        matrix = self.regressors.matrix
        width, known = matrix.n_columns, self.known_grams(groups)
        if not FEWEST_AT_ONCE <= width <= 2 * self.n_estimates:
            return None
        if known is not None:
            return known[:, -width - 1 : -1, -width - 1 : -1]
        if matrix.n_stored < self.n_rows or groups.count * width > self.n_rows / 4:
            return None
        if groups.count * width**2 <= MOST_CELLS:
            return grouped_gram([matrix], self.weights, groups.codes, groups.count)
        return None


def joint_rows(influences: Sequence[Influence], scales: Iterable[Array | None]) -> Matrix:
    """The directions of several equations side by side, with each one's rows times its scale."""
    each = [
        combined(influence.regressors.matrix, influence.bread).scaled(scale)
        for influence, scale in zip(influences, scales, strict=True)
    ]
    if any(rows.is_lean for rows in each):
        return reduce(Matrix.joined, each)
    return Matrix.of(side_by_side(*(rows.to_array() for rows in each)))


def check_spare_rows(n_rows: int, n_parameters: int) -> int:
    if n_rows <= n_parameters:
        raise DataError(
            f"The model has {n_parameters:,} free parameters and only {n_rows:,} rows. Use fewer "
            "controls, or let el.post_lasso choose among them."
        )
    return n_rows - n_parameters
