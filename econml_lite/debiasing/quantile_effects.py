"""Quantile treatment effects, by localised DML (Kallus, Mao and Uehara 2024).

The quantile q of an arm solves P(Y(a) <= q) = tau, which is not linear in q. Its orthogonal score
needs P(Y <= q | X) at the unknown q. A first guess by inverse-propensity weighting is close enough,
so each arm and quantile costs one nuisance. With an instrument, the same is done for the compliers
(Frölich and Melly 2013).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from ..errors import DataError, FormulaError
from ..inference.final_stage import Score, Solution, solve
from ..inference.uncertainty import Caution, Uncertainty
from ..inference.variances.base import Variance
from ..learning.nuisance import Nuisance
from ..model_frame.design import Design
from ..numerics.distribution import reaching_error
from ..numerics.rows import Array, group_sums, means, weighted
from .estimand import Learn, Observed, arms_of_one_treatment, binary_treatment_and_instrument
from .scores import arm_nuisances, late_nuisances, learn_arms
from .standard_errors import influence_of

WINDOW = float(ndtri(0.975))  # standard errors of a share, within which its quantile may lie


@dataclass(frozen=True, eq=False)
class Side:
    """Rows that were assigned alike, with the inverse-propensity weights that stand for everyone.

    An arm is one side. Its compliers are the difference between the instrument's two sides.
    """

    label: str
    rows: Array
    weight: Array
    sign: float = 1.0


@dataclass(frozen=True, eq=False)
class Population:
    """Those whose outcomes in one arm are wanted: everyone, or the compliers."""

    member: Array  # whether each row is in the arm
    sides: Sequence[Side]
    size: Array  # a signal whose mean is their share of everyone

    @property
    def weight(self) -> Array:
        return self.member * sum(side.sign * side.weight for side in self.sides)


@dataclass(frozen=True, eq=False)
class Distribution:
    """An estimated distribution function, at the distinct outcomes of an arm."""

    values: Array
    shares: Array
    heaped: Array  # whether several rows have that outcome

    def quantile(self, share: float) -> float:
        return float(self.values[self._position(share)])

    def quantiles(self, shares: Array) -> Array:
        return self.values.take(np.searchsorted(self.shares, shares - 1e-12), mode="clip")

    def _position(self, share: float) -> int:
        return min(int(np.searchsorted(self.shares, share - 1e-12)), len(self.values) - 1)

    def sparsity(self, tau: float, error: float) -> float:
        """One over the density, given the standard error of the share below the quantile."""
        z, rows = ndtri(tau), tau * (1 - tau) / error**2
        # Hall and Sheather's window, but at least the one that the sampling error spans.
        curvature = 1.5 * np.exp(-(z**2)) / (2 * np.pi) / (2 * z**2 + 1)
        half = min((WINDOW**2 * curvature / rows) ** (1 / 3), tau / 2, (1 - tau) / 2)
        half = max(half, WINDOW * error)
        return (self.quantile(tau + half) - self.quantile(tau - half)) / (2 * half)

    def largest_step(self, tau: float, error: float) -> float:
        """To or from a heap, among the outcomes that the quantile might be."""
        low, high = self._position(tau - WINDOW * error), self._position(tau + WINDOW * error)
        steps, heaped = np.diff(self.values[low : high + 1]), self.heaped[low : high + 1]
        return float(steps[heaped[:-1] | heaped[1:]].max(initial=0))


@dataclass(frozen=True, eq=False)
class ArmQuantile:
    tau: float
    distribution: Distribution
    below: Array  # the orthogonal score: its mean is the share at or below the quantile
    size: Array  # of the population

    @property
    def value(self) -> float:
        return self.distribution.quantile(self.tau)


@dataclass(frozen=True, eq=False)
class QuantileScore(Score):
    """The difference of two quantiles. Its uncertainty comes from theirs, in `assess`."""

    pair: Sequence[ArmQuantile] = ()  # the base level's, and the arm's


def quantile_effects(data: Observed, learn: Learn, taus: Sequence[float]) -> dict[str, Score]:
    """Each arm's quantiles less the base level's. The results run through the arms."""
    populations = _compliers(data, learn) if data.z_names else _everyone(data, learn)
    ranks = [_Ranks.of(data.y, each, data.weights) for each in populations]

    # Guess the quantiles by weighting, and learn the chance of falling below each guess.
    nuisances = {}
    guesses = [each.weighted() for each in ranks]
    for tau in taus:
        own_guess = sum(
            each.member * guess.quantile(tau)
            for each, guess in zip(populations, guesses, strict=True)
        )
        below = 1.0 * (data.y <= own_guess)
        for arm, population in enumerate(populations):
            target = below * population.member if data.z_names else below
            for side in population.sides:
                name = f"{data.y_name} below quantile {tau:.12g}{side.label}"
                nuisances[tau, arm, side] = Nuisance(
                    name, target, "outcome", side.rows, "probability"
                )
    chances = dict(zip(nuisances, learn(*nuisances.values()), strict=True))

    # Solve the doubly robust moment, which is a step function of the quantile.
    found = {}
    for tau in taus:
        for arm, population in enumerate(populations):
            correction = sum(
                side.sign * chances[tau, arm, side] * (1 - side.weight) for side in population.sides
            )
            distribution = ranks[arm].corrected(np.asarray(correction))
            below = correction + population.weight * (data.y <= distribution.quantile(tau))
            found[tau, arm] = ArmQuantile(tau, distribution, below, population.size)

    scores: dict[str, Score] = {}
    for arm, name in enumerate(data.d_names, 1):
        for tau in taus:
            base, other = found[tau, 0], found[tau, arm]
            label = name if len(taus) == 1 else f"{name}[{tau:.12g}]"
            effect = np.full(len(data.y), other.value - base.value)
            scores[label] = QuantileScore(effect, pair=(base, other))
    return scores


def _inverse(member: Array, chance: Array, data: Observed) -> Array:
    weight = member / chance
    return weight / means(weight, data.weights) if data.normalize else weight


def _everyone(data: Observed, learn: Learn) -> list[Population]:
    _, propensities = arm_nuisances(data)
    _, chances = learn_arms(learn, [], propensities)
    populations = []
    for arm, chance in zip(propensities, chances, strict=True):
        side = Side(f" | {arm.name}", arm.target == 1, _inverse(arm.target, chance, data))
        populations.append(Population(arm.target, [side], np.ones(len(chance))))
    return populations


def _compliers(data: Observed, learn: Learn) -> list[Population]:
    d, z = data.d[:, 0], data.z[:, 0]
    take_up_off, take_up_on, chance = learn(*late_nuisances(data)[2:])
    off, on = _inverse(1 - z, 1 - chance, data), _inverse(z, chance, data)
    size = take_up_on + on * (d - take_up_on) - take_up_off - off * (d - take_up_off)
    is_off, is_on, populations = z == 0, z == 1, []
    for arm, member, sign in ((0, 1 - d, -1), (1, d, 1)):
        label = f", {data.d_names[0]} = {arm} | {data.z_names[0]} ="
        sides = [Side(f"{label} 0", is_off, off, -sign), Side(f"{label} 1", is_on, on, sign)]
        populations.append(Population(member, sides, size))
    return populations


@dataclass(frozen=True, eq=False)
class _Ranks:
    """An arm's distinct outcomes in order, with the weight at or below each."""

    values: Array
    heaped: Array
    totals: Array
    size: float
    weights: Array | None

    @classmethod
    def of(cls, y: Array, population: Population, weights: Array | None) -> "_Ranks":
        rows, mass = population.member == 1, len(y) if weights is None else weights.sum()
        values, position = np.unique(y[rows], return_inverse=True)
        each = weighted(population.weight, weights)[rows] / mass
        totals = np.cumsum(group_sums(each, position, len(values)))
        size = float(means(population.size, weights))
        if min(abs(size), abs(totals[-1])) < 1e-8:
            raise DataError("The instrument does not move the treatment, so no one complies.")
        return cls(values, np.bincount(position) > 1, totals, size, weights)

    def weighted(self) -> Distribution:
        # The compliers' weights can be negative. Sorting makes the function rise all the same.
        return Distribution(self.values, np.sort(self.totals / self.totals[-1]), self.heaped)

    def corrected(self, correction: Array) -> Distribution:
        shares = (self.totals + means(correction, self.weights)) / self.size
        return Distribution(self.values, np.sort(shares), self.heaped)


