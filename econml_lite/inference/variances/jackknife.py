"""Clustered errors that allow for each cluster's leverage, and so hold when clusters are few.

The jackknife's V is the sum over clusters of (estimate without the cluster - estimate)². It errs on
the wide side by a factor that the design determines, which Hansen (2025) divides out. CR3 uses
(G - 1) / G instead, and CR2 adjusts the residuals by the square root of what the jackknife does.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...model_frame.design import Design
from ...numerics.absorb import parameters
from ...numerics.combined import combined
from ...numerics.rows import Array, Groups, take_rows, weighted
from .. import support
from ..cluster_columns import nested_and_crossing
from ..deletions import Deletions
from ..held_effects import shortfall
from ..influence import Influence, joint_rows
from ..satterthwaite import QuadraticForm
from ..uncertainty import Caution, Uncertainty
from .clustered import Clustered, two_way
from .independent import Robust

MANY_CLUSTERS = 2000  # beyond this, those with under an even share of 2,000 count as light

LIGHT = (
    "The jackknife is approximate: it ignores the leverage of clusters that hold under "
    f"1/{MANY_CLUSTERS:,} of the variation."
)
HELD = (
    "The correction for leverage is approximate: fixed effects with many levels cross the "
    "clusters. They are not estimated afresh without each one; what that takes from the variance "
    "is measured and put back."
)


class _Changes(NamedTuple):
    """One equation's estimates less those without each cluster, and what is known of them."""

    changes: Array  # clusters x estimates
    scale: Array
    own_df: Array
    form: QuadraticForm | None
    alone: Array  # the estimates that some cluster identifies by itself
    remarks: list[str]


@dataclass(frozen=True, eq=False)
class Jackknife(Clustered):
    """`kind` is "jackknife", "CR2" or "CR3"."""

    kind: str = "jackknife"
    needs_regression = True

    @property
    def short_name(self) -> str:  # type: ignore[override]
        return self.kind

    @property
    def left_out(self) -> Groups | None:
        fewest = min(self.clusters.values(), key=lambda groups: groups.count)
        return fewest if fewest.count <= MANY_CLUSTERS else None

    def covariance(self, *influences: Influence) -> Array:
        return self.estimate(*influences).covariance

    def estimate(self, *influences: Influence) -> Uncertainty:
        return self._both_ways(influences)[0]

    def _supported(self, *influences: Influence) -> Uncertainty:
        found, reasons = self._both_ways(influences)
        return found.withholding(*reasons)

    def of_shared_regressors(self, *influences: Influence) -> tuple[Array, float, float]:
        """Scales and degrees of freedom depend only on the regressors, so one set serves all."""
        (name, clusters), *second = self._ways()
        if second or self.kind == "CR3":
            return super().of_shared_regressors(*influences)
        first = _leave_each_out(influences[0], clusters, self.kind)
        others = [_leave_each_out(each, clusters, self.kind, False) for each in influences[1:]]
        _, factor, df = self._one_way([first], name, clusters)[0].joint_test()
        form = first.form
        scaling = form.scaling() if form and form.has_joint_df else np.diag(first.scale)
        changes = np.hstack([each.changes @ scaling.T for each in (first, *others)])
        return changes.T @ changes, factor, df

    def _ways(self) -> list[tuple[str, Groups]]:
        """The coarser clusters first, and alone if they hold the others."""
        ways = sorted(self.clusters.items(), key=lambda way: way[1].count)
        return ways[:1] if len(ways) == 2 and ways[1][1].nested_in(ways[0][1]) else ways

    def _both_ways(self, influences: Sequence[Influence]) -> tuple[Uncertainty, list[Caution]]:
        def one_way(name: str, clusters: Groups) -> tuple[Uncertainty, Caution]:
            options = clusters, self.kind, self.kind != "CR3"
            return self._one_way([_leave_each_out(e, *options) for e in influences], name, clusters)

        ways = self._ways()
        found, reasons = zip(*(one_way(*way) for way in ways), strict=True)
        if len(ways) == 1:
            return found[0], list(reasons)

        rows = joint_rows(influences, (each.scores for each in influences))
        shared = Clustered({"cells": ways[0][1].crossed(ways[1][1])}).of_sums(rows)
        covariance = two_way(found[0].covariance + found[1].covariance, shared)
        # Allowing for more dependence must not shrink an error (MacKinnon, Nielsen and Webb 2024).
        each_way = np.array([np.diag(each.covariance) for each in found])
        variance = np.maximum(np.diag(covariance), each_way.max(axis=0))
        lift = np.sqrt(variance / np.maximum(np.diag(covariance), 1e-300))
        own_df = None if self.kind == "CR3" else np.minimum(found[0].each_df, found[1].each_df)
        remarks = list(dict.fromkeys([*found[0].remarks, *found[1].remarks]))
        both = Uncertainty(covariance * np.outer(lift, lift), found[0].df, own_df, remarks=remarks)
        return both, list(reasons)

    def _one_way(
        self, found: Sequence[_Changes], name: str, clusters: Groups
    ) -> tuple[Uncertainty, Caution]:
        changes = np.hstack([each.changes * each.scale for each in found])
        covariance, df = changes.T @ changes, clusters.count - 1
        remarks = list(dict.fromkeys(remark for each in found for remark in each.remarks))
        reason = support.one_cluster(np.concatenate([each.alone for each in found]), name)
        if self.kind == "CR3":
            return Uncertainty(covariance * df / clusters.count, df, remarks=remarks), reason
        own_df = np.minimum(np.concatenate([each.own_df for each in found]), df)
        form = found[0].form if len(found) == 1 else None
        return Uncertainty(covariance, df, own_df, form, remarks=remarks), reason


