"""Coresets against uniform samples, by scikit-learn's fits of the logistic loss at alpha 0.5."""

import numpy as np
from sklearn.linear_model import LogisticRegression


def times_below_uniform(x, y, cores, size):
    def objective(rows, labels, weights=None):
        fit = LogisticRegression(C=1, solver="newton-cholesky", tol=1e-12).fit(rows, labels, weights)
        return np.logaddexp(0, (1 - 2 * y) * fit.decision_function(x)).sum() + np.square(fit.coef_).sum() / 2

    samples = [np.random.default_rng(seed).choice(len(y), size, replace=False) for seed in range(9)]
    uniform = np.median([objective(x[at], y[at], np.full(size, len(y) / size)) for at in samples])
    ours, least = np.median([objective(core.X, core.y, core.weights) for core in cores]), objective(x, y)
    assert max(map(len, cores)) <= size
    return (uniform - least) / (ours - least)
