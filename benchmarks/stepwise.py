"""Selection by BIC on a coreset, beside the same search on all rows. Run as `python -m benchmarks.stepwise`."""

import warnings
from statistics import median

import numpy as np
from scipy import special

import corefit
from benchmarks.markdown import print_table
from benchmarks.options import scaled, section_parser
from benchmarks.reference import STEP
from benchmarks.timing import best_of_two

ROWS, COLUMNS, EFFECTS, SEEDS = 5e6, 30, 8, 10
SHORTLIST = 3.0  # a move is fitted exactly if Newton's model puts it this close to the best


def decoyed(rows: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return columns of which the first few have z from 3 to 8. Each other is correlated by 0.8 with one of those."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((rows, COLUMNS))
    for decoy in range(EFFECTS, COLUMNS):
        x[:, decoy] = 0.8 * x[:, decoy % EFFECTS] + 0.6 * x[:, decoy]
    effects = np.linspace(3, 8, EFFECTS) / np.sqrt(rows * special.expit(1) * special.expit(-1))
    return x, x[:, :EFFECTS] @ effects - 1 + random.logistic(size=rows) > 0


def _sums(x: np.ndarray, y: np.ndarray, beta: np.ndarray, used: list[int]) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the deviance, and half its gradient and Hessian in the `used` columns and the intercept."""
    deviance, gradient, hessian = 0.0, 0.0, 0.0
    for start in range(0, len(y), STEP // 8):
        rows, own = x[start : start + STEP // 8], y[start : start + STEP // 8]
        z, some = rows @ beta[:-1] + beta[-1], np.column_stack([rows[:, used], np.ones(len(own))])
        chance = special.expit(z)
        deviance -= 2 * np.log(np.where(own, chance, 1 - chance)).sum()
        gradient, hessian = gradient + (chance - own) @ some, hessian + some.T * (chance * (1 - chance)) @ some
    return deviance, gradient, hessian


def search_all_rows(x: np.ndarray, y: np.ndarray) -> list[int]:
    """Add or drop the best column by BIC until no move helps, in NumPy alone."""
    price = np.log(len(y))

    def fitted(columns: frozenset[int], start: np.ndarray) -> tuple[float, np.ndarray, frozenset[int]]:
        places, beta = [*sorted(columns), -1], np.zeros(len(start))
        beta[places] = start[places]
        while True:
            deviance, gradient, hessian = _sums(x, y, beta, places[:-1])
            beta[places] -= (step := np.linalg.solve(hessian, gradient))
            if gradient @ step < 1e-3:
                return deviance - gradient @ step + price * len(columns), beta, columns

    value, beta, current = fitted(frozenset(), np.append(np.zeros(x.shape[1]), special.logit(y.mean())))
    while True:
        deviance, gradient, hessian = _sums(x, y, beta, list(range(x.shape[1])))
        guesses = {}
        for columns in (current ^ {column} for column in range(x.shape[1])):
            places, guess = [*sorted(columns), -1], np.zeros(len(beta))
            guess[places] = np.linalg.solve(hessian[np.ix_(places, places)], (hessian @ beta - gradient)[places])
            step = guess - beta
            guesses[columns] = deviance + (2 * gradient + hessian @ step) @ step + price * len(columns), guess
        lowest = min(value, *(guessed for guessed, _ in guesses.values()))
        close = [fitted(columns, guess) for columns, (near, guess) in guesses.items() if near < lowest + SHORTLIST]
        if not close or min(one[0] for one in close) >= value:
            return sorted(current)
        value, beta, current = min(close, key=lambda one: one[0])


def trial(rows: int, seed: int) -> list[float]:
    x, y = decoyed(rows, seed)
    truth = tuple(f"x{column}" for column in search_all_rows(x, y))
    fit_time, _ = best_of_two(lambda: corefit.fit(x, y, seed=seed))
    build_time, core = best_of_two(lambda: corefit.build(x, y, tol=1e-8, seed=seed))
    select_time, model = best_of_two(lambda: core.select(data=x, target=y))
    steps = model.selection["steps"]
    settled = sum(step["status"] == "settled" for step in steps)
    agreements = [model.features == truth, core.select().features == truth]
    return [*agreements, len(steps), settled, fit_time, build_time, select_time, (build_time + select_time) / fit_time]


def main() -> None:
    rows = scaled(ROWS, section_parser(__doc__).parse_args().scale)
    warnings.simplefilter("ignore")
    same, alone, steps, settled, *times, ratios = zip(*(trial(rows, seed) for seed in range(SEEDS)), strict=True)
    header = ["Rows", "Same columns as on all rows", "By the coreset alone", "Steps", "Settled on all rows"]
    cells = [f"{rows:,}", f"{sum(same)} of {SEEDS}", f"{sum(alone)} of {SEEDS}", f"{median(steps):g}"]
    cells += [f"{median(settled):g}", *(f"{median(own):.2f}" for own in times), f"{median(ratios):.1f}"]
    print_table([*header, "`fit`, s", "`build`, s", "`select`, s", "Both, in fits"], [cells])


if __name__ == "__main__":
    main()
