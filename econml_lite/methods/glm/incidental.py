"""Logit and probit slopes without the bias that an effect for each of many small groups brings.

Each effect, or slope by group, is estimated from a few rows, and its error leaks into the other
slopes: with two rows a group the logit's are twice too large (Neyman and Scott's incidental
parameters). The cure is to take from the score what it would be on average, even at the truth.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...errors import DataError, listing
from ...numerics.absorb import absorb
from ...numerics.families import TINY, Family
from ...numerics.iterated import MAX_STEPS, Likelihood, Point
from ...numerics.partitioned import by_row, summed
from ...numerics.rows import Array, Groups, extremes, group_sums, means, sums, take_rows, weighted
from ...numerics.sparse_columns import SparseColumns
from .estimation import Estimate
from .groups import OwnSlopes, is_short

LONGEST_CONDITIONAL = 50  # rows a group, on average; beyond it the first order is all that matters
FEWEST_FOR_FIRST_ORDER = 6  # rows a group, below which the second order shows
FEWEST_FOR_SLOPES = 3  # the same, for each parameter of a group that has slopes
LIGHTEST = 0.1  # a row's weight, as a share of the mean in its group
TOLERANCE = 1e-7  # a change in the index, as a weighted root mean square
NEGLIGIBLE = 1e-4  # a change in the coefficients, in standard errors
CRAWLING = 0.8  # a step's length, as a share of the one before
LONGEST_STRIDE = 5  # as a multiple of a step that crawls
# After these the slopes' leverage is held, or an almost separated group could drift without end.
FOLLOWED_STEPS = 8
REACH = 2  # how much further from its outcome a step may take an index


class Correction(NamedTuple):
    """What was done about the short groups. With no `method`, nothing was."""

    groups: Mapping[str, Groups]  # those with an intercept each
    slopes: Mapping[str, OwnSlopes]
    method: str | None = None  # "conditional" or "first order"
    counts: bool = False  # whether the weights were read as counts of identical rows

    @classmethod
    def choose(
        cls, found: Estimate, short: Mapping[str, Groups], slopes: Mapping[str, OwnSlopes]
    ) -> "Correction":
        likelihood = found.likelihood
        if counts := bool(short or slopes) and _weights_are_counts(found):
            n_rows = int(sums(np.asarray(likelihood.weights)))
            short = {name: each for name, each in short.items() if is_short(each, slopes, n_rows)}
            slopes = {name: s for name, s in slopes.items() if is_short(s.groups, slopes, n_rows)}
        if not short and not slopes:
            return cls(short, slopes)
        conditional = not counts and _can_condition(likelihood, list(short.values()))
        return cls(short, slopes, "conditional" if conditional else "first order", counts)

    def warnings(self, y: Array) -> list[str]:
        if self.method is None or self.counts or sums(y * (1 - y)):
            return []
        n_own = sum(own.groups.count * len(own.variables) for own in self.slopes.values())
        n_effects = max((groups.count for groups in self.groups.values()), default=0)
        if n_own and len(y) < FEWEST_FOR_SLOPES * (n_own + n_effects):
            return [
                "With so few rows for each group's own slopes, the correction can leave the other "
                "slopes a tenth too large."
            ]
        if self.method == "first order" and len(y) < FEWEST_FOR_FIRST_ORDER * n_effects:
            return [
                "With so few rows a group, the first-order correction can leave the slopes 5 to "
                "20% too large. Marginal effects are less affected."
            ]
        return []

    def __str__(self) -> str:
        names = [*self.groups, *(f"slopes by {name}" for name in self.slopes)]
        if self.method is None:
            return "none" if names else ""
        counts = "; weights are counts" if self.counts else ""
        return f"{self.method} ({listing(names)}{counts})"


def _weights_are_counts(found: Estimate) -> bool:
    """Whether this is a table of counts, with a row for a cell's ones and one for its zeros."""
    weights, y = found.likelihood.weights, found.likelihood.y
    if not isinstance(weights, np.ndarray) or (weights % 1).any() or (y % 1).any():
        return False
    cells = Groups.of(found.index)
    for groups in found.likelihood.regressors.effects:
        cells = cells.crossed(groups)
    n_twins = len(y) - cells.count
    is_a_table = cells.crossed(Groups.of(y)).count == len(y) and n_twins >= len(y) / 4
    return is_a_table and not cells.hold_constant(weights)


