"""Which standard errors the data can support.

A robust error is built from residuals. If an estimate would not exist without one row or cluster,
the fit reproduces that one's error exactly, so no residual shows it.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..model_frame.design import Design
from ..numerics.absorb import absorb
from ..numerics.least_squares import LeastSquares
from ..numerics.leave_out_refits import PoorlyLinked
from ..numerics.matrix import Matrix
from ..numerics.partitioned import by_row
from ..numerics.rows import Array, Groups, side_by_side, sums, sums_of_squares, weighted
from .cluster_columns import for_jackknife, quickly
from .clustered_regression import UNSEEN_SHARE
from .final_stage import Score, solve
from .influence import Influence
from .uncertainty import Caution

SUSPECT_SHARE = 0.05  # of an estimate's variation; only rows and clusters with more are examined
DOUBTFUL_LOSS = 0.75  # as a multiple of the variance; held effects are then worth refitting
FATAL_LOSS = 4  # decides where they are not refitted; for one regressor, it is a share of 80%
FEWEST_UNITS = 3
PROBE_SEED = 8_203_571_946_118  # one that no simulated data set will share


def one_row(about: Array) -> Caution:
    return Caution(
        about,
        "No standard error for {}: a single row identifies it, and that row's error is unknown. "
        "Merge rare categories, or pass vcov='iid' to borrow the other rows' variance.",
    )


def one_cluster(about: Array, name: str) -> Caution:
    return Caution(
        about,
        f"No standard error for {{}}: it would not be identified without one cluster of {name}, "
        "and that cluster's error is unknown. Each side of a comparison needs two clusters or "
        "more. For one treated unit in a panel, el.did and el.synthetic_did use placebos.",
    )


def examine(
    influences: Sequence[Influence], clusters: Mapping[str, Groups]
) -> tuple[list[Caution], Caution]:
    """Why any errors must be withheld, and a warning on those that rest on very few units."""
    reasons, counts = [], []
    for name, groups in clusters.items():
        found = [_by_cluster(each, groups) for each in influences]
        alone, count = (np.concatenate(each) for each in zip(*found, strict=True))
        reasons.append(one_cluster(alone, name))
        counts.append(count)
    if not clusters:
        found = [_by_row(each) for each in influences]
        alone, count = (np.concatenate(each) for each in zip(*found, strict=True))
        reasons, counts = [one_row(alone)], [count]
    few = np.min(counts, axis=0) < FEWEST_UNITS
    noun, remedy = ("clusters", "the default") if clusters else ("rows", "vcov='CR2'")
    text = (
        f"The estimate of {{}} rests on the equivalent of fewer than {FEWEST_UNITS} {noun}, so "
        f"its standard error may be far too small. In el.ols, {remedy} allows for that."
    )
    return reasons, Caution(few, text)


def without_controls(d: Array, z: Array | None, design: Design) -> Influence:
    """The regression on the treatments alone, to examine in place of a method that learns.

    `d` and `z` have had the design's fixed effects removed.
    """
    weights, effects, intercept = design.weights, list(design.effects.values()), None
    if not effects:
        both = d if z is None else side_by_side(d, z)
        intercept = LeastSquares(Matrix.of(np.ones_like(d[:, :1])), both, weights)
        left = intercept.residuals
        d, z = left[:, : d.shape[1]], None if z is None else left[:, d.shape[1] :]
    score = Score(design.y, d, z, controls=intercept, effects=effects)
    return replace(Influence.of(solve(score, weights)), asymptotic=True)


def _by_row(influence: Influence) -> tuple[Array, Array]:
    """Which estimates rest on one row, and, if they are few, how many equal rows each is worth."""
    k = influence.n_estimates
    if not sums(influence.own_leverage > SUSPECT_SHARE):  # no share exceeds the leverage
        return np.zeros(k, dtype=bool), np.full(k, np.inf)
    # A row of leverage one has no residual, whatever the outcome. So regress a random one.
    probe = _noise(influence.residual)
    left = probe
    if influence.effects:
        left = absorb([probe], influence.effects, influence.weights).left[:, 0]
    for span in filter(None, [influence.controls, influence.regressors]):
        left = left - span.projection(weighted(left, influence.weights))
    is_exact = 1.0 * (np.abs(left) < 1e-8)
    stands_out = 1.0 * (is_exact + (influence.own_leverage > SUSPECT_SHARE) > 0)
    matrix = influence.regressors.matrix
    if isinstance(left, np.ndarray) and (matrix.is_lean or matrix.index is not None):
        rows = np.flatnonzero(stands_out)  # all rows by all estimates would cost more than the fit
        influence, is_exact, stands_out = influence.of_some(rows), is_exact[rows], stands_out[rows]
    unseen, squares = np.hstack(
        [[sums(each, is_exact), sums_of_squares(each, stands_out)] for each in influence.shares()]
    )
    return unseen > UNSEEN_SHARE, 1 / np.maximum(squares, SUSPECT_SHARE**2)


@by_row
def _noise(like: Array) -> Array:
    return np.random.default_rng(PROBE_SEED).standard_normal(len(like))


def _by_cluster(influence: Influence, clusters: Groups) -> tuple[Array, Array]:
    shares = influence.shares_of(clusters)
    return rests_on_one(influence, clusters, shares), 1 / (shares**2).sum(axis=0)


def rests_on_one(influence: Influence, clusters: Groups, shares: Array) -> Array:
    """Which estimates would not be identified without some cluster.

    Held effects spread a little of what one cluster knows over the others, so beside them such an
    estimate only seems to lose most of its precision.
    """
    suspects = (clusters.sizes > influence.n_rows / 2) | (shares > SUSPECT_SHARE).any(axis=1)
    if not suspects.any():
        return np.zeros(influence.n_estimates, dtype=bool)
    regression = quickly(influence, influence.regressors, clusters)
    losses = regression.losses(suspects, influence.mix, influence.residual)
    if regression.held and losses.max() > DOUBTFUL_LOSS:
        exact = for_jackknife(influence, influence.regressors, clusters)
        if not exact.held:
            with suppress(PoorlyLinked):
                return np.isinf(exact.losses(suspects, influence.mix, influence.residual))
    return losses > FATAL_LOSS if regression.held else np.isinf(losses)


def examine_treatments(
    d: Array, z: Array | None, design: Design, clusters: Mapping[str, Groups]
) -> list[Caution]:
    """Why any errors must be withheld, judged by the regression without controls."""
    return examine([without_controls(d, z, design)], clusters)[0]
