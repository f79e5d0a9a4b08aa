"""`corefit fit` on Parquet files larger than memory: its time and peak memory, beside one read of the same files.

    python -m benchmarks.files

One file of a twentieth of the rows is written to a temporary folder (TMPDIR), and hard-linked as often as is needed.
So the disk and the file cache hold it once, while corefit reads and decodes every link as a file of its own.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import corefit
from benchmarks.markdown import print_table
from benchmarks.options import scaled, section_parser
from benchmarks.reference import GAP, Objective, beta_of
from benchmarks.synthetic import heavy_tailed, labels
from benchmarks.timing import seconds

ROWS, WIDTH, GROUP_ROWS, LINKS = 10**8, 32, 2**20, 20
ALPHA = 0.5


def write_parquet(path: Path, rows: int, group_rows: int = GROUP_ROWS) -> None:
    """Heavy-tailed float32 columns and a label y."""
    X = heavy_tailed(rows, WIDTH, np.float32)
    y = labels(X)

    def group(rows: slice) -> pa.Table:
        return pa.table({f"x{column}": X[rows, column].copy() for column in range(WIDTH)} | {"y": y[rows]})

    with pq.ParquetWriter(path, group(slice(0)).schema, use_dictionary=False) as writer:
        for start in range(0, rows, group_rows):
            writer.write_table(group(slice(start, start + group_rows)), row_group_size=group_rows)


def written(path: Path, rows: int, group_rows: int = GROUP_ROWS) -> Path:
    """In another process, since a child's peak memory starts at its parent's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(write_parquet, path, rows, group_rows).result()
    return path


def linked(file: Path, count: int) -> Path:
    """A folder that holds `file` under `count` names."""
    folder = file.with_name(f"{file.stem}-{count}")
    folder.mkdir()
    for at in range(count):
        (folder / f"part-{at:03}.parquet").hardlink_to(file)
    return folder


def fit_command(folder: Path) -> tuple[float, float]:
    """The command's seconds, start-up included, and its peak resident megabytes. It saves its model beside `folder`."""
    arguments = ["fit", folder, "--target", "y", "--alpha", str(ALPHA), "--tol", str(GAP), "--seed", "0"]
    arguments += ["--output", folder.with_suffix(".json")]
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", "corefit", *arguments], stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"corefit fit {folder} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def read_only(folder: Path) -> None:
    """Every row group into an Arrow table, on all cores."""
    for path in folder.iterdir():
        with pq.ParquetFile(path) as file:
            for group in range(file.num_row_groups):
                file.read_row_group(group)


def row(one_file: Objective, folder: Path, note: str, took: float, peak: float) -> list[str]:
    links = len(list(folder.iterdir()))
    # Repeating every row gives the same relative gap as dividing the penalty.
    rows, objective = links * len(one_file.y), replace(one_file, alpha=ALPHA / links)
    model = corefit.load(folder.with_suffix(".json"))
    if f"{rows:,} rows" not in repr(model):
        raise SystemExit(f"corefit did not read all {rows:,} rows of {folder}.")
    beta = beta_of(model.coef, model.intercept)
    size, read = sum(path.stat().st_size for path in folder.iterdir()), seconds(partial(read_only, folder))
    return [
        f"{rows:,} rows{note}",
        f"{size / 1e9:.2f}",
        f"{took:.1f}",
        str(model.passes),
        f"{peak:,.0f}",
        f"{objective(beta) / objective.minimum(beta) - 1:.0e}",
        f"{read:.1f}",
    ]


def main() -> None:
    each = scaled(ROWS / LINKS, section_parser(__doc__).parse_args().scale)
    with tempfile.TemporaryDirectory() as folder:
        grouped, single = written(Path(folder, "grouped"), each), written(Path(folder, "single"), each, each)
        cases = [(linked(grouped, LINKS // 10), ""), (linked(grouped, LINKS), "")]
        cases.append((linked(single, 1), ", one row group"))
        fit_command(linked(grouped, 1))  # leaves compiled code and the libraries in their caches
        runs = [fit_command(path) for path, _ in cases]  # before this process reads any rows itself
        header = ["`corefit fit`, 32 float32 columns", "Files, GB", "Seconds", "Passes", "Peak memory, MB"]
        x = heavy_tailed(each, WIDTH, np.float32)
        one_file = Objective(x, labels(x))
        rows = (row(one_file, *case, *run) for case, run in zip(cases, runs, strict=True))
        print_table([*header, "True gap", "One read by PyArrow, s"], rows)


if __name__ == "__main__":
    main()