def _can_condition(likelihood: Likelihood, short: Sequence[Groups]) -> bool:
    """It takes one way of grouping, and a 0/1 outcome."""
    y = likelihood.y
    is_short = len(short) == 1 and len(y) <= LONGEST_CONDITIONAL * short[0].count
    return is_short and not sums(y * (1 - y))


def corrected(found: Estimate, correction: Correction) -> Estimate:
    """Solve the corrected score for the slopes, while the effects solve the ordinary one.

    These equations maximise nothing, so no loss can check a step. It is shortened if it turns back
    on the one before, or throws a row far from its outcome.
    """
    likelihood, short = found.likelihood, list(correction.groups.values())
    regressors, point = likelihood.regressors, _start(found, correction)
    unit = 1 if likelihood.weights is None or correction.counts else means(likelihood.weights)
    before, share, pull = None, 1.0, None
    for step in range(MAX_STEPS):
        index = likelihood.index(point)
        if correction.slopes and step < FOLLOWED_STEPS:
            pull = _pull_of_slopes(likelihood, index, correction)
        residual, weights, stiffness = _corrected_terms(likelihood, index, correction, pull)
        target = residual * (weights / stiffness)
        if short:
            target = target + _group_steps(likelihood, index, short)
        change = regressors.step(target, stiffness)
        move = regressors.at(change)
        now, both, then, mass = _products(move, move if before is None else before, stiffness)
        # A control that only all but certain rows identify, such as one small group's own slope,
        # can crawl for hundreds of steps. Those rows have no say in other estimates.
        is_crawling = before is not None and CRAWLING**2 * then < now < NEGLIGIBLE**2 * unit
        if is_crawling or now < TOLERANCE**2 * mass:
            point = point.plus(change)
            return replace(found, point=point, index=index, residual=residual, weights=weights)
        if before is not None:
            share = _secant_share(share, both / then)
        excess = extremes(by_row(_overreach)(move, index, found.index, likelihood.y))[1]
        share = share / max(share * excess, 1)
        point, before = point.plus(change, share), move
    raise DataError(
        "The correction for small groups did not converge; the outcome may be almost perfectly "
        "predicted within them. Use fewer terms, or pass bias_correction=False."
    )


@summed
def _products(move: Array, before: Array, weights: Array) -> Array:
    pairs = move**2, move * before, before**2
    return np.array([*(weights @ each for each in pairs), weights.sum()])


def _secant_share(share: float, left: float) -> float:
    """How much of a step to take, if that `share` of the last one `left` so much of it to go."""
    if left >= 1:
        return 1.0
    return min(share / (1 - left), LONGEST_STRIDE if left > CRAWLING else 1)


def _overreach(move: Array, index: Array, at_maximum: Array, y: Array) -> Array:
    """Each row's move away from its outcome, as a multiple of the most that is allowed.

    It may always go as far as even odds, or as its index at the plain maximum.
    """
    way, is_away = np.sign(move), np.where(move > 0, y < 1, y > 0)
    limit = np.maximum(np.maximum(way * index, way * at_maximum), 0) + REACH
    return is_away * np.abs(move) / (limit - way * index)


def _start(found: Estimate, correction: Correction) -> Point:
    """From the inflated slopes, Newton's method could overshoot. From none, it nears steadily."""
    likelihood, weights = found.likelihood, found.likelihood.weights
    if not correction.groups:
        return likelihood.start()
    groups = next(iter(correction.groups.values()))
    share = group_sums(weighted(likelihood.y, weights), groups.codes, groups.count)
    level = likelihood.family.link(share / groups.mass(weights))
    if likelihood.offset is not None:
        level -= groups.homes(likelihood.offset)
    return likelihood.regressors.regress(take_rows(level, groups.codes), weights)


