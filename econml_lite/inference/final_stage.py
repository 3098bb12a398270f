"""The last step of every estimator: solve E[z (y - d theta)] = 0 for prepared y, d and z.

FWL and post-Lasso pass residuals, and DML passes cross-fitted residuals or a doubly robust signal.
With more instruments than treatments, z becomes the first stage's fitted value: that is 2SLS.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..errors import DataError
from ..numerics.least_squares import SHARE_OF_SPREAD, LeastSquares
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, Groups, side_by_side, sums_of_squares
from .cluster_grams import ClusterGrams, regress


@dataclass(frozen=True, eq=False)
class Score:
    """The moment condition E[instruments * (outcome - treatments @ theta)] = 0.

    `treatments` defaults to 1, so that theta is the mean of `outcome`. `instruments` defaults to
    the treatments.

    Parameters
    ----------
    outcome, treatments, instruments
        A value for each row; the last two may have several columns.
    partialled, leverage, controls, effects, cross_fitted, cluster_grams
        What was fitted to the same rows beforehand, for small-sample corrections: the number of
        parameters, each row's leverage, the regression on the controls, the fixed effects,
        whether the predictions were held out, and each cluster's sums of products. An estimand of
        your own leaves these alone.
    """

    outcome: Array
    treatments: Array | Matrix | None = None
    instruments: Array | Matrix | None = None
    partialled: int = 0
    leverage: Array | float | None = None
    controls: LeastSquares | None = None
    effects: Sequence[Groups] = ()
    cross_fitted: bool = False
    cluster_grams: ClusterGrams | None = None  # of the controls, the outcome and the treatments

    @property
    def d(self) -> Array:
        """The treatments as columns."""
        if isinstance(self.treatments, Matrix):
            return self.treatments.to_array()
        return side_by_side(
            np.ones_like(self.outcome) if self.treatments is None else self.treatments
        )

    @property
    def z(self) -> Array:
        """The instruments as columns."""
        if isinstance(self.instruments, Matrix):
            return self.instruments.to_array()
        return self.d if self.instruments is None else side_by_side(self.instruments)

    @property
    def z_matrix(self) -> Matrix:
        """The instruments, without filling in sparse ones."""
        return self.instruments if isinstance(self.instruments, Matrix) else Matrix.of(self.z)


@dataclass(frozen=True, eq=False)
class Solution:
    score: Score
    stage: LeastSquares  # of the outcome on z
    residual: Array
    cluster_grams: ClusterGrams | None = None  # of any controls, z and the residual

    @property
    def coef(self) -> Array:
        return self.stage.matrix.unshift(self.stage.coef[:, 0])[self.stage.kept]

    @property
    def n_parameters(self) -> int:
        return self.score.partialled + self.stage.rank


def solve(score: Score, weights: Array | None = None, left_out: Groups | None = None) -> Solution:
    """`left_out` are the clusters of a jackknife to come, whose sums are gathered on the way."""
    y = side_by_side(score.outcome)
    if score.instruments is None:
        regressors = (
            score.treatments if isinstance(score.treatments, Matrix) else Matrix.of(score.d)
        )
        earlier = score.cluster_grams
        if earlier and earlier.holds(score.controls, score.outcome, score.treatments):
            stage = LeastSquares(regressors, y, weights, earlier.moments(regressors.n_columns))
            grams = earlier.after(stage.coef[:, 0])
        else:
            stage, grams = regress(regressors, y, weights, None if score.controls else left_out)
        return Solution(score, stage, stage.residuals[:, 0], grams if stage.by_gram else None)
    d, z = score.d, score.z_matrix
    fitted = z.matvec(LeastSquares(z, d, weights).coef)
    stage = LeastSquares(Matrix.of(fitted), y, weights)
    unmoved = sums_of_squares(fitted, weights) <= SHARE_OF_SPREAD**2 * sums_of_squares(d, weights)
    if unmoved.any() or stage.rank < d.shape[1]:
        raise DataError(
            "The instruments do not move every treatment separately once the controls are held "
            "fixed, so the effects are not identified. Add an instrument or drop a treatment."
        )
    return Solution(score, stage, score.outcome - d @ stage.coef[:, 0])
