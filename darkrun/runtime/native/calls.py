"""The arguments of the tape's runner."""

from typing import NamedTuple

from darkrun.runtime.native.abi import BasesPtr, FloatPtr, InnerPtr, WordPtr, defined_in


@defined_in("runner")
class Run(NamedTuple):
    words: WordPtr  # Every call, packed.
    tasks: WordPtr  # Where each task's calls begin in ``words``, and where the last ends.
    steps: WordPtr  # Each step's first task, and the number of tasks.
    step_count: int
    begun: WordPtr  # Whether the caller has come.
    done: WordPtr  # The tasks finished so far.
    claimed: WordPtr  # For each thread and step, the tasks taken from that thread's share.
    claimed_stride: int  # One more row has, for each step, the shares drawn by those who help.
    threads: int
    me: int  # 0 is the caller, who alone must wait for the end.
    bases: WordPtr  # Room for this thread's address of each slot.
    scratch: WordPtr  # The address of its scratch memory.
    buffers: WordPtr  # The free slots' addresses.
    buffer_count: int
    give_way: int  # The address of the system's call to yield the core.
    on_step: WordPtr  # The address of a procedure to call before each step and at the end, or 0.


@defined_in("runner")
class Where(NamedTuple):
    """Make the inner calls only for the pixels at which some value exceeds the threshold.

    Their arguments begin with ``PIXEL_FIELDS``, and are for a single line of ``pixels``.
    """

    values: FloatPtr
    values_pixel: int
    length: int  # The values of each pixel.
    threshold: FloatPtr
    pixels: int
    calls: int
    inner: InnerPtr = InnerPtr(0)
    bases: BasesPtr = BasesPtr(0)


PIXEL_FIELDS = ("x", "x_pixel", "x_line", "out", "out_pixel", "out_line", "pixels", "lines")
MOST_ARGUMENTS = 32  # Of an inner call.
