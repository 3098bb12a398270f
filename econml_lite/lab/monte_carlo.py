"""Apply estimators to many samples whose truth is known, and see how they do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..errors import DataError, FormulaError, check_choice, check_count, listing, verb
from ..inference.estimates import Estimates
from ..inference.printed import Printed
from ..model_frame.design import INTERCEPT
from ..numerics.workers import Workers
from ..report import summary as summaries
from ..report.grid import Grid

if TYPE_CHECKING:
    from matplotlib.axes import Axes

JOBS = 40
NORMAL_95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Printed):
    """How some estimators did over many samples.

    Attributes
    ----------
    table
        Each estimator's bias, spread, mean standard error and coverage.
    draws
        A row for each estimator and sample.
    title, notes
        What the summary prints above and below the table.
    """

    draws: pd.DataFrame
    title: str = "Monte Carlo"
    notes: Sequence[str] = ()

    @property
    def table(self) -> pd.DataFrame:
        draws = self.draws.assign(error=self.draws["estimate"] - self.draws["truth"])
        each = draws.assign(square=draws["error"] ** 2).groupby("estimator", sort=False)
        columns = {
            "Bias": each["error"].mean(),
            "SD": each["error"].std(),
            "Mean SE": each["std_error"].mean(),
            "RMSE": each["square"].mean() ** 0.5,
            "Coverage": each["covers"].mean(),
        }
        if draws["first_stage_f"].notna().any():
            columns["AR coverage"] = each["ar_covers"].mean()
            columns["Median F"] = each["first_stage_f"].median()
        if (failed := each["failure"].count()).any():
            columns["Failed"] = failed
        return pd.DataFrame(columns)

    def only(self, *estimators: str) -> "Simulation":
        """The same study, with just these estimators.

        Parameters
        ----------
        estimators
            Their names, as in the rows of `table`.
        """
        for name in estimators:
            check_choice("estimator", name, list(self.draws["estimator"].unique()))
        rows = [self.draws[self.draws["estimator"] == name] for name in estimators]
        return replace(self, draws=pd.concat(rows, ignore_index=True))

    def summary(self, digits: int | None = None) -> summaries.Summary:
        """The table, with notes on how to read it.

        Parameters
        ----------
        digits
            The number of decimals.
        """
        count = self.draws["draw"].nunique()
        margin = NORMAL_95 * np.sqrt(0.95 * 0.05 / count)
        low, high = 0.95 - margin, min(0.95 + margin, 1)
        chance = f"A valid 95% interval usually covers {low:.2f} to {high:.2f}."
        failures = self.draws.dropna(subset="failure").groupby("estimator", sort=False)["failure"]
        failed = [
            f"{name}'s failures are left out. One was: {why}"
            for name, why in failures.first().items()
        ]
        grid = Grid.of(self.table, digits)
        return summaries.compose(
            f"{self.title} ({count:,} samples)", grid, [*self.notes, chance, *failed]
        )

    def plot(self, ax: "Axes | Sequence[Axes] | None" = None) -> Any:
        """Each estimator's t-statistics against the normal that its intervals assume.

        Returns an array of axes, with one for each estimator.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on, one for each estimator. By default, a new figure's.
        """
        from ..report.plots import lab as lab_plots

        return lab_plots.sampling_distributions(self.draws, ax)


@dataclass(frozen=True, eq=False, repr=False)
class Curves(Printed):
    """Averages over many samples.

    Attributes
    ----------
    table
        A row for each value of something that varies, and a column for each curve.
    title, notes
        What the summary prints above and below the table.
    measure
        What the table's entries are.
    benchmark
        The name and the height of the plot's dashed line.
    """

    table: pd.DataFrame
    title: str
    measure: str
    benchmark: tuple[str, float]
    notes: Sequence[str]
    _theory: str | None = None  # the column that is a formula, and no average

    def summary(self, digits: int | None = 3) -> summaries.Summary:
        """The table, with notes on how to read it.

        Parameters
        ----------
        digits
            The number of decimals.
        """
        grid = Grid.of(self.table, digits, str(self.table.index.name))
        return summaries.compose(f"{self.title}: {self.measure.lower()}", grid, self.notes)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a line for each column of `table`.

        Parameters
        ----------
        ax
            The matplotlib axes to draw on. By default, a new figure's.
        """
        from ..report.plots import lab as lab_plots

        return lab_plots.curves(
            self.table, self.measure, self.title, self.benchmark, ax, self._theory
        )


