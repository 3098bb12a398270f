"""Cross-fitting: predict each fold from the others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from ..errors import DataError
from ..numerics.rows import Array, Groups, group_sums, side_by_side, weighted, weights_at
from .economies import FEWEST_FOR_ONE_FOLD, Settled, adds_to, fit_on_fewer_rows
from .features import Features
from .folds import WHOLE_GROUPS, Split
from .learners import (
    PRESETS,
    Estimator,
    Learner,
    by_role,
    distinct_names,
    is_automatic,
    is_mostly_python,
    members,
)
from .linear_learners import LinearLearner, QuickLinear
from .nuisance import Learned, Nuisance, mean_squared_error, nuisance_weights
from .presets import Examples, Preset, PresetRule
from .process import Process, Question, TunedKernels, affordable_rank
from .stacking import stack
from .training import Training
from .tuning import Tuning

if TYPE_CHECKING:  # joblib is slow to import, and every start-up loads this module
    from ..numerics.workers import Workers

PREDICTED_AT_ONCE = 3  # targets, each of which takes an array of rows x folds
Job = Callable[[], tuple[Array, Tuning | None]]  # gives one fold's predictions


@dataclass(eq=False)
class _Member:
    """One learner's work on one nuisance."""

    learner: Learner
    predictions: Array | None = None
    tunings: list[Tuning | None] = field(default_factory=list)  # of each fold
    jobs: dict[int, Job] = field(default_factory=dict)  # for the folds that are still to be fitted
    by_fold: dict[int, Array] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class CrossFitter:
    """Learns nuisances on one split. Make one with `of`."""

    features: Features
    learners: Mapping[str, Any]  # the `learner` option, by role
    split: Split
    seed: int
    workers: "Workers"
    yardsticks: bool = False  # whether to score the mean and a linear fit as well
    settled: Settled | None = None  # shared by the splits of one fit, which then tunes only once
    shared: "SharedLassos | None" = None  # learns for this equation and the others at once
    barred: Mapping[str, list[int]] = field(default_factory=dict)  # the columns, by nuisance

    @classmethod
    def of(
        cls, features: Features, learner: Any, split: Split, seed: int, workers: "Workers"
    ) -> "CrossFitter":
        """`learner` is the user's option. The weights and clusters are those of the features."""
        return cls(features, by_role(learner), split, seed, workers)

    @property
    def weights(self) -> Array | None:
        return self.features.weights

    def __call__(self, nuisances: Sequence[Nuisance]) -> list[Learned]:
        """One of the workers' batches."""
        if self.shared:
            return self.shared.learn(self, nuisances)
        trainings = _Trainings(self, nuisances)
        stacks = [[_Member(each) for each in self.learners_for(n)] for n in nuisances]
        share = 1 / max(sum(map(len, stacks)), 1)  # of the batch, for each member
        linear: dict[tuple[LinearLearner, Training], list[tuple[int, _Member, Nuisance]]] = {}
        for at, (nuisance, own) in enumerate(zip(nuisances, stacks, strict=True)):
            for member in own:
                learner = member.learner
                if isinstance(learner, LinearLearner):
                    data, target = trainings.of(at, learner.smooth)
                    linear.setdefault((learner, data), []).append((target, member, nuisance))
                elif self._is_process(learner, nuisance):
                    member.predictions = self._by_process(nuisance)
                    self.workers.task.advance(share)
                else:
                    member.jobs = {f: self._job(learner, nuisance, f, at) for f in self._held_out}
        for (learner, data), together in linear.items():
            self._fit_linear(learner, data, together)
            self.workers.task.advance(share * len(together))
        self._run_jobs(nuisances, stacks, share)
        return [
            self._beside_ols(self._combine(nuisance, stacks[at]), trainings, at)
            for at, nuisance in enumerate(nuisances)
        ]

    def _run_jobs(
        self, nuisances: Sequence[Nuisance], stacks: Sequence[list[_Member]], share: float
    ) -> None:
        """Fit the learners that take rows. Boosting on trial must earn its place on one fold."""
        waiting = [
            (nuisance, own, member)
            for nuisance, own in zip(nuisances, stacks, strict=True)
            for member in own
            if member.jobs
        ]
        if not waiting:
            return
        first, *_ = self._held_out
        step = share / len(self._held_out)

        def run(wanted: Sequence[tuple[_Member, int]]) -> None:
            jobs = [member.jobs.pop(fold) for member, fold in wanted]
            shape = len(self.split.cell), len(self.features.names)
            in_turn = all(is_mostly_python(member.learner, *shape) for member, _ in wanted)
            results = self.workers.run(jobs, step * len(jobs), in_turn)
            for (member, fold), (predictions, tuning) in zip(wanted, results, strict=True):
                member.by_fold[fold] = predictions
                member.tunings.append(tuning)

        trials = [each for each in waiting if self._on_trial(each[0]) and self._one_fold_can_judge]
        run([(member, first) for _, _, member in trials])
        for nuisance, own, member in trials:
            rows = self._held_out[first]
            newcomer = self.features.within(member.by_fold[first][:, None], rows)[:, 0]
            self._judge(nuisance, own, newcomer, rows)
        for nuisance, _, member in waiting:
            if self._failed_trial(nuisance):
                self.workers.task.advance(step * len(member.jobs))
        waiting = [each for each in waiting if not self._failed_trial(each[0])]
        run([(member, fold) for _, _, member in waiting for fold in member.jobs])
        for nuisance, own, member in waiting:
            predictions = self._gather(nuisance, member.by_fold)
            if self._on_trial(nuisance):
                self._judge(nuisance, own, predictions, slice(None))
            member.predictions = predictions

    @cached_property
    def _one_fold_can_judge(self) -> bool:
        """Otherwise the trial is a whole split. Removing effects takes whole or large groups."""
        if not self.features.effects:
            return True
        folds = Groups.of(self.split.row_fold)
        return len(folds.codes) >= FEWEST_FOR_ONE_FOLD and all(
            groups.count < WHOLE_GROUPS or groups.nested_in(folds)
            for groups in self.features.effects
        )

    def _is_automatic(self, nuisance: Nuisance) -> bool:
        return self.settled is not None and is_automatic(self.learners[nuisance.role])

    def _is_process(self, learner: Learner, nuisance: Nuisance) -> bool:
        """Whether this is the automatic stack's process, with one kernel for all folds."""
        return self._is_automatic(nuisance) and learner is PRESETS["gaussian_process"]

    def _on_trial(self, nuisance: Nuisance) -> bool:
        undecided = self.settled is not None and nuisance.name not in self.settled.boosted
        return undecided and self._is_automatic(nuisance)

    def _failed_trial(self, nuisance: Nuisance) -> bool:
        return self.settled is not None and self.settled.boosted.get(nuisance.name) is False

    def _judge(
        self, nuisance: Nuisance, others: Sequence[_Member], newcomer: Array, rows: Array | slice
    ) -> None:
        """Settle whether boosting, which gave `newcomer` for these rows, adds to the others."""
        assert self.settled is not None
        stacked = self._combine(nuisance, others).predictions
        mass = nuisance_weights(nuisance, self.weights)
        self.settled.boosted[nuisance.name] = adds_to(
            stacked[rows], newcomer, nuisance.target[rows], weights_at(mass, rows)
        )

    def _by_process(self, nuisance: Nuisance) -> Array:
        target, among = nuisance.target, nuisance.among
        if nuisance.by_process is not None:  # it lacks only its level
            mass, cell = nuisance_weights(nuisance, self.weights), self.split.cell
            gaps = side_by_side(target - nuisance.by_process, np.ones(len(target)))
            totals = self.split.training @ group_sums(
                weighted(gaps, mass), cell, self.split.n_cells
            )
            return nuisance.by_process + (totals[:, 0] / totals[:, 1])[self.split.row_fold]
        kernels = self.settled.kernels if self.settled else {}
        if nuisance.name not in kernels:
            arm = None if among is None else among.astype(np.intp) - 1
            kernels[nuisance.name] = TunedKernels.of(
                self.features, [Question(target)], arm=arm, effects=self.features.effects
            )
        ((stored,),) = kernels[nuisance.name].features(self.features)
        process = Process.of(self.features, stored, among=among)
        predictions = process.held_out(self.split, side_by_side(target))[:, 0]
        return np.clip(predictions, 0, 1) if nuisance.probability else predictions

    def rescored(self, learned: Learned, nuisance: Nuisance, predictions: Array) -> Learned:
        """The same stack, judged as a step towards these predictions of another nuisance."""
        errors = {"(final)": mean_squared_error(nuisance, predictions, self.weights)}
        result = Learned(nuisance, predictions, errors, learned.weights, tuned=learned.tuned)
        return self._beside_ols(result, _Trainings(self, [nuisance]), 0)

    def _beside_ols(self, result: Learned, trainings: "_Trainings", at: int) -> Learned:
        if self.yardsticks and not trainings.of(at, False)[0].wide:
            data, target = trainings.of(at, False)
            line = partial(QuickLinear("OLS").fit, data, target, probability=False)
            result.errors["(linear)"] = data.held_out_error(line, target)
        return result

    def learners_for(self, nuisance: Nuisance) -> list[Learner]:
        among = nuisance.among
        sizes = group_sums(
            None if among is None else 1.0 * among, self.split.cell, self.split.n_cells
        )
        fewest = (self.split.training @ sizes).min()
        if fewest < 2:
            raise DataError(
                f"Too few rows are left to learn {nuisance.name} once a fold is held out "
                f"({sizes.sum():,.0f} in all). Merge rare groups, or use el.ols."
            )
        n_rows = min(sizes.sum(), 2 * fewest)  # an arm, or uneven folds, may leave far fewer
        option = self.learners[nuisance.role]
        learners = members(option, n_rows, len(self.features.names))
        if self._is_automatic(nuisance) and not affordable_rank(self.features):
            learners = [each for each in learners if not self._is_process(each, nuisance)]
        for learner in learners:
            if isinstance(learner, Estimator):
                learner.check(nuisance.name, nuisance.target, self.weights is not None)
        # With no controls, every learner is the mean.
        return learners if self.features.names else [QuickLinear("mean")]

    def training(self, nuisances: Sequence[Nuisance], smooth: bool) -> Training:
        """For nuisances that learn from the same rows."""
        targets, among = side_by_side(*(each.target for each in nuisances)), nuisances[0].among
        barred = [self.barred.get(each.name, []) for each in nuisances]
        matrix, free = self.features.matrix, self.features.always
        if smooth:
            matrix = self.features.smooth_matrix
            free = np.arange(matrix.n_columns - len(free), matrix.n_columns)
        return Training(
            matrix, targets, self.split, self.weights, among, self.features.clusters, free, barred
        )

    def row_learner(
        self, learner: Preset | Estimator, nuisance: Nuisance, seed: int
    ) -> tuple[Callable[[Examples], Any], Examples]:
        """How to fit a learner that takes an array, and every row in the form that it takes."""
        features = self.features
        fit: Callable[[Examples], Any]
        if isinstance(learner, Preset):
            fit, (x, n_coded) = learner.fit, learner.variables(features)
        else:
            fit, x = partial(learner.fit, names=features.column_names), features.columns
            n_coded = 0
        target, cell = nuisance.target, self.split.cell
        return fit, Examples(x, target, self.weights, cell, nuisance.probability, seed, n_coded)

    @cached_property
    def _held_out(self) -> dict[int, Array]:
        """A mask of the rows in each fold that has any."""
        row_fold = self.split.row_fold
        return {fold: row_fold == fold for fold in np.flatnonzero(np.bincount(row_fold)).tolist()}

    def _fit_linear(
        self,
        learner: LinearLearner,
        data: Training,
        together: Sequence[tuple[int, _Member, Nuisance]],
    ) -> None:
        """One learner's work on several targets of the same training data."""
        targets = np.array([target for target, _, _ in together])
        is_logit = np.array([nuisance.probability for _, _, nuisance in together])
        is_logit &= not isinstance(learner, QuickLinear)
        fitted = learner.fit_each(data, targets, list(self.split.training), is_logit)
        coef = np.transpose([[rule.coef for rule in rules] for rules in fitted])
        for start in range(0, len(together), PREDICTED_AT_ONCE):
            some = slice(start, start + PREDICTED_AT_ONCE)
            indices = data.matrix.matvec_by(self.split.row_fold, coef[:, :, some])
            for at in range(len(together))[some]:
                (_, member, _), index = together[at], indices[:, at - start]
                member.predictions = expit(index) if is_logit[at] else index
                member.tunings = [rule.tuning for rule in fitted[at]]

    def _job(self, learner: Preset | Estimator, nuisance: Nuisance, fold: int, at: int) -> Job:
        import sklearn.ensemble  # noqa: F401 (loaded here, so that its thread pools can be limited)

        seed = int(np.random.SeedSequence([self.seed, at, fold]).generate_state(1)[0] >> 1)
        training = self.split.training[fold][self.split.cell]
        training = training if nuisance.among is None else training & nuisance.among
        features, held_out = self.features, self._held_out[fold]
        if not (self._is_automatic(nuisance) and isinstance(learner, Preset)):
            fit, everyone = self.row_learner(learner, nuisance, seed)
            return partial(_fit_and_predict, fit, everyone, training, held_out)
        if features.effects or features.large_categories:
            everyone, index = self.row_learner(learner, nuisance, seed)[1], None
        else:
            x, index = features.stored_variables
            cell, probability = self.split.cell, nuisance.probability
            everyone = Examples(x, nuisance.target, self.weights, cell, probability, seed)
        return partial(fit_on_fewer_rows, learner.fit, everyone, training, held_out, index)

    def _gather(self, nuisance: Nuisance, by_fold: Mapping[int, Array]) -> Array:
        predictions = np.empty(len(nuisance.target))
        for fold, values in by_fold.items():
            predictions[self._held_out[fold]] = values
        if not np.isfinite(predictions).all():
            raise DataError(f"The learner's predictions of {nuisance.name} are not all finite.")
        if nuisance.probability:
            return np.clip(predictions, 0, 1)
        return self.features.within(predictions[:, None])[:, 0]

    def _combine(self, nuisance: Nuisance, offered: Sequence[_Member]) -> Learned:
        """The stack of those members that have predictions."""
        fitted = [member for member in offered if member.predictions is not None]
        learners = [member.learner for member in fitted]
        columns = [member.predictions for member in fitted if member.predictions is not None]
        names, tuned = distinct_names(learners), {}
        errors = {
            name: mean_squared_error(nuisance, v, self.weights)
            for name, v in zip(names, columns, strict=True)
        }
        for name, member in zip(names, fitted, strict=True):
            if found := [each for each in member.tunings if each]:
                tuned[f"{name}: {found[0].setting}"] = float(np.median([e.chosen for e in found]))
        # A learner that sees one row of a group cannot know the group's mean, which shrinks its
        # predictions of a demeaned target. Weights that need not sum to one undo that.
        stretch = bool(self.features.effects) and not all(
            isinstance(e, LinearLearner) or self._is_process(e, nuisance) for e in learners
        )
        if len(columns) == 1 and not stretch:
            return Learned(
                nuisance, columns[0], errors | {"(final)": errors[names[0]]}, tuned=tuned
            )
        stacked, shares, held = stack(
            side_by_side(*columns),
            nuisance.target,
            self.split,
            nuisance.among,
            self.weights,
            stretch,
        )
        errors["(final)"] = mean_squared_error(nuisance, stacked, self.weights)
        weights = dict(zip(names, shares, strict=True))
        process = next(
            (held[:, j] for j, e in enumerate(learners) if self._is_process(e, nuisance)), None
        )
        return Learned(nuisance, stacked, errors, weights, by_process=process, tuned=tuned)


