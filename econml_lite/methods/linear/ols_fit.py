"""The result of least squares: goodness of fit, prediction and the specification tests."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ...errors import (
    DataError,
    FormulaError,
    check_choice,
    check_level,
    dropped_note,
    listing,
    verb,
)
from ...inference.estimates import Estimates, WaldTest
from ...inference.final_stage import Score, Solution
from ...inference.hypotheses import UnknownCoefficient
from ...inference.influence import check_spare_rows
from ...inference.margins.linear import HasLinearMargins
from ...inference.partial_out import Within, spreads
from ...inference.results import Fit, from_design, residual_pair
from ...inference.uncertainty import Uncertainty
from ...inference.variances.base import Variance
from ...inference.variances.independent import Classical
from ...inference.wald import Test, chi_square_test, wald_test
from ...inference.weak_instruments import FirstStage, hansen_j
from ...model_frame import related
from ...model_frame.design import INTERCEPT, Design
from ...model_frame.linear_predictor import LinearPredictor
from ...numerics.absorb import absorb, parameters
from ...numerics.rows import Array, side_by_side, sums_of_squares
from ..fits import Fits
from . import instrumental, prediction
from .large_category import LargeCategory
from .linear_fit import LinearFit
from .long_regression import every_coefficient

Answer = TypeVar("Answer")
_SELECTED = "The Lasso chose the controls, so their coefficients have no valid standard errors."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LeastSquaresFit(HasLinearMargins, LinearFit):
    """A fit by least squares, or with instruments.

    Attributes
    ----------
    r2, r2_adj
        The share of the outcome's variance that the whole model explains, and the same adjusted for
        its rank.
    r2_within
        The share explained of what the fixed effects leave. None without them.
    rank
        The number of parameters, with the intercept and any fixed effects.
    rss, mse_adj
        The residual sum of squares, and that over n - rank. With weights, as in R, they are
        weighted, so `mse_adj` is the error variance of a row whose weight is one.
    dropped
        The redundant columns.
    """

    rank: int
    rss: float
    r2: float
    r2_adj: float
    r2_within: float | None
    mse_adj: float
    dropped: Sequence[str]
    _residual: Array
    _rule: LinearPredictor | None  # None if a large category was swept out
    _large: LargeCategory | None
    _refit: Callable[..., "LeastSquaresFit"]  # another model, under the same variance
    _variance: Variance
    _within: Within
    _score: Score | None  # after partialling out; None without a bar
    _estimator: str
    _instruments: Sequence[int]  # the positions of those that are not redundant
    _after_selection: bool = False  # then the controls' coefficients have no valid errors

    @classmethod
    def of(
        cls,
        design: Design,
        within: Within,
        variance: Variance,
        solution: Solution,
        uncertainty: Uncertainty,
        refit: Callable[..., "LeastSquaresFit"],
        score: Score | None = None,
        estimator: str = "2sls",
        instruments: Sequence[int] = (),
        notes: Sequence[str] = (),
        large: LargeCategory | None = None,
    ) -> "LeastSquaresFit":
        controls = score.controls if score else None
        regression, offered = (controls, design.x) if controls else (solution.stage, design.d)
        columns = [INTERCEPT, *offered.names] if design.intercept else offered.names
        if large:
            (dropped, n_dropped), rule = large.dropped(regression.kept), None
        else:
            dropped = np.delete(np.array(columns, dtype=object), regression.kept).tolist()
            rule = prediction.predictor(design, within, solution, estimator == "gmm")
            n_dropped = len(dropped)
        rank = solution.n_parameters
        quality = _goodness_of_fit(design.less_offset(), within, solution, rank)
        facts: dict[str, object] = {
            "Controls kept": f"{len(offered) - n_dropped} of {len(offered)}"
            if len(design.x)
            else "",
            "Standard errors": str(variance),
        }
        method, strength = "OLS", None
        if score and len(design.z):
            method = instrumental.TITLES[estimator]
            strength = FirstStage.of([score], design.weights, variance)
        else:
            facts |= {
                "Parameters (p)": rank,
                "R²": quality["r2"],
                "Within R²": quality["r2_within"],
            }
            facts |= {"Adjusted R²": quality["r2_adj"], "Adjusted MSE": quality["mse_adj"]}
        notes = [*dropped_note("control" if controls else "column", dropped, n_dropped), *notes]
        names = design.d.names if controls else [columns[j] for j in regression.kept]
        return cls(
            method=method,
            names=names,
            estimates=solution.coef,
            instrument_strength=strength,
            partialled_out=residual_pair(design, score) if score else None,
            rank=rank,
            dropped=dropped,
            _residual=solution.residual,
            _rule=rule,
            _large=large,
            _refit=refit,
            _variance=variance,
            _within=within,
            _score=score and replace(score, cluster_grams=None),
            _estimator=estimator,
            _instruments=instruments,
            **uncertainty.fields(),
            **quality,
            **from_design(design, facts, notes),
        )

    @property
    def _regression(self) -> "LeastSquaresFit":
        return self

    @property
    def _errors(self) -> Array:
        return self._residual

    @cached_property
    def _predictor(self) -> LinearPredictor:
        if self._rule:
            return self._rule
        if rule := prediction.sparse_predictor(self._model, self.estimates, self._residual):
            return rule
        # Only GMM's estimates depend on the variance.
        variance = self._variance if self._estimator == "gmm" else Classical()
        options = {"variance": variance, "estimator": self._estimator}
        return self._refit(self._model, sweep=False, **options)._predictor

    @property
    def _hides_coefficients(self) -> bool:
        controls = self._score.controls if self._score else None
        return bool(self._large or (controls and controls.rank))

    @cached_property
    def _at_hand(self) -> Estimates:
        """Those behind the bar but a large category's, and then those before it."""
        if self._after_selection:
            raise DataError(_SELECTED)
        if self._score is None or self._score.controls is None or not self._score.controls.rank:
            return self
        return self._long_regression(self._variance)

    def _long_regression(self, variance: Variance) -> Estimates:
        assert self._score is not None
        estimator = instrumental.ESTIMATORS[self._estimator]
        return every_coefficient(self._within, self._score, variance, estimator)

    @cached_property
    def _every_coefficient(self) -> Estimates:
        if self._after_selection or not (self._large and self._score and self._score.controls):
            return self._at_hand
        redundant = self._large.redundant(self._score.controls.kept)
        kept = np.delete(np.arange(len(self._model.x)), redundant)
        design = related.keeping(self._model, "controls", kept)
        # The short regression only says which columns to keep, so its errors are not needed.
        short = self._refit(design, variance=Classical(), estimator=self._estimator, sweep=False)
        return short._long_regression(self._variance)

    def _of_any_coefficient(self, ask: Callable[[Estimates], Answer]) -> Answer:
        """For those behind the bar. A large category's are costly, so they are tried last."""
        if self._large and self._at_hand is not self:
            with suppress(UnknownCoefficient):
                return ask(self._at_hand)
        return ask(self._every_coefficient)

    @property
    def controls(self) -> Fit:
        """The coefficients behind the bar, as a fit under the same variance."""
        if self._after_selection:
            raise AttributeError(_SELECTED)
        if not self._hides_coefficients:
            raise AttributeError("This fit has no coefficients behind a '|'. See fit.coef.")
        every = self._every_coefficient
        count = len(every.names) - len(self.names)
        uncertainty = every._uncertainty.take(range(count))
        names, estimates = every.names[:count], every.estimates[:count]
        return self._reporting(Estimates(names=names, estimates=estimates, **uncertainty.fields()))

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """Each fixed effect's estimates, by level. The first effect holds the intercept."""
        if not self._model.effects:
            raise AttributeError("This fit has no fixed effects. Write fe(firm) in the formula.")
        return prediction.fixed_effects(self._predictor)

    @property
    def overall_f(self) -> Test:
        """The test, under the fit's variance, that no treatment or control has a slope."""
        every = self._every_coefficient
        slopes = [j for j, name in enumerate(every.names) if name != INTERCEPT]
        if not slopes:
            raise DataError("This fit has no slope to test.")
        uncertainty = every._uncertainty.take(slopes)
        if uncertainty.withheld.any():
            lacking = [every.names[slopes[j]] for j in np.flatnonzero(uncertainty.withheld)]
            raise DataError(f"There is no overall F, as {listing(lacking)} has no standard error.")
        return wald_test(every.estimates[slopes], uncertainty)

    def test(self, hypothesis: str | Sequence[str]) -> WaldTest:
        """Test restrictions on the coefficients, those behind the bar included.

        Parameters
        ----------
        hypothesis
            Such as "a + b = 0" or, by the delta method, "a / b = 1". Commas, a list or "a = b = 0"
            test several at once. A term's name, such as "educ", tests all its coefficients.
        """
        try:
            return super().test(hypothesis)
        except UnknownCoefficient:
            if self._after_selection or not self._hides_coefficients:
                raise
        return self._of_any_coefficient(lambda each: each.test(hypothesis))

    def _of_expressions(self, named: Mapping[str, str]) -> Estimates:
        try:
            return super()._of_expressions(named)
        except UnknownCoefficient:
            if self._after_selection or not self._hides_coefficients:
                raise
        return self._of_any_coefficient(lambda each: each._of_expressions(named))

    @cached_property
    def first_stage(self) -> "LeastSquaresFit | Fits":
        """Each treatment's regression on the instruments and controls, under the same variance."""
        design = self._with_useful_instruments()
        stages = [self._related(related.first_stage(design, j)) for j in range(len(self.names))]
        return stages[0] if len(stages) == 1 else Fits(stages, self.names)

    @cached_property
    def reduced_form(self) -> "LeastSquaresFit":
        """The outcome's regression on the instruments and controls, under the same variance."""
        return self._related(related.reduced_form(self._with_useful_instruments()))

    def _stages(self) -> dict[str, Fit]:
        if not self.instrument_strength:
            return super()._stages()
        return super()._stages() | {"OLS": self._related(related.uninstrumented(self._model))}

    def _with_useful_instruments(self) -> Design:
        self._instrumented()
        return related.keeping(self._model, "instruments", self._instruments)

    def _related(self, design: Design) -> "LeastSquaresFit":
        return replace(self._refit(design), _after_selection=self._after_selection)

    @verb
    def predict(
        self, new: Any, interval: str | None = None, level: float = 0.95
    ) -> pd.Series | pd.DataFrame:
        """The fitted outcome for new rows, using the fit's own levels, knots and polynomials.

        Parameters
        ----------
        new
            A frame with the model's columns. An incomplete row gets NaN.
        interval
            "confidence" gives a frame with an interval for the mean outcome of such rows.
            "prediction" widens it for one new outcome, whose error is taken to be normal and to
            have the same variance in every row.
        level
            The interval's confidence.
        """
        if interval is None:
            return self._predictor(new)
        check_choice("interval", interval, ("confidence", "prediction"))
        if self._model.effects:
            raise FormulaError(
                "An interval needs the errors of the fixed effects, which fe() does not estimate. "
                "Write factor(g) in place of fe(g)."
            )
        if interval == "prediction" and self._model.weights is not None:
            raise FormulaError(
                "With weights, a new row's error variance is unknown. Use interval='confidence'."
            )
        if self.weak_instruments:
            raise DataError("The instruments are weak, so no such interval could be trusted.")
        rows, noise = self._model.recipe.apply(new), self.mse_adj if interval == "prediction" else 0
        return prediction.with_intervals(
            self._predictor.at(rows), rows, self._every_coefficient, noise, check_level(level)
        )

    def sargan(self) -> Test:
        """Do the instruments agree with one another? Assumes homoskedastic errors."""
        score, weights, _ = self._overidentified()
        absorbed = parameters(list(self._model.effects.values()))
        # Demeaning shrinks the residuals, which would inflate a test that counts every row.
        statistic = instrumental.sargan(score, weights) * (1 - absorbed / self.nobs)
        return chi_square_test(statistic, score.z_matrix.n_columns - len(self.names))

    def hansen_j(self) -> Test:
        """Sargan's question, allowing for heteroskedasticity or clusters if the fit does."""
        if test := hansen_j(*self._overidentified()):
            return test
        raise DataError(
            "The model fits exactly, or there are no more clusters than instruments, so there are "
            "no errors to weigh. Use fewer instruments."
        )

    def wu_hausman(self) -> Test:
        """Are the treatments exogenous after all, so that OLS would do?"""
        return instrumental.wu_hausman(*self._instrumented_problem())

    def _instrumented_problem(self) -> tuple[Score, Array | None, Variance]:
        if self._score is None or not self.instrument_strength:
            raise DataError("This test needs instruments: outcome ~ treatments | controls | z.")
        return self._score, self._model.weights, self._variance

    def _overidentified(self) -> tuple[Score, Array | None, Variance]:
        if self._instrumented_problem()[0].z_matrix.n_columns == len(self.names):
            raise DataError("This test needs more instruments than treatments.")
        return self._instrumented_problem()


