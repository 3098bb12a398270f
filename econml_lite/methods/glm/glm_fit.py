"""The result of a logit, probit or Poisson regression."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ...errors import DataError, FormulaError, check_choice, listing, verb
from ...formula.values import take
from ...inference.estimates import Estimates
from ...inference.margins.columns import Cells
from ...inference.margins.effects import Effect, IndexModel
from ...inference.margins.result import HasMargins, MarginsFit
from ...inference.results import Fit, from_design
from ...inference.uncertainty import Uncertainty
from ...inference.variances.base import Variance
from ...model_frame.linear_predictor import LinearPredictor, Span
from ...numerics.families import POISSON, Family
from ...numerics.partitioned import NEEDS_MEMORY, Partitioned, by_row
from ...numerics.progress import progress
from ...numerics.rows import Array, means, sums
from ...report.grid import Grid
from ...report.numbers import decimals, number
from ..linear.prediction import fixed_effects
from .estimation import Estimate, Remaining, likelihood_of
from .existence import Columns, predictor
from .groups import lagged_outcome
from .incidental import Correction
from .margins import Averages


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LikelihoodFit(HasMargins, Fit):
    """A logit, a probit or a Poisson regression.

    Attributes
    ----------
    separated
        The columns with no finite coefficient.
    dropped
        The redundant columns.
    selected
        With selection, the controls chosen for each variable.
    """

    separated: Sequence[str]
    dropped: Sequence[str]
    selected: Mapping[str, list[str]]
    _rows_left: Remaining
    _columns: Columns
    _found: Estimate
    _maximum: Estimate  # the same, unless the bias was corrected
    _correction: Correction
    _variance: Variance

    @classmethod
    def of(
        cls,
        rows: Remaining,
        columns: Columns,
        found: Estimate,
        maximum: Estimate,
        variance: Variance,
        uncertainty: Uncertainty,
        correction: Correction,
        n_offered: int,
        selected: Mapping[str, list[str]] | None,
    ) -> "LikelihoodFit":
        design = rows.design
        n_kept = np.count_nonzero(~columns.wanted[maximum.regression.kept]) - design.intercept
        facts = {
            "Selection": "" if selected is None else "double selection",
            "Controls kept": f"{max(n_kept, 0)} of {n_offered}" if n_offered else "",
            "Bias correction": str(correction),
            "Standard errors": str(variance),
        }
        notes = [*rows.notes(), *columns.notes(design)]
        if len(selected or ()) <= 6:
            chosen = (selected or {}).items()
            notes += [
                f"Selected for {name}: {listing(each) or 'nothing'}." for name, each in chosen
            ]
        fit = cls(
            method=found.likelihood.family.name,
            names=columns.named(columns.reported),
            estimates=found.coef[columns.reported],
            separated=columns.named(columns.separated),
            dropped=columns.named(columns.redundant),
            selected=selected or {},
            warnings=[
                *columns.warnings(design),
                *lagged_outcome(design, rows.whole),
                *correction.warnings(design.y),
            ],
            _rows_left=rows,
            _columns=columns,
            _found=found,
            _maximum=maximum,
            _correction=correction,
            _variance=variance,
            **uncertainty.fields(),
            **from_design(design, facts, notes),
        )
        if isinstance(design.y, Partitioned):  # printing must not depend on the files any more
            fit.statistics()
        return fit

    def __getstate__(self) -> dict[str, Any]:
        """A pickle leaves out the arrays of rows by columns, which the design can give again."""
        if isinstance(self._found.index, Partitioned):
            return vars(self)
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        for name in ("_found", "_maximum"):
            found = state[name]
            state[name] = found.point, found.index, found.residual, found.weights
        if (source := self._uncertainty.source) is not None:
            state["uncertainty"] = replace(self._uncertainty, source=source._replace(influences=[]))
        return state | {"family": self._family}

    def __setstate__(self, state: dict[str, Any]) -> None:
        own = vars(self)
        own.update(state)
        if "family" not in state:
            return
        likelihood = likelihood_of(self._rows_left.design, own.pop("family"))
        own["_found"] = own["_maximum"] = Estimate(likelihood, *state["_found"])
        if self._correction.method:
            own["_maximum"] = Estimate(likelihood, *state["_maximum"])
        if (source := state["uncertainty"].source) is not None:
            reported = np.flatnonzero(self._columns.reported)
            source = source._replace(influences=[self._found.influence(reported, self._variance)])
            own["uncertainty"] = replace(state["uncertainty"], source=source)

    @property
    def _family(self) -> Family:
        return self._found.likelihood.family

    @cached_property
    def _loss(self) -> float:
        return self._maximum.likelihood.loss_at(self._maximum.point)

    @cached_property
    def _least_loss(self) -> float:
        return self._total(self._family.least_loss)

    def _total(self, of_outcome: Callable[[Array], Array]) -> float:
        likelihood = self._maximum.likelihood
        return float(sums(by_row(of_outcome)(likelihood.y), likelihood.weights))

    @cached_property
    def loglik(self) -> float:
        """The largest log-likelihood, in the rows used."""
        return -self._loss - self._total(self._family.constant_loss)

    @cached_property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from that of a perfect fit."""
        return 2 * (self._loss - self._least_loss)

    @cached_property
    def pseudo_r2(self) -> float:
        """The share of an intercept's deviance that is explained: for a 0/1 outcome, McFadden's."""
        likelihood = self._maximum.likelihood
        # The loss is linear in the outcome, so under one index every row acts as their mean.
        mean = np.atleast_1d(means(likelihood.y, likelihood.weights))
        each = float(self._family.loss(self._family.link(mean), mean)[0])
        return 1 - self.deviance / (2 * (each * self._total(np.ones_like) - self._least_loss))

    def statistics(self) -> dict[str, object]:
        """The rows beneath the estimates."""
        rows = super().statistics()
        if self._family is POISSON:  # the likelihood means little unless the outcome is a count
            rows["Deviance"] = self.deviance
        else:
            rows |= {"Log-likelihood": self.loglik, "Pseudo R²": round(self.pseudo_r2, 12)}
        return rows | {"Observations": rows.pop("Observations")}

    @property
    @progress("The controls' errors")
    def controls(self) -> Fit:
        """The coefficients behind the bar, as a fit under the same variance."""
        if self.selected:
            raise AttributeError("The Lasso chose the controls, so they have no valid errors.")
        columns, variance = self._columns, self._variance
        hidden = ~columns.wanted & ~columns.redundant & ~columns.separated
        if not hidden.any():
            raise AttributeError(self._why_no_controls())
        influence = self._found.influence(np.flatnonzero(hidden), variance)
        errors = variance.assess(influence).fields()
        names, estimates = columns.named(hidden), self._found.coef[hidden]
        return self._reporting(Estimates(names=names, estimates=estimates, **errors))

    def _why_no_controls(self) -> str:
        design, columns = self._rows_left.whole, self._columns
        reasons = []
        if lost := columns.named(~columns.wanted):
            reasons.append(f"The data identify none for {listing(lost)}: see the summary's notes.")
        if design.effects:
            reasons.append(
                f"It absorbs {listing(list(design.effects))} as fixed effects, whose values are in "
                "fit.fixed_effects. For coefficients with standard errors, write a category "
                "before the '|', without fe()."
            )
        if not reasons:
            return "This fit has no coefficients behind a '|'. See fit.coef."
        return " ".join(["This fit's controls have no coefficients.", *reasons])

    @property
    def fixed_effects(self) -> dict[str, pd.Series]:
        """Each fixed effect's part of the index, by level. The first effect holds the intercept.

        A level whose rows were all dropped has no finite effect, and is left out.
        """
        rows, rule = self._rows_left, self._predictor
        if not rows.levels:
            raise AttributeError("This fit has no fixed effects. Write fe(firm) in the formula.")
        levels = {
            name: [take(factor, rows.levels[name]) for factor in factors]
            for name, factors in rule.recipe.effect_levels.items()
        }
        span = Span(effects=list(rows.design.effects.values()) if rule.span.effects else ())
        recipe = replace(rule.recipe, effect_levels=levels)
        return fixed_effects(
            replace(rule, recipe=recipe, effects=self._found.point.levels, span=span)
        )

    @property
    def fitted(self) -> pd.Series:
        """The fitted mean in each row used, on the data's index."""
        if isinstance(self._found.index, Partitioned):
            raise DataError(f"A value for each row {NEEDS_MEMORY}")
        index = self._rows_left.design.index.copy()
        return pd.Series(self._family.mean(self._found.index), index, name="fitted")

    @property
    def residuals(self) -> pd.Series:
        """The outcome less its fitted mean, on the data's index."""
        return (-self.fitted + self._found.likelihood.y).rename("residual")

    @cached_property
    def _predictor(self) -> LinearPredictor:
        return predictor(self._rows_left, self._found)

    @verb
    def predict(self, new: Any, scale: str = "mean") -> pd.Series:
        """The outcome's mean for new rows, using the fit's own levels, knots and polynomials.

        Parameters
        ----------
        new
            A frame with the model's columns. An incomplete row gets NaN.
        scale
            "mean", which for a 0/1 outcome is a probability, or "index".
        """
        check_choice("scale", scale, ("mean", "index"))
        with np.errstate(invalid="ignore"):  # one group's effect may be +inf and another's -inf
            index = self._predictor(new)
        if scale == "index":
            return index
        return pd.Series(self._family.mean(index.to_numpy()), index.index, name=index.name)

    @cached_property
    def _averages(self) -> Averages:
        if isinstance(self._found.index, Partitioned):
            raise DataError(f"margins() {NEEDS_MEMORY}")
        return Averages.of(self._rows_left, self._found, self._maximum, self._correction)

    def _index_model(self) -> IndexModel:
        return self._averages.model

    @progress("Marginal effects")
    def _margins_uncertainty(self, effects: Sequence[Effect], cells: Cells) -> Uncertainty:
        n_controls = len(self._rows_left.design.x)
        if self.selected and any(effect.own.max() < n_controls for effect in effects):
            raise FormulaError(
                "After selection only the treatments' effects are valid. Move the variable before "
                "the '|'."
            )
        return self._averages.uncertainty(effects, cells, self._variance)

    def _margins_notes(self) -> list[str]:
        return self._averages.notes()

    @cached_property
    def _default_margins(self) -> MarginsFit | None:
        try:
            return self.margins()
        except (FormulaError, DataError):  # calling margins() gives the reason
            return None

    def _grid(self, digits: int | None = None) -> Grid:
        """With each marginal effect beside its coefficient or, if it has several, below them."""
        grid = super()._grid(digits)
        if self._family is POISSON or (margins := self._default_margins) is None:
            return grid
        cells = {}
        pairs = [[pair] for pair in zip(margins.estimates, margins.se, strict=True)]
        each_row = zip(margins.names, pairs, decimals(pairs, digits), strict=True)
        for name, [(estimate, error)], places in each_row:
            spread = "" if np.isnan(error) else f" ({number(error, places)})"
            cells[name] = number(estimate, places) + spread
        (header,), (section,) = grid._layout.header, grid._layout.sections
        each = zip(self.names, section.rows, strict=True)
        rows = [[*row, cells.pop(name, "")] for name, row in each]
        rows += [[name, *[""] * (len(header) - 1), text] for name, text in cells.items()]
        return Grid([[*header, "Marginal effect"]], [rows])
