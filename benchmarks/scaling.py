"""How do time and memory grow with the job? python -m benchmarks.scaling [words in the titles]

Every call runs on a usual shape, and then with ten times the rows, the levels of a category, the
clusters, the treatments and the periods, in turn. Ten times the rows or the periods is ten times
the data, so linear growth is 10; the other three leave the rows as they are. The title "sources"
reads the same data from pandas, Polars, files and the command. speed_dml.py has `dml`.

A cell is the growth in time, then in memory. Time is the processor's, until the result is printed,
and memory is the peak that Python allocates. It forks, so it needs Linux or macOS. Set
OMP_NUM_THREADS=1, since idle threads spin and would count as time.
"""

import contextlib
import io
import multiprocessing
import resource
import sys
import tempfile
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

import econml_lite as el
from econml_lite.cli import main as command
from econml_lite.methods.verbs import VERBS

from .inputs import terms

PATIENCE = 20  # seconds of the processor, for one measurement
X = terms(10)


@dataclass(frozen=True)
class Shape:
    units: int = 2000
    periods: int = 10
    levels: int = 200
    clusters: int = 200
    treatments: int = 3


GROWS = {
    "rows": "units",
    "levels": "levels",
    "clusters": "clusters",
    "treatments": "treatments",
    "periods": "periods",
}


