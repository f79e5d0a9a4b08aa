"""The default coreset: sample by importance near the optimum, then match the exact gradient there."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from corefit.arrays import Floats, Integers
from corefit.coresets.anchors import Scoring, anchors, balance, class_members, constraints, is_classified, normalised
from corefit.coresets.method import Request, Selection, default_size, everything
from corefit.coresets.raking import rake
from corefit.coresets.reservoir import AIM, reservoir_size, sample_reservoir, score
from corefit.coresets.sampling import choose
from corefit.coresets.survey import FitContext, Survey, members, pilot_size, stratum_size, survey, warn_of_small_size
from corefit.design.batch import RawBatch
from corefit.design.draws import Draws
from corefit.design.encoded import EncodedBatch
from corefit.design.fused import suits
from corefit.design.problem import Problem, Settings
from corefit.design.summary import DataSummary, Label, Moments
from corefit.engines.dataset import BULK_CELLS, Dataset, Scanner, unchanged
from corefit.io.matrices import MatrixPartition
from corefit.losses.margin import Logistic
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
    room, draws = reservoir_size(size, problem.parameters), context.draws.stage("reduce")
    if context.count <= 2 * room:
        return Selection(reduce(context.gather(), objectives, size, draws).block.batch, "calibrated", GUARANTEE)
    reservoir = sample_reservoir(context, objectives, room)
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


def objectives_across(objective: Objective, alphas: Sequence[float]) -> list[Objective]:
    """Anchors at both ends of a range of alpha, and at its middle, serve all of it.

    A loss that is not convex sees only the rows near its boundary, and a fit could move that boundary among the few
    others that are kept. The logistic fit, as one more anchor, keeps enough of those.
    """
    own = [objective.with_alpha(alpha) for alpha in sorted({alphas[0], alphas[len(alphas) // 2], alphas[-1]})]
    return own if objective.loss.convex else [*own, objective.with_loss(Logistic())]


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
    scores, gradients = scoring.scores(block)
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


# The survey of a large matrix in memory, without a read of its own.
#
# The pilot is drawn by position. The columns' moments, and the check that every number is finite, come from the
# scoring pass, whose reservoir the context keeps. If anything is amiss, the full survey finds and names it.


@dataclass(frozen=True)
class Aim:
    """What follows a survey: a calibrated coreset of `size` rows, or a fit within `tol`, at the settings' alphas."""

    size: int | None = None
    tol: float = math.inf


def survey_for(aim: Aim | None, scanner: Scanner, settings: Settings, seed: int) -> FitContext:
    """As `survey`, and quicker if the `aim` is known."""
    context = None if aim is None else _survey_by_position(scanner, settings, Draws(seed), aim.size)
    if aim is None or context is None:
        return survey(scanner, settings, seed)
    problem = context.problem
    objectives = objectives_across(problem.objective, settings.alphas)
    reservoir, moments = score(
        context, objectives, _room(aim.size, problem.parameters), min(AIM, aim.tol / 10), with_moments=True
    )
    if reservoir is None or moments is None:
        return survey(scanner, settings, seed)
    exact = replace(problem, summary=replace(problem.summary, numbers=moments))
    return replace(context, problem=exact, rows=Dataset(scanner, exact), reservoir=reservoir)


def _room(size: int | None, parameters: int) -> int:
    return reservoir_size(size or default_size(parameters), parameters)


def _survey_by_position(scanner: Scanner, settings: Settings, draws: Draws, size: int | None) -> FitContext | None:
    """A study whose moments are the pilot's, or None where they must be known first or the input does not suit."""
    whole, spec = scanner.reading.whole, scanner.reading.spec
    if whole is None or not isinstance(whole.numbers, np.ndarray) or whole.numbers.size < BULK_CELLS:
        return None
    if whole.weights is not None or settings.standardize or spec.missing == "mean":
        return None
    if len(whole) < 4 * _room(size, whole.numbers.shape[1] + 1) or not suits(whole.numbers, settings.loss):
        return None
    summary = _summary_of_targets(scanner, whole, settings.max_labels(spec.target_kind))
    if summary.skipped:
        return None
    count = max(pilot_size(spec), min(len(whole) // 256, 2**20 // whole.numbers.shape[1]))
    pilot = _pilot(whole, summary.labels, count, draws.stage("pilot").generator())
    if not np.isfinite(pilot.numbers.sum()):
        return None
    problem = Problem.settle(settings, spec, replace(summary, numbers=Moments.of(pilot.numbers[:1], None)))
    if problem.encoding.outputs > 1 or len(problem.encoding.classes or ()) == 1:
        return None
    return FitContext(problem, Dataset(scanner, problem), pilot, draws)


def _summary_of_targets(scanner: Scanner, whole: RawBatch, max_labels: int) -> DataSummary:
    bare, step = replace(whole, numbers=whole.numbers[:, :0]), 2**20
    parts = [MatrixPartition(bare, range(start, start + step), step) for start in range(0, len(whole), step)]
    task = Survey(scanner.reading.spec, scanner.reading.sources, max_labels)
    return Scanner(scanner.reading, scanner.engine).scan(task, unchanged, parts).summary


def _pilot(whole: RawBatch, labels: dict[Label, float] | None, size: int, random: np.random.Generator) -> RawBatch:
    """About `size` rows, with a fair share of every class."""
    counts = [(None, len(whole))] if labels is None else list(labels.items())
    strata = []
    for label, count in counts:
        chance = min(stratum_size(size, len(counts)) / count, 1)
        if label is not None and chance > 0.05:
            index: Integers = np.flatnonzero(members(whole, label))
            index = index[_some(len(index), chance, random)]
        else:
            index = _some(len(whole), chance, random)
            if label is not None:
                index = index[members(replace(whole, numbers=whole.numbers[:, :0]).take(index), label)]
        strata.append(whole.take(index).weighted(np.full(len(index), count / max(len(index), 1))))
    return RawBatch.concat(strata)


def _some(count: int, chance: float, random: np.random.Generator) -> Integers:
    """One position from each run of 1/`chance`."""
    edges = np.linspace(0, count, max(round(count * chance), 1) + 1).astype(np.int64)
    return edges[:-1] + (random.random(len(edges) - 1) * np.diff(edges)).astype(np.int64)
