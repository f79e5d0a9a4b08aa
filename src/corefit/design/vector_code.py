"""A traced formula as LLVM's intermediate form: one loop over a tile, in vector instructions.

The C library's exp and log take one number at a time, so both are written out here, to within two units in the last
place. They keep infinities and NaN, and take a number too small for full precision as 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from corefit.design.tracing import Operation

WIDTH = 8  # rows at a time. The buffers are padded to a multiple of it
_DOUBLE, _WORD, _INTEGER = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
_DOUBLES, _WORDS, _INTEGERS = (ir.VectorType(kind, WIDTH) for kind in (_DOUBLE, _WORD, _INTEGER))
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10  # any exponent times the first is exact
_ROUNDER = 1.5 * 2.0**52  # a sum with this has no fraction, and the whole number in its last bits
_ROOT_HALF_BITS = 0x3FE6A09E667F3BCD
_EXP_SERIES = [1 / math.factorial(power) for power in range(12, -1, -1)]
_ATANH_SERIES = [2 / power for power in range(19, 0, -2)]


def formula_source(operations: Sequence[Operation], outputs: Sequence[int]) -> tuple[str, str]:
    """Return a module, and the name of its function formula(tile, inputs, constants, outputs, pitch).

    `inputs` and `outputs` are buffers of columns, as in `kernels`.
    """
    module, pointer = ir.Module(), _DOUBLE.as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [_WORD.as_pointer(), pointer, pointer, pointer, _WORD])
    function = ir.Function(module, kind, "formula")
    tile, inputs, constants, results, pitch = function.args
    entry, loop, end = (function.append_basic_block() for _ in range(3))
    builder = ir.IRBuilder(entry)
    count = builder.load(builder.gep(tile, [_WORD(1)]))
    builder.branch(loop)
    builder.position_at_end(loop)
    row, vectors = builder.phi(_WORD), _Vectors(builder)

    def cell(buffer: Any, column: int) -> Any:
        at = builder.add(builder.mul(pitch, _WORD(column)), row)
        return builder.bitcast(builder.gep(buffer, [at]), _DOUBLES.as_pointer())

    values: list[Any] = []
    for name, *operands in operations:
        if name == "input":
            values.append(builder.load(cell(inputs, operands[0]), align=8))
        elif name == "constant":
            values.append(vectors.repeated(builder.load(builder.gep(constants, [_WORD(operands[0])]))))
        else:
            values.append(vectors.apply(name, *(values[at] for at in operands)))
    for column, at in enumerate(outputs):
        builder.store(vectors.number(values[at]), cell(results, column), align=8)
    following = builder.add(row, _WORD(WIDTH))
    row.add_incoming(_WORD(0), entry)
    row.add_incoming(following, loop)
    builder.cbranch(builder.icmp_signed("<", following, count), loop, end)
    ir.IRBuilder(end).ret_void()
    return str(module), function.name


def _all(value: float, kind: Any = _DOUBLES) -> Any:
    return ir.Constant(kind, [value] * WIDTH)


class _Vectors:
    """Writes the instructions for each operation of a trace."""

    def __init__(self, builder: Any) -> None:
        self.ir = builder

    def apply(self, name: str, first: Any, *others: Any) -> Any:
        ir, rest = self.ir, [self.number(other) for other in others]
        if name == "where":
            return ir.select(ir.fcmp_unordered("!=", first, _all(0.0)) if first.type == _DOUBLES else first, *rest)
        first = self.number(first)
        if name in ("<", "<=", "==", "!="):
            return (ir.fcmp_unordered if name == "!=" else ir.fcmp_ordered)(name, first, *rest)
        methods = {"+": ir.fadd, "-": ir.fsub, "*": ir.fmul, "/": ir.fdiv}
        return (methods.get(name) or getattr(self, name))(first, *rest)

    def number(self, value: Any) -> Any:
        return value if value.type == _DOUBLES else self.ir.select(value, _all(1.0), _all(0.0))

    def repeated(self, value: Any) -> Any:
        vector = self.ir.insert_element(_DOUBLES(ir.Undefined), value, _INTEGER(0))
        return self.ir.shuffle_vector(vector, vector, _all(0, _INTEGERS))

    def abs(self, x: Any) -> Any:
        return self._intrinsic("fabs", x)

    def sqrt(self, x: Any) -> Any:
        return self._intrinsic("sqrt", x)

    def maximum(self, x: Any, bound: Any) -> Any:
        return self._bounded("<", x, bound)

    def minimum(self, x: Any, bound: Any) -> Any:
        return self._bounded(">", x, bound)

    def _bounded(self, beyond: str, x: Any, bound: Any) -> Any:
        """Return the bound where x is `beyond` it, and else x. A NaN in either stays, as in NumPy."""
        ir = self.ir
        return ir.select(ir.or_(ir.fcmp_ordered(beyond, x, bound), ir.fcmp_unordered("uno", bound, bound)), bound, x)

    def exp(self, x: Any) -> Any:
        """eˣ = 2ᵏ·eʳ, with |r| ≤ ln(2)/2."""
        ir, bounded = self.ir, self.minimum(x, _all(710.0))
        shifted = self._fma(bounded, _all(1 / math.log(2)), _all(_ROUNDER))
        k = ir.fsub(shifted, _all(_ROUNDER))
        r = self._fma(k, _all(-_LN2_LOW), self._fma(k, _all(-_LN2_HIGH), bounded))
        value = ir.fmul(self._series(_EXP_SERIES, r), self._power_of_two(ir.bitcast(shifted, _WORDS)))
        return ir.select(ir.fcmp_ordered("<", x, _all(-708.0)), _all(0.0), value)

    def log1p(self, x: Any) -> Any:
        rounded = self.ir.fadd(x, _all(1.0))
        return self.log(rounded, self.ir.fsub(x, self.ir.fsub(rounded, _all(1.0))))

    def log(self, x: Any, lost: Any = None) -> Any:
        """ln x = k·ln 2 + 2·atanh(f/(2 + f)), with x = 2ᵏ·(1 + f). `lost` is what rounding took from x."""
        ir, bits = self.ir, self.ir.bitcast(x, _WORDS)
        k = ir.ashr(ir.sub(bits, _all(_ROOT_HALF_BITS, _WORDS)), _all(52, _WORDS))
        f = ir.fsub(ir.bitcast(ir.sub(bits, ir.shl(k, _all(52, _WORDS))), _DOUBLES), _all(1.0))
        if lost is not None:
            f = self._fma(lost, self._power_of_two(ir.sub(_all(0, _WORDS), k)), f)
        s = ir.fdiv(f, ir.fadd(f, _all(2.0)))
        whole = ir.fmul(ir.sitofp(ir.trunc(k, _INTEGERS), _DOUBLES), _all(math.log(2)))
        value = self._fma(s, self._series(_ATANH_SERIES, ir.fmul(s, s)), whole)
        value = ir.select(ir.fcmp_ordered("<", x, _all(math.inf)), value, x)
        below = ir.select(ir.fcmp_ordered("==", x, _all(0.0)), _all(-math.inf), _all(math.nan))
        return ir.select(ir.fcmp_ordered("<=", x, _all(0.0)), below, value)

    def _power_of_two(self, k: Any) -> Any:
        return self.ir.bitcast(self.ir.shl(self.ir.add(k, _all(1023, _WORDS)), _all(52, _WORDS)), _DOUBLES)

    def _series(self, terms: list[float], x: Any) -> Any:
        """Horner's rule on the odd and the even powers apart, since two short chains finish before one long one."""
        square, halves = self.ir.fmul(x, x), []
        for own in (terms[-2::-2][::-1], terms[::-2][::-1]):
            value = _all(own[0])
            for term in own[1:]:
                value = self._fma(value, square, _all(term))
            halves.append(value)
        return self._fma(halves[0], x, halves[1])

    def _fma(self, *operands: Any) -> Any:
        return self._intrinsic("fmuladd", *operands)

    def _intrinsic(self, name: str, *operands: Any) -> Any:
        module, name = self.ir.module, f"llvm.{name}.v{WIDTH}f64"
        kind = ir.FunctionType(_DOUBLES, [_DOUBLES] * len(operands))
        return self.ir.call(module.globals.get(name) or ir.Function(module, kind, name), operands)
