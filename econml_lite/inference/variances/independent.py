"""Variances for independent rows: the classical one, and White's sandwich."""

from dataclasses import dataclass

import numpy as np

from ...numerics.matrix import Matrix
from ...numerics.partitioned import by_row
from ...numerics.rows import Array, crossprod, in_blocks, side_by_side, weighted
from .. import support
from ..influence import Influence, joint_rows
from ..uncertainty import Uncertainty
from .base import Variance


class Classical(Variance):
    """Every row's error has the same variance."""

    short_name = "iid"
    independent_units = True

    def __str__(self) -> str:
        return "classical (iid)"

    def covariance(self, *influences: Influence) -> Array:
        weights = influences[0].weights
        errors = side_by_side(*(each.residual / np.sqrt(each.spare_rows) for each in influences))
        sigma = crossprod(errors, errors, weights)
        if len(influences) == 1:
            return sigma * (influences[0].mix.T @ influences[0].mix)
        directions = joint_rows(influences, [None] * len(influences))
        equation = np.repeat(range(len(influences)), [each.n_estimates for each in influences])
        return sigma[np.ix_(equation, equation)] * directions.gram(weights)

    def _supported(self, *influences: Influence) -> Uncertainty:
        return self.estimate(*influences)


@dataclass(frozen=True)
class Robust(Variance):
    """White's sandwich, where `kind` is "HC0" to "HC3"; or just "robust", for cross-fitting."""

    kind: str = "robust"
    independent_units = True

    def __str__(self) -> str:
        return "robust" if self.kind == "robust" else f"robust ({self.kind})"

    @property
    def short_name(self) -> str:
        return self.kind

    @property
    def needs_leverage(self) -> bool:  # type: ignore[override]
        return self.kind in ("HC2", "HC3")

    def of_sums(
        self, rows: Matrix, errors: Array | None = None, bread: Array | None = None
    ) -> Array:
        meat = rows.gram(None if errors is None else errors**2)
        return meat if bread is None else bread @ meat @ bread.T

    def covariance(self, *influences: Influence) -> Array:
        """The first equation may have many estimates, so its rows are never spelled out."""
        first, *others = influences
        if not others or any(each.regressors.matrix.is_lean for each in others):
            return super().covariance(*influences)
        regressors, scores, bread = first.regressors.matrix, self.scores(first), first.bread.T
        rows = side_by_side(*(weighted(each.directions(), self.scores(each)) for each in others))
        own = self.of_sums(regressors, scores, bread)
        shared = bread @ regressors.crossprod(weighted(rows, scores))
        return np.block([[own, shared], [shared.T, self.of_sums(Matrix.of(rows))]])

    def scores(self, influence: Influence) -> Array:
        if self.kind == "HC0":
            return influence.scores
        if not self.needs_leverage:
            return super().scores(influence)
        leverages = influence.own_leverage, influence.earlier_leverage
        return _enlarged(influence.scores, *leverages, self.kind == "HC2")

    def _supported(self, *influences: Influence) -> Uncertainty:
        if self.kind != "HC3":
            return super()._supported(*influences)
        # HC3 is the jackknife, which errs on the wide side however few rows matter.
        return self.estimate(*influences).withholding(*support.examine(influences, {})[0])


@by_row
def _enlarged(scores: Array, own: Array, earlier: Array | float | None, by_root: bool) -> Array:
    """Each score over one less its leverage, or over the root of that."""
    enlarged = np.empty(len(scores))
    others = np.broadcast_to(0.0 if earlier is None else earlier, own.shape)

    def fill(rows: slice) -> None:
        room = 1 - (own[rows] + others[rows])
        room[room <= 1e-8] = np.inf  # a row of leverage one adds nothing
        np.divide(scores[rows], np.sqrt(room) if by_root else room, out=enlarged[rows])

    in_blocks(fill, len(scores))
    return enlarged
