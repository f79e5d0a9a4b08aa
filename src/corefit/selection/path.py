"""The fit of all rows at each of many alphas, from one coreset and in shared passes."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

import numpy as np

from corefit.arrays import Floats
from corefit.coresets.survey import FitContext, with_objective
from corefit.design.encoded import EncodedBatch, Pass, State
from corefit.engines.dataset import Dataset
from corefit.fitting.routes import finish
from corefit.losses.kinked import NonSmoothLoss, SmoothedLoss
from corefit.objective import Objective
from corefit.selection.quadratic import Expansion, is_quadratic
from corefit.selection.training import TrainingRows, solve_path
from corefit.solvers.derivatives import Derivatives, Together
from corefit.solvers.gram import MAX_DENSE, Centring
from corefit.solvers.newton import Solution, broad_width, null_beta
from corefit.solvers.step import newton_step

STATE_CELLS = 2**23  # in the Hessians of one pass


def fit_each(
    context: FitContext, objectives: Sequence[Objective], tol: float, max_passes: float, size: int | None
) -> tuple[list[Solution], str]:
    """As `fit_all` for each objective. The strongest penalty first is quickest."""
    if is_quadratic(context.problem):
        return _from_gram(context, objectives), "direct"
    reservoir = TrainingRows.of(context, objectives, size)
    if not reservoir.anchors:
        return solve_path(objectives, reservoir.block, min(tol / 2, 1e-8), exact=True), "direct"
    starts = zip(objectives, solve_path(objectives, reservoir.block, tol / 100, reservoir.start), strict=True)
    solvers = [
        partial(_finish, with_objective(context, o), reservoir.block, near, tol, max_passes) for o, near in starts
    ]
    group = min(max(STATE_CELLS // min(context.problem.parameters, MAX_DENSE) ** 2, 1), 128)
    groups = (solvers[first : first + group] for first in range(0, len(solvers), group))
    return [solution for some in groups for solution in in_lockstep(some, context.rows)], "calibrated"


def _finish(
    context: FitContext, sample: EncodedBatch, near: Solution, tol: float, max_passes: float, rows: Dataset
) -> Solution:
    return finish(replace(context, rows=rows), sample, near, tol, max_passes)


def _from_gram(context: FitContext, objectives: Sequence[Objective]) -> list[Solution]:
    rows = context.rows.run(Expansion.near(context, objectives[-1]))
    betas, solutions = rows.path(objectives), []
    negligible = 1e-14 * float(rows.values(0 * betas[:1])[0])
    for objective, beta, loss in zip(objectives, betas, rows.values(betas), strict=True):
        value = float(loss) + objective.penalty_value(beta)
        left = newton_step(objective, beta, rows.gradient(beta), rows.curvature).decrease
        gap = left / max(value - left, negligible, 1e-300)
        stop_reason = "rounding errors hide any further decrease"
        solutions.append(Solution(beta, value, gap, objective.loss, beta, value, rows.curvature, stop_reason))
    return solutions


Result = TypeVar("Result")
# A pass and where its state goes, or None from a solver that has ended.
_Request: TypeAlias = tuple[Pass[EncodedBatch, Any], Future[Any]] | None


def in_lockstep(solvers: Sequence[Callable[[Dataset], Result]], rows: Dataset) -> list[Result]:
    """`[solver(rows) for solver in solvers]`, in as many passes as the slowest takes. The caller's thread runs them."""
    members = [_Member(rows) for _ in solvers]
    with ThreadPoolExecutor(len(solvers), thread_name_prefix="corefit") as threads:
        try:
            results = [threads.submit(member.serve, solver) for member, solver in zip(members, solvers, strict=True)]
            waiting = members
            while asked := [(member, request) for member in waiting if (request := member.requests.get())]:
                waiting = [member for member, _ in asked]
                states = rows.run(Together([task for _, (task, _) in asked]))
                for (_, (_, reply)), state in zip(asked, states, strict=True):
                    reply.set_result(state)
        finally:
            for member in members:
                member.dismiss()
    return [result.result() for result in results]


class _Member(Dataset):
    """One solver's view of the rows."""

    def __init__(self, rows: Dataset) -> None:
        vars(self).update(vars(rows))
        self.requests: SimpleQueue[_Request] = SimpleQueue()
        self._reply: Future[Any] = Future()
        self._dismissed = False

    def run(self, task: Pass[EncodedBatch, State]) -> State:
        self._reply = Future()
        if self._dismissed:
            self._reply.cancel()
        self.requests.put((task, self._reply))
        return self._reply.result()

    def serve(self, solver: Callable[[Dataset], Result]) -> Result:
        try:
            return solver(self)
        finally:
            self.requests.put(None)

    def dismiss(self) -> None:
        """After an error or an interrupt, the solver's wait for a pass raises, and so its thread ends."""
        self._dismissed = True
        self._reply.cancel()


COUNT = 20
MOST = 60


def default_alphas(context: FitContext, fine: bool = False) -> tuple[float, ...]:
    """Descending and evenly spaced in the logarithm, to two digits; if `fine`, at least two for each factor of 10.

    A coefficient's noise falls as 1/√n, so the alpha that matters lies about n times below the one that halves it
    for a smooth penalty, and √n times below for a penalty with a corner.
    """
    halving, count = _halving_alphas(context), context.count
    if not len(halving):
        return (1.0,)
    above, below = (2.5, 100 * math.sqrt(count)) if context.problem.objective.penalty.sparse else (30, 10 * count)
    top, bottom = above * halving.max(), np.quantile(halving, 0.25) / below
    grid = np.geomspace(top, bottom, int(np.clip(2 * math.log10(top / bottom) + 2, COUNT, MOST)) if fine else COUNT)
    return tuple(float(f"{alpha:.1e}") for alpha in grid)


def _halving_alphas(context: FitContext) -> Floats:
    """For each coefficient that would move from 0 if fitted alone, the alpha that holds it to half that move."""
    objective, pilot = context.problem.objective, context.pilot
    null, loss = null_beta(objective, pilot), objective.loss
    smooth = SmoothedLoss(loss, 4 * broad_width(loss, pilot, null)) if isinstance(loss, NonSmoothLoss) else loss
    centring = Centring.of(pilot, objective.fit_intercept)
    sums = pilot.run(Derivatives(smooth, null, centring, for_preconditioner=True))
    assert sums.gram is not None
    diagonal, slopes = sums.gram.diagonal, centring.centred_gradient(sums.gradient)
    means = objective.fit_intercept * sums.gram.border[:-1] / (diagonal[-1] + 1e-300)
    hess_terms = (diagonal[:-1] - means * sums.gram.border[:-1]) / objective.units**2
    pulls = np.abs(slopes[:-1] - means * slopes[-1]) / objective.units
    moving = (hess_terms > 1e-9 * diagonal[:-1] / objective.units**2) & (pulls > 0)
    moves, penalty = pulls[moving] / hess_terms[moving] / 2, objective.penalty
    corner = penalty.kink(np.zeros(1)) + penalty.kink_growth * moves
    return pulls[moving] / 2 / (penalty.gradient(moves) + corner)
