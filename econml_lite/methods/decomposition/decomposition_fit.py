"""The result of a decomposition: its three totals, its detail by term, and their pictures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ...errors import DataError, FormulaError, listing
from ...inference.estimates import Estimates
from ...inference.results import Fit, from_design
from ...inference.uncertainty import Uncertainty
from ...inference.variances.base import Variance
from ...model_frame.design import Design
from ...numerics.progress import progress
from ...numerics.rows import Array
from ...report.numbers import decimals, number, shared_decimals
from ...report.summary import Summary
from .comparison import Comparison
from .detail import Detail

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PARTS = ("gap", "explained", "unexplained")
HEADINGS = {
    "explained": "Explained",
    "explained_se": "Std. error",
    "unexplained": "Unexplained",
    "unexplained_se": "Std. error",
}
FROM_DML = ("Learner", "Score", "Cross-fitting", "Propensities", "Standard errors")


@dataclass(frozen=True, eq=False)
class Decomposition:
    """The gaps, the explained parts, and then the unexplained ones."""

    title: str
    estimates: Array
    uncertainty: Uncertainty
    detail: Callable[[], Detail] | None  # found only if it is asked for
    notes: Sequence[str] = ()
    learned: Fit | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DecompositionFit(Fit):
    """A gap, and its explained and unexplained parts."""

    _keys: Sequence[Any]  # the quantiles, or else the columns before the bar
    _at_quantiles: bool
    _find_detail: Callable[[], Detail] | None
    _learned: Fit | None

    @cached_property
    def _detail(self) -> Detail:
        if self._find_detail is None:
            raise FormulaError(
                "A learner mixes the controls, so no term has a share of its own. For the detail, "
                "leave out learner=."
            )
        with progress("Decomposing by term"):
            return self._find_detail()

    @cached_property
    def by_term(self) -> Fit:
        """The detail as a fit, for tests and tables. Its names are like "explained[educ]"."""
        found = self._detail
        names = [
            _name(f"{part}[{term}]", self._keys, position) for position, part, term in found.entries
        ]
        fields = found.uncertainty.fields()
        return self._reporting(Estimates(names=names, estimates=found.estimates, **fields))

    @property
    def detail(self) -> pd.DataFrame:
        """Each term's share of the explained and unexplained parts, with standard errors.

        With several quantiles, or several columns before the bar, the index starts with those.
        """
        fit = self.by_term
        rows: dict[tuple[Any, str], dict[str, float]] = {}
        for entry, estimate, se in zip(self._detail.entries, fit.estimates, fit.se, strict=True):
            row = rows.setdefault((self._keys[entry.position], entry.term), {})
            row |= {entry.part: estimate, f"{entry.part}_se": se}
        if len(self._keys) == 1:
            return pd.DataFrame(list(rows.values()), pd.Index([t for _, t in rows], name="term"))
        levels = ["tau" if self._at_quantiles else "coefficient", "term"]
        return pd.DataFrame(list(rows.values()), pd.MultiIndex.from_tuples(rows, names=levels))

    @cached_property
    def by_tau(self) -> dict[float, "DecompositionFit"]:
        """The decomposition at each quantile."""
        if not self._at_quantiles:
            raise AttributeError("This decomposition is of the mean. For quantiles, pass tau=.")
        return {tau: self._one(position) for position, tau in enumerate(self._keys)}

    def _one(self, position: int) -> "DecompositionFit":
        at, key = position + len(self._keys) * np.arange(3), self._keys[position]
        said = self._uncertainty.messages(self.names)
        return replace(
            self,
            names=PARTS,
            estimates=self.estimates[at],
            **self._uncertainty.take(at).fields(),
            facts={**self.facts, "Quantile": f"{key:g}"} if self._at_quantiles else self.facts,
            warnings=[warning for warning in self.warnings if warning not in said],
            _keys=[key],
            _find_detail=self._find_detail and partial(self._detail_at, position),
        )

    def _detail_at(self, position: int) -> Detail:
        found = self._detail
        at = [j for j, entry in enumerate(found.entries) if entry.position == position]
        entries = [found.entries[j]._replace(position=0) for j in at]
        return Detail(entries, found.estimates[at], found.uncertainty.take(at))

    def summary(self, digits: int | None = None) -> Summary:
        """The totals, the model in words, and the detail by term.

        Parameters
        ----------
        digits
            Decimals. The default adapts to the size of each number.
        """
        if self._find_detail is None:
            return super().summary(digits)
        try:
            frame = self.detail
        except DataError as error:  # too large to split, which does not affect the totals
            return Fit.summary(replace(self, notes=[*self.notes, str(error)]), digits)
        places = shared_decimals(self.estimates.tolist(), digits)
        if not np.isnan(self._se).all():
            places = decimals([list(zip(self.estimates, self._se, strict=True))], digits)[0]
        cells = frame.map(lambda value: number(value, places))
        if len(self._keys) > 1:
            rows = cells.index.unique("term")
            columns = {str(key): cells["explained"][key].reindex(rows) for key in self._keys}
            shown = {"Explained by": pd.DataFrame(columns)}
        else:
            shown = {"By term": cells.rename(columns=HEADINGS)}
        notes = [*self.notes, *self._detail.uncertainty.messages(self.by_term.names)]
        return Fit.summary(replace(self, details=shown, notes=notes), digits)

    def _plots(self) -> dict[str, Callable[["Axes | None"], "Axes"]]:
        kinds: dict[str, Callable[[Axes | None], Axes]] = {}
        if len(self._keys) == 1:
            kinds["waterfall"] = self._plot_waterfall
        elif self._at_quantiles:
            kinds["quantiles"] = self._plot_quantiles
        else:
            kinds = {key: self._one(at)._plot_waterfall for at, key in enumerate(self._keys)}
        if self._learned and "overlap" in (learned := self._learned._plots()):
            kinds["overlap"] = learned["overlap"]
        return kinds | super()._plots()

    def _plot_waterfall(self, ax: "Axes | None") -> "Axes":
        from ...report.plots import decomposition as plots

        totals = self.tidy()
        steps = totals.loc[["explained"]].rename(index=str.capitalize)
        if self._find_detail is not None:
            entries = self._detail.entries
            steps = self.by_term.tidy().set_axis([entry.term for entry in entries])
            steps = steps[[entry.part == "explained" for entry in entries]]
        where = f", at quantile {self._keys[0]:g}" if self._at_quantiles else ""
        title = f"{self.facts.get('Gap', self._keys[0])}{where}"
        return plots.waterfall(steps, totals, self.outcome, title, ax)

    def _plot_quantiles(self, ax: "Axes | None") -> "Axes":
        from ...report.plots import decomposition as plots

        rows = self.tidy().set_axis(pd.MultiIndex.from_product([PARTS, self._keys]))
        curves = {part.capitalize(): rows.loc[part] for part in PARTS}
        return plots.across_quantiles(curves, self.outcome, str(self.facts["Gap"]), ax)


def _name(part: str, keys: Sequence[Any], position: int) -> str:
    return part if len(keys) == 1 else f"{part}[{keys[position]}]"


def describe_fit(
    design: Design,
    variance: Variance,
    comparison: Comparison,
    taus: Sequence[float] | None,
    found: Decomposition,
) -> DecompositionFit:
    keys: Sequence[Any] = taus or design.d.names
    facts: dict[str, object] = {}
    if comparison.members is not None:
        sizes = [f"{int(member.sum()):,}" for member in comparison.members]
        facts["Gap"] = f"{comparison.titles[1]} less {comparison.titles[0]}"
        facts["Rows in each"] = f"{sizes[1]} and {sizes[0]}"
        facts["Reference"] = comparison.reference_title
    facts["Quantile"] = listing([f"{tau:g}" for tau in taus or ()], 9)
    facts["Standard errors"] = str(variance)
    learned, warnings, notes = found.learned, [], list(found.notes)
    if learned is not None:
        facts |= {name: learned.facts[name] for name in FROM_DML if name in learned.facts}
        if allowance := learned.facts.get("Allowance for bias"):
            facts["Allowance for bias"] = f"{allowance}, for the unexplained part"
        own = from_design(design, {}, ())["notes"]
        notes += [f"In the unexplained part: {note}" for note in learned.notes if note not in own]
        said = learned._uncertainty.messages(learned.names)
        warnings = [
            warning.replace("estimand='overlap'", "reference='pooled'")
            for warning in learned.warnings
            if warning not in said
        ]
    return DecompositionFit(
        method=f"{found.title} decomposition",
        names=[_name(part, keys, position) for part in PARTS for position in range(len(keys))],
        estimates=found.estimates,
        **found.uncertainty.fields(),
        details=learned.details if learned else {},
        warnings=warnings,
        _keys=keys,
        _at_quantiles=taus is not None,
        _find_detail=found.detail,
        _learned=learned,
        **from_design(design, facts, notes),
    )
