"""A network's program in eager PyTorch, for check_gpu.py to time.

Batch normalisation is folded and cuDNN picks its fastest algorithms, as a careful user would have
it. PyTorch has no binary convolution, so an XNOR layer is a float one on signs.
"""

import operator
from dataclasses import replace
from functools import partial

import torch
from torch.nn import functional

from darkrun.program import primitives as ops


class Twin:
    def __init__(self, network):
        self._device = "cuda" if network.backend.name == "cuda" else "cpu"
        self._program = program = network.program
        self._results = [program.outputs[index] for index in network.graph.outputs]
        order = program.needed_for(self._results)[1:]  # The first is the input.
        self._calls = {tensor: self._translate(program[tensor]) for tensor in order}
        last_read = {source: tensor for tensor in order for source in program[tensor].inputs}
        self._spent = {
            tensor: {x for x in program[tensor].inputs if last_read[x] == tensor} - {*self._results}
            for tensor in order
        }

    def resident(self, array):
        return torch.tensor(array, device=self._device)

    def __call__(self, x, tf32=False):
        """The outputs on the host. TF32 is PyTorch's default, but rounds operands to 11 bits."""
        values = {0: x}
        cudnn = torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=tf32)
        with torch.inference_mode(), cudnn:
            for tensor, call in self._calls.items():
                values[tensor] = call(*(values[source] for source in self._program[tensor].inputs))
                for source in self._spent[tensor]:
                    del values[source]
            return [values[tensor].cpu().numpy() for tensor in self._results]

    def _translate(self, node):
        match op := node.op:
            case ops.Conv():
                return self._convolution(op.filters, op.window, op.groups, op.window.before)
            case ops.BinaryConv():
                convolve = self._convolution(op.filters.binarized(), op.window, 1, padding=0)
                pad = _padding(op.window, -1.0)
                return lambda x: convolve(pad(torch.where(x > 0, 1.0, -1.0)))
            case ops.Pool(kind="max"):
                return _max_pool(op.window, self._program[node.inputs[0]].shape)
            case ops.Activate():
                return self._activation(op, node.shape.c)
            case ops.Combine(operation="add"):
                return operator.add
            case ops.Concat():
                return lambda *parts: torch.cat(parts, 1)
            case ops.Slice():
                return lambda x: x[:, op.start : op.stop]
            case ops.Upsample():
                return partial(functional.interpolate, scale_factor=op.factor)
        raise NotImplementedError(f"{type(op).__name__} has no twin here; add --no-pytorch")

    def _convolution(self, filters, window, groups, padding):
        weights, bias = self.resident(filters.folded()), self.resident(filters.bias)
        options = window.stride, padding, window.dilation, groups
        return lambda x: functional.conv2d(x, weights, bias, *options)

    def _activation(self, op, channels):
        function = {
            "rectify": partial(functional.leaky_relu, negative_slope=op.a),
            "logistic": torch.sigmoid,
            "swish": functional.silu,
            "mish": functional.mish,
        }[op.function]
        if not op.spare:
            return function
        spare = self.resident([[[channel in op.spare]] for channel in range(channels)])
        return lambda x: torch.where(spare, x, function(x))


def _padding(window, value):
    (top, left), (bottom, right) = window.before, window.after
    return partial(functional.pad, pad=(left, right, top, bottom), value=value)


def _max_pool(window, source):
    """Darknet pads unevenly, which costs a copy only where a window reaches the odd cell."""
    pool = partial(functional.max_pool2d, kernel_size=window.size, stride=window.stride)
    even = replace(window, after=window.before)
    if even.over(source) == window.over(source):
        return partial(pool, padding=window.before)
    pad = _padding(window, -torch.inf)
    return lambda x: pool(pad(x))
