"""Random effects: least squares, after taking a share of its unit's mean off each row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ...errors import DataError, FormulaError, dropped_note, listing, verb
from ...inference.final_stage import Score, Solution, solve
from ...inference.influence import Influence
from ...inference.partial_out import Targets, Within, drop_redundant_instruments
from ...inference.results import Fit, from_design
from ...inference.variances.base import Variance
from ...inference.variances.choice import CLUSTERED, design_and_variance
from ...inference.wald import Test
from ...model_frame.design import INTERCEPT, Design
from ...model_frame.linear_predictor import Combination, LinearPredictor
from ...model_frame.requirements import (
    require_intercept,
    require_treatment,
    require_varying_outcome,
)
from ...numerics.least_squares import LeastSquares
from ...numerics.matrix import Matrix
from ...numerics.rows import Array, side_by_side, weighted
from ..linear.prediction import predictor
from .components import ByUnit, swamy_arora
from .hausman import mundlak_test


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RandomEffectsFit(Fit):
    """Slopes from a panel whose error has a part for the unit, and one for the row.

    Attributes
    ----------
    sd_unit, sd_error
        The standard deviations of those two parts.
    theta
        The share of its mean that the median unit loses: 0 is pooled OLS, and 1 fixed effects.
    """

    sd_unit: float
    sd_error: float
    theta: float
    _hausman: Test | str  # or why there is none
    _predictor: LinearPredictor
    _unit: str

    @property
    def _model(self) -> Design:
        assert self._design is not None
        return self._design

    @property
    def fitted(self) -> pd.Series:
        """What the regressors predict, without the unit's effect, with the data's index."""
        design, rule = self._model, self._predictor
        parts = {"treatments": design.d, "controls": design.x}
        fitted = Combination(rule.intercept, rule.slopes, []).at(parts, [])
        if design.offset is not None:
            fitted = fitted + design.offset
        return pd.Series(fitted, design.index.copy(), name="fitted")

    @property
    def residuals(self) -> pd.Series:
        """The outcome less `fitted`: the unit's effect, plus the row's own error."""
        return (self._model.y - self.fitted).rename("residual")

    @property
    def unit_effects(self) -> pd.Series:
        """Each unit's effect as best predicted: its mean residual, shrunk if its rows are few."""
        factor, weights = self._model.extra["unit"], self._model.weights
        units = factor.groups()
        means = units.mass(weighted(self.residuals.to_numpy(), weights)) / units.mass(weights)
        signal = self.sd_unit**2 / (self.sd_unit**2 + self.sd_error**2 / units.sizes)
        codes = factor.codes[units.examples()]
        labels = pd.Index(factor.levels, name=self._unit)[codes]
        return pd.Series(signal * means, labels, name="effect").iloc[np.argsort(codes)]

    @verb
    def predict(self, new: Any) -> pd.Series:
        """The mean outcome of rows like these, in a unit of which nothing else is known.

        For a unit in the sample, add its entry in `unit_effects`.

        Parameters
        ----------
        new
            A frame with the regressors' columns. An incomplete row gets NaN.
        """
        return self._predictor(new)

    def hausman(self) -> Test:
        """Are the units' effects unrelated to the regressors, as random effects assumes?

        A small p-value says no, and calls for fixed effects. The test uses the fit's variance.
        """
        if isinstance(self._hausman, str):
            raise DataError(self._hausman)
        return self._hausman


