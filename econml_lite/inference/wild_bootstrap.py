"""The wild cluster bootstrap, with the null imposed (Cameron, Gelbach and Miller 2008).

Each draw flips the signs of whole clusters' residuals, refits, and computes a t statistic. A refit
is linear, so every draw follows from sums within clusters. The residuals are linear in the null
value too, so one set of draws tests every value, which inverts the test (Roodman et al. 2019).
With instruments, the Anderson-Rubin statistic is bootstrapped, which weak ones cannot spoil.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..errors import FormulaError, check_choice, check_count, check_level, plural
from ..numerics.progress import tracked
from ..numerics.rows import Array, Groups, side_by_side
from ..report import summary as summaries
from ..report.numbers import pvalue
from .cluster_columns import with_dummies
from .held_effects import shortfall, spillovers
from .influence import Influence
from .printed import Printed
from .uncertainty import Source
from .variances.jackknife import HELD

WEIGHTS = {
    "rademacher": np.array([-1.0, 1.0]),
    "webb": np.sqrt([1.5, 1, 0.5, 0.5, 1, 1.5]) * [-1, -1, -1, 1, 1, 1],
}
FEWEST_FOR_SIGNS = 8  # clusters; with fewer, the 2^G patterns of signs give too coarse a p-value
MOST_REFITTED = 32  # clusters, each of which then takes a fit of any very large effects
TIE = 1e-9
DRAW_CELLS = 2**16


@dataclass(frozen=True, eq=False, repr=False)
class WildBootstrap(Printed):
    """A wild bootstrap test of one restriction.

    Attributes
    ----------
    hypothesis
        The restriction.
    estimate
        The estimate of what it restricts.
    statistic
        The sample's t.
    draws
        The number of bootstrap samples.
    weights
        The name of the distribution that reweights the residuals.
    """

    hypothesis: str
    estimate: float
    draws: int
    weights: str
    _null: float
    _sample: Array  # five numbers that give its t at any null value
    _draws: Array  # the same for each draw
    _enumerated: bool
    _notes: list[str]

    def _t(self, terms: Array, null: float) -> Array:
        gap = self.estimate - null
        variance = terms[2] + gap * (2 * terms[3] + gap * terms[4])
        return (terms[0] + gap * terms[1]) / np.sqrt(np.maximum(variance, 1e-300))

    def _pvalue(self, null: float) -> float:
        bar = np.abs(self._t(self._sample, null)) * (1 - TIE)
        beyond = np.count_nonzero(np.abs(self._t(self._draws, null)) >= bar)
        return beyond / self.draws if self._enumerated else (beyond + 1) / (self.draws + 1)

    @property
    def statistic(self) -> float:
        return float(self._t(self._sample, self._null)[0])

    @property
    def pvalue(self) -> float:
        """The share of draws whose t is at least as far from zero as the sample's."""
        return self._pvalue(self._null)

    def confint(self, level: float = 0.95) -> tuple[float, float]:
        """The values that the test does not reject. An end may be infinite.

        Parameters
        ----------
        level
            The confidence, such as 0.95.
        """
        size = 1 - check_level(level) + 1e-12
        return self._end(-1, size), self._end(1, size)

    def _end(self, side: int, size: float) -> float:
        step = side * float(np.sqrt(self._sample[2, 0]) / abs(self._sample[1, 0]))
        inside, outside = 0.0, 1.0
        while self._pvalue(self.estimate + outside * step) > size:
            inside, outside = outside, 2 * outside
            if outside > 1e4:
                return side * np.inf
        for _ in range(30):
            middle = (inside + outside) / 2
            if self._pvalue(self.estimate + middle * step) > size:
                inside = middle
            else:
                outside = middle
        return self.estimate + inside * step

    def summary(self) -> summaries.Summary:
        """The test and its 95% interval."""
        facts = {
            "Estimate": self.estimate,
            "t": self.statistic,
            "p-value": pvalue(self.pvalue),
            "95% interval": (self.confint(),),
            "Draws": f"{'all ' if self._enumerated else ''}{self.draws:,}",
            "Weights": self.weights.title(),
        }
        title = f"Wild bootstrap: {self.hypothesis}"
        return summaries.compose(title, summaries.facts(facts), self._notes)


