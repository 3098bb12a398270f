"""The third ML of triple ML: any learner as the final stage, fitted to the rows' signals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...errors import FormulaError
from ...learning import learners
from ...learning import prediction_rules as rules
from ...learning.cross_fitting import CrossFitter
from ...learning.features import Features
from ...learning.folds import random_split
from ...learning.nuisance import Nuisance
from ...learning.presets import Examples, Preset, boosting, random_forest
from ...model_frame.part import Part
from ...numerics.rows import Array, Groups, extremes
from ...numerics.workers import Workers
from .effect_signals import Signal

STACKING_FOLDS = 3


def effect_forest(data: Examples) -> Any:
    """A signal is mostly noise, so its forest needs far larger leaves than an outcome's."""
    n = len(data.y)
    return random_forest(data, leaf=max(int(n**0.6 / 4), 3), draws=max(n // 3, 1))


FOR_EFFECTS: dict[str, learners.Learner] = {
    "forest": Preset("forest", effect_forest),
    "boosting": Preset("boosting", partial(boosting, leaf=20), takes_codes=True),
}


def effect_learners(learner: Any, part: Part, signal: Signal) -> list[learners.Learner]:
    chosen = learners.members(learner, len(signal.values), len(part))
    for each in chosen:
        try:
            if isinstance(each, learners.Estimator):
                each.check("the effect", signal.values, signal.weights is not None)
        except FormulaError:
            raise FormulaError(
                f"{each.name} takes no sample_weight, which a slope or a weighted fit needs. Use "
                "a learner such as 'forest', or an unweighted fit with estimand='ate'."
            ) from None
    return [FOR_EFFECTS.get(e.name, e) if isinstance(e, Preset) else e for e in chosen]


@dataclass(frozen=True, eq=False)
class EffectLearner:
    part: Part
    signal: Signal
    clusters: Mapping[str, Groups]
    members: Sequence[learners.Learner]
    seed: int

    def features(self, rows: Array) -> Features:
        return Features([self.part.take(rows)])

    def fit(self, rows: Array) -> rules.FittedStack:
        """Tune, stack and fit on these rows alone."""
        signal = self.signal.take(rows)
        clusters = [groups.take(rows) for groups in self.clusters.values()]
        clusters = sorted(clusters, key=lambda groups: groups.count)[:1]
        folds = min([STACKING_FOLDS, *(groups.count for groups in clusters)])
        split = random_split(folds, np.zeros(len(rows), dtype=int), clusters, (self.seed,))
        target = Nuisance("the effect", signal.values)
        workers = Workers(1)  # the caller runs these fits side by side, under one bar
        features = Features([self.part.take(rows)], signal.weights, clusters)
        fitter = CrossFitter.of(features, list(self.members), split, self.seed, workers)
        if len(self.members) > 1:
            return rules.fit_stack(fitter, target)[0]
        (only,) = self.members  # with nothing to weigh, cross-fitting would be wasted
        rule = rules.fit_member(fitter, only, target)
        return rules.FittedStack({only.name: rule}, np.ones(1), False, extremes(signal.values))
