"""Scoring and predicting from Parquet, beside pandas and scikit-learn: python -m benchmarks.evaluation"""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn import metrics

import corefit
from benchmarks.options import scaled, section_parser
from benchmarks.timing import best_of_two

WIDTH = 16


def peer_probabilities(model: corefit.Model, path: Path) -> tuple[pd.DataFrame, np.ndarray]:
    frame = pd.read_parquet(path)
    return frame, expit(frame[list(model.features)].to_numpy() @ model.coef + model.intercept)


def peer_metrics(model: corefit.Model, path: Path) -> dict[str, float]:
    frame, p = peer_probabilities(model, path)
    return {
        "log_loss": metrics.log_loss(frame.y, p),
        "auc": metrics.roc_auc_score(frame.y, p),
        "pr_auc": metrics.average_precision_score(frame.y, p),
        "accuracy": metrics.accuracy_score(frame.y, p > 0.5),
        "brier": metrics.brier_score_loss(frame.y, p),
    }


def peer_csv(model: corefit.Model, path: Path, output: Path) -> None:
    frame, p = peer_probabilities(model, path)
    pd.DataFrame({"id": frame.id, "prediction": p > 0.5, "probability_true": p}).to_csv(output, index=False)


def main() -> None:
    rows, random = scaled(3e6, section_parser(__doc__).parse_args().scale), np.random.default_rng(0)
    x = random.standard_normal((rows, WIDTH))
    frame = pd.DataFrame(x).add_prefix("x").assign(y=x[:, :4].sum(axis=1) + random.logistic(size=rows) > 3)
    model = corefit.fit(frame[: rows // 10], "y", seed=0)
    with tempfile.TemporaryDirectory() as folder:
        path, ours, theirs = (Path(folder, name) for name in ("rows.parquet", "ours.csv", "theirs.csv"))
        frame.assign(id=np.arange(rows)).to_parquet(path, row_group_size=2**17)
        scoring, found = best_of_two(lambda: corefit.evaluate(model, path).metrics)
        peer_scoring, exact = best_of_two(lambda: peer_metrics(model, path))
        writing, _ = best_of_two(lambda: model.write_predictions(path, ours, keep=["id"]))
        peer_writing, _ = best_of_two(lambda: peer_csv(model, path, theirs))
        apart = (pd.read_csv(ours).probability_true - pd.read_csv(theirs).probability_true).abs().max()
    print(f"| {rows:,} × {WIDTH}, logistic | corefit | pandas and scikit-learn | Times faster | Largest difference |")
    print("|---|---|---|---|---|")
    for job, own, peer, difference in [
        ("Five metrics", scoring, peer_scoring, max(abs(found[name] - value) for name, value in exact.items())),
        ("Predictions to CSV", writing, peer_writing, apart),
    ]:
        print(f"| {job} | {own:.2f} s | {peer:.2f} s | {peer / own:.1f} | {difference:.0e} |")


if __name__ == "__main__":
    main()
