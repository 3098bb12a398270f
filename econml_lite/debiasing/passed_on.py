"""How a cluster's errors reach the estimate through the learners that it trains.

A cluster counts once in its own score, and again in the other folds' predictions. With many
clusters the second part vanishes. With few, and a treatment that varies between them, it does not,
and a jackknife that holds the learners fixed is too small.

For a linear learner the estimate is linear in the outcomes, so each row's whole weight in it is
known. Any other learner is taken to follow its training rows' mean, and as much of least squares'
slopes as its predictions show.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..inference.final_stage import Solution, solve
from ..inference.influence import Influence, Orthonormal
from ..learning.features import Features
from ..learning.folds import Split
from ..learning.nuisance import Learned, nuisance_weights
from ..numerics.grouped_gram import moments_by
from ..numerics.lasso import refit
from ..numerics.matrix import Matrix
from ..numerics.rows import (
    Array,
    crossprod,
    group_sums,
    means,
    side_by_side,
    sums,
    sums_of_squares,
    variances,
    weighted,
)
from ..numerics.standardised import Standardised, is_wide
from .balanced import BalancedScore
from .estimand import Estimand, Observed
from .few_clusters import CLUSTERED, levelled
from .repeats import Repeat, solve_scores

CLUSTERS_PER_COLUMN = 50  # with more, what is passed on adds under 1% to a standard error


def slope_influence(repeat: Repeat, data: Observed, controls: Features) -> Influence | None:
    """With each row's whole weight in place of its treatment's residual, if that could matter."""
    (solution,), split, weights = repeat.solutions, repeat.split, data.weights
    score, own = solution.score, solution.stage.matrix.to_array()
    if not _varies_by_few_clusters(own, controls):
        return None
    if isinstance(score, BalancedScore):
        # Its weights cancel what the learners pass on, so the folds' levels are not its error.
        level = levelled(np.zeros(len(own)), solution.residual, split, weights)
        return Influence.of(solve(replace(score, outcome=solution.residual - level), weights))

    rest = data.y - data.d @ solution.coef
    learner = _Linearised.of(controls, split, weights, rest, rest - solution.residual, own)
    coef = np.tensordot(split.training.T, learner.by_fold(), 1)
    passed_on = side_by_side(*(learner.matrix.matvec_by(split.cell, each) for each in coef.T))
    whole, jacobian = controls.within(own - passed_on), crossprod(own, own, weights)
    # A regression of the residual whose estimates have the same errors as the slopes.
    if score.instruments is None:
        score = replace(score, treatments=whole @ _over(jacobian, crossprod(whole, whole, weights)))
    else:
        moved = score.d @ _over(jacobian, crossprod(whole, score.d, weights))
        score = replace(score, treatments=moved, instruments=whole)
    return Influence.of(solve(replace(score, outcome=solution.residual), weights))


def _over(top: Array, bottom: Array) -> Array:
    """inv(bottom) @ top, whatever the treatments' units."""
    size = np.sqrt(np.diag(top))[:, None]
    return np.linalg.solve(bottom / size / size.T, top / size) / size


def _varies_by_few_clusters(own: Array, controls: Features) -> bool:
    """Whether, cluster by cluster, the treatments' residuals move with a control or a constant."""
    for clusters in controls.clusters:
        mass = clusters.mass(controls.weights).astype(float)
        if mass.sum() ** 2 / (mass @ mass) > CLUSTERS_PER_COLUMN * (1 + len(controls.names)):
            continue
        for j in range(own.shape[1]):
            values = weighted(own[:, j], controls.weights)
            level = group_sums(values, clusters.codes, clusters.count)
            if level @ level > CLUSTERED * sums_of_squares(values):  # spares reading the controls
                return True
            totals = controls.matrix.group_sums(values, clusters.codes, clusters.count)
            by_row = controls.matrix.column_squares(values**2)
            if ((totals**2).sum(axis=0) > CLUSTERED * by_row).any():
                return True
    return False


def arm_influences(
    repeat: Repeat, data: Observed, controls: Features, estimand: Estimand, arms: Array
) -> list[Influence]:
    """Each estimate as a weighted mean in each arm, where the weights include the regression's.

    Shrunken propensities leave the arms unbalanced, and the outcome's learner makes up for that.
    """
    plain = [Influence.of(each) for each in repeat.solutions]
    directions = side_by_side(*(each.directions() for each in plain))
    rows = directions * side_by_side(*(each.residual for each in plain))
    scores = [each.score for each in repeat.solutions if isinstance(each.score, BalancedScore)]
    balancing = [each.arm_weights for each in scores if each.arm_weights is not None]
    if balancing:  # these weights leave the learners nothing to make up for
        shares = side_by_side(*balancing)
    else:
        shares = directions * _response(repeat, data, estimand, None)
        for learned in repeat.learned:
            if learned.nuisance.kind != "propensity":
                reliance = directions * _response(repeat, data, estimand, learned)
                passed_on = _through(learned, reliance, controls, repeat.split)
                rows = rows + weighted(passed_on, learned.nuisance.target - learned.predictions)
                if learned.nuisance.role == "outcome":
                    shares = shares + passed_on
    return [_as_means(each, rows[:, j], shares[:, j], arms) for j, each in enumerate(plain)]


