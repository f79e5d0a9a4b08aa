"""The gap of a model on its training rows: estimated by descending from it, and proved by a dual point."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from corefit.arrays import Floats
from corefit.coresets.survey import FitContext
from corefit.losses.kinked import NonSmoothLoss, SmoothedLoss
from corefit.solvers.duality import lower_bound, why_unprovable
from corefit.solvers.newton import Goal, Solution, minimise

SHARE = 0.02  # descend until what is left is this share of what was gained
RESOLUTION, NON_SMOOTH_RESOLUTION = 1e-13, 1e-8  # gaps below these are not told apart
TIGHT = 1.5  # a bound within this factor of the decrease that was found needs no more work
ROUNDS = 4


@dataclass(frozen=True)
class Gap:
    objective: float | None = None
    estimate: float | None = None
    bound: float | None = None
    notes: tuple[str, ...] = ()


def measure_gap(context: FitContext, beta: Floats, prove: bool) -> Gap:
    objective = context.problem.objective
    tol = NON_SMOOTH_RESOLUTION if isinstance(objective.loss, NonSmoothLoss) else RESOLUTION
    near = minimise(objective, context.rows, context.pilot, beta, Goal(tol, SHARE))
    value, bound, notes = near.first_value, None, []
    if near.gap > SHARE and near.stop_reason is None:  # after a poor model, a share of the gain can dwarf the minimum
        near = _further(context, near, SHARE / 10)
    stop_reason = why_unprovable(objective)
    if prove and stop_reason is None:
        bound, near = _proved(context, value, near)
        stop_reason = None if bound is not None else "the dual point gives no bound above 0"
    if prove and stop_reason is not None:
        notes.append(f"There is no proved bound: {stop_reason}.")
    estimate = _estimate(value, near)
    if estimate is None:
        notes.append(f"The gap could not be estimated: {near.stop_reason or 'the minimum is 0, or close to it'}.")
    elif not objective.loss.convex:
        notes.append(f"The {objective.loss} loss is not convex, so the gap is to the nearest local minimum.")
    return Gap(
        float(value), estimate if bound is None or estimate is None else min(estimate, bound), bound, tuple(notes)
    )


def _estimate(value: float, near: Solution) -> float | None:
    """value/minimum − 1, where the minimum is taken to lie `near.gap` below the lowest value found."""
    if near.value <= 0:
        return 0.0 if value <= 0 else None
    found = max(value - near.value, 0.0) / near.value
    estimate = found + near.gap + found * near.gap
    return estimate if math.isfinite(estimate) else None


def _proved(context: FitContext, value: float, near: Solution) -> tuple[float | None, Solution]:
    """The true gap lies between the decrease that was found and the bound, so descend until the two are close."""
    objective, floor = context.problem.objective, 0.0
    if value <= 0:
        return 0.0, near
    for left in range(ROUNDS, 0, -1):
        floor = max(floor, lower_bound(objective, context.rows, context.pilot, near))
        is_tight = (value - floor) * near.value <= (TIGHT * (value - near.value) + 10 * RESOLUTION * value) * floor
        if is_tight or left == 1:
            break
        near = _further(context, near, max(min(near.gap, SHARE) / 100, RESOLUTION / 10))
    return (max(value / floor - 1, 0.0) if floor > 0 else None), near


def _further(context: FitContext, near: Solution, tol: float) -> Solution:
    """The descent continued. A rounded loss's iterates may all lie above a lower point that is already known."""
    width = near.loss.width if isinstance(near.loss, SmoothedLoss) else 0
    further = minimise(context.problem.objective, context.rows, context.pilot, near.last, Goal(tol), width=width)
    if further.value <= near.value:
        return further
    gap = max((1 + further.gap) * near.value / further.value - 1, 0.0)
    return replace(further, beta=near.beta, value=near.value, gap=gap)
