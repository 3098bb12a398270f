"""Published designs with a known effect, written from the papers' descriptions.

Each takes the number of a draw and returns a `Draw`. IHDP and LaLonde are read from the folder
named in ECONML_LITE_DATA: `ihdp.npz` has the covariates `x` and, for each of Hill's (2011) 100
replications, `d`, `y` and `ate`; `lalonde_cps.csv.gz` and `lalonde_psid.csv.gz` have Dehejia and
Wahba's (1999) treated men and survey controls, with the columns `treat`, `re78` and the covariates.
"""

import os
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

NSW_EXPERIMENT = 1794.34


class Draw(NamedTuple):
    y: np.ndarray
    d: np.ndarray
    x: np.ndarray
    estimand: str
    truth: float

    @property
    def controls(self):
        return [f"x{j}" for j in range(1, self.x.shape[1] + 1)]

    @property
    def frame(self):
        return pd.DataFrame(self.x, columns=self.controls, dtype=float).assign(
            y=self.y, d=self.d.astype(float)
        )

    @property
    def formula(self):
        return "y ~ d | " + " + ".join(self.controls)


def autoregressive(random, n, p, rho):
    """Normal columns whose correlation is rho to the power of their distance, and that matrix."""
    correlation = rho ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    return random.standard_normal((n, p)) @ np.linalg.cholesky(correlation).T, correlation


def many_controls(number, n, p, power):
    """After Belloni, Chernozhukov and Hansen (2014). The controls explain 80% of d, and of y."""
    random = np.random.default_rng(number)
    x, correlation = autoregressive(random, n, p, 0.5)
    coef = np.arange(1.0, p + 1) ** -power
    confounder = 2 * x @ coef / np.sqrt(coef @ correlation @ coef)
    d = confounder + random.standard_normal(n)
    return Draw(d / 2 + confounder + random.standard_normal(n), d, x, "slope", 0.5)


def rough(number, n=5000):
    """A wave, a product and a slope that jumps, which move the outcome twice as much as d."""
    random = np.random.default_rng(number)
    x = random.standard_normal((n, 10))
    smooth = x @ np.arange(1.0, 11) ** -2 + np.sin(2 * x[:, 0])
    confounder = smooth + x[:, 1] * x[:, 2] / 2 + (x[:, 3] > 0.5) * x[:, 4]
    d = confounder + random.standard_normal(n)
    return Draw(d + 2 * confounder + random.standard_normal(n), d, x, "slope", 1.0)


def kinked(number, n=4000):
    """Correlated controls with a kink, a corner and a slope for one group. Treatment is 0/1."""
    random = np.random.default_rng(number)
    x, _ = autoregressive(random, n, 8, 0.4)
    x[:, 7] = x[:, 7] > 0
    corner = (x[:, 1] > -0.3) & (x[:, 2] < 0.6)
    confounder = np.abs(x[:, 0] - 0.4) + corner + x[:, 7] * x[:, 3] - x[:, 4] * x[:, 5] / 2
    d = random.random(n) < expit(0.8 * confounder - 1.2)
    return Draw(d + 2 * confounder + random.standard_normal(n), d, x, "ate", 1.0)


def kang_schafer(number, estimand, n=500):
    """Kang and Schafer (2007): both models are linear in four variables that we see distorted."""
    random = np.random.default_rng(number)
    a, b, c, e = random.standard_normal((n, 4)).T
    d = random.random(n) < expit(-a + b / 2 - c / 4 - e / 10)
    y = 210 + 27.4 * a + 13.7 * (b + c + e) + random.standard_normal(n)
    x = np.c_[np.exp(a / 2), 10 + b * expit(-a), (0.6 + a * c / 25) ** 3, (20 + b + e) ** 2]
    return Draw(y, d, x, estimand, 0)


def nie_wager_a(number, n=500):
    """Nie and Wager (2021), setup A: hard nuisances, and an easy effect."""
    random = np.random.default_rng(number)
    x = random.random((n, 6))
    wave = np.sin(np.pi * x[:, 0] * x[:, 1])
    d = random.random(n) < wave.clip(0.1, 0.9)
    baseline = wave + 2 * (x[:, 2] - 0.5) ** 2 + x[:, 3] + x[:, 4] / 2
    y = baseline + (d - 0.5) * x[:, :2].mean(axis=1) + random.standard_normal(n)
    return Draw(y, d, x, "ate", 0.5)


def nie_wager_c(number, n=500):
    """Nie and Wager (2021), setup C: an easy propensity, and a hard baseline."""
    random = np.random.default_rng(number)
    x = random.standard_normal((n, 6))
    d = random.random(n) < expit(-x[:, 1:3].sum(axis=1))
    y = 2 * np.log1p(np.exp(x[:, :3].sum(axis=1))) + d - 0.5 + random.standard_normal(n)
    return Draw(y, d, x, "ate", 1)


