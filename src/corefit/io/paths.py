"""Paths: finding the files that a path, glob or folder names, and writing a file whole or not at all."""

from __future__ import annotations

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from corefit.errors import CorefitError, warn
from corefit.io.drafts import draft_beside
from corefit.io.formats import DATA_SUFFIXES, format_by_magic, suffix_of

_CODECS = (".gzip", ".snappy", ".zstd", ".brotli", ".lz4")  # a Parquet file may be named for its own compression
_NOTE = re.compile(r"(?i)(readme|licen[cs]e|notice|notes?|manifest|changelog)\b.*|.*\.(md|rst|names|pdf|html)")


@dataclass(frozen=True)
class File:
    name: str  # as the user gave it
    path: Path | None  # absolute, so that a worker finds it; None for standard input
    partition: dict[str, str | None] = field(default_factory=dict)  # from folders named key=value

    @property
    def once(self) -> bool:
        """Whether it is a pipe."""
        return self.path is None or not self.path.is_file()


def unreadable(name: str, kind: str, error: Exception) -> CorefitError:
    """The error for a file that was found, and then fails as it is read."""
    if isinstance(error, FileNotFoundError):
        return CorefitError(f"{name} is gone. On a cluster, every worker must find it at the same path as the client.")
    reason = str(error).strip().split("\n")[0].rstrip(".")
    return CorefitError(f"{name} cannot be read as {kind}: {reason}. Check that it is whole.")


def is_path(data: Any) -> bool:
    items = data if isinstance(data, list | tuple) else [data]
    return len(items) > 0 and all(isinstance(item, str | os.PathLike) for item in items)


def find_files(data: Any) -> list[File]:
    """The files in the order given; those of a glob or folder in the order of their names."""
    items = data if isinstance(data, list | tuple) else [data]
    files = [file for item in items for file in _expand(os.fspath(item))]
    seen = set()
    for file in files:
        if file.path in seen:
            raise CorefitError(f"{file.name} is given twice, so its rows would count twice. Give each file once.")
        seen.add(file.path)
    return files


def _expand(given: str) -> list[File]:
    if given == "-":
        return [File("stdin", None)]
    if "://" in given:
        raise CorefitError(f"{given} is not a local file. Download or mount it, or pass an Arrow reader over it.")
    pattern = os.path.expanduser(given)  # noqa: PTH111
    if os.path.exists(pattern):  # noqa: PTH110
        matches, fixed = [pattern], len(Path(pattern).parts)
    else:
        root = next((folder for folder in Path(pattern).parents if os.path.isdir(folder)), Path())  # noqa: PTH112
        fixed = len(root.parts)
        asked = Path(pattern).parts[fixed:]
        # The folder's own name may hold brackets, which are no pattern.
        written = os.path.join(glob.escape(str(root)), *asked) if "[" in str(root) else pattern  # noqa: PTH118
        matches = sorted(glob.glob(written, recursive=True), key=_natural)  # noqa: PTH207
        if not matches:
            raise CorefitError(f"There is no file {given!r} (looking from {Path.cwd()}). Check the path.")
        matches = [match for match in matches if not _is_passed_over(Path(match), fixed, asked)]
    listed = {match: list(_walk(match)) for match in matches if Path(match).is_dir()}
    names = [name for match in matches for name in (_data_among(listed[match]) if match in listed else [match])]
    if not names:
        raise CorefitError(f"{given} holds no data files ({', '.join(sorted(DATA_SUFFIXES))}). Name the files.")
    if skipped := sorted(filter(_may_hold_rows, set().union(*listed.values()).difference(names))):
        warn(
            f"{given}: left out {len(skipped):,} of its files, such as {skipped[0]}, which are not named like the "
            "data. To choose the files, give a glob or a list."
        )
    if Path(*Path(names[0]).parts[:fixed], "_delta_log").is_dir():
        warn(
            f"{given} is a Delta table, whose files may hold deleted and replaced rows, and all of them are read. "
            "For its current rows, pass an Arrow reader over it."
        )
    files = [File(name, Path(name).absolute(), _partition(Path(name).parts[fixed:-1])) for name in names]
    return _once_each(files, fixed)


