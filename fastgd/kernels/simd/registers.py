"""SIMD registers as a Numba type, with arithmetic and shuffles.

Numba does not pack scalars into vectors, so kernels say which values share a register. A
`Registers` value is a small matrix with one SIMD vector for each row. It broadcasts as in NumPy.
"""

import functools
import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from fastgd.runtime.cache import LEVEL
from fastgd.runtime.jit import intrinsic

#: How many float64 values make a vector. On a 128-bit CPU, LLVM uses a pair of registers.
LANES = 8 if LEVEL.name == "x86-64-v4" else 4
LONG = 4 * LANES
#: How many vectors wide a product tile of LANES rows can be while it stays in registers.
TILE_VECTORS = 1 if LEVEL.name == "x86-64" else 3
#: Whether prefetches alone keep memory busy while a block is worked on. They do on Zen 5, which
#: stands for its level here. Zen 3 is up to three times faster with long or distant streams.
PREFETCH_SUFFICES = LEVEL.name == "x86-64-v4"

I32 = ir.IntType(32)


class Registers(types.Type):
    def __init__(self, dtype: Any, rows: int, lanes: int) -> None:
        self.dtype, self.rows, self.lanes = dtype, rows, lanes
        super().__init__(f"Registers({dtype}, {rows}, {lanes})")


@register_model(Registers)
class _RegistersModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Registers) -> None:
        vector = ir.VectorType(manager.lookup(kind.dtype).get_value_type(), kind.lanes)
        super().__init__(manager, kind, ir.ArrayType(vector, kind.rows))


def split(builder: Any, value: Any) -> list[Any]:
    return cgutils.unpack_tuple(builder, value, value.type.count)


def shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(I32, len(lanes))(lanes))


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    empty = ir.VectorType(scalar.type, lanes)(ir.Undefined)
    return shuffle(builder, builder.insert_element(empty, scalar, I32(0)), empty, [0] * lanes)


def vector_name(vector: Any) -> str:
    """How LLVM spells a vector type in the name of an intrinsic."""
    return f"v{vector.count}{vector.element.intrinsic_name}"


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    # Loops over registers are unrolled enough already, and "convergent" stops LLVM from copying
    # them further, which would only lengthen compiling.
    return builder.call(
        function, arguments, attrs=("convergent",) * (result == ir.VoidType() or "masked" in name)
    )


def _zeros(kind: Registers, *arguments: Any) -> Any:
    return kind(*arguments), lambda context, *_: context.get_constant_null(kind)


@intrinsic
def vector(_: Any) -> Any:
    """One row of LANES float64 zeros."""
    return _zeros(Registers(types.float64, 1, LANES))


@intrinsic
def quad(_: Any) -> Any:
    """One row of four float64 zeros, on any CPU: for small records that lie far apart."""
    return _zeros(Registers(types.float64, 1, 4))


@intrinsic
def long_vector(_: Any) -> Any:
    """One row of LONG float64 zeros: several registers, whose sums do not wait for each other."""
    return _zeros(Registers(types.float64, 1, LONG))


@intrinsic
def vectors(_: Any, rows: Any) -> Any:
    """A constant number of rows of LANES float64 zeros."""
    return _zeros(Registers(types.float64, rows.literal_value, LANES), rows)


@intrinsic
def padded_square(_: Any, value: Any) -> Any:
    """`value`, with rows of zeros added until it is square."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = split(builder, arguments[0])
        return cgutils.pack_array(builder, rows + [rows[0].type(None)] * (LANES - len(rows)))

    return Registers(value.dtype, LANES, LANES)(value), emit


@intrinsic
def square(_: Any) -> Any:
    """LANES rows of LANES float64 zeros."""
    return _zeros(Registers(types.float64, LANES, LANES))


@intrinsic
def square_of(_: Any, array: Any) -> Any:
    """LANES rows of LANES zeros of `array`'s dtype."""
    return _zeros(Registers(array.dtype, LANES, LANES), array)


@intrinsic
def zeros_for(_: Any, array: Any, rows: Any) -> Any:
    """A constant number of rows, each a full vector of zeros of `array`'s dtype."""
    lanes = LANES * 64 // array.dtype.bitwidth
    return _zeros(Registers(array.dtype, rows.literal_value, lanes), array, rows)


@intrinsic
def width(_: Any, value: Any) -> Any:
    return types.intp(value), lambda context, *_: context.get_constant(types.intp, value.lanes)


