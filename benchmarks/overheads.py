"""What a fit costs beyond its passes: compiling, start-up, memory, weights and standardising. And `build` itself."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

import corefit
from benchmarks import synthetic
from benchmarks.markdown import print_table
from benchmarks.options import chosen, scaled, section_parser
from benchmarks.reference import GAP
from benchmarks.tables import CASES
from benchmarks.timing import seconds

SETTINGS = {"alpha": 0.5, "tol": GAP, "seed": 0}
SMALL_ROWS = 5000
FITS = """
import pickle, sys
from benchmarks.timing import once
from corefit import fit
data, target, settings = pickle.load(sys.stdin.buffer)
first, *later = (once(lambda: fit(data, target, **settings)) for _ in range(3))
print(first.seconds, min(run.seconds for run in later), first.megabytes, int("numba" in sys.modules))
"""


def medians(*works: Callable[[], object]) -> list[float]:
    """Return each call's median seconds over 5 rounds, after one that is not counted. Taking turns evens out noise."""
    rounds = [[seconds(work) for work in works] for _ in range(6)]
    return [median(times) for times in zip(*rounds[1:], strict=True)]


def process_row(name: str, data: Any, target: Any, cache: str) -> list[str]:
    """Fit in a new process that has imported corefit and holds the frame, with `cache` for compiled code."""
    command, environment = [sys.executable, "-c", FITS], os.environ | {"NUMBA_CACHE_DIR": cache}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as child:
        pickle.dump((data, target, SETTINGS), child.stdin, 5)
        first, later, megabytes, has_numba = map(float, child.communicate()[0].split())
    times = [f"{took:.2f}" for took in (first, later, first - later)]
    return [name, f"{len(target):,}", *times, f"{megabytes:,.0f}", "yes" if has_numba else "no"]


def process_rows(count: int) -> Iterator[list[str]]:
    frame, y = synthetic.mixed_frame(count)
    with tempfile.TemporaryDirectory() as cache:
        yield process_row("A small table, with an empty cache", frame[:SMALL_ROWS], y[:SMALL_ROWS], cache)
        yield process_row("The first on a machine, which compiles", frame, y, cache)
        yield process_row("A later one", frame, y, cache)
        text = synthetic.as_text(frame)
        yield process_row("The first with text columns", text, y, cache)
        yield process_row("A later one with text columns", text, y, cache)
        for file in filter(Path.is_file, Path(cache).rglob("*")):
            os.truncate(file, file.stat().st_size // 2)
        yield process_row("One that finds the cache's files cut in half", frame, y, cache)


def dense_rows(count: int, dtype: type) -> Iterator[list[str]]:
    x, name = synthetic.heavy_tailed(count, 32, dtype), f"{count:,} × 32 {dtype.__name__}"
    y = synthetic.labels(x)

    def row(measure: str, base_name: str, took: float, base: float) -> list[str]:
        return [measure, name, f"{took:.3f}", base_name, f"{base:.3f}", f"{took / base:.2f}"]

    # These two do not take turns, since BLAS's threads spin after a product and would slow the other.
    [floor] = medians(partial(np.matmul, x, np.ones(32, dtype)))
    [build] = medians(partial(corefit.build, x, y, alpha=0.5, seed=0))
    yield row("`build`", "one `X @ θ`", build, floor)
    if dtype is np.float64:
        fit, weights = partial(corefit.fit, x, y, **SETTINGS), synthetic.row_weights(count)
        plain, weighted, standardised = medians(fit, partial(fit, weights=weights), partial(fit, standardize=True))
        yield row("`fit` with `weights`", "a plain `fit`", weighted, plain)
        yield row("`fit` with `standardize`", "a plain `fit`", standardised, plain)


def command_rows() -> Iterator[list[str]]:
    program, bank = [sys.executable, "-m", "corefit"], CASES["bank-full"].path
    commands = [
        ("`import corefit`, with Python's own start", [sys.executable, "-c", "import corefit"]),
        ("`corefit --help`", [*program, "--help"]),
        ("`corefit fit` on bank-full", [*program, "fit", bank, "--target", "y"]),
    ]
    for name, command in commands[: 2 + bank.exists()]:
        [took] = medians(partial(subprocess.run, command, check=True, capture_output=True))
        yield [name, f"{took:.2f}"]


def main() -> None:
    options = section_parser(__doc__, has_cases=True).parse_args()
    process = ["A new process that fits the frame", "Rows", "First fit, s", "A later fit, s", "Difference, s"]
    tables = {
        "compiling": (
            [*process, "Peak beyond the frame, MB", "Loads Numba"],
            process_rows(scaled(5e6, options.scale)),
        ),
        "dense": (
            ["Measure", "Input", "Seconds", "Against", "Its seconds", "Ratio"],
            (row for dtype in (np.float64, np.float32) for row in dense_rows(scaled(1e7, options.scale), dtype)),
        ),
        "commands": (["In a new process", "Seconds"], command_rows()),
    }
    for name in chosen(tables, options.only):
        print_table(*tables[name])


if __name__ == "__main__":
    main()