def bootstrap_test(
    source: Source,
    label: str,
    restriction: Array,
    estimates: Array,
    draws: int,
    weights: str | None,
    seed: int,
) -> WildBootstrap:
    """`restriction` is a row (R, -r) that says R theta = r."""
    influence, combination = _equation(source.influences, restriction[:-1])
    n = len(np.asarray(influence.residual))  # which refuses data that are read in partitions
    clusters = source.clusters or Groups(np.arange(n), n)
    check_count("draws", draws, 19)
    check_count("seed", seed, 0)
    if weights is None:
        weights = "rademacher" if clusters.count >= FEWEST_FOR_SIGNS else "webb"
    check_choice("weights", weights, WEIGHTS)

    mix = influence.mix @ combination
    direction = influence.directions() @ combination
    # Imposing the null adds this to the residual, for each unit by which the estimate misses it.
    shift = direction / (mix @ mix)
    if influence.instrumented:
        shift = influence.instrumented[1] @ (influence.mix.T @ mix / (mix @ mix))
    regression = with_dummies(influence, influence.regressors, clusters)
    own_mix = mix[:, None]
    reach, mix = regression.sums(direction), regression.padded(own_mix)[:, 0]
    moments = [regression.sums(influence.residual), regression.sums(shift)]
    scores, held = [each @ mix for each in moments], regression.held
    if held and clusters.count <= MOST_REFITTED:
        taken = spillovers(
            influence, clusters, held, direction, side_by_side(influence.residual, shift)
        )
        moments = [np.hstack(both) for both in zip(moments, taken, strict=True)]
        reach, held = np.hstack([reach, np.eye(clusters.count)]), ()

    # CR1's factor is the same in every draw, so only the reported t depends on it.
    count = clusters.count
    factor = count / (count - 1) * (n - 1) / influence.less_nested([clusters]).spare_rows

    def terms(signs: Array) -> Array:
        # What each cluster's score becomes once the draw has been refitted.
        base, slope = (
            signs * s - signs @ m @ reach.T for s, m in zip(scores, moments, strict=True)
        )
        squares = np.vecdot(base, base), np.vecdot(base, slope), np.vecdot(slope, slope)
        return np.array([signs @ scores[0], signs @ scores[1], *np.multiply(factor, squares)])

    values = WEIGHTS[weights]
    enumerated = count * np.log(len(values)) <= np.log(draws) + 1e-9
    draws = len(values) ** count if enumerated else draws
    drawn = np.hstack(
        [terms(values[at]) for at in _picks(len(values), count, draws, enumerated, seed)]
    )
    # Effects that are held would have shrunk each draw's variance, as they did the sample's.
    drawn[2:] /= shortfall(replace(influence, mix=own_mix), clusters, held)
    notes = [f"Whole clusters were reweighted: {plural(count, 'cluster')}."] if count < n else []
    return WildBootstrap(
        label,
        float(restriction[:-1] @ estimates),
        draws,
        weights,
        float(-restriction[-1]),
        terms(np.ones((1, count))),
        drawn,
        bool(enumerated),
        [*notes, HELD] if held else notes,
    )


def _equation(influences: Sequence[Influence], combination: Array) -> tuple[Influence, Array]:
    """The one regression that a combination of estimates belongs to."""
    parts = np.split(combination, np.cumsum([each.n_estimates for each in influences])[:-1])
    found = [(each, part) for each, part in zip(influences, parts, strict=True) if part.any()]
    if len(found) > 1:
        raise FormulaError(
            "These coefficients come from separate regressions. Bootstrap one, or use test()."
        )
    return found[0]


def _picks(choices: int, count: int, draws: int, every: bool, seed: int) -> Iterator[Array]:
    """Blocks of draws, in each of which every cluster picks one weight."""
    generator, size = np.random.default_rng(seed), max(DRAW_CELLS // count, 8)
    for start in tracked(range(0, draws, size), "Wild bootstrap"):
        numbers = np.arange(start, min(start + size, draws))
        if every:
            yield numbers[:, None] // choices ** np.arange(count) % choices
        else:
            yield generator.integers(choices, size=(len(numbers), count), dtype=np.uint8)
