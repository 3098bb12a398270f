"""From a design to equations: which treatments go together, and what their learners see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..inference.partial_out import Targets, absorb_effects, check_identified
from ..learning.cross_fitting import SharedLassos
from ..learning.features import Features
from ..model_frame.design import Design
from ..numerics.matrix import Matrix
from ..numerics.rows import side_by_side
from .base_levels import BaseLevel, base_levels
from .estimand import Observed
from .group_slopes import GroupSlopes
from .groups import GroupAdjustment
from .scores import slope_nuisances


@dataclass(frozen=True, eq=False)
class Equation:
    """Treatments that are estimated together, and the controls that they take."""

    data: Observed
    controls: Features
    absorbed: int  # the degrees of freedom that fixed effects have used
    bases: Sequence[BaseLevel]
    groups: GroupAdjustment | None = None  # if they are still in the data
    shared: SharedLassos | None = None  # with the other equations


def estimated_together(design: Design, partially_linear: bool) -> list[list[int]]:
    """The positions of each equation's treatments.

    A slope takes the other treatments as controls. That fails for d and d:x, or for two levels
    of a factor, because a learner could infer one from the other. So these stay together.
    """
    if not partially_linear or len(design.z):
        return [list(range(len(design.d)))]
    return design.linked_treatments()


def demeaned_equations(
    design: Design, treatments: Sequence[list[int]], normalize: bool, share_lassos: bool
) -> tuple[list[Equation], list[str]]:
    """With any fixed effects removed from every variable before the learners start."""
    within = absorb_effects(design)
    design = within.design
    shared = Features.of(design, [design.x])
    targets, notes = check_identified(shared.matrix, within.targets, within.rank)
    equations = []
    for together in treatments:
        controls = shared
        if others := [j for j in range(len(design.d)) if j not in together]:
            controls = Features.of(design, [design.x, design.d.select(others)])
        data = _observed(design, targets, together, normalize)
        bases = base_levels(design.d.select(together), data)
        equations.append(Equation(data, controls, within.rank, bases))
    if share_lassos and len(equations) > 1:
        equations = _with_shared_lassos(design, treatments, equations)
    return equations, notes


def _with_shared_lassos(
    design: Design, treatments: Sequence[list[int]], equations: Sequence[Equation]
) -> list[Equation]:
    nuisances, barred = [], {}
    for together, equation in zip(treatments, equations, strict=True):
        for nuisance in [*slope_nuisances(equation.data), *(b.nuisance for b in equation.bases)]:
            nuisances.append(nuisance)
            barred[nuisance.name] = [1 + len(design.x) + j for j in together]
    shared = SharedLassos(Features.of(design, [design.x, design.d]), nuisances, barred)
    return [replace(equation, shared=shared) for equation in equations]


def equations_in_levels(
    design: Design, slopes: GroupSlopes | None, treatments: Sequence[list[int]], normalize: bool
) -> tuple[list[Equation], list[str]]:
    """With the groups' intercepts and slopes fitted to what the learners leave."""
    within, levels = absorb_effects(design), Targets.of(design)
    groups, means = GroupAdjustment.of(design, slopes)
    controls, targets = within.design.x.matrix(), within.targets
    rank, used = within.rank, within.parameters
    if slopes:
        left = groups.absorb(side_by_side(levels.values, design.x.array), design.weights)[0]
        of_targets, of_controls = np.split(left, [len(levels.names)], axis=1)
        targets = targets.check(by="the fixed effects").holding(of_targets).check()
        controls = Matrix.with_intercept(of_controls)
        rank, used = rank + slopes.parameters(), used + slopes.parameters(groups.clusters)
    targets, notes = check_identified(controls, targets, rank)
    levels = levels.select([levels.names.index(name) for name in targets.names])
    equations = []
    for together in treatments:
        others = [j for j in range(len(design.d)) if j not in together]
        parts = [part for part in (design.x, design.d.select(others), means) if part.names]
        seen = Features(parts or [design.x], design.weights, groups.clusters)
        data = _observed(design, levels, together, normalize)
        bases = base_levels(design.d.select(together), data)
        equations.append(Equation(data, seen, used, bases, groups))
    if design.effects:
        notes.append(
            f"The learners see the means within {' and '.join(design.effects)}, and each "
            "group's own intercept is then fitted to what they leave."
        )
    if slopes:
        notes.append("Each group's own slopes are fitted by least squares, without a penalty.")
    return equations, notes


def _observed(design: Design, targets: Targets, together: list[int], normalize: bool) -> Observed:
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
        normalize=normalize,
    )
