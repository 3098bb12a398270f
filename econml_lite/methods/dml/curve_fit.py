"""Results that are curves: effects across quantiles, and the mean outcome across doses."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import pandas as pd

from ...debiasing.dose import Spline, chosen_doses
from ...debiasing.quantile_effects import QuantileScore
from ...debiasing.standard_errors import influence_of
from ...errors import listing
from ...inference.estimates import Estimates
from ...inference.final_stage import solve
from ...inference.results import Fit
from ...inference.uncertainty import Caution
from ...numerics.rows import Array, means
from .dml_fit import DMLFit
from .means_fit import MeansFit, fields_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

WEAK_F = 10
OUT_OF_REACH = 0.1  # the share of rows that never get near a dose, at which the summary warns


def _curve(fit: Estimates, index: pd.Index, level: float) -> pd.DataFrame:
    band = fit.confint(level, joint=True).set_axis(["band_low", "band_high"], axis=1)
    columns = ["estimate", "std_error", "ci_low", "ci_high"]
    return pd.DataFrame(np.hstack([fit.tidy(level)[columns], band]), index, [*columns, *band])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantileEffectsFit(DMLFit):
    """Effects on the quantiles of the outcome. They compare distributions, and follow no one.

    Attributes
    ----------
    quantiles
        Those of the outcome in each arm, by tau.
    """

    quantiles: pd.DataFrame

    @property
    def by_tau(self) -> Mapping[float, Fit]:
        """A fit for each quantile, with the treatment's own name."""
        fits, taus = {}, self.quantiles.index.tolist()
        of_each = self._uncertainty.messages(self.names)
        shared = [text for text in self.warnings if text not in of_each]
        for first, tau in enumerate(taus):
            at = np.arange(first, len(self.names), len(taus))
            part = Estimates(
                names=self._plan.design.d.names,
                estimates=self.estimates[at],
                **self._uncertainty.take(at).fields(),
            )
            facts = {**self.facts, "Quantile": f"{tau:g}", "Spread across splits": ""}
            shown = {title: value for title, value in facts.items() if value != ""}
            fits[tau] = replace(self._reporting(part, shared), facts=shown)
        return fits

    def curve(self, level: float = 0.95) -> pd.DataFrame:
        """The effect at each quantile, its interval, and a band that covers all of them at once.

        Parameters
        ----------
        level
            The confidence of both.
        """
        arms, taus = self._plan.design.d.names, self.quantiles.index
        index = pd.MultiIndex.from_product([arms, taus], names=["term", "tau"])
        return _curve(self, taus if len(arms) == 1 else index, level)

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        """Each arm's name draws its effect across the quantiles."""
        arms = self._plan.design.d.names
        return {arm: partial(self._plot_arm, arm) for arm in arms} | super()._plots()

    def _plot_arm(self, arm: str, ax: "Axes | None") -> "Axes":
        from ...report.plots import curves

        curve = self.curve()
        if isinstance(curve.index, pd.MultiIndex):
            curve = curve.xs(arm)
        return curves.quantile_effects(curve, arm, self.outcome, ax)

    def _instrumented(self) -> NoReturn:
        raise AttributeError(
            "Quantile effects have no first stage of their own. With an instrument, the summary "
            "gives the share of compliers, and estimand='late' gives the rest."
        )


def describe_quantiles(fit: DMLFit, taus: Sequence[float]) -> QuantileEffectsFit:
    design = fit._plan.design
    pairs = [
        [each.score.pair for each in repeat.solutions if isinstance(each.score, QuantileScore)]
        for repeat in fit._repeats
    ]
    base, others = np.median([[[q.value for q in p] for p in split] for split in pairs], axis=0).T
    columns = ["untreated", "treated"] if len(design.d) == 1 else ["base level", *design.d.names]
    values = np.vstack([base[: len(taus)], others.reshape(-1, len(taus))]).T
    quantiles = pd.DataFrame(values, pd.Index(taus, name="tau"), columns)
    found = fields_of(fit)
    found["facts"] = {**fit.facts, "Quantile": listing([f"{tau:g}" for tau in taus], 9)}
    found["details"] = {f"Quantiles of {fit.outcome}": quantiles.rename(index=str), **fit.details}
    if len(design.z):
        share, error = _compliers(fit, pairs[0][0][0].size)
        found["facts"]["Estimand"] = "quantile effects for compliers"
        found["facts"]["Share of compliers"] = f"{abs(share):.3f} ({error:.3f})"
        weak = Caution(
            np.full(len(fit.names), share**2 < WEAK_F * error**2),
            "No standard error for {}: the instrument is weak, so there may be no compliers.",
        )
        found |= fit._uncertainty.withholding(weak).fields()
    return QuantileEffectsFit(**found, quantiles=quantiles)


def _compliers(fit: DMLFit, signal: Array) -> tuple[float, float]:
    """Their share in the first split, and its standard error."""
    like = fit._repeats[0].solutions[0]
    solution = solve(replace(like.score, outcome=signal), like.stage.weights)
    variance = fit._variance.assess(influence_of(solution)).covariance[0, 0]
    return float(solution.coef[0]), float(np.sqrt(variance))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DoseFit(MeansFit):
    """The mean outcome, had everyone had each dose."""

    _doses: Array

    def curve(self, level: float = 0.95) -> pd.DataFrame:
        """The mean at each dose, its interval, and a band that covers all of them at once.

        Parameters
        ----------
        level
            The confidence of both.
        """
        return _curve(self, pd.Index(self._doses, name=self._plan.design.d.names[0]), level)

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        from ...report.plots import curves

        return {
            "dose": lambda ax: curves.dose_response(self.curve(), self.outcome, ax)
        } | super()._plots()


def describe_doses(fit: DMLFit, doses: Sequence[float] | None) -> DoseFit:
    design = fit._plan.design
    d = design.d.array[:, 0]
    grid = np.array([float(f"{each:.12g}") for each in chosen_doses(d, design.d.names[0], doses)])
    facts = {**fit.facts, "Curve": f"natural cubic spline, {len(Spline.of(d).knots)} knots"}
    facts.pop("Spread across splits", None)  # one for each dose would not fit; see `splits`
    warnings = [*fit.warnings, *_out_of_reach(fit, d, grid)]
    return DoseFit(**fields_of(fit, facts=facts, warnings=warnings), _doses=grid)


def _out_of_reach(fit: DMLFit, d: Array, grid: Array) -> list[str]:
    """Where many rows would have to stray further from their expected dose than any row did."""
    expected = fit._repeats[0].learned[0].predictions
    low, high = (d - expected).min(), (d - expected).max()
    far = [
        f"{dose:g}"
        for dose in grid
        if means(
            1.0 * ((dose - expected < low) | (dose - expected > high)), fit._plan.design.weights
        )
        > OUT_OF_REACH
    ]
    if not far:
        return []
    return [
        f"Overlap is poor at the doses {listing(far)}: over {OUT_OF_REACH:.0%} of the rows have "
        "controls that never go with them, so the curve there leans on extrapolation. "
        "estimand='derivative' asks only about small changes."
    ]