def jump(number, n=500):
    """One corner of the controls has more treatment and a higher outcome. The noise is t(4)."""
    random = np.random.default_rng(number)
    x = random.random((n, 5))
    corner = (x[:, :2] > [0.5, 0.3]).all(axis=1)
    d = random.random(n) < np.where(corner, 0.8, 0.2)
    return Draw(3 * corner + d + random.standard_t(4, n) * (x[:, 2] + 0.3), d, x, "ate", 1)


def linear(number, n=200):
    """OLS is the right model, so this shows the price of flexibility."""
    random = np.random.default_rng(number)
    x = random.standard_normal((n, 5))
    confounder = x @ np.full(5, 0.5)
    d = confounder + random.standard_normal(n)
    return Draw(d / 2 + confounder + random.standard_normal(n), d, x, "slope", 0.5)


def blocked(number, count=50):
    """Two of every four rows are treated, and the blocks are spelled as 0/1 columns."""
    random = np.random.default_rng(number)
    d = np.ravel([random.permutation(4) % 2 for _ in range(count)])
    member = np.kron(np.eye(count), np.ones((4, 1)))
    y = d + member @ random.standard_normal(count) + random.standard_normal(len(d))
    return Draw(y, d, member[:, 1:], "slope", 1)


def ihdp(number):
    """The truth is the sample's own average effect, so a right interval covers too often."""
    with np.load(Path(os.environ["ECONML_LITE_DATA"]) / "ihdp.npz") as stored:
        y, d, truth = (stored[name][number] for name in ("y", "d", "ate"))
        return Draw(y, d, stored["x"], "ate", float(truth))


def lalonde(number, survey):
    data = pd.read_csv(Path(os.environ["ECONML_LITE_DATA"]) / f"lalonde_{survey}.csv.gz")
    y, d = data.pop("re78").to_numpy(float), data.pop("treat").to_numpy()
    return Draw(y, d, data.to_numpy(float), "att", NSW_EXPERIMENT)


def wager_athey(number, n=500):
    """Wager and Athey (2018), first experiment: one of ten variables confounds a zero effect."""
    random = np.random.default_rng(number)
    x = random.random((n, 10))
    d = random.random(n) < (1 + stats.beta.pdf(x[:, 0], 2, 4)) / 4
    return Draw(2 * x[:, 0] - 1 + random.standard_normal(n), d, x, "ate", 0)


def chernozhukov(number, n=500):
    """The partially linear model behind Figure 1 of Chernozhukov et al. (2018)."""
    random = np.random.default_rng(number)
    x, _ = autoregressive(random, n, 20, 0.7)
    d = x[:, 0] + expit(x[:, 2]) / 4 + random.standard_normal(n)
    y = d / 2 + expit(x[:, 0]) + x[:, 2] / 4 + random.standard_normal(n)
    return Draw(y, d, x, "slope", 0.5)


def hahn(number, n=500):
    """Hahn, Murray and Carvalho (2020), nonlinear and heterogeneous: the prognosis selects."""
    random = np.random.default_rng(number)
    normal, flag, level = (
        random.standard_normal((n, 3)),
        random.integers(2, size=n),
        random.integers(3, size=n),
    )
    prognosis = -6 + np.array([2, -1, -4])[level] + 6 * np.abs(normal[:, 2] - 1)
    chance = 0.8 * stats.norm.cdf(3 * prognosis / prognosis.std() - normal[:, 0] / 2)
    d = random.random(n) < chance + 0.05 + random.random(n) / 10
    y = prognosis + d * (1 + 2 * normal[:, 1] * flag) + random.standard_normal(n)
    return Draw(y, d, np.c_[normal, flag, level == 1, level == 2], "ate", 1)


class Design(NamedTuple):
    draw: object
    is_linear: bool = False  # whether the peers are given the Lasso, in place of boosting
    most_draws: int = 10**9


DESIGNS = {
    "Kang-Schafer, ATE": Design(partial(kang_schafer, estimand="ate")),
    "Kang-Schafer, slope": Design(partial(kang_schafer, estimand="slope")),
    "Dense, 200 x 100": Design(partial(many_controls, n=200, p=100, power=1), True),
    "Dense, 100 x 200": Design(partial(many_controls, n=100, p=200, power=1), True),
    "Sparse, 100 x 200": Design(partial(many_controls, n=100, p=200, power=2), True),
    "Nie-Wager A": Design(nie_wager_a),
    "Nie-Wager C": Design(nie_wager_c),
    "Jump": Design(jump),
    "Linear": Design(linear, True),
    "Blocked": Design(blocked, True),
    "IHDP": Design(ihdp, most_draws=100),
    "LaLonde, CPS": Design(partial(lalonde, survey="cps"), most_draws=1),
    "LaLonde, PSID": Design(partial(lalonde, survey="psid"), most_draws=1),
    # These three played no part in the design of the default.
    "Wager-Athey": Design(wager_athey),
    "Chernozhukov et al.": Design(chernozhukov, True),
    "Hahn-Murray-Carvalho": Design(hahn),
    # Our own. The search for products and jumps was developed on the first.
    "Rough, 5,000 rows": Design(rough),
    "Kinked, 4,000 rows": Design(kinked),
}
