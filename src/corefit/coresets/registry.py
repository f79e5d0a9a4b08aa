"""Every method by its name."""

from __future__ import annotations

from dataclasses import dataclass, replace

from corefit.coresets.calibrated import auto, calibrated
from corefit.coresets.caratheodory import caratheodory
from corefit.coresets.method import Job, Method, Request, Selection
from corefit.coresets.published import custom, leverage, lp_leverage, monotonic, sensitivity, uniform
from corefit.coresets.survey import FitContext
from corefit.design.draws import Draws
from corefit.design.encoded import EncodedBatch
from corefit.errors import CorefitError, unknown
from corefit.objective import Objective

PUBLISHED = {
    method.name: method
    for method in (
        uniform,
        monotonic,
        sensitivity,
        leverage,
        lp_leverage,
        caratheodory,
    )
}


def refuse_options(name: str, request: Request, accepted: tuple[str, ...]) -> None:
    """Refuse a research option that the method `name` would ignore."""
    for option in request.options:
        if option not in accepted:
            takers = ", ".join(repr(method.name) for method in PUBLISHED.values() if option in method.options)
            raise CorefitError(
                f"{option} does not apply to the method {name!r}. Leave it out, or choose a method from: {takers}."
            )


def reduce_block(
    name: str, block: EncodedBatch, objective: Objective, size: int, draws: Draws, request: Request
) -> tuple[EncodedBatch, float | None]:
    """At most `size` of some weighted host rows, and the ε that is proved with probability 1 − delta, if any is.

    `objective` has the block's share of alpha, and each call needs fresh `draws`. The request's epsilon is not used.
    """
    method = PUBLISHED[name]
    refuse_options(name, request, method.options)
    method.require(objective.loss)
    if len(block) <= size:
        return block, 0.0
    # Rows are numbered afresh, so that the chosen ones are found again even if two share a place.
    numbered = replace(block, batch=replace(block.batch, source=0, position=range(len(block))))
    parameters = (block.x.width + objective.fit_intercept) * block.y.shape[1]
    sized, has_offset = replace(request, size=size, epsilon=None), block.batch.offset is not None
    outcome = method.construct(Job(numbered, len(block), parameters, has_offset, objective, size, sized, draws))
    chosen = outcome.rows.take(outcome.rows.positions.argsort())
    return block.take(chosen.positions).weighted(chosen.weights), outcome.epsilon


METHODS: dict[str, Method] = {"auto": auto, "calibrated": calibrated, **PUBLISHED}


@dataclass(frozen=True)
class Named:
    """A method that refuses the options it would ignore."""

    name: str
    method: Method

    def __call__(self, context: FitContext, request: Request) -> Selection:
        refuse_options(self.name, request, getattr(self.method, "options", ()))
        return self.method(context, request)


def method_for(method: object) -> Named:
    """The method that a user's `method=` stands for: a name, or a function from rows to scores."""
    if callable(method):
        return Named("custom", custom(method))
    name = str(method).lower()
    if name not in METHODS:
        raise unknown("method", method, METHODS)
    return Named(name, METHODS[name])
