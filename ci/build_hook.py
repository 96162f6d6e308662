"""Hatch's hook that compiles kernels into a wheel.

FASTGD_BUILD is "everyday" (the default) for the usual kernels at this CPU's level, "full" for every
kernel at each level with AVX2 that this CPU can run, or "none".
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_LEVELS = """
from fastgd.runtime import cpu, jit
assert not jit.IS_STOCK, "this version of Numba is not tested"
print(*(level.name for level in cpu.runnable_levels()))
"""
_COMPILE = {
    "everyday": "from fastgd.api.precompile import compile_on_all_cores as run; run(True)",
    "full": "import fastgd; fastgd.precompile()",
}


class MachineCode(BuildHookInterface):
    _folder = None

    def dependencies(self):
        return list(self.metadata.core.dependencies)

    def _python(self, code, **variables):
        variables |= {"FASTGD_CACHE_DIR": self._folder, "PYTHONDONTWRITEBYTECODE": "1"}
        command = [sys.executable, "-c", f"import sys; sys.path[:0] = [{self.root!r}]\n{code}"]
        options = {"env": os.environ | variables, "stdout": subprocess.PIPE, "text": True}
        return subprocess.run(command, check=True, **options).stdout

    def initialize(self, version, build_data):
        wanted = os.environ.get("FASTGD_BUILD", "everyday")
        if version == "editable" or wanted == "none":
            return
        code, self._folder = _COMPILE[wanted], tempfile.mkdtemp()
        try:
            best, *others = self._python(_LEVELS).split()
            for level in [best, *others[:-1]] if wanted == "full" else [best]:
                self._python(code, FASTGD_CPU_LEVEL=level)
        except (OSError, subprocess.CalledProcessError) as error:
            if wanted == "full":
                raise
            self.app.display_warning(f"Kernels will be compiled on first use instead: {error}")
        if any(Path(self._folder).glob("*/*")):
            build_data["force_include"][self._folder] = "fastgd/machine_code"
            build_data["pure_python"], build_data["infer_tag"] = False, True

    def finalize(self, version, build_data, artifact_path):
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
