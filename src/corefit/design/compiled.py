"""The loops that Numba compiles. They share one file because its cache notices changes to that file alone.

Rows go a tile at a time, so that the second look at them, for the gradient, finds them in the processor's cache.
Entry (i, j) of a matrix is flat[i·down + j·across], where one of the two steps is 1. Indices are unsigned, which
spares the check for negative ones that would keep loops from being vectorised.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types, uint64
from numba.extending import intrinsic

from corefit.design.draws import FIRST_MIX, GOLDEN, SECOND_MIX

LOGISTIC, POISSON, SQUARED = range(3)
NEAR = np.uint64(128)  # entries fetched in one go; more would wait for each other
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(29, 0, -2))

# Sums may be reordered, but NaN and infinity keep their meaning: they are how a bad value is noticed.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_inner = njit(forceinline=True, **_OPTIONS)
_native: Any = intrinsic


def _outer(function: Any) -> Any:
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # Numba can write to no folder, as in a read-only container
        return njit(**_OPTIONS)(function)


@_native
def _as_float(_: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda _, builder, __, given: builder.bitcast(given[0], ir.DoubleType())


@_native
def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching array[index], which may lie past the end."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        byte, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        address = builder.gep(context.make_array(signature.args[0])(context, builder, given[0]).data, [given[1]])
        kind = ir.FunctionType(ir.VoidType(), [byte, word, word, word])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        builder.call(prefetch, [builder.bitcast(address, byte), word(0), word(2), word(1)])

    return types.void(array, index), emit


@_inner
def _fetch(flat: Any, first: Any, count: Any) -> None:
    for ahead in range(uint64(0), count, uint64(64 // flat.itemsize)):
        _prefetch(flat, first + ahead)


@_inner
def _exp(x: float) -> float:
    """2ᵏ·eʳ with |r| ≤ ln(2)/2. Unlike the C library's, it can be vectorised."""
    x = min(max(x, -708.0), 709.0)
    k = np.floor(x * (1 / math.log(2)) + 0.5)
    r, series = x - k * math.log(2), 0.0
    for term in _EXP_SERIES:
        series = series * r + term
    return series * _as_float((np.int64(np.int32(k)) + 1023) << 52)


@_inner
def _log1p(x: float) -> float:
    """2·atanh(x/(2 + x)), for x from 0 to 1."""
    s, series = x / (2 + x), 0.0
    for term in _ATANH_SERIES:
        series = series * (s * s) + term
    return s * series


@_outer
def _losses(loss: int, y: Any, z: Any, value: Any, grad: Any, hess: Any, valued: bool) -> None:
    if loss == LOGISTIC:
        for i in range(len(y)):
            sign = 1 - 2 * y[i]
            t = sign * z[i]
            tail = _exp(-abs(t))
            larger = 1 / (1 + tail)
            grad[i], hess[i] = sign * (larger if t > 0 else tail * larger), tail * larger * larger
            value[i] = tail
        for i in range(len(y) if valued else 0):
            t = (1 - 2 * y[i]) * z[i]
            value[i] = (t + abs(t)) / 2 + _log1p(value[i])
    elif loss == POISSON:
        for i in range(len(y)):
            mean = _exp(z[i])
            value[i], grad[i], hess[i] = mean - y[i] * (z[i] + 1), mean - y[i], mean
        for i in range(len(y) if valued else 0):
            value[i] += y[i] * math.log(max(y[i], 1e-300))
    else:
        for i in range(len(y)):
            value[i], grad[i], hess[i] = (z[i] - y[i]) ** 2, 2 * (z[i] - y[i]), 2.0


@_inner
def _forward(flat: Any, down: Any, across: Any, columns: Any, z: Any, q: Any, scoring: bool) -> None:
    """z = Σ θ·v and q = Σ factor·v² over each row's v = x − centre. `columns` holds centre, θ and factor."""
    count, width, zero = uint64(len(z)), uint64(columns.shape[1]), flat.dtype.type(0)
    if across != 1:
        z[:], q[:] = 0, 0
        for j in range(width):
            centre, theta, factor = columns[0, j], columns[1, j], columns[2, j]
            for i in range(count):
                v = flat[j * across + i] - centre
                z[i] += theta * v
                if scoring:
                    q[i] += factor * v * v
        return
    for a in range(uint64(0), count, uint64(4)):  # four rows share each load from `columns`
        last = count - uint64(1)
        b, c, d = min(a + uint64(1), last), min(a + uint64(2), last), min(a + uint64(3), last)
        za = zb = zc = zd = qa = qb = qc = qd = zero
        for j in range(width):
            va, vb, vc, vd = flat[a * down + j], flat[b * down + j], flat[c * down + j], flat[d * down + j]
            if scoring:
                centre, f = columns[0, j], columns[2, j]
                va, vb, vc, vd = va - centre, vb - centre, vc - centre, vd - centre
                qa, qb, qc, qd = qa + f * va * va, qb + f * vb * vb, qc + f * vc * vc, qd + f * vd * vd
            theta = columns[1, j]
            za, zb, zc, zd = za + theta * va, zb + theta * vb, zc + theta * vc, zd + theta * vd
        z[a], z[b], z[c], z[d] = za, zb, zc, zd
        if scoring:
            q[a], q[b], q[c], q[d] = qa, qb, qc, qd
        _fetch(flat, (count + a) * down, min(uint64(2) * width, NEAR))


