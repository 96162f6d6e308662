"""The instruction-set levels that kernels are compiled for, and those that this CPU can run."""

import os
import platform
from typing import NamedTuple

from llvmlite import binding
from numba import config

_V3 = "avx avx2 bmi bmi2 cx16 f16c fma lzcnt movbe popcnt sahf sse4.2 xsave"
#: LLVM would turn table lookups into gathers, which most CPUs run slower than plain loads.
_TUNING = "+prefer-no-gather,+prefer-no-scatter,-prefer-256-bit"


class Level(NamedTuple):
    name: str
    #: What LLVM calls it, and how its code is tuned.
    cpu: str
    tuning: str = ""
    needs: str = ""


_X86 = (
    Level("x86-64-v4", "x86-64-v4", _TUNING, f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"),
    Level("x86-64-v3", "x86-64-v3", _TUNING, _V3),
    Level("x86-64", "x86-64"),
)


def _features() -> set[str]:
    """Numba's settings can take features away, but add none."""
    own = set(binding.get_host_cpu_features().flatten().split(","))
    if config.CPU_FEATURES is not None:
        own &= set(config.CPU_FEATURES.split(","))
    return {name[1:] for name in own if name[0] == "+" and (config.ENABLE_AVX or "avx" not in name)}


def runnable_levels() -> list[Level]:
    """Best first. `FASTGD_CPU_LEVEL` leaves only the one that it names."""
    if binding.get_process_triple().startswith("x86_64"):
        features = _features()
        levels = [level for level in _X86 if features.issuperset(level.needs.split())]
    else:
        levels = [Level(platform.machine().lower(), "generic")]
    if not (wanted := os.environ.get("FASTGD_CPU_LEVEL")):
        return levels
    if wanted not in (names := [level.name for level in levels]):
        raise ValueError(f"FASTGD_CPU_LEVEL is {wanted!r}, but this CPU runs {', '.join(names)}")
    return [levels[names.index(wanted)]]
