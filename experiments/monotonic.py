"""The first paper's experiments. Every sample is fitted as there, by BFGS from 0, with no intercept."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import NonlinearConstraint, minimize
from scipy.special import expit

import corefit
from experiments.inputs import Data
from experiments.output import Claim, Panel, Plot, Results, number, table

METHODS = {"Algorithm 1": "monotonic", "sensitivity": "sensitivity", "uniform": "uniform", "auto": "auto"}
CURVES = {
    "sigmoid": (expit, lambda t: expit(t) * expit(-t)),
    "logistic": (lambda t: np.logaddexp(0, t), expit),
}
CLAIMED_ERROR = 0.001


@dataclass(frozen=True)
class Case:
    data: Data
    loss: str
    k: int
    radius: float | None = None

    @property
    def title(self) -> str:
        return f"{self.data.name}, {self.loss}, k = {self.k}" + (f", R = {self.radius}" if self.radius else "")

    def objective(self, theta: np.ndarray, points: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
        """F/n and its gradient, written apart from corefit's own."""
        (f, grad), t, shares = CURVES[self.loss], points @ theta, weights / len(self.data.x)
        return shares @ f(t) + theta @ theta / self.k, (shares * grad(t)) @ points + 2 * theta / self.k

    def solve(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        start, arguments = np.zeros(points.shape[1]), (points, weights)
        theta = minimize(self.objective, start, arguments, "BFGS", jac=True, tol=1e-9).x
        if self.radius is None or np.linalg.norm(theta) <= self.radius:
            return theta
        ball = NonlinearConstraint(lambda v: v @ v, 0, self.radius**2, jac=lambda v: 2 * v[None])
        return minimize(self.objective, start, arguments, "SLSQP", jac=True, constraints=ball, tol=1e-14).x

    @cached_property
    def whole(self) -> tuple[np.ndarray, np.ndarray]:
        return points_of(self.data), np.ones(len(self.data.x))

    @cached_property
    def least(self) -> float:
        return self.objective(self.solve(*self.whole), *self.whole)[0]

    def error(self, theta: np.ndarray) -> float:
        return float(abs(self.objective(theta, *self.whole)[0] / self.least - 1))

    def fits(self, method: str, size: int, runs: int) -> list[np.ndarray]:
        options = {"loss": self.loss, "alpha": len(self.data.x) / self.k, "fit_intercept": False, "size": size}
        options |= {"radius": self.radius} if method == "sensitivity" else {}
        seeds = range(min(runs, 20) if method == "auto" else runs)
        cores = (corefit.build(self.data.x, self.data.y, method=method, seed=seed, **options) for seed in seeds)
        return [self.solve(self.whole[0][core.indices], core.weights) for core in cores]

    def errors(self, method: str, size: int, runs: int) -> np.ndarray:
        return np.array([self.error(theta) for theta in self.fits(method, size, runs)])

    def sizes(self, multiples: Sequence[int]) -> list[int]:
        return [round(multiple * np.log(len(self.data.x))) for multiple in multiples]


def points_of(data: Data) -> np.ndarray:
    return data.x * (1 - 2 * data.y[:, None])


def sigmoid_figure(cases: Sequence[Case], runs: int, results: Results) -> None:
    panels, wins = [], []
    for case in cases:
        sizes = case.sizes([5, 10, 15, 20])
        errors = {
            name: np.array([case.errors(method, size, runs) for size in sizes]) for name, method in METHODS.items()
        }
        panels.append(_panel(case.title, sizes, errors))
        ours, theirs = errors["Algorithm 1"], errors["uniform"]
        wins += list(zip(ours.mean(axis=1) < theirs.mean(axis=1), ours.std(axis=1) < theirs.std(axis=1), strict=True))
    results.plots["sigmoid"] = Plot(panels, "rows sampled", "error of the fit")
    results.tables["sigmoid"] = _figure_table(panels)
    for quantity, won in zip(("mean", "spread"), np.sum(wins, axis=0), strict=True):
        statement = f"Sigmoid: Algorithm 1's error has a lower {quantity} than uniform's"
        results.claims.append(Claim(statement, f"at {won} of {len(wins)} points", won == len(wins)))


def logistic_figure(cases: Sequence[Case], runs: int, results: Results) -> None:
    """The negative log-likelihood of a held-out fifth of the rows."""
    panels = []
    for whole in cases:
        order, held = np.random.default_rng(0).permutation(len(whole.data.x)), len(whole.data.x) // 5
        case, test = replace(whole, data=whole.data.take(order[held:])), points_of(whole.data.take(order[:held]))
        sizes = case.sizes([5, 10, 20, 30, 40])
        fits = {name: [case.fits(method, size, runs) for size in sizes] for name, method in METHODS.items()}
        fits["all rows"] = [[case.solve(*case.whole)]] * len(sizes)
        losses = {name: np.logaddexp(0, np.array(thetas) @ test.T).mean(axis=2) for name, thetas in fits.items()}
        panels.append(_panel(case.title, sizes, losses))
    results.plots["logistic"] = Plot(panels, "rows sampled", "test log loss", y_scale="linear")
    results.tables["logistic"] = _figure_table(panels, "{:.4f}")
    wins = np.concatenate([np.less(panel.lines["Algorithm 1"], panel.lines["uniform"]) for panel in panels])
    statement = "Logistic: Algorithm 1 has a lower test loss than uniform"
    results.claims.append(Claim(statement, f"at {wins.sum()} of {len(wins)} points", wins.all()))


def one_per_cent(cases: Sequence[Case], runs: int) -> tuple[str, dict[str, list[float]]]:
    """The table of mean errors from 1% of the rows, and its columns."""
    sizes = [round(len(case.data.x) / 100) for case in cases]
    columns = {
        name: [float(case.errors(method, size, runs).mean()) for case, size in zip(cases, sizes, strict=True)]
        for name, method in METHODS.items()
    }
    nothing = [case.error(np.zeros(case.data.x.shape[1])) for case in cases]
    claimed = [f"< {CLAIMED_ERROR}"] * len(cases)
    rows = zip([case.title for case in cases], sizes, claimed, *columns.values(), nothing, strict=True)
    return table(["Case", "Rows", "Published", *METHODS, "θ = 0"], rows), columns


def headline(cases: Sequence[Case], runs: int, results: Results) -> None:
    results.tables["one per cent"], columns = one_per_cent(cases, runs)
    for name in ("Algorithm 1", "auto"):
        errors = np.array(columns[name])
        span = f"{number(errors.min())} to {number(errors.max())}"
        measured = f"in {(errors < CLAIMED_ERROR).sum()} of {len(errors)} cases: {span}"
        statement = f"Bank and Wine: 1% of the rows give an error below {CLAIMED_ERROR}, by {name}"
        results.claims.append(Claim(statement, measured, errors.max() < CLAIMED_ERROR))


def _panel(title: str, sizes: list[int], values: dict[str, np.ndarray]) -> Panel:
    bands = {name: tuple(np.quantile(runs, [0.1, 0.9], axis=1)) for name, runs in values.items()}
    return Panel(title, sizes, {name: runs.mean(axis=1) for name, runs in values.items()}, bands)


def _figure_table(panels: Sequence[Panel], form: str | None = None) -> str:
    """The smallest and the largest size of each panel."""
    shown = form.format if form else number
    rows = [[p.title, p.x[at], *(shown(line[at]) for line in p.lines.values())] for p in panels for at in (0, -1)]
    return table(["Case", "Rows", *panels[0].lines], rows)
