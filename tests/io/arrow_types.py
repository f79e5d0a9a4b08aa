"""A seeded column of every Arrow type, with the values at which a careless conversion goes wrong."""

import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [0.1, 0.35, -2.5, 3.0, 0.0, 1e-3, 1000.7]
PRICES = [Decimal(text) for text in ("0.10", "0.35", "0.70", "-2.50", "3.00", "0.00", "1000.07")]
WORDS = ["a", "B", "ab", "é", "north", "south", "east", "x y", "3.10", "007"]
DAYS = [dt.date(1969, 12, 31), dt.date(2020, 2, 29), dt.date(2024, 3, 31), dt.date(2024, 12, 30), dt.date(1900, 1, 1)]
MOMENTS = [dt.datetime.combine(day, dt.time(hour, 30, 15)) for day, hour in zip(DAYS[:4], (23, 0, 1, 12), strict=True)]
TIMES = [dt.time(0), dt.time(7, 30, 15), dt.time(23, 59, 59)]
SPANS = [dt.timedelta(seconds=seconds) for seconds in (0, 59, 3600, -90, 200_000)]
LISTS = [[0.1, 2.5], [3.0, -1.0], [0.35, 0.0]]


def _whole(name):
    limits = np.iinfo(name)
    return [0, 1, 3, 7, int(limits.max), int(limits.max) - 1, int(limits.min), int(limits.max) // 8 + 2]


def _pools():
    """For each family of types, each type's pool of values."""
    words, blobs = pa.array(WORDS), [word.encode() for word in WORDS]
    moments = [pa.timestamp(unit, zone) for unit in ("s", "ms", "us", "ns") for zone in (None, "UTC")]
    decimals = [pa.decimal128(15, 2), pa.decimal128(38, 20), pa.decimal256(20, 2), pa.decimal256(50, 30)]
    decimals += [getattr(pa, name)(9, 2) for name in ("decimal32", "decimal64") if hasattr(pa, name)]
    lists = [pa.list_(pa.float64()), pa.large_list(pa.float32()), pa.list_(pa.float64(), 2)]
    lists += [pa.list_view(pa.float64()), pa.large_list_view(pa.float64())]
    members = [pa.array([1, 2, 3]), pa.array(["a", "b", "c"])]
    return {
        "integer": [pa.array(_whole(name), name) for name in INTEGERS]
        + [pa.array([3, 7, 2**60 + 1]).dictionary_encode(), pc.run_end_encode(pa.array([3, 7, 2**60 + 1]))],
        "fraction": [pa.array(np.array(FLOATS, kind)) for kind in ("f2", "f4", "f8")]
        + [pa.array(PRICES, kind) for kind in decimals],
        "boolean": [pa.array([True, False])],
        "text": [pa.array(WORDS, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())]
        + [words.dictionary_encode(), pc.run_end_encode(words)],
        "bytes": [pa.array(blobs, kind) for kind in (pa.binary(), pa.large_binary(), pa.binary_view())]
        + [pa.array([b"ab", b"cd"], pa.binary(2)), pa.array([b"\xff\x00", b"\xfe", b"a"])],
        "date": [pa.array(DAYS, kind) for kind in (pa.date32(), pa.date64())],
        "timestamp": [pa.array(MOMENTS, kind) for kind in (*moments, pa.timestamp("us", "Europe/Berlin"))],
        "time": [pa.array(TIMES, kind) for kind in (pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns"))],
        "duration": [pa.array(SPANS, pa.duration(unit)) for unit in ("s", "ms", "us", "ns")]
        + [pa.array([(1, 2, 3000), (0, 40, 0), (0, 0, 0)], pa.month_day_nano_interval())],
        "list": [pa.array(LISTS, kind) for kind in lists] + [pa.array([[2**60 + 1, 1], [2**60, 2]])],
        "struct": [pa.array([{"k": 0.35, "s": "a"}, {"k": 2.0, "s": "b"}])],
        "map": [pa.array([[("k", 0.35)], [("k", 2.0), ("j", 1.0)]], pa.map_(pa.string(), pa.float64()))],
        "other": [
            pa.nulls(2),
            pa.array(['{"k": 1}', '{"k": 2}'], pa.json_()),
            pa.array([uuid.UUID(int=value).bytes for value in (1, 2**127)], pa.uuid()),
            pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 1], pa.int8())),
            pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(LISTS)),
            pa.UnionArray.from_sparse(pa.array([0, 1, 0], pa.int8()), members),
            pa.UnionArray.from_dense(pa.array([0, 1, 0], pa.int8()), pa.array([0, 0, 1], pa.int32()), members),
        ],
    }


# A name for each type → its family and its pool.
TYPES = {f"{family}:{pool.type}": (family, pool) for family, pools in _pools().items() for pool in pools}


def drawn(pool, count, random):
    """Return `count` cells from the pool, some of them null, as a slice that does not start its buffers."""
    picks = random.integers(-1, len(pool), count + 1)
    cells = [pool[pick : pick + 1] if pick >= 0 else pa.nulls(1, pool.type) for pick in picks]
    return pa.concat_arrays(cells)[1:]
