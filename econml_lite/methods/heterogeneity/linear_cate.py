"""Effects by group, along a line or along a curve: the effect is linear in a formula's columns."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...debiasing.cross_fitted import CrossFitted
from ...debiasing.standard_errors import widening
from ...errors import DataError, FormulaError, check_level, dropped_note, listing
from ...formula.values import Factor, Logical
from ...inference import joint
from ...inference.final_stage import Score, Solution, solve
from ...inference.influence import Influence
from ...inference.results import Fit
from ...inference.uncertainty import Uncertainty, median_rule
from ...inference.variances.base import Variance
from ...inference.variances.clustered import Clustered
from ...inference.variances.independent import Robust
from ...inference.wald import Test, wald_test
from ...inference.weak_instruments import WEAK_BELOW
from ...model_frame.coding import code_terms
from ...model_frame.design import INTERCEPT, Design
from ...numerics.least_squares import LeastSquares
from ...numerics.rows import Array, means, weighted
from .cate_fit import described, final_stage, with_bands
from .effect_signals import THIN, Modifiers, uncertainty_of
from .projection import OrthonormalColumns, first_stage, project

if TYPE_CHECKING:
    from matplotlib.axes import Axes

CURVE_POINTS, MOST_CURVES = 200, 5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearCATE(Fit):
    """The effect as a linear function of the formula's columns.

    Attributes
    ----------
    heterogeneity
        The test that the effect is the same for everyone.
    treatment
        Its name.
    """

    heterogeneity: Test | None
    treatment: str
    _design: Design
    _basis: OrthonormalColumns
    _theta: Array  # the coefficients of the orthonormal basis
    _theta_covariance: Array
    _seed: int

    def predict(self, new: Any, level: float = 0.95) -> pd.DataFrame:
        """Each new row's effect, with its standard error, its interval and the uniform band.

        The band covers the effects at all the values in the fit's data at once.

        Parameters
        ----------
        new
            A frame with the formula's variables.
        level
            The confidence of the interval and of the band.
        """
        rows = self._design.recipe.apply(new, ["treatments"])
        basis = self._basis.at(rows.parts["treatments"])
        effect = basis @ self._theta
        se = np.sqrt(np.maximum(((basis @ self._theta_covariance) * basis).sum(axis=1), 0))
        point = joint.t_quantile(check_level(level), self._df.min())
        band = joint.joint_quantile(
            self._theta_covariance, level, self._df.min(), self._seed, self._support
        )
        return rows.label(
            {"effect": effect, "std_error": se}
            | {"ci_low": effect - point * se, "ci_high": effect + point * se}
            | {"band_low": effect - band * se, "band_high": effect + band * se}
        )

    @cached_property
    def _support(self) -> Array:
        return self._basis.support()

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        """A plot along each variable, named after it, and the coefficients."""
        names = self._design.columns_of("treatments")
        along = {
            name: partial(self._plot_along, name) for name in sorted(names, key=self._is_group)
        }
        if _is_one_grouping(self._design):
            return {"groups": self._plot_groups} | super()._plots()
        return along | super()._plots()

    def _is_group(self, name: str) -> bool:
        return isinstance(self._design.table.column(name), Factor | Logical)

    def _plot_groups(self, ax: "Axes | None") -> "Axes":
        from ...report.plots import effects as effect_plots

        label = f"Effect of {self.treatment} on {self.outcome}"
        frame, across = with_bands(self, self._seed), self._design.model.labels("treatments")[0]
        for layout in self._design.recipe.layouts.values():  # the axis names the variables
            frame.index = frame.index.str.replace(f"{layout.node.label}[", "[", regex=False)
        frame.index = frame.index.str[1:-1].str.replace("]:[", ", ", regex=False)
        return effect_plots.groups(frame, across, label, ax)

    def _plot_along(self, name: str, ax: "Axes | None") -> "Axes":
        """Vary one variable, with a curve for each level of a small category. Hold the rest."""
        from ...report.plots import effects as effect_plots

        design, label = self._design, f"Effect of {self.treatment} on {self.outcome}"
        rows = slice(None) if design.rows is None else design.rows
        data = {n: design.table.series(n).iloc[rows] for n in design.columns_of("treatments")}
        values = data.pop(name).sort_values()
        few = self._is_group(name) or values.nunique() <= 2
        # The outer hundredths would fill the picture with their wide bands.
        spaced = (np.linspace(0.01, 0.99, CURVE_POINTS) * len(values)).astype(int)
        grid = (values if few else values.iloc[spaced]).drop_duplicates()
        small = (n for n in data if self._is_group(n) and data[n].nunique() <= MOST_CURVES)
        by = None if few else next(small, None)
        levels = (
            {}
            if by is None
            else {f"{by} = {v}": {by: v} for v in data.pop(by).sort_values().unique()}
        )
        typical = {
            n: v.mode().iloc[0] if self._is_group(n) else v.sort_values().iloc[len(v) // 2]
            for n, v in data.items()
        }
        new = pd.DataFrame({name: grid, **typical}).set_axis(pd.Index(grid, name=name))
        title = effect_plots.held_at(typical)
        if few:
            return effect_plots.groups(self.predict(new), name, label, ax, title)
        curves = {k: self.predict(new.assign(**v)) for k, v in (levels or {"effect": {}}).items()}
        return effect_plots.curves(curves, label, title, ax)


def linear_cate(
    fit: CrossFitted, at: int, modifiers: Modifiers, scores: Sequence[Score]
) -> LinearCATE:
    design = _one_effect_for_each_group(modifiers.design)
    weights, variance = modifiers.weights, modifiers.variance
    names = [INTERCEPT, *design.d.names] if design.intercept else design.d.names
    basis = OrthonormalColumns.of(design.d, design.intercept, weights) if names else None
    if basis is None or not len(basis.kept):
        raise FormulaError("Name what the effect may vary with, as in '~ age + inc'.")
    _check_variation(fit, at, modifiers, basis, names)
    fitted, effects = fit._plan.design, []
    if fit._plan.estimand.partially_linear and modifiers.blurring_effect(fitted):
        effects = [groups.take(modifiers.rows) for groups in fitted.effects.values()]
    solutions = [project(score, basis.matrix, weights, effects) for score in scores]
    _check_clusters(solutions[0], variance)
    most_df = _supported_df(fit, at, modifiers, basis, names) if variance.clusters else np.inf
    # With few clusters, the fit's errors allow for what the learners pass on, and so must these.
    factors = [widening(repeat, fit._variance)[at] for repeat in fit._repeats]
    found = [
        uncertainty_of(variance, replace(each, residual=each.residual * factor))
        for each, factor in zip(solutions, factors, strict=True)
    ]
    theta, pooled = median_rule([each.coef for each in solutions], found)
    back = basis.transform[basis.kept]
    reported = pooled.of(back)
    if reported.own_df is not None:  # no part of the sample has more clusters than the whole
        own_df = np.median([each.of(back).each_df for each in found], axis=0)
        own_df = np.minimum(np.minimum(own_df, most_df), fit._df[at])
        reported = replace(reported, own_df=own_df, form=None)
    test = _test(basis.departures(), theta, pooled)
    warnings = _thin_groups(design, modifiers, _arms(fit, at, modifiers.rows))
    if fit.instrument_strength:
        warnings += _weakness(first_stage(scores[0], basis.matrix, weights), basis, variance)
    facts = {"Final stage": final_stage(fit), "Same effect for all": test}
    notes = [note for note in design.notes if design.intercept and note.startswith("Base")]
    notes += dropped_note("column", np.delete(names, basis.kept).tolist())
    return LinearCATE(
        names=[names[j] for j in basis.kept],
        estimates=back @ theta,
        **reported.fields(),
        heterogeneity=test,
        treatment=fit.names[at],
        _design=design,
        _basis=basis,
        _theta=theta,
        _theta_covariance=pooled.joint_test()[0],
        _seed=fit._plan.seed,
        **described(fit, at, modifiers, facts, notes, warnings),
    )


def _is_one_grouping(design: Design) -> bool:
    terms, layouts = design.model.terms["treatments"], design.recipe.layouts
    return len(terms) == 1 and all(key in layouts and layouts[key].levels for key in terms[0])


def _one_effect_for_each_group(design: Design) -> Design:
    """Without an intercept, a category's coefficients are effects in place of contrasts."""
    if not _is_one_grouping(design):
        return design
    model = replace(design.model, intercept=False)
    (dummies,) = code_terms(model, design.recipe.layouts)["treatments"].values()
    columns = design.recipe.columns | {"treatments": dummies}
    recipe = replace(design.recipe, model=model, columns=columns)
    return replace(design, recipe=recipe, d=replace(design.d, columns=dummies))