@verb
def random_effects(
    formula: str,
    data: Any,
    *,
    unit: str,
    vcov: str | Variance = "robust",
    cluster: str | Sequence[str] | None = None,
    weights: str | None = None,
) -> RandomEffectsFit:
    """Estimate slopes in a panel whose units have effects that are unrelated to the regressors.

    Uses variation both within and between units, so it is more precise than fixed effects and can
    measure what never changes within a unit. It is biased if the units' effects confound;
    `fit.hausman()` tests that.

    Parameters
    ----------
    formula
        "outcome ~ treatments | controls". With no "|", every term is reported.
    data
        A data frame, or the path of a data file.
    unit
        The column that names each row's unit.
    vcov
        "robust" is the adjusted jackknife, clustered by `unit` unless `cluster` is given. "iid" is
        the textbook's. The others are as in `ols`.
    cluster
        A column, or two, within whose groups the errors may be correlated.
    weights
        A column of sampling weights, for the units' means and the regression.

    References
    ----------
    Swamy and Arora (1972); Mundlak (1978); Hausman (1978).

    Examples
    --------
    >>> firm = np.arange(600) // 6
    >>> x, error, effect = np.random.default_rng(0).normal(size=(3, 600))
    >>> panel = {"y": 2 * x + effect[firm] + error, "x": x, "firm": firm}
    >>> el.random_effects("y ~ x", panel, unit="firm").coef.round(0)["x"].item()
    2.0
    """
    if cluster is None and isinstance(vcov, str) and vcov in CLUSTERED and vcov != "HC1":
        cluster = unit
    model, variance = design_and_variance(
        formula,
        data,
        vcov=vcov,
        cluster=cluster,
        weights=weights,
        labels={"unit": unit},
        absorb=False,
        offset=True,
    )
    design = _with_bar(model.less_offset())
    if len(design.z):
        raise FormulaError("random_effects takes no instruments. Use el.ols, which does.")
    require_treatment(design)
    require_intercept(design, "random_effects")
    require_varying_outcome(design)

    # Step 1: how much of the error is the unit's, and how much the row's own?
    units = design.extra["unit"].groups()
    mass = None if design.weights is None else design.weights / design.weights.mean()
    outcome = ByUnit.of(Matrix.with_intercept(side_by_side(design.y)), units, mass)
    x = ByUnit.of(_regressors(design), units, mass)
    of_unit, of_row = swamy_arora(outcome, x, mass, unit)

    # Step 2: take off the share of each unit's mean that leaves its errors uncorrelated.
    theta = 1 - np.sqrt(of_row / (of_row + units.sizes * of_unit))
    y = _unshifted(outcome.less_share(theta))[:, 0]

    # Step 3: least squares on what is left. The intercept's column has lost that share too.
    if len(design.model.parts) > 1:
        solution, names, notes = _partialling_out(design, y, x, theta, variance)
    else:
        solution, names, notes = _long_regression(design, y, x.less_share(theta))
    uncertainty = variance.assess(Influence.of(solution))
    hausman: Test | str
    try:
        hausman = mundlak_test(design, solution, x, variance)
    except DataError as reason:
        hausman = str(reason)

    facts = {
        "Units": f"{units.count:,} ({unit})",
        "Standard errors": str(variance),
        "SD of unit effects": np.sqrt(of_unit),
        "SD of errors": np.sqrt(of_row),
        "Share of mean removed": float(np.median(theta)),
        "Hausman test": "" if isinstance(hausman, str) else repr(hausman),
    }
    warnings = []
    if isinstance(hausman, Test) and hausman.pvalue < 0.05:
        warnings.append(
            f"The Hausman test rejects random effects ({hausman}), so these estimates are probably "
            f"biased. Use el.ols with fe({unit})."
        )
    if isinstance(hausman, str):
        notes.append(f"No Hausman test. {hausman}")
    if of_unit == 0:
        notes.append("The unit effects' variance is estimated at zero, so this is pooled OLS.")
    return RandomEffectsFit(
        method="Random effects",
        names=names,
        estimates=solution.coef,
        sd_unit=float(np.sqrt(of_unit)),
        sd_error=float(np.sqrt(of_row)),
        theta=float(np.median(theta)),
        _hausman=hausman,
        _predictor=predictor(design, Within(design), solution, moved=False),
        _unit=unit,
        warnings=warnings,
        **uncertainty.fields(),
        **from_design(model, facts, notes),
    )


def _with_bar(design: Design) -> Design:
    """The dummies of an fe() are controls, even in a formula that has no bar."""
    model = design.model
    if len(model.parts) > 1 or not len(design.x):
        return design
    model = replace(model, parts=[*model.parts] * 2)
    return replace(design, recipe=replace(design.recipe, model=model))


def _regressors(design: Design) -> Matrix:
    """The intercept, the treatments and the controls."""
    d, x = design.d.matrix(), design.x.matrix()
    if not design.x.sparse:
        return d.joined(x)
    # They stay sparse only if the controls lead.
    return x.joined(d).select(np.r_[0, x.n_columns + np.arange(len(design.d)), 1 : x.n_columns])


def _unshifted(matrix: Matrix) -> Array:
    """The columns after the intercept, at their own levels."""
    return matrix.matvec(matrix.reshift(np.eye(matrix.n_columns)[:, 1:]))


def _partialling_out(
    design: Design, y: Array, x: ByUnit, theta: Array, variance: Variance
) -> tuple[Solution, list[str], list[str]]:
    first_control = 1 + len(design.d)
    d = _unshifted(x.less_share(theta, slice(first_control)))
    others = x.less_share(theta, np.r_[0, first_control : x.matrix.n_columns])
    controls = LeastSquares(others, side_by_side(y, d), design.weights)
    left, _ = drop_redundant_instruments(Targets.of(design).holding(controls.residuals).check())
    leverage = controls.leverage() if variance.needs_leverage else None
    solution = solve(Score(left.y, left.d, None, controls.rank, leverage, controls), design.weights)
    dropped = np.delete([INTERCEPT, *design.x.names], controls.kept).tolist()
    return solution, design.d.names, dropped_note("control", dropped)


def _long_regression(
    design: Design, y: Array, regressors: Matrix
) -> tuple[Solution, list[str], list[str]]:
    solution, names = solve(Score(y, regressors), design.weights), [INTERCEPT, *design.d.names]
    kept = solution.stage.kept
    if len(kept) == 1:
        raise DataError(f"{listing(design.d.names)} must vary, or no slope is identified.")
    dropped = np.delete(names, kept).tolist()
    return solution, [names[j] for j in kept], dropped_note("column", dropped)
