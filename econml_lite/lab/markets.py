"""Simulated markets: prices that anticipate demand, and job advertisements."""

import numpy as np
import pandas as pd

from ..errors import check_count, check_number, verb
from ..numerics.matrix import check_memory

SEASONS = {"spring": 1 / 3, "summer": 0.0, "autumn": 2 / 3, "winter": 1.0}  # how high demand is
TRADES = {
    "software": "python database server cloud code testing network security backend deploy",
    "care": "patient nurse clinic ward elderly medication shifts therapy hygiene visits",
    "logistics": "warehouse driver delivery forklift pallets route stock loading freight depot",
}
COMMON_WORDS = "the and with for our team experience apply"
WORDS_IN_AD = 60


@verb
def demand(
    n: int = 400, p: int = 0, *, relevant: int = 5, elasticity: float = -1.0, seed: int = 0
) -> pd.DataFrame:
    """A seller raises the price when demand will be high, so the demand curve seems to slope up.

    With s from 0 in summer to 1 in winter, and h the standardised sum of the relevant x,
    log(price) = 3 + 0.6 s + 0.3 h + 0.12 v and
    log(sales) = 8 + elasticity log(price) + 1.5 s + 0.7 h + 0.1 e, with x, e, v ~ N(0, 1).

    Parameters
    ----------
    n
        The number of markets.
    p
        The number of possible confounders x1, x2, ..., beside the season.
    relevant
        How many of them, from x1 on, do move the price and the sales; all, if p is smaller.
    elasticity
        The true coefficient on log(price).
    seed
        Fixes the sample.

    Examples
    --------
    >>> list(el.lab.demand(p=2))
    ['sales', 'price', 'season', 'x1', 'x2']
    """
    for option, value, least in (("n", n, 2), ("p", p, 0), ("relevant", relevant, 0)):
        check_count(option, value, least)
    check_count("seed", seed, 0)
    check_number("elasticity", elasticity, "a number from -50 to 50", lambda v: abs(v) <= 50)
    check_memory(n, p + 3, "This simulation")
    rng = np.random.default_rng(seed)
    season = rng.integers(len(SEASONS), size=n)
    high, (e, v) = np.array(list(SEASONS.values()))[season], rng.normal(size=(2, n))
    x = rng.normal(size=(n, p))
    index = x[:, :relevant].sum(axis=1) / np.sqrt(min(relevant, p) or 1)
    log_price = 3 + 0.6 * high + 0.3 * index + 0.12 * v
    log_sales = 8 + elasticity * log_price + 1.5 * high + 0.7 * index + 0.1 * e
    columns = {
        "sales": np.exp(log_sales),
        "price": np.exp(log_price),
        "season": pd.Categorical.from_codes(season, pd.Index(list(SEASONS))),
    }
    frame = pd.DataFrame(columns | {f"x{j + 1}": x[:, j] for j in range(p)})
    frame.attrs["truth"] = elasticity
    return frame


@verb
def job_ads(n: int = 600, *, effect: float = -2.0, seed: int = 0) -> pd.DataFrame:
    """Remote jobs pay more because they are in software, which only the text of the `ad` reveals.

    Each job mixes three trades. With s its share of software, P(remote) = 0.1 + 0.8 s and
    pay = 20 + 15 s + effect remote + 2 e, with e ~ N(0, 1). Its words are drawn from its trades.

    Parameters
    ----------
    n
        The number of jobs.
    effect
        The true effect of `remote` on hourly `pay`.
    seed
        Fixes the sample.
    """
    check_count("n", n, 2)
    check_count("seed", seed, 0)
    check_number("effect", effect, "a finite number", np.isfinite)
    check_memory(n, 4 * WORDS_IN_AD, "This simulation")
    rng = np.random.default_rng(seed)
    mix = rng.dirichlet(np.full(len(TRADES), 0.3), n)
    words = np.array([own.split() for own in TRADES.values()])
    # The first words of a trade are the commonest, as in real text.
    frequency = 1 / np.arange(2, words.shape[1] + 2)
    rank = rng.choice(words.shape[1], (n, WORDS_IN_AD), p=frequency / frequency.sum())
    trade = (rng.random((n, WORDS_IN_AD, 1)) > mix.cumsum(axis=1)[:, None, :-1]).sum(axis=2)
    filler = rng.choice(COMMON_WORDS.split(), (n, WORDS_IN_AD))
    texts = np.where(rng.random((n, WORDS_IN_AD)) < 0.2, filler, words[trade, rank])
    remote = (rng.random(n) < 0.1 + 0.8 * mix[:, 0]).astype(int)
    pay = 20 + 15 * mix[:, 0] + effect * remote + 2 * rng.normal(size=n)
    frame = pd.DataFrame({"pay": pay, "remote": remote, "ad": [" ".join(ad) for ad in texts]})
    frame.attrs["truth"] = effect
    return frame
