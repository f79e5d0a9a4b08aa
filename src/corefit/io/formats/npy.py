"""NumPy's .npy files, mapped into memory."""

import numpy as np

from corefit.errors import CorefitError
from corefit.io.paths import File
from corefit.io.table import Table


def open_file(file: File, table: Table) -> tuple[str, np.ndarray]:
    return "matrix", load(file.name)


def load(name: str) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(name, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise CorefitError(
            f"{name} cannot be read as a .npy array: {error}. Check that it is there and whole."
        ) from None
