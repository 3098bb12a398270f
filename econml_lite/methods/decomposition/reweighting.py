"""The gap at quantiles, by reweighting (DiNardo, Fortin and Lemieux 1996).

Both groups are reweighted to have the same controls. The gap that is left is unexplained.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from ...errors import DataError, plural
from ...inference.combining import combined, widened
from ...inference.uncertainty import Caution, Uncertainty
from ...model_frame.design import Design
from ...numerics.distribution import FEWEST_BEYOND, Distribution, reaching_error
from ...numerics.families import LOGIT
from ...numerics.iterated import Regressors
from ...numerics.rows import Array, side_by_side, weighted
from ..glm.estimation import Remaining, estimate
from .comparison import POOLED, Comparison
from .evidence import Evidence


@dataclass(frozen=True, eq=False)
class Quantile:
    """Of one group, as it is or reweighted."""

    distribution: Distribution
    level: float
    rows: Array  # each row's contribution to the error in the share below the quantile
    width: float  # of the kernel

    @classmethod
    def of(cls, distribution: Distribution, tau: float, width: float) -> "Quantile":
        return cls(distribution, tau, distribution.shares * surprise(distribution, tau), width)

    @property
    def value(self) -> float:
        return self.distribution.quantile(self.level)

    @property
    def density(self) -> float:
        return self.distribution.density(self.value, self.width)


def surprise(distribution: Distribution, tau: float) -> Array:
    below = distribution.below(tau)
    share = float(distribution.shares @ below)
    return (below - share) * heap_factor(share, tau)


def heap_factor(share: float, tau: float) -> float:
    """A heap keeps the share below a quantile from tau, and must not shrink its variance."""
    return float(np.sqrt(tau * (1 - tau) / (share * (1 - share))))


def balancing_weights(reference: str | int, group: int, chance: Array) -> tuple[Array, Array]:
    """A group's weights, given the chance of being in group 1, and their slope in its log odds.

    A reference group is weighted towards the other group. With the pooled reference, each is
    weighted by the chance of being in the other, as a regression implicitly does.
    """
    other, sign = (chance, 1) if group == 0 else (1 - chance, -1)
    if reference == POOLED:
        return other, sign * chance * (1 - chance)
    odds = other / np.maximum(1 - other, 1e-300)
    return odds, sign * odds


def reweighted_groups(reference: str | int) -> list[int]:
    return [reference] if isinstance(reference, int) else [0, 1]


class Sample:
    """The outcome in the two groups."""

    def __init__(self, design: Design, comparison: Comparison):
        self.design, self.members = design, comparison.require_groups(design, "tau=")
        for member, title in zip(self.members, comparison.titles, strict=True):
            if np.ptp(design.y[member]) == 0:
                raise DataError(
                    f"{design.outcome_name} takes a single value where {title}, so its quantiles "
                    "say nothing. Leave out tau=."
                )
        self._order = np.argsort(design.y)
        self.observed = [self.weighted(group, np.ones(design.nobs)) for group in (0, 1)]
        self.widths = [each.bandwidth for each in self.observed]

    def weighted(self, group: int, weights: Array) -> Distribution:
        mass = weighted(np.where(self.members[group], weights, 0), self.design.weights)
        distribution = Distribution.of(self.design.y, mass, self._order)
        if distribution.quantile(0) == distribution.quantile(1):
            raise DataError(
                f"{self.design.outcome_name} takes a single value in the rows of one group that "
                "have a counterpart in the other. Use fewer or coarser controls."
            )
        return distribution

    def quantiles(self, taus: Sequence[float]) -> list[list[Quantile]]:
        """For each group, at each tau."""
        pairs = zip(self.observed, self.widths, strict=True)
        return [[Quantile.of(each, tau, width) for tau in taus] for each, width in pairs]


def positions_in(whole: Design, part: Design) -> Array:
    """Where the rows of a smaller design are in a larger one."""
    rows = np.arange(part.nobs) if part.rows is None else part.rows
    return rows if whole.rows is None else np.searchsorted(whole.rows, rows)


def check_matched(design: Design, comparison: Comparison, matched: Array) -> None:
    """A reference group must have a counterpart for every row of the other."""
    if comparison.members and isinstance(group := comparison.reference, int):
        others = comparison.members[1 - group]
        if count := int(others.sum() - others[matched].sum()):
            raise comparison.unmatched(group, f"the controls single out {plural(count, 'row')}")


def by_logit(
    sample: Sample, comparison: Comparison, taus: Sequence[float]
) -> dict[int, list[Quantile]]:
    """The quantiles of each reweighted group, with errors that allow for the logit's."""
    design, d = sample.design, sample.design.d.array[:, 0]
    # The solver needs a column. With fixed effects alone it gets a constant, which they absorb.
    controls = design.x if len(design.x) else replace(design.d, columns=[()])
    membership = replace(design, y=d, d=design.d.select([]), x=controls)
    try:
        remaining, logit = estimate(Remaining.of(membership), LOGIT, drop_singletons=False)
    except DataError as error:
        raise DataError(
            f"The controls tell {comparison.titles[0]} from {comparison.titles[1]} perfectly, or "
            "nearly so, which leaves no rows to compare. Use fewer or coarser controls."
        ) from error
    matched = positions_in(design, remaining.design)
    check_matched(design, comparison, matched)
    chance = d.copy()  # a row with no counterpart is in its group for certain
    chance[matched] = expit(logit.index)

    found = {}
    for group in reweighted_groups(comparison.reference):
        weights, slope = balancing_weights(comparison.reference, group, chance)
        distribution = sample.weighted(group, weights)
        surprises = side_by_side(*(surprise(distribution, tau) for tau in taus))
        rows = weighted(surprises, distribution.shares)
        # How the shares below the quantiles move with each row's log odds.
        pull = weighted(rows, slope / np.where(weights > 0, weights, 1))[matched]
        regressors, mass = logit.likelihood.regressors, remaining.design.weights
        rows[matched] += _through_logit(regressors, pull, d[matched], chance[matched], mass)
        width = sample.widths[group]
        found[group] = [Quantile(distribution, t, rows[:, j], width) for j, t in enumerate(taus)]
    return found


