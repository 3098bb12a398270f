"""The base level of a categorical treatment, which has no dummy and so no learner of its own.

Its residual is minus the sum of the others', and would hold all their learners' errors. For a rare
base that noise shrinks every contrast towards zero. So the base is learned too, and what the
predictions lack of adding up is shared among the levels by their variances.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..learning.nuisance import Learned, Nuisance, mean_squared_error
from ..model_frame.dummy_sets import dummy_sets
from ..model_frame.part import Part
from ..numerics.rows import Array
from .estimand import Observed


@dataclass(frozen=True, eq=False)
class BaseLevel:
    """Its column is the sum of some treatments times their `signs`, plus a constant."""

    nuisance: Nuisance
    signs: dict[str, float]  # by the treatment's name


def base_levels(treatments: Part, data: Observed) -> list[BaseLevel]:
    """One for each category, and one for each category of slopes, such as `d:g` beside `d`."""
    found = []
    for each in dummy_sets(treatments.columns):
        has_base = 1 < len(each.positions) < len(treatments.layouts[each.keys[0]].levels or ())
        has_total = not each.partner or each.partner in treatments.columns
        if len(each.keys) == 1 and has_base and has_total:
            mix = np.zeros(len(treatments))
            mix[each.positions] = -1
            if each.partner:
                mix[treatments.columns.index(each.partner)] = 1
            name = f"base level beside {data.d_names[each.positions[0]]}"
            nuisance = Nuisance(name, data.d @ mix + (not each.partner), "treatment")
            signs = {data.d_names[j]: float(mix[j]) for j in np.flatnonzero(mix).tolist()}
            found.append(BaseLevel(nuisance, signs))
    return found


def learn_with_bases(
    fit: Callable[[Sequence[Nuisance]], list[Learned]],
    bases: Sequence[BaseLevel],
    weights: Array | None,
    nuisances: Sequence[Nuisance],
) -> list[Learned]:
    """The `nuisances`, which hold the treatments, with predictions that agree with the bases'."""
    learned = fit([*nuisances, *(base.nuisance for base in bases)])
    position = {each.name: at for at, each in enumerate(nuisances) if each.role == "treatment"}
    for own, base in enumerate(bases, len(nuisances)):
        signs = {own: -1.0} | {position[name]: sign for name, sign in base.signs.items()}
        gap = sum(
            s * (learned[j].nuisance.target - learned[j].predictions) for j, s in signs.items()
        )
        noise = {
            j: mean_squared_error(learned[j].nuisance, learned[j].predictions, weights)
            for j in signs
        }
        total = sum(noise.values()) or 1.0
        for j, sign in signs.items():
            moved = learned[j].predictions + gap * (sign * noise[j] / total)
            learned[j] = replace(learned[j], predictions=moved)
    return learned[: len(nuisances)]
