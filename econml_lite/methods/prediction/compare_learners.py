"""Which formula, and which learner, predicts best?"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from ...errors import FormulaError, plural, verb
from ...formula.table import Table
from ...learning import learners as registry
from ...learning.cross_fitting import CrossFitter
from ...learning.features import Features
from ...learning.folds import make_splits
from ...learning.nuisance import Nuisance
from ...learning.prediction_rules import LinearMember, fit_stack
from ...model_frame.design import Design
from ...numerics.rows import Array, means, variances
from ...numerics.workers import Workers
from ...report.frames import ReportFrame
from .learn import prediction_design

COLUMNS = ["p", "R²", "Adjusted R²", "Adjusted MSE", "Out-of-sample MSE", "Out-of-sample R²"]


@verb
def compare_learners(
    formulas: str | Sequence[str] | Mapping[str, str],
    data: Any,
    learners: Any = ("linear", "lasso", "forest", "boosting"),
    *,
    folds: int | str = 5,
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
    seed: int = 0,
    n_jobs: int = -1,
) -> ReportFrame:
    """Score each learner on each formula, in sample and by cross-validation.

    All use the same rows and the same folds. Several learners also get an "ensemble" row: their
    stack. p counts a linear learner's non-zero coefficients; where there is no such count, the
    adjusted measures are missing.

    Parameters
    ----------
    formulas
        A formula, a list of them, or a dict from name to formula.
    data
        A data frame, or the path of a data file.
    learners
        A learner as in `learn`, a list of them, or a dict from name to learner.
    folds
        A number of folds, or a column of fold labels.
    cluster
        The column, or two columns, whose groups stay whole in the folds.
    weights
        A column of sampling weights.
    seed
        Fixes the folds and the learners.
    n_jobs
        How many learners to fit at once; -1 uses every core.

    Examples
    --------
    >>> el.compare_learners("wage ~ female + exp", wages, ["linear"])["p"].tolist()
    [3]
    """
    if not isinstance(formulas, Mapping):
        listed: Any = formulas if isinstance(formulas, list | tuple) else [formulas]
        formulas = {formula: formula for formula in listed}
    if not formulas:
        raise FormulaError("compare_learners needs at least one formula.")
    table, options = Table(data), {"cluster": cluster, "weights": weights}
    problems = [prediction_design(f, table, folds, None, **options) for f in formulas.values()]
    samples = [design.rows for design, _, _ in problems if design.rows is not None]
    if samples and len(problems) > 1:
        shared = reduce(np.intersect1d, samples)
        problems = [
            prediction_design(f, table, folds, shared, **options) for f in formulas.values()
        ]
    first = problems[0][0]
    split, *_ = make_splits(first, folds, 1, seed, first.y[:, None])
    scored = {}
    with Workers(n_jobs, 2 * len(problems), "Comparing") as workers:
        for title, (design, features, nuisance) in zip(formulas, problems, strict=True):
            names, chosen = _named(learners, design, features)
            fitter = CrossFitter.of(features, chosen, split, seed, workers)
            scored[title] = _scores(fitter, nuisance, names)
    frame = pd.concat(scored, names=["formula", "learner"]).astype({"p": "Int64"})
    used = f"{first.nobs:,} of {plural(table.n_rows, 'row')} used, in {split.n_folds} folds."
    return ReportFrame.of(frame, [used])


def _named(
    given: Any, design: Design, features: Features
) -> tuple[list[str], list[registry.Learner]]:
    if not isinstance(given, Mapping):
        chosen = registry.members(given, design.nobs, len(features.names))
        return registry.distinct_names(chosen), chosen
    each = {
        str(name): registry.members(v, design.nobs, len(features.names))
        for name, v in given.items()
    }
    names = [
        name if len(members) == 1 else f"{name}: {member.name}"
        for name, members in each.items()
        for member in members
    ]
    return names, [member for members in each.values() for member in members]


def _scores(fitter: CrossFitter, nuisance: Nuisance, names: list[str]) -> pd.DataFrame:
    rule, learned = fit_stack(fitter, nuisance)
    y, weights, fitted = nuisance.target, fitter.weights, rule.each(fitter.features)
    n, total = len(y), float(variances(y, weights))

    def row(p: float, in_sample: Array, held_out: float) -> list[float]:
        mse = float(means((y - in_sample) ** 2, weights))
        adjusted = mse * n / (n - p) if p < n else np.nan
        adjusted_r2 = 1 - adjusted / (total * n / (n - 1))
        return [p, 1 - mse / total, adjusted_r2, adjusted, held_out, 1 - held_out / total]

    rows = {}
    titles = names if fitter.features.names else ["mean"]
    for j, (title, (name, member)) in enumerate(zip(titles, rule.members.items(), strict=True)):
        p = (
            1 + int(np.count_nonzero(member.coef[1:]))
            if isinstance(member, LinearMember)
            else np.nan
        )
        rows[title] = row(p, fitted[:, j], learned.errors[name])
    if len(rows) > 1:
        rows["ensemble"] = row(np.nan, rule.combine(fitted), learned.errors["(final)"])
    return pd.DataFrame(rows.values(), list(rows), COLUMNS)