def assess(solutions: Sequence[Solution], variance: Variance) -> Uncertainty:
    """The uncertainty of the shares below the quantiles, carried over to the outcome's scale."""
    pairs = [each.score.pair for each in solutions if isinstance(each.score, QuantileScore)]
    quantiles = list(dict.fromkeys(each for pair in pairs for each in pair))
    shares = variance.assess(*(influence_of(_share(each, solutions[0])) for each in quantiles))
    errors = dict(zip(quantiles, np.sqrt(np.maximum(np.diag(shares.covariance), 0)), strict=True))

    k = len(pairs)
    jacobian, steps, beyond = np.zeros((k, len(quantiles))), np.zeros(k), np.zeros(k, dtype=bool)
    for j, pair in enumerate(pairs):
        for sign, each in zip((1, -1), pair, strict=True):
            tau, error = each.tau, errors[each]
            if not 0 < WINDOW * error < min(tau, 1 - tau):
                beyond[j] |= not np.isnan(error)
                jacobian[j, quantiles.index(each)] = sign
                continue
            jacobian[j, quantiles.index(each)] = sign * each.distribution.sparsity(tau, error)
            steps[j] += each.distribution.largest_step(tau, error)

    # A quantile moves from one observed outcome to the next. Where outcomes are heaped those steps
    # are long, and the interval must leave room for one in each arm, if both can happen at once.
    found, jumps = shares.of(jacobian), (steps / WINDOW) ** 2
    for j in np.flatnonzero(steps).tolist():
        at = [quantiles.index(each) for each in pairs[j]]
        functions, tau = [each.distribution.quantiles for each in pairs[j]], pairs[j][0].tau
        enough = reaching_error(functions, tau, shares.covariance[np.ix_(at, at)], np.r_[-1, 1])
        jumps[j] = np.clip(enough**2 - found.covariance[j, j], 0, jumps[j])
    covariance = found.covariance + np.diag(jumps)
    cautions = [Caution((jacobian != 0) @ about, text) for about, text in shares.cautions]
    return replace(found, covariance=covariance, form=None, cautions=cautions).withholding(
        Caution(
            beyond,
            "No standard error for {}: too few rows of an arm, or too few compliers, lie beyond "
            "that quantile to bound it. Choose one nearer to the median.",
        ),
        Caution(
            np.diag(covariance) == 0,
            "No standard error for {}: in both arms that quantile lies deep within a heap of "
            "equal outcomes. Compare the shares above the heap, with estimand='means'.",
        ),
    )


def _share(quantile: ArmQuantile, like: Solution) -> Solution:
    """The share at or below a quantile, as the mean of one signal."""
    weights = like.stage.weights
    size = means(quantile.size, weights)
    share = means(quantile.below, weights) / size
    signal = (quantile.below - share * quantile.size) / size
    return solve(replace(like.score, outcome=signal), weights)


def rows_in_memory(design: Design, estimand: str) -> None:
    if not isinstance(design.y, np.ndarray):
        raise FormulaError(
            f"estimand={estimand!r} sorts the rows, so it needs them in memory. Pass a data frame."
        )


def arms_or_compliers(design: Design, estimand: str) -> None:
    """Accept the arms of one treatment, or a 0/1 treatment with a 0/1 instrument."""
    rows_in_memory(design, estimand)
    if len(design.z):
        binary_treatment_and_instrument(design, estimand)
    else:
        arms_of_one_treatment(design, estimand)
