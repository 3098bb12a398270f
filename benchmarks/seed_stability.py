"""How much does the seed move el.dml's default estimate? python -m benchmarks.seed_stability"""

import time

import numpy as np

import econml_lite as el

from .inputs import PENSION_CONTROLS

MODELS = {
    "ajr": ("GDP ~ Exprop | Latitude + Africa + Asia + Namer + Samer | logMort", "slope"),
    "cps2012": ("wage ~ female | poly(exp,3) + educ + region", "slope"),
    "pension": ("net_tfa ~ e401 | " + " + ".join(PENSION_CONTROLS), "ate"),
}

if __name__ == "__main__":
    for name, (formula, estimand) in MODELS.items():
        data, start = el.load_data(name), time.perf_counter()
        fits = [el.dml(formula, data, estimand=estimand, seed=seed) for seed in range(10)]
        seconds = (time.perf_counter() - start) / len(fits)
        coef, se = np.array([[fit.coef.iloc[0], fit.se.iloc[0]] for fit in fits]).T
        ratio = coef.std(ddof=1) / se.mean()
        print(f"{name}: {coef.mean():.4g} ({se.mean():.3g}), sd / se {ratio:.3f}, {seconds:.1f} s")
