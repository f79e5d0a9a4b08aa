"""The fit on all rows to a tolerance: start from a coreset's fit, and finish with exact passes."""

from __future__ import annotations

import math

import numpy as np

from corefit.arrays import Floats
from corefit.coresets.calibrated import objectives_across
from corefit.coresets.method import default_size
from corefit.coresets.reservoir import AIM, Reservoir, reservoir_size, sample_reservoir
from corefit.coresets.survey import FitContext
from corefit.design.encoded import EncodedBatch
from corefit.losses.kinked import NonSmoothLoss, SmoothedLoss
from corefit.solvers.derivatives import Derivatives, Values
from corefit.solvers.gram import MAX_DENSE, Centring
from corefit.solvers.hessian import Hessian, hessian_of
from corefit.solvers.newton import Goal, Solution, broad_width, minimise, null_beta, solve
from corefit.solvers.step import newton_step

SHORT_STEP = 0.015  # the share of the objective that a step may gain while the Hessian stays much the same


def fit_all(
    context: FitContext, tol: float, max_passes: float = math.inf, coreset: EncodedBatch | None = None
) -> tuple[Solution, str]:
    """The solution, and what it started from: `calibrated`, or `direct` where a full solve is cheaper.

    `max_passes` counts those made so far. A given `coreset` is the start whatever the cost.
    """
    problem, objective = context.problem, context.problem.objective
    room = reservoir_size(default_size(problem.parameters), problem.parameters)
    goal = _goal(context, tol, max_passes)
    if coreset is not None:
        return finish(context, coreset, solve(objective, coreset, tol / 100), tol, max_passes), "coreset"
    if context.count == len(context.pilot_rows):
        return solve(objective, context.pilot, tol / 2, whole=True), "direct"
    if (
        context.reservoir is None
        and problem.parameters > MAX_DENSE
        and objective.loss.convex
        and context.count < 8 * room
    ):
        return minimise(objective, context.rows, context.pilot, null_beta(objective, context.pilot), goal), "direct"
    from_gram = objective.loss.quadratic and problem.parameters <= MAX_DENSE
    if context.reservoir is None and (context.count < 4 * room or goal.max_passes < 2 or from_gram):
        cautious = objective.with_alpha(objective.alpha * math.sqrt(context.count / len(context.pilot)))
        return finish(
            context, context.pilot, solve(cautious, context.pilot, 1e-3), tol, max_passes, exact=True
        ), "direct"
    aim = min(AIM, tol / 10) if context.rows.prepare.bulk else AIM  # a larger reservoir may save a dear pass
    reservoir = sample_reservoir(context, objectives_across(objective, [objective.alpha]), room, aim)
    if (stepped := _one_step(reservoir)) is not None:
        (start, curvature), sample, goal = stepped, reservoir.sample, _goal(context, tol, max_passes)
        subsampled_hessian = _may_subsample_hessian(context, sample)
        return minimise(
            objective, context.rows, sample, start, goal, subsampled_hessian=subsampled_hessian, curvature=curvature
        ), "calibrated"
    near = solve(
        objective,
        reservoir.block,
        max(tol / 100, 1e-5 * isinstance(objective.loss, NonSmoothLoss)),
        reservoir.anchors[0],
    )
    return finish(context, reservoir.block, near, tol, max_passes), "calibrated"


def _one_step(reservoir: Reservoir) -> tuple[Floats, Hessian] | None:
    """Newton's step from the anchor, by the exact gradient and the reservoir's Hessian, if it is a short one.

    It then gains as much as calibrating the reservoir and fitting that, for a fraction of the work.
    """
    objective, anchor = reservoir.objectives[0], reservoir.anchors[0]
    if isinstance(objective.loss, NonSmoothLoss) or not objective.loss.convex:
        return None
    centring = Centring.of(reservoir.sample, objective.fit_intercept)
    sums = reservoir.sample.run(Derivatives(objective.loss, anchor, centring))
    assert sums.gram is not None
    curvature = hessian_of(sums.gram, centring, objective, anchor, reservoir.sample)
    step = newton_step(objective, anchor, reservoir.gradients[0], curvature)
    if not step.decrease < SHORT_STEP * sums.value:
        return None
    # A step that gains little can still overshoot in a rare column. The reservoir has those rows, and shows it.
    start = anchor + step.change
    hess = reservoir.sample.run(Values(objective.loss, [start]))[0] - sums.value - np.vdot(sums.gradient, step.change)
    rise = hess + np.vdot(reservoir.gradients[0], step.change) + objective.penalty_value(start)
    return (start, curvature) if rise - objective.penalty_value(anchor) < -0.8 * step.decrease else None


def finish(
    context: FitContext, sample: EncodedBatch, near: Solution, tol: float, max_passes: float, exact: bool = False
) -> Solution:
    """From `near`, the fit of `sample`."""
    objective, subsampled_hessian = context.problem.objective, not exact and _may_subsample_hessian(context, sample)
    width = broad_width(objective.loss, sample, near.beta) / 8 if isinstance(near.loss, SmoothedLoss) else 0
    return minimise(
        objective,
        context.rows,
        sample,
        near.beta,
        _goal(context, tol, max_passes),
        subsampled_hessian=subsampled_hessian,
        width=width,
    )


def _goal(context: FitContext, tol: float, max_passes: float) -> Goal:
    """Half of `tol` is the aim, since the gap is an estimate."""
    return Goal(tol / 2, max_passes=max_passes - context.rows.scanner.passes)


def _may_subsample_hessian(context: FitContext, sample: EncodedBatch) -> bool:
    """Whether the Hessian of all rows is dear, and the sample has enough rows in which each column is unusual."""
    if not context.rows.prepare.bulk:
        return False
    step = len(sample) // 2048 + 1
    some = sample.x.dense[::step]
    unusual = step * np.count_nonzero(some != Centring.of(sample, True).centre, axis=0)
    return bool((unusual >= 500)[context.problem.summary.deviations > 0].all())
