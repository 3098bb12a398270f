"""OLS, fixed effects, instruments and post-Lasso."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import econml_lite as el

from .harness import Race
from .inputs import (
    HEADLINE,
    HEADLINE_LONG,
    answer,
    dense,
    names,
    pyfixest,
    statsmodels,
    survey,
    terms,
)

SCRATCH = tempfile.TemporaryDirectory()


def ols(formula, data, **options):
    return answer(el.ols(formula, data, vcov="HC1", **options))


def small_survey():
    data = survey(3835)
    raw_powers = "wage ~ female + (exp + I(exp**2) + I(exp**3))*educ*region"
    peers = {
        "pyfixest": partial(pyfixest, HEADLINE_LONG, data, "female"),
        "statsmodels": partial(statsmodels, raw_powers, data, "female"),
    }
    return Race(partial(ols, HEADLINE, data), peers)


def large_survey(n, target=2, form=lambda data: data):
    data = survey(n)
    peer = partial(pyfixest, HEADLINE_LONG, data, "female")
    return Race(partial(ols, HEADLINE, form(data)), {"pyfixest": peer}, target)


def as_text(data):
    return data.astype({"educ": str, "region": str})


def as_polars(data):
    import polars as pl

    return pl.from_pandas(as_text(data))


def from_file(ending):
    path = Path(SCRATCH.name) / f"survey.{ending}"
    getattr(survey(500_000), f"to_{ending}")(path, index=False)
    read = getattr(pd, f"read_{ending}")
    return Race(
        partial(ols, HEADLINE, path),
        {"pyfixest": lambda: pyfixest(HEADLINE_LONG, read(path), "female")},
    )


def continuous(n, p, target=2, separator="|", **options):
    data = dense(n, p)
    theirs = dict(options)
    if "cluster" in theirs:
        theirs["vcov"] = {"CRV1": theirs.pop("cluster")}

    def ours():
        fit = el.ols(f"y ~ d {separator} {terms(p)}", data, vcov="HC1", **options)
        return fit.coef["d"], fit.se["d"]

    return Race(
        ours, {"pyfixest": partial(pyfixest, f"y ~ d + {terms(p)}", data, "d", **theirs)}, target
    )


def fixed_effects(n, units, others, target=2):
    generator = np.random.default_rng(0)
    data = dense(n, 2).assign(
        unit=generator.integers(0, units, n), other=generator.integers(0, others, n)
    )
    ours = partial(ols, "y ~ d | x0 + x1 + fe(unit) + fe(other)", data, cluster="unit")
    peer = partial(pyfixest, "y ~ d + x0 + x1 | unit + other", data, "d", {"CRV1": "unit"})

    def statspai():
        import statspai as sp

        fit = sp.fast.feols("y ~ d + x0 + x1 | unit + other", data, vcov="cr1", cluster="unit")
        return fit.coef()["d"], fit.se()["d"]

    peers = {"pyfixest": peer, "statspai": statspai}
    return Race(ours, peers, target, "pyfixest" if target > 2 else None, rtol=1e-5)


def instruments(n, p):
    from linearmodels.iv import IV2SLS

    data = dense(n, p)

    def linearmodels():
        fit = IV2SLS.from_formula(f"y ~ 1 + {terms(p)} + [d ~ z1 + z2]", data).fit(debiased=True)
        return fit.params["d"], fit.std_errors["d"]

    peers = {
        "pyfixest": partial(pyfixest, f"y ~ {terms(p)} | d ~ z1 + z2", data, "d"),
        "linearmodels": linearmodels,
    }
    return Race(partial(ols, f"y ~ d | {terms(p)} | z1 + z2", data), peers)


def post_lasso(n, p, target=2):
    import hdmpy

    data = dense(n, p)

    def theirs():
        x, y, d = data[names(p)].to_numpy(), data[["y"]].to_numpy(), data[["d"]].to_numpy()
        fit = hdmpy.rlassoEffect(x, y, d, method="partialling out")
        return fit["alpha"]

    def statspai():
        import statspai as sp

        fit = sp.rlasso_effect(names(p), "y", "d", data=data)
        return fit.alpha

    def ours():
        return answer(el.post_lasso(f"y ~ d | {terms(p)}", data))[0]

    # Each has its own formula for the error, so only the estimates are compared.
    peers = {"hdmpy": theirs, "statspai": statspai}
    return Race(ours, peers, target, "hdmpy" if target > 2 else None)


def start_up(command):
    path = Path(SCRATCH.name) / "small.csv"
    survey(3835).to_csv(path, index=False)
    load = f"data = __import__('pandas').read_csv({str(path)!r})"

    def run(*arguments):
        return subprocess.run(
            [sys.executable, *arguments], capture_output=True, check=True
        ).returncode

    ours = ["-c", f"import econml_lite as el; {load}; print(el.ols({HEADLINE!r}, data))"]
    ours = ["-m", "econml_lite", HEADLINE, str(path)] if command else ours
    peer = f"import pyfixest as pf; {load}; pf.feols({HEADLINE_LONG!r}, data).summary()"
    return Race(partial(run, *ours), {"pyfixest": partial(run, "-c", peer)}, 2 if command else 2.5)


RACES = {
    "OLS, headline formula, 3,835 rows": small_survey,
    "OLS, headline formula, 2 million rows": partial(large_survey, 2_000_000, 30),
    "OLS, headline formula, 700,000 rows of text columns": partial(
        large_survey, 700_000, form=as_text
    ),
    "OLS, headline formula, 700,000 rows in Polars": partial(large_survey, 700_000, form=as_polars),
    "OLS from a CSV path, 500,000 rows": partial(from_file, "csv"),
    "OLS from a Parquet path, 500,000 rows": partial(from_file, "parquet"),
    "OLS, 500,000 x 100 continuous": partial(continuous, 500_000, 100, 3),
    "OLS, 200 x 3": partial(continuous, 200, 3),
    "OLS, every coefficient, 150,000 x 40": partial(continuous, 150_000, 40, separator="+"),
    "OLS, weighted and clustered, 300,000 x 25": partial(
        continuous, 300_000, 25, weights="w", cluster="firm"
    ),
    "Two-way effects (100,000 x 20), clustered, 2 million rows": partial(
        fixed_effects, 2_000_000, 100_000, 20, 3
    ),
    "Two-way effects (80,000 x 9,000), clustered, 800,000 rows": partial(
        fixed_effects, 800_000, 80_000, 9000
    ),
    "2SLS, 3,000 x 15": partial(instruments, 3000, 15),
    "2SLS, 100,000 x 20": partial(instruments, 100_000, 20),
    "Post-Lasso, 20,000 x 200": partial(post_lasso, 20_000, 200, 10),
    "Post-Lasso, 300 x 1,500": partial(post_lasso, 300, 1500),
    "New process to first table": partial(start_up, command=False),
    "The command, on a small CSV": partial(start_up, command=True),
}