@dataclass(frozen=True)
class BellMcCaffrey(Robust):
    """CR2 when each row is a cluster: HC2, on each coefficient's own degrees of freedom."""

    kind: str = "HC2"
    needs_regression = True

    def __str__(self) -> str:
        return "robust (HC2, Bell-McCaffrey)"

    def fitted_to(self, design: Design) -> "BellMcCaffrey":
        np.asarray(design.y)  # refuses data that are read in partitions
        return self

    def estimate(self, *influences: Influence) -> Uncertainty:
        plain, n = super().estimate(*influences), influences[0].n_rows
        rows = Jackknife({"rows": Groups(np.arange(n), n)}, "CR2").estimate(*influences)
        form = rows.form and replace(rows.form, value=plain.covariance)
        return replace(plain, own_df=np.minimum(rows.each_df, plain.df), form=form)

    def _supported(self, *influences: Influence) -> Uncertainty:
        return self.estimate(*influences).withholding(*support.examine(influences, {})[0])


def _leave_each_out(
    influence: Influence, clusters: Groups, kind: str, with_moments: bool = True
) -> _Changes:
    k, target = influence.n_estimates, influence.mix.T @ influence.mix
    changes, light = np.zeros((clusters.count, k)), np.zeros((k, k))
    heavy, shares = np.ones(clusters.count, dtype=bool), None
    if kind == "jackknife" and clusters.count > MANY_CLUSTERS:
        shares = influence.shares_of(clusters)
        heavy = (
            np.maximum(shares.max(axis=1), clusters.sizes / influence.n_rows) > 1 / MANY_CLUSTERS
        )
    if not heavy.all():  # these get CR1's terms
        totals = influence.regressors.matrix.group_sums(
            influence.scores, clusters.codes, clusters.count
        )
        changes = totals @ influence.bread
        light = target
        if heavy.any():
            counted = weighted(take_rows(1.0 * ~heavy, clusters.codes), influence.weights)
            light = combined(influence.regressors.matrix, influence.bread).gram(counted)
        changes *= _light_factor(influence, clusters)
    remarks = [] if heavy.all() else [LIGHT]
    if not heavy.any():
        return _Changes(changes, np.ones(k), np.full(k, np.inf), None, np.zeros(k, bool), remarks)

    deletions = Deletions.of(influence, clusters, heavy, kind)
    regression = deletions.regression
    terms = deletions.effects(with_moments=with_moments)
    changes[heavy] = terms.changes[heavy]
    if influence.asymptotic:  # groups' intercepts and slopes that were fitted after the learners
        fitted = max(influence.partialled - max(parameters(influence.effects), 1), 0)
        changes[heavy] *= np.sqrt(influence.n_rows / max(influence.n_rows - fitted, 1))
    alone = terms.alone
    if regression.held:
        remarks.append(HELD)
        # In least squares the second moment is at least the square of any cluster's loss.
        is_bounded = with_moments and kind == "jackknife" and not deletions.stages
        if not is_bounded or terms.moments[1].max() > support.FATAL_LOSS**2:
            shares = influence.shares_of(clusters) if shares is None else shares
            alone |= support.rests_on_one(influence, clusters, shares)
        changes[heavy] *= np.sqrt(shortfall(influence, clusters, regression.held))
    if not with_moments:
        return _Changes(changes, np.ones(k), np.full(k, np.inf), None, alone, remarks)

    form = QuadraticForm(
        value=changes.T @ changes,
        target=target,
        light=light,
        n_light=int(np.count_nonzero(~heavy)),
        rescale=kind == "jackknife",
        terms=terms.products or deletions,
        combinations=np.eye(k),
        known=terms.moments,
    )
    return _Changes(changes, form.own_scale(), form.own_df(), form, alone, remarks)


def _light_factor(influence: Influence, clusters: Groups) -> Array:
    """CR1's, but with the effects that cross the clusters measured, and not just counted."""
    crossing = nested_and_crossing(influence.effects, clusters)[1]
    spare = influence.less_nested([clusters]).spare_rows + max(parameters(crossing) - 1, 0)
    return np.sqrt((influence.n_rows - 1) / spare * shortfall(influence, clusters, crossing))
