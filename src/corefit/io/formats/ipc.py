"""Arrow IPC: files (Feather), whose record batches can be read in any order, and streams."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from corefit.io.formats.frames import regrouped
from corefit.io.paths import File
from corefit.io.sources import Facts, Piece, reading_of
from corefit.io.table import Table


@dataclass(frozen=True)
class IpcSource:
    facts: Facts
    path: str
    batches: range | None = None  # which record batches of a file; None for a stream
    sizes: tuple[int, ...] = ()

    def head(self) -> Iterator[pa.Table]:
        return self.tables(dict.fromkeys(self.facts.columns, False), 16384)

    def pieces(self, rows: int) -> Sequence[tuple[range | None, Piece]]:
        if self.batches is None:
            return [(None if self.facts.count is None else range(self.facts.count), self)]
        pieces: list[tuple[range | None, Piece]] = []
        first = start = stop = 0
        for index, size in enumerate(self.sizes):
            stop += size
            if stop > start and (stop - start >= rows // 2 or stop == self.facts.count):
                pieces.append((range(start, stop), replace(self, batches=range(first, index + 1), sizes=())))
                first, start = index + 1, stop
        return pieces

    is_worth_splitting = False

    def indexed(self) -> "IpcSource":
        if self.facts.count is not None:
            return self
        count = sum(table.num_rows for table in self.tables({self.facts.columns[0]: False}, 65536))
        return replace(self, facts=replace(self.facts, count=count))

    def tables(self, columns: Mapping[str, bool], rows: int) -> Iterator[pa.Table]:
        with reading_of(self.facts.name, "Arrow IPC"), pa.memory_map(self.path) as source:
            options = _only([index for index, name in enumerate(self.facts.columns) if name in columns])
            if self.batches is None:
                yield from regrouped(pa.ipc.open_stream(source, options=options), rows)
            else:
                yield from regrouped(map(pa.ipc.open_file(source, options=options).get_batch, self.batches), rows)


def open_file(file: File, table: Table) -> tuple[str, IpcSource]:
    path, batches, sizes = str(file.path), None, []
    with reading_of(file.name, "Arrow IPC"), pa.memory_map(path) as source:
        is_file = source.read(6) == b"ARROW1"
        source.seek(0)
        columns = tuple((pa.ipc.open_file if is_file else pa.ipc.open_stream)(source).schema.names)
        if is_file:
            reader = pa.ipc.open_file(source, options=_only([0]))
            batches = range(reader.num_record_batches)
            sizes = [reader.get_batch(index).num_rows for index in batches]
    constants = {key: value for key, value in file.partition.items() if key not in columns}
    facts = Facts(file.name, columns, sum(sizes) if is_file else None, False, table.decimal or ".", constants)
    return "sheet", IpcSource(facts, path, batches, tuple(sizes))


def _only(fields: list[int]) -> pa.ipc.IpcReadOptions:
    return pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
