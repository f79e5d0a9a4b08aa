"""Penalties on the coefficients. `ElasticNet` takes a parameter; the others are passed by name."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from corefit.arguments import by_name
from corefit.arrays import Floats
from corefit.errors import CorefitError

__all__ = ["ElasticNet"]


class Penalty(ABC):
    """A convex function of θ, seen near θ as a smooth part plus `kink(θ)`·‖θ‖₁."""

    kink_growth = 0.0  # the derivative of `kink` in ‖θ‖₁
    quadratic = True  # whether it is a quadratic within each orthant, so that Newton's model of it is exact

    @property
    @abstractmethod
    def name(self) -> str:
        """The spelling on the command line and in saved files."""

    @abstractmethod
    def value(self, theta: Floats) -> float: ...

    @abstractmethod
    def conjugate(self, pull: Floats) -> float:
        """sup_θ (pull·θ − penalty), where max |pull| is within `dual_radius`."""

    @property
    def dual_radius(self) -> float:
        return math.inf

    @cached_property
    def sparse(self) -> bool:
        """Whether the penalty has a corner at 0, and so sets coefficients to exactly 0."""
        return self.kink(np.ones(1)) > 0

    def kink(self, theta: Floats) -> float:
        return 0.0

    def gradient(self, theta: Floats) -> Floats:
        """Of the smooth part."""
        return np.zeros_like(theta)

    def curvature(self, theta: Floats, pull: Floats) -> Floats:
        """The smooth part's second derivative, on the way from θ to where its gradient equals `pull`."""
        return np.zeros_like(theta)

    def least_curvature(self, theta: Floats) -> float:
        """The least second derivative at θ, if `curvature` can be far below it."""
        return 0.0

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class ElasticNet(Penalty):
    """l1_ratio·‖θ‖₁ + (1 − l1_ratio)·‖θ‖₂²: `l2` at 0 and `l1` at 1."""

    l1_ratio: float

    def __post_init__(self) -> None:
        if not 0 <= self.l1_ratio <= 1:
            raise CorefitError(f"The elastic net's l1_ratio must lie between 0 and 1, not {self.l1_ratio}.")

    @property
    def name(self) -> str:
        return {0.0: "l2", 1.0: "l1"}.get(self.l1_ratio, f"elasticnet:{float(self.l1_ratio)!r}")

    @property
    def dual_radius(self) -> float:
        return 1.0 if self.l1_ratio == 1 else math.inf

    def value(self, theta: Floats) -> float:
        return float(self.l1_ratio * np.abs(theta).sum() + (1 - self.l1_ratio) * np.vdot(theta, theta))

    def conjugate(self, pull: Floats) -> float:
        if self.l1_ratio == 1:
            return 0.0
        excess = np.maximum(np.abs(pull) - self.l1_ratio, 0)
        return float(np.vdot(excess, excess) / (4 * (1 - self.l1_ratio)))

    def kink(self, theta: Floats) -> float:
        return self.l1_ratio

    def gradient(self, theta: Floats) -> Floats:
        return 2 * (1 - self.l1_ratio) * theta

    def curvature(self, theta: Floats, pull: Floats) -> Floats:
        return np.full_like(theta, 2 * (1 - self.l1_ratio))


@dataclass(frozen=True)
class L1Squared(Penalty):
    """‖θ‖₁², the modified lasso."""

    name = "l1_squared"
    kink_growth = 2.0

    def value(self, theta: Floats) -> float:
        return float(np.abs(theta).sum() ** 2)

    def conjugate(self, pull: Floats) -> float:
        return float(np.abs(pull).max(initial=0) ** 2 / 4)

    def kink(self, theta: Floats) -> float:
        return float(2 * np.abs(theta).sum())


@dataclass(frozen=True)
class Power(Penalty):
    """‖θ‖ₚᵖ for p > 1."""

    p: float
    quadratic = False

    @property
    def name(self) -> str:
        return f"lp:{self.p:.15g}"

    def value(self, theta: Floats) -> float:
        return float((np.abs(theta) ** self.p).sum())

    def conjugate(self, pull: Floats) -> float:
        return float((self.p - 1) * ((np.abs(pull) / self.p) ** (self.p / (self.p - 1))).sum())

    def gradient(self, theta: Floats) -> Floats:
        return self.p * np.sign(theta) * np.abs(theta) ** (self.p - 1)

    def curvature(self, theta: Floats, pull: Floats) -> Floats:
        # The tangent's slope is 0 or infinite at θ = 0, where Newton's method would leap or stick. The secant's is not.
        with np.errstate(all="ignore"):
            goal = np.sign(pull) * (np.abs(pull) / self.p) ** (1 / (self.p - 1))
            secant = (pull - self.gradient(theta)) / (goal - theta)
            tangent = self.p * (self.p - 1) * np.abs(theta) ** (self.p - 2)
        return np.clip(np.where(np.abs(goal - theta) > 1e-6 * np.abs(theta), secant, tangent), 0, 1e100)

    def least_curvature(self, theta: Floats) -> float:
        largest = float(np.abs(theta).max(initial=0))
        return self.p * (self.p - 1) * largest ** (self.p - 2) if self.p < 2 and largest > 1e-100 else 0.0


def power(p: float) -> Penalty:
    """‖θ‖ₚᵖ."""
    if not 1 <= p < math.inf:
        raise CorefitError(f"The lp penalty needs a finite p of at least 1, not {p}.")
    return ElasticNet(2.0 - p) if p in (1, 2) else Power(p)


PENALTIES: dict[str, Callable[..., Penalty]] = {
    "l2": lambda: ElasticNet(0.0),
    "l1": lambda: ElasticNet(1.0),
    "l1_squared": L1Squared,
    "elasticnet:L1_RATIO": ElasticNet,
    "lp:P": power,
}


def as_penalty(penalty: str | Penalty, loss_power: float | None = None) -> Penalty:
    """The penalty that a user's `penalty=` stands for. A bare `lp` takes the loss's p."""
    if isinstance(penalty, Penalty):
        return penalty
    if str(penalty).lower() == "lp" and loss_power is not None:
        return power(loss_power)
    return by_name("penalty", penalty, PENALTIES)
