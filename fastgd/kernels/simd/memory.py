"""Moving values between memory and registers.

Memory is addressed through `Lines`: one pointer for each row of the registers. A `count` below
the registers' width masks the rest, so nothing beyond it is touched. No alignment is assumed,
since arrays that come off a network often have none. With `NUMBA_BOUNDSCHECK=1`, every access is
checked against the array that it came from.
"""

import itertools
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import models, register_model

from fastgd.kernels.simd.registers import (
    I32,
    Registers,
    call,
    fused_multiply_add,
    shuffle,
    splat,
    split,
    vector_name,
)
from fastgd.runtime.jit import intrinsic

_I64 = ir.IntType(64)


class Lines(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lines({dtype}, {count})")


@register_model(Lines)
class _LinesModel(models.PrimitiveModel):
    """Each line's address, then the bounds of what may be touched through each."""

    def __init__(self, manager: Any, kind: Lines) -> None:
        pointer = manager.lookup(kind.dtype).get_value_type().as_pointer()
        size = kind.count * (3 if config.BOUNDSCHECK else 1)
        super().__init__(manager, kind, ir.ArrayType(pointer, size))


def _make_lines(builder: Any, starts: list[Any], lows: list[Any], size: Any) -> Any:
    bounds = lows + [builder.gep(low, [size]) for low in lows] if config.BOUNDSCHECK else []
    return cgutils.pack_array(builder, starts + bounds)


def _smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


def _opaque(builder: Any, value: Any) -> Any:
    """The same integer, hidden from LLVM, which would keep and spill a counter for each line."""
    return builder.asm(ir.FunctionType(_I64, [_I64]), "", "=r,0", [value], side_effect=False)


def _integers(context: Any, builder: Any, signature: Any, arguments: Any, first: int) -> list[Any]:
    pairs = zip(arguments[first:], signature.args[first:], strict=True)
    return [context.cast(builder, value, kind, types.intp) for value, kind in pairs]


@intrinsic
def lines(_: Any, template: Any, array: Any, at: Any, stride: Any, available: Any) -> Any:
    """A line for each row of `template`, from `array[at]`. Past `available`, the last repeats."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[1])
        start, step, count = _integers(context, builder, signature, arguments, 2)
        last = builder.sub(count, _I64(1))
        indices = [_I64(0)] + [_smaller(builder, _I64(i), last) for i in range(1, template.rows)]
        base = builder.gep(view.data, [_opaque(builder, start)])
        starts = [builder.gep(base, [builder.mul(i, step)]) for i in indices]
        return _make_lines(builder, starts, [view.data] * template.rows, view.nitems)

    return Lines(array.dtype, template.rows)(template, array, at, stride, available), emit


@intrinsic
def line(_: Any, array: Any) -> Any:
    """A contiguous array as a single line."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        view = context.make_array(array)(context, builder, arguments[0])
        return _make_lines(builder, [view.data], [view.data], view.nitems)

    return Lines(array.dtype, 1)(array), emit


@intrinsic
def lines_at(
    _: Any, template: Any, sample: Any, addresses: Any, index: Any, skip: Any, size: Any
) -> Any:
    """Lines of `sample`'s dtype and `size` values, `skip` values past `addresses[index:]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        table = context.make_array(addresses)(context, builder, arguments[2])
        first, offset, length = _integers(context, builder, signature, arguments, 3)
        pointer = context.get_value_type(sample.dtype).as_pointer()
        last = builder.sub(table.nitems, _I64(1))
        starts = []
        for i in range(template.rows):
            entry = builder.gep(table.data, [_smaller(builder, builder.add(first, _I64(i)), last)])
            starts.append(builder.gep(builder.inttoptr(builder.load(entry), pointer), [offset]))
        return _make_lines(builder, starts, starts, length)

    return Lines(sample.dtype, template.rows)(template, sample, addresses, index, skip, size), emit


def _pointers(context: Any, builder: Any, kind: Lines, value: Any, at: Any, count: Any) -> Any:
    parts = split(builder, value)
    pointers = [builder.gep(start, [at]) for start in parts[: kind.count]]
    if config.BOUNDSCHECK:
        for i, pointer in enumerate(pointers):
            before = builder.icmp_unsigned("<", pointer, parts[kind.count + i])
            end = builder.gep(pointer, [count])
            outside = builder.or_(
                before, builder.icmp_unsigned(">", end, parts[2 * kind.count + i])
            )
            with builder.if_then(builder.and_(outside, builder.icmp_signed(">", count, _I64(0)))):
                context.call_conv.return_user_exc(builder, IndexError, ("vector out of bounds",))
    return pointers


def _convert(builder: Any, value: Any, target: Any) -> Any:
    if value.type == target:
        return value
    widen = "double" in str(target)
    return builder.fpext(value, target) if widen else builder.fptrunc(value, target)


def _mask(builder: Any, count: Any, lanes: int) -> Any:
    limit = splat(builder, builder.trunc(count, I32), lanes)
    return builder.icmp_signed("<", ir.VectorType(I32, lanes)(list(range(lanes))), limit)


def _whole_or_masked(
    context: Any, builder: Any, memory: Lines, held: Registers, place: Any, whole: Any, masked: Any
) -> None:
    """Emit both forms of an access, since masks are slow on CPUs that have to emulate them."""
    value, at, count = place
    count = _smaller(builder, count, _I64(held.lanes))
    stored = ir.VectorType(context.get_value_type(memory.dtype), held.lanes)
    pointers = _pointers(context, builder, memory, value, at, count)
    pointers = [builder.bitcast(pointer, stored.as_pointer()) for pointer in pointers]
    with builder.if_else(builder.icmp_signed("==", count, _I64(held.lanes))) as (full, partial):
        with full:
            whole(pointers, stored)
        with partial:
            masked(pointers, stored, _mask(builder, count, held.lanes))


@intrinsic
def load(_: Any, template: Any, source: Any, at: Any, count: Any) -> Any:
    """`count` values of each line from `at`, in `template`'s dtype; other lanes are zero."""
    result = Registers(template.dtype, source.count, template.lanes)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        held = context.get_value_type(result)
        slot = cgutils.alloca_once(builder, held)

        def keep(rows: list[Any]) -> None:
            rows = [_convert(builder, row, held.element) for row in rows]
            builder.store(cgutils.pack_array(builder, rows), slot)

        def whole(pointers: Any, stored: Any) -> None:
            keep([builder.load(pointer, align=1) for pointer in pointers])

        def masked(pointers: Any, stored: Any, mask: Any) -> None:
            name = f"llvm.masked.load.{vector_name(stored)}.p0"
            keep([call(builder, name, stored, p, I32(1), mask, stored(None)) for p in pointers])

        place = (arguments[1], *_integers(context, builder, signature, arguments, 2))
        _whole_or_masked(context, builder, source, result, place, whole, masked)
        return builder.load(slot)

    return result(template, source, at, count), emit


@intrinsic
def load_dealt(_: Any, template: Any, source: Any, at: Any) -> Any:
    """Fill `template` with consecutive values of one line, dealing them to its rows in turn."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (position,), count = (
            _integers(context, builder, signature, arguments, 2),
            template.rows * template.lanes,
        )
        (pointer,) = _pointers(context, builder, source, arguments[1], position, _I64(count))
        stored = ir.VectorType(context.get_value_type(source.dtype), count)
        run = builder.load(builder.bitcast(pointer, stored.as_pointer()), align=1)
        rows = (
            shuffle(builder, run, run, list(range(i, count, template.rows)))
            for i in range(template.rows)
        )
        held = context.get_value_type(template).element
        return cgutils.pack_array(builder, [_convert(builder, row, held) for row in rows])

    return template(template, source, at), emit


@intrinsic
def store(_: Any, target: Any, value: Any, at: Any, count: Any) -> Any:
    """Write the first `count` lanes of each row to its line at position `at`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # Last row first: where a line repeats, the row that it belongs to is the one that stays.
        def pairs(pointers: Any, stored: Any) -> Any:
            rows = [_convert(builder, row, stored) for row in split(builder, arguments[1])]
            return list(zip(rows, pointers, strict=True))[::-1]

        def whole(pointers: Any, stored: Any) -> None:
            for row, pointer in pairs(pointers, stored):
                builder.store(row, pointer, align=1)

        def masked(pointers: Any, stored: Any, mask: Any) -> None:
            name = f"llvm.masked.store.{vector_name(stored)}.p0"
            for row, pointer in pairs(pointers, stored):
                call(builder, name, ir.VoidType(), row, pointer, I32(1), mask)

        place = (arguments[0], *_integers(context, builder, signature, arguments, 2))
        _whole_or_masked(context, builder, target, value, place, whole, masked)

    return types.void(target, value, at, count), emit


@intrinsic
def spread(_: Any, template: Any, source: Any, at: Any) -> Any:
    """The value at position `at` of each line, in every lane of its row."""
    result = Registers(template.dtype, source.count, template.lanes)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (position,) = _integers(context, builder, signature, arguments, 2)
        element = context.get_value_type(template.dtype)
        pointers = _pointers(context, builder, source, arguments[1], position, _I64(1))
        values = [
            _convert(builder, builder.load(pointer, align=1), element) for pointer in pointers
        ]
        return cgutils.pack_array(builder, [splat(builder, v, template.lanes) for v in values])

    return result(template, source, at), emit


@intrinsic
def add_outer(_: Any, sums: Any, column: Any, column_at: Any, row: Any, row_at: Any) -> Any:
    """A tuple of registers, side by side, plus the outer product of a column and a row.

    The column has one value from each of its lines. It is taken a value at a time, since holding
    all of them would leave too few registers for the sums.
    """
    part = sums.dtype

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        down, across = (
            context.cast(builder, arguments[i], signature.args[i], types.intp) for i in (2, 4)
        )
        vector, parts = (
            context.get_value_type(part).element,
            [split(builder, p) for p in split(builder, arguments[0])],
        )
        (start,) = _pointers(
            context, builder, row, arguments[3], across, _I64(len(parts) * part.lanes)
        )
        start = builder.bitcast(start, vector.as_pointer())
        factors = [builder.load(builder.gep(start, [_I64(j)]), align=1) for j in range(len(parts))]
        for i, pointer in enumerate(
            _pointers(context, builder, column, arguments[1], down, _I64(1))
        ):
            value = splat(builder, builder.load(pointer, align=1), part.lanes)
            for rows, factor in zip(parts, factors, strict=True):
                rows[i] = fused_multiply_add(builder, value, factor, rows[i])
        return cgutils.pack_array(builder, [cgutils.pack_array(builder, rows) for rows in parts])

    return sums(sums, column, column_at, row, row_at), emit


@intrinsic
def prefetch(_: Any, template: Any, source: Any, at: Any, first: Any, step: Any) -> Any:
    """Start fetching [first::step] of the cache lines that a load from `at` would touch.

    A wild address is harmless.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        position = context.cast(builder, arguments[2], at, types.intp)
        offsets = range(0, template.lanes, 512 // source.dtype.bitwidth)
        places = list(itertools.product(split(builder, arguments[1])[: source.count], offsets))
        for start, offset in places[first.literal_value :: step.literal_value]:
            pointer = builder.gep(start, [builder.add(position, _I64(offset))])
            pointer = builder.bitcast(pointer, cgutils.voidptr_t)
            call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(3), I32(1))

    return types.void(template, source, at, first, step), emit
