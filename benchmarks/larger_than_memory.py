"""Fits on a large Parquet folder: python -m benchmarks.larger_than_memory [files]

Each file has 5 million rows, and the default is 20. Needs about 4 GB of disk, on Linux or macOS.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import econml_lite as el
from econml_lite.reading import partitions as sources

from .inputs import HEADLINE, answer, survey

ROWS = 5_000_000
# The fit has a process of its own, so that the peak is its own.
FIT = """
import resource, sys, econml_lite as el
print(el.ols({formula!r}, sys.argv[1], cluster={cluster!r}))
unit = 1 if sys.platform == "darwin" else 1024
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
print(f"Peak resident memory: {{peak / 1e9:.2f}} GB")
"""


def panel(n, seed):
    """100,000 firms and 20 years, each of which is in every file. The effect of d is one."""
    generator = np.random.default_rng(seed)
    firm, year = generator.integers(0, 100_000, n), generator.integers(0, 20, n)
    x, v, e = generator.normal(size=(3, n))
    effects = np.sin(firm) + year / 10
    d = effects + x + v
    return pd.DataFrame({"y": d + x + effects + e, "d": d, "x": x, "firm": firm, "year": year})


MODELS = {
    "survey": (survey, HEADLINE, None),
    "panel": (panel, "y ~ d | x + fe(firm) + fe(year)", "firm"),
}


def write(name, folder, files):
    for number in range(int(files)):
        MODELS[name][0](ROWS, seed=number).to_parquet(Path(folder) / f"part-{number:03}.parquet")


def measure(name, files):
    _, formula, cluster = MODELS[name]
    with tempfile.TemporaryDirectory() as folder:
        script = f"from {__spec__.name} import write; write({name!r}, {folder!r}, {files})"
        subprocess.run([sys.executable, "-c", script], check=True)
        start = time.perf_counter()
        script = FIT.format(formula=formula, cluster=cluster)
        subprocess.run([sys.executable, "-c", script, folder], check=True)
        print(f"Time: {time.perf_counter() - start:.1f} s")

        subset = Path(folder) / "part-000.parquet"
        in_memory = answer(el.ols(formula, pd.read_parquet(subset), cluster=cluster))
        sources.LARGE_CELLS = 0
        gap = np.abs(np.divide(answer(el.ols(formula, subset, cluster=cluster)), in_memory) - 1)
        print(f"On one file, partitions and memory differ by a relative {gap.max():.1e}")


if __name__ == "__main__":
    for name in MODELS:
        measure(name, sys.argv[1] if len(sys.argv) > 1 else 20)
