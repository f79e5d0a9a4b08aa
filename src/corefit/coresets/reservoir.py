"""The scoring pass, which keeps a reservoir of rows and the sums over all rows that they are calibrated to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle

import numpy as np

from corefit.arrays import Floats
from corefit.coresets.anchors import (
    Importance,
    Scoring,
    anchors,
    balance,
    constant_anchor,
    constraints,
    is_classified,
    normalised,
    preconditioner_at,
)
from corefit.coresets.raking import rake
from corefit.coresets.survey import FitContext
from corefit.design.encoded import EncodedBatch
from corefit.design.problem import Problem
from corefit.design.summary import Moments
from corefit.errors import CorefitError
from corefit.objective import Objective


@dataclass(frozen=True)
class Reservoir:
    objectives: Sequence[Objective]
    size: int  # as asked for; the sample may be larger
    sample: EncodedBatch  # with unbiased weights
    chances: Floats
    fits: Sequence[Importance]  # the pilot's, one for each objective unless the rows are of one class
    gradients: Floats  # of all rows, at each of `fits`
    class_totals: Floats

    @property
    def anchors(self) -> list[Floats]:
        return [fit.beta for fit in self.fits]

    @cached_property
    def block(self) -> EncodedBatch:
        """The sample, calibrated."""
        sample, classified = self.sample, is_classified(self.objectives[0])
        # The pilot may lack a rare level, and its metric would then give all the say to that level's sum.
        measured = [
            replace(fit, preconditioner=preconditioner_at(objective.with_loss(fit.broad), sample, fit.beta)[0])
            for fit, objective in zip(self.fits, cycle(self.objectives))
        ]
        wanted = constraints(sample, measured, self.gradients, self.class_totals, classified)
        return sample.weighted(rake(sample.weights, self.chances, wanted)[0])


AIM = 5e-5  # the reservoir grows until its expected gap is this small,
MOST_GROWTH = 4  # but by no more than this factor
CHEAP_SCORES = 2e9  # the multiplications of exact scores, beyond which a diagonal metric stands in if it can


def reservoir_size(size: int, parameters: int) -> int:
    return max(4 * size, 40 * parameters)


def sample_reservoir(context: FitContext, objectives: Sequence[Objective], size: int, aim: float = AIM) -> Reservoir:
    """About `size` rows or more, from one pass, unless the survey has made that pass."""
    kept = context.reservoir
    if kept is not None and list(kept.objectives) == list(objectives) and kept.size >= size:
        return kept
    reservoir, _ = score(context, objectives, size, aim)
    if reservoir is None:  # a row far beyond the pilot's may overflow at the pilot's fit
        reservoir, _ = score(
            context, objectives, size, aim, fits=[constant_anchor(one, context.pilot) for one in objectives]
        )
    if reservoir is None:
        raise CorefitError("The objective overflows. Rescale the target or the largest columns.")
    return reservoir


def score(
    context: FitContext,
    objectives: Sequence[Objective],
    size: int,
    aim: float = AIM,
    with_moments: bool = False,
    fits: Sequence[Importance] = (),
) -> tuple[Reservoir | None, Moments | None]:
    """The pass is anchored at `fits`, or the pilot's. There is no reservoir if its sums overflow."""
    pilot, problem = context.pilot, context.problem
    largest = np.inf if fits else 1e100  # calibration squares the gradient
    # A small pilot overfits, and a bold anchor scores rows badly, so its penalty is made heavier.
    caution = np.sqrt(context.count / len(pilot))
    fits = fits or anchors([objective.with_alpha(objective.alpha * caution) for objective in objectives], pilot, 1e-4)
    spread = problem.parameters * _pilot_gap(context, fits[0])  # a reservoir of R rows has about spread/R for its gap
    room = int(max(size, min(spread / aim, MOST_GROWTH * size, 2**23 / pilot.x.row_cells)))
    costly = context.rows.prepare.bulk or context.count * pilot.x.row_cells * problem.parameters > CHEAP_SCORES
    if costly and spread < AIM * MOST_GROWTH * size and not problem.encoding.categories:
        fits = [replace(fit, preconditioner=fit.preconditioner.diagonal()) for fit in fits]
    class_totals = _class_totals(problem)
    evenly = balance(class_totals, _level_totals(problem), is_classified(problem.objective))
    scoring = Scoring(normalised(fits, pilot), evenly, room, context.draws.stage("score"), with_moments)
    scoring.reached[0] = _first_threshold(scoring, pilot, context.count / problem.summary.weight)
    scored = context.rows.run(scoring)
    if not (np.abs(scored.gradients) < largest).all():
        return None, None
    rows, chances = scored.sample.finish(room)
    return Reservoir(
        objectives, size, context.block(rows), chances, fits, scored.gradients, class_totals
    ), scored.moments


def _pilot_gap(context: FitContext, fit: Importance) -> float:
    """Half the variance of the pilot's gradient in the Hessian's metric, over the objective. Some rows tell enough."""
    step = len(context.pilot) // 4096 + 1
    rows, problem = context.pilot.take(np.arange(0, len(context.pilot), step)), context.problem
    stands_for = np.maximum(rows.weights - problem.summary.weight / context.count, 0)
    noise = (rows.weights * stands_for) @ fit.terms(rows)[1][0] ** 2
    return float(noise / (2 * rows.sum(problem.objective.loss.value(rows.y, rows.linear(fit.beta))) + 1e-300))


def _first_threshold(scoring: Scoring, pilot: EncodedBatch, rows_per_weight: float) -> float:
    """A priority that, by the pilot, a few more rows than are wanted exceed. The pass copies no row below it."""
    scores, counts = scoring.scores(pilot)[0], pilot.weights * rows_per_weight
    thresholds = np.geomspace(1, 0.1, 9) / scoring.size  # the balance alone puts about `size` rows above the last
    enough = (t for t in thresholds if np.minimum(counts, scores / t).sum() >= 1.2 * scoring.size)
    return float(next(enough, thresholds[-1]))


def _class_totals(problem: Problem) -> Floats:
    """In the order of `class_members`."""
    classes, positive, labels = problem.encoding.classes, problem.encoding.positive, problem.summary.labels
    if classes is None or labels is None:
        return np.array([problem.summary.weight])
    totals = np.array([labels[label] for label in classes]) * (problem.class_weights or 1)
    if positive is None:
        return totals if len(totals) > 1 else np.array([0, totals[0]])
    return np.bincount([label == positive for label in classes], totals, 2).astype(float)


def _level_totals(problem: Problem) -> Floats:
    totals = [0.0] * len(problem.encoding.spec.numeric)
    for category, weights in zip(problem.encoding.categories, problem.summary.levels, strict=True):
        totals += [weights[level] for level in category.levels]
        totals += [sum(weights[level] for level in category.pooled)] if category.pooled else []
    return np.array(totals)