def _widest(*operands: Any) -> Registers | None:
    registers = [operand for operand in operands if isinstance(operand, Registers)]
    return max(registers, key=lambda operand: operand.rows, default=None)


def _row_by_row(operation: Any, context: Any, builder: Any, signature: Any, values: Any) -> Any:
    result = signature.return_type

    def rows(kind: Any, value: Any) -> list[Any]:
        if isinstance(kind, Registers):
            return split(builder, value) * (result.rows // kind.rows)
        scalar = context.cast(builder, value, kind, result.dtype)
        return [splat(builder, scalar, result.lanes)] * result.rows

    operands = zip(*map(rows, signature.args, values, strict=True), strict=True)
    return cgutils.pack_array(builder, [operation(builder, *row) for row in operands])


for _operators, _instruction in (
    ((operator.add, operator.iadd), ir.IRBuilder.fadd),
    ((operator.sub,), ir.IRBuilder.fsub),
    ((operator.mul,), ir.IRBuilder.fmul),
):
    for _operator in _operators:
        type_callable(_operator)(lambda context: lambda left, right: _widest(left, right))
        for _right in (Registers, types.Float):
            lower_builtin(_operator, Registers, _right)(
                functools.partial(_row_by_row, _instruction)
            )


def fused_multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return call(builder, f"llvm.fmuladd.{vector_name(a.type)}", a.type, a, b, c)


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, fused where the CPU can."""
    result: Any = _widest(a, b, c)
    return result(a, b, c), functools.partial(_row_by_row, fused_multiply_add)


@intrinsic
def where_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Each lane from `then` where a > b, and from `otherwise` elsewhere."""

    def choose(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)

    result: Any = _widest(a, b, then, otherwise)
    return result(a, b, then, otherwise), functools.partial(_row_by_row, choose)


@intrinsic
def add_rows(_: Any, total: Any, value: Any, factors: Any) -> Any:
    """`total` (one row) plus the sum of the rows of value·factors."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, scales = split(builder, arguments[1]), split(builder, arguments[2])
        partial = builder.fmul(rows[0], scales[0])  # `total` joins last, to keep its chain short
        for row, scale in zip(rows[1:], scales[1:], strict=True):
            partial = fused_multiply_add(builder, row, scale, partial)
        return cgutils.pack_array(builder, [builder.fadd(split(builder, arguments[0])[0], partial)])

    return total(total, value, factors), emit


def _butterfly(builder: Any, a: Any, b: Any, step: int) -> tuple[Any, Any]:
    """Swap the odd runs of `step` lanes in `a` with the even runs in `b`."""
    lanes = a.type.count
    low = [lanes + i - step if i & step else i for i in range(lanes)]
    return shuffle(builder, a, b, low), shuffle(builder, a, b, [i + step for i in low])


def _steps(lanes: int) -> list[int]:
    return [1 << power for power in range(lanes.bit_length() - 1)]


@intrinsic
def transposed(_: Any, value: Any) -> Any:
    """The transpose of a square."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = split(builder, arguments[0])
        for step in _steps(value.lanes):
            for i in (i for i in range(value.rows) if not i & step):
                rows[i], rows[i + step] = _butterfly(builder, rows[i], rows[i + step], step)
        return cgutils.pack_array(builder, rows)

    return value(value), emit


@intrinsic
def row_sums(_: Any, value: Any) -> Any:
    """One vector whose lane i is the sum of row i of a square. A single row fills every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = split(builder, arguments[0])
        while (half := rows[0].type.count // 2) >= LANES:
            halves = (list(range(start, start + half)) for start in (0, half))
            rows = [builder.fadd(*(shuffle(builder, rows[0], rows[0], own) for own in halves))]
        for step in _steps(LANES):
            pairs = zip(rows[::2], rows[1::2] or rows, strict=True)
            rows = [builder.fadd(*_butterfly(builder, a, b, step)) for a, b in pairs]
        return cgutils.pack_array(builder, rows)

    return Registers(value.dtype, 1, LANES)(value), emit


@intrinsic
def first_lane(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.extract_element(split(builder, arguments[0])[0], I32(0))

    return value.dtype(value), emit


@intrinsic
def exact_fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """The scalar a·b + c with a single rounding, on any CPU."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return call(builder, "llvm.fma.f64", arguments[0].type, *arguments)

    return types.float64(types.float64, types.float64, types.float64), emit
