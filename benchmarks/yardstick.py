"""A race against a hand-written fit of the made-up frame, which lies outside the project and is given by its path.

Its file defines `fit(numbers, codes, levels, y, threads=, seed=)`, for the logistic loss at alpha 0.5. That returns an
estimate of its gap, a function that measures its true gap, and a function that makes its checking pass over all rows.
"""

import argparse
import os
import runpy
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.timing import best_of_two

VARIABLE = "COREFIT_YARDSTICK"


def add_yardstick_option(parser: argparse.ArgumentParser) -> None:
    def existing(path: str) -> Path:
        if not Path(path).is_file():
            raise argparse.ArgumentTypeError(f"there is no file {path}")
        return Path(path).resolve()

    meaning = f"a hand-written fit to race on the frame (default: ${VARIABLE}, or else none)"
    parser.add_argument("--yardstick", type=existing, default=os.environ.get(VARIABLE) or None, help=meaning)


@cache
def _fit_in(path: Path) -> Callable[..., Any]:
    return runpy.run_path(str(path))["fit"]


def time_yardstick(path: Path, frame: pd.DataFrame, y: np.ndarray, threads: int) -> tuple[float, float]:
    """Return the median seconds of 5 seeds, each with its checking pass, and the true gap of the last.

    Each seed is fitted twice and the quicker counts, as for corefit, so compiling is left out.
    """
    numbers = [column.to_numpy() for _, column in frame.select_dtypes("number").items()]
    categories = [column.cat for _, column in frame.select_dtypes("category").items()]
    codes = [category.codes.to_numpy().astype(np.uint8) for category in categories]
    levels = [len(category.categories) for category in categories]

    def checked_fit(seed: int) -> Callable[[], float]:
        _, true_gap, check = _fit_in(path)(numbers, codes, levels, y, threads=threads, seed=seed)
        check()
        return true_gap

    with threadpool_limits(1):
        runs = [best_of_two(lambda seed=seed: checked_fit(seed)) for seed in range(5)]
        return median(took for took, _ in runs), runs[-1][1]()
