"""All that fastgd uses of Numba's private parts. `stock.py` offers the same names without them.

Left to itself, Numba optimises a function and turns it into machine code, and then does both again
inside every caller. Here a helper is only compiled as part of a kernel, and a kernel can call
another where it lies. Kernels have a code generator of their own, which compiles for an
instruction-set level and leaves the user's own Numba code as it is.
"""

import contextlib
import functools
import gc
import hashlib
import importlib
import pickle
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import extending, types
from numba.core import (
    caching,
    cgutils,
    codegen,
    compiler,
    serialize,
    sigutils,
    typed_passes,
    untyped_passes,
)

from fastgd.runtime import cache

#: They fuse array expressions and inline closures. Kernels have neither, and looking takes time.
_IDLE_PASSES = typed_passes.NopythonRewrites, untyped_passes.InlineClosureLikes


class _LevelCodegen(codegen.JITCPUCodegen):
    def _get_host_cpu_name(self) -> str:
        return cache.LEVEL.cpu

    def _get_host_cpu_features(self) -> str:
        return cache.LEVEL.tuning


@functools.cache
def _codegen() -> _LevelCodegen:
    return _LevelCodegen("fastgd")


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


class _HelperCompiler(_Compiler):
    def __init__(self, typing: Any, target: Any, _: Any, *rest: Any) -> None:
        super().__init__(typing, target, _LinkOnlyLibrary(_codegen(), "helper"), *rest)


class _KernelCompiler(_Compiler):
    library_type = _Library

    def __init__(self, typing: Any, target: Any, _: Any, *rest: Any) -> None:
        library = self.library_type(_codegen(), "kernel")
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


class _PlainCompiler(_KernelCompiler):
    library_type = _PlainLibrary


class _Loader:
    """Numba's context, but for the code generator that an entry is loaded into."""

    codegen = staticmethod(_codegen)

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


class _KernelCache(caching.NullCache):
    """An entry that cannot be loaded, for whatever reason, is compiled again."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _entry(self, signature: Any) -> str:
        variant = str(tuple(sigutils.normalize_signature(signature)[0]))
        return f"{self._name}-{hashlib.sha256(variant.encode()).hexdigest()[:16]}"

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        for payload in cache.read(self._entry(sig)):
            with contextlib.suppress(Exception):
                loader, parts = _Loader(target_context), pickle.loads(payload)
                loaded = compiler.CompileResult._rebuild(loader, *parts)
                return loaded._replace(target_context=target_context)
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        kept = cres._replace(reload_init=cres.library.needs, type_annotation="")
        cache.write(self._entry(sig), serialize.dumps(kept._reduce()))


def helper_options(allocates: bool) -> dict[str, Any]:
    """One that allocates nothing skips reference counting, which is atomic and slow."""
    linked = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": allocates}
    return linked | {"pipeline_class": _HelperCompiler}


def entry_point(
    function: Callable[..., Any], options: dict[str, Any], cached: bool, plain: bool
) -> Any:
    pipeline = _PlainCompiler if plain else _KernelCompiler
    options = {"no_cfunc_wrapper": True, "pipeline_class": pipeline} | options
    dispatcher = numba.njit(**options)(function)
    if cached:
        dispatcher._cache = _KernelCache(f"{function.__module__}.{function.__qualname__}")
    return dispatcher


def callback(
    function: Callable[..., Any], signature: Any, options: dict[str, Any], cached: bool
) -> tuple[Any, int]:
    """A C function, and its address."""
    dispatcher = entry_point(function, options | {"no_cfunc_wrapper": False}, cached, False)
    dispatcher.compile(signature)
    result = dispatcher.overloads[signature.args]
    return result, result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


#: Whether code that uses `linked_address` can be kept on disk.
LINKS_CALLBACKS = True


def linked_address(compiled: Any) -> Any:
    """A function for kernels that links a `callback` into its caller, and gives its address."""

    def address(_: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            context.active_code_library.add_linking_library(compiled.library)
            kind = ir.FunctionType(
                ir.VoidType(), [context.get_value_type(own) for own in compiled.signature.args]
            )
            name = compiled.fndesc.llvm_cfunc_wrapper_name
            function = cgutils.get_or_insert_function(builder.module, kind, name)
            return builder.ptrtoint(function, cgutils.intp_t)

        return types.intp(), emit

    return extending.intrinsic(address)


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
