"""The default DML's CPU time, from 100 rows to a million.

    python -m benchmarks.ladder_dml [--rows 100 1000] [words in the designs to run]

Each cell is the quickest of a few calls, in seconds. There are ten controls.
"""

import argparse
import sys
import time
from functools import partial

import numpy as np
from tabulate import tabulate

import econml_lite as el

from .inputs import dense, terms
from .speed_dml import curved

ROWS = (100, 1000, 10_000, 100_000, 1_000_000)
RUNS, BUDGET = 3, 3.0  # a call is repeated until it has used either up; the second is in seconds
FORMULA = f"y ~ d | {terms(10)}"


def slope(draw, n, **options):
    return partial(el.dml, FORMULA, draw(n, 10), **options)


def ate(draw, n):
    """The same confounding, with the treatment cut at zero and its effect still one."""
    data = draw(n, 10)
    treated = 1 * (data.d + 2 * np.random.default_rng(1).normal(size=n) > 0)
    data = data.assign(d=treated, y=data.y - data.d + treated)
    return partial(el.dml, FORMULA, data, estimand="ate")


def clustered(n):
    data = dense(n, 10).assign(firm=np.arange(n) % max(n // 50, 20))
    return partial(el.dml, FORMULA, data, cluster="firm")


def category(n):
    data = dense(n, 10)
    data["g"] = np.random.default_rng(1).integers(0, min(n // 10, 2000), n)
    return partial(el.dml, f"{FORMULA} + factor(g)", data)


DESIGNS = {
    "Slope, linear confounding": partial(slope, dense),
    "Slope, curved confounding": partial(slope, curved),
    "ATE, linear confounding": partial(ate, dense),
    "ATE, curved confounding": partial(ate, curved),
    "Slope, clusters of up to 50 rows": clustered,
    "Slope, a category of up to 2,000 levels": category,
}


def cpu_seconds(call):
    times = []
    while len(times) < RUNS and sum(times) < BUDGET:
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--rows", type=int, nargs="+", default=ROWS)
    options = parser.parse_args()
    slope(dense, 400)()  # so that no cell pays for the imports
    table = []
    for title, build in DESIGNS.items():
        if not options.words or any(word.lower() in title.lower() for word in options.words):
            table.append([title, *(f"{cpu_seconds(build(n)):.2f}" for n in options.rows)])
            print(*table[-1], sep=" | ", file=sys.stderr, flush=True)
    headers = ["Design", *(f"{n:,}" for n in options.rows)]
    print(tabulate(table, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
