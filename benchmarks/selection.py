"""Cross-validation of 20 values of C on 5 folds, beside scikit-learn's `LogisticRegressionCV`.

Run `python -m benchmarks.selection`. Both use the same folds and score by log loss. scikit-learn runs each of its two
fastest solvers at its default `tol`, on every core. Regret is by the validation losses of its Newton solver.
"""

import time
from typing import Any

import numpy as np
from sklearn import linear_model

from benchmarks import synthetic
from benchmarks.options import scaled, section_parser
from corefit import estimators
from corefit.parallel import cores

SHARED = {
    "Cs": 20,
    "cv": 5,
    "scoring": "neg_log_loss",
    "l1_ratios": (0.0,),
    "use_legacy_attributes": False,
    "tol": 1e-4,
}


def timed(model: Any, x: np.ndarray, y: np.ndarray) -> tuple[Any, float]:
    start = time.perf_counter()
    return model.fit(x, y), time.perf_counter() - start


def main() -> None:
    parser = section_parser(__doc__)
    parser.add_argument("--correlated", action="store_true", help="correlated columns of unequal scales")
    options = parser.parse_args()
    x = synthetic.heavy_tailed(scaled(2e6, options.scale), 32, correlated=options.correlated)
    y = synthetic.labels(x)
    estimators.LogisticRegressionCV(**SHARED).fit(x, y)  # loads the compiled code
    runs = {"corefit": timed(estimators.LogisticRegressionCV(**SHARED), x, y)}
    for solver in ("lbfgs", "newton-cholesky"):
        peer = linear_model.LogisticRegressionCV(**SHARED, solver=solver, n_jobs=cores())
        runs[f"scikit-learn `{solver}`"] = timed(peer, x, y)
    losses = -runs["scikit-learn `newton-cholesky`"][0].scores_.mean(axis=(0, 1))
    print(f"| {len(y):,} × 32, tol=1e-4 | Seconds | Times corefit's | C | Its validation loss above the best |")
    print("|---|---|---|---|---|")
    for name, (model, seconds) in runs.items():
        regret = losses[np.argmin(np.abs(model.Cs_ - model.C_))] - losses.min()
        print(f"| {name} | {seconds:.2f} | {seconds / runs['corefit'][1]:.1f} | {model.C_:.2g} | {regret:.0e} |")


if __name__ == "__main__":
    main()
