"""What it means to change a variable: a small step for a number, a switch for a category."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...errors import FormulaError, suggestion
from ...formula.evaluate import columns_in
from ...formula.syntax import COMPARISONS, Node
from ...formula.values import Factor, Logical, Value, as_factor, numbers, spell, take
from ...model_frame.scenarios import Scenarios
from ...numerics.rows import Array

STEP = 1e-5  # of a central difference, as a share of the variable's scale
_ROUNDING = ("floor", "ceiling", "ceil", "round", "signif", "trunc", "sign", "as.integer")
_JUMPS = (*_ROUNDING, *COMPARISONS, "findInterval", "between", "%%", "%/%", "%in%")


class NoEffect(FormulaError):
    """This variable has no marginal effect. If it was not asked for by name, it is passed over."""


class Setting(NamedTuple):
    """The values that a variable is given. They are made on request, since levels may be many."""

    values: Callable[[], Value]
    level: tuple[str, int] | None = None  # a category's key, and the position of this level in it


class Change(NamedTuple):
    label: str
    name: str  # a column of the data, or a variable of the formula
    before: Setting
    after: Setting
    step: Array | None = None  # in each row of the sample, if this stands for a derivative


def changes(
    scenarios: Scenarios, name: str, ends: Any, at: Mapping[str, Value]
) -> Iterator[Change]:
    """For a column of the data: between two `ends`, or else as its type implies."""
    design, keys = scenarios.design, scenarios.keys_of(name)
    check_variable(scenarios, name)
    layouts = [design.recipe.layouts[key] for key in keys]
    if name not in design.table and not layouts[0].node.calls("lag", "diff"):
        raise NoEffect(f"For the marginal effect of {name}, make the lag a column of the data.")
    if ends is not None:
        if not isinstance(ends, list | tuple) or len(ends) != 2:
            raise FormulaError(f"Give two values to compare, as in margins({{{name!r}: (1, 2)}}).")
        before, after = (Setting(partial(scenarios.constant, name, end)) for end in ends)
        yield Change(f"{name}: {spell(ends[1])} - {spell(ends[0])}", name, before, after)
        return

    column, categories = scenarios.column(name), [each for each in layouts if each.levels]
    own = next((each for each in categories if each.node.label == name), None)
    is_text = isinstance(column, Factor) and not (column.labelled and not categories)
    values = None if is_text else scenarios.in_sample(numbers(column))
    is_switch = values is None or own is not None or not (values * (1 - values)).any()
    if name in at and (is_switch or categories):
        raise NoEffect(f"The effect of {name} is a switch of levels, so at= cannot also set it.")
    if values is None or is_switch:
        yield from _switches(scenarios, name, own)
    elif len(layouts) == 1 and categories and scenarios.sources[keys[0]] == [name]:
        yield from _switches_of_term(scenarios, keys[0])  # such as I(age > 30), or cut(age, 3)
    elif categories or any(_jumps(each.node, scenarios, name) for each in layouts):
        raise NoEffect(
            f"The model jumps at some values of {name}, which a slope would miss. Compare two "
            f"values, as in margins({{{name!r}: (1, 2)}})."
        )
    else:
        centre = numbers(at.get(name, column))
        step = _step(centre, values)
        low, high = centre - step, centre + step
        before, after = Setting(lambda: low), Setting(lambda: high)
        yield Change(name, name, before, after, scenarios.in_sample(high - low))


def check_variable(scenarios: Scenarios, name: object) -> None:
    design = scenarios.design
    if not isinstance(name, str):
        raise FormulaError(f"Name a column of the data, not {name!r}.")
    if name in design.columns_of("controls", list(design.model.effects.values()) or [()]):
        raise NoEffect(f"{name} forms a fixed effect, so its own effect is not estimated.")
    if any(name in columns_in(node, design.table) for node in design.model.offsets):
        raise NoEffect(
            f"{name} is in the offset, which margins() holds fixed, so it cannot be changed. "
            "To change it in the other terms alone, give the offset a copy of the column."
        )
    known = list(dict.fromkeys(each for names in scenarios.sources.values() for each in names))
    if name not in known:
        raise FormulaError(
            f"{name!r} is not a column of the data that the model uses. {suggestion(name, known)}"
        )


def _switches(scenarios: Scenarios, name: str, layout: Any) -> Iterator[Change]:
    """From the base level to each other level that occurs, named as the coefficients are."""
    table, column = scenarios.design.table, scenarios.column(name)
    factor = as_factor(scenarios.in_sample(column))
    rows = scenarios.in_sample(np.arange(table.n_rows))[factor.groups().examples()]
    examples = dict(zip((spell(factor.levels[j]) for j in factor.used()), rows, strict=True))
    order = [spell(level) for level in layout.levels] if layout else []
    is_coded = set(order) == set(examples)
    base, *others = map(spell, _base_first(layout)) if is_coded else examples
    if not others:
        raise NoEffect(f"{name} is constant in the rows used.")
    is_dummy = isinstance(column, Logical) or (layout is None and not isinstance(column, Factor))
    positions = {level: j for j, level in enumerate(order)}

    def setting(level: str) -> Setting:
        place = (layout.node.text, positions[level]) if is_coded else None
        return Setting(lambda: take(column, np.full(table.n_rows, examples[level])), place)

    for level in others:
        yield Change(name if is_dummy else f"{name}[{level}]", name, setting(base), setting(level))


def _switches_of_term(scenarios: Scenarios, key: str) -> Iterator[Change]:
    layout, n_rows = scenarios.design.recipe.layouts[key], scenarios.design.table.n_rows
    base, *others = _base_first(layout)
    positions = {level: j for j, level in enumerate(layout.levels or ())}

    def setting(level: Any) -> Setting:
        return Setting(lambda: Factor(np.zeros(n_rows, np.int8), [level]), (key, positions[level]))

    for level in others:
        label = layout.node.label if level is True else f"{layout.node.label}[{spell(level)}]"
        yield Change(label, key, setting(base), setting(level))


def _base_first(layout: Any) -> list[Any]:
    coded = {atom.position for atom in layout.reduced if atom.kind == "level"}
    return [layout.levels[j] for j in sorted(range(len(layout.levels)), key=coded.__contains__)]


def _jumps(node: Node, scenarios: Scenarios, name: str) -> bool:
    return any(
        part.kind in ("call", "operator")
        and part.value.split("np.")[-1] in _JUMPS
        and name in columns_in(part, scenarios.design.table)
        for part in node.walk()
    )


def _step(centre: Array, observed: Array) -> Array:
    """Small beside the spread, and beside the value too, since it may be under a log."""
    size = np.abs(observed)
    least = 0.0 if observed.min() > 0 else 1e-3 * np.median(size[size > 0])
    scale = np.maximum(np.abs(centre), least)
    spread = observed.std() or size.max()
    return STEP * np.where(scale > 0, np.minimum(scale, spread), spread)
