"""The plots that any fit may have. Methods add their own."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ..model_frame.design import INTERCEPT
from ..numerics.rows import Array
from .estimates import Estimates
from .weak_instruments import FirstStage

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Residuals:
    """Two variables once the controls are removed from both."""

    x_name: str
    y_name: str
    x: Array
    y: Array
    weights: Array | None


def coefficients(fit: Estimates, method: str, outcome: str, ax: "Axes | None") -> "Axes":
    from ..report.plots import estimates as plots

    tidy = fit.tidy()
    shown = tidy.drop(INTERCEPT, errors="ignore") if len(tidy) > 1 else tidy
    return plots.coefficients({method: shown}, outcome, ax)


def scatter(pair: Residuals, title: str, ax: "Axes | None") -> "Axes":
    from ..report.plots import estimates as plots

    x = pd.Series(np.ravel(pair.x), name=pair.x_name)
    y = pd.Series(np.ravel(pair.y), name=pair.y_name)
    return plots.residuals(x, y, pair.weights, title, ax)


def anderson_rubin(fit: Estimates, strength: FirstStage, ax: "Axes | None") -> "Axes":
    from ..report.plots import estimates as plots

    form, usual = strength.reduced_form, fit.confint().iloc[0].tolist()
    assert form is not None
    ends = np.array([*usual, *(strength.anderson_rubin or ())])
    grid = np.linspace(ends.min() - np.ptp(ends) / 2, ends.max() + np.ptp(ends) / 2, 600)
    curve = pd.Series([form.statistic(effect) for effect in grid], grid, name=fit.names[0])
    return plots.anderson_rubin(curve, form.critical_value(), usual, ax)
