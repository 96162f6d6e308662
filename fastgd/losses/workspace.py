"""The scratch array through which a kernel hands a block of rows to a loss.

It holds the rows' weights, then five fields for each output. The fields lie at fixed distances,
which lets LLVM prove that they do not overlap, and so vectorise any formula.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from fastgd.runtime.jit import helper, intrinsic

#: The most rows in a block.
BLOCK = 256
_FIELD = BLOCK + 8  # off the cache's power-of-two strides
TARGET, SCORE, VALUE, SLOPE, CURVATURE = (index * _FIELD for index in range(5))

#: A loss on a block: (parameter, workspace, rows, outputs). It writes the three weighted results.
BLOCK_LOSS = types.void(types.float64, types.CPointer(types.float64), types.intp, types.intp)


@helper
def fields_of(output: int) -> int:
    """Where the fields of an output start; for one past the last, the workspace's size."""
    return _FIELD * (1 + 5 * output)


@helper
def every_output(workspace: Any, field: int) -> Any:
    """The workspace, where a field of the first output starts, and how far on the next one's."""
    return workspace, fields_of(0) + field, fields_of(1) - fields_of(0)


@intrinsic
def apply_loss(
    _: Any, address: Any, parameter: Any, workspace: Any, rows: Any, outputs: Any
) -> Any:
    """Call a compiled block loss by its address: a new loss then compiles no other kernel."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [arguments[1], context.make_array(workspace)(context, builder, arguments[2]).data]
        values += arguments[3:]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), values)

    return types.void(types.intp, types.float64, workspace, types.intp, types.intp), emit


def _on_the_stack(dtype: Any) -> Any:
    """An intrinsic for BLOCK values. LLVM knows that they overlap no field of the workspace."""

    def allocate(_: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return cgutils.alloca_once(builder, context.get_value_type(dtype), size=BLOCK)

        return types.CPointer(dtype)(), emit

    return intrinsic(allocate)


own_field, own_bytes = _on_the_stack(types.float64), _on_the_stack(types.uint8)
