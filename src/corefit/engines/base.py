"""What an engine does, the unit of work that it is given, and the progress bar of a pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, Protocol

import numpy as np

from corefit.design.encoded import Pass, State
from corefit.design.spec import ColumnSpec
from corefit.io.partitions import Partition, Reading
from corefit.io.roles import Roles

FAN_IN = 8


@dataclass(frozen=True)
class MapReduce(Generic[State]):
    """A pass over one part: `prepare` each batch, apply `task`, merge. It gives None for a part with no rows."""

    task: Pass[Any, State]
    prepare: Callable[[Any], Any]  # None from it skips the batch

    def __call__(self, part: Partition[Any]) -> State | None:
        state = None
        with np.errstate(over="ignore", invalid="ignore"):  # a trial step may overflow, and is then refused
            for batch in part.batches():
                rows = self.prepare(batch)
                if rows is not None:
                    state = self.merge(state, self.task(rows))
        return state

    def merge(self, first: State | None, second: State | None) -> State | None:
        if first is None or second is None:
            return second if first is None else first
        return self.task.merge(first, second)

    def tree(self, states: Iterator[State | None], count: int) -> State | None:
        """The next `count` states, merged along `branches`. It holds one state for each level of the tree."""
        if count <= 1:
            return next(states, None)
        return reduce(self.merge, (self.tree(states, len(branch)) for branch in branches(range(count))))


def branches(span: range) -> list[range]:
    """The subtrees of some parts, merged from left to right. Every engine follows them, so all round sums alike."""
    step = 1
    while step * FAN_IN < len(span):
        step *= FAN_IN
    return [span[start : start + step] for start in range(0, len(span), step)]


class Engine(Protocol):
    """Where the rows are read and the passes run."""

    @property
    def local(self) -> bool:
        """Whether passes run in this process, so that it is worth keeping small inputs here."""

    def open(
        self,
        data: Any,
        roles: Roles,
        spec: ColumnSpec | None = None,
        keep: Sequence[str] | None = (),
        memory: float | None = None,
    ) -> Reading:
        """Return `data` as parts that this engine can run. `open_rows` describes the arguments."""

    def fold(self, work: MapReduce[State], parts: Sequence[Any], advance: Callable[[], None]) -> State | None:
        """The merge of `work(part)` over the parts in their order, each counted once. Calls `advance` for each."""


@contextmanager
def progress_bar(title: str, steps: int | None, shown: bool) -> Iterator[Callable[[], None]]:
    """Gives the function to call after each step. Nothing is drawn unless standard error is a terminal or notebook."""
    if not shown:
        yield lambda: None
        return
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not (console.is_terminal or console.is_jupyter)) as bar:
        task = bar.add_task(title, total=steps)
        yield lambda: bar.advance(task)
