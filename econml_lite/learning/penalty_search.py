"""Choosing penalties by cross-validation, for every target and every fold side by side."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..numerics.rows import Array
from .folds import inner_folds
from .penalty_path import Paths
from .training import Training

STEPS = 4  # the finest grid has this many to a halving of the penalty
DEEPEST, DEEPEST_IF_WIDE = 14, 7  # halvings


class Search:
    """The penalties of `targets`, for each of some sets of training cells, which are the folds.

    A trial fits on some of a fold's cells and scores on the rest. Neighbouring folds fit on the
    same cells, so their trials share a path. Depths are counted in steps of the finest grid.
    """

    def __init__(
        self,
        data: Training,
        targets: Array,
        folds: Sequence[Array],
        paths_on: Callable[[Sequence[Array]], Paths],
    ):
        trials = [(fold, *trial) for fold, own in enumerate(folds) for trial in _trials(data, own)]
        self.fold = np.array([fold for fold, _, _ in trials], dtype=np.intp)
        fitted, self.sample = _distinct([cells for _, cells, _ in trials])
        scored, self.scorer = _distinct([cells for _, _, cells in trials])
        self.targets, self.paths = targets, paths_on(fitted or folds)
        self.scorers = [data.scorer(cells) for cells in scored]

        n_columns, n_rows = data.allowed[targets].sum(axis=1), np.array(folds) @ data.counts
        is_wide = bool(self.paths.lasso) & (n_columns > n_rows[:, None])
        self.deepest = STEPS * np.where(is_wide, DEEPEST_IF_WIDE, DEEPEST)
        self.errors = np.full((len(folds), len(targets), STEPS * DEEPEST + 1), np.inf)
        self.solved = np.zeros((len(self.paths.sample), self.errors.shape[2]), dtype=bool)
        self.coef = np.zeros((*self.solved.shape, data.matrix.n_columns))

    def run(self) -> Array:
        """Halve the penalty until the cross-validated error turns up, then look more closely.

        Gives the squared errors by fold, target and depth, which are infinite where not tried.
        """
        going = np.ones(self.deepest.shape, dtype=bool)
        for depth in range(0, STEPS * DEEPEST + 1, STEPS):
            self._measure(np.where(going, depth, -1)[..., None])
            if depth >= 4 * STEPS:
                best = best_depth(self.errors)
                least = np.take_along_axis(self.errors, best[..., None], 2)[..., 0]
                patience = np.where(self.errors[..., depth] > 1.05 * least, STEPS, 2 * STEPS)
                going &= (depth - best < patience) & (depth < self.deepest)
            if not going.any():
                break
        for step in (STEPS // 2, STEPS // 4):
            self._measure(best_depth(self.errors)[..., None] + [-step, step])
        return self.errors

    def near_best(self) -> Array:
        """For each fold and target, a trial's standardised coefficients at the best depth."""
        best, targets = best_depth(self.errors), np.arange(len(self.targets))
        near = np.zeros((*best.shape, self.coef.shape[2]))
        for fold, sample in dict(zip(self.fold, self.sample, strict=True)).items():
            near[fold] = self.coef[sample * len(targets) + targets, best[fold]]
        return near.reshape(best.size, -1)

    def _measure(self, depths: Array) -> None:
        """Fill in the errors at some depths for each fold and target, skipping any off the grid."""
        on_grid = (depths >= 0) & (depths <= self.deepest[..., None])
        self.errors[(*on_grid.nonzero()[:2], depths[on_grid])] = 0
        trial, target, nth = on_grid[self.fold].nonzero()
        fold, path = self.fold[trial], self.sample[trial] * len(self.targets) + target
        depth = depths[fold, target, nth]
        self._solve(path, depth)
        coef, errors = self.paths.on_matrix(path, self.coef[path, depth]), np.empty(len(path))
        for at, score in enumerate(self.scorers):
            (own,) = (self.scorer[trial] == at).nonzero()
            if len(own):
                errors[own] = score(self.targets[target[own]], coef[own])
        np.add.at(self.errors, (fold, target, depth), errors)

    def _solve(self, path: Array, depth: Array) -> None:
        """Each fit starts from the last that is known on its path."""
        wanted = np.zeros_like(self.solved)
        wanted[path, depth] = True
        path, depth = (wanted & ~self.solved).nonzero()
        if not len(path):
            return
        grid = np.arange(self.solved.shape[1])
        earlier = (grid * (self.solved[path] & (grid < depth[:, None]))).max(axis=1)
        self.coef[path, depth] = self.paths.solve(path, depth / STEPS, self.coef[path, earlier])
        self.solved[path, depth] = True


def best_depth(errors: Array) -> Array:
    """Among errors equal but for rounding, the largest penalty wins."""
    enough = errors.min(axis=-1) + 1e-10 * np.abs(errors[..., 0])
    return (errors <= enough[..., None]).argmax(axis=-1)


def in_batches(data: Training, folds: Sequence[Array]) -> Iterator[list[Array]]:
    """Runs of folds whose trials' moments fit in memory together."""
    batch: list[Array] = []
    samples: set[bytes] = set()
    for cells in folds:
        own = {fitted.tobytes() for fitted, _ in _trials(data, cells)}
        if batch and len(samples | own) > data.capacity:
            yield batch
            batch, samples = [], set()
        batch.append(cells)
        samples |= own
    yield batch


def _trials(data: Training, cells: Array) -> list[tuple[Array, Array]]:
    return [trial for trial in inner_folds(cells & (data.counts > 0)) if trial[0].any()]


def _distinct(masks: Sequence[Array]) -> tuple[list[Array], Array]:
    """Each mask once, and the position among those of every one."""
    distinct = {mask.tobytes(): mask for mask in masks}
    position = {key: at for at, key in enumerate(distinct)}
    return list(distinct.values()), np.array([position[m.tobytes()] for m in masks], dtype=np.intp)
