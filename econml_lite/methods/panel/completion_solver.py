"""Matrix completion with a nuclear-norm penalty (Athey, Bayati, Doudchenko, Imbens, Khosravi).

The objective is the mean squared error over observed cells plus `penalty` times the sum of the
latent matrix's singular values: the Lasso, for rank. Slopes and effects are not penalised.
"""

import numpy as np

from ...numerics.low_rank import LowRankFit, LowRankProblem, shrink_by
from ...numerics.panel_stack import Stack, cell_weights

FOLDS = 5
ENOUGH_CELLS = 2000  # a large panel needs fewer folds to rank the penalties
GRID = 0.6 ** np.arange(24)  # shares of the penalty that leaves nothing, down to 1e-5


def complete(
    y: np.ndarray,
    x: Stack,
    observed: np.ndarray,
    penalty: float,
    weights: np.ndarray | None = None,
    tolerance: float = 1e-7,
) -> LowRankFit:
    problem = LowRankProblem(y, x, observed, weights)
    threshold = penalty * cell_weights(observed, weights).sum() / 2
    # The search is slow at a small penalty, unless it starts from the fit at a larger one.
    fit, stage = None, float(np.linalg.norm(problem.y)) / 50
    while stage > max(3 * threshold, problem.rounding):
        fit, stage = problem.solve(shrink_by(stage), fit, tolerance=1e-3), stage / 4
    return problem.solve(shrink_by(threshold), fit, tolerance).checked()


def linked(observed: np.ndarray) -> np.ndarray:
    """The cells that can be predicted: a chain of observed cells joins their unit and period."""
    if observed.all(axis=1).any():
        return np.broadcast_to(np.any(observed, axis=1, keepdims=True), observed.shape)
    from scipy.sparse import coo_array, csgraph

    (i, t), units, size = np.nonzero(observed), len(observed), sum(observed.shape)
    graph = coo_array((np.ones(len(i)), (i, units + t)), shape=(size, size))
    island = csgraph.connected_components(graph, directed=False)[1]
    return island[:units, None] == island[units:]


def cross_validate(
    y: np.ndarray, x: Stack, observed: np.ndarray, seed: int, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Falling penalties and their held-out mean squared errors, until the error turns up."""
    mass = cell_weights(observed, weights)
    largest = 2 * LowRankProblem(y, x, observed, weights).largest_singular_value() / mass.sum()
    tests = _held_out_cells(observed, seed)
    problems = [LowRankProblem(y, x, observed & ~test, weights) for test in tests]
    fits: list[LowRankFit | None] = [None] * len(tests)
    errors: list[float] = []
    for penalty in largest * GRID:
        squares = []
        for k, (problem, test) in enumerate(zip(problems, tests, strict=True)):
            rule = shrink_by(penalty * (mass.sum() - mass[test].sum()) / 2)
            fits[k] = fit = problem.solve(rule, fits[k], tolerance=3e-3)
            squares.append(mass[test] * (y - fit.fitted)[test] ** 2)
        errors.append(
            np.concatenate(squares).sum() / (sum(mass[test].sum() for test in tests) or 1)
        )
        # A flat stretch at a low rank may only be the wait for a much weaker factor.
        if errors[-1] > (0.99 if fit.rank > min(y.shape) / 3 else 1.05) * min(
            errors[:-1], default=np.inf
        ):
            break
    return largest * GRID[: len(errors)], np.array(errors)


def _held_out_cells(observed: np.ndarray, seed: int) -> list[np.ndarray]:
    """Random folds of cells. A cell stays in if the rest could not predict it."""
    rng = np.random.default_rng(seed)
    fold = rng.permutation(observed.size).reshape(observed.shape) % FOLDS
    tests = []
    for k in range(min(FOLDS, int(np.ceil(ENOUGH_CELLS * FOLDS / observed.sum())))):
        train = observed & (fold != k)
        tests.append(observed & ~train & linked(train))
    return tests
