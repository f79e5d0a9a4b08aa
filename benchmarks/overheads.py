"""What a fit costs beyond its passes: serial work, compiling, start-up and memory. And `build` against one read."""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np

import corefit
from benchmarks import synthetic, timing
from benchmarks.markdown import print_table
from benchmarks.tables import CASES
from corefit import parallel

SETTINGS = {"alpha": 0.5, "tol": 1e-5, "seed": 0}
TWO_FITS = """
import pickle, sys
from benchmarks.timing import once
from corefit import fit
data, target, settings = pickle.load(sys.stdin.buffer)
first, second = (once(lambda: fit(data, target, **settings)) for _ in range(2))
print(first.seconds, second.seconds, first.megabytes)
"""


def seconds(work: Callable[[], object], runs: int = 5) -> float:
    """The median, after one run that is not counted."""
    return median(timeit.repeat(work, number=1, repeat=runs + 1)[1:])


@dataclass
class SerialMap:
    """Stands in for `ordered_map`. It works on one thread, and adds up the time that several would have shared."""

    shared: float = 0.0

    def __call__(self, work: Callable[[Any], Any], items: Iterable[Any], threads: int) -> Iterator[Any]:
        count, unshared = 0, 0.0
        for count, item in enumerate(items, 1):
            before, start = self.shared, timeit.default_timer()
            result = work(item)
            # What a map inside `work` has shared is counted already. A map of one item shares nothing more.
            unshared += timeit.default_timer() - start - (self.shared - before)
            if threads > 1 and count > 1:
                self.shared, unshared = self.shared + unshared, 0.0
            yield result


def serial_share(fit: Callable[..., object]) -> float:
    """The share of a fit on one thread that a second could not help with, as the median of 5 runs.

    The fit is planned for two threads, so that a map that stays on one thread even then counts as serial.
    """
    real, shares = parallel.ordered_map, []
    users = [module for name, module in sys.modules.items() if name.startswith("corefit.")]
    for _ in range(5):
        with ExitStack() as patches:
            serial = SerialMap()
            for module in (module for module in users if vars(module).get("ordered_map") is real):
                patches.enter_context(patch.object(module, "ordered_map", serial))
            took = timing.seconds(partial(fit, engine="threads:2"))
        shares.append(1 - serial.shared / took)
    return median(shares)


def threads_row(name: str, data: Any, target: Any, loss: str) -> list[str]:
    fit = partial(corefit.fit, data, target, loss=loss, **SETTINGS)
    one, two = (seconds(partial(fit, engine=f"threads:{count}")) for count in (1, 2))
    return [f"{name}, {loss}", f"{one:.2f}", f"{two:.2f}", f"{one / two:.2f}", f"{serial_share(fit):.0%}"]


def build_row(name: str, x: np.ndarray, y: np.ndarray) -> list[str]:
    floor = seconds(partial(np.matmul, x, np.ones(x.shape[1], x.dtype)))
    build = seconds(partial(corefit.build, x, y, alpha=0.5, seed=0))
    return [f"`build` on {name} ({build:.2f} s), against one `X @ θ` ({floor:.3f} s)", f"{build / floor:.1f} times"]


def dense_rows(count: int, dtype: type) -> tuple[list[list[str]], list[str]]:
    """Rows for the table of threads, and the row for `build`."""
    x, name = synthetic.heavy_tailed(count, 32, dtype), f"{count:,} × 32 {dtype.__name__}"
    y, fits = synthetic.labels(x), []
    if dtype is np.float64:
        fits = [threads_row(name, x, y, loss) for loss in ("logistic", "squared_hinge")]
        fits.append(threads_row(name, x, synthetic.responses(x), "quantile:0.9"))
    return fits, build_row(name, x, y)


def process_row(name: str, data: Any, target: Any, cache: str) -> list[str]:
    """Two fits in a new process that has imported corefit and holds the frame, with `cache` for compiled code."""
    command, environment = [sys.executable, "-c", TWO_FITS], os.environ | {"NUMBA_CACHE_DIR": cache}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as child:
        pickle.dump((data, target, SETTINGS), child.stdin, 5)
        first, second, megabytes = map(float, child.communicate()[0].split())
    return [name, f"{first:.2f}", f"{second:.2f}", f"{first - second:.2f}", f"{megabytes:,.0f}"]


def frame_rows(count: int) -> tuple[list[str], list[list[str]]]:
    """The row for the table of threads, and the rows for new processes."""
    frame, y = synthetic.mixed_frame(count)
    with tempfile.TemporaryDirectory() as cache:
        processes = [
            process_row("The first on a machine, which compiles", frame, y, cache),
            process_row("A later one", frame, y, cache),
        ]
        text = synthetic.as_text(frame)
        process_row("Text may need code of its own", text, y, cache)
        processes.append(process_row("A later one, with text columns", text, y, cache))
    return threads_row(f"{count:,} rows of the frame", frame, y, "logistic"), processes


def start_up_rows() -> Iterator[list[str]]:
    program, bank = [sys.executable, "-m", "corefit"], CASES["bank-full"].path
    commands = [
        ("`import corefit`, with Python's own start", [sys.executable, "-c", "import corefit"]),
        ("`corefit --help`", [*program, "--help"]),
        ("`corefit fit` on bank-full, in a new process", [*program, "fit", bank, "--target", "y"]),
    ]
    for name, command in commands[: 2 + bank.exists()]:
        yield [name, f"{seconds(partial(subprocess.run, command, check=True, capture_output=True)):.2f} s"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the rows, for a trial")
    scale = parser.parse_args().scale
    frame_fit, processes = frame_rows(int(5e6 * scale))
    header = ["A new process that fits the frame", "First fit, s", "Second fit, s", "Difference, s"]
    print_table([*header, "Peak beyond the frame, MB"], processes)
    (fits, double), (_, single) = (dense_rows(int(1e7 * scale), dtype) for dtype in (np.float64, np.float32))
    print_table(["`fit`", "One thread, s", "Two, s", "Times faster", "Serial share of one thread"], [frame_fit, *fits])
    print_table(["Measure", "Value"], [double, single, *start_up_rows()])


if __name__ == "__main__":
    main()
