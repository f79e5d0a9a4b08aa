"""An anchor is a fit near the optimum. It says how much each row matters there, and which sums a sample must match."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from corefit.arrays import Array, Floats, is_device_array, namespace, to_device_of
from corefit.coresets.raking import Constraint
from corefit.coresets.sampling import PrioritySample, leading_on_device
from corefit.design.draws import Draws, uniform_on_device
from corefit.design.encoded import EncodedBatch
from corefit.design.fused import Formula, can_sweep, rows_above_threshold, sweep
from corefit.design.matrix import Design
from corefit.design.summary import Moments
from corefit.losses.base import Loss
from corefit.losses.kinked import NonSmoothLoss, SmoothedLoss
from corefit.objective import Objective
from corefit.solvers.derivatives import Derivatives
from corefit.solvers.gram import Centring, Gram
from corefit.solvers.newton import broad_width, null_beta, solve
from corefit.solvers.preconditioner import DiagonalPreconditioner, Preconditioner, preconditioner_of


@dataclass(frozen=True)
class Importance:
    """A row's score at one anchor, per unit of weight: shares·(|u|·√q, h·q, q).

    u and h are the loss's derivatives, and q = xᵀH⁻¹x. The terms are the row's part in the noise of the gradient, in
    the curvature, and in directions that the anchor may have wrong.
    """

    beta: Floats
    loss: Loss
    broad: Loss  # gives h. For a loss with a corner it is rounded widely, so that h sees the rows near the corner
    preconditioner: Preconditioner
    cap: Floats  # on q, for each output
    shares: tuple[float, ...] = (1.0, 1.0, 1.0)

    def terms(self, block: EncodedBatch) -> tuple[Array, list[Array]]:
        """u, and the three terms."""
        y, z = block.y, block.linear(self.beta)
        xp = namespace(z)
        grad, curvature = self.loss.derivatives(y, z)
        if self.broad is not self.loss:
            curvature = self.broad.derivatives(y, z)[1]
        q = xp.minimum(self.preconditioner.leverages(block.x), to_device_of(self.cap, z))
        return grad, [xp.sqrt(xp.sum(grad**2 * q, axis=1)), xp.sum(xp.abs(curvature) * q, axis=1), xp.sum(q, axis=1)]

    def __call__(self, block: EncodedBatch) -> tuple[Array, Array]:
        """u, and the scores."""
        grad, terms = self.terms(block)
        return grad, sum(share * term for share, term in zip(self.shares, terms, strict=True))

    def formula(self, by_class: Floats) -> Formula:
        """The same scores for the compiled loop, plus each class's `by_class`."""
        preconditioner = self.preconditioner
        assert isinstance(preconditioner, DiagonalPreconditioner)
        constants = (preconditioner.fit_intercept / preconditioner.mass[0], self.cap[0], *self.shares, by_class[0])
        return Formula(
            preconditioner.centring.centre + preconditioner.means[:, 0],
            np.minimum(1 / preconditioner.spreads[:, 0], 1e30),  # within the range of float32
            tuple(map(float, (*constants, by_class[-1] - by_class[0]))),
        )


@dataclass(frozen=True)
class Balance:
    """The part of the score that gives every class, and every level of a category, an equal share."""

    classes: Floats  # for each column of `class_members`
    levels: Floats  # for each feature; the last entry, 0, serves rows that have no level
    classified: bool

    def __call__(self, block: EncodedBatch) -> Array:
        scores = class_members(block.y, self.classified) @ to_device_of(self.classes, block.y)
        return sum((self.levels[codes] for codes in block.codes), scores)


def class_members(y: Array, classified: bool) -> Array:
    """One column for each class, with 1 in its rows. Regression has one class."""
    xp = namespace(y)
    if not classified:
        return xp.ones_like(y[:, :1])
    return xp.concat([1 - y, y], axis=1) if y.shape[1] == 1 else y


@dataclass(frozen=True)
class Scored:
    sample: PrioritySample
    gradients: Floats  # anchors × D × K
    moments: Moments | None = None  # of the columns, without weights


