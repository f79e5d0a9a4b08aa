"""Parquet files, read a page at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from corefit.io.partitions import Partition, batch_rows
from corefit.io.paths import File
from corefit.io.sources import Facts, Need, reading_of, stored_index
from corefit.io.table import Table


@dataclass(frozen=True)
class ParquetPartition:
    """Consecutive row groups."""

    name: str
    path: Path | None
    metadata: pq.FileMetaData | None
    groups: range
    columns: tuple[str, ...]
    rows: int
    coded: tuple[str, ...] = ()  # the columns whose dictionary pages are kept as they are
    is_shared: bool = False  # Arrow's threads decode the columns side by side

    def on_threads(self, threads: int) -> "ParquetPartition":
        return replace(self, is_shared=threads >= pa.cpu_count() > 1)

    def __reduce__(self) -> tuple[Any, ...]:
        """The footer grows with the file, so a worker reads it there rather than receive it with every task."""
        return ParquetPartition, (self.name, self.path, None, self.groups, self.columns, self.rows, self.coded)

    def batches(self) -> Iterator[pa.Table]:
        # Without pre-buffering and with a small buffer, memory does not grow with the size of a row group.
        buffer = min(max(2**23 // max(len(self.columns), 1), 2**12), 2**18)
        # Spark's INT96 timestamps would be read as nanoseconds, which wrap round outside the years 1677 to 2262.
        options = {"pre_buffer": False, "buffer_size": buffer, "coerce_int96_timestamp_unit": "us"}
        with (
            reading_of(self.name, "Parquet"),
            pq.ParquetFile(self.path, metadata=self._footer(), read_dictionary=self.coded, **options) as file,
        ):
            groups, columns = list(self.groups), list(self.columns)
            for batch in file.iter_batches(self.rows, groups, columns, use_threads=self.is_shared):
                yield pa.Table.from_batches([batch])

    def _footer(self) -> pq.FileMetaData:
        if self.metadata is not None or self.path is None:
            return self.metadata
        status = self.path.stat()
        return _footer(self.path, (status.st_ino, status.st_size, status.st_mtime_ns))


@lru_cache(maxsize=8)
def _footer(path: Path, version: tuple[int, ...]) -> pq.FileMetaData:
    """A worker parses a footer once for all its partitions, and again if the file changes."""
    return pq.read_metadata(path)


@dataclass(frozen=True)
class ParquetSource:
    facts: Facts
    path: Path | None
    metadata: pq.FileMetaData
    text: frozenset[str]  # the columns of text

    def head(self) -> Iterator[pa.Table]:
        columns = self.facts.columns
        return self._partition(range(self.metadata.num_row_groups), columns, batch_rows(len(columns))).batches()

    def partitions(self, columns: Mapping[str, Need], rows: int) -> Sequence[tuple[range, Partition[pa.Table]]]:
        """Row groups, with small ones joined."""
        least = min(max(self.metadata.num_rows // 16, rows // 2), 8 * rows)
        coded = tuple(name for name, need in columns.items() if need is Need.CODES and name in self.text)
        partitions = []
        first = start = stop = 0
        for group in range(self.metadata.num_row_groups):
            stop += self.metadata.row_group(group).num_rows
            if stop > start and (stop - start >= least or stop == self.metadata.num_rows):
                partition = self._partition(range(first, group + 1), tuple(columns), rows)
                partitions.append((range(start, stop), replace(partition, coded=coded)))
                first, start = group + 1, stop
        return partitions

    def _partition(self, groups: range, columns: tuple[str, ...], rows: int) -> ParquetPartition:
        return ParquetPartition(self.facts.name, self.path, self.metadata, groups, columns, rows)


def open_file(file: File, table: Table) -> tuple[str, ParquetSource]:
    with reading_of(file.name, "Parquet"), pq.ParquetFile(file.path) as parquet:
        metadata, schema = parquet.metadata, parquet.schema_arrow
    columns = tuple(name for name in schema.names if not name.startswith("__index_level_"))
    constants = {key: value for key, value in file.partition.items() if key not in columns}
    facts = Facts(file.name, columns, metadata.num_rows, False, table.decimal or ".", constants, stored_index(schema))
    text = frozenset(field.name for field in schema if field.type in (pa.string(), pa.large_string()))
    return "table", ParquetSource(facts, file.path, metadata, text)
