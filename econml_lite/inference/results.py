"""What every method returns: its estimates, the model in words, and its plots."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..errors import DataError, FormulaError, check_choice, listing
from ..model_frame import related
from ..model_frame.design import INTERCEPT, Design
from ..numerics.least_squares import LeastSquares
from ..numerics.rows import Array, means
from ..report import summary as summaries
from ..report.grid import Grid
from ..report.labels import checked_labels
from ..report.numbers import cell, number
from . import fit_plots
from .balance import Balance, balance
from .estimates import Estimates
from .final_stage import Score
from .fit_plots import Residuals
from .uncertainty import Caution, Uncertainty
from .weak_instruments import ConfidenceSet, FirstStage
from .wild_bootstrap import WildBootstrap, bootstrap_test

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_WEAK = "The instruments are weak, so these standard errors and intervals cannot be trusted."
# What to write instead of an attribute from another library.
_HABITS = {
    **dict.fromkeys(("params", "coef_", "coefs", "coefficients"), "fit.coef"),
    **dict.fromkeys(("bse", "std_errors", "stderr"), "fit.se"),
    **dict.fromkeys(("pvalues", "pval"), "fit.pvalue"),
    **dict.fromkeys(("tvalues", "tstats"), "fit.tstat"),
    **dict.fromkeys(("cov_params", "cov"), "fit.vcov"),
    **dict.fromkeys(("resid", "resids"), "fit.residuals"),
    **dict.fromkeys(("fittedvalues", "fitted_values"), "fit.fitted"),
    **dict.fromkeys(("f_test", "t_test", "wald_test"), "fit.test('a = b')"),
    **dict.fromkeys(("fvalue", "f_pvalue", "f_statistic"), "fit.overall_f"),
    "conf_int": "fit.confint()",
    "rsquared": "fit.r2",
    "rsquared_adj": "fit.r2_adj",
    "fixef": "fit.fixed_effects",
    "get_margeff": "fit.margins()",
    "get_prediction": "fit.predict(new, interval='confidence')",
    "fit": "nothing more: el.ols(formula, data) is already fitted",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Estimates):
    """A fitted model. Every verb that estimates returns one, and most add to it.

    Attributes
    ----------
    method, formula, outcome
        The method's name, the formula as written, and the outcome's name.
    nobs
        The number of rows used.
    df
        The t distribution's degrees of freedom. With clusters a coefficient may have fewer of its
        own, which `tidy()` shows.
    warnings
        What puts the result in doubt. These lead the summary, and are footnotes in tables.
    notes
        What else the summary says beneath its table, such as the rows that were dropped.
    learned_terms
        What each pca(), kmeans() or topics() in the formula found.
    """

    method: str
    formula: str
    outcome: str
    nobs: int
    # `facts` become rows of the summary and of `el.table`; `roles` and `details`, of the summary.
    roles: Mapping[str, Sequence[str]] = field(default_factory=dict)
    variables: Mapping[str, Sequence[str]] = field(default_factory=dict)  # data columns by role
    facts: Mapping[str, object] = field(default_factory=dict)
    details: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    learned_terms: Mapping[str, Any] = field(default_factory=dict)
    instrument_strength: FirstStage | None = None
    partialled_out: Residuals | None = None
    _design: Design | None = None

    _internal = (
        "roles",
        "variables",
        "facts",
        "details",
        "partialled_out",
        "instrument_strength",
        "statistics",
        "of",
    )

    def __post_init__(self) -> None:
        """Whatever the variance had to say joins the fit's own warnings and notes."""
        said = self._uncertainty
        warnings = [*said.messages(self.names), *self.warnings]
        object.__setattr__(self, "warnings", list(dict.fromkeys(warnings)))
        object.__setattr__(self, "notes", tuple(dict.fromkeys([*self.notes, *said.remarks])))

    @property
    def sample(self) -> str:
        """Which rows `subset=` or `split=` chose, in words. Empty if neither was given."""
        return self._design.table.title if self._design else ""

    @property
    def outcome_mean(self) -> float:
        """The outcome's mean in the rows used, under the fit's weights."""
        if self._design is None or not len(self._design.y):
            return np.nan
        return float(means(self._design.y, self._design.weights))

    @property
    def _variable_labels(self) -> dict[str, str]:
        return self._design.table.variable_labels if self._design else {}

    @property
    def _effect_names(self) -> list[str]:
        if self._design is None:
            return []
        return list(dict.fromkeys([*self._design.effects, *self._design.model.effects_as_dummies]))

    def _stages(self) -> dict[str, "Fit"]:
        """The panels of a table, by title."""
        stages = {self.method: self}
        first = getattr(self, "first_stage", None)
        if isinstance(first, Fit):
            stages["First stage"] = first
        elif first:
            stages |= {f"First stage: {each.outcome}": each for each in first}
        return stages

    def wild_bootstrap(
        self,
        hypothesis: str | None = None,
        *,
        draws: int = 9999,
        weights: str | None = None,
        seed: int = 0,
    ) -> WildBootstrap:
        """Test one restriction by flipping the signs of whole clusters' residuals.

        The result has `.pvalue`, and `.confint()` holds the values that the test accepts.

        Parameters
        ----------
        hypothesis
            One restriction, such as "d = 0" or "a + b = 1". By default, that the only treatment
            has no effect.
        draws
            How many. If the clusters have no more patterns than this, each is used once.
        weights
            "rademacher" signs, or "webb"'s six values, the default with under eight clusters.
        seed
            Of the draws.
        """
        source = self._uncertainty.source
        if source is None:
            raise FormulaError(
                "This fit has no wild bootstrap, which needs a regression's residuals, and "
                "independent rows or one way of clustering. Use its own test() and confint()."
            )
        slopes = [name for name in self.names if name != INTERCEPT] or list(self.names)
        if hypothesis is None and len(slopes) > 1:
            raise FormulaError(f"Say what to test, such as wild_bootstrap('{slopes[0]} = 0').")
        hypothesis = slopes[0] if hypothesis is None else hypothesis
        (label, gap), *more = self._restrictions(hypothesis, self.estimates).items()
        if more:
            raise FormulaError("The wild bootstrap tests one restriction. For several, use test().")
        if not gap.is_linear:
            raise FormulaError("The wild bootstrap tests a linear restriction, such as 'a = 2*b'.")
        constant = self._restrictions(hypothesis, np.zeros(len(self.names)))[label].value
        row = np.r_[gap.gradient, constant]
        return bootstrap_test(source, label, row, self.estimates, draws, weights, seed)

    def transform(self, expressions: str | Sequence[str] | Mapping[str, str]) -> "Fit":
        """Functions of the coefficients, as a fit with standard errors by the delta method.

        Parameters
        ----------
        expressions
            Such as "exp(female) - 1"; a list of them; or a dict from name to expression.
        """
        if isinstance(expressions, Mapping):
            named = {str(name): text for name, text in expressions.items()}
        else:
            texts: Any = expressions if isinstance(expressions, list | tuple) else [expressions]
            named = {str(text): text for text in texts}
        if not named:
            raise FormulaError("Give an expression, as in transform('exp(female) - 1').")
        return self._reporting(self._of_expressions(named), self.warnings)

    def _reporting(self, other: Estimates, warnings: Sequence[str] = ()) -> "Fit":
        """The same model, with other estimates on show."""
        if self.weak_instruments:
            warnings = [_WEAK, *warnings]
        return Fit(
            method=self.method,
            formula=self.formula,
            outcome=self.outcome,
            nobs=self.nobs,
            roles=self.roles,
            facts=self.facts,
            notes=self.notes,
            warnings=warnings,
            _design=self._design,
            names=other.names,
            estimates=other.estimates,
            **other._uncertainty.fields(),
        )

    def balance(self) -> Balance:
        """How far apart are the treated and the others in each control, in standard deviations?

        If the fit has weights, the result shows the differences before and after them.
        """
        if self._design is None:
            raise FormulaError("This fit has no controls to balance.")
        return balance(self._design, self._balancing_weights())

    def _balancing_weights(self) -> Array | None:
        """A method's own weights for making the groups alike, such as inverse propensities."""
        return None

    @property
    def first_stage(self) -> Any:
        """The regression of the treatment on the instruments, as a fit."""
        return self._stage_from_scores(of_outcome=False)

    @property
    def reduced_form(self) -> "Fit":
        """The regression of the outcome on the instruments, as a fit."""
        return self._stage_from_scores(of_outcome=True)

    def _stage_from_scores(self, of_outcome: bool) -> "Fit":
        """For a method that adjusts by learning: the two regressions behind its first-stage F."""
        form, design = self._instrumented().reduced_form, self._design
        if form is None or design is None or len(form.treatment) != len(design.z):
            raise AttributeError(
                "This method gives its stages for one treatment only. See fit.first_stage_f."
            )
        stage = related.reduced_form(design) if of_outcome else related.first_stage(design, 0)
        own = slice(len(design.z)) if of_outcome else slice(len(design.z), None)
        uncertainty = Uncertainty(form.covariance[own, own], form.df)
        lacking = np.full(len(design.z), self._uncertainty.withheld.any())
        reason = Caution(lacking, "No standard error for {}, as the second stage has none.")
        return Fit(
            method=self.method,
            names=design.z.names,
            estimates=form.outcome if of_outcome else form.treatment,
            **uncertainty.withholding(reason).fields(),
            **from_design(stage, {"Standard errors": self.facts.get("Standard errors")}),
        )

    if not TYPE_CHECKING:  # where it would make every name look valid

        def __getattr__(self, name):
            if name in _HABITS and not hasattr(type(self), name):
                raise AttributeError(f"A fit has no {name!r}. Write {_HABITS[name]}.")
            return object.__getattribute__(self, name)

    @property
    def first_stage_f(self) -> float | pd.Series:
        """The instruments' F under the fit's own variance; a Series for several treatments."""
        f = self._instrumented().f
        return f[0] if len(f) == 1 else pd.Series(f, list(self.names), name="first_stage_f")

    @property
    def anderson_rubin(self) -> ConfidenceSet | None:
        """The 95% set that weak instruments cannot spoil. None where there is no valid one."""
        strength = self._instrumented()
        return None if self._uncertainty.withheld.any() else strength.anderson_rubin

    @property
    def effective_f(self) -> float:
        """Montiel Olea and Pflueger's F, which measures the bias of 2SLS under any variance."""
        strength = self._instrumented()
        if len(strength.f) > 1:
            raise DataError("The effective F is for one treatment. See fit.first_stage_f.")
        return strength.effective_f

    def _instrumented(self) -> FirstStage:
        if self.instrument_strength is None:
            raise AttributeError(
                "This fit has no instruments; they go in the formula's third part."
            )
        return self.instrument_strength

    @property
    def weak_instruments(self) -> bool:
        """Whether the first-stage F, or the effective F, is too low to trust the interval."""
        return self.instrument_strength is not None and self.instrument_strength.is_weak

    def statistics(self) -> dict[str, object]:
        """The rows beneath the estimates."""
        rows = dict(self.facts)
        if self.instrument_strength:
            rows["First-stage F"] = ", ".join(
                number(f, 1) or "n/a" for f in self.instrument_strength.f
            )
            if len(self.instrument_strength.f) == 1:
                rows["Effective F"] = number(self.effective_f, 1) or "n/a"
            if self.anderson_rubin is not None:
                rows["Anderson-Rubin 95%"] = self.anderson_rubin.intervals
            if self.instrument_strength.hansen_j:
                rows["Hansen's J"] = repr(self.instrument_strength.hansen_j)
        return rows | {"Observations": self.nobs}

    def summary(self, digits: int | None = None) -> summaries.Summary:
        """The regression table, and the model in words.

        Parameters
        ----------
        digits
            Decimals. The default adapts to the size of each number.
        """
        rows = self.statistics()
        if self.instrument_strength:
            named = {"First-stage F": f"First-stage F ({self.instrument_strength.variance})"}
            rows = {named.get(title, title): value for title, value in rows.items()}
        roles = {role: listing(names, 9) for role, names in self.roles.items() if names}
        return summaries.compose(
            f"{self.method}: {self.formula}",
            summaries.Warnings([*self._weakness(digits), *self._disagreement(), *self.warnings]),
            self._grid(digits) if len(self.names) else (),
            summaries.facts(roles | rows, digits),
            *(Grid.of(frame, digits, title) for title, frame in self.details.items()),
            self.notes,
        )

    def _weakness(self, digits: int | None) -> list[str]:
        if not self.weak_instruments:
            return []
        rows = self.statistics()
        strength = f"first-stage F {rows['First-stage F']}"
        if rows.get("Effective F", rows["First-stage F"]) != rows["First-stage F"]:
            strength += f", effective F {rows['Effective F']}"
        weak = f"The instruments are weak ({strength})"
        if self.anderson_rubin is None:
            return [f"{weak}, so the intervals and p-values below cannot be trusted."]
        return [
            f"Anderson-Rubin 95% set: {cell(self.anderson_rubin.intervals, digits)}",
            f"{weak}, so trust that set, not the interval and p-value below.",
        ]

    def _disagreement(self) -> list[str]:
        test = self.instrument_strength and self.instrument_strength.hansen_j
        if not test or test.pvalue >= 0.05 or self.anderson_rubin is None:
            return []
        return [
            f"The instruments disagree (Hansen's J: {test}). That makes the Anderson-Rubin set "
            "short, or empty, without making the estimate precise. Try them one at a time."
        ]

    def plot(
        self,
        kind: str | None = None,
        ax: "Axes | None" = None,
        *,
        labels: Mapping[str, str] | str | None = None,
        title: str | None = None,
    ) -> "Axes":
        """Draw the fit, and return the matplotlib axes.

        Parameters
        ----------
        kind
            "coefficients", "residuals" or "diagram"; with instruments, also "first_stage" and
            "anderson_rubin". Some methods add their own.
        ax
            The axes to draw on; by default, new ones.
        labels
            What to print for a variable or a coefficient; or "data", for the data's own labels.
        title
            In place of the plot's own.
        """
        from ..report.plots.style import reworded

        if not len(self.names):
            raise FormulaError("This fit has no coefficient to plot. See fit.fixed_effects.")
        kinds = self._plots()
        if kind == "residuals" and kind not in kinds:
            raise FormulaError(
                "The residual plot is for the slope of one treatment column before a '|', without "
                f"instruments. This fit has: {listing(list(kinds))}."
            )
        if kind is not None:
            check_choice("kind", kind, kinds)
        words = checked_labels(labels, self._variable_labels)
        return reworded(kinds[kind or next(iter(kinds))](ax), words, title)

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        """Each kind of plot by name. The first is the default."""
        from ..report.plots.diagrams import causal_diagram

        pair, strength = self.partialled_out, self.instrument_strength
        kinds: dict[str, Callable[[Axes | None], Axes]] = {
            "coefficients": partial(fit_plots.coefficients, self, self.method, self.outcome)
        }
        if self.variables:
            kinds["diagram"] = partial(causal_diagram, self.variables)
        if pair and strength:
            title = f"First stage, F = {strength.f[0]:,.1f}"
            kinds["first_stage"] = partial(fit_plots.scatter, pair, title)
        elif pair:
            kinds["residuals"] = partial(fit_plots.scatter, pair, "Residual on residual")
        if strength and self.anderson_rubin is not None:
            kinds["anderson_rubin"] = partial(fit_plots.anderson_rubin, self, strength)
        return kinds


