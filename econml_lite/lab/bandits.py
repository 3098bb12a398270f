"""A two-armed bandit: what exploring earns, and what choosing by the data does to a mean."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtr

from ..errors import check_count, verb
from ..inference.printed import Printed
from ..numerics.matrix import check_memory
from ..numerics.rows import Array
from ..report import summary as summaries
from ..report.grid import Grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MEANS = np.array([0.0, 0.5])  # of the two arms' rewards, whose noise is N(0, 1)
ROUNDS = 400

# From the second arm's lead so far, and its standard error, to the chance of pulling that arm.
Strategy = Callable[[Array, Array], Array]
STRATEGIES: dict[str, Strategy] = {
    "Coin toss": lambda lead, error: np.full(len(lead), 0.5),
    "Greedy": lambda lead, error: 1.0 * (lead > 0),
    "Greedy, exploring 10%": lambda lead, error: np.where(lead > 0, 0.95, 0.05),
    "Thompson sampling": lambda lead, error: np.clip(ndtr(lead / error), 0.01, 0.99),
}


@dataclass(frozen=True, eq=False, repr=False)
class Bandit(Printed):
    """How some strategies played a two-armed bandit.

    Attributes
    ----------
    table
        Each strategy's mean reward, and the biases of the means that it gathered.
    rewards
        Each strategy's expected reward in each round.
    """

    table: pd.DataFrame
    rewards: pd.DataFrame
    _draws: int

    def summary(self, digits: int | None = 3) -> summaries.Summary:
        """The table, with notes on how to read it.

        Parameters
        ----------
        digits
            The number of decimals.
        """
        notes = [
            f"Two arms pay {MEANS[0]:g} and {MEANS[1]:g} on average, over {ROUNDS} rounds. A "
            "greedy player who is unlucky with the better arm may never try it again, so exploring "
            "earns more.",
            "The biases are of the worse arm's mean. An arm that starts badly is dropped before it "
            "can recover, so its plain mean is too low. Weighting each pull by the inverse of its "
            "chance removes the bias, provided that the chance is never zero.",
        ]
        title = f"A two-armed bandit ({self._draws:,} samples)"
        return summaries.compose(title, Grid.of(self.table, digits), notes)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each strategy's expected reward as the rounds go by.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on. By default, a new figure's.
        """
        from ..report.plots import lab as lab_plots

        shown, best = self.rewards.iloc[np.r_[0, 19:ROUNDS:20]], ("the better arm", MEANS[1])
        ax = lab_plots.curves(shown, "Expected reward", "A two-armed bandit", best, ax)
        ax.set_ylim(bottom=MEANS[0])
        return ax


def _play(strategy: Strategy, draws: int, seed: int) -> tuple[Array, dict[str, float]]:
    """Many games side by side, each after one free pull of each arm."""
    generator, games = np.random.default_rng(seed), np.arange(draws)
    totals, pulls = MEANS[:, None] + generator.normal(size=(2, draws)), np.ones((2, draws))
    rewards, weighted_total = np.empty(ROUNDS), np.zeros(draws)
    for at in range(ROUNDS):
        worse, better = totals / pulls
        chance = strategy(better - worse, np.sqrt((1 / pulls).sum(axis=0)))
        arm = 1 * (generator.random(draws) < chance)
        reward = MEANS[arm] + generator.normal(size=draws)
        # The doubly robust score: the mean so far, and the surprise over its chance of being seen.
        with np.errstate(divide="ignore", invalid="ignore"):
            weighted_total += worse + (arm == 0) / (1 - chance) * (reward - worse)
        totals[arm, games] += reward
        pulls[arm, games] += 1
        rewards[at] = MEANS[0] + chance.mean() * (MEANS[1] - MEANS[0])
    return rewards, {
        "Reward per round": rewards.mean(),
        "Bias, plain mean": (totals[0] / pulls[0]).mean() - MEANS[0],
        "Bias, weighted": weighted_total.mean() / ROUNDS - MEANS[0],
    }


@verb
def bandit(draws: int = 2000, *, seed: int = 0) -> Bandit:
    """Exploring earns more than greed, and the plain mean of adaptively gathered data is biased.

    Parameters
    ----------
    draws
        The number of games that each strategy plays.
    seed
        Fixes the result.
    """
    check_count("draws", draws, 2)
    check_count("seed", seed, 0)
    check_memory(draws, 16, "This lesson")
    played = {name: _play(strategy, draws, seed) for name, strategy in STRATEGIES.items()}
    rounds = pd.RangeIndex(1, ROUNDS + 1, name="Round")
    return Bandit(
        pd.DataFrame([row for _, row in played.values()], list(played)),
        pd.DataFrame({name: rewards for name, (rewards, _) in played.items()}, rounds),
        draws,
    )
