"""Numba's compiler, without the work that kernels do not need. This is private to Numba.

Left to itself, Numba optimises each function three times and turns it into machine code, and does
both again in every caller. Here a kernel is optimised once, together with its helpers.
"""

import gc
from collections.abc import Callable
from types import SimpleNamespace

from llvmlite.binding import ModuleRef
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult


class _KernelCode(JITCodeLibrary):
    def _optimize_functions(self, module: ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class _HelperCode(_KernelCode):
    """It is only ever linked into kernels, so it needs no machine code and has no address."""

    codegen = SimpleNamespace(set_env=lambda *_: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0


class KernelCompiler(Compiler):
    code: type[JITCodeLibrary] = _KernelCode

    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        self.state.library = self.code(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        # The compiler's many objects would set off one collection of all garbage after another.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class HelperCompiler(KernelCompiler):
    code = _HelperCode
