"""Which categories among the controls are groups, to be adjusted for in full like `fe(g)`.

A penalty drops the dummies of small groups, and a fold that holds out whole clusters has never seen
a level that they determine. Either way the group would be left to confound the effect.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import combinations
from math import prod

from ..errors import plural
from ..formula.syntax import as_category
from ..formula.terms import Model, Term
from ..numerics.rows import Groups

MANY_LEVELS = 25
ROWS_PER_CELL = 2  # with fewer, the cells of a crossing would leave almost nothing to compare
DISTINCT_SHARE = 0.95  # of a panel's rows, which must differ in their unit or period
ROWS_TO_SPARE = 10  # for each cell; adjusting for them all then widens an error by 5% at most


def absorb_group_controls(
    model: Model,
    categories: Collection[str],
    cells: Callable[[Term], Groups],
    clusters: Mapping[str, Term],
    n_rows: int,
) -> tuple[Model, list[str]]:
    """The model with its groups among the fixed effects, and a sentence on each.

    `categories` are the controls' categorical variables. `cells` gives the groups that some of
    them, a fixed effect or a way of clustering form in the sample.
    """
    if not categories:
        return model, []

    def identity(term: Term) -> frozenset[str]:
        return frozenset(model.identity(key, is_category=True) for key in term)

    @cache
    def is_determined(key: str, cluster: str) -> bool:
        return cells(clusters[cluster]).nested_in(cells((key,)))

    written = {identity(term) for term in [*model.terms["controls"], *model.effects.values()]}
    of_interest = {identity(t) for t in model.terms["treatments"] + model.terms["instruments"]}

    def can_be_an_effect(term: Term) -> bool:
        if any(part <= identity(term) for part in of_interest):
            return False  # d:g beside d only lets the effect differ
        omitted = [model.references[key] for key in term if key in model.references]
        pools_levels = omitted and (len(term) > 1 or len(omitted[0]) > 1)  # as fe() would not
        return not pools_levels

    def reason(term: Term, in_flexible: bool) -> str | None:
        whole = identity(term)
        has_many = any(cells((key,)).count >= MANY_LEVELS for key in term)
        if len(term) == 1 and has_many:
            return f"has {plural(cells(term).count, 'level')}"
        has_margins = in_flexible or all(whole - {each} in written for each in whole)
        if len(term) > 1 and (has_many or not has_margins):
            count = cells(term).count
            if count >= MANY_LEVELS and (not has_margins or n_rows >= ROWS_PER_CELL * count):
                return f"has {plural(count, 'cell')}"
        for name in clusters:
            if all(is_determined(key, name) for key in term) and cells(term).count > 1:
                return f"is constant within the clusters of {name}"
        return None

    reasons = {
        term: reason(term, in_flexible)
        for term, in_flexible in _category_terms(model, categories)
        if can_be_an_effect(term)
    }
    crossings = [term for term, why in reasons.items() if not why and len(term) > 1]
    for term in _affordable(crossings, cells, n_rows):
        reasons[term] = f"has {plural(cells(term).count, 'cell')}"
    units = [*model.effects.values(), *(term for term, why in reasons.items() if why)]
    for term in [term for term, why in reasons.items() if not why and len(term) == 1]:
        if any(_is_period(term, unit, cells, n_rows) for unit in units):
            reasons[term] = "marks the periods of a panel"
    found = {term: cells(term) for term, why in reasons.items() if why}
    if not found:
        return model, []

    variables, effects, notes = dict(model.variables), dict(model.effects), {}
    adjusted = {name: cells(keys) for name, keys in effects.items()}
    for term in sorted(found, key=lambda term: -found[term].count):
        nodes = [as_category(model.variables[key]) for key in term]
        label = ":".join(node.label for node in nodes)
        # States hold their regions, and an effect for each would count the same parameters twice.
        finer = next((name for name, each in adjusted.items() if each.nested_in(found[term])), None)
        if finer is None:
            variables |= {node.text: node for node in nodes}
            effects[label], adjusted[label] = tuple(node.text for node in nodes), found[term]
            notes[term] = f"{label} {reasons[term]}, so it is adjusted for in full, as fe({label})."
        elif finer != label:
            notes[term] = f"{label} is adjusted for in full by fe({finer})."
    absorbed = [term for term, groups in found.items() if groups.count >= MANY_LEVELS]
    controls = [term for term in model.terms["controls"] if term not in absorbed]
    adjusted_model = replace(
        model,
        terms=model.terms | {"controls": controls},
        variables=variables,
        effects=effects,
        absorbed=absorbed,
        implied_effects=[name for name in effects if name not in model.effects],
    )
    return adjusted_model, [notes[term] for term in found if term in notes]


def _is_period(term: Term, unit: Term, cells: Callable[[Term], Groups], n_rows: int) -> bool:
    """Whether units have several rows, and almost never two at one level of this category."""
    units, enough = cells(unit).count, DISTINCT_SHARE * n_rows
    if 1.5 * units > n_rows or units * cells(term).count < enough:
        return False
    return cells((*unit, *term)).count >= enough


def _affordable(crossings: list[Term], cells: Callable[[Term], Groups], n_rows: int) -> list[Term]:
    """The crossings of small categories that have many cells, while there are rows to spare.

    Those of one order are taken together or not at all, so the formula's order does not matter.
    """
    taken: list[Term] = []
    total = 0
    for order in sorted({len(term) for term in crossings}):
        large = []
        for term in crossings:
            most = prod(cells((key,)).count for key in term)
            if len(term) == order and most >= MANY_LEVELS and cells(term).count >= MANY_LEVELS:
                large.append(term)
                total += cells(term).count
            if ROWS_TO_SPARE * total > n_rows:
                return taken
        taken += large
    return taken


def _category_terms(model: Model, categories: Collection[str]) -> Iterator[tuple[Term, bool]]:
    """The controls that are made of categories alone, and whether flexible() crossed them."""
    seen = set()
    for term in model.terms["controls"]:
        if all(key in categories for key in term):
            seen.add(frozenset(term))
            yield term, False
    for key, *others in model.terms["controls"]:
        if key in model.pairs and not others:
            inner = [term for term in model.pairs[key] if all(k in categories for k in term)]
            for first, second in combinations(inner, 2):
                crossing = tuple(dict.fromkeys(first + second))
                if frozenset(crossing) not in seen:
                    seen.add(frozenset(crossing))
                    yield crossing, True
