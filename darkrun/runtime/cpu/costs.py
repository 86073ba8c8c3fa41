"""The machine that the cost models assume. Costs are one core's cycles.

The figures are never measured at run time, so that a network always gets the same algorithms and
gives the same bits. The cache's size decides only how work is cut, which changes no sum.
"""

import math
from contextlib import suppress
from functools import cache
from pathlib import Path


def _cpus_in(mask: Path) -> int:
    return int(mask.read_text().replace(",", ""), 16).bit_count()


def own_cache_bytes(cpu: Path = Path("/sys/devices/system/cpu/cpu0")) -> int:
    """A core's share of its second-level cache, where the system lists that as Linux does."""
    with suppress(OSError, ValueError, ZeroDivisionError):
        size = int((cpu / "cache/index2/size").read_text().strip().removesuffix("K")) << 10
        sharers = _cpus_in(cpu / "cache/index2/shared_cpu_map")
        return max(size * _cpus_in(cpu / "topology/thread_siblings") // sharers, 256 << 10)
    return 1 << 20


CACHE = own_cache_bytes() * 13 // 16  # What a task may expect to keep there.
SHARED_CACHE = 4 << 20  # What all may expect to keep in the next level.

# Bytes a cycle:
NEAR = 32  # From a core's own cache.
FAR = 7  # From the shared one.
MEMORY = 3

CALL = 60  # To start a kernel.
TASK = 300  # To claim a task.
STEP = 3000  # For all threads to meet.
WAKE = 10_000  # For the caller to wake a helper.
FEW_THREADS = 4  # As many as are always worth waking, if there are tasks for them.
STRAGGLE = 0.05  # The share of a task by which threads finish apart.
STORE = 1.5  # For each vector of a convolution's output.
EXPAND = 4  # For each vector of weights that is transformed at run time.
TRANSFORM = 4  # For each vector of each of Winograd's points.
QUANTIZE = 3  # For each vector of floats that become integers.
QUANTIZE_ROW = 8  # To find the scale of a pixel.
QUANTIZE_POINT = 2  # To find the scale of a tile's point.
DEQUANTIZE = 4.5  # For each vector of integer sums that become a layer's output.
GATE = 8  # For each vector that is activated from a table.
RESCALE = 1.5  # For each vector of integer sums that change their scale.
BYTE_LINES = 0.85  # Narrow lines in int8 take this share of what their count would mean elsewhere.


def overlapped(computing: float, fetching: float) -> float:
    """Weights are prefetched during arithmetic, which hides most of the shorter of the two."""
    return max(computing, fetching) + 0.3 * min(computing, fetching)


def makespan(tasks: int, each: float, threads: int) -> float:
    """The cycles of a step, from its start until its last task has ended."""
    return (-(-tasks // threads) + STRAGGLE) * (each + TASK) + STEP


def useful_threads(cycles: float, threads: int) -> int:
    """Past this many, one more thread takes longer to wake than it saves."""
    return min(threads, max(FEW_THREADS, int(math.sqrt(cycles / WAKE))))


@cache
def task_counts(most: int, threads: int) -> list[int]:
    """The numbers of pieces worth trying for something that divides into at most ``most``."""
    counts, multiple = {1, most}, 1
    while multiple < most:
        for count in (multiple, multiple * threads):
            fewest = -(-most // -(-most // count))  # Whose largest piece is no larger.
            counts.add(min(fewest if count < threads else -(-fewest // threads) * threads, most))
        multiple += max(1, multiple // 2)
    return sorted(counts)


def pieces(length: int, step: int, count: int) -> list[range]:
    """``count`` nearly equal ranges that cover ``length``, cut at multiples of ``step``."""
    units = -(-length // step)
    cuts = [min(units * i // count * step, length) for i in range(count + 1)]
    return [range(cuts[i], cuts[i + 1]) for i in range(count)]


def largest_piece(length: int, step: int, count: int) -> int:
    return min(-(-length // (step * count)) * step, length)
