"""Repeated cross-fitting: solve a score on each random split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag

from ..errors import DataError, FormulaError, check_share
from ..inference.final_stage import Score, Solution, solve
from ..inference.influence import Influence
from ..learning.cross_fitting import CrossFitter
from ..learning.folds import Split
from ..learning.nuisance import Learned, Nuisance, nuisance_weights
from ..numerics.rows import Array, Groups, means, sums_of_squares, variances
from .base_levels import BaseLevel, learn_with_bases
from .estimand import Observed, Scores
from .few_clusters import learn_with_levels
from .groups import GroupAdjustment


@dataclass(eq=False)
class Recorder:
    """The `learn` that a score calls. It clips propensities, and keeps what was learned."""

    fitter: CrossFitter
    clip: float | None
    known: Sequence[Array] = ()  # the propensities of an experiment, in the order asked for
    known_role: str = "treatment"
    groups: GroupAdjustment | None = None
    has_few_clusters: bool = False  # in an arm
    bases: Sequence[BaseLevel] = ()  # of the treatments, if those are asked for all at once
    learned: list[Learned] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.clip is not None:
            check_share("clip", self.clip, 0.5)

    def __call__(self, *nuisances: Nuisance) -> list[Array]:
        given = iter(self.known)
        ready: dict[int, Array] = {}
        for at, nuisance in enumerate(nuisances):
            if self.known and nuisance.role == self.known_role and nuisance.among is None:
                ready[at] = next(given)
            elif nuisance.among is not None and (level := self._constant(nuisance)) is not None:
                ready[at] = np.ones_like(nuisance.target) * level  # as when no one can opt in
        unknown = [nuisance for at, nuisance in enumerate(nuisances) if at not in ready]
        fit = partial(learn_with_levels, self.fitter) if self.has_few_clusters else self.fitter
        if self.groups:
            fit = partial(self.groups.learn, fit)
        fitted = iter(learn_with_bases(fit, self.bases, self.fitter.weights, unknown))
        predictions = []
        for at, nuisance in enumerate(nuisances):
            learned = Learned(nuisance, ready[at]) if at in ready else next(fitted)
            if nuisance.kind == "propensity" and at not in ready:
                share = float(means(nuisance.target, self.fitter.weights))
                learned = replace(learned, bounds=clip_bounds(self.clip, share))
            self.learned.append(learned)
            predictions.append(learned.clipped)
        if self.fitter.yardsticks:  # the first split settles it
            _check_residuals(self.learned, self.fitter.weights)
        return predictions

    def _constant(self, nuisance: Nuisance) -> float | None:
        mass = nuisance_weights(nuisance, self.fitter.weights)
        level = float(means(nuisance.target, mass))
        return level if sums_of_squares(nuisance.target - np.round(level), mass) == 0 else None


def _check_residuals(learned: Sequence[Learned], weights: Array | None) -> None:
    """A flexible learner can find that the controls determine a treatment or an instrument."""
    for each in learned:
        nuisance = each.nuisance
        if nuisance.role == "outcome" or nuisance.among is not None:
            continue
        left = means((nuisance.target - each.predictions) ** 2, weights)
        if left < 1e-6 * variances(nuisance.target, weights):
            raise DataError(
                f"The learner predicts the {nuisance.role} {nuisance.name} perfectly from the "
                "controls, so no effect is identified. Remove the controls that determine it."
            )


def clip_bounds(clip: float | None, share: float) -> tuple[float, float]:
    """0.01 by default, but less for a rare arm, whose true propensities may all lie below that."""
    return clip or min(0.01, share / 4), 1 - (clip or min(0.01, (1 - share) / 4))


def solve_scores(
    found: Scores, data: Observed, absorbed: int, effects: Sequence[Groups] = ()
) -> tuple[list[Solution], list[str] | None]:
    """Solve whatever an estimand returned. Also gives the outputs' names, if it named them."""
    names = None
    if isinstance(found, Mapping):
        names, found = [str(name) for name in found], list(found.values())
    scores = list(found) if isinstance(found, list | tuple) else [found]
    valid = [s for s in scores if isinstance(s, Score) and np.shape(s.outcome) == np.shape(data.y)]
    if not scores or len(valid) < len(scores):
        raise FormulaError(
            "An estimand must return el.Score(outcome, ...), with a value for each row; or a list "
            "or dict of them."
        )
    marked = [replace(s, partialled=absorbed, effects=effects, cross_fitted=True) for s in valid]
    return [solve(score, data.weights) for score in marked], names


@dataclass(frozen=True, eq=False)
class Repeat:
    """One split of the sample, with its nuisances and its solved scores."""

    split: Split
    learned: list[Learned]
    solutions: list[Solution]
    bias_covariance: Array | None = None  # the allowance for what a balanced score leaves
    names: Sequence[str] | None = None  # of the outputs, if the estimand names them
    influences: Sequence[Influence | None] = ()  # of the solutions, where few clusters change them

    @classmethod
    def joined(cls, equations: Sequence["Repeat"]) -> "Repeat":
        """Several equations on one split. Each has its own kernel, and so its own bias."""
        biases = [each.bias_covariance for each in equations if each.bias_covariance is not None]
        return cls(
            equations[0].split,
            [learned for each in equations for learned in each.learned],
            [solution for each in equations for solution in each.solutions],
            block_diag(*biases) if len(biases) == len(equations) else None,
            equations[-1].names,
            [influence for each in equations for influence in each.influences],
        )

    @property
    def coef(self) -> Array:
        return np.concatenate([solution.coef for solution in self.solutions])
