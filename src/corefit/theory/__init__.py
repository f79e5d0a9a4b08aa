"""The two papers' quantities, for research: sensitivities, sizes, impossible inputs and a coreset's worst error."""

from corefit.theory.bounds import Sensitivities, proved_size, sensitivities, statistical_dimension
from corefit.theory.impossible import Counterexample, circle_example, lasso_example
from corefit.theory.monotonic import cost_ratio, generic_bound, peel
from corefit.theory.worst import WorstError, worst_error

__all__ = [
    "Counterexample",
    "Sensitivities",
    "WorstError",
    "circle_example",
    "cost_ratio",
    "generic_bound",
    "lasso_example",
    "peel",
    "proved_size",
    "sensitivities",
    "statistical_dimension",
    "worst_error",
]
