"""Finding candidates with the cuda backend: bytes go to the GPU, and a few boxes come back.

The GPU only sieves. The boxes that it keeps are put back into otherwise empty outputs and decoded
as any others are, so the rules of each kind of head stand in one place.
"""

from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from darkrun.backends.cuda.executable import Batch, CudaExecutable, warn_of_overflow
from darkrun.backends.cuda.kernels import pictures
from darkrun.backends.cuda.kernels.pictures import LABELS
from darkrun.engine import Engine, executable_of
from darkrun.graph.shape import Shape
from darkrun.media.pictures import Pixels
from darkrun.vision import steps
from darkrun.vision.heads import Candidates, Layout, Strides, layouts
from darkrun.vision.kernels import calls
from darkrun.vision.placement import MARGIN, Placement
from darkrun.weights.values import Floats

_USUAL_BOXES = 128  # These come back with the count. More cost a second copy.

_ends: "WeakKeyDictionary[Batch, _Ends]" = WeakKeyDictionary()


def find_candidates(
    engine: Engine, pixels: Pixels, placement: Placement, threshold: float
) -> Candidates:
    executable = executable_of(engine)
    assert isinstance(executable, CudaExecutable)
    with executable.device.held():
        batch = executable.batch(1)
        if batch not in _ends:
            _ends[batch] = _Ends(executable, layouts(engine.graph))
        ends = _ends[batch]
        ends.send(pixels, placement, threshold)
        batch.compute()
        outputs = ends.outputs(ends.fetch())
        if engine.precision == "float16" and not ends.finite():
            warn_of_overflow()
        return steps.decode(engine.graph, outputs, threshold, engine.backend)


class _Ends:
    """What a batch of one needs before and after its launches."""

    def __init__(self, executable: CudaExecutable, heads: list[Layout]) -> None:
        self._space = space = executable.batch(1).space
        self._entries = [_entries(head) for head in heads]
        self._width = LABELS + max(map(len, self._entries))
        room = max(sum(head.boxes for head in heads), _USUAL_BOXES)
        self._listed = space.device.empty(1 + room * self._width, np.float32)
        self._usual = self._listed[: 1 + _USUAL_BOXES * self._width]
        self._limit = space.device.empty(1, np.float32)
        self._sieves = [
            space.launch(
                pictures.sieve,
                Shape(head.per_cell, *head.grid),
                *(space.device.upload(entries), self._limit, self._listed),
                source=space.layout.offsets[tensor],
                depth=head.classes if head.form & calls.LISTS_ALL else 0,
                width=self._width,
                mode=number,
            )
            for number, (head, entries, tensor) in enumerate(
                zip(heads, self._entries, executable.results, strict=True)
            )
        ]
        self._shapes = [space.program[tensor].shape for tensor in executable.results]
        self._outputs = [np.zeros(shape.size, np.float32) for shape in self._shapes]
        self._filled: list[tuple[Floats, NDArray[np.intp]]] = []
        self._view: tuple[Placement, bool] | None = None
        self._threshold: float | None = None

    def send(self, pixels: Pixels, placement: Placement, threshold: float) -> None:
        flipped = pixels.strides[2] < 0  # A view of a BGR frame, which the GPU turns round sooner.
        if self._view != (placement, flipped):
            self._view = None
            self._prepare(pixels.shape, placement, flipped)
            self._view = placement, flipped
        if self._threshold != threshold:
            self._limit.copy_to_device(np.array([threshold], np.float32))
            self._threshold = threshold
        self._pixels.copy_to_device(np.ascontiguousarray(pixels[..., ::-1] if flipped else pixels))
        self._fit()

    def _prepare(self, shape: tuple[int, ...], placement: Placement, flipped: bool) -> None:
        space, (rows, columns) = self._space, placement.window
        taps, picture = (placement.rows, placement.columns), space.program.inputs[0]
        places = np.concatenate([np.column_stack(axis[:2]) for axis in taps])
        shares = np.concatenate([np.column_stack(axis[2:]) for axis in taps])
        self._pixels = space.device.empty(shape, np.uint8)
        self._fit = space.launch(
            pictures.fit,
            space.program[picture].shape,
            *(self._pixels, space.table(places), space.device.upload(shares.ravel()), self._listed),
            target=space.layout.offsets[picture],
            top=rows.start,
            left=columns.start,
            window_rows=rows.stop - rows.start,
            window_columns=columns.stop - columns.start,
            mode=flipped,
            a=MARGIN,
        )

    def fetch(self) -> Floats:
        """A row for each box that passed: its labels, then its entries."""
        for launch in self._sieves:
            launch()
        listed: Floats = self._usual.copy_to_host()
        end = 1 + int(listed[0]) * self._width
        if end > len(listed):
            listed = self._listed[:end].copy_to_host()
        return listed[1:end].reshape(-1, self._width)

    def outputs(self, listed: Floats) -> list[Floats]:
        """The heads' outputs with zeros for all boxes but these. Valid until the next call."""
        while self._filled:
            output, places = self._filled.pop()
            output[places] = 0
        for head, (output, entries) in enumerate(zip(self._outputs, self._entries, strict=True)):
            rows = listed[listed[:, 0] == head]
            places = entries[:, 0] + rows[:, 1:LABELS].astype(np.intp) @ entries[:, 1:].T
            self._filled.append((output, places))
            output[places] = rows[:, LABELS : LABELS + len(entries)]
        return [y.reshape(1, *shape) for y, shape in zip(self._outputs, self._shapes, strict=True)]

    def finite(self) -> bool:
        return all(np.isfinite(output[places]).all() for output, places in self._filled)


def _entries(head: Layout) -> NDArray[np.int32]:
    """Where the objectness, each class value and each of the box's numbers lie."""

    def places(strides: Strides, count: int, step: int) -> list[tuple[int, int, int]]:
        return [(strides.start + i * step, strides.cell, strides.anchor) for i in range(count)]

    each = 2 if head.form & calls.UNCERTAIN else 1  # An uncertainty follows each coordinate.
    box = places(head.box, 4 * each, head.box.entry // each)
    values = places(head.values, head.classes, head.values.entry)
    return np.array(places(head.objectness, 1, 0) + values + box, np.int32)