@lru_cache(maxsize=8)
def panel(shape):
    """One frame that every verb can use. More periods bring more dates of adoption."""
    random, n = np.random.default_rng(0), shape.units * shape.periods
    unit, period = np.divmod(np.arange(n), shape.periods)
    state = unit % shape.clusters
    x = random.normal(size=(10, n))
    z, run, noise = random.normal(size=(3, n))
    d = random.normal(size=(shape.treatments, n)) + (x[0] + z) / 2
    shock = random.normal(size=shape.units)[unit] * random.normal(size=shape.periods)[period]
    dates = np.arange(shape.periods // 2, shape.periods - 1, 3)
    first = np.where(state % 5 == 0, dates[state // 5 % len(dates)], 0)
    adopted = (first > 0) & (period >= first)
    t = x[0] / 2 + random.normal(size=n) > 0
    y = d[0] + t + adopted + (run > 0) + np.sin(x[0]) + x[1] + shock + noise
    columns = {
        "unit": unit,
        "time": period,
        "state": state,
        "stratum": state // 4,
        "g": pd.Categorical(random.integers(shape.levels, size=n)),
        "h": pd.Categorical(random.integers(shape.levels // 10, size=n)),
        "town": pd.Categorical(random.integers(shape.levels // 10, size=shape.units)[unit]),
        "lat": random.uniform(30, 50, shape.units)[unit],
        "lon": random.uniform(-120, -80, shape.units)[unit],
        "w": random.uniform(0.5, 2, shape.units)[unit],
        "ever": 1 * (first > 0),
        "adopted": 1 * adopted,
        "t": 1 * t,
        "z": z,
        "run": run,
        "above": 1 * (run > 0),
        "text": pd.Categorical(el.lab.job_ads().ad)[random.integers(600, size=n)],
        "y": y,
        "yes": 1 * (y > 1),
        "count": random.poisson(np.exp(y / 5)),
    }
    columns |= {f"x{j}": column for j, column in enumerate(x)}
    return pd.DataFrame(columns | {f"d{j}": column for j, column in enumerate(d)})


@dataclass(frozen=True)
class Call:
    """A verb, or with `then` a question that is put to its fit. `$D` stands for the treatments."""

    verb: str
    formula: str
    options: dict
    directions: tuple[str, ...]
    shape: Shape
    then: Callable | None

    def runner(self, shape):
        treatments = " + ".join(f"d{j}" for j in range(shape.treatments))
        formula = self.formula.replace("$D", treatments)
        run = partial(getattr(el, self.verb), formula, panel(shape), **self.options)

        def prepare():
            """The call to time. A question gets a new fit each time, since fits keep answers."""
            if self.then is None:
                return lambda: shown(run())
            fit = run()
            return lambda: shown(self.then(fit))

        return prepare


def call(verb, formula, grow="rows", *, shape=None, then=None, **options):
    return Call(verb, formula, options, tuple(grow.split()), shape or Shape(), then)


def shown(result):
    """A result is ready once it is printed or drawn, since some are computed on first use."""
    if hasattr(result, "figure"):
        import matplotlib.pyplot as plt

        result.figure.canvas.draw()
        return plt.close("all")
    return str(result)


PANEL = {"unit": "unit", "time": "time"}
PEOPLE = {"cohort": "state", "time": "time"}
SMALL, TINY = Shape(units=200, levels=50, clusters=20), Shape(units=40, periods=20, clusters=40)
IN_PANELS, IN_CLUSTERS = "rows periods", "rows clusters treatments"
LINEAR, GROUPED = f"y ~ $D | {X}", f"y ~ $D | {X} + g"
EFFECTS = f"y ~ $D | {X} + fe(unit) + fe(time)"
GAP, JUMP, STUDY = f"y ~ t | {X}", f"y ~ above | {X}", "y ~ adopted"

ols = partial(call, "ols")
quantiles = partial(call, "quantile_regression", n_jobs=1)
rd = partial(call, "rd", running="run")
decompose = partial(call, "decompose")
did = partial(call, "did", **PANEL)
linear_dml = partial(call, "dml", GAP, estimand="ate", learner="linear", repeats=1, n_jobs=1)

CALLS = {
    "ols": ols(LINEAR, "rows treatments"),
    "ols, a category": ols(GROUPED, "rows levels"),
    "ols, a category's slopes": ols(f"y ~ $D | {X} + g + g:x0", "rows levels"),
    "ols, a category reported": ols("y ~ d0 + h", "rows levels", cluster="state"),
    "ols, a category before the bar": ols(f"y ~ g | {X}", "rows levels", cluster="state"),
    "ols, instruments": ols(f"y ~ d0 | {X} + g | z", "rows levels clusters", cluster="state"),
    "ols, dummy instruments": ols(f"y ~ d0 | {X} | h", "rows levels", cluster="state"),
    "ols, jackknife": ols(GROUPED, f"{IN_CLUSTERS} levels", cluster="state"),
    "ols, two effects": ols(EFFECTS, f"{IN_CLUSTERS} periods", cluster="state"),
    "ols, CR2": ols(GROUPED, f"{IN_CLUSTERS} levels", cluster="state", vcov="CR2"),
    "ols, CR2 with two effects": ols(EFFECTS, IN_PANELS, cluster="unit", vcov="CR2"),
    "ols, two-way clusters": ols(EFFECTS, f"{IN_CLUSTERS} periods", cluster=["state", "time"]),
    "ols, NeweyWest": ols(LINEAR, IN_PANELS, vcov=el.NeweyWest("time", unit="unit")),
    "ols, DriscollKraay": ols(EFFECTS, IN_PANELS, vcov=el.DriscollKraay("time")),
    "ols, Conley": ols(LINEAR, IN_PANELS, vcov=el.Conley("lat", "lon", km=100)),
    "ols, strata": ols(LINEAR, IN_CLUSTERS, strata="stratum", cluster="state", weights="w"),
    "ols, wild_bootstrap": ols(
        GROUPED, "rows clusters levels", cluster="state", then=lambda f: f.wild_bootstrap("d0 = 1")
    ),
    "ols, wild_bootstrap of rows": ols(
        LINEAR, shape=SMALL, then=lambda fit: fit.wild_bootstrap("d0 = 1")
    ),
    "ols, joint band": ols(
        LINEAR, IN_CLUSTERS, cluster="state", then=lambda fit: fit.confint(joint=True)
    ),
    "ols, controls": ols(GROUPED, "rows levels", cluster="state", then=lambda fit: fit.controls),
    "ols, margins": ols(
        "y ~ ($D) * x0 + h | x1 + g", "rows levels treatments", then=lambda fit: fit.margins()
    ),
    "ols, margins of a category": ols("y ~ d0 * h", "rows levels", then=lambda f: f.margins("h")),
    "ols, margins by group": ols(
        "y ~ d0 * x0 | h", "rows levels", cluster="state", then=lambda f: f.margins("d0", by="h")
    ),
    "ols, subset": ols(LINEAR, subset="x0 > 0"),
    "ols, split": ols(LINEAR, "rows levels", split="h"),
    "ols, ladder": ols("c(y, z) ~ $D | csw0(x0, x1 + x2, fe(unit))", "rows treatments"),
    "ols, lag()": ols("y ~ lag(d0, time=time, by=unit)", IN_PANELS),
    "ols, i()": ols(
        "y ~ i(time, ever, ref=3) | fe(unit) + fe(time)", f"{IN_PANELS} clusters", cluster="state"
    ),
    "ols, i() clustered by unit": ols(
        "y ~ i(time, ever, ref=3) | fe(unit) + fe(time)", IN_PANELS, cluster="unit"
    ),
    "post_lasso": call("post_lasso", GROUPED, f"{IN_CLUSTERS} levels", cluster="state"),
    "logit": call("logit", f"yes ~ $D | {X} + g", f"{IN_CLUSTERS} levels", cluster="state"),
    "logit, margins": call(
        "logit", f"yes ~ $D + h | {X}", "rows levels treatments", then=lambda fit: fit.margins()
    ),
    "logit, margins by group": call(
        "logit", f"yes ~ $D | {X}", "rows levels", then=lambda fit: fit.margins("d0", by="h")
    ),
    "poisson, a category's slopes": call(
        "poisson", "count ~ d0 | x1 + g * x0", "rows levels", cluster="g"
    ),
    "logit, selection": call("logit", f"yes ~ $D | {X}", "rows treatments", selection="double"),
    "probit, two effects": call("probit", f"yes ~ d0 | {X} + fe(unit) + fe(time)", IN_PANELS),
    "poisson": call("poisson", f"count ~ $D | {X} + g", f"{IN_CLUSTERS} levels", cluster="state"),
    "quantile_regression": quantiles(LINEAR, IN_CLUSTERS, cluster="state"),
    "quantile_regression, a category": quantiles(GROUPED, "rows levels", shape=SMALL),
    "quantile_regression, a category's slopes": quantiles("y ~ d0 | x1 + g * x0", "rows levels"),
    "quantile_regression, groups of 10": quantiles("y ~ d0 | x1 + fe(unit)"),
    "quantile_regression, two effects": quantiles("y ~ d0 | x1 + fe(unit) + fe(g)", "rows levels"),
    "quantile_regression, unconditional": quantiles(
        GROUPED, f"{IN_CLUSTERS} levels", unconditional=True, cluster="state"
    ),
    "quantile_graph": call("quantile_graph", "~ y + d0 + z + x0", shape=SMALL, n_jobs=1),
    "rd": rd(JUMP),
    "rd, groups and clusters": rd(f"{JUMP} + g", "rows levels clusters", cluster="state"),
    "rd, learner": rd(JUMP, learner="lasso", n_jobs=1),
    "rd, manipulation": rd(JUMP, then=lambda fit: fit.manipulation()),
    "rd, by_bandwidth": rd(JUMP, then=lambda fit: fit.by_bandwidth()),
    "random_effects": call("random_effects", LINEAR, f"{IN_PANELS} treatments", unit="unit"),
    "random_effects, a category": call(
        "random_effects",
        f"{GROUPED} + fe(time)",
        "rows levels",
        shape=Shape(levels=50),
        unit="unit",
    ),
    "decompose": decompose(f"{GAP} + g", "rows levels clusters", cluster="state"),
    "decompose, by term": decompose(
        f"{GAP} + g + h", "rows levels clusters", cluster="state", then=lambda fit: fit.detail
    ),
    "decompose, reference group": decompose(f"{GAP} + h", "rows levels", reference=0),
    "decompose, coefficients": decompose(
        GROUPED, "rows levels treatments", then=lambda f: f.detail
    ),
    "decompose, quantiles": decompose(f"{GAP} + g", "rows levels", tau=[0.1, 0.5, 0.9]),
    "decompose, learner": decompose(GAP, learner="lasso", repeats=1, n_jobs=1),
    "dynamic": call(
        "dynamic",
        "y ~ d0 | x0 + x1",
        IN_PANELS,
        shape=Shape(periods=4),
        learner="linear",
        memory=1,
        repeats=1,
        n_jobs=1,
        **PANEL,
    ),
    "did": did(STUDY, f"{IN_PANELS} clusters", cluster="state"),
    "did, controls": did(f"{STUDY} | x0 + x1 + x2", IN_PANELS),
    "did, groups": did(
        f"{STUDY} | x0 + town", f"{IN_PANELS} levels", shape=Shape(5000, levels=300)
    ),
    "did, imputation": did(f"{STUDY} | x0 + x1", IN_PANELS, estimator="imputation"),
    "did, imputation with groups": did(
        f"{STUDY} | town",
        f"{IN_PANELS} levels",
        shape=Shape(5000, levels=100),
        estimator="imputation",
    ),
    "did, imputation's event_study": did(
        STUDY, IN_PANELS, estimator="imputation", then=lambda fit: fit.event_study
    ),
    "did, cross-sections": call("did", STUDY, f"{IN_PANELS} clusters", **PEOPLE),
    "did, cross-sections with controls": call("did", f"{STUDY} | x0 + x1", IN_PANELS, **PEOPLE),
    "did, cross-sections by imputation": call(
        "did", STUDY, f"{IN_PANELS} clusters", estimator="imputation", **PEOPLE
    ),
    "did, event_study": did(STUDY, IN_PANELS, then=lambda fit: fit.event_study),
    "did, group_time": did(STUDY, IN_PANELS, then=lambda fit: fit.group_time),
    "did, pretrends": did(STUDY, IN_PANELS, then=lambda fit: fit.pretrends()),
    "did, bacon": did(STUDY, IN_PANELS, then=lambda fit: fit.bacon()),
    "did, sensitivity": did(STUDY, IN_PANELS, then=lambda fit: fit.sensitivity()),
    "synthetic_control": call("synthetic_control", STUDY, IN_PANELS, shape=TINY, draws=20, **PANEL),
    "synthetic_did": call("synthetic_did", STUDY, IN_PANELS, shape=TINY, draws=20, **PANEL),
    "matrix_completion": call("matrix_completion", STUDY, IN_PANELS, shape=TINY, draws=20, **PANEL),
    "interactive_effects": call(
        "interactive_effects", "y ~ $D | x0 + x1", f"{IN_PANELS} treatments", **PANEL
    ),
    "interactive_effects, a category": call(
        "interactive_effects", "y ~ d0 | x0 + g", "levels", shape=SMALL, **PANEL
    ),
    "panel_quantile": call(
        "panel_quantile", "y ~ $D | x0 + x1", f"{IN_PANELS} treatments", shape=TINY, **PANEL
    ),
    "cate": linear_dml(then=lambda fit: fit.cate("~ bs(x0, df=5)")),
    "policy": linear_dml(then=lambda fit: fit.policy("~ x0 + x1 + x2")),
    "learn": call("learn", f"y ~ {X} + h", "rows levels", n_jobs=1),
    "compare_learners": call(
        "compare_learners", f"y ~ {X} + h", "rows levels", learners=["linear", "lasso"], n_jobs=1
    ),
    "design": call("design", f"y ~ $D | {X} + h", "rows levels", then=lambda made: made.controls),
    "describe": call("describe", f"{X} + g ~ t", "rows levels"),
    "describe, many groups": call("describe", f"{X} ~ h", "rows levels"),
    "describe, differences": call(
        "describe", f"{X} + h ~ t", "rows levels clusters", difference=True, cluster="state"
    ),
    "pca": call("pca", f"~ {X}"),
    "kmeans": call("kmeans", f"~ {X}", k=4),
    "topics": call("topics", "~ text", shape=SMALL, k=3),
    "density": call("density", "y ~ t"),
    "scatter": call("scatter", "y ~ d0 | g", "rows levels"),
    "diagram": call("diagram", f"y ~ d0 | {X} + g", "rows levels"),
    "table of many fits": ols(
        LINEAR, "levels treatments", split="h", then=lambda fits: el.table(fits).to_latex()
    ),
    "coefplot": ols(LINEAR, "treatments", split="t", then=el.coefplot),
}


def processor_time():
    """Under a limit on the processor, `time.process_time` moves in steps of milliseconds."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime


def measure(prepare, send):
    """Send the least time that a call takes, and then its peak memory."""
    times = []
    while len(times) < 3 and sum(times) < 0.2:
        run, start = prepare(), processor_time()
        run()
        times.append(processor_time() - start)
    send(min(times))
    run = prepare()
    tracemalloc.start()
    run()
    send(tracemalloc.get_traced_memory()[1] / 1e6)


def in_a_child(prepare):
    """Seconds and megabytes, or why there are none. A child can be stopped if it runs away."""

    def work(pipe):
        resource.setrlimit(resource.RLIMIT_CPU, (PATIENCE, PATIENCE))
        try:
            measure(prepare, pipe.send)
        except (MemoryError, el.DataError, el.FormulaError) as error:
            pipe.send(f"{type(error).__name__}: {error}"[:70])

    ours, theirs = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=work, args=[theirs])
    child.start()
    child.join()
    found = []
    while ours.poll():
        found.append(ours.recv())
    return [*found, "stopped"] if child.exitcode else found


def growth(entry):
    """One row of the table. The first call also loads the modules, and is not timed."""
    entry.runner(entry.shape)()()
    usual = in_a_child(entry.runner(entry.shape))
    if isinstance(usual[-1], str):
        return {"Rows": usual[-1]}
    seconds, megabytes = usual
    row = {"Rows": f"{len(panel(entry.shape)):,}", "ms": f"{1000 * seconds:,.0f}"}
    row["MB"] = f"{megabytes:,.0f}"
    for direction, field in GROWS.items():
        row[f"10x {direction}"] = ""
        if direction in entry.directions:
            larger = replace(entry.shape, **{field: 10 * getattr(entry.shape, field)})
            found = zip(in_a_child(entry.runner(larger)), usual, strict=False)
            ratios = [new if isinstance(new, str) else f"{new / old:.1f}" for new, old in found]
            row[f"10x {direction}"] = " / ".join(ratios)
    return row


SOURCES = {
    "ols": (f"y ~ d0 | {X} + fe(unit)", {"cluster": "state"}),
    "post_lasso": (f"y ~ d0 | {X}", {}),
    "logit": (f"yes ~ d0 | {X}", {}),
    "quantile_regression": (f"y ~ d0 | {X}", {}),
    "rd": (JUMP, {"running": "run"}),
    "random_effects": (f"y ~ d0 | {X}", {"unit": "unit"}),
    "decompose": (GAP, {}),
    "did": (STUDY, PANEL),
    "interactive_effects": ("y ~ d0 | x0", PANEL),
}


def sources(folder):
    """Milliseconds on 200,000 rows. The command reads Parquet, and its start-up is left out."""
    import polars as pl

    data = panel(Shape(units=20_000)).drop(columns=["g", "h", "town", "text"])
    parquet, csv = folder / "panel.parquet", folder / "panel.csv"
    data.to_parquet(parquet)
    pl.from_pandas(data.round(6)).write_csv(csv)
    given = {"pandas": data, "Polars": pl.from_pandas(data), "Parquet": parquet, "CSV": csv}
    for verb, (formula, options) in SOURCES.items():
        runs = {
            name: partial(el.fit, formula, source, verb, **options)
            for name, source in given.items()
        }
        flags = [f"--{name}={value}" for name, value in {"method": verb, **options}.items()]
        runs["Command"] = partial(command, [formula, str(parquet), *flags])
        yield {"Verb": verb} | {name: milliseconds(run) for name, run in runs.items()}


def milliseconds(run):
    times = []
    for _ in range(2):
        start = processor_time()
        with contextlib.redirect_stdout(io.StringIO()):
            shown(run())
        times.append(processor_time() - start)
    return f"{1000 * min(times):,.0f}"


def report(rows):
    kept = []
    for row in rows:
        kept.append(row)
        print(*row.values(), sep=" | ", file=sys.stderr, flush=True)
    if kept:
        print(tabulate(kept, "keys", "github", disable_numparse=True), end="\n\n")


def main(words):
    def chosen(title):
        return not words or any(word in title for word in words)

    untimed = set(VERBS) - {entry.verb for entry in CALLS.values()} - {"table", "coefplot"}
    if untimed:
        raise SystemExit(f"CALLS has no entry for {', '.join(sorted(untimed))}.")
    warnings.simplefilter("ignore")
    report({"Call": title} | growth(entry) for title, entry in CALLS.items() if chosen(title))
    if chosen("sources"):
        with tempfile.TemporaryDirectory() as folder:
            report(sources(Path(folder)))


if __name__ == "__main__":
    main(sys.argv[1:])
