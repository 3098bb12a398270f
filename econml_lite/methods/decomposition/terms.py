"""The controls, term by term, coded so that no base level matters.

Each dummy has 1 / (the number of levels) taken off. The fit is the same, but a category's effects
are then deviations from their simple mean, which joins the intercept (Yun 2005).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...errors import DataError, listing
from ...formula.terms import Model, Term
from ...model_frame.coding import Column, code_terms
from ...model_frame.design import INTERCEPT, Design
from ...model_frame.part import Part
from ...numerics.rows import Array, Groups

MAX_DUMMY_CELLS = 2**26


@dataclass(frozen=True, eq=False)
class Terms:
    """The intercept is the first column and the first term. The largest effect has no columns."""

    labels: list[str]
    part: Part  # the columns of the terms that are no fixed effects
    dummied: Sequence[Groups]  # the smaller fixed effects, whose dummies follow those columns
    owners: Array  # each column's term
    swept: Groups | None  # the largest fixed effect, which is the last term

    @classmethod
    def of(cls, design: Design) -> "Terms":
        model = design.model
        effects = sorted(design.effects, key=lambda name: design.effects[name].count)
        _check_size(design, effects[:-1])
        coded = code_terms(model, design.recipe.layouts)["controls"]
        in_effects = {_as_categories(model, keys) for keys in model.effects.values()}
        present = set(design.x.columns)
        terms = {
            term: [column for column in columns if column in present]
            for term, columns in coded.items()
            if not (_is_categorical(design.x, term) and _as_categories(model, term) in in_effects)
        }
        terms = {term: columns for term, columns in terms.items() if columns}
        part = _centred(design, terms)
        labels = [INTERCEPT, *map(model.label, terms), *(_label(model, name) for name in effects)]
        dummied = [design.effects[name] for name in effects[:-1]]
        widths = [1, *map(len, terms.values()), *(groups.count - 1 for groups in dummied)]
        swept = design.effects[effects[-1]] if effects else None
        return cls(labels, part, dummied, np.repeat(range(len(widths)), widths), swept)

    def blocks(self) -> list[Array]:
        """Arrays that hold the columns after the intercept."""
        return [*self.part.blocks(), *map(_centred_dummies, self.dummied)]


def _as_categories(model: Model, term: Term) -> frozenset[str]:
    return frozenset(model.identity(key, is_category=True) for key in term)


def _is_categorical(x: Part, term: Term) -> bool:
    return all(key in x.layouts and x.layouts[key].levels for key in term)


def _label(model: Model, effect: str) -> str:
    """As the formula spells it, even if it became a fixed effect afterwards."""
    if effect in model.implied_effects:
        for term in [*model.absorbed, *model.terms["controls"]]:
            is_plain = not any(key in model.pairs for key in term)
            if is_plain and _as_categories(model, term) == _as_categories(
                model, model.effects[effect]
            ):
                return model.label(term)
    return effect


def _centred(design: Design, terms: dict[Term, list[Column]]) -> Part:
    model, x = design.model, design.x
    margins = {frozenset(), *map(frozenset, model.terms["controls"])}
    effects = {_as_categories(model, keys) for keys in model.effects.values()}

    def can_centre(term: Term, key: str, columns: list[Column]) -> bool:
        """Whether the term leaves out a base level, and the rest of it is in the model too."""
        layout, rest = x.layouts[key], tuple(other for other in term if other != key)
        if not layout.levels or layout.reduced[0].name == layout.node.label:
            return False  # a number, or TRUE and FALSE, which count as 1 and 0
        if key not in term:  # it is inside flexible(), which brings its own margins
            return len(term) == 1
        atoms = {atom for column in columns for atom in column if atom.key == key}
        if len(atoms) == len(layout.levels) or any(other in model.pairs for other in rest):
            return False
        in_effects = _is_categorical(x, rest) and _as_categories(model, rest) in effects
        return frozenset(rest) in margins or in_effects

    # A centred variable is a second one, beside the first, whose dummies other terms may need.
    layouts, values, columns = dict(x.layouts), dict(x.variables.values), []
    for term, own in terms.items():
        keys = {atom.key for column in own for atom in column}
        twins = {key: f"centred {key}" for key in keys if can_centre(term, key, own)}
        for key, twin in twins.items():
            coding = x.layouts[key].contrasts
            coding = np.eye(len(x.layouts[key].levels or ())) if coding is None else coding
            layouts[twin] = replace(x.layouts[key], contrasts=coding - coding.mean(axis=0))
            values[twin] = values[key]
        for column in own:
            atoms = (
                atom._replace(key=twins[atom.key], kind="contrast") if atom.key in twins else atom
                for atom in column
            )
            columns.append(tuple(atoms))
    return Part(columns, replace(x.variables, values=values), layouts)


def _centred_dummies(groups: Groups) -> Array:
    return (groups.codes == np.arange(1, groups.count)[:, None]).T - 1 / groups.count


def _check_size(design: Design, smaller: list[str]) -> None:
    count = sum(design.effects[name].count for name in smaller)
    if count * design.nobs > MAX_DUMMY_CELLS:
        raise DataError(
            "For the detail, or a reference other than 'pooled', only the largest fixed effect "
            f"may have any size. {listing(smaller)} would add {count:,} dummies, and with "
            f"{design.nobs:,} rows the limit is {MAX_DUMMY_CELLS // design.nobs:,}. Use coarser "
            "groups."
        )
