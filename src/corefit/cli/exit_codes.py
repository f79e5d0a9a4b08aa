"""Every way that a command ends, as an exit status and at most one message; and its warnings, a line each."""

import io
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from corefit.errors import CorefitError, CorefitWarning
from corefit.printable import printable

REFUSED = 2
SIGNALLED = 128  # plus the signal's number, as a shell reports it
CLOSED_PIPE = SIGNALLED + 13


def run_to_end(command: Callable[[], None]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with _interruptions() as received, _plain_warnings():
        try:
            command()
            print(end="", flush=True)
        except BaseException as error:
            # An interruption inside DuckDB or an import comes out as some other exception.
            if received or isinstance(error, KeyboardInterrupt):
                tell("Interrupted.")
                return SIGNALLED + (received or [signal.SIGINT])[0]
            return _status_of(error)
    return 0


def tell(message: str) -> None:
    """One line on standard error."""
    with suppress(OSError):
        if sys.stderr is not None:
            print(printable(message), file=sys.stderr, flush=True)


def _status_of(error: BaseException) -> int:
    if isinstance(error, CorefitError):
        tell(f"error: {error}")
    elif isinstance(error, MemoryError):
        tell("error: There is not enough memory. Use fewer columns, a lower --max-categories or a smaller --size.")
    elif isinstance(error, OSError):
        _abandon_stdout()
        if isinstance(error, BrokenPipeError):
            return CLOSED_PIPE
        subject = "" if error.filename is None else f"{error.filename}: "
        tell(f"error: {subject}{error.strerror or error}. The output is not complete.")
    else:
        raise error
    return REFUSED


def _abandon_stdout() -> None:
    """Python flushes it again on the way out, and would print a second message."""
    try:
        print(end="", flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _interruptions() -> Iterator[list[int]]:
    """Gives the signals received. Both unwind the command, which removes any draft of an output file."""
    received: list[int] = []

    def interrupt(number: int, frame: Any) -> None:
        received.append(number)
        raise KeyboardInterrupt

    heeded = [number for number in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, interrupt) for number in heeded}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    shown: set[str] = set()

    def show(message: Warning | str, *where: Any, **more: Any) -> None:
        if str(message) not in shown:
            shown.add(str(message))
            tell(f"warning: {message}")

    with warnings.catch_warnings():
        warnings.simplefilter("always", CorefitWarning)
        warnings.showwarning = show
        yield
