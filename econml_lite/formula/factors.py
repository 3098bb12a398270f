"""Functions that make or rearrange categories."""

from dataclasses import replace
from typing import Any

import numpy as np
from formulaic.transforms import contrasts as formulaic_contrasts

from ..errors import listing, suggestion
from ..numerics.rows import Array, Groups
from .values import (
    Factor,
    Memory,
    Misuse,
    Value,
    as_factor,
    constants,
    flag,
    items,
    numbers,
    spell,
    whole,
)

MAX_LEVELS = 5000
_SUM = formulaic_contrasts.SumContrasts()
_HELMERT = formulaic_contrasts.HelmertContrasts()
_POLY = formulaic_contrasts.PolyContrasts()
CONTRASTS = {
    **dict.fromkeys(("contr.treatment", "Treatment")),
    **dict.fromkeys(("contr.sum", "Sum"), _SUM),
    **dict.fromkeys(("contr.helmert", "Helmert"), _HELMERT),
    **dict.fromkeys(("contr.poly", "Poly"), _POLY),
}


def factor(
    memory: Memory, x: Value, levels: Value = None, labels: Value = None, ordered: Value = False
) -> Factor:
    result = as_factor(x)
    if levels is not None:
        result = result.with_levels(list(dict.fromkeys(items(levels))))
    if labels is not None or flag(ordered, "ordered"):
        result = result.with_levels(learn_levels(memory, result, keep_all=levels is not None))
    if labels is not None:
        result = _relabel(result, labels)
    return replace(result, ordered=result.ordered or flag(ordered, "ordered"))


def ordered(memory: Memory, x: Value, levels: Value = None, labels: Value = None) -> Factor:
    return factor(memory, x, levels, labels, ordered=True)


def add_missing_level(x: Value) -> Factor:
    result = as_factor(x)
    codes = np.where(result.codes < 0, len(result.levels), result.codes.astype(int))
    return replace(result, codes=codes, levels=[*result.levels, "<NA>"])


def learn_levels(memory: Memory, x: Factor, keep_all: bool = True) -> list[Any]:
    """The levels in the estimation data, for functions whose result depends on their positions."""
    levels = memory.once(lambda: list(x.levels) if keep_all else [x.levels[j] for j in x.used()])
    unseen = np.unique(x.codes[(x.positions(levels) < 0) & (x.codes >= 0)])
    if len(unseen):
        found = listing([repr(x.levels[j]) for j in unseen])
        raise Misuse(f"The new data have the level {found}, which the fit has not seen.")
    return levels


def _relabel(x: Factor, labels: Value) -> Factor:
    words = items(labels)
    if len(words) != len(x.levels):
        raise Misuse(f"There are {len(x.levels)} levels, but {len(words)} labels.")
    return replace(x, levels=words).with_levels(list(dict.fromkeys(words)))


def relevel(memory: Memory, x: Value, ref: Value) -> Factor:
    """`ref` is a level, but on a factor a number from 1 to k is a position, as in R.

    On a labelled column a number is a code.
    """
    result = as_factor(x)

    def find_base() -> Any:
        if len(items(ref)) != 1:
            raise Misuse("ref must be one level.")
        (base,) = items(ref)
        words = [spell(level) for level in result.levels]
        if result.labelled and not isinstance(base, str):
            base = label_of(result, spell(base))
        elif (
            isinstance(x, Factor)
            and x.from_formula
            and isinstance(base, float)
            and base in range(1, len(words) + 1)
        ):
            return result.levels[int(base) - 1]
        if spell(base) not in words:
            raise Misuse(f"There is no level {spell(base)!r}. {suggestion(spell(base), words)}")
        return result.levels[words.index(spell(base))]

    base = memory.once(find_base)
    return result.with_levels([base, *(v for v in result.levels if spell(v) != spell(base))])


def label_of(x: Factor, word: str) -> str:
    """The level of a labelled column that has this code. Any other word is left as it is."""
    return next((level for level in x.levels if spell(level.code) == word), word)


