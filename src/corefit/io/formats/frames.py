"""Tables in this process: pandas and Polars frames, Arrow tables and readers, and matrices with named columns.

Each is converted to Arrow through its own methods, so neither pandas nor Polars is imported here.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from corefit.design.arrow import to_arrow
from corefit.errors import CorefitError
from corefit.io.partitions import Partition, batch_rows, partition_spans, spans
from corefit.io.sources import Facts, Need, Source, reading_of, stored_index


@dataclass(frozen=True)
class Library:
    """How one library's frames are read."""

    cut: Callable[[Any, int, int], Any]  # (frame, start, stop) → those rows, without a copy
    convert: Callable[[Any, int, Need], Any]  # (frame, column number, need) → an Arrow column
    is_in_place: Callable[[Any, int], bool]  # (frame, column number) → whether it is numbers in one run of memory


@dataclass(frozen=True)
class FramePartition:
    """Some rows of a frame, converted to Arrow one batch at a time."""

    source: FrameSource
    columns: Mapping[str, Need]
    rows: int

    def batches(self) -> Iterator[pa.Table]:
        frame, library = self.source.frame, self.source.library
        chosen = {index: name for index, name in enumerate(self.source.facts.columns) if name in self.columns}
        for span in spans(len(frame), self.rows):
            rows = frame if len(span) == len(frame) else library.cut(frame, span.start, span.stop)
            arrays = [library.convert(rows, index, self.columns[name]) for index, name in chosen.items()]
            yield pa.Table.from_arrays(arrays, list(chosen.values()))


@dataclass(frozen=True)
class FrameSource:
    facts: Facts
    frame: Any
    library: Library

    @staticmethod
    def of(facts: Facts, frame: Any, library: Library) -> FrameSource:
        in_place = frozenset(name for index, name in enumerate(facts.columns) if library.is_in_place(frame, index))
        return FrameSource(replace(facts, in_place=in_place), frame, library)

    def head(self) -> Iterator[pa.Table]:
        columns = dict.fromkeys(self.facts.columns, Need.CELLS)
        return FramePartition(self, columns, batch_rows(len(columns))).batches()

    def partitions(self, columns: Mapping[str, Need], rows: int) -> Sequence[tuple[range, Partition[pa.Table]]]:
        cut = self.library.cut
        return [
            (span, FramePartition(replace(self, frame=cut(self.frame, span.start, span.stop)), columns, rows))
            for span in partition_spans(len(self.frame), rows)
        ]


def open_frame(data: Any, decimal: str) -> Source:
    modules = {kind.__module__.split(".")[0] for kind in type(data).__mro__}
    if isinstance(data, Mapping):
        data = _from_mapping(data)
    if isinstance(data, pa.Table | pa.RecordBatch):
        names, library = data.schema.names, _ARROW
    elif isinstance(data, np.ndarray) and data.ndim == 1:
        names, library = data.dtype.names or (), _RECORDS
    elif "pandas" in modules and hasattr(data, "columns"):
        names, library = data.columns, _PANDAS
    elif "polars" in modules and hasattr(data, "get_columns"):
        names, library = data.columns, _POLARS
    elif hasattr(data, "__arrow_c_stream__") and not modules & {"pandas", "polars"}:
        return ReaderSource(_reader(data), decimal)
    else:
        remedy = "Call its collect() first" if hasattr(data, "collect") else "Give a path, a frame or a 2-D array"
        raise CorefitError(f"corefit cannot read a {type(data).__name__} as rows and columns. {remedy}.")
    columns = tuple(map(str, names))
    index = stored_index(data.schema if library is _ARROW else pa.schema((name, pa.null()) for name in columns))
    return FrameSource.of(Facts("frame", columns, len(data), decimal=decimal, index=index), data, library)


def matrix_source(name: str, matrix: np.ndarray, columns: Sequence[str]) -> Source:
    return FrameSource.of(Facts(name, tuple(columns), len(matrix)), matrix, _MATRIX)


def _reader(data: Any) -> pa.RecordBatchReader:
    try:
        return pa.RecordBatchReader.from_stream(data)
    except pa.ArrowException as error:
        raise CorefitError(f"This {type(data).__name__} gives no table: {error}. Give one with columns.") from None


def _from_mapping(columns: Mapping[Any, Any]) -> pa.Table:
    try:
        return pa.table({str(name): _inferred(values) for name, values in columns.items()})
    except (pa.ArrowException, TypeError):
        raise CorefitError("A dict of columns needs lists or arrays of one length as its values.") from None


def _cut(frame: Any, start: int, stop: int) -> Any:
    return frame[start:stop]


def _cut_pandas(frame: Any, start: int, stop: int) -> Any:
    return frame.iloc[start:stop]


def _from_arrow(frame: Any, index: int, need: Need) -> Any:
    return frame.column(index)


def _arrow_in_place(frame: Any, index: int) -> bool:
    column = frame.column(index)
    return getattr(column, "num_chunks", 1) == 1 and pa.types.is_primitive(column.type)


