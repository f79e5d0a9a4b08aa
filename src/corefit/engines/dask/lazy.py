"""A function of rows applied to a Dask collection: another collection, computed when it is asked for."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from corefit.engines.dask.pairing import paired
from corefit.errors import CorefitError

# From one partition's rows, and its share of each further argument, to a value, or a row of values, for each row.
RowFunction: TypeAlias = Callable[..., np.ndarray]


def map_rows(work: RowFunction, rows: Any, empty: np.ndarray, columns: Sequence[Any] = (), **per_row: Any) -> Any:
    """Return an array for an array, and for a DataFrame a Series or DataFrame with its index.

    `empty` is the result for no rows, and `columns` names its columns if it has several. Each of `per_row` is
    None, a scalar or a value for each row, and `work` takes them in their order.
    """
    rows, *held = paired(rows, *per_row.values())
    per_row = dict(zip(per_row, held, strict=True))
    if hasattr(rows, "columns"):
        return _map_frame(work, rows, per_row, empty, list(columns))
    return _map_array(work, rows, per_row, empty)


def _map_array(work: RowFunction, rows: Any, per_row: dict[str, Any], empty: np.ndarray) -> Any:
    import dask.array as da

    if rows.ndim != 2:
        raise CorefitError(f"The data must have two dimensions, rows and features, but its shape is {rows.shape}.")
    arguments: list[Any] = []
    for role, values in per_row.items():
        if values is None or np.isscalar(values):
            arguments += [values, None]
            continue
        values = da.asarray(values)
        if values.ndim != 1 or abs(values.shape[0] - rows.shape[0]) > 0:  # an unknown length is NaN, and passes
            raise CorefitError(f"{role} has the shape {values.shape} for {rows.shape[0]:,} rows. Give one for each.")
        arguments += [values.rechunk(rows.chunks[:1]), "i"]
    axes = dict(zip("k", empty.shape[1:], strict=False))
    index = "i" + "".join(axes)
    return da.blockwise(work, index, rows, "ij", *arguments, new_axes=axes, concatenate=True, meta=empty)


def _map_frame(work: RowFunction, rows: Any, per_row: dict[str, Any], empty: np.ndarray, columns: list[Any]) -> Any:
    for role, values in per_row.items():
        if not (values is None or np.isscalar(values) or hasattr(values, "map_partitions")):
            raise CorefitError(f"With a Dask DataFrame, give {role} as a column's name or as one of its Series.")
    meta = _labelled(empty, rows._meta.index, columns)
    return rows.map_partitions(partial(_on_partition, work, columns), *per_row.values(), meta=meta)


def _on_partition(work: RowFunction, columns: list[Any], rows: Any, *per_row: Any) -> Any:
    return _labelled(work(rows, *per_row), rows.index, columns)


def _labelled(values: np.ndarray, index: Any, columns: list[Any]) -> Any:
    import pandas as pd

    if values.ndim == 1:
        return pd.Series(values, index, dtype=values.dtype, name="prediction")
    return pd.DataFrame(values, index, columns)