@verb
def simulate(
    generator: Callable[..., Any],
    estimators: Mapping[str, Callable[[Any], Any]] | Callable[[Any], Any],
    draws: int = 200,
    *,
    truth: float | None = None,
    term: str | None = None,
    seed: int = 0,
    n_jobs: int = -1,
) -> Simulation:
    """How biased is each estimator, how precise, and how often does its interval hold the truth?

    Parameters
    ----------
    generator
        Called as `generator(seed=...)` for each sample, such as `el.lab.sparse`.
    estimators
        A dict from name to a function of the data, which returns a fit, a pair (estimate,
        standard error) or an estimate alone. Or one function that returns a dict of such results.
        A `DataError` counts as a failure in that sample.
    draws
        The number of samples. Every estimator sees the same ones.
    truth
        The true effect, unless the data carry it in `attrs["truth"]`.
    term
        The coefficient to study, where a fit has several.
    seed, n_jobs
        The seed fixes the result, whatever the number of workers.
    """
    named = dict(estimators) if isinstance(estimators, Mapping) else {"estimator": estimators}
    if not callable(generator) or not named or not all(map(callable, named.values())):
        raise FormulaError(
            "simulate() takes a function that draws data, and a dict of functions of the data: "
            'simulate(el.lab.sparse, {"OLS": lambda data: el.ols("y ~ d | .", data)}).'
        )
    samples = repeat(partial(_one_sample, generator, named, truth, term), draws, seed, n_jobs)
    rows = [{"draw": at} | row for at, sample in enumerate(samples) for row in sample]
    numeric = ["truth", "estimate", "std_error", "covers", "ar_covers", "first_stage_f"]
    frame = pd.DataFrame(rows, columns=["estimator", "draw", *numeric, "failure"])
    frame = frame.astype(dict.fromkeys(numeric, float))
    for name, own in frame.groupby("estimator", sort=False):
        if own["failure"].count() == draws:
            raise DataError(f"{name} failed in every sample. {own['failure'].iloc[0]}")
    return Simulation(frame)


def repeat(experiment: Callable[[int], Any], draws: int, seed: int, n_jobs: int) -> list[Any]:
    """The experiment's result for each of `draws` seeds, which depend on `seed` alone."""
    check_count("draws", draws, 2)
    check_count("seed", seed, 0)
    seeds = np.random.SeedSequence(seed).generate_state(draws)
    jobs = [partial(_each, experiment, some.tolist()) for some in np.array_split(seeds, JOBS)]
    with Workers(n_jobs, title="Simulating", processes=True) as workers:
        return [result for results in workers.run(jobs[:draws]) for result in results]


def _each(experiment: Callable[[int], Any], seeds: Sequence[int]) -> list[Any]:
    return [experiment(seed) for seed in seeds]


def _one_sample(
    generator: Callable[..., Any],
    estimators: Mapping[str, Callable[[Any], Any]],
    truth: float | None,
    term: str | None,
    seed: int,
) -> list[dict[str, Any]]:
    data = generator(seed=seed)
    truth = getattr(data, "attrs", {}).get("truth") if truth is None else truth
    if not isinstance(truth, Real):
        raise FormulaError("Give the true effect as a number: truth=, or data.attrs['truth'].")
    rows: list[dict[str, Any]] = []
    for name, estimator in estimators.items():
        try:  # on a copy, so that one estimator's changes never reach the next
            result = estimator(data.copy() if isinstance(data, pd.DataFrame) else data)
        except DataError as failure:
            rows.append({"estimator": str(name), "failure": str(failure)})
            continue
        for label, each in (result if isinstance(result, Mapping) else {name: result}).items():
            own_name = label == name or len(estimators) == 1
            title = str(label) if own_name else f"{name}: {label}"
            rows.append({"estimator": title, "truth": truth} | _assess(each, float(truth), term))
    return rows


def _assess(result: Any, truth: float, term: str | None) -> dict[str, Any]:
    """One result's estimate and error, and whether its intervals hold the truth."""
    if isinstance(result, Estimates):
        at = _position(result.names, term)
        estimate, error = result.estimates[at], result.se.iloc[at]
        low, high = result.confint().iloc[at]
    else:
        pair = (result, np.nan) if isinstance(result, Real) else result
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        if not is_pair or not all(isinstance(value, Real) for value in pair):
            raise FormulaError(
                "An estimator must return a fit, a pair of numbers (estimate, standard error) or "
                f"one number, not a {type(result).__name__}."
            )
        estimate, error = pair
        margin = NORMAL_95 * error
        low, high = estimate - margin, estimate + margin
    if not np.isfinite(estimate):
        return {"failure": "The estimate is not finite."}
    covers = np.nan if np.isnan(error) else low <= truth <= high
    row = {"estimate": estimate, "std_error": error, "covers": covers}
    if (robust := getattr(result, "anderson_rubin", None)) is not None:
        row |= {"ar_covers": truth in robust, "first_stage_f": result.first_stage_f}
    return row


def _position(names: Sequence[str], term: str | None) -> int:
    if term is None:
        slopes = [name for name in names if name != INTERCEPT] or list(names)
        if len(slopes) > 1:
            raise FormulaError(
                f"The fit has several coefficients ({listing(slopes)}). Choose with term=."
            )
        term = slopes[0]
    check_choice("term", term, names)
    return list(names).index(term)
