"""Parquet files, read a page at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from corefit.io.partitions import batch_rows
from corefit.io.paths import File
from corefit.io.sources import Facts, Piece, reading_of
from corefit.io.table import Table


@dataclass(frozen=True)
class RowGroups:
    name: str
    path: Path | None
    metadata: pq.FileMetaData | None
    groups: range
    is_shared: bool = False  # Arrow's threads decode the columns side by side

    def on_threads(self, threads: int) -> "RowGroups":
        return replace(self, is_shared=threads >= pa.cpu_count() > 1)

    def __reduce__(self) -> tuple[Any, ...]:
        """The footer grows with the file, so a worker reads it there rather than receive it with every part."""
        return RowGroups, (self.name, self.path, None, self.groups)

    def tables(self, columns: Mapping[str, bool], rows: int) -> Iterator[pa.Table]:
        # Without pre-buffering and with a small buffer, memory does not grow with the size of a row group.
        buffer = min(max(2**23 // max(len(columns), 1), 2**12), 2**18)
        with (
            reading_of(self.name, "Parquet"),
            pq.ParquetFile(self.path, metadata=self._footer(), pre_buffer=False, buffer_size=buffer) as file,
        ):
            for batch in file.iter_batches(rows, list(self.groups), list(columns), use_threads=self.is_shared):
                yield pa.Table.from_batches([batch])

    def _footer(self) -> pq.FileMetaData:
        if self.metadata is not None or self.path is None:
            return self.metadata
        status = self.path.stat()
        return _footer(self.path, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=8)
def _footer(path: Path, version: tuple[int, ...]) -> pq.FileMetaData:
    """A worker parses a footer once for all its parts, and again if the file changes."""
    return pq.read_metadata(path)


@dataclass(frozen=True)
class ParquetSource:
    facts: Facts
    path: Path | None
    metadata: pq.FileMetaData

    def head(self) -> Iterator[pa.Table]:
        everything = RowGroups(self.facts.name, self.path, self.metadata, range(self.metadata.num_row_groups))
        return everything.tables(dict.fromkeys(self.facts.columns, False), batch_rows(len(self.facts.columns)))

    def pieces(self, rows: int) -> Sequence[tuple[range, Piece]]:
        """Row groups, with small ones joined."""
        least = min(max(self.metadata.num_rows // 16, rows // 2), 8 * rows)
        pieces: list[tuple[range, Piece]] = []
        first = start = stop = 0
        for group in range(self.metadata.num_row_groups):
            stop += self.metadata.row_group(group).num_rows
            if stop > start and (stop - start >= least or stop == self.metadata.num_rows):
                groups = RowGroups(self.facts.name, self.path, self.metadata, range(first, group + 1))
                pieces.append((range(start, stop), groups))
                first, start = group + 1, stop
        return pieces


def open_file(file: File, table: Table) -> tuple[str, ParquetSource]:
    with reading_of(file.name, "Parquet"), pq.ParquetFile(file.path) as parquet:
        metadata, names = parquet.metadata, parquet.schema_arrow.names
    columns = tuple(name for name in names if not name.startswith("__index_level_"))
    constants = {key: value for key, value in file.partition.items() if key not in columns}
    facts = Facts(file.name, columns, metadata.num_rows, decimal=table.decimal or ".", constants=constants)
    return "sheet", ParquetSource(facts, file.path, metadata)