def _group_steps(likelihood: Likelihood, index: Array, short: Sequence[Groups]) -> Array:
    """Newton's step for the effects alone. It is capped, since no loss is there to check it."""
    residual, weights = likelihood.working(index)
    levels = absorb([residual], short, weights).levels
    steps = sum(take_rows(each[:, 0], g.codes) for each, g in zip(levels, short, strict=True))
    return np.clip(steps, -1, 1)


def _corrected_terms(
    likelihood: Likelihood, index: Array, correction: Correction, pull: Array | None
) -> tuple[Array, Array, Array]:
    """The working residual, less the short groups' effects, and the weights.

    Also the weights for a step towards the solution, which do not affect where that lies.
    """
    short = list(correction.groups.values())
    if correction.method == "conditional":
        residual, weights = _given_the_totals(likelihood, index, short[0])
        stiffness = weights
    else:
        residual, weights, stiffness = _less_first_order_bias(
            likelihood, index, short, correction.counts
        )
    if pull is not None:
        bend = by_row(likelihood.family.bend)
        residual = residual + pull * bend(index) / weights
        stiffness = stiffness + pull * (bend(index - 0.5) - bend(index + 0.5))
    if short:
        residual = absorb([residual], short, weights).left[:, 0]
    return residual, weights, stiffness


def _given_the_totals(likelihood: Likelihood, index: Array, groups: Groups) -> tuple[Array, Array]:
    """The working residual and weights, once each group's number of ones is taken as given.

    For the logit that removes the effects exactly: it is Chamberlain's (1980) conditional logit.
    For the probit they remain only through the slight curvature of its log odds.
    """
    family, y = likelihood.family, likelihood.y
    mean, prior = by_row(family.mean), likelihood.weights
    chances = mean(index), mean(-index)
    yes, no = _chances_given_totals(*chances, y, groups)
    if prior is not None:
        # A row with next to no weight must not have a say through the total that it is part of.
        # So for the other rows, its outcome is taken as given too.
        light = prior < LIGHTEST * take_rows(groups.homes(prior), groups.codes)
        if sums(light):
            given = np.where(light, y, chances[0]), np.where(light, 1 - y, chances[1])
            others = _chances_given_totals(*given, y, groups)
            yes, no = np.where(light, yes, others[0]), np.where(light, no, others[1])
    # The derivative of the log odds is the gap between the scores of a one and of a zero.
    steepness = by_row(_steepness)(family, index)
    variance = np.maximum(yes * no, TINY)
    # Hájek's (1964) approximation to the covariance of the rows of a group, exact for pairs.
    total, squares = (group_sums(v, groups.codes, groups.count) for v in (variance, variance**2))
    inflation = take_rows(1 / np.clip(1 - squares / total**2, 0.5, 1), groups.codes)
    residual = (y * no - (1 - y) * yes) / (steepness * variance * inflation)
    return residual, weighted(steepness**2 * variance * inflation, prior)


def _steepness(family: Family, index: Array) -> Array:
    one, zero = np.ones_like(index), np.zeros_like(index)
    return family.derivatives(index, one)[0] - family.derivatives(index, zero)[0]


