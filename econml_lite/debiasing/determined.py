"""Refusing a treatment that the controls determine, whichever learner would have noticed.

With a sharp cut-off no treated row has an untreated twin. A linear learner still leaves a residual,
but that residual is its own error of shape, and the "effect" of it means nothing.
"""

import numpy as np
from scipy.special import gammaln

from ..errors import DataError, listing
from ..learning.features import PlainColumns
from ..learning.folds import is_two_valued
from ..learning.standardiser import Standardiser
from ..model_frame.design import Design
from ..model_frame.part import Part
from ..numerics.least_squares import LeastSquares
from ..numerics.matrix import Matrix
from ..numerics.partitioned import summed
from ..numerics.rows import Array, Groups, side_by_side

FIRST_LOOK = 500  # rows; an exact rule holds in any subset, so these settle most cases
CLOSE_LOOK = 50_000
BY_CHANCE = 1e-4  # the most often that a rule may fit by luck
MOST_CUTS, FEWEST_BEYOND_A_CUT = 4, 5
MOST_IN_AN_INDEX, UNITS_PER_COEFFICIENT = 50, 5
MOST_TURNS, MOVES_PER_TURN = 8, 30

Controls = Part | PlainColumns


def check_not_determined(design: Design) -> None:
    """Raise if a treatment or an instrument follows an exact rule in the controls."""
    if not len(design.x):
        return
    controls, columns, clusters = _in_memory(design)
    roles = ["treatment"] * len(design.d) + ["instrument"] * len(design.z)
    for role, name, values in zip(roles, design.d.names + design.z.names, columns.T, strict=True):
        if is_two_valued(values):
            used = _dividing(controls, values == values.max(), clusters)
        else:
            used = _tracing(controls, values)
        if used:
            names = controls.take(np.arange(1)).underlying()[0]
            raise DataError(
                f"The controls determine the {role} {name}: it follows an exact rule in "
                f"{listing([names[j] for j in used])}. Rows with like controls never differ in "
                "it, so no effect is identified. If a cut-off assigns it, compare the rows on "
                "either side with el.rd(..., running=, cutoff=); otherwise remove that control. "
                f"If {name} was assigned to a few whole groups, name them in cluster=."
            )


