"""What a DML fit knows of each row's effect, beside the variables that the effect may vary with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...debiasing.groups import on_rows
from ...debiasing.standard_errors import influence_of
from ...errors import DataError, FormulaError, listing, plural
from ...formula.terms import read_model
from ...inference.final_stage import Score, Solution
from ...inference.uncertainty import Uncertainty
from ...inference.variances.base import Variance
from ...model_frame.build import build_design
from ...model_frame.design import Design
from ...numerics.absorb import parameters
from ...numerics.rows import Array, Groups, weighted, weights_at

LARGE_GROUPS = 50  # demeaning within groups of T rows shrinks differences in effects by about 1/T
THIN = 10  # a group with fewer rows or clusters has an unreliable error


@dataclass(frozen=True, eq=False)
class Signal:
    """A noisy reading of each row's effect. Its weighted mean given X is the effect at X."""

    values: Array
    weights: Array | None

    @classmethod
    def of(cls, scores: Sequence[Score], weights: Array | None, floor: float = 1e-30) -> "Signal":
        """The doubly robust signal, or the R-learner's, averaged over the splits.

        The R-loss (y - effect * d)² of the residuals is d² (y / d - effect)², so it too is a
        weighted regression (Nie and Wager 2021). `floor` is the least d², as a share of its mean.
        """
        if scores[0].treatments is None:
            return cls(np.mean([score.outcome for score in scores], axis=0), weights)
        pairs = [(score.outcome, score.d[:, 0]) for score in scores]
        squares = np.mean([d**2 for _, d in pairs], axis=0)
        squares = np.maximum(squares, floor * squares.mean())
        return cls(np.mean([y * d for y, d in pairs], axis=0) / squares, weighted(squares, weights))

    def take(self, rows: Array) -> "Signal":
        return Signal(self.values[rows], weights_at(self.weights, rows))


@dataclass(frozen=True, eq=False)
class Modifiers:
    """The variables of a formula such as "~ age + inc", on the fit's rows that have them."""

    design: Design
    rows: Array  # positions among the fit's rows
    weights: Array | None
    clusters: Mapping[str, Groups]
    variance: Variance
    notes: Sequence[str]

    @classmethod
    def of(cls, formula: str, fitted: Design, variance: Variance) -> "Modifiers":
        table, controls = fitted.table, fitted.columns_of("controls")
        model = read_model(formula, table, set(table.names) - set(controls), absorb=False)
        if len(model.parts) > 1 or model.terms["controls"]:
            raise FormulaError(
                "List only what the effect may vary with, as in '~ age + inc'. "
                "Controls and fixed effects belong in the formula of el.dml."
            )
        design = build_design(model, table, outcome=False, within=fitted.rows)
        names = design.columns_of("treatments")
        _check_roles(names, fitted)
        rows = np.arange(fitted.nobs) if design.rows is None else design.rows
        if fitted.rows is not None:
            rows = np.searchsorted(fitted.rows, rows)
        kept = on_rows(fitted, rows)
        if any(groups.count < 2 for groups in kept.clusters.values()):
            raise DataError(f"{listing(names)} is known in one cluster only. Leave it out.")
        notes = _notes(names, fitted, fitted.nobs - len(rows))
        return cls(design, rows, kept.weights, kept.clusters, variance.fitted_to(kept), notes)

    @property
    def names(self) -> list[str]:
        return self.design.columns_of("treatments")

    def restrict(self, score: Score) -> Score:
        """One of the fit's scores, on these rows."""
        effects = [each.take(self.rows) for each in score.effects]
        nested = parameters(effects) - parameters(effects, list(self.variance.clusters.values()))
        if len(self.rows) == len(score.outcome):
            return replace(score, partialled=score.partialled - nested, effects=())
        d, z = (
            None if v is None else np.asanyarray(v)[self.rows]
            for v in (score.treatments, score.instruments)
        )
        partialled = score.partialled * len(self.rows) // len(score.outcome)
        return Score(score.outcome[self.rows], d, z, max(partialled - nested, 0))

    def blurring_effect(self, fitted: Design) -> str | None:
        """A fixed effect whose demeaning mixes the unlike effects of the few rows in a group."""
        for name, effect in fitted.effects.items():
            small = fitted.nobs < LARGE_GROUPS * effect.count
            if small and not effect.take(self.rows).hold_constant(self.design.d.array):
                return name
        return None


def uncertainty_of(variance: Variance, *solutions: Solution) -> Uncertainty:
    """Of regressions on cross-fitted signals."""
    return variance.estimate(*map(influence_of, solutions))


def _check_roles(names: Sequence[str], fitted: Design) -> None:
    outcome = [] if fitted.model.outcome is None else fitted.model.outcome.walk()
    roles = {
        "outcome": [node.value for node in outcome if node.kind == "name"],
        "treatment": fitted.columns_of("treatments"),
        "instrument": fitted.columns_of("instruments"),
    }
    for role, columns in roles.items():
        for name in names:
            if name in columns and name not in fitted.columns_of("controls"):
                raise FormulaError(
                    f"{name} belongs to the {role}, so effects cannot be compared across it. "
                    "Use variables that were fixed before treatment, such as the controls."
                )


def _notes(names: Sequence[str], fitted: Design, lost: int) -> list[str]:
    notes = []
    if lost:
        notes.append(
            f"{plural(lost, 'row')} of the fit dropped: {' or '.join(names)} is missing or "
            "undefined there."
        )
    known = [*fitted.columns_of("controls"), *fitted.effects]
    if outside := [name for name in names if name not in known]:
        notes.append(
            f"Not among the controls: {listing(outside)}. This assumes that each was fixed before "
            "treatment and confounds nothing."
        )
    return notes