def _chances_given_totals(yes: Array, no: Array, y: Array, groups: Groups) -> tuple[Array, Array]:
    """Each row's chance of a one, and of a zero, given the total in its group.

    The total of the other rows has a known characteristic function, which a Fourier sum inverts.
    """
    codes, count = groups.codes, groups.count
    totals, mean, variance = (group_sums(each, codes, count) for each in (y, yes, yes * no))
    # Totals that differ by this many are confused, but lie eight standard deviations apart or more.
    apart = 8 * np.sqrt(variance) + 2 * np.abs(totals - mean) + 12
    n_angles = np.minimum(groups.sizes, apart) // 2 * 2 + 1
    one_short, exact = 1.0, 1.0  # the terms at the angle zero
    for k in range(1, int(n_angles.max() + 1) // 2):
        angle = 2 * np.pi * k / n_angles
        turn = take_rows(np.exp(1j * angle), codes)
        own = no + yes * turn
        whole = summed(_group_products, np.multiply)(own, codes, count) * (2 * k < n_angles)
        if np.abs(whole).max() < 1e-17:  # in a long group, the terms soon die away
            break
        others = take_rows(2 * whole * np.exp(-1j * angle * totals), codes) / own
        one_short, exact = (
            one_short + by_row(np.real)(others * turn),
            exact + by_row(np.real)(others),
        )
    yes, no = yes * np.maximum(one_short, 1e-14), no * np.maximum(exact, 1e-14)
    return yes / (yes + no), no / (yes + no)


def _group_products(values: Array, codes: Array, count: int) -> Array:
    products = np.ones(count, values.dtype)
    np.multiply.at(products, codes, values)
    return products


def _less_first_order_bias(
    likelihood: Likelihood, index: Array, short: Sequence[Groups], counts: bool
) -> tuple[Array, Array, Array]:
    """`_corrected_terms` without the bias of Fernández-Val and Weidner (2016)."""
    residual, weights = likelihood.linearised(index)
    dummies = [(groups, take_rows(1 / groups.mass(weights), groups.codes)) for groups in short]
    noise, leverage = _noise(likelihood, index, weights, dummies, counts)
    bend = by_row(likelihood.family.bend)(index)
    residual = residual + bend * noise / 2
    # In a group that is predicted almost perfectly, the bias changes far faster than the score.
    stiffness = weights * np.maximum(1 + leverage, bend**2 * noise / 2)
    return residual / (1 + leverage), weights * (1 + leverage), stiffness


def _pull_of_slopes(likelihood: Likelihood, index: Array, correction: Correction) -> Array:
    """Half of each row's leverage in the slopes by group, net of those groups' intercepts.

    Times the bend of the mean, it is what the same correction adds to the row's score. The groups'
    own slopes get it too, as in Firth (1993), or a strong treatment's effect would be shrunk.
    """
    weights, layers = likelihood.linearised(index)[1], []
    for groups, variables in correction.slopes.values():
        has_intercepts = any(each.nested_in(groups) for each in correction.groups.values())
        columns = [np.ones_like(index), *variables] if has_intercepts else variables
        swept = SparseColumns(groups.codes, groups.count, columns).factor(weights).orthonormal
        layers += [(groups, each**2) for each in swept.layers[-len(variables) :]]
    return weights * _noise(likelihood, index, weights, layers, correction.counts)[0] / 2


def _noise(
    likelihood: Likelihood,
    index: Array,
    weights: Array,
    layers: Sequence[tuple[Groups, Array]],
    counts: bool,
) -> tuple[Array, Array]:
    """The variance that the groups' estimates give each row's index, and one draw's leverage.

    Each layer holds the squares of a column for each group, scaled to have a weighted sum of one.
    """
    y, prior, mean = likelihood.y, likelihood.weights, by_row(likelihood.family.mean)(index)
    # A share varies less than a 0/1 outcome with the same mean, so its effects are less noisy.
    dispersion = max(1 - sums(y * (1 - y), prior) / sums(mean * (1 - mean), prior), 0)
    one_draw = weights / prior if counts and prior is not None else weights
    noise = leverage = np.ones_like(index) * 0
    for groups, squares in layers:
        leverage = leverage + one_draw * squares
        if prior is not None and not counts:  # sampling weights do not make a row less noisy
            squares = squares * take_rows(groups.mass(weights * prior * squares), groups.codes)
        noise = noise + squares
    return dispersion * noise, dispersion * leverage
