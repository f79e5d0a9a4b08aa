"""The survey of an input: a summary of its rows, a random pilot, and warnings about what was found."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from corefit.arrays import Floats, is_device_array, namespace, to_host
from corefit.coresets.sampling import Gather, PrioritySample, leading_on_device
from corefit.design.batch import Factor, RawBatch
from corefit.design.draws import Draws, uniform_on_device
from corefit.design.encoded import EncodedBatch
from corefit.design.problem import Problem, Settings
from corefit.design.spec import ColumnSpec
from corefit.design.summary import DataSummary, Label, device_members
from corefit.engines.dataset import Dataset, Scanner, unchanged
from corefit.errors import warn
from corefit.io.partitions import Reading
from corefit.io.screening import screen
from corefit.objective import Objective

if TYPE_CHECKING:
    from corefit.coresets.reservoir import Reservoir

SMALL_ROWS, SMALL_CELLS = 20_000, 2**21


@dataclass(frozen=True)
class FitContext:
    """A surveyed input. `rows` runs passes over all of it, and `pilot` is a weighted random sample on the host."""

    problem: Problem
    rows: Dataset
    pilot_rows: RawBatch
    draws: Draws
    reservoir: Reservoir | None = None  # where the survey was itself the scoring pass

    @property
    def count(self) -> int:
        return self.problem.summary.rows

    @cached_property
    def pilot(self) -> EncodedBatch:
        return self.block(self.problem.class_weighted(self.pilot_rows))

    def block(self, batch: RawBatch) -> EncodedBatch:
        """Rows that a pass kept, ready for many products."""
        return replace(self.problem.encoding.encode(batch).compact(), threads=self.rows.threads)

    def gather(self) -> EncodedBatch:
        """Every row that has any weight, on the host."""
        if len(self.pilot_rows) == self.count and self.pilot.weights.all():
            return self.pilot
        return self.block(RawBatch.concat(self.rows.run(Gather())))


def survey(scanner: Scanner, settings: Settings, seed: int) -> FitContext:
    """One pass over the input."""
    reading, draws = scanner.reading, Draws(seed)
    labels = settings.max_labels(reading.spec.target_kind)
    whole = reading.whole if _is_small(reading) else None
    size = pilot_size(reading.spec) if whole is None else 0
    task = Survey(reading.spec, reading.sources, labels, size, draws.stage("pilot"))
    surveyed = scanner.scan(task, unchanged)
    problem = Problem.settle(settings, reading.spec, surveyed.summary)
    if whole is None:
        return FitContext(problem, Dataset(scanner, problem), task.pilot(surveyed), draws)
    if problem.summary.skipped:
        whole, _ = screen(whole, reading.spec, reading.sources)
    if is_device_array(whole.numbers):
        whole = whole.take(np.arange(len(whole)))
    pilot = whole if whole.weights is None else whole.keep(np.flatnonzero(whole.weights))
    return FitContext(problem, Dataset(scanner, problem), pilot, draws)


def _is_small(reading: Reading) -> bool:
    """A small matrix is its own pilot: sampling it would take as long as solving it."""
    whole = reading.whole
    if whole is None or len(whole) > SMALL_ROWS:
        return False
    numbers = whole.numbers
    return bool((numbers.nnz if sparse.issparse(numbers) else math.prod(numbers.shape)) <= SMALL_CELLS)


def pilot_size(spec: ColumnSpec) -> int:
    """About 200 rows for each parameter, guessed before the levels are counted, and within a bound on memory."""
    guess = len(spec.numeric) + 12 * len(spec.categorical) + 1
    most = 60_000 if spec.form == "sparse" else max(2**23 // guess, 1000)
    return min(max(200 * guess, 8000), most)


@dataclass(frozen=True)
class Surveyed:
    summary: DataSummary
    strata: dict[Label | None, PrioritySample]  # by label; None holds rows whose labels are too many to be classes


@dataclass(frozen=True)
class Survey:
    """Runs on batches as read. With a `pilot_size` of 0 it only summaries."""

    spec: ColumnSpec
    sources: tuple[str, ...]
    max_labels: int
    pilot_size: int = 0
    draws: Draws = field(default_factory=lambda: Draws(0))
    # Thresholds reached so far. A lower priority could never stay, so later batches skip it and nothing changes.
    floors: dict[Label | None, float] = field(default_factory=dict)

    def __call__(self, raw: RawBatch) -> Surveyed:
        batch, missing = screen(raw, self.spec, self.sources)
        summary = DataSummary.of(batch, self.max_labels, len(raw) - len(batch), missing)
        if not self.pilot_size or not len(batch):
            return Surveyed(summary, {})
        labels: list[Label | None] = [None] if summary.labels is None else list(summary.labels)
        size = stratum_size(self.pilot_size, len(labels))
        if is_device_array(batch.numbers):
            return Surveyed(summary, self._device_strata(batch, labels, size))
        weights = np.ones(len(batch)) if batch.weights is None else batch.weights
        priorities = weights / self.draws.uniform(batch)
        return Surveyed(summary, {label: self._stratum(batch, label, weights, priorities, size) for label in labels})

    def _stratum(
        self, batch: RawBatch, label: Label | None, weights: Floats, priorities: Floats, size: int
    ) -> PrioritySample:
        own = priorities if label is None else priorities * members(batch, label)
        return PrioritySample.of(batch, weights, own, size, self.floors.get(label, 0.0))

    def _device_strata(
        self, batch: RawBatch, labels: list[Label | None], size: int
    ) -> dict[Label | None, PrioritySample]:
        uniform = uniform_on_device(self.draws, batch)
        weights = namespace(uniform).ones_like(uniform) if batch.weights is None else batch.weights
        priorities, strata = weights / uniform, {}
        for label in labels:
            own = priorities if label is None else priorities * device_members(batch.target, label, uniform)
            strata[label] = leading_on_device(batch, weights, own, size, self.floors.get(label, 0.0))
        return strata

    def merge(self, first: Surveyed, second: Surveyed) -> Surveyed:
        strata = first.strata | second.strata
        size = stratum_size(self.pilot_size, len(strata))
        for label in first.strata.keys() & second.strata.keys():
            strata[label] = first.strata[label].merge(second.strata[label], size)
            self.floors[label] = max(strata[label].threshold, self.floors.get(label, 0.0))
        return Surveyed(first.summary.merge(second.summary, self.max_labels), strata)

    def shrunk(self, surveyed: Surveyed) -> Surveyed:
        """Without the rows that `pilot` would drop."""
        size = stratum_size(self.pilot_size, len(surveyed.strata))
        return Surveyed(surveyed.summary, {label: sample.trimmed(size) for label, sample in surveyed.strata.items()})

    def pilot(self, surveyed: Surveyed) -> RawBatch:
        """Weighted to stand for all the rows."""
        size = stratum_size(self.pilot_size, len(surveyed.strata))
        return RawBatch.concat([sample.finish(size)[0] for sample in surveyed.strata.values()])


def stratum_size(pilot_size: int, strata: int) -> int:
    """A multiclass model has more parameters, so its pilot may be up to three times as large."""
    return pilot_size if strata == 1 else max(min(pilot_size // 2, 3 * pilot_size // max(strata, 1)), 20)


def members(batch: RawBatch, label: Label) -> np.ndarray:
    """Which rows have this label."""
    if isinstance(batch.target, Factor):
        return np.array([level == label for level in batch.target.levels])[batch.target.codes]
    return to_host(batch.target)[:, 0] == label


def warn_of_survey(problem: Problem) -> None:
    warn_of_skipped_rows(problem.summary)
    for category in problem.encoding.categories:
        if category.pooled:
            warn(
                f"Column {category.name!r} has {len(category.levels) + len(category.pooled):,} levels, so the "
                f"{len(category.pooled):,} rarest are pooled as one. "
                "Raise max_categories (--max-categories) to keep more."
            )
        _warn_of_case(f"Column {category.name!r}", category.levels + category.pooled)
    if problem.encoding.spec.target_kind == "text":
        _warn_of_case(f"The target {problem.target_name}", tuple(map(str, problem.encoding.classes or ())))
    _warn_of_guessed_loss(problem)


def warn_of_small_size(size: int, problem: Problem) -> None:
    enough = 20 * problem.parameters
    if size < min(enough, problem.summary.rows):
        warn(
            f"{size:,} rows are few for {problem.parameters:,} parameters, so the fit may be far from the optimum. "
            f"Use a size of {enough:,} or more, or measure the gap with evaluate."
        )


def warn_of_skipped_rows(summary: DataSummary) -> None:
    if summary.skipped:
        counts = ", ".join(f"{name} {count:,}" for name, count in summary.missing.items())
        warn(
            f"{summary.skipped:,} of {summary.skipped + summary.rows:,} rows are left out "
            f"for a missing value ({counts}). "
            "missing='mean' (--missing mean) keeps a row that lacks only a feature."
        )


def _warn_of_guessed_loss(problem: Problem) -> None:
    """A few whole numbers may be a count or a grade, or the codes of classes."""
    labels, loss = problem.summary.labels, problem.objective.loss
    if problem.settings.loss is not None or loss.target_domain.has_classes or not labels:
        return
    if problem.summary.rows >= 10 * len(labels) and all(float(label).is_integer() for label in labels):
        warn(
            f"The target takes only {len(labels)} whole values, and loss='auto' fits them as numbers, with the {loss} "
            "loss. Name the loss (--loss): multinomial for classes, poisson for counts, or squared to keep this."
        )


def _warn_of_case(subject: str, levels: tuple[str, ...]) -> None:
    spellings = defaultdict(list)
    for level in levels:
        spellings[level.casefold()].append(level)
    twins = next((group for group in spellings.values() if len(group) > 1), None)
    if twins:
        warn(
            f"{subject} has the values {twins[0]!r} and {twins[1]!r}, which differ only in case and are kept apart. "
            "To join them, use an expression such as lower(column)."
        )


def with_objective(context: FitContext, objective: Objective) -> FitContext:
    """The same rows, for another alpha or penalty."""
    settings = replace(context.problem.settings, alphas=(objective.alpha,), penalty=objective.penalty)
    return replace(context, problem=replace(context.problem, settings=settings, objective=objective))