def _from_polars(frame: Any, index: int, need: Need) -> Any:
    column = frame.to_series(index)
    is_foreign = str(column.dtype) in ("Object", "Int128", "UInt128")  # Arrow has no such types
    return _inferred(column.to_list()) if is_foreign else column.to_arrow()


def _polars_in_place(frame: Any, index: int) -> bool:
    column = frame.to_series(index)
    return bool(column.n_chunks() == 1 and (column.dtype.is_float() or column.dtype.is_integer()))


def _from_pandas(frame: Any, index: int, need: Need) -> Any:
    column = frame.iloc[:, index]
    if need is Need.NUMBERS and _is_numbers(column.dtype):  # which spares the search for NaN
        return to_arrow(column.to_numpy())
    return _inferred(column)


def _pandas_in_place(frame: Any, index: int) -> bool:
    column = frame.iloc[:, index]
    return _is_numbers(column.dtype) and bool(column.to_numpy().flags.c_contiguous)


def _is_numbers(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf" and dtype.itemsize <= 8


def _from_matrix(matrix: np.ndarray, index: int, need: Need) -> Any:
    return (to_arrow if matrix.dtype.kind in "biuf" else _inferred)(matrix[:, index])


def _matrix_in_place(matrix: np.ndarray, index: int) -> bool:
    return _is_numbers(matrix.dtype) and matrix[:, index].flags.c_contiguous


def _from_records(records: Any, index: int, need: Need) -> Any:
    field = records[records.dtype.names[index]]
    return _inferred(field.astype(field.dtype.newbyteorder("=")) if field.ndim == 1 else field.tolist())


def _never_in_place(records: Any, index: int) -> bool:
    return False


_RECORDS = Library(_cut, _from_records, _never_in_place)
_ARROW = Library(_cut, _from_arrow, _arrow_in_place)
_POLARS = Library(_cut, _from_polars, _polars_in_place)
_PANDAS = Library(_cut_pandas, _from_pandas, _pandas_in_place)
_MATRIX = Library(_cut, _from_matrix, _matrix_in_place)


def _inferred(values: Any) -> Any:
    """Arrow's reading of a column, or its cells as text if they are of mixed or foreign types."""
    try:
        array = pa.array(values, from_pandas=True)
        if not isinstance(getattr(array.type, "value_type", array.type), pa.BaseExtensionType):
            return array
    except (pa.ArrowException, TypeError, OverflowError):
        pass
    text = [None if cell in ("None", "nan", "<NA>", "NaT") else cell for cell in map(str, values)]
    array = pa.array(text, pa.string())
    return array.dictionary_encode() if hasattr(values, "cat") else array


Item = TypeVar("Item")


class Replay(Generic[Item]):
    """An iterator whose start can be looked at before its one full reading."""

    def __init__(self, items: Iterator[Item], name: str) -> None:
        self._items, self._name = items, name
        self._seen: deque[Item] = deque()
        self._is_spent = False

    def peek(self) -> Iterator[Item]:
        yield from list(self._seen)
        for item in self._items:
            self._seen.append(item)
            yield item

    def drain(self) -> Iterator[Item]:
        if self._is_spent:
            raise CorefitError(f"{self._name} can be read only once. Save it to a file for work that reads it again.")
        self._is_spent = True
        while self._seen:
            yield self._seen.popleft()
        yield from self._items


class ReaderSource:
    def __init__(self, reader: pa.RecordBatchReader, decimal: str) -> None:
        self.facts = Facts("stream", tuple(reader.schema.names), None, True, decimal, index=stored_index(reader.schema))
        self._batches = Replay(iter(reader), "The record-batch reader")

    def head(self) -> Iterator[pa.Table]:
        with reading_of("The stream", "Arrow record batches"):
            yield from regrouped(self._batches.peek(), 4096)

    def partitions(self, columns: Mapping[str, Need], rows: int) -> Sequence[tuple[None, Partition[pa.Table]]]:
        fields = [index for index, name in enumerate(self.facts.columns) if name in columns]
        return [(None, ReaderPartition(self._batches, fields, rows))]


@dataclass(frozen=True)
class ReaderPartition:
    stream: Replay[pa.RecordBatch]
    fields: list[int]
    rows: int

    def batches(self) -> Iterator[pa.Table]:
        with reading_of("The stream", "Arrow record batches"):
            yield from regrouped((batch.select(self.fields) for batch in self.stream.drain()), self.rows)


def regrouped(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.Table]:
    """Tables of `rows` rows, and a last one of fewer, however the rows arrive."""
    pending: list[pa.RecordBatch] = []
    count = 0
    for batch in batches:
        while count + batch.num_rows >= rows:
            yield pa.Table.from_batches([*pending, batch.slice(0, rows - count)])
            batch, pending, count = batch.slice(rows - count), [], 0
        if batch.num_rows:
            pending.append(batch)
            count += batch.num_rows
    if count:
        yield pa.Table.from_batches(pending)