@dataclass(frozen=True, eq=False)
class SharedLassos:
    """The nuisances of several equations, each of which takes the others' treatments as controls.

    Their Lassos all work on one matrix, of the controls and every treatment, less the columns that
    are `barred` to each. So the first equation to ask has all of them learned on its split.
    """

    features: Features
    nuisances: Sequence[Nuisance]
    barred: Mapping[str, list[int]]
    learned: dict[Split, dict[str, Learned]] = field(default_factory=dict)

    def learn(self, fitter: CrossFitter, wanted: Sequence[Nuisance]) -> list[Learned]:
        if fitter.split in self.learned:
            fitter.workers.task.advance(1)
        else:
            for_all = replace(fitter, features=self.features, shared=None, barred=self.barred)
            self.learned[fitter.split] = {e.nuisance.name: e for e in for_all(self.nuisances)}
        return [self.learned[fitter.split][each.name] for each in wanted]


class _Trainings:
    """Nuisances that learn from the same rows share one pass over the matrix."""

    def __init__(self, fitter: CrossFitter, nuisances: Sequence[Nuisance]):
        self.fitter, self.nuisances = fitter, nuisances
        self.built: dict[tuple[int, bool], Training] = {}

    def of(self, at: int, smooth: bool) -> tuple[Training, int]:
        fitter, among = self.fitter, self.nuisances[at].among
        sharing = [j for j, nuisance in enumerate(self.nuisances) if nuisance.among is among]
        if (key := (sharing[0], smooth)) not in self.built:
            self.built[key] = fitter.training([self.nuisances[j] for j in sharing], smooth)
        return self.built[key], sharing.index(at)


def _fit_and_predict(
    fit: Callable[[Examples], Any], everyone: Examples, training: Array, held_out: Array
) -> tuple[Array, Tuning | None]:
    examples = everyone.take(training)
    if np.ptp(examples.y) == 0:  # classifiers refuse a single class
        return np.full(held_out.sum(), examples.y[0]), None
    rule = fit(examples)
    return rule.predict(everyone.x[held_out]), rule.tuning if isinstance(rule, PresetRule) else None