def _contrasts(
    fit: CrossFitted, at: int, modifiers: Modifiers
) -> tuple[dict[str, Array], Array | None]:
    """The treatment and any single instrument, and the weights of the rows that they compare."""
    design, weights = fit._plan.design, modifiers.weights
    d = design.d.array[modifiers.rows]
    if d.shape[1] > 1 and not fit._plan.estimand.partially_linear:
        # Only this arm and the base level count.
        weights = weighted(1 - d.sum(axis=1) + d[:, at], weights)
    moving = {fit.names[at]: d[:, at]}
    if len(design.z) == 1:
        moving[design.z.names[0]] = design.z.array[modifiers.rows, 0]
    return moving, weights


def _check_variation(
    fit: CrossFitted, at: int, modifiers: Modifiers, basis: OrthonormalColumns, names: Sequence[str]
) -> None:
    """A score would give a number even for a group with no one treated, from the learner alone."""
    moving, weights = _contrasts(fit, at, modifiers)
    for name, values in moving.items():
        if lacking := basis.lacking_variation(values, weights):
            raise DataError(
                f"{name} does not vary enough to give an effect for "
                f"{listing([names[j] for j in lacking])}. Merge small groups, or use fewer terms."
            )


def _supported_df(
    fit: CrossFitted, at: int, modifiers: Modifiers, basis: OrthonormalColumns, names: Sequence[str]
) -> Array:
    """Those of the regression without controls. Scores do not show how few clusters are treated."""
    moving, weights = _contrasts(fit, at, modifiers)
    name, values = moving.popitem()
    products = weighted(basis.matrix.to_array(), values - means(values, weights))
    levels = LeastSquares(basis.matrix, products, weights)
    outcome = fit._plan.design.y[modifiers.rows]
    bare = Influence.of(solve(Score(outcome, levels.residuals, controls=levels), weights))
    reported = replace(bare, mix=bare.mix @ basis.transform[basis.kept].T, asymptotic=True)
    found = modifiers.variance.assess(reported)
    if found.withheld.any():
        raise DataError(
            f"Without one of the clusters, {name} would not vary enough to give an effect for "
            f"{listing([names[j] for j in basis.kept[found.withheld]])}, so that has no standard "
            "error. Merge small groups, or use fewer terms."
        )
    return found.each_df