def variables_by_role(design: Design) -> dict[str, list[str]]:
    roles = {role: design.columns_of(role) for role in ("treatments", "controls", "instruments")}
    roles["controls"] += [name for name in design.effects if name not in roles["controls"]]
    return {"outcome": [design.outcome_name], **roles}


def from_design(
    design: Design, facts: Mapping[str, object], notes: Sequence[str] = ()
) -> dict[str, Any]:
    """The fields of a `Fit` that say what the model was."""
    labels = design.model.labels
    roles = {
        "Outcome": [design.outcome_name],
        "Treatments" if len(design.model.parts) > 1 else "Regressors": labels("treatments"),
        "Controls": [design.model.label(term) for term in design.model.plain_controls],
        "Instruments": labels("instruments"),
    }
    shared = {
        "Sample": design.table.title,
        "Base level": design.base_levels,
        "Intercept": "" if design.model.intercept or design.effects else "none",
        "Fixed effects": ", ".join(design.effects),
        "Offset": " + ".join(node.label for node in design.model.offsets),
        "Weights": design.weights_name,
    }
    return {
        "formula": " ".join(design.model.text.split()),
        "outcome": design.outcome_name,
        "nobs": design.nobs,
        "_design": design,
        "roles": roles,
        "learned_terms": design.learned_terms,
        "variables": variables_by_role(design),
        "facts": {name: v for name, v in (shared | dict(facts)).items() if v not in (None, "")},
        "notes": (*design.row_notes, *notes),
    }


def residual_pair(design: Design, score: Score) -> Residuals | None:
    """What to plot for one treatment: the outcome against it, or it against its instrument."""
    if len(design.d) != 1 or score.treatments is None:
        return None
    names, across, up = (design.d.names[0], design.outcome_name), score.d, score.outcome
    if score.instruments is not None:
        up, z = score.d, score.z_matrix
        across = z.matvec(LeastSquares(z, up, design.weights).coef) if z.n_columns > 1 else score.z
        names = design.z.names[0] if len(design.z) == 1 else "the combined instruments", names[0]
    return Residuals(*names, across, up, design.weights)
