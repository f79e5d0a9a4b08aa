"""`corefit fit` on Parquet files larger than memory: peak memory, growth with the rows, and a pass against a read.

    python -m benchmarks.files [--rows 100000000]

The files go in a temporary folder (TMPDIR), and take 130 bytes a row.
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.synthetic import heavy_tailed, labels
from benchmarks.timing import best_of_two

WIDTH, GROUP_ROWS, DISTINCT_ROWS = 32, 2**20, 10_000_000


def write_parquet(path: Path, rows: int, group_rows: int = GROUP_ROWS) -> None:
    """Heavy-tailed float32 columns and a label y. Past ten million, the rows repeat, which is quicker to make."""
    X = heavy_tailed(min(rows, DISTINCT_ROWS), WIDTH, np.float32)
    table = pa.table({f"x{column}": X[:, column].copy() for column in range(WIDTH)} | {"y": labels(X)})
    with pq.ParquetWriter(path, table.schema, use_dictionary=False) as writer:
        for start in range(0, rows, len(table)):
            writer.write_table(table[: rows - start], row_group_size=group_rows)


def written(path: Path, rows: int, group_rows: int = GROUP_ROWS) -> Path:
    """In another process, since a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(write_parquet, path, rows, group_rows).result()
    return path


def fit_command(path: Path) -> tuple[float, float]:
    """The command's seconds, start-up included, and its peak resident megabytes."""
    program = shutil.which("corefit", path=Path(sys.executable).parent) or "corefit"
    start = time.perf_counter()
    with subprocess.Popen([program, "fit", path, "--target", "y", "--seed", "0"], stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"corefit fit {path} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def read_only(path: Path) -> None:
    """Every row group into an Arrow table, on all cores."""
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            file.read_row_group(group)


def gradient_pass(path: Path, small: Path) -> Callable[[], object]:
    """The loss and its gradient on all rows of `path`, opening included: the pass that `fit` repeats."""
    from corefit.coresets.survey import survey
    from corefit.design.problem import Settings
    from corefit.engines.dataset import Prepare, Scanner
    from corefit.engines.threads import Threads
    from corefit.io.roles import Roles
    from corefit.solvers.derivatives import Derivatives

    def scanner(file: Path) -> Scanner:
        return Scanner(Threads().open(file, Roles("y")), Threads())

    problem = survey(scanner(small), Settings.checked("logistic", "l2", 1.0, None, None, True, False), 0).problem
    task = Derivatives(problem.objective.loss, np.full((WIDTH + 1, 1), 0.1))
    return lambda: scanner(path).scan(task, Prepare(problem, (str(path),), bulk=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        if (room := shutil.disk_usage(folder).free // 200) < rows:
            print(f"The disk has room for {room:,} rows, not {rows:,}.\n")
            rows = room
        small, large = written(Path(folder, "small.parquet"), rows // 10), written(Path(folder, "large.parquet"), rows)
        single = written(Path(folder, "single.parquet"), rows // 10, rows // 10)
        fit_command(large)  # leaves compiled code and the libraries in their caches
        cases = [(rows // 10, "", small), (rows, "", large), (rows // 10, ", one row group", single)]
        runs = [fit_command(path) for _, _, path in cases]
        print("| `corefit fit`, 32 float32 columns | File, GB | Seconds | Peak memory, MB |\n|---|---|---|---|")
        for (count, note, path), (took, peak) in zip(cases, runs, strict=True):
            print(f"| {count:,} rows{note} | {path.stat().st_size / 1e9:.2f} | {took:.1f} | {peak:.0f} |")
        read, scan = best_of_two(lambda: read_only(large))[0], best_of_two(gradient_pass(large, small))[0]
    print("\n| Measure | Value | Target |\n|---|---|---|")
    print(f"| Peak memory at {rows:,} rows | {runs[1][1]:.0f} MB | under 1,000 MB |")
    print(f"| Time for ten times the rows | {runs[1][0] / runs[0][0]:.1f} times | at most 11 |")
    print(f"| Memory for ten times the rows | {runs[1][1] / runs[0][1]:.2f} times | 1 |")
    print(f"| A pass ({scan:.1f} s) against pyarrow's read ({read:.1f} s) | {scan / read:.2f} times | at most 2 |")


if __name__ == "__main__":
    main()
