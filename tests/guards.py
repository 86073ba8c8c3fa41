"""Runs the kernels with a forbidden page beside every buffer, so that a stray access is a crash.

Usage: python -m tests.guards [TIMES]
"""

import ctypes
import faulthandler
import itertools
import math
import mmap
import os
import sys
from contextlib import ExitStack, contextmanager
from functools import partial, partialmethod
from unittest.mock import patch

import numpy as np

from darkrun import ops
from darkrun.ops.checks import zeros
from darkrun.runtime.cpu import chains, plan
from darkrun.runtime.cpu.memory import allocate
from darkrun.runtime.native import target
from darkrun.runtime.native.tape import Tape, address_of
from tests import graphs
from tests.conformance import assert_close

GUARD = 256 * mmap.PAGESIZE  # More than a row, so that no stride can step over it.


def forbid(address):
    start, size = ctypes.c_void_p(address), ctypes.c_size_t(GUARD)
    if sys.platform == "win32":
        no_access, old = 1, ctypes.byref(ctypes.c_ulong())
        assert ctypes.windll.kernel32.VirtualProtect(start, size, no_access, old)
    else:
        assert ctypes.CDLL(None).mprotect(start, size, 0) == 0


def guarded(values, side):
    """A copy of ``values`` whose "start" or "end" touches memory that cannot be read or written."""
    room = math.ceil(values.nbytes / mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * GUARD), np.uint8)
    forbid(memory.ctypes.data)
    forbid(memory.ctypes.data + GUARD + room)
    first = GUARD + (room - values.nbytes if side == "end" else 0)
    copy = memory[first : first + values.nbytes].view(values.dtype).reshape(values.shape)
    copy[...] = values
    return copy


class Spread(int):
    """The bytes in a block of working memory, which knows where its buffers lie."""

    places = ()


def place_apart(buffers, side):
    """As ``lifetimes.place`` on bytes, but no memory is used twice, and each buffer has guards."""
    offsets, end = {}, GUARD
    for key, lifetime in buffers.items():
        slack = -lifetime.size % mmap.PAGESIZE
        offsets[key] = end + (slack if side == "end" else 0)
        end += lifetime.size + slack + GUARD
    size = Spread(end)
    size.places = [(offsets[key], lifetime.size) for key, lifetime in buffers.items()]
    return offsets, size


def working_memory(size, side):
    """It starts as NaN, which spreads to the result if it is read before it is written."""
    if not isinstance(size, Spread):
        return guarded(np.full(size // 4, np.nan, np.float32), side)
    block = np.frombuffer(mmap.mmap(-1, size), np.float32)
    forbid(block.ctypes.data)
    for offset, count in size.places:
        block[offset // 4 : (offset + count) // 4] = np.nan
        end = block.ctypes.data + offset + count
        forbid(end + -end % mmap.PAGESIZE)
    return block


def run_steps_apart(made, *inputs, side):
    """Each step of a plan on one thread, however it was cut, with scratch memory of its own."""
    results = [np.full((len(inputs[0]), *shape), np.nan, np.float32) for shape in made.shapes]
    for arrays in zip(*inputs, *results, strict=True):
        buffers = [
            working_memory(made.arena_bytes, side),
            *(guarded(array, side) for array in arrays),
        ]
        for step in made.steps:
            scratch = working_memory(step.scratch_bytes, side)
            tape = Tape([step.tasks()], made.target)
            tape.run(1, [*map(address_of, buffers)], [address_of(scratch)])
        for index in range(len(inputs), len(arrays)):
            arrays[index][...] = buffers[1 + index]
    return results


def guarded_twin(maker, side, *shape, cleared=True):
    return guarded(maker(*shape) if cleared else np.full(shape, np.nan, np.float32), side)


@contextmanager
def guarding(side):
    """Guard what darkrun allocates for its kernels, and each tensor and strip of a plan."""
    with ExitStack() as patches:
        run = partialmethod(run_steps_apart, side=side)
        patches.enter_context(patch.object(plan.Plan, "__call__", run))
        for module in (plan, chains):
            patches.enter_context(patch.object(module, "place", partial(place_apart, side=side)))
        for name, module in list(sys.modules.items()):
            for maker in (allocate, zeros):
                if name.startswith("darkrun.") and vars(module).get(maker.__name__) is maker:
                    twin = partial(guarded_twin, maker, side)
                    patches.enter_context(patch.object(module, maker.__name__, twin))
        yield


def check_network(name, example, gradient):
    reference = example.load("reference")
    wanted = example.forward(reference, example.every_layer)
    back = reference.gradient(example.input, example.grads) if gradient else None
    for isa, (side, threads) in itertools.product(target.runnable(), [("start", 1), ("end", 3)]):
        print(name, isa.name, side, flush=True)
        with patch.dict(os.environ, {target.VARIABLE: isa.name}), guarding(side):
            network = example.load("cpu", threads=threads)
            for layers in (example.graph.outputs, example.every_layer):
                for index, got in zip(layers, example.forward(network, layers), strict=True):
                    assert_close(got, wanted[index], graphs.TOLERANCE, f"layer {index}")
            if gradient:
                got = network.gradient(example.input, example.grads)
                assert_close(got, back, graphs.TOLERANCE, "the gradient")


def check_ops(seed, side):
    print("ops", seed, side, flush=True)
    rng = np.random.default_rng(seed)
    plane, size, stride = rng.integers(1, 7, (3, 2))
    x = guarded(rng.standard_normal((2, 16, *2 * plane), np.float32), side)
    window = {"size": size, "stride": stride, "padding": size + rng.integers(0, 5, 2)}
    with guarding(side):
        y, indexes = ops.maxpool(x, **window, return_indexes=True)
        ops.maxpool_backward(y, indexes, x.shape)
        ops.maxunpool(y, indexes % x[0, 0].size, output_size=x.shape[:1:-1])
        ops.col2im(ops.im2col(x, **window), x.shape, **window)
        for reorg, reverse in itertools.product((ops.reorg, ops.reorg3d), (False, True)):
            reorg(x, reverse=reverse)


def main(times):
    faulthandler.enable()
    for count, kind in [(60, {}), (6, {"large": True}), (10, {"differentiable": True})]:
        for seed in range(count * times):
            example = graphs.example(seed, **kind)
            check_network(f"example({seed}, **{kind})", example, "differentiable" in kind)
    for seed, side in itertools.product(range(30 * times), ("start", "end")):
        check_ops(seed, side)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1)
