"""The shallow tree of treatment decisions that earns the most (Athey and Wager 2021).

Each variable is cut into bins, and a question asks whether a row lies at or below a cut. One pass
over the rows totals the gains of those who say yes to each pair of questions. The four leaves of
every tree of depth two are differences of those totals, so trying all the trees is cheap.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from .rows import Array, group_sums, side_by_side

COUNT, MASS, GAINS = 0, 1, slice(2, None)  # what is totalled
PATTERNS = np.array([[1, 0], [0, 1], [1, 1]])  # whether to treat those who say yes, and no
SPLIT_COST = 0.25  # gains are whole numbers, so this only breaks ties, in favour of small trees


@dataclass(frozen=True)
class Split:
    """Rows whose `variable` is in bin `cut` or lower go to `yes`. A leaf is an arm; 0 is none."""

    variable: int
    cut: int
    yes: "Split | int"
    no: "Split | int"


def assign(tree: Split | int, bins: Array) -> Array:
    """Each row's arm."""
    if not isinstance(tree, Split):
        return np.full(len(bins), tree)
    yes = bins[:, tree.variable] <= tree.cut
    return np.where(yes, assign(tree.yes, bins), assign(tree.no, bins))


def best_tree(
    bins: Array, gains: Array, mass: Array, depth: int, min_leaf: int, budget: float = 1.0
) -> Split | int:
    """The tree with the largest weighted gain among those that treat at most `budget` of the mass.

    `gains` has a column for each arm. The search is exact to depth two. A deeper tree, which takes
    no budget, chooses each split by looking two levels ahead.
    """
    # Sums of whole numbers are exact, so that equal trees tie in whatever units the gains come.
    amounts = side_by_side(np.ones(len(bins)), _whole(mass), _whole(gains * mass[:, None]))
    tree = _Search(bins, amounts, min_leaf).best(depth, budget)
    if depth <= 2 or not isinstance(tree, Split):
        return tree
    yes = bins[:, tree.variable] <= tree.cut
    sides = (best_tree(bins[s], gains[s], mass[s], depth - 1, min_leaf) for s in (yes, ~yes))
    return Split(tree.variable, tree.cut, *sides)


def _whole(values: Array) -> Array:
    return np.round(values / (np.abs(values).sum() or 1) * 2.0**44)


def pair_totals(bins: Array, amounts: Array) -> tuple[list[tuple[int, int]], Array]:
    """The questions, and amounts x questions x questions: the totals of those who say yes to both.

    Everyone says yes to the first question, which stands for not splitting.
    """
    cuts = bins.max(axis=0)
    questions = [(0, int(cuts[0]))] + [(j, c) for j, n in enumerate(cuts) for c in range(n)]
    starts = 1 + np.cumsum(cuts) - cuts
    places = [np.r_[start : start + n, 0] for start, n in zip(starts, cuts, strict=True)]
    totals = np.empty((amounts.shape[1], len(questions), len(questions)))
    for j, k in combinations_with_replacement(range(len(cuts)), 2):
        height, width = cuts[j] + 1, cuts[k] + 1
        cells = group_sums(amounts, bins[:, j] * width + bins[:, k], height * width)
        below = cells.T.reshape(-1, height, width).cumsum(axis=1).cumsum(axis=2)
        totals[:, places[j][:, None], places[k]] = below
        totals[:, places[k], places[j][:, None]] = below
    return questions, totals


class _Search:
    def __init__(self, bins: Array, amounts: Array, min_leaf: int):
        self.questions, self.both = pair_totals(bins, amounts)
        self.min_leaf = min_leaf

    def best(self, depth: int, budget: float) -> Split | int:
        yes = self.both[:, :1] if depth == 1 else self.both
        no = self.both[:, :1] - yes
        first = self._price(yes[COUNT, :, 0], no[COUNT, :, 0])
        (left, left_mass), (right, right_mass) = self._options(yes), self._options(no)
        if budget < 1:
            room = budget * self.both[MASS, 0, 0] * (1 + 1e-6) - left_mass  # allows for rounding
            partners = np.array([*map(_best_affordable, right, right_mass, room)])
        else:
            partners = right.argmax(axis=1, keepdims=True)
        total = left + np.take_along_axis(right, partners, axis=1) - first[:, None]
        if budget < 1:
            total[room < 0] = -np.inf
        root, option = np.unravel_index(total.argmax(), total.shape)
        partner = int(np.broadcast_to(partners, total.shape)[root, option])
        sides = self._subtree(yes[:, root], int(option)), self._subtree(no[:, root], partner)
        return Split(*self.questions[root], *sides) if root else sides[0]

    def _price(self, n_yes: Array, n_no: Array) -> Array:
        """What asking each question costs: infinite if it leaves too few rows on one side."""
        price = np.where(np.minimum(n_yes, n_no) >= self.min_leaf, SPLIT_COST, np.inf)
        price[..., 0] = 0
        return price

    def _options(self, yes: Array) -> tuple[Array, Array]:
        """For one side of each root, the gain and the mass treated of each question and pattern."""
        no = yes[:, :, :1] - yes
        gain = np.stack([yes[GAINS].max(axis=0), no[GAINS].max(axis=0)], axis=-1) @ PATTERNS.T
        gain -= self._price(yes[COUNT], no[COUNT])[:, :, None]
        mass = np.stack([yes[MASS], no[MASS]], axis=-1) @ PATTERNS.T
        return gain.reshape(len(gain), -1), mass.reshape(len(gain), -1)

    def _subtree(self, yes: Array, option: int) -> Split | int:
        question, pattern = divmod(option, len(PATTERNS))
        leaves = yes[GAINS, question], yes[GAINS, 0] - yes[GAINS, question]
        arms = (PATTERNS[pattern] * (1 + np.argmax(leaves, axis=1))).tolist()
        return Split(*self.questions[question], *arms) if question else arms[0]


def _best_affordable(gain: Array, mass: Array, room: Array) -> Array:
    """For each amount of room, the position of the best option that fits in it."""
    order = np.lexsort((-gain, mass))
    record = np.maximum.accumulate(gain[order])
    frontier = order[np.r_[True, record[1:] > record[:-1]]]
    return frontier[np.searchsorted(mass[frontier], room, side="right") - 1]
