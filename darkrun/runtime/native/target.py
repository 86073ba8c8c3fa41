"""The instruction sets that kernels are compiled for."""

import os
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from llvmlite import binding

from darkrun.support.errors import BackendError, listed

VARIABLE = "DARKRUN_ISA"


@dataclass(frozen=True)
class Target:
    """An instruction set, and the numbers that a convolution's kernels multiply on it."""

    name: str
    family: str
    lanes: int  # Floats in a vector.
    registers: int
    rate: int  # Multiply-adds of floats a cycle, for the cost models.
    cpu: str = "generic"  # A baseline, never the host's name, so that like CPUs share a cache.
    needs: tuple[str, ...] = ()
    extends: str = ""  # The instruction set to which it adds only dot products or a popcount.
    bits: int = 32  # Of each factor: 32 for floats, and 16 or 8 for integers.

    def with_bits(self, bits: int) -> "Target":
        instruction_set = self.name.removesuffix(f"-int{self.bits}")
        return TARGETS[instruction_set if bits == 32 else f"{instruction_set}-int{bits}"]

    def plainest(self, *, popcount: bool) -> "Target":
        """Without the extensions that a kernel has no use for, given whether it counts bits."""
        if not self.extends:
            return self
        plain = TARGETS[self.extends].with_bits(self.bits)
        gains = self.has_dot > plain.has_dot or (popcount and self.word_popcount)
        return self if gains else plain.plainest(popcount=popcount)

    @property
    def arithmetic(self) -> str:
        return "float32" if self.bits == 32 else f"int{self.bits}"

    @property
    def per_word(self) -> int:
        """The factors in a 32-bit lane, whose products one step adds up."""
        return 32 // self.bits

    @property
    def vnni(self) -> bool:
        return "avx512vnni" in self.needs or "avxvnni" in self.needs

    @property
    def has_dot(self) -> bool:
        """Whether one instruction multiplies a lane's integers and adds them to its sum."""
        return (self.bits < 32 and self.vnni) or (self.bits == 8 and "dotprod" in self.needs)

    @property
    def multiply_rate(self) -> float:
        """Multiply-adds a cycle in this arithmetic."""
        if self.has_dot:
            return self.rate * self.per_word
        if self.family == "x86":
            return self.rate * {32: 1, 16: 1.6, 8: 2.4 if "avx2" in self.needs else 1}[self.bits]
        return self.rate * (1 if self.bits == 32 else 0.9)

    @property
    def sums_in_shorts(self) -> bool:
        """Whether products of bytes are added in 16 bits, where they could overflow."""
        return self.bits == 8 and "avx2" in self.needs and not self.vnni

    @property
    def burst(self) -> int:
        """The words in one turn of a sum's loop. ``sums_in_shorts`` holds for that long."""
        return 1 if self.bits == 32 or "avx2" not in self.needs else 2 if self.vnni else 4

    @property
    def can_cross(self) -> bool:
        """Whether it has the kernels that trade multiplications for additions."""
        return self.bits == 16 and self.vnni and self.registers == 32

    @property
    def largest_weight(self) -> int:
        return int(2 ** (self.bits - 1) - 1)

    @property
    def largest_input(self) -> int:
        """In 16 bits, smaller inputs leave more to the weights, so the two share the range."""
        return 89 if self.sums_in_shorts else self.largest_weight

    @property
    def input_offset(self) -> int:
        """x86 multiplies unsigned bytes by signed ones, so there an input is stored this high."""
        return self.largest_input if self.bits == 8 and self.family == "x86" else 0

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
        if self.family == "arm" and vectors == 4:  # Every row's input takes a register there.
            return 5
        sums = self.registers * 3 // 4 // (2 if self.sums_in_shorts else 1)
        return min(sums // vectors, 6 if vectors > 2 else 8)

    def words(self, channels: int) -> int:
        return -(-channels // self.per_word)

    def bursts(self, words: int) -> int:
        """That many words, with those that fill the last burst."""
        return -(-words // self.burst) * self.burst

    def padded(self, channels: int) -> int:
        return -(-channels // self.lanes) * self.lanes


# These take two cycles over what others do in one: AVX-512 in most, AVX2 in the first Zen.
_HALF_RATE = ("znver1", "znver4", "cannonlake", "icelake-client", "tigerlake", "rocketlake")
_HOST = binding.get_host_cpu_name()
_RATE_512, _RATE_256 = 16 if _HOST in _HALF_RATE else 32, 8 if _HOST == "znver1" else 16
SPARE_ADDERS = _HOST == "znver5"  # Whether it can add vectors while it multiplies at full rate.

_AVX2 = ("avx2", "fma", "bmi", "bmi2", "lzcnt", "movbe", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd")
_VNNI = (*_AVX512, "avx512vnni")
_POPCOUNT = (*_VNNI, "avx512vpopcntdq")
INSTRUCTION_SETS = (  # Best first.
    Target("avx512-popcnt", "x86", 16, 32, _RATE_512, "x86-64-v4", _POPCOUNT, "avx512-vnni"),
    Target("avx512-vnni", "x86", 16, 32, _RATE_512, "x86-64-v4", _VNNI, "avx512"),
    Target("avx512", "x86", 16, 32, _RATE_512, "x86-64-v4", _AVX512),
    Target("avx2-vnni", "x86", 8, 16, _RATE_256, "x86-64-v3", (*_AVX2, "avxvnni"), "avx2"),
    # The kernels of avx2-vnni in AVX-512's encoding, so that CPUs without the former can test them.
    Target("avx512-vnni256", "x86", 8, 16, _RATE_256, "x86-64-v4", _VNNI, "avx2"),
    Target("avx2", "x86", 8, 16, _RATE_256, "x86-64-v3", _AVX2),
    Target("sse", "x86", 4, 16, 4, "x86-64"),
    Target("neon-dot", "arm", 4, 32, 8, needs=("dotprod",), extends="neon"),
    Target("neon", "arm", 4, 32, 8),
    Target("generic", "other", 4, 16, 4),
)
TARGETS = {
    target.name: target
    for each in INSTRUCTION_SETS
    for target in (each, *(replace(each, name=f"{each.name}-int{n}", bits=n) for n in (16, 8)))
}


@cache
def runnable() -> list[Target]:
    """The instruction sets that this CPU can execute, best first."""
    # Not platform.machine(), which says ARM64 to an x64 Python on Windows on ARM.
    architecture = binding.get_process_triple().partition("-")[0]
    family = {"x86_64": "x86", "aarch64": "arm", "arm64": "arm"}.get(architecture, "other")
    features = binding.get_host_cpu_features() if family == "x86" else _arm_features()
    return [t for t in INSTRUCTION_SETS if t.family == family and all(map(features.get, t.needs))]


def _arm_features() -> dict[str, bool]:
    """LLVM does not report this one, and NumPy asks each system in its own way."""
    listing = np.show_config("dicts")["SIMD Extensions"]
    return {"dotprod": "ASIMDDP" in (*listing.get("baseline", ()), *listing.get("found", ()))}


def current() -> Target:
    """The best target, or the one that ``DARKRUN_ISA`` names."""
    name = os.environ.get(VARIABLE) or runnable()[0].name
    if TARGETS.get(name) not in runnable():
        names = listed((target.name for target in runnable()), "or")
        raise BackendError(f"this CPU cannot run {VARIABLE}={name}", f"unset it, or use {names}")
    return TARGETS[name]
