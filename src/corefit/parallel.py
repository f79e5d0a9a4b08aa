"""The one pool of threads, on which passes and the small fits between them run, and the limit on BLAS's own."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_THREAD = threading.local()


def cores() -> int:
    """Return the number of cores that this process may use, within any OMP_NUM_THREADS."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(count, int(limit)) if limit.isdecimal() and int(limit) > 0 else count


def ordered_map(work: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Yield `work(item)` for each item, in order, so that sums do not depend on the number of `threads`.

    A bounded number of results is in flight. Work that is on the pool already maps its own items by itself.
    """
    if threads == 1 or getattr(_THREAD, "is_in_pool", False):
        yield from map(work, items)
        return
    pool = _pool(threads, os.getpid())
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        if running := [future for future in pending if not future.cancel()]:
            wait(running)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Threads wait here between passes. A forked child has none of its parent's, and so gets a pool of its own."""
    return ThreadPoolExecutor(threads, "corefit", lambda: setattr(_THREAD, "is_in_pool", True))


class _BlasLimit:
    """The limit belongs to the process, so the first of overlapping fits sets it and the last lifts it."""

    def __init__(self) -> None:
        self.lock, self.limit, self.users = threading.Lock(), ExitStack(), 0


@cache
def _blas(process: int) -> tuple[Any, _BlasLimit]:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController(), _BlasLimit()


_FIRST_USE = threading.Lock()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. Its idle threads spin, and would take the cores from a pass; sums never vary either."""
    with _FIRST_USE:
        controller, shared = _blas(os.getpid())
    with shared.lock:
        if not shared.users:
            shared.limit.enter_context(controller.limit(limits=1, user_api="blas"))
        shared.users += 1
    try:
        yield
    finally:
        with shared.lock:
            shared.users -= 1
            if not shared.users:
                shared.limit.close()
