"""Losses with a corner, and the smooth losses that stand in for them in Newton's method."""

from abc import abstractmethod
from dataclasses import dataclass

from corefit.arrays import Array, Floats, namespace
from corefit.losses.base import Dispersion, Domain, Loss


class NonSmoothLoss(Loss):
    """A convex loss whose curvature is unbounded where the residual r is 0. Rounding puts √(r² + width²) for |r|."""

    dispersion_rule = Dispersion.UNDEFINED

    @abstractmethod
    def residual(self, y: Array, z: Array) -> Array: ...

    @abstractmethod
    def rounded_value(self, y: Array, z: Array, width: float) -> Array: ...

    @abstractmethod
    def rounded_derivatives(self, y: Array, z: Array, width: float) -> tuple[Array, Array]: ...

    def derivatives(self, y: Array, z: Array) -> tuple[Array, Array]:
        return self.rounded_derivatives(y, z, 1e-100)


class Pinball(NonSmoothLoss):
    """Two straight lines that meet at r = 0: loss = (|r| + tilt·r)/2 times `steepness`."""

    steepness = 1.0

    @abstractmethod
    def tilt(self, y: Array) -> Array: ...

    def corner(self, y: Array) -> Array:
        """The z at which the lines meet."""
        return y

    def residual(self, y: Array, z: Array) -> Array:
        return self.corner(y) - z

    def value(self, y: Array, z: Array) -> Array:
        r = self.residual(y, z)
        return self.steepness / 2 * (namespace(r).abs(r) + self.tilt(y) * r)

    def rounded_value(self, y: Array, z: Array, width: float) -> Array:
        r = self.residual(y, z)
        return self.steepness / 2 * (namespace(r).sqrt(r * r + width**2) + self.tilt(y) * r)

    def rounded_derivatives(self, y: Array, z: Array, width: float) -> tuple[Array, Array]:
        r, xp = self.residual(y, z), namespace(z)
        inverse, side = 1 / xp.sqrt(r * r + width**2), 1 - 2 * xp.astype(r < 0, r.dtype)
        half, bend = self.steepness / 2, (width * inverse) ** 2
        # This is r·inverse + tilt, without a cancellation on a flat side, whose error a huge feature would multiply.
        slope = side + self.tilt(y) - side * bend / (1 + xp.abs(r) * inverse)
        return -half * slope, half * bend * inverse

    def conjugate(self, y: Array, u: Array) -> Array:
        return u * self.corner(y)

    def feasible(self, y: Array, u: Array) -> Array:
        half = self.steepness / 2
        return namespace(u).clip(u, -half * (self.tilt(y) + 1), half * (1 - self.tilt(y)))


@dataclass(frozen=True)
class SmoothedLoss(Loss):
    """`exact` with its corner rounded over about `width`. Its derivative is a feasible dual point of `exact`."""

    exact: NonSmoothLoss
    width: float

    @property
    def name(self) -> str:
        return self.exact.name

    @property
    def target_domain(self) -> Domain:
        return self.exact.target_domain

    def value(self, y: Array, z: Array) -> Array:
        return self.exact.rounded_value(y, z, self.width)

    def derivatives(self, y: Array, z: Array) -> tuple[Array, Array]:
        return self.exact.rounded_derivatives(y, z, self.width)

    def link(self, mean: Floats) -> Floats:
        return self.exact.link(mean)


Kinked = NonSmoothLoss  # the name under which the first release documented it
