"""The rows that say which controls and fixed effects each column of a table has."""

import re
from collections.abc import Collection, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from ..errors import listing
from .comparison import NOT_APPLICABLE, Column
from .labels import within

MOST_ROWS = 8  # beyond this, groups that come and go together share a row
LONGEST_NAME = 48


class _Group(NamedTuple):
    """Some terms, each as the set of its factors, and those of them that are inside always()."""

    keys: frozenset[frozenset[str]]
    always: frozenset[frozenset[str]] = frozenset()


def bare(coefficient: str) -> str:
    """The term behind a coefficient: educ:d for educ[cg]:d."""
    return re.sub(r"\[.*?\](?=:|$)", "", coefficient)


def factors(term: str) -> frozenset[str]:
    """What d:np.log(x) has in common with log(x):d."""
    return frozenset(re.sub(r"\bnp\.(?=\w+\()", "", term).split(":"))


def _key(term: str) -> frozenset[str]:
    return factors(term.replace(" ", ""))


def _spanned(terms: Collection[str]) -> set[frozenset[str]]:
    """The terms, and the simpler ones that they adjust for: poly(x, 3) holds x and poly(x, 2)."""
    return {frozenset(each) for term in terms for each in product(*map(_simpler, _key(term)))}


def _simpler(factor: str) -> list[str]:
    if curve := re.fullmatch(r"poly\((.+),(?:degree=)?(\d+)(?:,raw=\w+)?\)", factor):
        return [factor, curve[1], *(f"poly({curve[1]},{k})" for k in range(1, int(curve[2]) + 1))]
    spline = re.fullmatch(r"[bn]s\((.+?)(?:,(?:\d+|[\w.]+=.*))?\)", factor)
    return [factor, spline[1]] if spline and "degree=0" not in factor else [factor]


def tick_rows(
    columns: Sequence[Column], shown: Collection[str], labels: Mapping[str, str]
) -> dict[str, list[str]]:
    """For each group of controls and each fixed effect, "Yes" or "No" in each column.

    A column has a group if it has all of its terms, however they were written, or curves that
    contain them. What the group has inside always() must be there in the column too. A group gets
    no row if its coefficients are `shown` wherever it is used, and a term that is hidden gets one.
    """
    groups: dict[_Group, str] = {}
    always = [frozenset(map(_key, column.always)) for column in columns]
    for column, kept in zip(columns, always, strict=True):
        for text, terms in column.groups.items():
            keys = frozenset(map(_key, terms))
            groups.setdefault(
                _Group(keys, keys & kept) if "always(" in text else _Group(keys), text
            )
    hidden = [_hidden(column, shown) for column in columns]
    grouped = {key for group in groups for key in group.keys - group.always}
    for term in (term for terms in hidden for term in terms if _key(term) not in grouped):
        groups.setdefault(_Group(frozenset([_key(term)])), term.replace("[]", ""))
    rows: dict[str, list[bool]] = {}
    if groups:
        held = [_spanned(column.terms) for column in columns]
        seen = [_spanned(set(c.listed) - set(h)) for c, h in zip(columns, hidden, strict=True)]
        for (keys, inside), text in groups.items():
            ticks = [
                keys <= each and inside <= kept for each, kept in zip(held, always, strict=True)
            ]
            if not all(keys <= each for each, tick in zip(seen, ticks, strict=True) if tick):
                # The same text may be a number in one fit and a category in another.
                rows[f"{text} (other coding)" if text in rows else text] = ticks
    rows = _named(_merged(rows) if len(rows) > MOST_ROWS else rows, labels)
    words = {
        name: [_word(tick, c.terms_are_known) for tick, c in zip(ticks, columns, strict=True)]
        for name, ticks in rows.items()
    }
    effects = {_key(name): name for column in reversed(columns) for name in column.effects}
    for column in columns:
        for key in map(_key, column.effects):
            name = within(effects[key].replace(":", " × "), labels)
            name = labels.get(effects[key], name)
            words[f"{name} fixed effects"] = [
                _word(key in map(_key, c.effects), c.effects_are_known) for c in columns
            ]
    return words


def _word(has_it: bool, is_known: bool) -> str:
    return "Yes" if has_it else "No" if is_known else NOT_APPLICABLE


def _hidden(column: Column, shown: Collection[str]) -> list[str]:
    """The terms that have a coefficient which the table leaves out."""
    left_out = {_key(bare(name)) for name in column.entries if name not in shown}
    if not left_out:
        return []
    has_products = any(len(key) > 1 for key in left_out)
    return [
        term
        for term in column.listed
        if _key(bare(term)) in left_out or (has_products and term.startswith("flexible("))
    ]


def _merged(rows: Mapping[str, list[bool]]) -> dict[str, list[bool]]:
    alike: dict[tuple[bool, ...], list[str]] = {}
    for text, ticks in rows.items():
        alike.setdefault(tuple(ticks), []).append(text)
    return {" + ".join(texts): list(ticks) for ticks, texts in alike.items()}


def _named(rows: Mapping[str, list[bool]], labels: Mapping[str, str]) -> dict[str, list[bool]]:
    exact = {"".join(name.split()): label for name, label in labels.items()}
    named: dict[str, list[bool]] = {}
    for text, ticks in rows.items():
        name = exact.get("".join(text.split()))
        if name is None:
            name = _shortened(within(text, labels))
            if name in named:
                name = text
        # Equal labels share a row, as they do among the estimates.
        earlier = named.get(name, ticks)
        named[name] = [a or b for a, b in zip(earlier, ticks, strict=True)]
    return named


def _shortened(text: str) -> str:
    if len(text) <= LONGEST_NAME:
        return text
    summands = re.split(r" \+ (?![^(]*\))", text)
    for most in range(min(len(summands) - 1, 8), 0, -1):
        if len(short := listing(summands, most)) <= LONGEST_NAME:
            return short
    return text[: LONGEST_NAME - 3] + "..."