@_inner
def _backward(flat: Any, down: Any, across: Any, centre: Any, pull: Any, sums: Any, scoring: bool) -> None:
    """Σ pull·v, and when scoring Σ v and Σ v² too, over each column's v = x − centre."""
    count, width, zero = uint64(len(pull)), uint64(len(centre)), flat.dtype.type(0)
    pulled, plain, squares = sums[0], sums[1], sums[2]
    if across != 1:
        for j in range(width):
            first = second = third = zero
            for i in range(count):
                v = flat[j * across + i] - centre[j]
                first += pull[i] * v
                if scoring:
                    second, third = second + v, third + v * v
            pulled[j], plain[j], squares[j] = first, second, third
            _fetch(flat, j * across + count, count)
        return
    sums[:] = 0
    whole = count - count % uint64(8)
    for a in range(uint64(0), whole, uint64(8)):
        p = pull[a], pull[a + 1], pull[a + 2], pull[a + 3], pull[a + 4], pull[a + 5], pull[a + 6], pull[a + 7]
        for j in range(width):
            first = second = third = zero
            for row in range(8):
                v = flat[(a + uint64(row)) * down + j]
                if scoring:
                    v -= centre[j]
                    second, third = second + v, third + v * v
                first += p[row] * v
            pulled[j] += first
            if scoring:
                plain[j], squares[j] = plain[j] + second, squares[j] + third
        for half in range(2):
            _fetch(flat, (count + a + uint64(2 + 4 * half)) * down, min(uint64(2) * width, NEAR))
    for i in range(whole, count):
        for j in range(width):
            v = flat[i * down + j] - centre[j]
            pulled[j], plain[j], squares[j] = pulled[j] + pull[i] * v, plain[j] + v, squares[j] + v * v


@_outer
def sweep(
    flat: Any, down: Any, across: Any, loss: int, rows: Any, columns: Any, intercept: float, terms: Any, scores: Any
) -> tuple[float, float, Any]:
    """Σ w·loss, Σ w·slope, and `_backward`'s three sums in float64. `rows` holds y, weights and offsets, or empties.

    If `scores` has room it is filled, by the constants in `terms`, and the loss is not summed. If not, centre is 0.
    """
    y, weights, offset = rows
    tile = 128 if across == 1 else 256
    narrow, wide = np.empty((3, tile), flat.dtype), np.empty((4, tile))
    partial, totals = np.empty((3, columns.shape[1]), flat.dtype), np.zeros((3, columns.shape[1]))
    base, cap, by_slope, by_bend, by_leverage, constant, by_class = terms
    value = slopes = 0.0
    for start in range(0, len(y), tile):
        stop = min(start + tile, len(y))
        count, cells, own = stop - start, flat[start * np.int64(down) :], y[start:stop]
        linear, q, pull = narrow[0, :count], narrow[1, :count], narrow[2, :count]
        z, values, grad, hess = wide[0, :count], wide[1, :count], wide[2, :count], wide[3, :count]
        if len(scores):  # a constant flag gives each use a loop of its own
            _forward(cells, down, across, columns, linear, q, True)
        else:
            _forward(cells, down, across, columns, linear, q, False)
        for i in range(count):
            z[i] = linear[i] + intercept
        for i, shift in enumerate(offset[start:stop]):
            z[i] += shift
        _losses(loss, own, z, values, grad, hess, len(scores) == 0)
        scored = scores[start:stop]
        for i in range(len(scored)):
            reach = min(q[i] + base, cap)
            by_row = by_slope * abs(grad[i]) * math.sqrt(reach) + (by_bend * hess[i] + by_leverage) * reach
            scored[i] = by_row + constant + by_class * own[i]
        for i, weight in enumerate(weights[start:stop]):
            values[i], grad[i] = values[i] * weight, grad[i] * weight
            if len(scored):
                scored[i] *= weight
        for i in range(count):
            value, slopes, pull[i] = value + values[i], slopes + grad[i], grad[i]
        if len(scores):
            _backward(cells, down, across, columns[0], pull, partial, True)
        else:
            _backward(cells, down, across, columns[0], pull, partial, False)
        for k in range(3):
            for j in range(columns.shape[1]):
                totals[k, j] += partial[k, j]
    return value, slopes, totals


@_outer
def rows_above_threshold(scores: Any, first: Any, key: Any, floor: float) -> Any:
    """Which of the rows at positions `first`, `first` + 1, … have about score/uniform > floor, by `Draws.uniform`."""
    found, count = np.empty(len(scores), np.int64), 0
    for i in range(len(scores)):
        bits = (first + uint64(i)) * uint64(GOLDEN) + key
        bits = (bits ^ (bits >> uint64(30))) * uint64(FIRST_MIX)
        bits = (bits ^ (bits >> uint64(27))) * uint64(SECOND_MIX)
        if scores[i] >= np.int64(bits >> uint64(34)) * (floor * 2.0**-30):  # the last mix leaves these bits alone
            found[count] = i
            count += 1
    return found[:count].copy()
