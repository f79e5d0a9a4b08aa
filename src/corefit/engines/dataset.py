"""An input on its engine: the rows that methods and solvers run their passes over."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, runtime_checkable

from corefit.design.batch import RawBatch
from corefit.design.encoded import EncodedBatch, Pass, State
from corefit.design.problem import Problem
from corefit.engines.base import Engine, MapReduce, progress_bar
from corefit.engines.threads import Threads
from corefit.errors import CorefitError
from corefit.io.matrices import MatrixPartition
from corefit.io.partitions import Reading, spans
from corefit.io.screening import screen

HELD_CELLS = 12_000_000  # a table this small is kept encoded between passes
BULK_CELLS = 2**25  # from this many numbers on, compiled code saves about as much time as it takes to load
SWEEP_CELLS = 2**22  # compiled code needs no temporaries, so its blocks are larger and Python's share is smaller


class Scanner:
    """Runs passes over an input, and counts them."""

    def __init__(self, reading: Reading, engine: Engine, progress: bool = False) -> None:
        self.reading, self.engine, self.progress = reading, engine, progress
        self.passes = 0

    def scan(self, task: Pass[Any, State], prepare: Callable[[Any], Any], parts: Sequence[Any] | None = None) -> State:
        parts = self.reading.partitions if parts is None else parts
        self.passes += 1
        with progress_bar(f"Pass {self.passes}", len(parts), self.progress) as advance:
            state = self.engine.fold(MapReduce(task, prepare), parts, advance)
        if state is None:
            raise CorefitError("There are no rows. Check the input and any `where` filter.")
        return state


def is_bulk(problem: Problem) -> bool:
    """Whether the rows are dense numbers, and very many."""
    spec = problem.encoding.spec
    return spec.form != "sparse" and not spec.categorical and problem.summary.rows * len(spec.numeric) >= BULK_CELLS


def unchanged(rows: Any) -> Any:
    return rows


@dataclass(frozen=True)
class Prepare:
    """From a batch as read to a block of the problem: screened, class-weighted and encoded."""

    problem: Problem
    sources: tuple[str, ...]
    screened: bool = True  # False when the rows are known to be clean
    bulk: bool = False

    def __call__(self, batch: RawBatch) -> EncodedBatch | None:
        if self.screened:
            batch, _ = screen(batch, self.problem.encoding.spec, self.sources)
        if not len(batch):
            return None
        return replace(self.problem.encoding.encode(self.problem.class_weighted(batch)), bulk=self.bulk)


@runtime_checkable
class Sweeping(Protocol):
    """A pass that the compiled loop may run."""

    def sweeps(self, block: EncodedBatch) -> bool: ...


class Dataset:
    """The rows of a problem, as blocks. `problem.summary` is of these very rows."""

    def __init__(self, scanner: Scanner, problem: Problem) -> None:
        self.scanner = scanner
        spec, summary = problem.encoding.spec, problem.summary
        in_place = scanner.reading.whole is not None
        self.prepare = Prepare(problem, scanner.reading.sources, summary.skipped > 0 or not in_place, is_bulk(problem))
        cells = summary.rows * (len(spec.numeric) + 3 * len(spec.categorical) + problem.encoding.outputs + 2)
        self._worth_holding = scanner.engine.local and not in_place and cells <= HELD_CELLS
        self.threads = scanner.engine.count if isinstance(scanner.engine, Threads) else 1  # for work on samples
        self._held: list[_Held] | None = None

    def run(self, task: Pass[EncodedBatch, State]) -> State:
        if self._held is not None:
            return self.scanner.scan(task, unchanged, self._held)
        if not self._worth_holding:
            return self.scanner.scan(task, self.prepare, self._parts_for(task))
        state, self._held = self.scanner.scan(_Holding(task), self.prepare)
        return state

    def _parts_for(self, task: Pass[EncodedBatch, State]) -> list[MatrixPartition] | None:
        whole, prepare = self.scanner.reading.whole, self.prepare
        if whole is None or not prepare.bulk or prepare.screened or not self.scanner.engine.local:
            return None
        first = prepare(whole.slice(0, 8))
        if not (first and isinstance(task, Sweeping) and task.sweeps(first)):
            return None
        rows = min(max(SWEEP_CELLS // first.x.width, 1024), 2**17)
        return [MatrixPartition(whole, span, rows) for span in spans(len(whole), rows)]


@dataclass(frozen=True)
class _Held:
    block: EncodedBatch

    def batches(self) -> Iterator[EncodedBatch]:
        yield self.block


@dataclass(frozen=True)
class _Holding(Generic[State]):
    """A pass that also keeps its blocks."""

    task: Pass[EncodedBatch, State]

    def __call__(self, block: EncodedBatch) -> tuple[State, list[_Held]]:
        return self.task(block), [_Held(block)]

    def merge(self, first: tuple[State, list[_Held]], second: tuple[State, list[_Held]]) -> tuple[State, list[_Held]]:
        return self.task.merge(first[0], second[0]), first[1] + second[1]
