"""The Dask engine on this machine's cores: the bytes that reach the client, a race with dask-ml, and a projection.

    python -m benchmarks.cluster

Both libraries start from the Parquet file, on the same warm workers, and must reach the same gap. dask-ml is given
its best case: the faster of two solvers, each stopped at the first iteration that is close enough.
"""

import tempfile
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pyarrow.parquet as pq
from dask_ml.linear_model import LogisticRegression
from distributed import Client
from scipy.special import expit

import corefit
from benchmarks.files import GROUP_ROWS, written
from benchmarks.options import scaled, section_parser
from benchmarks.relay import counted_client
from benchmarks.timing import seconds
from corefit.coresets.sampling import Gather
from corefit.engines.base import MapReduce
from corefit.engines.dask import Dask, local_cluster
from corefit.engines.dataset import unchanged
from corefit.parallel import cores

ALPHA, GAP = 0.5, 1e-6  # this alpha is dask-ml's C = 1
PROJECTED_ROWS, PROJECTED_WORKERS = 10**10, 100


def gap_of(path: Path, coef: np.ndarray, intercept: float) -> float:
    """½·gᵀH⁻¹g / F with the exact gradient and Hessian, in NumPy alone. This near the optimum it is the gap."""
    beta, ridge = np.append(coef, intercept).astype(float), np.append(np.full(len(coef), 2 * ALPHA), 0)
    value, gradient, hessian = ridge @ beta**2 / 2, ridge * beta, np.diag(ridge)
    for batch in pq.ParquetFile(path).iter_batches(2**14):
        rows = np.array([column.to_numpy() for column in batch.columns], float)
        y, rows[-1] = rows[-1].copy(), 1
        z = beta @ rows
        p = expit(z)
        value += np.sum(np.logaddexp(0, z) - y * z)
        gradient += rows @ (p - y)
        rows *= np.sqrt(p * (1 - p))
        hessian += rows @ rows.T
    return float(gradient @ np.linalg.solve(hessian, gradient) / 2 / value)


def fit(path: Path) -> corefit.Model:
    return corefit.fit(path, "y", alpha=ALPHA, tol=GAP, seed=0, engine="dask")


def peer(path: Path, solver: str, iterations: int) -> tuple[float, float]:
    """dask-ml's seconds and gap. The rows are read once, and kept in the workers' memory."""
    start = time.perf_counter()
    rows = dd.read_parquet(path, split_row_groups=True).to_dask_array().persist().compute_chunk_sizes()
    model = LogisticRegression(C=1 / (2 * ALPHA), solver=solver, max_iter=iterations, tol=1e-12)
    with warnings.catch_warnings(action="ignore"):
        model.fit(rows[:, :-1], rows[:, -1])
    return time.perf_counter() - start, gap_of(path, model.coef_, model.intercept_)


def best_peer(trial: Path, path: Path, solver: str) -> tuple[int, float, float]:
    """The fewest iterations are found on a small file of the same rows, and raised if the large one needs more."""
    gaps = {}
    for count in range(2, 20):
        gaps[count] = peer(trial, solver, count)[1]
        if gaps[count] <= GAP:
            break
    # dask-ml penalises standardised columns and the intercept, which on few rows can leave a floor above the gap.
    iterations = next(count for count, gap in gaps.items() if gap <= max(GAP, 2 * min(gaps.values())))
    for count in range(iterations, iterations + 5):
        took, gap = peer(path, solver, count)
        if gap <= GAP:
            break
    return count, took, gap


def print_race(trial: Path, path: Path, model: corefit.Model, ours: float) -> None:
    print(f"| corefit, {model.passes} passes | {ours:.1f} | {gap_of(path, model.coef, model.intercept):.0e} | 1 |")
    for solver in ("lbfgs", "newton"):
        count, took, gap = best_peer(trial, path, solver)
        short = "" if gap <= GAP else ", short of the gap"
        print(f"| dask-ml `{solver}`, {count} iterations{short} | {took:.1f} | {gap:.0e} | {took / ours:.1f} |")


@dataclass(frozen=True)
class NoRows:
    def batches(self) -> Iterator[None]:
        return iter(())


def print_projection(sizes: list[int], times: list[float], passes: int, workers: int) -> None:
    """T = fixed + rows·per_row / workers + passes·parts·per_part, from two fits and a pass over empty parts."""
    grad = (times[1] - times[0]) / (sizes[1] - sizes[0])
    per_row, fixed = grad * workers, max(times[0] - grad * sizes[0], 0)
    per_part = seconds(lambda: Dask().fold(MapReduce(Gather(), unchanged), [NoRows()] * 1000, lambda: None)) / 1000
    reading = PROJECTED_ROWS * per_row / PROJECTED_WORKERS
    scheduling = passes * PROJECTED_ROWS / GROUP_ROWS * per_part
    print("\n| Cost | Measured here | Projection for 10¹⁰ rows on 100 workers, seconds |\n|---|---|---|")
    print(f"| A row in all {passes} passes, on one worker | {per_row * 1e9:.0f} ns | {reading:.0f} |")
    print(f"| Scheduling a part of {GROUP_ROWS:,} rows in one pass | {per_part * 1e3:.1f} ms | {scheduling:.0f} |")
    print(f"| Opening, and the small fits on the client | {fixed:.1f} s | {fixed:.0f} |")
    print(f"| Total: a projection, not a measurement | | {reading + scheduling + fixed:.0f} |")


def main() -> None:
    rows, workers = scaled(3e6, section_parser(__doc__).parse_args().scale), cores()
    sizes = [rows // 10, rows]
    with tempfile.TemporaryDirectory() as folder, local_cluster(workers) as cluster:
        trial, small, large = (
            written(Path(folder, f"{count}.parquet"), count, min(-(-count // (5 * workers)), GROUP_ROWS))
            for count in (rows // 100, *sizes)
        )
        print("| `fit` on Parquet, 32 float32 columns | File, MB | Reaches the client, MB |\n|---|---|---|")
        with counted_client(cluster) as traffic:
            for count, path in zip(sizes, (small, large), strict=True):
                before, model = traffic.received, fit(path)
                print(
                    f"| {count:,} rows | {path.stat().st_size / 1e6:,.0f} | {(traffic.received - before) / 1e6:.1f} |"
                )
        with Client(cluster):
            times = [seconds(partial(fit, path)) for path in (small, large)]
            print(f"\n| {rows:,} rows on {workers} workers | Seconds | Gap | Times corefit's time |\n|---|---|---|---|")
            print_race(trial, large, model, times[1])
            print_projection(sizes, times, model.passes, workers)


if __name__ == "__main__":
    main()