def _through_logit(
    regressors: Regressors, pull: Array, d: Array, chance: Array, weights: Array | None
) -> Array:
    """Each row's score moves the logit's coefficients, and with them every row's weight."""
    curvature = weighted(np.maximum(chance * (1 - chance), 1e-12), weights)
    targets = pull / curvature[:, None]
    fitted = targets - regressors.within(targets, curvature)[0].residuals
    return weighted(fitted, weighted(d - chance, weights))


@dataclass(frozen=True, eq=False)
class QuantileGaps:
    """The gap at each quantile, then the explained parts, then the unexplained ones."""

    estimates: Array
    uncertainty: Uncertainty
    rows: Array  # each row's contribution to their errors
    jumps: Array  # the variance that heaps add to each
    margins: Array  # of the share below each group's own quantiles


def quantile_gaps(
    observed: list[list[Quantile]], reweighted: dict[int, list[Quantile]], evidence: Evidence
) -> QuantileGaps:
    k = len(observed[0])
    quantiles = [each for group in [*observed, *reweighted.values()] for each in group]
    sets = np.eye(2 + len(reweighted))
    alike = dict(enumerate(sets[:2])) | dict(zip(reweighted, sets[2:], strict=True))
    gap, unexplained = sets[1] - sets[0], alike[1] - alike[0]
    mix = np.kron([gap, gap - unexplained, unexplained], np.eye(k))

    # The error in the share below a quantile becomes the quantile's through the density.
    rows = side_by_side(*(each.rows for each in quantiles))
    shares = evidence.assess(rows)
    margins = 1.96 * np.sqrt(np.nan_to_num(np.diag(shares.covariance)))
    densities = np.array([each.density for each in quantiles])
    slopes = np.diag(-1 / densities)

    # On heaped values a quantile stays put or jumps, so an interval must reach the next heap.
    steps = [
        each.distribution.jump(each.level, margin, density)
        for each, margin, density in zip(quantiles, margins, densities, strict=True)
    ]
    jumps = mix * (np.array(steps) / 1.96) ** 2 @ mix.T
    thin = Caution(
        np.array([each.distribution.rows_beyond(each.level) < FEWEST_BEYOND for each in quantiles]),
        f"No standard error for {{}}: a group has the equivalent of fewer than {FEWEST_BEYOND} "
        "rows beyond that quantile. Try a tau nearer 0.5, or fewer controls.",
    )
    smooth = combined(combined(shares, slopes).withholding(thin), mix)

    # Quantiles that move together cannot all jump in the worst direction at once.
    needed = np.ones(len(mix))
    for j in np.flatnonzero(np.diag(jumps)):
        at = np.flatnonzero(mix[j])
        functions, tau = [quantiles[i].distribution.quantiles for i in at], quantiles[at[0]].level
        enough = reaching_error(functions, tau, shares.covariance[np.ix_(at, at)], mix[j, at])
        needed[j] = np.clip((enough**2 - smooth.covariance[j, j]) / jumps[j, j], 0, 1)
    jumps *= np.sqrt(np.outer(needed, needed))
    return QuantileGaps(
        mix @ [each.value for each in quantiles],
        widened(smooth, jumps),
        rows @ (mix @ slopes).T,
        np.diag(jumps),
        margins[: 2 * k].reshape(2, k),
    )