def _goodness_of_fit(
    design: Design, within: Within, solution: Solution, rank: int
) -> dict[str, Any]:
    n, weights = design.nobs, design.weights
    centred = design.intercept or bool(design.effects)
    if within.absorbed or solution.score.controls:  # the outcome was already measured
        about_mean, floor = within.targets.squares[0], within.targets.floor[0]
    else:
        (about_mean,), (floor,) = spreads(side_by_side(design.y), weights)
    total = about_mean if centred else sums_of_squares(design.y, weights)  # as in R
    within_total, demeaned = None, within.design.y
    if design.effects:
        if within.design.effects != design.effects:  # a large category was swept out too
            demeaned = absorb([design.y], list(design.effects.values()), weights).left[:, 0]
        within_total = sums_of_squares(demeaned, weights)
    if total <= floor**2 or within_total == 0:
        raise DataError(f"The outcome {design.outcome_name} does not vary, so nothing explains it.")
    rss = float(sums_of_squares(solution.residual, weights))
    mse = rss / check_spare_rows(n, rank)
    return {
        "rss": rss,
        "mse_adj": mse,
        "r2": float(1 - rss / total),
        "r2_adj": float(1 - mse / (total / (n - centred))),
        "r2_within": None if within_total is None else float(1 - rss / within_total),
    }
