"""From ops to stages, and from tensors to the values that hold them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, singledispatchmethod
from itertools import count
from typing import Any

from darkrun.model.shape import Shape, Window
from darkrun.runtime.cpu.convolutions import Convolution, find_convolutions
from darkrun.runtime.cpu.gates import gate_table
from darkrun.runtime.cpu.heads import SparseHead, find_sparse_heads, only
from darkrun.runtime.cpu.kernels import calls
from darkrun.runtime.cpu.memory import Value, lengthened, staggered
from darkrun.runtime.cpu.merging import merged
from darkrun.runtime.cpu.omissions import read_as_signs, routes_only_pooled
from darkrun.runtime.cpu.stages import binary, direct, integer, moving, pointwise, pooling, stem
from darkrun.runtime.cpu.stages.base import SAME_PIXEL, Gate, Stage, rows_read
from darkrun.runtime.cpu.stages.half_transformed import HalfTransformedWinograd
from darkrun.runtime.cpu.stages.lines import IntegerLines, Lines, QuantizeLines
from darkrun.runtime.cpu.stages.planes import FromPlanes, ToPlanes
from darkrun.runtime.cpu.stages.winograd import Winograd
from darkrun.runtime.native.abi import FIRST_FREE_SLOT, NULL, FloatPtr
from darkrun.runtime.native.target import Target
from darkrun.runtime.program import primitives as ops
from darkrun.runtime.program.program import Program, Tensor
from darkrun.support.limits import MEMORY

ARENA = FIRST_FREE_SLOT  # The caller's inputs take the slots after it, and then the results.


class Selection:
    """``stages`` compute ``results`` into the caller's arrays, which have these ``shapes``.

    A ``decoded`` program takes the threshold as one more input. Each of its ``sparse`` heads fills
    two arrays of rows by columns by channels: its output where that matters, and its objectness.
    """

    def __init__(
        self,
        program: Program,
        results: Sequence[Tensor],
        target: Target,
        threads: int,
        precision: str,
    ) -> None:
        self.program, self.target, self.threads = program, target, threads
        self._table_for = partial(gate_table, target=target, precision=precision)
        self.stages: list[Stage] = []
        self.alarm = Value(Shape(1, 1, 1), 1)
        self.screens_input = False  # Whether a first layer looks through the whole first input.
        self._values: dict[Tensor, Value] = {}
        self._signs: dict[Value, Value] = {}
        self._quantized: dict[tuple[Value, Window | Lines], Value] = {}
        self._constant_bytes = 0
        self._layers = range(0)
        self._slots = count(ARENA + 1)
        self._inputs = {tensor: self._planes(tensor) for tensor in program.inputs}
        self._threshold = FloatPtr.slot(next(self._slots)) if program.decoded else NULL
        convolutions = find_convolutions(program, results, target, precision)
        self._heads = find_sparse_heads(program, results, convolutions)
        self.sparse = [tensor in self._heads for tensor in results]
        self.shapes: list[tuple[int, ...]] = []
        self._outputs: dict[Tensor, list[Value]] = defaultdict(list)
        for tensor in results:
            if head := self._heads.get(tensor):
                whole = head.conv.shape
                self._outputs[tensor] += map(
                    self._pixels, [whole, whole.with_channels(len(head.objectness))]
                )
            else:
                self._outputs[tensor].append(self._planes(tensor))
                self.shapes.append(program[tensor].shape)
        self._select(results, convolutions)
        self.stages = merged(self.stages)

    def _planes(self, tensor: Tensor) -> Value:
        shape = self.program[tensor].shape
        return Value(shape, shape.c, address=FloatPtr.slot(next(self._slots)))

    def _pixels(self, shape: Shape) -> Value:
        value = self._fresh(shape)
        value.address = FloatPtr.slot(next(self._slots))
        self.shapes.append((*shape.plane, value.pixel))
        return value

    def _select(self, results: Sequence[Tensor], convolutions: list[Convolution]) -> None:
        ending_at = {conv.result: conv for conv in convolutions}  # Its addend is ready there.
        fused = {tensor for conv in convolutions for tensor in conv.tensors}
        in_heads = {t for head in self._heads.values() for t in (*head.conv.tensors, *head.tail)}
        signs = read_as_signs(self.program, results)
        routes = routes_only_pooled(self.program, results)
        for tensor in self.program.needed_for(results):
            op, inputs, shape, layer = self.program[tensor]
            self._layers = range(layer, layer + 1)
            if tensor in self._heads:
                self._sparse_head(self._heads[tensor], *self._outputs.pop(tensor))
            elif tensor in in_heads:
                continue
            elif tensor in ending_at:
                self._values[tensor] = self._convolution(ending_at[tensor], tensor in signs)
            elif isinstance(op, ops.Pool) and inputs[0] in routes:
                self._values[tensor] = self._pool_parts(op, shape, self.program[inputs[0]].inputs)
            elif not (tensor in fused or tensor in routes or tensor in self._inputs):
                self._values[tensor] = self._emit(op, shape, *map(self._value, inputs))
            for array in self._outputs.get(tensor, ()):
                self._add(ToPlanes, self._value(tensor), array)

    def _sparse_head(self, head: SparseHead, output: Value, objectness: Value) -> None:
        """Both parts take the whole convolution's sums in its order, and so give its bits."""
        x = self._convolution(head.conv)
        whole = self.stages.pop()
        assert isinstance(whole, direct.Filtering)
        few = only(whole.filters, head.objectness)
        self.stages.append(replace(whole, filters=few, output=self._fresh(objectness.shape)))
        for activation in head.objectness_ops(self.program):
            self._emit(activation, objectness.shape, self.stages[-1].output)
        self.stages[-1].output = objectness

        first = len(self.stages)
        self.stages.append(whole)
        for op, _, shape, layer in map(self.program.__getitem__, head.tail):
            self._layers = range(layer, layer + 1)
            if isinstance(op, ops.Conv):
                x = self._add(direct.Depthwise, x, shape, filters=op.filters, window=op.window)
            else:
                x = self._emit(op, shape, x)
        self.stages[-1].output = output
        for stage in self.stages[first:]:
            stage.gate = Gate(objectness, self._threshold)

    def _fresh(self, shape: Shape, target: Target | None = None) -> Value:
        return Value(shape, staggered((target or self.target).padded(shape.c)))

    def _add(self, kind: type[Stage], source: Value, output: Value | Shape, **more: Any) -> Value:
        target = more.setdefault("target", self.target)
        output = output if isinstance(output, Value) else self._fresh(output, target)
        stage = kind(layers=self._layers, source=source, output=output, **more)
        self.stages.append(stage)
        return output

    def _value(self, tensor: Tensor) -> Value:
        if tensor not in self._values:  # An input is converted only if a stage needs that.
            planes = self._inputs[tensor]
            self._values[tensor] = self._add(FromPlanes, planes, planes.shape)
        return self._values[tensor]

    def _convolution(self, conv: Convolution, as_signs: bool = False) -> Value:
        op, first, last = conv.op, self.program[conv.tensors[0]], self.program[conv.result]
        (source,), shape = first.inputs, last.shape
        self._layers = range(min(first.layer, last.layer), max(first.layer, last.layer) + 1)
        own: dict[str, Any] = {"filters": op.filters, "window": op.window}
        own |= {"slope": conv.slope, "pooled": conv.pooled, "target": conv.target}
        own["table"] = conv.table
        if conv.addend is not None:
            own["other"] = self._value(conv.addend)
        if isinstance(op, ops.BinaryConv):
            signs = self._signs_of(self._value(source))
            if as_signs:
                return self._add(binary.XnorToSigns, signs, binary.signs(shape, self.target), **own)
            return self._add(binary.Xnor, signs, shape, **own)
        scheme, half_transformed, bits = conv.choice
        if conv.stem:
            planes, own["alarm"] = self._inputs[source], self.alarm
            reads_all = rows_read(op.window, range(conv.shape.h)).stop >= planes.shape.h
            self.screens_input |= reads_all and source == self.program.inputs[0]
            return self._add(stem.IntegerStem if bits < 32 else stem.Stem, planes, shape, **own)
        x = self._value(source)
        if conv.balanced:
            factors, own["filters"] = conv.balanced
            each = self._constant(ops.Constant(factors[:, None, None]), Shape(len(factors), 1, 1))
            x = self._combine(ops.Combine("multiply"), x.shape, x, each)
        if scheme:
            own |= {"scheme": scheme, "function": conv.function, "threads": self.threads}
            in_floats = HalfTransformedWinograd if half_transformed else Winograd
            return self._add(integer.IntegerWinograd if bits < 32 else in_floats, x, shape, **own)
        if conv.in_lines:
            lines = own["lines"] = Lines(x.shape, op.window, conv.target)
            x = self._narrow_copy(x, lines)
            return self._add(IntegerLines, x, shape, **own)
        if bits < 32:
            rows = self._rows_of(x, op.window, conv.target)
            return self._add(integer.IntegerDirect, rows, shape, **own | {"window": SAME_PIXEL})
        if op.depthwise:
            return self._add(direct.Depthwise, x, shape, **own)
        halved = conv.target.lanes < self.target.lanes
        if halved and (op.window, op.groups, x.shape.c % 2) == (SAME_PIXEL, 1, 0):
            return self._add(direct.Paired, x, shape, **own)
        return self._add(direct.Direct, x, shape, **own, groups=op.groups)

    def _rows_of(self, x: Value, window: Window, target: Target) -> Value:
        if (x, window) not in self._quantized:
            rows = integer.quantized(x.shape, window, target)
            stage = integer.QuantizePixels
            self._quantized[x, window] = self._add(stage, x, rows, window=window, target=target)
        return self._quantized[x, window]

    def _narrow_copy(self, x: Value, lines: Lines) -> Value:
        if (x, lines) not in self._quantized:
            own: dict[str, Any] = {"lines": lines, "target": lines.target}
            self._quantized[x, lines] = self._add(QuantizeLines, x, lines.narrow_copy(), **own)
        return self._quantized[x, lines]

    def _signs_of(self, x: Value) -> Value:
        if x.type != "sign" and x not in self._signs:
            self._signs[x] = self._add(binary.Signs, x, binary.signs(x.shape, self.target))
        return self._signs.get(x, x)

    def _pool_parts(self, op: ops.Pool, shape: Shape, parts: Sequence[Tensor]) -> Value:
        pooled = {}
        for part in sorted(set(parts), reverse=True):  # The newest can chain with what made it.
            x = self._value(part)
            pooled[part] = self._pool(op, op.shape(x.shape), x)
        return self._concat(ops.Concat(), shape, *(pooled[part] for part in parts))

    @singledispatchmethod
    def _emit(self, op: ops.Op, shape: Shape, *inputs: Value) -> Value:
        raise NotImplementedError(type(op).__name__)

    @_emit.register
    def _constant(self, op: ops.Constant, shape: Shape) -> Value:
        value = self._fresh(shape)
        self._constant_bytes += value.bytes
        MEMORY.check(self._constant_bytes, "the network's constants need")
        value.array = lengthened(op.values.transpose(1, 2, 0), value.pixel)
        value.address = FloatPtr.to(value.array)
        return value

    @_emit.register
    def _activate(self, op: ops.Activate, shape: Shape, x: Value) -> Value:
        return self._add(pointwise.Activation, x, shape, op=op, table=self._table_for(op.function))

    @_emit.register
    def _combine(self, op: ops.Combine, shape: Shape, x: Value, other: Value) -> Value:
        just_made = bool(self.stages) and other is self.stages[-1].output
        if just_made and op.operation in ("add", "multiply") and other.shape == shape:
            x, other = other, x  # A chain can go on only through the source.
        return self._add(pointwise.Combination, x, shape, op=op, other=other)

    @_emit.register(ops.Softmax)
    @_emit.register(ops.RunSum)
    def _runs(self, op: ops.Softmax | ops.RunSum, shape: Shape, x: Value) -> Value:
        return self._add(pointwise.ChannelRuns, x, shape, op=op)

    @_emit.register
    def _pool(self, op: ops.Pool, shape: Shape, x: Value) -> Value:
        window = op.window_on(x.shape)
        if x.type == "sign":
            return self._add(binary.PoolSigns, x, binary.signs(shape, self.target), window=window)
        if op.kind == "max" and min(window.size) > 3:  # Along the rows, then down the columns.
            along, window = _one_axis(window, 1), _one_axis(window, 0)
            x = self._add(pooling.PoolWindows, x, along.over(x.shape), window=along)
        return self._add(pooling.PoolWindows, x, shape, window=window, mean=op.kind == "mean")

    @_emit.register
    def _unpool(self, op: ops.Unpool, shape: Shape, x: Value, guide: Value) -> Value:
        mode = calls.ACCUMULATE if op.accumulate else calls.OVERWRITE
        return self._add(pooling.AtMaxima, x, shape, other=guide, pooled_by=op.window, mode=mode)

    @_emit.register
    def _pick(self, op: ops.Pick, shape: Shape, x: Value, guide: Value) -> Value:
        mode = calls.PICK
        return self._add(pooling.AtMaxima, x, shape, other=guide, pooled_by=op.window, mode=mode)

    @_emit.register
    def _resample(self, op: ops.Resample, shape: Shape, x: Value) -> Value:
        return self._add(moving.SelectPixels, x, shape, op=op)

    @_emit.register
    def _rearrange(self, op: ops.Rearrange, shape: Shape, x: Value) -> Value:
        return self._add(moving.GatherValues, x, shape, op=op)

    @_emit.register
    def _slice(self, op: ops.Slice, shape: Shape, x: Value) -> Value:
        if op.start % self.target.lanes == 0:
            return self._fresh(shape).move_into(x, op.start)
        tail = -shape.c % self.target.lanes
        return self._add(moving.CopyChannels, x, shape, start=op.start, tail=tail)

    @_emit.register
    def _concat(self, op: ops.Concat, shape: Shape, *parts: Value) -> Value:
        """A part that fills whole vectors is computed in its place. The others are copied."""
        whole, start, lanes = self._fresh(shape), 0, self.target.lanes
        for part in parts:
            stop = start + part.shape.c
            aligned = start % lanes == 0 and (stop % lanes == 0 or stop == shape.c)
            if aligned and part.parent is None and part.address is None:
                part.move_into(whole, start)
            else:
                place = self._fresh(part.shape).move_into(whole, start)
                tail = -stop % lanes if stop == shape.c else 0
                self._add(moving.CopyChannels, part, place, tail=tail)
            start = stop
        return whole


def _one_axis(window: Window, axis: int) -> Window:
    def only(pair: tuple[int, int], neutral: int) -> tuple[int, int]:
        return (neutral, pair[1]) if axis else (pair[0], neutral)

    size, stride = only(window.size, 1), only(window.stride, 1)
    return Window(size, stride, only(window.before, 0), only(window.after, 0))
