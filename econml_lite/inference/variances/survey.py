"""Errors for a stratified sample of units, drawn with replacement (Binder 1983)."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from ...errors import DataError, listing
from ...formula.values import spell
from ...model_frame.build import build_design
from ...model_frame.design import Design
from ...numerics.rows import Array, Groups, group_sums
from ...numerics.swept import declared
from ..influence import Influence
from .base import NO_GROUPS, Variance


@dataclass(frozen=True, eq=False)
class Survey(Variance):
    """Without a column of sampling `units`, each row is one. Their labels may repeat across strata.

    A unit whose rows the model cannot use was still drawn, so it counts, with an influence of zero.
    """

    strata: str
    units: str | None = None
    _units: Groups = field(default=NO_GROUPS, init=False)
    _strata: Groups = field(default=NO_GROUPS, init=False)  # of each unit in the sample
    _drawn: Array = field(default_factory=lambda: np.empty(0), init=False)  # in each stratum
    short_name = "survey"

    def __str__(self) -> str:
        return f"survey design ({self._strata.count:,} strata, {self._units.count:,} units)"

    @property
    def labels(self) -> Mapping[str, str]:  # type: ignore[override]
        return {"strata": self.strata}

    @property
    def clusters(self) -> Mapping[str, Groups]:  # type: ignore[override]
        return {self.units: self._units} if self.units else {}

    def fitted_to(self, design: Design) -> "Survey":
        table, rows = design.table, np.arange(design.nobs) if design.rows is None else design.rows
        if table.subset:  # a domain keeps the whole design
            rows, table = table.subset.rows[rows], table.subset.whole
        whole = build_design("~ 1", table, outcome=False, cluster=self.units, labels=self.labels)
        label = whole.extra["strata"]
        stratum, units = label.groups(), Groups(np.arange(whole.nobs), whole.nobs)
        for sampled in whole.clusters.values():
            units = stratum.crossed(sampled)
        drawn = np.bincount(stratum.codes[units.examples()])

        if whole.rows is not None:
            rows = np.searchsorted(whole.rows, rows)
        if len(lonely := np.unique(label.codes[rows][drawn[stratum.codes[rows]] == 1])):
            raise DataError(
                f"The stratum {listing([spell(label.levels[j]) for j in lonely])} of {self.strata} "
                "has a single sampling unit, so its variance cannot be estimated. Merge it with a "
                "similar stratum."
            )
        units = units.take(rows)
        homes = stratum.codes[rows][units.examples()]
        strata = Groups.of(homes)
        return self._with(_units=units, _strata=strata, _drawn=drawn[homes[strata.examples()]])

    def scores(self, influence: Influence) -> Array:
        """Small groups' fixed effects shrink the residuals, unless they lie within the units."""
        effects = declared(influence.effects)
        fitted = sum(e.count - 1 for e in effects if not e.nested_in(self._units))
        return influence.scores * np.sqrt(influence.n_rows / max(influence.n_rows - fitted, 1))

    def df(self, influence: Influence) -> float:
        """R's svyglm takes the slopes off the design's degrees of freedom; here, at most half."""
        design = max(self._units.count - self._strata.count, 1)
        return max(design + 1 - influence.n_parameters, (design + 1) // 2)

    def of_rows(self, influence: Array) -> Array:
        strata, drawn = self._strata, self._drawn
        totals = group_sums(influence, self._units.codes, self._units.count)
        means = group_sums(totals, strata.codes, strata.count) / drawn[:, None]
        gaps, factor = totals - means[strata.codes], drawn / (drawn - 1)
        unseen = (drawn - strata.sizes) * factor
        return gaps.T * factor[strata.codes] @ gaps + means.T * unseen @ means
