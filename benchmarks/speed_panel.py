"""The panel methods beside panelkit (Rust), diff-diff, statspai and linearmodels.

panelkit takes an array, so its time includes the pivot from the long frame. No package on PyPI
does latent panel quantile regression.
"""

from functools import partial

import numpy as np

import econml_lite as el

from .harness import Race
from .inputs import answer, terms
from .panel_data import adoption_panel, confounded_trends, factor_panel

PANEL = {"unit": "unit", "time": "time"}


def prop99():
    names = {"State": "unit", "Year": "time", "PacksPerCapita": "y", "treated": "d"}
    return el.load_data("prop99").rename(columns=names)


def minwage():
    names = {"id": "unit", "year": "time", "lemp": "y", "treated": "d"}
    return el.load_data("minwage").query("G != 2001").rename(columns=names)[[*names.values()]]


def one_treated():
    return adoption_panel(np.random.default_rng(0), 200, 60, [45], factors=3)


def staggered():
    rng = np.random.default_rng(0)
    return adoption_panel(rng, 50_000, 12, rng.integers(3, 11, 25_000))


def wide(data):
    """The outcome as an array, and each unit's first treated period, or -1."""
    both = data.pivot(index="unit", columns="time", values=["y", "d"]).to_numpy(dtype=float)
    y, d = np.hsplit(both, 2)
    return np.ascontiguousarray(y), np.where(d.any(axis=1), d.argmax(axis=1), -1)


def with_first_period(data):
    first = data.time.where(data.d == 1).groupby(data.unit).transform("min")
    return data.assign(first=first.fillna(0).astype(int))


def did(make, band):
    import diff_diff
    import panelkit

    data = with_first_period(make())

    def ours():
        fit = el.did("y ~ d", data, **PANEL)
        _ = band and fit.event_study
        return fit.estimates

    def rust():
        return (
            panelkit.CallawaySantAnna(inference="bootstrap" if band else "analytic")
            .fit(*wide(data))
            .att
        )

    def python():
        model = diff_diff.CallawaySantAnna(n_bootstrap=999 * band, seed=0)
        return model.fit(data, "y", "unit", "time", "first").att

    return Race(ours, {"panelkit": rust, "diff-diff": python})


def did_with_controls():
    import diff_diff

    data = with_first_period(confounded_trends(np.random.default_rng(0), 5000, 8))

    def theirs():
        model = diff_diff.DMLDiD(n_folds=5, seed=0)
        return model.fit(data, "y", "unit", "time", "first", covariates=["x"]).att

    # The folds differ, so the estimates do too.
    return Race(
        lambda: el.did("y ~ d | x", data, **PANEL).estimates, {"diff-diff": theirs}, rtol=0.02
    )


def one_unit(verb, peer, make, rtol, **options):
    """Both sides run every placebo, except in matrix completion, where panelkit has none."""
    import panelkit

    data = make()

    def theirs():
        y, starts = wide(data)
        model = getattr(panelkit, peer)(**({} if options else {"inference": "placebo"}))
        return model.fit(y, [int(starts.argmax())], int(starts.max())).att

    def ours():
        return el.fit("y ~ d", data, verb, **PANEL, **options).estimates

    return Race(ours, {"panelkit": theirs}, rtol=rtol)


def interactive(units, periods):
    import statspai

    # statspai fits no additive effects, so both sides get data that have none.
    data = factor_panel(np.random.default_rng(0), units, periods)
    for key in ("unit", "time"):
        data[["y", "d", "x0"]] -= data.groupby(key)[["y", "d", "x0"]].transform("mean")

    def theirs():
        return statspai.interactive_fe(data, "y", ["d", "x0"], "unit", "time", 2).params["d"]

    def ours():
        return el.interactive_effects("y ~ d | x0", data, **PANEL, factors=2).estimates

    return Race(ours, {"statspai": theirs})


def random_effects(units, periods):
    """Ours also runs Hausman's test. The clustered errors differ by a factor that is near one."""
    from linearmodels.panel import RandomEffects

    data = factor_panel(np.random.default_rng(0), units, periods, controls=10)

    def theirs():
        indexed = data.set_index(["unit", "time"]).assign(constant=1.0)
        model = RandomEffects(indexed.y, indexed.drop(columns="y"), check_rank=False)
        fit = model.fit(cov_type="clustered", cluster_entity=True)
        return fit.params["d"], fit.std_errors["d"]

    def ours(**options):
        return answer(el.random_effects(f"y ~ d | {terms(10)}", data, unit="unit", **options))

    default = "default errors", ours
    return Race(partial(ours, vcov="CR1"), {"linearmodels": theirs}, rtol=1e-4, default=default)


RACES = {
    "Random effects, 20,000 x 10": partial(random_effects, 20_000, 10),
    "Staggered DiD, minwage": partial(did, minwage, False),
    "Staggered DiD with uniform band, minwage": partial(did, minwage, True),
    "Staggered DiD, 50,000 x 12": partial(did, staggered, False),
    "Staggered DiD with uniform band, 50,000 x 12": partial(did, staggered, True),
    "Staggered DiD with cross-fitted controls, 5,000 x 8": did_with_controls,
    "Interactive effects, 100 x 30": partial(interactive, 100, 30),
    "Interactive effects, 1,000 x 100": partial(interactive, 1000, 100),
}
for size, make in (("prop99", prop99), ("200 x 60", one_treated)):
    RACES |= {
        # panelkit stops a little short of the optimal weights, and picks its own penalty.
        f"Synthetic control with placebos, {size}": partial(
            one_unit, "synthetic_control", "SyntheticControl", make, 1e-3
        ),
        f"Synthetic DiD with placebos, {size}": partial(
            one_unit, "synthetic_did", "SyntheticDiD", make, 1e-6
        ),
        f"Matrix completion, cross-validated, {size}": partial(
            one_unit, "matrix_completion", "MCNNM", make, 0.1, draws=0, debias=False
        ),
    }
