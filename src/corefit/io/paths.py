"""Paths: finding the files that a path, glob or folder names, and writing a file whole or not at all."""

from __future__ import annotations

import glob
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from corefit.errors import CorefitError
from corefit.io.formats import DATA_SUFFIXES, suffix_of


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
        matches = sorted(glob.glob(pattern, recursive=True), key=_natural)  # noqa: PTH207
        fixed = len(Path(re.split(r"[*?\[]", pattern)[0] + "x").parts) - 1
        if not matches:
            raise CorefitError(f"There is no file {given!r} (looking from {Path.cwd()}). Check the path.")
        matches = [match for match in matches if not _is_hidden(Path(match).name)]
    names = [name for match in matches for name in (_in_folder(match) if Path(match).is_dir() else [match])]
    if not names:
        raise CorefitError(f"{given} holds no data files ({', '.join(sorted(DATA_SUFFIXES))}). Name the files.")
    return [File(name, Path(name).absolute(), _partition(Path(name).parts[fixed:-1])) for name in dict.fromkeys(names)]


def _in_folder(folder: str) -> list[str]:
    """Its data files. A .txt file beside other data is taken for a note."""
    root = Path(folder)
    files = [
        str(path)
        for path in root.rglob("*")
        if path.is_file() and not any(map(_is_hidden, path.relative_to(root).parts))
    ]
    data = [name for name in files if suffix_of(name) in DATA_SUFFIXES]
    return sorted([name for name in data if suffix_of(name) != ".txt"] or data, key=_natural)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_")) and "=" not in name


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
        draft = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.partial")
        draft.touch(0o666 if mode is None else 0o600, exist_ok=False)
        try:
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if mode is not None:
                with suppress(PermissionError):  # some file systems have no permissions to set
                    draft.chmod(mode)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise CorefitError(f"Cannot write {os.fspath(path)}: {cause}. Nothing was changed.") from error
