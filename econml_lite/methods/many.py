"""Many fits from one call. This is written once, around every verb that estimates."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import wraps
from itertools import islice
from typing import Any

from ..errors import DataError, FormulaError, verb
from ..formula.ladders import MAX_FITS, Rung, write_out
from ..formula.syntax import Node, check_text
from ..formula.table import Table
from ..inference.results import Fit
from ..model_frame.request import expression_node
from ..model_frame.sharing import sharing
from ..model_frame.subsets import samples
from ..numerics.progress import tracked
from ..numerics.rows import Array
from ..reading.partitions import DaskFrame, open_source
from .fits import Fits

_OPTIONS = """\
subset
    A condition that the rows must meet, such as "age > 30". A dict from title to condition
    gives a fit for each.
split
    A column, or an expression such as "sex:region": one fit for each of its values.
common_sample
    The formula may hold several outcomes, c(y1, y2), and steps: sw(), sw0(), csw() and csw0().
    By default an outcome's steps all use the rows that every step can use.
"""


def with_many_fits(estimate: Callable[..., Fit]) -> Callable[..., Any]:
    """The verb, with the options and the formula terms that ask for several fits."""
    signature = inspect.signature(estimate)

    @wraps(estimate)
    def call(
        formula: str,
        data: Any,
        *args: Any,
        subset: str | Mapping[str, str | None] | None = None,
        split: str | None = None,
        common_sample: bool = True,
        **options: Any,
    ) -> Fit | Fits:
        if not isinstance(common_sample, bool):
            raise FormulaError(f"common_sample is True or False, not {common_sample!r}.")
        rungs = write_out(formula, common_sample)
        if not rungs and subset is None and split is None:
            return estimate(formula, data, *args, **options)
        check_text(formula)

        def fit_one(rung: Rung, rows: Any) -> Fit:
            return estimate(rung, rows, *args, **options)

        if rungs and subset is None and split is None and _is_large(data):
            return _fit_each(fit_one, rungs, data, "")  # it may have to be read in partitions
        table = Table(data)
        by = None if split is None else expression_node("split", split, table)
        chosen = list(islice(samples(table, subset, by), MAX_FITS + 1))
        if not rungs and by is None and not isinstance(subset, Mapping):
            return fit_one(Rung(formula), _rows_of(table, *chosen[0]))
        return _fit_all(fit_one, rungs or [Rung(formula)], table, chosen, by)

    own = inspect.signature(call, follow_wrapped=False).parameters
    added = [own[name] for name in ("subset", "split", "common_sample")]
    parameters = sorted([*signature.parameters.values(), *added], key=lambda each: each.kind)
    call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    call.__doc__ = _with_options(inspect.getdoc(estimate) or "")
    return verb(call)


def _fit_all(
    fit_one: Callable[[Rung, Any], Fit],
    rungs: Sequence[Rung],
    table: Table,
    chosen: Sequence[tuple[Array | None, str]],
    split: Node | None,
) -> Fits:
    if len(chosen) * len(rungs) > MAX_FITS:
        raise FormulaError(
            f"This makes more than {MAX_FITS:,} fits. Split by fewer groups, perhaps with cut()."
        )
    for rung in rungs if split else ():
        rung.reserved = [*rung.reserved, split]  # type: ignore[list-item]
    fits = Fits()
    for rows, title in tracked(chosen, "Samples") if len(chosen) > 1 else chosen:
        with sharing() if len(rungs) > 1 else nullcontext():
            named = title if len(chosen) > 1 or len(rungs) == 1 else ""
            fits += _fit_each(fit_one, rungs, _rows_of(table, rows, title), named)
    return fits


def _fit_each(
    fit_one: Callable[[Rung, Any], Fit], rungs: Sequence[Rung], data: Any, sample: str
) -> Fits:
    fits, titles = [], []
    name_outcome = len({rung.outcome for rung in rungs}) > 1
    for rung in tracked(rungs, "Fits") if len(rungs) > 1 else rungs:
        try:
            fits.append(fit_one(rung, data))
        except (FormulaError, DataError) as error:
            where = f"{rung} ({sample})" if sample else rung
            raise type(error)(f"In the fit of {where}: {error}") from None
        words = sample, rung.outcome if name_outcome else "", rung.step
        titles.append(", ".join(filter(None, words)))
    return Fits(fits, titles)


def _is_large(data: Any) -> bool:
    source = open_source(data)
    return source is not None and (isinstance(source, DaskFrame) or source.is_large(source.names))


def _rows_of(table: Table, rows: Array | None, title: str) -> Table:
    part = Table(table) if rows is None else table.take(rows)
    part.title = title
    return part


def _with_options(doc: str) -> str:
    """The docstring, with the added options at the end of its parameters."""
    parameters = re.search(r"^Parameters\n-+\n(.+(\n|$))+", doc, re.MULTILINE)
    if parameters is None:
        return f"{doc}\n\nParameters\n----------\n{_OPTIONS}"
    return f"{doc[: parameters.end()].rstrip()}\n{_OPTIONS}{doc[parameters.end() :]}"
