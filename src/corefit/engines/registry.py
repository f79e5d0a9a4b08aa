"""Every engine by its name."""

from collections.abc import Callable
from typing import Any

from corefit.arguments import by_name, checked_count
from corefit.engines.base import Engine
from corefit.engines.dask import Dask, is_collection
from corefit.engines.threads import Threads
from corefit.errors import CorefitError

ENGINES: dict[str, Callable[..., Engine]] = {
    "threads": Threads,
    "threads:COUNT": lambda count: Threads(checked_count("The number of threads", count)),
    "dask": Dask,
}


def engine_for(engine: str | None, data: Any) -> Engine:
    """The engine that the user named, or the one that suits `data`."""
    chosen = by_name("engine", engine or ("dask" if is_collection(data) else "threads"), ENGINES)
    if chosen.local and is_collection(data):
        raise CorefitError(f"The engine {engine!r} cannot read a Dask collection. Leave engine out, or call compute().")
    return chosen