def _walk(folder: str, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Every file that is not hidden. Links are followed, unless they lead back up."""
    root = Path(folder)
    try:
        real, entries = root.resolve(), list(root.iterdir())
    except OSError as error:
        raise CorefitError(f"{folder} cannot be listed: {error.strerror}. Check its permissions.") from None
    for path in () if real in above else entries:
        if not _is_hidden(path):
            yield from _walk(str(path), (*above, real)) if path.is_dir() else [str(path)]


def _data_among(listed: Iterable[str]) -> list[str]:
    """The data files of a folder.

    Hive and Athena write files with no suffix, so Parquet and Arrow are known by their first bytes. Text with no
    suffix, or with .txt, counts only where there is no other data.
    """
    files = [Path(name) for name in sorted(listed, key=_natural) if Path(name).is_file()]
    sure = DATA_SUFFIXES.keys() - {".txt"}
    data = [file for file in files if suffix_of(file.name) in sure or _is_binary(file)]
    plain = (file for file in files if suffix_of(file.name) in ("", ".txt") and _may_hold_rows(file))
    return list(map(str, data or plain))


def _is_binary(file: Path) -> bool:
    """Whether it begins as Parquet or Arrow does. A copy under a name such as rows.parquet.bak does not count."""
    if file.suffix.lower() not in _CODECS and any(suffix in DATA_SUFFIXES for suffix in file.suffixes):
        return False
    with suppress(OSError), file.open("rb") as stream:
        return format_by_magic(stream.read(8)) is not None
    return False


def _may_hold_rows(name: str | Path) -> bool:
    """Whether it is neither a note nor an empty marker. A broken link may stand for rows."""
    path = Path(name)
    return not _NOTE.fullmatch(path.name) and (not path.exists() or path.stat().st_size > 0)


def _is_hidden(path: Path) -> bool:
    """As in PyArrow, except that a folder such as _c0=1 is a partition, as it is in Spark."""
    return path.name.startswith(".") or (path.name.startswith("_") and not ("=" in path.name and path.is_dir()))


def _is_passed_over(match: Path, fixed: int, asked: Sequence[str]) -> bool:
    """Whether a glob's match is hidden, or in a hidden folder, that no part of the pattern asks for."""
    hidden = [path.name for path in (match, *match.parents)[: len(match.parts) - fixed] if _is_hidden(path)]
    return not all(any(part[0] == name[0] and fnmatchcase(name, part) for part in asked) for name in hidden)


def _once_each(files: list[File], fixed: int) -> list[File]:
    """Without the files that a link to a folder, such as `latest`, reaches again, unless as another partition."""
    resolved = cache(Path.resolve)
    routes: dict[Path, list[File]] = defaultdict(list)
    for file in files:
        path = Path(file.name)
        above = list(map(resolved, path.parents[: max(len(path.parts) - fixed, 1)]))
        if len(set(above)) == len(above) or ".." in path.parts[fixed:]:  # or else the route has gone round in a circle
            routes[above[0] / path.name].append(file)
    chosen = set()
    for group in routes.values():
        named = {tuple(file.partition.items()): file.name for file in reversed(group)}
        chosen |= {name for partition, name in named.items() if partition or len(named) == 1}
    return list({file.name: file for file in files if file.name in chosen}.values())


def _natural(name: str) -> list[Any]:
    """The order in which part-2 comes before part-10."""
    return [int(run) if index % 2 else run for index, run in enumerate(re.split(r"([0-9]+)", name))]


def _partition(folders: tuple[str, ...]) -> dict[str, str | None]:
    pairs = [folder.split("=", 1) for folder in folders if "=" in folder[1:]]
    return {unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}


def checked_path(path: object) -> Path:
    """With `~` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise CorefitError(f"A file is given by its path, not by a {type(path).__name__}.")
    if "\0" in str(path):
        raise CorefitError(f"{str(path)!r} cannot be the name of a file. Check the path.")
    return Path(os.path.expanduser(path))  # noqa: PTH111  # pathlib's fails on an unknown user


@contextmanager
def written_whole(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a hidden file beside `path` to write. It replaces `path` if the block succeeds, and is removed if not.

    A file that is replaced keeps its permissions, so private rows stay private.
    """
    target = Path(os.path.realpath(checked_path(path)))
    try:
        if os.fspath(path).endswith(("/", os.sep)) or (target.exists() and not target.is_file()):
            raise CorefitError(f"Cannot write {os.fspath(path)}: it is a folder or a device. Give the name of a file.")
        mode = target.stat().st_mode & 0o777 if target.exists() else None
        with draft_beside(target, lambda new: new.touch(0o666 if mode is None else 0o600, exist_ok=False)) as draft:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if mode is not None:
                with suppress(PermissionError):  # some file systems have no permissions to set
                    draft.chmod(mode)
            draft.replace(target)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise CorefitError(f"Cannot write {os.fspath(path)}: {cause}. Nothing was changed.") from error
