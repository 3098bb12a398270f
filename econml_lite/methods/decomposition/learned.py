"""The doubly robust decomposition: the unexplained part is an effect, which DML estimates.

With group 0 as the reference it is the average effect on group 1, and the reverse. With the pooled
reference it is the partially linear slope.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...debiasing.estimand import Estimand, Learn, Observed, arms_of_one_treatment
from ...debiasing.scores import att, treated_without_overlap
from ...debiasing.standard_errors import influence_of
from ...inference.combining import widened
from ...inference.final_stage import Score, Solution
from ...inference.uncertainty import Uncertainty, median_rule
from ...learning.nuisance import Learned, Nuisance
from ...numerics.distribution import Distribution
from ...numerics.rows import Array, means, side_by_side, weighted
from ..dml.dml_fit import DMLFit
from .coefficients import Coefficients
from .comparison import POOLED
from .evidence import Evidence
from .reweighting import (
    Quantile,
    Sample,
    balancing_weights,
    heap_factor,
    positions_in,
    quantile_gaps,
    reweighted_groups,
)


def estimand_of(reference: str | int, taus: Sequence[float] | None) -> str | Estimand:
    if taus is not None:
        score = partial(shares_below, reference, taus)
        unmatched = partial(share_unmatched, reference)
        return Estimand("quantiles", score, arms_of_one_treatment, without_overlap=unmatched)
    if reference == 1:
        return Estimand(
            "effect on group 0",
            effect_on_group_0,
            arms_of_one_treatment,
            without_overlap=treated_without_overlap,
        )
    return "slope" if reference == POOLED else "att"


def share_unmatched(reference: str | int, learned: Sequence[Learned]) -> float:
    """The share of the other group that had next to no chance of being in the reference group."""
    if reference == POOLED:  # its population is where both groups are common
        return 0.0
    chance = learned[0]
    if reference == 0:
        clipped = chance.clipped < chance.predictions
    else:
        clipped = chance.clipped > chance.predictions
    return float(clipped[chance.nuisance.target != reference].mean())


def effect_on_group_0(data: Observed, learn: Learn) -> list[Score]:
    """The groups swap places, and the effect changes sign."""
    swapped = replace(data, d=1 - data.d, d_names=[f"(1 - {data.d_names[0]})"])
    return [replace(score, outcome=-score.outcome) for score in att(swapped, learn)]


def shares_below(
    reference: str | int, taus: Sequence[float], data: Observed, learn: Learn
) -> list[Score]:
    """Each reweighted group's share below a first guess at each quantile, doubly robustly.

    The guess comes from reweighting alone, so one indicator is learned for each quantile, and not
    the whole conditional distribution (Kallus, Mao and Uehara 2024).
    """
    d, name = data.d[:, 0], data.d_names[0]
    (chance,) = learn(Nuisance(f"{name} = 1", d, "treatment", kind="propensity"))
    scores = []
    for group in reweighted_groups(reference):
        member = d == group
        weights = member * balancing_weights(reference, group, chance)[0]
        # Each row's orthogonal signal of its weight in the population that both groups match.
        target = (d - chance) ** 2 if reference == POOLED else 1.0 * ~member
        weights = weights * means(target, data.weights) / means(weights, data.weights)
        guess = Distribution.of(data.y, weighted(weights, data.weights))
        for tau in taus:
            below, title = guess.below(tau), f"below quantile {tau:g} | {name} = {group}"
            (expected,) = learn(Nuisance(title, below, "outcome", member, "probability"))
            signal = target * expected + weights * (below - expected)
            scores.append(Score(signal, target, np.ones_like(d)))
    return scores


def _rows(solution: Solution, fit: DMLFit, evidence: Evidence) -> Array:
    """A row that DML left out has no influence."""
    influence, rows = influence_of(solution), np.zeros(evidence.design.nobs)
    enlarged = np.sqrt(influence.n_rows / (influence.n_rows - influence.partialled))
    rows[positions_in(evidence.design, fit._plan.design)] = influence.rows()[:, 0] * enlarged
    return rows


def gap_and_unexplained(
    fit: DMLFit, gap: Coefficients, evidence: Evidence
) -> tuple[Array, Uncertainty]:
    """Each keeps the error that `ols` and `dml` give it. The rows say how the two are related."""
    of_gap, estimates, splits = gap.influence.rows(), [], []
    for repeat in fit._repeats:
        found = evidence.assess(side_by_side(of_gap, _rows(repeat.solutions[0], fit, evidence)))
        if repeat.bias_covariance is not None:  # the gap has none, so the explained part has it all
            found = widened(found, np.diag([0, repeat.bias_covariance[0, 0]]))
        estimates.append(np.r_[gap.values, repeat.coef])
        splits.append(found)
    found = median_rule(estimates, splits)[1]
    own = np.r_[evidence.variance.assess(gap.influence).covariance[0], fit.covariance[0]]
    scale = np.sqrt(own / np.diag(found.covariance))
    found = replace(found, covariance=found.covariance * np.outer(scale, scale))
    return np.r_[gap.values, fit.estimates], found


def gaps_at_quantiles(
    fit: DMLFit, sample: Sample, taus: Sequence[float], evidence: Evidence
) -> tuple[Array, Uncertainty]:
    reference, observed, found = evidence.comparison.reference, sample.quantiles(taus), []
    for repeat in fit._repeats:
        chance = sample.design.d.array[:, 0].copy()  # certain, in the rows that DML left out
        chance[positions_in(sample.design, fit._plan.design)] = repeat.learned[0].clipped
        solutions = iter(repeat.solutions)
        reweighted: dict[int, list[Quantile]] = {}
        for group in reweighted_groups(reference):
            guess = sample.weighted(group, balancing_weights(reference, group, chance)[0])
            reweighted[group] = []
            for tau, solution in zip(taus, solutions, strict=False):
                # Reweighting alone misses the doubly robust share by this much, so aim off.
                share = float(guess.shares @ guess.below(tau))
                level = tau - (solution.coef[0] - share)
                rows = _rows(solution, fit, evidence) * heap_factor(share, tau)
                reweighted[group].append(Quantile(guess, level, rows, sample.widths[group]))
        found.append(quantile_gaps(observed, reweighted, evidence))
    estimates, uncertainty = median_rule(
        [each.estimates for each in found], [each.uncertainty for each in found]
    )
    gap, _, unexplained = np.split(estimates, 3)  # medians need not add up
    return np.r_[gap, gap - unexplained, unexplained], uncertainty