@dataclass(frozen=True)
class Scoring:
    """The scores of all rows add up to about 1."""

    importances: Sequence[Importance]
    balance: Balance
    size: int
    draws: Draws
    with_moments: bool = False  # the moments are wanted
    # The threshold reached so far. A lower priority could never stay, so later blocks skip it and nothing changes.
    reached: list[float] = field(default_factory=lambda: [0.0])

    def scores(self, block: EncodedBatch) -> tuple[Array, Floats]:
        """Each row's score, and the gradient at each anchor."""
        scores, gradients = self.balance(block), []
        for importance in self.importances:
            grad, own = importance(block)
            scores = scores + own
            gradients.append(block.x.rmatmul(block.weigh(grad)))
        xp, scores = namespace(scores), scores * block.weights
        return xp.where(xp.isnan(scores), 0.0, xp.where(xp.isinf(scores), 1e100, scores)), np.stack(gradients)

    def sweeps(self, block: EncodedBatch) -> bool:
        return all(
            isinstance(one.preconditioner, DiagonalPreconditioner) and can_sweep(block, one.loss)
            for one in self.importances
        )

    def __call__(self, block: EncodedBatch) -> Scored:
        batch, floor = block.batch, self.reached[0]
        if self.sweeps(block) and isinstance(batch.position, range):
            return self._swept(block, floor)
        scores, gradients = self.scores(block)
        if is_device_array(scores):
            priorities = scores / uniform_on_device(self.draws, batch)
            return Scored(leading_on_device(batch, scores, priorities, self.size, floor), gradients)
        sample = PrioritySample.of(batch, scores, scores / self.draws.uniform(batch), self.size, floor)
        return Scored(sample, gradients, Moments.of(batch.numbers, None) if self.with_moments else None)

    def _swept(self, block: EncodedBatch, floor: float) -> Scored:
        by_class = self.balance.classes / len(self.importances)
        swept = [sweep(block, one.loss, one.beta, one.formula(by_class)) for one in self.importances]
        scores = sum((one.scores for one in swept[1:]), swept[0].scores)
        rows = rows_above_threshold(block, scores, self.draws, floor)
        sample = PrioritySample.among(block.batch, rows, np.minimum(scores[rows], 1e100), self.draws, self.size, floor)
        return Scored(
            sample, np.stack([one.gradient for one in swept]), swept[0].moments if self.with_moments else None
        )

    def merge(self, first: Scored, second: Scored) -> Scored:
        sample = first.sample.merge(second.sample, self.size)
        self.reached[0] = max(self.reached[0], sample.threshold)
        moments = first.moments and second.moments and first.moments.merge(second.moments)
        return Scored(sample, first.gradients + second.gradients, moments)

    def shrunk(self, scored: Scored) -> Scored:
        return Scored(scored.sample.trimmed(self.size), scored.gradients, scored.moments)


TERM_SHARES = np.array([0.35, 0.45, 0.1])  # of all scores: gradient noise, curvature, leverage
BALANCE_SHARE = 0.1
PROBES = 3
CAP = 30.0  # no row's q counts for more than this many times that of a direction with one row of the sample in it


def is_classified(objective: Objective) -> bool:
    return objective.loss.target_domain.has_classes


def anchors(
    objectives: Sequence[Objective], block: EncodedBatch, tol: float, starts: Sequence[Floats] = ()
) -> list[Importance]:
    """One for each objective, each fit starting from its own of `starts` or else from the fit before.

    Rows of one class have no fit, and will meet the other classes only later. They are anchored at 0, which keeps
    their mean, and along their main directions, which keeps their shape.
    """
    first = objectives[0]
    if is_classified(first) and np.count_nonzero(block.weights @ class_members(block.y, True)) < 2:
        probes = starts if len(starts) > 1 and not starts[0].any() else _probes(block)
        return [_anchor_at(first, block, beta, _broad(first, block, beta)) for beta in probes]
    fits: list[Importance] = []
    for at, objective in enumerate(objectives):
        start = starts[at] if at < len(starts) else fits[-1].beta if fits and first.loss.convex else None
        fits.append(anchor(objective, block, tol, start))
    return fits


def anchor(objective: Objective, block: EncodedBatch, tol: float, start: Floats | None = None) -> Importance:
    """At the fit of `block`."""
    solution = solve(objective, block, max(tol, 1e-5) if isinstance(objective.loss, NonSmoothLoss) else tol, start)
    return _anchor_at(objective, block, solution.last, solution.loss)


def constant_anchor(objective: Objective, block: EncodedBatch) -> Importance:
    """With no coefficients, so that no row's features can make its loss overflow."""
    beta = null_beta(objective, block)
    return _anchor_at(objective, block, beta, _broad(objective, block, beta))


