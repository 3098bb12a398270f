"""How often does each default 95% interval hold the truth?

    python -m benchmarks.coverage [--draws 1000] [words in the titles to run]

Each coverage_*.py has STUDIES, a dict from a design's title to a function that takes a NumPy
generator, draws one sample, and returns a dict from method to whether its interval covered.
"""

import argparse
import sys
import zlib

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tabulate import tabulate

from .harness import collect


def covers(fit, truth):
    low, high = fit.confint().iloc[0]
    return low <= truth <= high


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    rows = []
    for title, study in collect("coverage", "STUDIES", options.words):
        seeds = ([zlib.crc32(title.encode()), draw] for draw in range(options.draws))
        draws = Parallel(options.jobs)(delayed(study)(np.random.default_rng(s)) for s in seeds)
        for method, share in pd.DataFrame(draws).mean().items():
            rows.append([title, method, f"{share:.1%}", f"{options.draws:,}"])
            print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    print(
        tabulate(rows, ["Design", "Method", "Coverage", "Draws"], "github", disable_numparse=True)
    )


if __name__ == "__main__":
    main()
