"""Marginal effects of a linear fit, where each is a combination of the coefficients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ..uncertainty import Uncertainty
from .columns import Cells
from .effects import Effect, IndexModel
from .result import HasMargins


class HasLinearMargins(HasMargins):
    """For a fit with a `_design`, a `_predictor`, and `_every_coefficient` behind the bar too."""

    def _index_model(self: Any) -> IndexModel:
        return IndexModel(self._design, self._predictor)

    def _margins_uncertainty(self: Any, effects: Sequence[Effect], cells: Cells) -> Uncertainty:
        controls, treatments = self._design.x.names, self._design.d.names
        gradient = np.zeros((len(effects), len(controls) + len(treatments)))
        for row, effect in zip(gradient, effects, strict=True):
            row[effect.own] = effect.by_column[effect.own]
        # The controls' errors take another regression, so they are found only if needed.
        estimates, used = self, np.flatnonzero(gradient[:, : len(controls)].any(axis=0))
        if needed := {controls[j] for j in used}:
            is_at_hand = needed <= set(self._at_hand.names)
            estimates = self._at_hand if is_at_hand else self._every_coefficient
        mix = pd.DataFrame(gradient, columns=[*controls, *treatments])
        mix = mix.loc[:, ~mix.columns.duplicated()].reindex(columns=estimates.names, fill_value=0.0)
        return estimates._uncertainty.of(mix.to_numpy())