def _check_clusters(solution: Solution, variance: Variance) -> None:
    """Residuals sum to zero within a group, so a group that is one cluster would show no error."""
    for name, groups in variance.clusters.items():
        clustered = uncertainty_of(Clustered({name: groups}), solution).covariance
        unclustered = uncertainty_of(Robust(), solution).covariance
        if np.linalg.eigvalsh(clustered)[0] < 1e-9 * np.linalg.eigvalsh(unclustered)[0]:
            raise DataError(
                f"Some of these effects rest on a single cluster of {name}, or outnumber the "
                "clusters, so they have no standard error. Use groups that span many clusters."
            )


def _thin_groups(design: Design, modifiers: Modifiers, arms: Sequence[Array]) -> list[str]:
    """A group's effect is only as well measured as the smaller of its `arms`."""
    if not _is_one_grouping(design):
        return []
    dummies, clusters = design.d.matrix(intercept=False), modifiers.clusters.values()
    counts = [dummies.crossprod(arm) for arm in arms]
    counts += [
        (dummies.group_sums(arm, groups.codes, groups.count) > 0).sum(axis=0)
        for groups in clusters
        for arm in arms
    ]
    fewest = np.min(counts, axis=0)
    thin = [name for name, n in zip(design.d.names, fewest, strict=True) if 0 < n < THIN]
    if not thin:
        return []
    who = "clusters" if clusters else "rows"
    if len(arms) > 1:
        who += " in one arm"
    return [
        f"Fewer than {THIN} {who} stand behind {listing(thin)}, so the standard error there is "
        "too small. Merge small groups."
    ]


def _arms(fit: CrossFitted, at: int, rows: Array) -> list[Array]:
    """Who is treated and who is not; or everyone, if the treatment is a dose."""
    d = fit._plan.design.d.array[rows]
    return [d[:, at], 1 - d.sum(axis=1)] if np.isin(d, (0, 1)).all() else [np.ones(len(d))]


def _weakness(stage: Solution, basis: OrthonormalColumns, variance: Variance) -> list[str]:
    """An instrument that is strong on the whole can be weak for some people."""
    columns, covariance = basis.matrix.to_array(), uncertainty_of(variance, stage).covariance
    spread = ((columns @ covariance) * columns).sum(axis=1)
    share = np.mean((columns @ stage.coef) ** 2 < WEAK_BELOW * spread)
    if share < 0.01:
        return []
    return [
        f"The instrument is weak (first-stage F below {WEAK_BELOW}) for {share:.0%} of the rows, "
        "so their intervals cannot be trusted. Merge groups, or use fewer terms."
    ]


def _test(contrasts: Array, theta: Array, uncertainty: Uncertainty) -> Test | None:
    """None if there is nothing to compare, or too few clusters to compare it."""
    with suppress(DataError):
        if len(contrasts):
            return wald_test(contrasts @ theta, uncertainty.of(contrasts))
    return None