def _anchor_at(objective: Objective, block: EncodedBatch, beta: Floats, loss: Loss) -> Importance:
    broad = _broad(objective, block, beta) if isinstance(loss, SmoothedLoss) else loss
    preconditioner, mass = preconditioner_at(objective.with_loss(broad), block, beta)
    return Importance(beta, loss, broad, preconditioner, CAP * len(block) / mass)


def _probes(block: EncodedBatch) -> list[Floats]:
    """0, and the leading principal components of the standardised features, each with mean 0 and deviation 1."""
    shares, width = (block.weights / block.weights.sum())[:, None], block.x.width
    centring = Centring(block.x.rmatmul(shares)[:-1, 0])
    squares = block.x.squared().rmatmul(shares)[:-1]
    variances = squares - centring.centre[:, None] ** 2
    scales = np.divide(1, np.sqrt(np.abs(variances)), out=np.zeros_like(squares), where=variances > 1e-12 * squares)
    basis = np.random.default_rng(0).standard_normal((width, min(PROBES, width)))
    for _ in range(8):
        betas = centring.raw_step(np.vstack([scales * np.linalg.qr(basis)[0], np.zeros(basis.shape[1])]))
        z = block.x.matmul(betas)
        basis = scales * block.x.rmatmul(shares * z)[:-1]
    deviations, zero = np.sqrt(shares.T @ z**2)[0], np.zeros((width + 1, block.y.shape[1]))
    return [
        zero,
        *(zero + (beta / size)[:, None] for beta, size in zip(betas.T, deviations, strict=True) if size > 1e-3),
    ]


def _broad(objective: Objective, block: EncodedBatch, beta: Floats) -> Loss:
    loss = objective.loss
    return SmoothedLoss(loss, broad_width(loss, block, beta)) if isinstance(loss, NonSmoothLoss) else loss


def preconditioner_at(objective: Objective, block: EncodedBatch, beta: Floats) -> tuple[Preconditioner, Floats]:
    """The Hessian of `block`, with the sign of any negative curvature dropped, and Σ w·h for each output."""
    centring = Centring.of(block, objective.fit_intercept)
    sums = block.run(Derivatives(objective.loss, beta, centring, for_preconditioner=True))
    assert sums.gram is not None
    ridge = objective.penalty_curvature(beta, centring.centred_gradient(sums.gradient))
    return preconditioner_of(sums.gram, ridge, centring, objective.fit_intercept), sums.gram.diagonal[-1] + 1e-100


def normalised(importances: Sequence[Importance], block: EncodedBatch) -> list[Importance]:
    """Scaled so that each term has its share of a total score of 1, over the rows that `block` stands for."""
    scaled = []
    for importance in importances:
        totals = np.array([block.weights @ term for term in importance.terms(block)[1]])
        shares = np.divide(TERM_SHARES / len(importances), totals, out=np.zeros(3), where=totals > 0)
        scaled.append(replace(importance, shares=tuple(shares.tolist())))
    return scaled


def balance(class_totals: Floats, level_totals: Floats, classified: bool) -> Balance:
    """`level_totals` has each one-hot feature's weight, and 0 for the other features."""
    share = BALANCE_SHARE / 2 if level_totals.any() else BALANCE_SHARE
    return Balance(share * _evenly(class_totals), np.append(share * _evenly(level_totals), 0), classified)


def _evenly(totals: Floats) -> Floats:
    return np.divide(1, totals * np.count_nonzero(totals), out=np.zeros(len(totals)), where=totals > 0)


def constraints(
    sample: EncodedBatch, importances: Sequence[Importance], gradients: Floats, class_totals: Floats, classified: bool
) -> list[Constraint]:
    """The gradient at each anchor, and the weight of each class."""
    wanted = []
    for importance, gradient in zip(importances, gradients, strict=True):
        preconditioner = importance.preconditioner
        grad = importance.loss.derivatives(sample.y, sample.linear(importance.beta))[0]
        wanted.append(Constraint(sample.x, grad, preconditioner.centring.centred_gradient(gradient), preconditioner))
    sizes = np.maximum(class_totals, 1e-100)[None, :]
    nothing = Centring(np.zeros(0))
    by_class = DiagonalPreconditioner.of(Gram(sizes, sizes, None, None), np.zeros_like(sizes), nothing, True)
    members = class_members(sample.y, classified)
    return [*wanted, Constraint(Design(np.empty((len(sample), 0))), members, class_totals[None, :], by_class)]
