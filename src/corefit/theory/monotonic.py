"""The first paper's tools for any f and g. A point p costs f(p·θ) + g(‖θ‖)/k, and there is no intercept."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from corefit.arguments import checked_between, checked_count, checked_number
from corefit.arrays import Floats, Integers
from corefit.coresets.bounds import tolochinsky as ranked
from corefit.coresets.bounds.floors import Curve
from corefit.errors import CorefitError
from corefit.losses.margin import Monotone


def cost_ratio(f: Curve, norms: Any, k: float, *, g: Curve = np.square, radius: float | None = None) -> Floats:
    """For each norm, a proved bound on b = sup (f(‖p‖·z) + g(z)/k)/(f(−‖p‖·z) + g(z)/k), for z up to `radius`.

    f and g map arrays to arrays, entry by entry, and never decrease. It is a few per cent above b.
    """
    return ranked.cost_ratio(*_checked(f, g, norms, k, radius))


def generic_bound(
    f: Curve, norms: Any, k: float, *, g: Curve = np.square, radius: float | None = None, weights: Any = None
) -> Floats:
    """The proved sensitivity bounds (M/f(0))·(bⱼ + 1)/j, where j ranks the norms and M is the largest loss.

    An f with no upper limit needs a `radius`.
    """
    f, g, lengths, k, radius = _checked(f, g, norms, k, radius)
    masses = np.ones(len(lengths)) if weights is None else _amounts("weights", weights)
    if len(masses) != len(lengths):
        raise CorefitError(f"weights has {len(masses):,} values for {len(lengths):,} norms. Give one for each.")
    return ranked.generic(f, g, lengths, masses, k, radius)


def peel(rows: int, select: Callable[[Integers], Any], epsilon: float) -> Floats:
    """Sensitivity bounds for rows of equal weight, from any way to find an L∞ coreset.

    `select` is given the indices that remain, and returns some of them whose largest cost is at least 1/(1 + epsilon)
    of the largest of all, at every query. A row selected in round j has the bound (1 + epsilon)/j.
    """
    bounds, factor = np.zeros(checked_count("rows", rows)), 1 + checked_number("epsilon", epsilon)
    left, layer = np.arange(len(bounds)), 0
    while len(left):
        chosen, layer = np.unique(select(left.copy())), layer + 1
        if chosen.dtype.kind not in "iu" or not len(chosen) or not np.isin(chosen, left).all():
            raise CorefitError(f"In round {layer:,}, select must return one or more of the indices that it was given.")
        bounds[chosen] = factor / layer
        left = left[bounds[left] == 0]
    return bounds


def _checked(f: Curve, g: Curve, norms: Any, k: float, radius: Any) -> tuple[Curve, Curve, Floats, float, float | None]:
    lengths = np.linspace(0, 30, 301)
    penalties = np.asarray(g(lengths) if callable(g) else (), float)
    if penalties.shape != lengths.shape or not (np.diff(penalties, prepend=0) >= 0).all():
        raise CorefitError("g must be a function on the entries of an array, never negative and never decreasing.")
    ball = None if radius is None else checked_between("radius", radius, math.inf)
    return Monotone(f).f, g, _amounts("norms", norms), checked_between("k", k, math.inf), ball


def _amounts(name: str, values: Any) -> Floats:
    try:
        amounts = np.atleast_1d(np.asarray(values, float))
    except (TypeError, ValueError):
        amounts = np.empty(0)
    if amounts.ndim != 1 or not len(amounts) or not ((amounts >= 0) & (amounts < np.inf)).all():
        raise CorefitError(f"{name} must be one or more finite numbers that are not negative, one for each row.")
    return amounts
