"""A unit is a module of kernels, compiled as a whole for one target."""

from collections.abc import Collection
from typing import NamedTuple

from darkrun.runtime.native.abi import HOMES
from darkrun.runtime.native.target import Target


class Unit(NamedTuple):
    module: str
    target: Target


def unit_of(arguments: type, target: Target) -> Unit:
    """Where the kernel that takes ``arguments`` is. CPUs that would get the same code share it."""
    home = HOMES[arguments]
    own = target if target.bits in home.bits else target.with_bits(32)
    return Unit(home.module, own.plainest(popcount=home.popcount))


def every_unit(instruction_set: Target, bits: Collection[int] = (32, 16, 8)) -> list[Unit]:
    """All that such a CPU can need in these arithmetics, of the kernels declared so far."""
    targets = [*map(instruction_set.with_bits, bits), *filter(None, [instruction_set.halved])]
    units = (
        unit_of(arguments, target)
        for target in targets
        for arguments, home in HOMES.items()
        if target.bits in home.bits and target.lanes >= home.fewest_lanes
    )
    return list(dict.fromkeys(units))
