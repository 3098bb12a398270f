"""Everything that fixes a DML fit, and the loop that carries it out."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias

import numpy as np

from ..inference.influence import Influence
from ..learning import learners
from ..learning.cross_fitting import CrossFitter
from ..learning.economies import Settled
from ..learning.features import Features
from ..learning.folds import Split
from ..learning.nuisance import Nuisance
from ..learning.process import affordable_rank
from ..model_frame.design import Design
from ..numerics.absorb import absorb
from ..numerics.rows import Array, Groups
from ..numerics.threads import LONG, WIDE, our_threads
from ..numerics.workers import Workers
from .balanced import bias_covariance
from .balanced_arms import BalancedAverage, BalancedLate
from .balanced_slope import BalancedSlope
from .blocked import with_blocks_as_effects
from .equations import Equation, demeaned_equations, equations_in_levels, estimated_together
from .estimand import Estimand, Observed
from .few_clusters import arms_of_few_clusters
from .group_slopes import GroupSlopes, separate_slopes
from .passed_on import arm_influences, slope_influence
from .repeats import Recorder, Repeat, solve_scores
from .scores import ATE, ATT, LATE, SLOPE

# Among many other treatments the default learner loses sight of the controls, and the time grows as
# their square. So beyond this many equations, it removes the controls once from every variable.
MOST_EQUATIONS = 4

Balanced: TypeAlias = BalancedSlope | BalancedAverage | BalancedLate
BALANCED: dict[Estimand, Callable[[Observed, Features, Sequence[Groups]], Balanced]] = {
    SLOPE: BalancedSlope,
    ATE: BalancedAverage,
    ATT: partial(BalancedAverage, on_treated=True),
    LATE: BalancedLate,
}


@dataclass(frozen=True, eq=False)
class Plan:
    design: Design
    estimand: Estimand
    learner: Any
    splits: Sequence[Split]
    seed: int = 0
    n_jobs: int = -1
    clip: float | None = None
    normalize: bool = False
    known: Sequence[Array] = ()  # propensities
    own_folds: bool = False  # whether the user gave them
    jackknifed: bool = False
    slopes: GroupSlopes | None = None  # once they have been taken out of the design's controls

    def cross_fit(self) -> tuple[list[Repeat], list[str]]:
        """Each split's solution, and notes on what was dropped or decided."""
        with self.threads():
            plan, on_blocks = self._prepared()
            equations, notes = plan._equations()
            batches = len(self.splits) * len(equations)
            with Workers(self.n_jobs, batches, "Cross-fitting") as workers:
                solved = [plan._solve(equation, workers) for equation in equations]
        return [Repeat.joined(each) for each in zip(*solved, strict=True)], on_blocks + notes

    def threads(self) -> AbstractContextManager[None]:
        """The work is small products, passes over rows and jobs. BLAS's threads would only spin."""
        design = self.design
        is_narrow = len(design.x) + len(design.d) < WIDE - 1 and isinstance(design.y, np.ndarray)
        return our_threads(LONG if is_narrow else 0)

    def _solve(self, equation: Equation, workers: Workers) -> list[Repeat]:
        data, controls = equation.data, copy(equation.controls)  # its arrays go when this is done
        equation, settled, repeats = replace(equation, controls=controls), Settled(), []
        score = self._balanced(equation) or self.estimand
        for number, split in enumerate(self.splits):
            learn = self._recorder(equation, number, settled, workers)
            found = score(data, learn)
            solutions, names = solve_scores(found, data, equation.absorbed, controls.effects)
            bias = bias_covariance(solutions, data.weights)
            repeat = Repeat(split, learn.learned, solutions, bias, names)
            repeats.append(replace(repeat, influences=self._influences(repeat, equation)))
        return repeats

    def _influences(self, repeat: Repeat, equation: Equation) -> Sequence[Influence | None]:
        """For each solution, unless the learners may be taken as fixed."""
        data, controls = equation.data, equation.controls
        if self._arms_of_few is not None:
            return arm_influences(repeat, data, controls, self.estimand, self._arms_of_few)
        if self.estimand is SLOPE and self.jackknifed and not equation.groups:
            return [slope_influence(repeat, data, controls)]
        return [None] * len(repeat.solutions)

    @cached_property
    def _arms_of_few(self) -> Array | None:
        """The arms, if one has few clusters. Given folds ask for the textbook's predictions."""
        if self.own_folds or not self.estimand.compares_means:
            return None
        return arms_of_few_clusters(self.design)

    def learn_also(
        self, repeats: Sequence[Repeat], wanted: Callable[[Observed], Sequence[Nuisance]]
    ) -> list[Repeat]:
        """Those repeats of one equation, with more nuisances learned on the same folds."""
        plan, _ = self._prepared()
        (equation,), _ = plan._equations()
        settled, extended = Settled(), []
        with Workers(self.n_jobs, len(repeats), "Cross-fitting") as workers:
            for number, repeat in enumerate(repeats):
                recorder = plan._recorder(equation, number, settled, workers)
                have = {each.nuisance.name for each in repeat.learned}
                recorder(*(each for each in wanted(equation.data) if each.name not in have))
                extended.append(replace(repeat, learned=repeat.learned + recorder.learned))
        return extended

    def _prepared(self) -> tuple["Plan", list[str]]:
        """With whatever is to be adjusted for in full taken out of the learners' controls."""
        x, slopes = self.design.x, None
        if not (self.known and self._demeans()):
            x, slopes = separate_slopes(x, self.splits[0])
        design, notes = with_blocks_as_effects(replace(self.design, x=x))
        plan = replace(self, design=design, slopes=slopes)
        if self.known and design.effects and plan._demeans():  # as the treatment will be
            left = absorb([*self.known], list(design.effects.values()), design.weights).left
            plan = replace(plan, known=[left[:, j] for j in range(len(self.known))])
        return plan, notes

    def _demeans(self) -> bool:
        """Whether any groups can be removed from the data before the learners start."""
        if self.slopes:
            return False
        if not self.design.effects:
            return True
        return self.estimand.partially_linear and not learners.has_classifier(self.learner)

    def _equations(self) -> tuple[list[Equation], list[str]]:
        design, notes = self.design, []
        treatments = estimated_together(design, self.estimand.partially_linear)
        if len(treatments) > MOST_EQUATIONS and learners.is_automatic(self.learner):
            treatments = [list(range(len(design.d)))]
            notes.append(
                f"The {len(design.d)} slopes are estimated together, so each treatment is adjusted "
                "for the others linearly, as in ols. learner='stack' takes them as controls."
            )
        normalize = self.normalize
        if self._arms_of_few is not None:
            normalize = True
            notes.append(
                "An arm has few clusters, so each nuisance's level is fitted on all the rows, and "
                "learned propensities are shrunk to what the held-out clusters bear out."
            )
        if self._demeans():
            share = self.estimand is SLOPE and learners.can_leave_out_columns(self.learner)
            equations, found = demeaned_equations(design, treatments, normalize, share)
        else:
            equations, found = equations_in_levels(design, self.slopes, treatments, normalize)
        return equations, found + notes

    def _balanced(self, equation: Equation) -> Balanced | None:
        """The automatic learner's score, unless an option asks for inverse propensities."""
        build = BALANCED.get(self.estimand)
        if build is None or not learners.is_automatic(self.learner):
            return None
        if self.known or self.normalize or self.clip is not None:
            return None
        if not affordable_rank(equation.controls) or self.slopes:
            return None
        return build(equation.data, equation.controls, list(self.design.effects.values()))

    def _recorder(
        self, equation: Equation, number: int, settled: Settled, workers: Workers
    ) -> Recorder:
        """The `learn` for one equation on one split."""
        split, seed = self.splits[number], self.seed * 1000 + number
        fitter = CrossFitter.of(equation.controls, self.learner, split, seed, workers)
        fitter = replace(fitter, yardsticks=number == 0, settled=settled, shared=equation.shared)
        known_role = "instrument" if len(self.design.z) else "treatment"
        has_few = self._arms_of_few is not None
        bases = equation.bases if self.estimand is SLOPE and not self.known else ()
        return Recorder(fitter, self.clip, self.known, known_role, equation.groups, has_few, bases)
