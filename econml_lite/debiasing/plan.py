"""Everything that fixes a DML fit, and the loop that carries it out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ..formula.evaluate import columns_in
from ..inference.partial_out import Targets, Within, absorb_effects, check_identified
from ..learning import learners
from ..learning.cross_fitting import CrossFitter, Nuisance
from ..learning.economies import Settled
from ..learning.features import Features
from ..learning.folds import Split
from ..learning.process import affordable_rank
from ..model_frame.design import Design
from ..numerics.absorb import absorb
from ..numerics.matrix import Matrix
from ..numerics.rows import Array, Groups, side_by_side
from ..numerics.workers import Workers
from .balanced import bias_covariance
from .balanced_arms import BalancedAverage, BalancedLate
from .balanced_slope import BalancedSlope
from .blocked import with_blocks_as_effects
from .estimand import Estimand, Observed
from .group_slopes import GroupSlopes, separate_slopes
from .groups import GroupAdjustment
from .repeats import Recorder, Repeat, solve_scores
from .scores import ATE, ATT, LATE, SLOPE

Balanced: TypeAlias = BalancedSlope | BalancedAverage | BalancedLate
BALANCED: dict[Estimand, Callable[[Observed, Features, Sequence[Groups]], Balanced]] = {
    SLOPE: BalancedSlope,
    ATE: BalancedAverage,
    ATT: partial(BalancedAverage, on_treated=True),
    LATE: BalancedLate,
}


@dataclass(frozen=True, eq=False)
class Equation:
    """Treatments that are estimated together, and the controls that they take."""

    data: Observed
    controls: Features
    absorbed: int  # the degrees of freedom that fixed effects have used
    groups: GroupAdjustment | None = None  # if they are still in the data
    settled: Settled = field(default_factory=Settled)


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
    slopes: GroupSlopes | None = None  # once they have been taken out of the design's controls

    def cross_fit(self) -> tuple[list[Repeat], list[str]]:
        """Each split's solution, and notes on what was dropped or decided."""
        plan, on_blocks = self._prepared()
        equations, notes = plan._equations()
        with Workers(self.n_jobs, len(self.splits) * len(equations), "Cross-fitting") as workers:
            by_equation = [plan._solve(equation, workers) for equation in equations]
        return [Repeat.joined(each) for each in zip(*by_equation, strict=True)], on_blocks + notes

    def _solve(self, equation: Equation, workers: Workers) -> list[Repeat]:
        score, repeats = self._balanced(equation) or self.estimand, []
        for number, split in enumerate(self.splits):
            learn = self._recorder(equation, number, workers)
            solutions, names = solve_scores(
                score(equation.data, learn),
                equation.data,
                equation.absorbed,
                equation.controls.effects,
            )
            bias = bias_covariance(solutions, self.design.weights)
            repeats.append(Repeat(split, learn.learned, solutions, bias, names))
        return repeats

    def learn_also(
        self, repeats: Sequence[Repeat], wanted: Callable[[Observed], Sequence[Nuisance]]
    ) -> list[Repeat]:
        """Those repeats of one equation, with more nuisances learned on the same folds."""
        plan, _ = self._prepared()
        (equation,), _ = plan._equations()
        extended = []
        with Workers(self.n_jobs, len(repeats), "Cross-fitting") as workers:
            for number, repeat in enumerate(repeats):
                recorder = plan._recorder(equation, number, workers)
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

    def _recorder(self, equation: Equation, number: int, workers: Workers) -> Recorder:
        """The `learn` for one equation on one split."""
        split, seed = self.splits[number], self.seed * 1000 + number
        fitter = CrossFitter.of(equation.controls, self.learner, split, seed, workers)
        known_role = "instrument" if len(self.design.z) else "treatment"
        fitter = replace(fitter, yardsticks=number == 0, settled=equation.settled)
        return Recorder(fitter, self.clip, self.known, known_role, equation.groups)

    def _equations(self) -> tuple[list[Equation], list[str]]:
        within = absorb_effects(self.design)
        shared = Features.of(within.design, [within.design.x])
        if self._demeans():
            targets, notes = check_identified(shared.matrix, within.targets, within.rank)
            return [
                self._demeaned(within, shared, targets, k) for k in self._estimated_together()
            ], notes
        design, levels = self.design, Targets.of(self.design)
        groups, means = GroupAdjustment.of(design, self.slopes)
        controls, targets, rank, used = (
            shared.matrix,
            within.targets,
            within.rank,
            within.parameters,
        )
        if self.slopes:
            left = groups.absorb(side_by_side(levels.values, design.x.array), design.weights)[0]
            of_targets, of_controls = np.split(left, [len(levels.names)], axis=1)
            targets = targets.check(by="the fixed effects").holding(of_targets).check()
            controls = Matrix.with_intercept(of_controls)
            rank += self.slopes.parameters()
            used += self.slopes.parameters(groups.clusters)
        targets, notes = check_identified(controls, targets, rank)
        levels = levels.select([levels.names.index(name) for name in targets.names])
        equations = []
        for together in self._estimated_together():
            others = [j for j in range(len(design.d)) if j not in together]
            parts = [part for part in (design.x, design.d.select(others), means) if part.names]
            seen = Features(parts or [design.x], design.weights, groups.clusters)
            equations.append(Equation(self._observed(levels, together), seen, used, groups))
        if design.effects:
            notes.append(
                f"The learners see the means within {' and '.join(design.effects)}, and each "
                "group's own intercept is then fitted to what they leave."
            )
        if self.slopes:
            notes.append("Each group's own slopes are fitted by least squares, without a penalty.")
        return equations, notes

    def _demeans(self) -> bool:
        """Whether any groups can be removed from the data before the learners start."""
        if self.slopes:
            return False
        if not self.design.effects:
            return True
        return self.estimand.partially_linear and not learners.has_classifier(self.learner)

    def _demeaned(
        self, within: Within, controls: Features, targets: Targets, together: list[int]
    ) -> Equation:
        design = within.design
        if others := [j for j in range(len(design.d)) if j not in together]:
            controls = Features.of(design, [design.x, design.d.select(others)])
        return Equation(self._observed(targets, together), controls, within.rank)

    def _estimated_together(self) -> list[list[int]]:
        """Which treatments are estimated together.

        A slope takes the other treatments as controls. That fails for d and d:x, or for two levels
        of a factor, because a learner could infer one from the other. So these stay together.
        """
        design = self.design
        if not self.estimand.partially_linear or len(design.z):
            return [list(range(len(design.d)))]
        nodes = design.model.variables
        sources = [
            {n for a in c for n in columns_in(nodes[a.key], design.table)} for c in design.d.columns
        ]
        groups: list[list[int]] = []
        for j, names in enumerate(sources):  # runs of columns, so that the order is kept
            first = next(
                (at for at, g in enumerate(groups) if any(sources[i] & names for i in g)),
                len(groups),
            )
            groups[first:] = [[i for group in groups[first:] for i in group] + [j]]
        return groups

    def _observed(self, targets: Targets, together: list[int]) -> Observed:
        design = self.design
        y_name, d_names = design.outcome_name, [design.d.names[j] for j in together]
        if len(together) < len(design.d):
            y_name += f" (for {d_names[0]})"
        instruments = slice(1 + len(design.d), None)
        return Observed(
            y=targets.y,
            d=targets.d[:, together],
            z=targets.values[:, instruments],
            weights=design.weights,
            y_name=y_name,
            d_names=d_names,
            z_names=targets.names[instruments],
            normalize=self.normalize,
        )
