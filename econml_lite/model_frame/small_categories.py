"""Which categories among the controls a plug-in Lasso must keep whole.

Its penalty admits a dummy only if that one level stands out. A confounder that is spread over a
dozen levels may have no such level, so the Lasso would pool them and leave the confounding in.
Categories with many levels are fixed effects already: see group_controls.py.
"""

from dataclasses import replace

import numpy as np
from scipy.special import fdtrc

from ..errors import listing
from ..numerics.least_squares import LeastSquares
from ..numerics.rows import centred_squares, side_by_side, sums_of_squares
from .design import Design
from .group_controls import ROWS_TO_SPARE
from .redundant import held_by_effects

ROWS_PER_DUMMY = 4  # keeping every category then widens an error by 15% at most
ROWS_PER_TELLING_DUMMY = 2  # for the categories that are seen to predict a target
MOST_CROSSED = 100  # dummies of crossings; sorting through more of them is the Lasso's job
SIGNIFICANCE = 0.05

Dummies = dict[frozenset[str], list[int]]  # the positions of the columns of each category


def with_whole_categories(design: Design) -> Design:
    """The design with its small categories out of the penalty, as always() would leave them."""
    kept = _worth_keeping(design)
    if not kept:
        return design
    columns = {design.x.columns[j] for positions in kept.values() for j in positions}
    note = f"Every level of {_names(design, kept)} is kept, without a penalty."
    return replace(
        design,
        x=replace(design.x, unpenalised=design.x.unpenalised | columns),
        row_notes=[*design.row_notes, note],
    )


def treatments_kept_together(design: Design) -> list[list[int]]:
    """Each treatment alone, but for a category's dummies and the terms that share their variables.

    Were one dummy pooled with the base level, the others would no longer be contrasts with that.
    """
    blocks = []
    for run in design.linked_treatments():
        atoms = {atom for j in run for atom in design.d.columns[j]}
        keys = [atom.key for atom in atoms if atom.kind in ("level", "contrast")]
        blocks += [run] if len(keys) > len(set(keys)) else [[j] for j in run]
    return blocks


def _worth_keeping(design: Design) -> Dummies:
    """All the categories if the rows can afford them, and then their crossings, order by order."""
    every = design.x.categories()
    is_safe = held_by_effects(design)
    is_safe[design.x.always] = True
    # The Lasso cannot pool the levels of a category that has only one dummy.
    exposed = {keys: own for keys, own in every.items() if len(own) > 1 and not is_safe[own].all()}
    # Without its margins, a:b is one category by another name.
    main = {keys: own for keys, own in exposed.items() if not any(part < keys for part in every)}
    if ROWS_PER_DUMMY * _count(main) > design.nobs:
        return _telling(design, main)
    kept = main
    for order in sorted({len(keys) for keys in exposed}):
        more = main | {keys: own for keys, own in exposed.items() if len(keys) <= order}
        crossed = _count(more) - _count(main)
        if crossed > MOST_CROSSED or ROWS_TO_SPARE * _count(more) > design.nobs:
            break
        kept = more
    return kept


def _telling(design: Design, categories: Dummies) -> Dummies:
    """Those that predict the outcome, a treatment or an instrument by an F test, the best first."""
    targets = side_by_side(design.y, design.d.array, design.z.array)
    total = centred_squares(targets, design.weights)[0]
    pvalues = {}
    for keys, own in categories.items():
        fit = LeastSquares(design.x.select(own).matrix(), targets, design.weights)
        left, spare = sums_of_squares(fit.residuals, design.weights), design.nobs - fit.rank
        if fit.rank > 1 and spare > 0:
            share = (left / np.where(total > 0, total, 1))[total > 0].min(initial=1)
            statistic = (1 / max(share, 1e-12) - 1) * spare / (fit.rank - 1)
            pvalues[keys] = fdtrc(fit.rank - 1, spare, statistic)
    kept: Dummies = {}
    for keys in sorted(pvalues, key=pvalues.__getitem__):
        more = kept | {keys: categories[keys]}
        is_affordable = ROWS_PER_TELLING_DUMMY * _count(more) <= design.nobs
        if pvalues[keys] < SIGNIFICANCE / (len(categories) * len(total)) and is_affordable:
            kept = more
    return kept


def _count(dummies: Dummies) -> int:
    return sum(map(len, dummies.values()))


def _names(design: Design, dummies: Dummies) -> str:
    first_columns = (design.x.columns[own[0]] for own in dummies.values())
    layouts = design.x.layouts
    return listing(
        [":".join(layouts[atom.key].node.label for atom in column) for column in first_columns]
    )
