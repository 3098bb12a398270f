"""From the fits that a user passes to the columns and panels of a table or a plot."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...errors import FormulaError, listing
from ...formula.terms import Term
from ...inference.results import Fit
from ...model_frame.design import INTERCEPT, Design
from ...report.comparison import Column, Entry, Panel
from ...report.footer import OUTCOME_MEAN
from ...report.ticks import bare, factors
from . import foreign

PANELS_BY = ("outcome", "sample")


@dataclass(frozen=True)
class Given:
    fit: Any
    title: str | None = None
    spanner: str = ""


def gathered(arguments: Sequence[Any]) -> list[Given]:
    """A dict's key is the title of one fit, or a header that spans a list of them."""
    given: list[Given] = []
    for each in arguments:
        if isinstance(each, Mapping):
            for key, value in each.items():
                if isinstance(value, list | tuple | Mapping):
                    given += [replace(one, spanner=str(key)) for one in gathered([value])]
                else:
                    given.append(Given(value, str(key)))
        elif isinstance(each, list | tuple):
            given += gathered(each)
        else:
            given.append(Given(each))
    if not given or not all(isinstance(g.fit, Fit) or foreign.is_result(g.fit) for g in given):
        raise FormulaError(
            "Pass fits, such as the result of el.ols, or a dict from title to fit. Fitted models "
            "from statsmodels and linearmodels work too."
        )
    return given


def column_of(fit: Any, controls: bool = False) -> Column:
    if not isinstance(fit, Fit):
        return foreign.column(fit)
    entries, warnings = _entries(fit, fit.weak_instruments), list(fit.warnings)
    facts = {"Outcome": fit.outcome, "Method": fit.method, **fit.statistics()}
    roles = {role: listing(names) for role, names in fit.roles.items() if names}
    terms = _Terms(fit._design)
    listed = terms.of("treatments")
    # A fit that is made from another, as a CATE is, has no outcome and no controls of its own.
    has_formula = fit._design is not None and bool(fit._design.outcome_name)
    if controls and (behind_the_bar := getattr(fit, "controls", None)) is not None:
        more = _entries(behind_the_bar, fit.weak_instruments)
        entries |= {name: entry for name, entry in more.items() if name not in entries}
        warnings += behind_the_bar._uncertainty.messages(behind_the_bar.names)
        listed += terms.of("controls")
    if not math.isnan(mean := fit.outcome_mean):
        facts[OUTCOME_MEAN] = mean
    if fit.instrument_strength:  # the summary's longer name for the row
        roles[f"First-stage F ({fit.instrument_strength.variance})"] = str(facts["First-stage F"])
    return Column(
        entries=entries,
        facts=facts,
        roles=roles,
        groups=terms.groups(),
        terms=[*terms.of("treatments"), *terms.of("controls"), *map(_levels_of, fit._effect_names)],
        listed=listed,
        always=terms.always(),
        effects=fit._effect_names,
        terms_are_known=has_formula,
        effects_are_known=has_formula and "Periods" not in facts,
        weak=fit.weak_instruments,
        warnings=list(dict.fromkeys(warnings)),
        variable_labels=fit._variable_labels,
    )


def _levels_of(effect: str) -> str:
    return ":".join(f"{name}[]" for name in effect.split(":"))


@dataclass(frozen=True)
class _Terms:
    """Names for a model's terms under which g, factor(g) and fe(g) agree, unless g is a number."""

    design: Design | None

    def of(self, role: str) -> list[str]:
        return [self._name(term) for term in self.design.model.terms[role]] if self.design else []

    def always(self) -> list[str]:
        if self.design is None:
            return []
        model = self.design.model
        return [self._name(t) for t in model.terms["controls"] if frozenset(t) in model.always]

    def groups(self) -> dict[str, list[str]]:
        if self.design is None:
            return {}
        model, groups = self.design.model, {}
        controls = set(model.terms["controls"])
        for text, terms in model.written.items():
            if used := [term for term in terms if term in controls]:
                # A dot tells a reader nothing, and stands for other columns in each fit.
                title = " + ".join(map(model.label, used)) if text == "." else text
                groups[title] = [self._name(term) for term in used]
        return groups

    def _name(self, term: Term) -> str:
        assert self.design is not None
        model, layouts = self.design.model, self.design.recipe.layouts
        names = []
        for key in term:
            if key in model.pairs:
                names.append(key)
            elif key in layouts and layouts[key].levels:
                names.append(f"{model.variables[key].label}[]")
            else:
                names.append(model.label((key,)))
        return ":".join(names)


def _entries(fit: Fit, is_weak: bool) -> dict[str, Entry]:
    """Under weak instruments a p-value means nothing, so it earns no stars."""
    return {
        name: Entry(estimate, error, math.nan if is_weak else pvalue, low, high)
        for name, (estimate, error, _, pvalue, low, high) in zip(
            fit.names, fit._rows().tolist(), strict=True
        )
    }


def stage_panels(fits: Sequence[Any], controls: bool) -> list[Panel]:
    """The fits themselves, then their first stages, then the same models without instruments."""
    stages = [list(fit._stages().items()) if isinstance(fit, Fit) else [("", fit)] for fit in fits]
    if all(len(each) == 1 for each in stages):
        raise FormulaError(
            "stages=True needs a fit of this package with instruments: y ~ d | x | z."
        )
    methods = {each[0][0] for each in stages}
    main = [column_of(fit, controls) for fit in fits]
    panels = [Panel(methods.pop() if len(methods) == 1 else "Estimates", main)]
    later = [
        {f"{title}: {fit.outcome}" if title == "First stage" else title: fit for title, fit in rest}
        for _, *rest in stages
    ]
    titles = dict.fromkeys(title for each in later for title in each)
    for title in sorted(titles, key=lambda title: not title.startswith("First stage")):
        columns = [column_of(each[title], controls) if title in each else None for each in later]
        panels.append(Panel(title, [column and _as_stage(column, title) for column in columns]))
    return panels


def _as_stage(column: Column, title: str) -> Column:
    """Least squares needs no row to name it, under a title that says what it is for."""
    if column.facts["Method"] not in ("OLS", "First stage", "RD first stage"):
        return column
    return replace(column, facts={**column.facts, "Method": title})


def split_by(name: str, given: Sequence[Given]) -> dict[str, list[Given]]:
    """The fits, by their outcome or by their sample."""
    parts: dict[str, list[Given]] = {}
    for each in given:
        title = str(column_of(each.fit).facts.get(name.title(), "All"))
        parts.setdefault(title, []).append(each)
    return parts


def respelt(panels: Sequence[Panel]) -> list[Panel]:
    """Let d:x in one fit share a row with x:d in another, and log(x) with np.log(x)."""
    spellings: dict[frozenset[str], str] = {}

    def respell(column: Column) -> Column:
        names = [spellings.setdefault(factors(n), n) for n in column.entries]
        if len(set(names)) < len(names):
            return column
        return replace(column, entries=dict(zip(names, column.entries.values(), strict=True)))

    return [Panel(p.title, [column and respell(column) for column in p.columns]) for p in panels]


def terms_of(columns: Sequence[Column]) -> list[str]:
    """Every coefficient: those before a bar, then the controls, then the intercept."""
    terms = dict.fromkeys(term for column in columns for term in column.entries)
    controls = {
        bare(term) for column in columns for group in column.groups.values() for term in group
    }
    return sorted(terms, key=lambda term: (term == INTERCEPT, bare(term) in controls))


def labels_in(columns: Sequence[Column]) -> dict[str, str]:
    return {name: label for column in columns for name, label in column.variable_labels.items()}