def treatment(reference: Value = None, base: Value = None) -> dict[str, Value]:
    """Python's `Treatment("cg")`, which `C()` reads as a base level."""
    return {"base": base if reference is None else reference}


def categorical(memory: Memory, x: Value, contr: Value = None, levels: Value = None) -> Factor:
    result = factor(memory, x, levels)
    if isinstance(contr, dict):
        base = contr["base"]
        if base is None:
            return result
        return relevel(memory, result, base if result.labelled else spell(items(base)[0]))
    if contr is not None and not isinstance(contr, formulaic_contrasts.Contrasts):
        raise Misuse(f"The second argument is a contrast: {listing(list(CONTRASTS), 8)}.")
    return replace(result, contrasts=contr)


def interaction(x: Value, *more: Value, sep: Value = ".", drop: Value = True) -> Factor:
    """The combinations that occur, with the first factor varying fastest."""
    factors = [as_factor(value) for value in (x, *more)]
    cells = Groups.of(factors[0].codes)
    for other in factors[1:]:
        cells = cells.crossed(Groups.of(other.codes))
    examples = cells.examples()
    codes = np.array([each.codes[examples] for each in factors])
    order = np.lexsort(codes)
    order = order[(codes[:, order] >= 0).all(axis=0)]
    rank = np.full(cells.count, -1)
    rank[order] = np.arange(len(order))
    words = [np.array([spell(v) for v in each.levels], dtype=object) for each in factors]
    parts = zip(*(word[code[order]] for word, code in zip(words, codes, strict=True)), strict=True)
    levels = [spell(sep).join(part) for part in parts]
    if len(set(levels)) < len(levels):
        raise Misuse('Two combinations have the same name. Choose another sep, such as sep = "|".')
    return Factor(rank[cells.codes], levels)


def cut(
    memory: Memory,
    x: Value,
    breaks: Value,
    labels: Value = None,
    include_lowest: Value = False,
    right: Value = True,
    dig_lab: Value = 3,
    ordered_result: Value = False,
) -> Factor | Array:
    x, edges, closed_right = numbers(x), np.sort(constants(breaks, "breaks")), flag(right, "right")
    if x.ndim != 1:
        raise Misuse("The first argument must be a column.")
    if len(edges) == 1:
        bins = whole(edges[0], "The number of intervals", 2, MAX_LEVELS)
        edges = memory.learn(lambda values, _: _even_edges(values, bins), x)
    if len(edges) < 2 or (edges[1:] <= edges[:-1]).any():
        raise Misuse("The breaks must differ from one another; unique(...) drops repeats.")
    codes = np.digitize(np.asarray(x), edges, right=closed_right) - 1
    names = _interval_names(edges, closed_right, whole(dig_lab, "dig.lab", 1, 17))
    if flag(include_lowest, "include.lowest"):
        end = 0 if closed_right else len(names) - 1
        codes[x == edges[0 if closed_right else -1]] = end
        names[end] = f"[{names[end][1:-1]}]"
    codes[codes >= len(names)] = -1
    result = Factor(codes, names, ordered=flag(ordered_result, "ordered_result"))
    if labels is None:
        return result
    if items(labels) == (False,):
        return np.where(codes < 0, np.nan, codes + 1.0)
    return _relabel(result, labels)


def _even_edges(x: Array, bins: int) -> Array:
    edges = np.linspace(x.min(), x.max(), bins + 1)
    edges[[0, -1]] += np.ptp(x) / 1000 * np.array([-1, 1])
    return edges


def _interval_names(edges: Array, closed_right: bool, least: int) -> list[str]:
    for digits in range(least, 18):
        words = [f"{float(f'{edge:.{digits}g}'):.{max(digits, 9)}g}" for edge in edges]
        if len(set(words)) == len(words):
            break
    shape = "({},{}]" if closed_right else "[{},{})"
    return [shape.format(*words[at : at + 2]).replace("inf", "Inf") for at in range(len(edges) - 1)]
