"""Neyman-orthogonal scores (Chernozhukov et al. 2018): one function for each estimand.

Each asks `learn` for the cross-fitted nuisances that it needs, and returns one `Score`, or one for
each treatment. Small errors in the nuisances have no first-order effect on the solution.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..inference.final_stage import Score, Solution
from ..learning.nuisance import Learned, Nuisance
from ..numerics.rows import Array, means, side_by_side, sums
from .balanced import BalancedScore
from .estimand import (
    Estimand,
    Heterogeneity,
    Learn,
    Observed,
    arms_of_one_treatment,
    binary_treatment_and_instrument,
)


def slope_nuisances(data: Observed) -> list[Nuisance]:
    """The means of the outcome, the treatments and any instruments, given the controls."""
    targets = side_by_side(data.y, data.d, data.z)
    names = [data.y_name, *data.d_names, *data.z_names]
    roles = ["outcome"] + ["treatment"] * len(data.d_names) + ["instrument"] * len(data.z_names)
    return [Nuisance(names[j], targets[:, j], role) for j, role in enumerate(roles)]


def slope(data: Observed, learn: Learn) -> Score:
    """The partially linear model Y = D theta + g(X) + U: regress residual on residual."""
    left = side_by_side(data.y, data.d, data.z) - side_by_side(*learn(*slope_nuisances(data)))
    k = 1 + len(data.d_names)
    instruments = left[:, k:] if data.z_names else None
    if len(data.z_names) > len(data.d_names):  # a first stage combines them, with an intercept
        instruments = side_by_side(left[:, k:], np.ones_like(data.y))
    return Score(left[:, 0], left[:, 1:k], instruments)


@dataclass(frozen=True, eq=False)
class Arm:
    """One level of a treatment: who has it, the chance of it, and the mean outcome under it."""

    member: Array
    propensity: Array
    mean: Array


def arm_nuisances(data: Observed) -> tuple[list[Nuisance], list[Nuisance]]:
    """Each arm's mean outcome and propensity. The base level comes first."""
    columns = [data.d[:, j] for j in range(len(data.d_names))]
    members = [1 - data.d @ np.ones(len(columns)), *columns]
    labels = ["base level", *data.d_names]
    if len(columns) == 1:
        labels = [f"{data.d_names[0]} = 0", f"{data.d_names[0]} = 1"]
    outcomes, propensities = [], []
    for label, member in zip(labels, members, strict=True):
        outcomes.append(Nuisance(f"{data.y_name} | {label}", data.y, "outcome", member == 1))
        propensities.append(Nuisance(label, member, "treatment", kind="propensity"))
    return outcomes, propensities


def learn_arms(
    learn: Learn, outcomes: Sequence[Nuisance], propensities: Sequence[Nuisance]
) -> tuple[list[Array], list[Array]]:
    """The predictions of both. Of two arms, one's propensity gives the other's."""
    if len(propensities) == 2:
        *expected, chance = learn(*outcomes, propensities[1])
        return expected, [1 - chance, chance]
    learned = learn(*outcomes, *propensities)
    return learned[: len(outcomes)], learned[len(outcomes) :]


def arms(data: Observed, learn: Learn) -> list[Arm]:
    """The base level first, and then one arm for each treatment column."""
    outcomes, propensities = arm_nuisances(data)
    expected, chances = learn_arms(learn, outcomes, propensities)
    members = [each.target for each in propensities]
    return [Arm(*each) for each in zip(members, chances, expected, strict=True)]


def potential_outcome(y: Array, arm: Arm, data: Observed) -> Array:
    """A doubly robust signal of the outcome that each row would have in this arm."""
    weight = arm.member / arm.propensity
    if data.normalize:
        weight = weight / means(weight, data.weights)
    return arm.mean + weight * (y - arm.mean)


def ate(data: Observed, learn: Learn) -> list[Score]:
    """E[Y(1) - Y(0)], the average effect on everyone."""
    base, *others = (potential_outcome(data.y, arm, data) for arm in arms(data, learn))
    return [Score(outcome - base) for outcome in others]


def att(data: Observed, learn: Learn) -> list[Score]:
    """E[Y(1) - Y(0) | D = 1]: the untreated are weighted by their odds of treatment."""
    outcomes, propensities = arm_nuisances(data)
    (untreated_mean,), chances = learn_arms(learn, outcomes[:1], propensities)
    untreated, *members = (each.target for each in propensities)
    scores = []
    for treated, chance in zip(members, chances[1:], strict=True):
        surprise, odds = data.y - untreated_mean, chance / chances[0]
        signal = effect_on_treated(surprise, treated, untreated, odds, data.normalize, data.weights)
        scores.append(Score(signal, treated, np.ones_like(signal)))
    return scores


