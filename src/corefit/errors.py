"""The errors and the one warning that corefit raises for a user's input."""

import difflib
import sys
import warnings
from collections.abc import Iterable


class CorefitError(ValueError):
    """A mistake in the input or the arguments. The message names the cause and the remedy."""


class MissingColumnError(CorefitError):
    """An input lacks the column named `column`."""

    def __init__(self, message: str, column: str = "") -> None:
        super().__init__(message)
        self.column = column


class NoRowsError(CorefitError):
    """An input has no rows from which to choose its columns."""


class CorefitWarning(UserWarning):
    """Something the user should know about a result that is still usable."""


def warn(message: str) -> None:
    """Warn, pointing at the first caller outside corefit."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("corefit."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, CorefitWarning, stacklevel=level)


def unknown(kind: str, name: object, known: Iterable[str]) -> CorefitError:
    """The error for a name that is not among `known`, with the nearest match."""
    names = list(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    listed = ", ".join(names[:20]) + (f" and {len(names) - 20:,} more" if len(names) > 20 else "")
    return CorefitError(f"There is no {kind} {name!r}.{guess} Choose from: {listed}.")


def missing_extra(extra: str, purpose: str) -> CorefitError:
    """The error for an optional dependency that is not installed."""
    return CorefitError(f'{purpose} needs the {extra!r} extra. In corefit\'s folder, run: pip install ".[{extra}]"')
