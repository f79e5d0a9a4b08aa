"""The default coreset: sample by importance near the optimum, then match the exact gradient there."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from corefit.arrays import Floats, Integers
from corefit.coresets.anchors import Scoring, anchors, balance, class_members, constraints, is_classified, normalised
from corefit.coresets.method import Request, Selection, everything
from corefit.coresets.raking import rake
from corefit.coresets.reservoir import objectives_across, sample_reservoir
from corefit.coresets.sampling import choose
from corefit.coresets.survey import FitContext, warn_of_small_size
from corefit.design.draws import Draws
from corefit.design.encoded import EncodedBatch
from corefit.objective import Objective

GUARANTEE = (
    "Measured, not proved. The rows match the full gradient near the optimum, for these columns and this alpha; "
    "evaluate measures the gap. Rebuild for new columns, and validate on real rows, not on the coreset."
)


def calibrated(context: FitContext, request: Request) -> Selection:
    problem = context.problem
    size = request.rows(problem.parameters)
    if size >= context.count:
        return everything(context, "calibrated")
    objectives = objectives_across(problem.objective, problem.settings.alphas)
    plan, draws = context.plan(size), context.draws.stage("reduce")
    if context.count <= 2 * plan.reservoir_size:
        return Selection(reduce(context.gather(), objectives, size, draws).block.batch, "calibrated", GUARANTEE)
    reservoir = sample_reservoir(context, objectives, plan)
    return Selection(
        reduce(reservoir.block, objectives, size, draws, reservoir.anchors).block.batch, "calibrated", GUARANTEE
    )


def auto(context: FitContext, request: Request) -> Selection:
    warn_of_small_size(request.rows(context.problem.parameters), context.problem)
    return calibrated(context, request)


@dataclass(frozen=True)
class Reduced:
    block: EncodedBatch
    anchors: list[Floats]  # the input's fit at each objective, from which later fits can start


def reduce(
    block: EncodedBatch,
    objectives: Sequence[Objective],
    size: int,
    draws: Draws,
    starts: Sequence[Floats] | None = None,
    attempts: int = 3,
) -> Reduced:
    """Fit, score, sample and calibrate; keep the attempt that calibrates best. Each call needs fresh `draws`."""
    fits = anchors(objectives, block, 1e-9, starts or ())
    # The fits have seen these rows, so a huge leverage is real. The cap only keeps it from using up a term's share.
    importances = [replace(fit, cap=np.full_like(fit.cap, 1e100)) for fit in normalised(fits, block)]
    classified = is_classified(objectives[0])
    weights, members = block.weights, class_members(block.y, classified)
    class_totals = weights @ members
    scoring = Scoring(importances, balance(class_totals, _level_totals(block), classified), size, draws)
    scores, gradients, _ = scoring.scores(block)
    groupings = [members.argmax(axis=1), *sorted(block.codes, key=_span)]
    best, least = block, np.inf
    for attempt in range(attempts):
        index, chances = choose(scores, scores / draws.stage(attempt).uniform(block.batch), size, groupings)
        sample = block.take(index)
        wanted = constraints(sample, importances, gradients, class_totals, classified)
        raked, miss, first_miss = rake(weights[index] / chances, chances, wanted)
        if not miss >= least:
            best, least = sample.weighted(raked), miss
        if miss <= 1e-4 * first_miss:
            break
    return Reduced(best, [importance.beta for importance in importances])


def _level_totals(block: EncodedBatch) -> Floats:
    totals = np.zeros(block.x.width)
    for codes in block.codes:
        totals += np.bincount(codes + 1, block.weights, block.x.width + 1)[1:]
    return totals


def _span(codes: Integers) -> int:
    return int(np.ptp(codes))
