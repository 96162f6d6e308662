"""Compiling each piece of code once.

Left to itself, Numba optimises a function and turns it into machine code, and then does both again
inside every caller. Here a helper is only compiled as part of a kernel, and a kernel can call
another where it lies.
"""

import functools
import gc
import hashlib
import importlib
from typing import Any

from llvmlite import binding
from numba import extending, types
from numba.core import cgutils, codegen, compiler, typed_passes, untyped_passes

#: They fuse array expressions and inline closures. Kernels have neither, and looking takes time.
_IDLE_PASSES = typed_passes.NopythonRewrites, untyped_passes.InlineClosureLikes


class _NoEngine:
    def set_env(self, *_: Any) -> None:
        """Code that never runs has no environment."""


class _Library(codegen.JITCodeLibrary):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        #: Functions that load the kernels which this code calls. The cache runs them first.
        self.needs: list[Any] = []

    def add_linking_library(self, library: Any) -> None:
        super().add_linking_library(library)
        self.needs += getattr(library, "needs", [])

    def _optimize_functions(self, module: Any) -> None:
        """Not one by one: the whole is optimised in the end."""
        module.data_layout = self._codegen._data_layout


class _LinkOnlyLibrary(_Library):
    """LLVM instructions that are kept as they are, for callers to link."""

    codegen = _NoEngine()

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _PlainLibrary(_Library):
    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager(opt=1, loop_vectorize=False)
        passes.run(self._final_module, builder)


class _Compiler(compiler.Compiler):
    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0] not in _IDLE_PASSES]
        return [pipeline]


class HelperCompiler(_Compiler):
    def __init__(self, typing: Any, target: Any, _: Any, *rest: Any) -> None:
        super().__init__(typing, target, _LinkOnlyLibrary(target.codegen(), "helper"), *rest)


class KernelCompiler(_Compiler):
    library_type = _Library

    def __init__(self, typing: Any, target: Any, _: Any, *rest: Any) -> None:
        library = self.library_type(target.codegen(), "kernel")
        library.enable_object_caching()
        super().__init__(typing, target, library, *rest)

    def compile_extra(self, function: Any) -> Any:
        # Collecting garbage among the compiler's many small objects takes an eighth of its time.
        collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if collecting:
                gc.enable()


class PlainCompiler(KernelCompiler):
    library_type = _PlainLibrary


def _publish(module: str, name: str, kinds: tuple[Any, ...]) -> tuple[str, Any]:
    """Compile or load a kernel, under a symbol that is the same in every process."""
    dispatcher = getattr(importlib.import_module(module), name)
    dispatcher.compile(kinds)
    compiled = dispatcher.overloads[kinds]
    symbol = f"{module}.{name}.{hashlib.sha256(str(kinds).encode()).hexdigest()[:16]}"
    address = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    binding.add_symbol(symbol, address)
    return symbol, compiled.signature.return_type


def by_symbol(kernel: Any) -> Any:
    """`kernel`, for another to call without compiling a copy of it."""

    def call(_: Any, *arguments: Any) -> Any:
        kinds = tuple(map(types.unliteral, arguments))
        publish = functools.partial(_publish, kernel.py_func.__module__, kernel.__name__, kinds)
        symbol, result = publish()

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.active_code_library.needs.append(publish)
            convention = context.call_conv
            function = cgutils.get_or_insert_function(
                builder.module, convention.get_function_type(result, kinds), symbol
            )
            status, value = convention.call_function(
                builder, function, result, kinds, cgutils.unpack_tuple(builder, values[0])
            )
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return value

        return result(types.StarArgTuple.from_types(kinds)), emit

    return extending.intrinsic(call)