def _response(repeat: Repeat, data: Observed, estimand: Estimand, moved: Learned | None) -> Array:
    """The slope of each row's residuals in one prediction or, without one, in its outcome."""
    step = float(np.sqrt(variances(moved.nuisance.target if moved else data.y))) or 1.0
    again = iter(each.clipped + step if each is moved else each.clipped for each in repeat.learned)
    data = data if moved else replace(data, y=data.y + step)
    found, _ = solve_scores(estimand(data, lambda *asked: [next(again) for _ in asked]), data, 0)

    def change(old: Solution, new: Solution) -> Array:
        return new.score.outcome - new.score.d @ old.coef - old.residual

    return side_by_side(*map(change, repeat.solutions, found)) / step


def _through(learned: Learned, reliance: Array, controls: Features, split: Split) -> Array:
    """Each row's weight in the sum of `reliance` times the predictions that it helps to make."""
    nuisance = learned.nuisance
    mass = nuisance_weights(nuisance, controls.weights)
    learner = _Linearised.of(controls, split, mass, nuisance.target, learned.predictions)
    wanted = learner.matrix.crossprod(weighted(reliance, controls.weights))
    found = learner.matrix.matvec(learner.solve(learner.grams.sum(axis=0), wanted))
    return found if nuisance.among is None else weighted(found, 1.0 * nuisance.among)


def _as_means(plain: Influence, rows: Array, shares: Array, arms: Array) -> Influence:
    """For the jackknife, in which a cluster's leverage is then its part of its arm's `shares`."""
    weights, shares = plain.weights, abs(shares)
    shares = shares + (1e-9 * means(shares) or 1.0)
    noise = sums(weighted(arms, rows**2), weights) / sums(weighted(arms, shares), weights)
    direction = np.sqrt(shares * (arms @ np.maximum(noise, 1e-12 * noise.max() or 1.0)))
    span = Orthonormal.spanning(Matrix.of(weighted(arms, direction)), weights)
    mix = span.coordinates(weighted(direction, weights)[:, None])
    return replace(plain, regressors=span, mix=mix, residual=rows / direction, instrumented=None)


class _Linearised(NamedTuple):
    """A learner as least squares on the controls, with the slopes scaled by `follows`."""

    matrix: Matrix
    trained: Array  # each fold's Gram matrix of the rows that train it
    grams: Array  # and of its own rows
    crosses: Array  # and its own rows' products with any further columns
    follows: float

    @classmethod
    def of(
        cls,
        controls: Features,
        split: Split,
        mass: Array | None,
        target: Array,
        predictions: Array,
        *further: Array,
    ) -> "_Linearised":
        matrix, centre = controls.matrix, means(target, mass)
        if is_wide(matrix):
            matrix = matrix.select(np.array([0]))
        columns = side_by_side(target - centre, predictions - centre, *further)
        by_cell = moments_by(matrix, split.cell, split.n_cells, columns, mass)
        held_out = split.fold == np.arange(split.n_folds)[:, None]
        grams, crosses = (np.tensordot(held_out, each, 1) for each in by_cell)
        trained, taught = (np.tensordot(split.training, each, 1) for each in by_cell)

        # Regress the predictions' swings from fold to fold on those of least squares' slopes.
        common = _slopes(matrix, grams.sum(axis=0), crosses.sum(axis=0)[:, :1])[:, 0]
        together, size = 0.0, 0.0
        for fold in np.flatnonzero(grams[:, 0, 0]):
            swing = _slopes(matrix, trained[fold], taught[fold, :, :1])[:, 0] - common
            gram = grams[fold]
            swing[0] -= gram[0] @ swing / gram[0, 0]  # a fold's level may have been refitted
            together += swing @ (crosses[fold, :, 1] - gram @ common)
            size += swing @ gram @ swing
        is_seen = size > 1e-12 * sums(columns[:, 0] ** 2, mass)
        follows = float(np.clip(together / size, 0, 1)) if is_seen else 1.0
        return cls(matrix, trained, grams, crosses[:, :, 2:], follows)

    def solve(self, gram: Array, cross: Array) -> Array:
        coef = self.follows * _slopes(self.matrix, gram, cross)
        coef[0] += cross[0] / gram[0, 0]
        return coef

    def by_fold(self) -> Array:
        """Coefficients that give a training row's weight in a fold's sums of further columns."""
        return np.array([*map(self.solve, self.trained, self.crosses)])


def _slopes(matrix: Matrix, gram: Array, cross: Array) -> Array:
    """The coefficients that solve these normal equations, less those of the mean alone."""
    moments = Standardised.from_moments(matrix, gram, cross[:, :0], np.empty(0))
    centred = (cross - np.outer(moments.mean, cross[0])) / moments.scale[:, None]
    varying = np.flatnonzero(moments.varies)
    coef = np.transpose([refit(moments, each, varying) for each in centred.T])
    coef /= moments.scale[:, None]
    coef[0] = -moments.mean @ coef
    return coef
