import numpy as np
import pandas as pd
import pytest

import corefit


@pytest.fixture(scope="module")
def frame():
    random, rows = np.random.default_rng(0), 600
    a, b = random.standard_normal((2, rows))
    city = random.choice(["Bern", "Oslo", "Rome"], rows, p=[0.7, 0.2, 0.1])
    signal, years = a - b / 2 + 1.5 * (city == "Rome"), random.uniform(0.1, 2, rows)
    return pd.DataFrame(
        {
            "a": a,
            "b": b,
            "city": city,
            "years": years,
            "sold": np.where(signal + random.logistic(size=rows) > 0, "yes", "no"),
            "grade": np.digitize(signal + random.logistic(size=rows), [-1, 1]) + 3,
            "price": signal + random.standard_normal(rows),
            "claims": random.poisson(years * np.exp(signal / 3)),
        }
    )


@pytest.fixture(scope="module")
def fitted(frame):
    def fit(target, **options):
        return corefit.fit(corefit.Table(frame, features=["a", "b", "city"]), target, seed=0, tol=1e-12, **options)

    return fit
