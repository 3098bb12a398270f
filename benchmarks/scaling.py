"""How much longer does each verb take on ten times the rows? python -m benchmarks.scaling [words]

Linear growth is 10. Panels grow by units.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from tabulate import tabulate

import econml_lite as el

from .panel_data import adoption_panel, factor_panel

CONTROLS = [f"x{j}" for j in range(20)]
X = " + ".join(CONTROLS)


def sample(n):
    generator = np.random.default_rng(0)
    data = pd.DataFrame(generator.normal(size=(n, 23)), columns=[*CONTROLS, "z", "d", "y"])
    data["d"] += data.x0 + data.z
    data["t"] = 1 * (data.d > 0)
    data["y"] += data.t + np.sin(data.x0) + data.x1
    return data.assign(firm=np.arange(n) // 20, year=np.arange(n) % 20)


def fitted(n):
    return el.dml(f"y ~ t | {X}", sample(n), estimand="ate", learner="linear", repeats=1)


def adopters(n, share=0.1):
    return adoption_panel(np.random.default_rng(0), n // 20, 20, [15] * int(share * n / 20))


def factors(n):
    return factor_panel(np.random.default_rng(0), n // 20, 20)


def panel(verb, **options):
    return lambda data: verb("y ~ d", data, unit="unit", time="time", **options).tidy()


# Each verb with its usual number of rows, and what it is called on.
VERBS = {
    "ols": (100_000, sample, partial(el.ols, f"y ~ d | {X}")),
    "ols, fe()": (100_000, sample, partial(el.ols, "y ~ d | fe(firm) + fe(year)", cluster="firm")),
    "2SLS": (100_000, sample, partial(el.ols, f"y ~ d | {X} | z")),
    "post_lasso": (100_000, sample, partial(el.post_lasso, f"y ~ d | {X}")),
    "dml, lasso": (100_000, sample, partial(el.dml, f"y ~ d | {X}", learner="lasso")),
    "dml, stack": (5000, sample, partial(el.dml, f"y ~ d | {X}", repeats=1)),
    "dml, forest": (
        2000,
        sample,
        partial(el.dml, "y ~ d | x0 + x1 + x2 + x3", learner="forest", repeats=1),
    ),
    "design": (100_000, sample, lambda data: el.design(f"y ~ d | {X}", data).controls),
    "describe": (100_000, sample, partial(el.describe, f"{X} ~ year")),
    "compare_learners": (
        50_000,
        sample,
        partial(el.compare_learners, f"y ~ {X}", learners=["linear", "lasso"]),
    ),
    "sensitivity": (50_000, fitted, lambda fit: str(fit.sensitivity())),
    "cate, learned": (5000, fitted, lambda fit: fit.cate("~ x0 + x1 + x2", learner="stack")),
    "learn, lasso": (100_000, sample, partial(el.learn, f"y ~ {X}", learner="lasso")),
    "cate": (50_000, fitted, lambda fit: fit.cate("~ bs(x0, df=5)")),
    "policy": (50_000, fitted, lambda fit: fit.policy("~ x0 + x1 + x2")),
    "quantile_regression": (50_000, sample, partial(el.quantile_regression, f"y ~ d | {X}")),
    "quantile_graph": (2000, sample, partial(el.quantile_graph, "~ y + d + z + x0 + x1")),
    "did": (100_000, adopters, panel(el.did)),
    "synthetic_control": (1000, adopters, panel(el.synthetic_control)),
    "synthetic_did": (1000, adopters, panel(el.synthetic_did)),
    "matrix_completion": (1000, adopters, panel(el.matrix_completion)),
    "interactive_effects": (10_000, factors, panel(el.interactive_effects)),
    "panel_quantile": (2000, factors, panel(el.panel_quantile)),
}


def seconds(call, data):
    times = []
    while not times or (len(times) < 5 and sum(times) < 2):
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore"):
            call(data)
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    rows = []
    for name, (n, make, call) in VERBS.items():
        if not sys.argv[1:] or any(word in name for word in sys.argv[1:]):
            usual, larger = seconds(call, make(n)), seconds(call, make(10 * n))
            rows.append([name, f"{n:,}", f"{1000 * usual:,.0f}", f"{larger / usual:.1f}"])
            print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    print(tabulate(rows, ["Verb", "Rows", "ms", "Growth"], "github", disable_numparse=True))
