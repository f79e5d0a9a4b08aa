"""Array types, and the Array API namespace through which per-row formulas run on any device."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from corefit.errors import missing_extra

Floats: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer[Any]]
# One value, or one row of values, for each row of data: a NumPy array, or an array on the rows' device.
Array: TypeAlias = Any


def namespace(array: Array) -> Any:
    """The module whose functions act on `array` where it lies."""
    if isinstance(array, np.ndarray | np.generic):
        return np
    if hasattr(array, "traced_namespace"):  # a formula is being compiled
        return array.traced_namespace
    try:
        from array_api_compat import array_namespace
    except ImportError:
        raise missing_extra("gpu", "An array on a device") from None
    return array_namespace(array)


def to_host(array: Array) -> NDArray[Any]:
    """`array` as NumPy, copied from its device if it is on one."""
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    if "bfloat16" in str(array.dtype) or "float8" in str(array.dtype):  # NumPy has neither
        array = namespace(array).astype(array, namespace(array).float32)
    # Older releases of torch cannot copy from a GPU through DLPack.
    return np.from_dlpack(array.cpu()) if hasattr(array, "cpu") else np.from_dlpack(array, device="cpu")


def to_device_of(values: Any, array: Array) -> Array:
    """Host `values` as an array on the device of `array`."""
    xp = namespace(array)
    if xp is not np and isinstance(values, np.ndarray):
        # torch shares the memory, and so refuses reversed or byte-swapped values and warns of read-only ones.
        values = np.require(values, values.dtype.newbyteorder("="), ["C", "W"])
        values = values.copy() if min(values.strides, default=0) < 0 else values  # one row counts as contiguous
    return xp.asarray(values, device=array.device)


def total(array: Array) -> float:
    """The sum of every entry."""
    return float(namespace(array).sum(array))


def is_device_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") and hasattr(value, "device") and not isinstance(value, np.ndarray)