def effect_on_treated(
    surprise: Array,
    treated: Array,
    untreated: Array,
    odds: Array,
    normalize: bool,
    weights: Array | None = None,
) -> Array:
    """The ATT's signal, from each row's outcome less its predicted outcome without treatment."""
    stand_in = untreated * odds
    if normalize:
        stand_in = stand_in * sums(treated, weights) / sums(stand_in, weights)
    return (treated - stand_in) * surprise


def late_nuisances(data: Observed) -> list[Nuisance]:
    """The outcome and the take-up with the instrument off and on, and the chance that it is on."""
    d, z, name = data.d[:, 0], data.z[:, 0], data.z_names[0]
    off, on = z == 0, z == 1
    return [
        Nuisance(f"{data.y_name} | {name} = 0", data.y, "outcome", off),
        Nuisance(f"{data.y_name} | {name} = 1", data.y, "outcome", on),
        Nuisance(f"{data.d_names[0]} | {name} = 0", d, "treatment", off, "probability"),
        Nuisance(f"{data.d_names[0]} | {name} = 1", d, "treatment", on, "probability"),
        Nuisance(f"{name} = 1", z, "instrument", kind="propensity"),
    ]


def late(data: Observed, learn: Learn) -> Score:
    """The effect on compliers: the instrument's effect on Y over its effect on D."""
    d, z = data.d[:, 0], data.z[:, 0]
    y0, y1, d0, d1, chance = learn(*late_nuisances(data))

    def effect_on(target: Array, without: Array, given: Array) -> Array:
        encouraged = potential_outcome(target, Arm(z, chance, given), data)
        return encouraged - potential_outcome(target, Arm(1 - z, 1 - chance, without), data)

    return Score(effect_on(data.y, y0, y1), effect_on(d, d0, d1), np.ones_like(z))


def slope_bias_terms(
    learned: Sequence[Learned], solution: Solution, weights: Array | None
) -> tuple[Array, Array]:
    """The slope's Riesz representer is the treatment's residual over its variance."""
    spread = solution.score.d[:, 0] ** 2
    precision = 1 / float(means(spread, weights))
    return solution.residual, 2 * precision - spread * precision**2


def weighting_bias_terms(
    learned: Sequence[Learned], solution: Solution, weights: Array | None, on_treated: bool = False
) -> tuple[Array, Array]:
    """An average effect's Riesz representer is its weight: balancing, or an inverse propensity."""
    untreated, treated = (each for each in learned if each.nuisance.role == "outcome")
    (chance,) = (each for each in learned if each.nuisance.role == "treatment")
    d, p = chance.nuisance.target, chance.clipped
    miss = treated.nuisance.target - np.where(d == 1, treated.predictions, untreated.predictions)
    share, score = means(d, weights), solution.score
    if isinstance(score, BalancedScore) and score.arm_weights is not None:
        return miss, (score.arm_weights / (share if on_treated else 1)) ** 2
    target, expected = (d / share, p / share) if on_treated else (1.0, 1.0)
    representer = expected * (d / p - (1 - d) / (1 - p))
    debiased = 2 * target * expected / (p * (1 - p)) - representer**2
    # The mean square is least under random assignment. A few badly learned propensities can push
    # the debiased one far below that, which would make the bounds too narrow.
    possible = means(debiased, weights) > 0.9 / (share * (1 - share))
    return miss, debiased if possible else representer**2


def treated_outcomes(data: Observed) -> list[Nuisance]:
    return arm_nuisances(data)[0][1:]


def treated_without_overlap(learned: Sequence[Learned]) -> float:
    """The share of the treated who had next to no chance of being untreated.

    Untreated rows that had no chance of treatment do no harm: they carry no weight.
    """
    first, *others = (each for each in learned if each.nuisance.kind == "propensity")
    if others:  # the first is then the base level's
        treated, clipped = first.nuisance.target == 0, first.clipped > first.predictions
    else:
        treated, clipped = first.nuisance.target == 1, first.clipped < first.predictions
    return float(sums(treated & clipped) / sums(treated))


SLOPE = Estimand(
    "slope",
    slope,
    partially_linear=True,
    bias_terms=slope_bias_terms,
    heterogeneity=Heterogeneity("R-learner"),
)
ATE = Estimand(
    "ate",
    ate,
    arms_of_one_treatment,
    label="ATE",
    bias_terms=weighting_bias_terms,
    heterogeneity=Heterogeneity("doubly robust learner", gives_welfare=True),
    compares_means=True,
)
ATT = Estimand(
    "att",
    att,
    arms_of_one_treatment,
    label="ATT",
    bias_terms=partial(weighting_bias_terms, on_treated=True),
    bias_nuisances=treated_outcomes,
    without_overlap=treated_without_overlap,
    heterogeneity=Heterogeneity(),
    compares_means=True,
)
LATE = Estimand(
    "late",
    late,
    binary_treatment_and_instrument,
    label="LATE",
    heterogeneity=Heterogeneity(),
    compares_means=True,
)
ESTIMANDS = {each.name: each for each in (SLOPE, ATE, ATT, LATE)}
