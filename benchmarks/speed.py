"""Time from raw input to a model with a true gap of 1e-5, beside each peer at its fastest settings for that gap.

Run as `python -m benchmarks.speed`, on Linux, with nothing else running. Every run is logged to standard error.
"""

import argparse
import re
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.markdown import print_table
from benchmarks.peers import Solver, intel_peers_for, peers_for
from benchmarks.race import GAP, PATIENCE, Race
from benchmarks.timing import seconds
from benchmarks.workloads import Workload, workloads

HEADLINE = "10M × 32: logistic l2"
FIGURE = Path(__file__).parents[1] / "docs" / "figures" / "time-against-gap.svg"
HEADER = ["Input", "Model", "Floor, s", "corefit, s", "MB", "Fastest peer", "s", "MB", "Times faster"]
HEADER += ["intelex, s", "Than intelex", "Than a uniform sample"]


def floor(workload: Workload) -> str:
    """The time of one X @ θ, where the input is a matrix in memory."""
    if workload.names is not None or workload.path is not None:
        return ""
    theta = np.ones(workload.rows.shape[1], workload.rows.dtype)
    return f"{min(seconds(lambda: workload.rows @ theta) for _ in range(5)):.3f}"


def likeliest_first(peers: dict[str, Solver], is_hard: bool) -> dict[str, Solver]:
    """Newton's method leads on ill-conditioned columns. The first peer to reach the gap limits the others' time."""
    leaders = ("glum", "cholesky", "Gram") if is_hard else ()
    order = sorted(peers, key=lambda side: next((at for at, end in enumerate(leaders) if side.endswith(end)), 3))
    return {side: peers[side] for side in order}


def cells(race: Race, exhaustive: bool) -> list[str]:
    """A row of the table, after the names of its input and model."""
    workload, is_headline = race.workload, race.title == HEADLINE
    runs, gaps = zip(*race.ours(*((GAP, seed) for seed in range(5))), strict=True)
    ours = sorted(runs, key=lambda run: run.seconds)[2]
    missed = f", but one gap was {max(gaps):.1e}" if max(gaps) > GAP else ""
    row = [floor(workload), f"{ours.seconds:.3f}{missed}", f"{ours.megabytes:,.0f}"]
    heat = race.heat() if workload.has_heats and not (exhaustive or is_headline) else None
    peers = likeliest_first(peers_for(workload.objective), workload.names is not None or "correlated" in race.title)
    if best := race.fastest(peers, PATIENCE, heat):
        run = best.run
        row += [best.side, f"{run.seconds:.2f}", f"{run.megabytes:,.0f}", f"**{run.seconds / ours.seconds:.1f}**"]
    else:
        row += [f"none in {PATIENCE:.0f} s", "", "", f"**over {PATIENCE / ours.seconds:.0f}**"]
    # Whether intelex beats the other peers is what matters, so it is stopped a little after their best.
    limit = PATIENCE if best is None else min(1.5 * best.run.seconds + 0.5, PATIENCE)
    if not (accelerated := intel_peers_for(workload.objective)):
        row += ["", ""]
    elif intel := race.fastest(accelerated, limit, heat):
        row += [f"{intel.run.seconds:.2f}", f"{intel.run.seconds / ours.seconds:.1f}"]
    else:
        row += [f"no gap in {limit:.1f}", ""]
    uniform = race.uniform(peers[best.side], best.run.seconds) if best and is_headline else None
    if is_headline:
        plot(race)
    return [*row, "" if uniform is None else f"{uniform.run.seconds / ours.seconds:.1f}"]


def plot(race: Race) -> None:
    import matplotlib.pyplot as plt

    race.ours((1e-3, 0), (1e-7, 0), (1e-9, 0))
    figure, axes = plt.subplots(figsize=(7.5, 3.8), layout="constrained")
    for side, points in race.points.items():
        seconds, gaps = np.array(sorted(points)).T
        style = {"color": "black", "linewidth": 2.5} if side == "corefit" else {"linewidth": 1.2}
        axes.loglog(seconds, np.maximum(np.minimum.accumulate(gaps), 1e-11), ".-", label=side, **style)
    axes.axhline(GAP, color="grey", linestyle=":")
    axes.set(xlabel="Seconds", ylabel="True gap to the optimum", title="Logistic regression on 10M × 32 rows, 2 cores")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(FIGURE, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0, help="the share of the made-up rows, for a trial")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="PATTERN", help="the rows in whose 'input: model' a regex is found"
    )
    parser.add_argument("--exhaustive", action="store_true", help="run every peer on all the rows, with no heats")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    def rows(folder: Path) -> Iterator[list[str]]:
        for name, model, make in workloads(options.scale, folder):
            if any(re.search(pattern, f"{name}: {model}") for pattern in options.only):
                yield [name, model, *cells(Race(make(), f"{name}: {model}"), options.exhaustive)]
                for file in folder.iterdir():
                    file.unlink()

    titles = [f"{name}: {model}" for name, model, _ in workloads(options.scale, Path())]
    for pattern in options.only:
        if not any(re.search(pattern, title) for title in titles):
            parser.error(f"no row matches {pattern!r}. The rows are:\n" + "\n".join(titles))
    with tempfile.TemporaryDirectory() as folder:
        print_table(HEADER, rows(Path(folder)))


if __name__ == "__main__":
    main()
