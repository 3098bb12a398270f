"""OLS, fixed effects, instruments and post-Lasso."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import econml_lite as el

from . import inputs
from .harness import Race
from .inputs import (
    HEADLINE,
    HEADLINE_LONG,
    answer,
    dense,
    names,
    statsmodels,
    survey,
    terms,
)

SCRATCH = tempfile.TemporaryDirectory()


def ols(formula, data, **options):
    return answer(el.ols(formula, data, vcov="HC1", **options))


def with_default_errors(formula, data, **options):
    """The races use HC1 or CR1, which every peer has."""
    return "default errors", lambda: el.ols(formula, data, **options).se


def pyfixest(*model, **options):
    """With the options that its manual gives for speed."""
    return inputs.pyfixest(*model, copy_data=False, store_data=False, lean=True, **options)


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
    ours = form(data)
    default = with_default_errors(HEADLINE, ours)
    return Race(partial(ols, HEADLINE, ours), {"pyfixest": peer}, target, default=default)


def as_text(data):
    return data.astype({"educ": str, "region": str})


def as_polars(data):
    import polars as pl

    return pl.from_pandas(as_text(data))


def from_file(ending):
    path = Path(SCRATCH.name) / f"survey.{ending}"
    getattr(survey(500_000), f"to_{ending}")(path, index=False)
    used = ["wage", "female", "exp", "educ", "region"]
    if ending == "csv":
        read = partial(pd.read_csv, usecols=used, engine="pyarrow")
    else:
        read = partial(pd.read_parquet, columns=used)
    return Race(
        partial(ols, HEADLINE, path),
        {"pyfixest": lambda: pyfixest(HEADLINE_LONG, read(path), "female")},
    )


def statspai_ols(formula, data, cluster=None, **options):
    import statspai as sp

    fit = sp.fast.feols(formula, data, vcov="cr1" if cluster else "hc1", cluster=cluster, **options)
    return fit.coef()["d"], fit.se()["d"]


def continuous(n, p, target=2, separator="|", cluster=None, weights=None):
    data, long = dense(n, p), f"y ~ d + {terms(p)}"
    formula = f"y ~ d {separator} {terms(p)}"

    def ours():
        fit = el.ols(formula, data, vcov="HC1", cluster=cluster, weights=weights)
        return fit.coef["d"], fit.se["d"]

    vcov = {"CRV1": cluster} if cluster else "hetero"
    peers = {
        "pyfixest": partial(pyfixest, long, data, "d", vcov, weights=weights),
        "statspai": partial(statspai_ols, long, data, cluster, weights=weights),
    }
    default = with_default_errors(formula, data, cluster=cluster, weights=weights)
    return Race(ours, peers, target, default=default)


def at_random(n, *levels):
    return np.random.default_rng(1).integers(0, levels, (n, len(levels))).T


def balanced(units, periods):
    return np.indices((units, periods)).reshape(2, -1)


def careers(workers, firms, years):
    """Worker, firm and year, when a tenth of the workers move each year."""
    generator, (worker, year) = np.random.default_rng(1), balanced(workers, years)
    job = np.cumsum((year == 0) | (generator.random(len(year)) < 0.1))
    return worker, generator.integers(0, firms, job[-1] + 1)[job], year


def fixed_effects(layout, *sizes):
    """Errors are clustered by the first effect."""
    from pyfixest import LsmrDemeaner

    effects = {f"g{j}": codes for j, codes in enumerate(layout(*sizes))}
    data = dense(len(effects["g0"]), 2).assign(**effects)
    formula = "y ~ d | x0 + x1 + " + " + ".join(f"fe({name})" for name in effects)
    theirs = "y ~ d + x0 + x1 | " + " + ".join(effects)
    peers = {
        "pyfixest": partial(pyfixest, theirs, data, "d", {"CRV1": "g0"}),
        "pyfixest, LSMR": partial(
            pyfixest, theirs, data, "d", {"CRV1": "g0"}, demeaner=LsmrDemeaner()
        ),
        "statspai": partial(statspai_ols, theirs, data, "g0"),
    }
    ours = partial(ols, formula, data, cluster="g0")
    return Race(ours, peers, rtol=1e-5, default=with_default_errors(formula, data, cluster="g0"))


def large_category(n, levels):
    """Within twice the time of fe(), which is a ratio of 1/2. Only dummies default to HC3."""
    data = dense(n, 2).assign(g=pd.Categorical(at_random(n, levels)[0]))
    dummies, absorbed = (f"y ~ d | x0 + x1 + {group}" for group in ("g", "fe(g)"))
    peers, default = {"our fe()": partial(ols, absorbed, data)}, with_default_errors(dummies, data)
    return Race(partial(ols, dummies, data), peers, 0.5, default=default)


def iv_columns(data, p):
    """linearmodels is faster on columns than on a formula."""
    return data.y, data[names(p)].assign(const=1.0), data[["d"]], data[["z1", "z2"]]


def instruments(n, p):
    from linearmodels.iv import IV2SLS

    data = dense(n, p)

    def linearmodels():
        fit = IV2SLS(*iv_columns(data, p)).fit(debiased=True)
        return fit.params["d"], fit.std_errors["d"]

    def statspai():
        import statspai as sp

        fit = sp.ivreg(f"y ~ (d ~ z1 + z2) + {terms(p)}", data, robust="hc1")
        return fit.params["d"], fit.std_errors["d"]

    peers = {
        "statspai": statspai,
        "pyfixest": partial(pyfixest, f"y ~ {terms(p)} | d ~ z1 + z2", data, "d"),
        "linearmodels": linearmodels,
    }
    return Race(partial(ols, f"y ~ d | {terms(p)} | z1 + z2", data), peers)


def other_estimator(name, n, p):
    from linearmodels.iv import IVGMM, IVLIML

    data, model = dense(n, p), {"liml": IVLIML, "gmm": IVGMM}[name]

    def statspai():
        import statspai as sp

        return sp.liml(
            data=data, y="y", x_endog=["d"], x_exog=names(p), z=["z1", "z2"], robust="hc1"
        ).params["d"]

    peers = {"linearmodels": lambda: model(*iv_columns(data, p)).fit().params["d"]}
    return Race(
        lambda: ols(f"y ~ d | {terms(p)} | z1 + z2", data, estimator=name)[0],
        peers | ({"statspai": statspai} if name == "liml" else {}),
    )


def post_lasso_iv(n, p):
    import statspai as sp

    data = dense(n, p)
    return Race(
        lambda: answer(el.post_lasso(f"y ~ d | {terms(p)} | z1 + z2", data))[0],
        {
            "statspai": lambda: (
                sp.rlasso_iv("y", "d", ["z1", "z2"], names(p), data, select_Z=False).coef
            )
        },
    )


def post_lasso(n, p, target=2, double=False):
    import hdmpy

    data, method = dense(n, p), "double selection" if double else "partialling out"

    def theirs():
        x, y, d = data[names(p)].to_numpy(), data[["y"]].to_numpy(), data[["d"]].to_numpy()
        fit = hdmpy.rlassoEffect(x, y, d, method=method)
        return fit["alpha"]

    def statspai():
        import statspai as sp

        fit = sp.rlasso_effect(names(p), "y", "d", method, data=data)
        return fit.alpha

    def ours():
        selection = "double" if double else "partial_out"
        return answer(el.post_lasso(f"y ~ d | {terms(p)}", data, selection=selection))[0]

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
    "OLS, a category of 2,000 levels, 200,000 rows": partial(large_category, 200_000, 2000),
    "OLS, headline formula, 3,835 rows": small_survey,
    "OLS, headline formula, 2 million rows": partial(large_survey, 2_000_000, 50),
    "OLS, headline formula, 700,000 rows of text columns": partial(
        large_survey, 700_000, form=as_text
    ),
    "OLS, headline formula, 700,000 rows in Polars": partial(large_survey, 700_000, form=as_polars),
    "OLS from a CSV path, 500,000 rows": partial(from_file, "csv"),
    "OLS from a Parquet path, 500,000 rows": partial(from_file, "parquet"),
    "OLS, 500,000 x 100 continuous": partial(continuous, 500_000, 100, 2.5),
    "OLS, 200 x 3": partial(continuous, 200, 3),
    "OLS, every coefficient, 150,000 x 40": partial(continuous, 150_000, 40, separator="+"),
    "OLS, weighted and clustered, 300,000 x 25": partial(
        continuous, 300_000, 25, weights="w", cluster="firm"
    ),
    "Two-way effects (100,000 x 20), clustered, 2 million rows": partial(
        fixed_effects, at_random, 2_000_000, 100_000, 20
    ),
    "Two-way effects (80,000 x 9,000), clustered, 800,000 rows": partial(
        fixed_effects, at_random, 800_000, 80_000, 9000
    ),
    "Worker, firm and year effects, clustered, 840,000 rows": partial(
        fixed_effects, careers, 70_000, 4000, 12
    ),
    "Two-way effects, balanced 40,000 x 30, clustered": partial(
        fixed_effects, balanced, 40_000, 30
    ),
    "Two-way effects, balanced 500 x 12, clustered": partial(fixed_effects, balanced, 500, 12),
    "2SLS, 3,000 x 15": partial(instruments, 3000, 15),
    "2SLS, 100,000 x 20": partial(instruments, 100_000, 20),
    "LIML, 40,000 x 30": partial(other_estimator, "liml", 40_000, 30),
    "GMM, 40,000 x 30": partial(other_estimator, "gmm", 40_000, 30),
    "Post-Lasso IV, 5,000 x 150": partial(post_lasso_iv, 5000, 150),
    "Double selection, 900 x 80": partial(post_lasso, 900, 80, double=True),
    "Post-Lasso, 20,000 x 200": partial(post_lasso, 20_000, 200, 10),
    "Post-Lasso, 300 x 1,500": partial(post_lasso, 300, 1500),
    "New process to first table": partial(start_up, command=False),
    "The command, on a small CSV": partial(start_up, command=True),
}
