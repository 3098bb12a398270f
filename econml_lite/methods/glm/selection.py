"""Double selection for a nonlinear model (Belloni, Chernozhukov and Wei 2016).

Near its estimate the model is a weighted regression, so the linear plug-in Lasso does the choosing,
with its loadings for clusters and for variance that the model misstates.
"""

import numpy as np

from ...learning.plugin_lasso import PluginLasso, PluginPenalty
from ...model_frame.design import Design
from ...model_frame.related import keeping
from ...numerics.absorb import absorb_beside
from ...numerics.families import Family
from ...numerics.rows import Array, side_by_side
from .estimation import Estimate, Remaining, estimate, regressors_of

MAX_ROUNDS = 10


def double_selection(
    design: Design, family: Family, penalty: PluginPenalty
) -> tuple[Design, dict[str, list[str]]]:
    """The design with only the controls that predict the outcome or a treatment, and each list."""
    rows = Remaining.of(design).without_constant_groups(family, drop_singletons=False)
    n_controls, always = len(design.x), design.x.always
    treatments = 1 + n_controls + np.arange(len(design.d))  # after the intercept and the controls
    free = np.r_[1 + always, treatments]

    # Step 1: the controls that predict the outcome. Each choice gives a better linearisation.
    # A control stays once it is chosen. Its own place in the weights can hide it from both Lassos.
    chosen = always
    for _ in range(MAX_ROUNDS):
        lasso = _lasso(rows.design, chosen, family, penalty, free)
        new = np.setdiff1d(_controls_in(lasso.fit(0), n_controls, always), chosen)
        if not len(new):
            break
        chosen = np.union1d(chosen, new)
    choices = {design.outcome_name: chosen}

    # Step 2: those that predict a treatment, in the rows that weigh on its coefficient.
    for j, name in enumerate(design.d.names):
        others = np.arange(lasso.matrix.n_columns) != treatments[j]
        choices[name] = _controls_in(lasso.fit(1 + j, others), n_controls, always)
    union = np.unique(np.concatenate(list(choices.values())))
    names = {title: [design.x.names[j] for j in each] for title, each in choices.items()}
    return keeping(design, "controls", union), names


def _controls_in(coef: Array, n_controls: int, always: Array) -> Array:
    return np.union1d(np.flatnonzero(coef[1 : 1 + n_controls]), always)


def _lasso(
    design: Design, chosen: Array, family: Family, penalty: PluginPenalty, free: Array
) -> PluginLasso:
    """Of the working outcome and the treatments, at the estimate with the `chosen` controls."""
    rows, found = estimate(Remaining.of(keeping(design, "controls", chosen)), family, False)
    design = rows.applied_to(design)
    targets = side_by_side(_working_outcome(found), design.d.array)
    if design.effects:
        columns = regressors_of(design)
        absorbed, left = absorb_beside([targets], columns.matrix, columns.effects, found.weights)
        targets, matrix = absorbed.left, left.after_intercept()
    else:
        matrix = design.x.matrix().joined(design.d.matrix())
    clusters = list(design.clusters.values())
    return PluginLasso(matrix, targets, penalty, found.weights, clusters, free=free)


def _working_outcome(found: Estimate) -> Array:
    return found.likelihood.regressors.at(found.point) + found.residual
