"""Each row's sensitivity bound, and how large a coreset the proofs ask for."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from corefit.arguments import checked_between, checked_count, checked_number
from corefit.arrays import Floats, Integers
from corefit.coresets.bounds import tolochinsky as ranked
from corefit.coresets.bounds.chhaya import slide_scores
from corefit.coresets.bounds.floors import norm_floor
from corefit.coresets.bounds.monotonic import Radii, monotonic_bound
from corefit.coresets.bounds.regression import lewis_bound, ridge_bound
from corefit.coresets.bounds.sizes import SizeLaw
from corefit.coresets.method import Request
from corefit.coresets.published import DELTA
from corefit.coresets.sampling import places
from corefit.coresets.survey import FitContext, survey
from corefit.design.encoded import EncodedBatch
from corefit.design.problem import ClassWeight, Settings
from corefit.engines.dataset import Scanner
from corefit.engines.registry import engine_for
from corefit.errors import CorefitError, unknown
from corefit.io.roles import Roles
from corefit.losses.base import Loss
from corefit.losses.margin import Logistic, Margin, Sigmoid
from corefit.losses.regression import Lp
from corefit.objective import Objective
from corefit.penalties import Penalty


def context_of(data: Any, roles: Roles, settings: Settings) -> FitContext:
    engine = engine_for(None, data)
    reading = engine.open(data, roles)
    reading.spec.require_target()
    return survey(Scanner(reading, engine), settings, seed=0)


@dataclass(frozen=True)
class Sensitivities:
    """Rows that are skipped or have no weight are left out."""

    scores: Floats
    indices: Integers  # each row's position in its input
    proved: bool  # whether every score is at least the row's true sensitivity

    @property
    def total(self) -> float:
        return float(self.scores.sum())


def sensitivities(
    data: Any,
    target: Any = None,
    *,
    bound: str = "auto",
    loss: str | Loss = "auto",
    penalty: str | Penalty = "l2",
    alpha: float = 1.0,
    weights: Any = None,
    class_weight: ClassWeight = None,
    fit_intercept: bool = True,
    standardize: bool = False,
    radius: float | None = None,
) -> Sensitivities:
    """Bounds on each row's largest share of the objective, over all θ. The rows are held in memory.

    `bound` is `auto`, for what the proved methods sample by, or a published form: `generic`, `closed_form` or
    `algorithm_1` for a monotonic loss, and `slides` for an lp loss. The other arguments are those of `build`.
    """
    if bound not in BOUNDS:
        raise unknown("bound", bound, BOUNDS)
    alpha, radius = checked_number("alpha", alpha), Request.checked(radius=radius).radius
    settings = Settings.checked(loss, penalty, alpha, class_weight, None, fit_intercept, standardize)
    context = context_of(data, Roles(target, weights), settings)
    block, objective = context.gather(), context.problem.objective
    block = block.take(places(block.batch).argsort())
    if radius is not None and not isinstance(objective.loss, Margin):
        raise CorefitError(f"radius is for a monotonic loss, but the loss is {objective.loss}. Leave it out.")
    scores, proved = BOUNDS[bound](block, objective, radius)
    return Sensitivities(scores, block.batch.positions, proved)


def _used(block: EncodedBatch, objective: Objective, radius: float | None) -> tuple[Floats, bool]:
    loss = objective.loss
    if isinstance(loss, Margin):
        return monotonic_bound(block, loss, objective, radius)(block), True
    if isinstance(loss, Lp):
        return (ridge_bound(block, objective) if loss.quadratic else lewis_bound(block, loss.p, objective))(block), True
    raise CorefitError(f"No sensitivity bound is known for the {loss} loss. Choose a monotonic loss or an lp loss.")


def _points(block: EncodedBatch, objective: Objective) -> tuple[Margin, tuple[Floats, Floats, float]]:
    """The loss, and the first paper's norms, weights and k."""
    if not isinstance(objective.loss, Margin) or objective.alpha == 0:
        raise CorefitError("This bound needs a monotonic loss and a positive alpha. Use bound='auto'.")
    return objective.loss, (Radii(objective.scales)(block), block.weights, block.weights.sum() / objective.alpha)


def _generic(block: EncodedBatch, objective: Objective, radius: float | None) -> tuple[Floats, bool]:
    loss, points = _points(block, objective)
    scores = ranked.generic(loss.f, norm_floor(objective.penalty, block.x.width), *points, radius)
    return scores, not objective.fit_intercept


def _closed_form(block: EncodedBatch, objective: Objective, radius: float | None) -> tuple[Floats, bool]:
    """Proved here only where it is at least the generic bound, since the paper leaves "a large k" open."""
    loss, points = _points(block, objective)
    if isinstance(loss, Sigmoid):
        scores = ranked.sigmoid_closed_form(*points)
    elif isinstance(loss, Logistic) and radius is not None:
        scores = ranked.logistic_closed_form(*points, radius)
    else:
        raise CorefitError("Closed forms exist for the sigmoid loss, and the logistic with a radius. Use 'generic'.")
    generic, proved = _generic(block, objective, radius)
    return scores, proved and bool((scores >= generic).all())


def _algorithm_1(block: EncodedBatch, objective: Objective, radius: float | None) -> tuple[Floats, bool]:
    return ranked.algorithm_1(*_points(block, objective)[1]), False


def _slides(block: EncodedBatch, objective: Objective, radius: float | None) -> tuple[Floats, bool]:
    if not isinstance(objective.loss, Lp):
        raise CorefitError(f"The bound 'slides' is for an lp loss, but the loss is {objective.loss}. Use bound='auto'.")
    return slide_scores(block, objective.loss.p, objective), False


BOUNDS: dict[str, Callable[[EncodedBatch, Objective, float | None], tuple[Floats, bool]]] = {
    "auto": _used,
    "generic": _generic,
    "closed_form": _closed_form,
    "algorithm_1": _algorithm_1,
    "slides": _slides,
}


def proved_size(total: float, dimension: int, epsilon: float, delta: float = DELTA, *, quadratic: bool = False) -> int:
    """The independent draws that give an `epsilon`-coreset with probability 1 − `delta`, by bounds that sum to `total`.

    It is the published 10·t·(dimension·ln t + ln(1/δ))/ε², where `dimension` is the VC dimension. For the squared
    loss, `quadratic` gives the smaller (8/3)·t·ln(2·dimension/δ)/ε², where `dimension` is the parameters plus 1.
    """
    law = SizeLaw(checked_count("dimension", dimension), quadratic)
    total = checked_between("total", total, math.inf)
    return law.draws(total, checked_between("epsilon", epsilon, 1), checked_between("delta", delta, 1))


def statistical_dimension(X: Any, alpha: float, *, weights: Any = None, fit_intercept: bool = False) -> float:
    """Σ 1/(1 + alpha/σ²) over the singular values σ of the matrix X: the sum of its ridge leverages.

    With `fit_intercept`, X is centred and the intercept adds 1.
    """
    if len(np.shape(X)) != 2:
        raise CorefitError("statistical_dimension takes a matrix of numbers, with a row for each observation.")
    settings = Settings.checked("squared", "l2", checked_number("alpha", alpha), fit_intercept=fit_intercept)
    context = context_of(X, Roles(np.zeros(np.shape(X)[0]), weights), settings)
    return ridge_bound(context.rows, context.problem.objective).statistical_dimension