def _in_memory(design: Design) -> tuple[Controls, Array, Array | None]:
    """The controls, the treatments and instruments, and each row's cluster."""
    columns = side_by_side(design.d.array, design.z.array)
    coarsest = min(design.clusters.values(), key=lambda groups: groups.count, default=None)
    if isinstance(columns, np.ndarray):
        return design.x, columns, coarsest.codes if coarsest else None
    # Of data in partitions, evenly spaced rows stand for the rest.
    everything = side_by_side(coarsest.codes if coarsest else design.y, columns, design.x.array)
    sample = summed(_every, _stacked)(everything, design.nobs // CLOSE_LOOK + 1)
    codes, columns, controls = np.split(sample, [1, 1 + columns.shape[1]], axis=1)
    plain = PlainColumns(design.x.names, controls, np.empty(0, dtype=np.intp))
    return plain, columns, codes[:, 0] if coarsest else None


def _variables(controls: Controls, rows: Array) -> Array:
    """The underlying variables in these rows alone, which spares a copy of all the data."""
    return Matrix(*controls.take(rows).underlying()[1:]).to_array()


def _every(values: Array, step: int) -> Array:
    return values[::step]


def _stacked(first: Array, second: Array) -> Array:
    return np.vstack([first, second])


def _spaced(rows: Array, most: int) -> Array:
    return rows[:: len(rows) // most + 1]


def _dividing(controls: Controls, treated: Array, clusters: Array | None) -> list[int]:
    """The controls that divide two arms exactly, by a few cut-offs or by one linear index."""
    arms = np.flatnonzero(treated), np.flatnonzero(~treated)
    if not len(arms[1]):
        return []

    def look(most: int) -> tuple[Array, Array]:
        rows = np.concatenate([_spaced(arm, most) for arm in arms])
        return _variables(controls, rows), treated[rows]

    few = look(FIRST_LOOK)
    if not _cuts(*few, fewest=1) and not _index_divides(*few):
        return []
    # Where whole clusters are treated, they are the units that luck acts on.
    units = [len(arm) if clusters is None else Groups.of(clusters[arm]).count for arm in arms]
    many, width = look(CLOSE_LOOK), few[0].shape[1]
    cuts = _cuts(*many, fewest=FEWEST_BEYOND_A_CUT)
    log_assignments = gammaln(sum(units) + 1) - gammaln(units[0] + 1) - gammaln(units[1] + 1)
    log_rules = len(cuts) * np.log(4 * width * sum(units))
    if cuts and log_rules - log_assignments < np.log(BY_CHANCE):
        return sorted(set(cuts))
    if min(units) >= UNITS_PER_COEFFICIENT * (width + 1) and _index_divides(*look(4 * FIRST_LOOK)):
        return list(range(width))
    return []


def _cuts(x: Array, treated: Array, fewest: int) -> list[int]:
    """Set aside the longest tail that holds one arm alone, until one arm is all that is left.

    Gives the variable of each cut, or nothing if the arms still mix.
    """
    arms, used = [x[treated], x[~treated]], []
    for _ in range(MOST_CUTS):
        tails = []
        for own, other in ((0, 1), (1, 0)):
            for beyond in (arms[own] < arms[other].min(0), arms[own] > arms[other].max(0)):
                j = int(beyond.sum(axis=0).argmax())
                tails.append((int(beyond[:, j].sum()), own, j, beyond[:, j]))
        size, own, j, rows = max(tails, key=lambda tail: tail[0])
        if size < fewest:
            return []
        arms[own] = arms[own][~rows]
        used.append(j)
        if not len(arms[own]):
            return used if len(arms[1 - own]) >= fewest else []
    return []


def _index_divides(x: Array, treated: Array) -> bool:
    if not 1 < x.shape[1] <= MOST_IN_AN_INDEX:
        return False
    matrix, target = Matrix.with_intercept(x), 1.0 * treated
    # Least squares comes close to any dividing index, and is far quicker than the search.
    index = target - LeastSquares(matrix, target[:, None]).residuals[:, 0]
    if np.quantile(index[treated], 0.15) < np.quantile(index[~treated], 0.85):
        return False
    from scipy.optimize import linprog

    # Is there an index that is at least 1 for all the treated, and at most -1 for the others?
    signed = side_by_side(np.ones(len(x)), Standardiser.of(x)(x)) * (1 - 2 * target)[:, None]
    return bool(
        linprog(np.zeros(signed.shape[1]), signed, -np.ones(len(x)), bounds=(None, None)).success
    )


def _tracing(controls: Controls, values: Array) -> list[int]:
    """A control along which the values trace a curve or a staircase, with no scatter at all."""
    few, many = (_spaced(np.arange(len(values)), most) for most in (FIRST_LOOK // 2, CLOSE_LOOK))
    paths = np.diff(values[few][np.argsort(_variables(controls, few), axis=0)], axis=0)
    sharp_turns = np.count_nonzero(paths[1:] * paths[:-1] < 0, axis=0)  # quick, and never too many
    smooth = np.flatnonzero(sharp_turns <= MOST_TURNS).tolist()
    suspects = [j for j in smooth if _turns(paths[:, j]) <= MOST_TURNS]
    if not suspects:
        return []
    for j, x in zip(suspects, _variables(controls, many).T[suspects], strict=True):
        _, first, position = np.unique(x, return_index=True, return_inverse=True)
        curve = values[many][first]
        if (curve[position] != values[many]).any():
            continue
        moves, turns = np.count_nonzero(np.diff(curve)), _turns(np.diff(curve))
        if turns <= MOST_TURNS and moves >= MOVES_PER_TURN * max(turns, 1):
            return [j]
        shortest_step = np.unique(curve, return_counts=True)[1].min()
        if moves >= 2 and not turns and shortest_step >= FEWEST_BEYOND_A_CUT:
            return [j]
    return []


def _turns(moves: Array) -> int:
    """How often a path changes between rising and falling."""
    return int(np.count_nonzero(np.diff(np.sign(moves[moves != 0]))))
