"""LightGBM on a guided 5% of the rows, against uniform samples of 5% and 15% and all rows, by its loss on unseen rows.

Run as `python -m benchmarks.guided`. Every fit has the same settings, and stops early on the same validation rows.
"""

import warnings
from dataclasses import dataclass

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, mean_poisson_deviance

import corefit
from benchmarks.markdown import print_table
from benchmarks.options import chosen, scaled, section_parser
from benchmarks.tables import CASES, frame

NAMES = ("flights", "KDD", "Covertype", "freMTPL2freq")
SEEDS, SMALL, LARGE = 10, 0.05, 0.15
TREES, GUIDE_TREES, PATIENCE = 200, 50, 10
SETTINGS = {"reg_lambda": 1.0, "n_jobs": 1, "verbose": -1}  # without a ridge, one pure leaf can take a huge step


@dataclass(frozen=True)
class Rows:
    x: np.ndarray
    y: np.ndarray
    exposure: np.ndarray | None  # for counts

    def __getitem__(self, index: np.ndarray) -> "Rows":
        return Rows(self.x[index], self.y[index], None if self.exposure is None else self.exposure[index])

    def trees(self, count: int) -> lightgbm.LGBMModel:
        if self.exposure is None:
            return lightgbm.LGBMClassifier(n_estimators=count, **SETTINGS)
        return lightgbm.LGBMRegressor(objective="poisson", n_estimators=count, **SETTINGS)

    def target(self, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return what LightGBM learns, a class or a rate, and the weights, with a mean of 1."""
        weights = np.ones(len(self.y)) if weights is None else weights
        y, weights = (self.y, weights) if self.exposure is None else (self.y / self.exposure, weights * self.exposure)
        return y, weights / weights.mean()


def split(name: str) -> tuple[Rows, Rows, Rows]:
    """Return 80% of a table's rows to train on, 5% to stop on, and 15% to measure."""
    features, y = frame(name)
    is_counts = CASES[name].loss == "poisson"
    exposure = pd.read_csv(CASES[name].path, usecols=["Exposure"])["Exposure"].to_numpy() if is_counts else None
    rows = Rows(pd.get_dummies(features).to_numpy(np.float32), y, exposure)
    parts = np.split(np.random.default_rng(0).permutation(len(y)), [int(0.8 * len(y)), int(0.85 * len(y))])
    return rows[parts[0]], rows[parts[1]], rows[parts[2]]


def held_out_loss(sample: Rows, weights: np.ndarray | None, validation: Rows, test: Rows) -> float:
    (y, weights), (known, known_weights) = sample.target(weights), validation.target()
    model = sample.trees(TREES).fit(
        sample.x,
        y,
        sample_weight=weights,
        eval_set=[(validation.x, known)],
        eval_sample_weight=[known_weights],
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
    )
    if test.exposure is None:
        return log_loss(test.y, model.predict_proba(test.x))
    return mean_poisson_deviance(test.y, model.predict(test.x) * test.exposure)


def row(name: str, seeds: int) -> list[str]:
    train, *held = split(name)
    count, losses = len(train.y), []
    for seed in range(seeds):
        given = {"loss": CASES[name].loss, "exposure": train.exposure, "guide": train.trees(GUIDE_TREES)}
        core = corefit.build(train.x, train.y, **given, size=int(SMALL * count), seed=seed)
        order = np.random.default_rng(seed).permutation(count)
        uniform = [held_out_loss(train[order[: int(share * count)]], None, *held) for share in (SMALL, LARGE)]
        losses.append([held_out_loss(train[core.indices], core.weights, *held), *uniform])
    (guided, small, large), whole = np.median(losses, axis=0), held_out_loss(train, None, *held)
    wins = sum(own <= other for own, _, other in losses)
    cells = [f"{loss:#.4g}" for loss in (small, guided, large, whole)]
    return [name, f"{count:,}", *cells, f"{'yes' if guided <= large else 'no'} ({wins} of {seeds} seeds)"]


def main() -> None:
    options = section_parser(__doc__, has_cases=True).parse_args()
    warnings.simplefilter("ignore")
    header = ["Table", "Training rows", "Uniform 5%", "Guided 5%", "Uniform 15%", "All rows", "As good as uniform 15%"]
    present = [name for name in chosen(NAMES, options.only) if CASES[name].path.exists()]
    print_table(header, (row(name, scaled(SEEDS, options.scale)) for name in present))


if __name__ == "__main__":
    main()
