"""Time every verb beside its peers: python -m benchmarks.speed [words in the titles to run].

Each speed_*.py has RACES, a dict from title to a function that builds the data and returns a Race.
"""

import contextlib
import io
import sys
import time
import tracemalloc
import warnings

import numpy as np
from tabulate import tabulate

from .harness import collect

RUNS = 7
BUDGET = 6.0  # seconds for each runner, after its first two runs


def best_time(runner):
    times = []
    while len(times) < 2 or (len(times) < RUNS and sum(times) < BUDGET) or sum(times) < 0.3:
        start = time.perf_counter()
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
            answer = runner()
        times.append(time.perf_counter() - start)
    time.sleep(0.2)  # let this runner's idle threads stop spinning
    return min(times), np.ravel(np.asarray(answer, dtype=float))


def peak_megabytes(runner):
    tracemalloc.start()
    runner()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def run(title, race):
    ours, answer = best_time(race.ours)
    peers = {name: best_time(runner) for name, runner in race.peers.items()}
    rival = race.rival or min(peers, key=lambda name: peers[name][0])
    ratio = peers[rival][0] / ours
    differ = [
        name for name, (_, theirs) in peers.items() if not np.allclose(answer, theirs, race.rtol, 0)
    ]
    others = ", ".join(f"{name} {t / ours:.1f}x" for name, (t, _) in peers.items() if name != rival)
    verdict = f"DIFFERS from {', '.join(differ)}" if differ else "short" * (ratio < race.target)
    times = f"{1000 * ours:,.1f}", f"{peak_megabytes(race.ours):,.0f}"
    return [title, *times, f"{rival} {ratio:.1f}x", f"{race.target:g}x {verdict}".strip(), others]


def main(words):
    rows = []
    for title, build in collect("speed", "RACES", words):
        try:
            rows.append(run(title, build()))
        except ImportError as error:
            rows.append([title, "", "", f"needs {error.name}", "", ""])
        print(*rows[-1], sep=" | ", file=sys.stderr, flush=True)
    headers = ["Work", "ms", "Peak MB", "Ratio", "Target", "Other peers"]
    print(tabulate(rows, headers, "github", disable_numparse=True))
    return any("DIFFERS" in row[4] for row in rows)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
