"""Losses that take a parameter. The others are passed by name, as in `loss="logistic"`."""

from corefit.losses.margin import Monotone
from corefit.losses.regression import Huber, Lp, Quantile

__all__ = ["Huber", "Lp", "Monotone", "Quantile"]
