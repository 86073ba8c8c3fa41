"""The instruction sets that kernels are compiled for."""

import os
import platform
from dataclasses import dataclass
from functools import cache

from llvmlite import binding

from darkrun.support.errors import BackendError, listed

VARIABLE = "DARKRUN_ISA"


@dataclass(frozen=True)
class Target:
    name: str
    family: str
    lanes: int  # Floats in a vector.
    registers: int
    rate: int  # Multiply-adds a cycle, for the cost models.
    cpu: str = "generic"  # A baseline, never the host's name, so that like CPUs share a cache.
    needs: tuple[str, ...] = ()

    @property
    def word_popcount(self) -> bool:
        """Whether one instruction counts the bits of every 32-bit lane."""
        return "avx512vpopcntdq" in self.needs

    @property
    def signs_per_word(self) -> int:
        """Where a shuffle counts bits, a byte holds only the four that it can look up at once."""
        return 16 if "avx2" in self.needs and not self.word_popcount else 32

    @property
    def panel(self) -> int:
        """The vectors across a register tile."""
        return self.registers // 8

    @property
    def halved(self) -> "Target | None":
        """One with vectors half as long, where there is one that costs no more for each."""
        return TARGETS["avx2"] if self.lanes == 16 else None

    def tile_rows(self, vectors: int) -> int:
        """The pixels down a register tile. Past eight, their addresses no longer fit registers."""
        return min(8, self.registers * 3 // 4 // vectors, 6 if vectors > 2 else 8)

    def padded(self, channels: int) -> int:
        return -(-channels // self.lanes) * self.lanes


# These take two cycles over what others do in one: AVX-512 in most, AVX2 in the first Zen.
_HALF_RATE = ("znver1", "znver4", "cannonlake", "icelake-client", "tigerlake", "rocketlake")
_HOST = binding.get_host_cpu_name()
_RATE_512, _RATE_256 = 16 if _HOST in _HALF_RATE else 32, 8 if _HOST == "znver1" else 16

_AVX2 = ("avx2", "fma", "bmi", "bmi2", "lzcnt", "movbe", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd")
TARGETS = {  # Best first.
    target.name: target
    for target in (
        Target(
            "avx512-popcnt", "x86", 16, 32, _RATE_512, "x86-64-v4", (*_AVX512, "avx512vpopcntdq")
        ),
        Target("avx512", "x86", 16, 32, _RATE_512, "x86-64-v4", _AVX512),
        Target("avx2", "x86", 8, 16, _RATE_256, "x86-64-v3", _AVX2),
        Target("sse", "x86", 4, 16, 4, "x86-64"),
        Target("neon", "arm", 4, 32, 8),
        Target("generic", "other", 4, 16, 4),
    )
}


@cache
def runnable() -> list[Target]:
    """The targets that this CPU can execute, best first."""
    machine = platform.machine().lower()
    family = {"x86_64": "x86", "amd64": "x86", "aarch64": "arm", "arm64": "arm"}.get(
        machine, "other"
    )
    features = binding.get_host_cpu_features() if family == "x86" else {}
    return [t for t in TARGETS.values() if t.family == family and all(map(features.get, t.needs))]


def current() -> Target:
    """The best target, or the one that ``DARKRUN_ISA`` names."""
    name = os.environ.get(VARIABLE) or runnable()[0].name
    if TARGETS.get(name) not in runnable():
        names = listed((target.name for target in runnable()), "or")
        raise BackendError(f"this CPU cannot run {VARIABLE}={name}", f"unset it, or use {names}")
    return TARGETS[name]
