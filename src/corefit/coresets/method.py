"""What a method is given, and what it gives back."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from corefit.arguments import checked_between, checked_count
from corefit.coresets.survey import FitContext
from corefit.design.batch import RawBatch
from corefit.design.draws import Draws
from corefit.design.encoded import Rows
from corefit.errors import CorefitError
from corefit.losses.base import Loss
from corefit.losses.margin import Margin
from corefit.losses.regression import Lp, Squared
from corefit.objective import Objective

EXACT = "Exact: every row with any weight is kept, at its own weight."


@dataclass(frozen=True)
class Request:
    """The user's wishes for a coreset, beyond the objective."""

    size: int | None = None  # None: the default, or what `epsilon` needs
    epsilon: float | None = None
    delta: float | None = None
    replace: bool | None = None
    radius: float | None = None

    @staticmethod
    def checked(
        size: int | None = None,
        epsilon: float | None = None,
        delta: float | None = None,
        replace: bool | None = None,
        radius: float | None = None,
    ) -> Request:
        if size is not None and epsilon is not None:
            raise CorefitError("epsilon sets the size, so give size or epsilon, not both.")
        if replace not in (None, True, False):
            raise CorefitError(f"replace must be True (independent draws) or False (distinct rows), not {replace!r}.")
        if replace is not None and not replace and (epsilon is not None or delta is not None):
            raise CorefitError(
                "epsilon and delta are proved for independent draws only. Leave out replace=False, or give a size."
            )
        return Request(
            None if size is None else checked_count("size", size),
            None if epsilon is None else checked_between("epsilon", epsilon, 1),
            None if delta is None else checked_between("delta", delta, 1),
            None if replace is None else bool(replace),
            None if radius is None else checked_between("radius", radius, math.inf),
        )

    @property
    def options(self) -> list[str]:
        """The research options that were given."""
        return [name for name in ("epsilon", "delta", "replace", "radius") if getattr(self, name) is not None]

    def rows(self, parameters: int) -> int:
        return default_size(parameters) if self.size is None else self.size


@dataclass(frozen=True)
class Selection:
    rows: RawBatch  # with the weights that make them stand for all rows, class weights included
    method: str
    guarantee: str  # what is proved and what is only measured, in plain sentences


Method: TypeAlias = Callable[[FitContext, Request], Selection]


def default_size(parameters: int) -> int:
    return max(1000, 50 * parameters)


def everything(context: FitContext, method: str) -> Selection:
    """The coreset for a `size` that all the rows fit in."""
    return Selection(context.gather().batch, method, EXACT)


FAMILIES: dict[type, str] = {
    Margin: "a monotonic loss (logistic, sigmoid, hinge, squared_hinge or Monotone)",
    Lp: "an lp loss (absolute, squared or lp:P)",
    Squared: "the squared loss",
}


@dataclass(frozen=True)
class Job:
    rows: Rows
    count: int
    parameters: int
    has_offset: bool
    objective: Objective
    size: int  # below `count`, unless the request has an epsilon in its place
    request: Request
    draws: Draws


@dataclass(frozen=True)
class Outcome:
    rows: RawBatch
    guarantee: str
    epsilon: float | None = None  # the relative error that is proved at every θ


@dataclass(frozen=True)
class Construction:
    name: str
    construct: Callable[[Job], Outcome]
    family: type = Loss
    options: tuple[str, ...] = ("replace",)
    sized: bool = True  # False where the method sets its own size

    def require(self, loss: Loss) -> None:
        if not isinstance(loss, self.family):
            raise CorefitError(
                f"The method {self.name!r} is for {FAMILIES[self.family]}, but the loss is {loss}. "
                "Change the loss, or use method='auto', which serves every loss."
            )

    def __call__(self, context: FitContext, request: Request) -> Selection:
        problem = context.problem
        # A larger alpha adds the same to both objectives, so what is proved at the least holds for the rest.
        objective = problem.objective.with_alpha(problem.settings.alphas[0])
        self.require(objective.loss)
        size = request.rows(problem.parameters) if self.sized or request.size else context.count - 1
        if size >= context.count and request.epsilon is None:
            return everything(context, self.name)
        has_offset, draws = context.pilot_rows.offset is not None, context.draws.stage(self.name)
        job = Job(context.rows, context.count, problem.parameters, has_offset, objective, size, request, draws)
        outcome = self.construct(job)
        return Selection(outcome.rows, self.name, outcome.guarantee)
