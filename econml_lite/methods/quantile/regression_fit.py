"""The result of a quantile regression, at one quantile or several."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...errors import dropped_note, listing
from ...inference.estimates import Estimates
from ...inference.results import Fit, from_design
from ...inference.uncertainty import Uncertainty
from ...model_frame.design import INTERCEPT, Design
from ...numerics.quantile import check_loss
from ...numerics.rows import Array, sums
from .estimators import QuantileEstimate
from .model import QuantileModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class OneQuantileFit(Fit):
    """A conditional or unconditional fit at one quantile.

    Attributes
    ----------
    tau
        The share of the outcomes that lie below the quantile.
    """

    tau: float
    _target: Array
    _residuals: Array

    @property
    def residuals(self) -> pd.Series:
        """What the fit leaves over, for the rows used and with the data's index."""
        return self._by_row(self._residuals, "residual")

    @property
    def fitted(self) -> pd.Series:
        """The fitted values, controls and fixed effects included, with the data's index."""
        return self._by_row(self._target - self._residuals, "fitted")

    def _by_row(self, values: Array, name: str) -> pd.Series:
        assert self._design is not None
        return pd.Series(np.array(values), self._design.index.copy(), name=name)

    def predict(self, new: Any) -> pd.Series:
        """The fitted quantile of the outcome, where the method gives one.

        Parameters
        ----------
        new
            Rows with the regressors' columns.
        """
        raise NotImplementedError


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantileRegressionFit(OneQuantileFit):
    """A quantile regression at one quantile.

    Attributes
    ----------
    objective
        The weighted check loss, plus any penalty.
    selected
        The columns in the model, other than the intercept and the fixed effects.
    """

    objective: float
    selected: Sequence[str]
    _predictor: Callable[[Any], pd.Series]

    def predict(self, new: Any) -> pd.Series:
        """The fitted quantile of the outcome.

        Parameters
        ----------
        new
            Rows with the regressors' columns. A row with a missing value gets NaN.
        """
        return self._predictor(new)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantileProcessFit(Fit):
    """Fits at several quantiles, with one covariance, so that they can be compared and banded.

    Attributes
    ----------
    by_tau
        The fit at each quantile, as in `fit.by_tau[0.9]`.
    """

    by_tau: Mapping[float, OneQuantileFit]
    _mean_effect: Estimates | None  # least squares on the same columns

    @property
    def residuals(self) -> pd.DataFrame:
        """Each fit's residuals, with the data's index and a column for each tau."""
        return pd.DataFrame({tau: fit.residuals for tau, fit in self.by_tau.items()})

    @property
    def fitted(self) -> pd.DataFrame:
        """Each fit's fitted values, with the data's index and a column for each tau."""
        return pd.DataFrame({tau: fit.fitted for tau, fit in self.by_tau.items()})

    def predict(self, new: Any) -> pd.DataFrame:
        """The fitted quantiles of the outcome, with a column for each tau.

        Parameters
        ----------
        new
            Rows with the regressors' columns. A row with a missing value gets NaN.
        """
        return pd.DataFrame({tau: fit.predict(new) for tau, fit in self.by_tau.items()})

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        """Each coefficient's name draws it across the quantiles."""
        terms = sorted(next(iter(self.by_tau.values())).names, key=lambda name: name == INTERCEPT)
        return {term: partial(self._plot_term, term) for term in terms} | super()._plots()

    def _plot_term(self, term: str, ax: "Axes | None") -> "Axes":
        from ...report.plots import quantile as quantile_plots

        curve = pd.DataFrame({tau: fit.tidy().loc[term] for tau, fit in self.by_tau.items()}).T
        mean = self._mean_effect
        beside = mean.tidy().loc[term].rename("OLS") if mean and term in mean.names else None
        outcome = self.outcome
        if isinstance(next(iter(self.by_tau.values())), QuantileRegressionFit):
            outcome += ", given the regressors"
        return quantile_plots.across_quantiles(curve, beside, term, outcome, self.method, ax)


def describe(
    model: QuantileModel,
    estimate: QuantileEstimate,
    uncertainty: Uncertainty,
    *,
    predictor: Callable[[Any], pd.Series],
    errors: str,
    selection: str | None,
    warnings: Sequence[str],
) -> QuantileRegressionFit:
    design, tau, fit, names = model.design, estimate.tau, estimate.fit, model.names
    selected = [names[j] for j in estimate.columns if j in names]
    offered = model.offered()
    left_out = [names[j] for j in np.setdiff1d(offered, estimate.columns)]
    facts = {"Quantile": f"{tau:g}", "Selection": selection}
    if selection or (model.has_bar and offered):
        facts["Controls kept"] = f"{len(offered) - len(left_out)} of {len(offered)}"
    if selection:
        notes = [f"Selected at tau = {tau:g}: {listing(selected) or 'nothing'}."]
    else:
        notes = dropped_note("control" if model.has_bar else "column", left_out)
    weights = model.weights if selection else design.weights
    return QuantileRegressionFit(
        method="Quantile regression",
        names=list(estimate.reported.values()),
        estimates=model.x.unshift(fit.coef)[list(estimate.reported)],
        **uncertainty.fields(),
        warnings=warnings,
        tau=tau,
        objective=float(sums(check_loss(fit.residuals, tau), weights) + estimate.penalty),
        selected=selected,
        _target=design.y,
        _residuals=fit.residuals,
        _predictor=predictor,
        **from_design(design, facts | {"Standard errors": errors}, notes),
    )


def describe_process(
    design: Design,
    fits: Sequence[OneQuantileFit],
    joint: Uncertainty,
    mean_effect: Estimates | None,
) -> QuantileProcessFit:
    """`joint` runs through the quantiles one by one; the result runs through the terms."""
    by_term = np.arange(len(joint.covariance)).reshape(len(fits), -1).T.ravel()
    values = {name: dict.fromkeys(str(f.facts[name]) for f in fits) for name in fits[0].facts}
    fields = from_design(design, {name: listing([*v], 9) for name, v in values.items()})
    fields["notes"] = list(dict.fromkeys(note for fit in fits for note in fit.notes))
    return QuantileProcessFit(
        method=fits[0].method,
        names=[f"{name}[{fit.tau:.12g}]" for name in fits[0].names for fit in fits],
        estimates=np.concatenate([fit.estimates for fit in fits])[by_term],
        **replace(joint.take(by_term), cautions=()).fields(),  # each fit's warnings have those
        warnings=list(dict.fromkeys(warning for fit in fits for warning in fit.warnings)),
        by_tau={fit.tau: fit for fit in fits},
        _mean_effect=mean_effect,
        **fields,
    )
