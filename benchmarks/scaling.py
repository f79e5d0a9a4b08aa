"""How a fit's time falls with the number of threads, and how much of a one-thread fit is serial.

    python -m benchmarks.scaling --threads 1 2 4 8 16

It needs only NumPy, SciPy, Numba, scikit-learn, pandas, PyArrow and threadpoolctl.
"""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache, partial
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
from threadpoolctl import threadpool_limits

import corefit
from benchmarks import synthetic
from benchmarks.markdown import print_table
from benchmarks.options import chosen, scaled, section_parser
from benchmarks.reference import GAP, Objective, OneHot, beta_by_name
from benchmarks.timing import repeated, seconds
from benchmarks.yardstick import add_yardstick_option, time_yardstick
from corefit import parallel

FRAME_ROWS, DENSE_ROWS = 5e6, 1e7
FRAME = "Frame, logistic"
DENSE = {
    "Dense, logistic": "logistic",
    "Dense, logistic with weights": "logistic",
    "Dense, squared hinge": "squared_hinge",
    "Dense, 0.9 quantile": "quantile:0.9",
}


@dataclass
class SerialMap:
    """Stands in for `ordered_map`. It works on one thread, and adds up the time that several would have shared."""

    clock: Callable[[], float] = time.perf_counter
    shared: float = 0.0

    def __call__(self, work: Callable[[Any], Any], items: Iterable[Any], threads: int) -> Iterator[Any]:
        unshared = 0.0
        for count, item in enumerate(items, 1):
            before, start = self.shared, self.clock()
            result = work(item)
            # What a map inside `work` has shared is counted already. A map of one item shares nothing more.
            unshared += self.clock() - start - (self.shared - before)
            if threads > 1 and count > 1:
                self.shared, unshared = self.shared + unshared, 0.0
            yield result


def serial_share(fit: Callable[..., object]) -> float:
    """Return the share of a fit on one thread that lies outside the pool's tasks.

    The fit is planned for two threads, so that a map that stays on one thread even then counts as serial. A task that
    holds Python's lock counts as shared, so read this beside the speed-up. `fit` must have run before, for its imports.
    """
    real, serial = parallel.ordered_map, SerialMap()
    modules = [module for name, module in sys.modules.items() if name.startswith("corefit.")]
    with ExitStack() as patches, threadpool_limits(1):
        for module in modules:
            if vars(module).get("ordered_map") is real:
                patches.enter_context(patch.object(module, "ordered_map", serial))
        took = seconds(partial(fit, engine="threads:2"))
    return 1 - serial.shared / took


def timing_cells(times: list[float]) -> list[str]:
    return [f"{times[0]:.2f}", *(f"{took:.2f} ({times[0] / took:.2f}×)" for took in times[1:])]


def row(name: str, data: Any, objective: Objective, threads: list[int]) -> list[str]:
    fit = partial(corefit.fit, data, objective.y, tol=GAP, seed=0, **objective.settings)

    def beta(model: corefit.Model) -> np.ndarray:
        return beta_by_name(model, model.coef, model.intercept, objective.names)

    least = objective.minimum(beta(fit(tol=GAP / 100, seed=1)))  # this also loads the compiled code
    times, gaps = [], []
    for count in threads:
        with threadpool_limits(count):
            runs = repeated(partial(fit, engine=f"threads:{count}"))
        times.append(median(took for took, _ in runs))
        gaps.append(objective(beta(runs[-1][1])) / least - 1)
    share = median(share for _, share in repeated(partial(serial_share, fit)))
    return [name, f"{len(objective.y):,}", *timing_cells(times), f"{share:.0%}", f"{max(gaps):.0e}"]


def main() -> None:
    parser = section_parser(__doc__, has_cases=True)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="the first is the base of the speed-ups")
    add_yardstick_option(parser)
    options = parser.parse_args()
    if min(options.threads) < 1:
        parser.error("a number of threads must be at least 1")
    if max(options.threads) > parallel.cores():
        print(f"There are only {parallel.cores()} cores, so further threads cannot help.", file=sys.stderr)
    names, matrix = chosen([FRAME, *DENSE], options.only), lru_cache(synthetic.heavy_tailed)

    def frame_rows() -> Iterator[list[str]]:
        frame, y = synthetic.mixed_frame(scaled(FRAME_ROWS, options.scale))
        yield row(FRAME, frame, Objective(OneHot(frame), y), options.threads)
        if options.yardstick:
            times, gaps = zip(*(time_yardstick(options.yardstick, frame, y, n) for n in options.threads), strict=True)
            yield ["Frame, by the yardstick", f"{len(y):,}", *timing_cells(list(times)), "", f"{max(gaps):.0e}"]

    def dense_row(name: str) -> list[str]:
        x, loss = matrix(scaled(DENSE_ROWS, options.scale), 32), DENSE[name]
        y = synthetic.responses(x) if loss.startswith("quantile") else synthetic.labels(x)
        weights = synthetic.row_weights(len(y)) if name.endswith("weights") else None
        return row(name, x, Objective(x, y, loss, weights=weights), options.threads)

    def rows() -> Iterator[list[str]]:
        for name in names:
            yield from frame_rows() if name == FRAME else [dense_row(name)]

    counts = [f"{count} thread{'s' * (count > 1)}, s" for count in options.threads]
    print_table(["`fit`", "Rows", *counts, "Serial share of one thread", "True gap"], rows())


if __name__ == "__main__":
    main()
