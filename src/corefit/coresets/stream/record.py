"""All that a stream is, as plain records. An update makes new ones, so a failed update changes nothing."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from corefit.arrays import Floats
from corefit.coresets.method import Request
from corefit.design.batch import RawBatch
from corefit.design.problem import Settings
from corefit.design.spec import ColumnSpec
from corefit.design.summary import DataSummary

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Plan:
    """What the user asked for."""

    settings: Settings
    request: Request
    method: str
    seed: int


@dataclass(frozen=True)
class Sketch:
    """The rows so far: whole chunks, reduced, and the rest as they came. No weight includes a class's."""

    spec: ColumnSpec
    seen: DataSummary | None = None  # of all rows, summed a batch at a time, to check each batch when it comes
    absorbed: DataSummary | None = None  # of the whole chunks, summed by chunk, so that no batching shows in it
    chunks: int = 0
    levels: tuple[RawBatch | None, ...] = ()  # the calibrated reservoir; or at each height h, 2ʰ chunks reduced to one
    pending: tuple[RawBatch, ...] = ()
    anchors: tuple[Floats, ...] = ()
    epsilons: tuple[float | None, ...] = ()  # at each height, the worst of its reductions; None: not proved
    losses: tuple[str, ...] = ()  # those that the reductions were made for
    heaviest: tuple[float, ...] = ()  # the few largest weights in the whole chunks


@dataclass(frozen=True)
class StreamRecord:
    plan: Plan
    sketch: Sketch | None = None
    options: dict[str, Any] | None = None  # the first `Table`'s, without its data
    roles: dict[str, Any] = field(default_factory=dict)  # named by an empty batch, before there is a sketch
    inputs: tuple[str, ...] = ()
    memory_source: int | None = None  # all arrays and frames are one source, numbered on from batch to batch
    memory_rows: int = 0
    head: tuple[pa.Table, ...] = ()  # the frames so far, with any array roles, while they decide the column spec
