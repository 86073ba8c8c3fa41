"""The first layer, where it is 3×3 on up to four channels."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from darkrun.runtime.cpu.kernels import calls
from darkrun.runtime.cpu.memory import Value, lengthened, whole_lines
from darkrun.runtime.cpu.packing import Packed, Packer, without_denormals
from darkrun.runtime.cpu.stages.base import Box
from darkrun.runtime.cpu.stages.direct import Filtering
from darkrun.runtime.cpu.stages.integer import (
    UNTRANSFORMED,
    input_levels,
    quantize_panel,
    rounding_room,
)
from darkrun.runtime.native.abi import Call, FloatPtr
from darkrun.support.arrays import Floats

# From a filter's three rows to Winograd's four, in the order of the kernel's.
_TO_POINTS = np.array([[0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [1, 0, 0], [0, 0, 1]], np.float32)


@dataclass(eq=False, repr=False, kw_only=True)
class Stem(Filtering):
    """A first layer of 3×3, on the caller's planes."""

    name = "first layer"

    alarm: Value  # Set if what it reads is not all finite. That spares the input a pass of its own.

    @property
    def channel_step(self) -> int:
        return 2 * self.target.lanes

    @property
    def _words(self) -> int:
        """Of one filter."""
        groups, lines = (4, 1) if self.pooled else (1, 3)
        return groups * self.target.words(3 * lines * self.source.shape.c)

    @property
    def weight_words(self) -> int:
        return self.target.padded(self.channels) * self._words

    @property
    def multiplies(self) -> int:
        return self.output.shape.size * self.zoom * self._words * self.target.per_word

    @property
    def cycles(self) -> float:
        each = self._words * self.target.per_word * self.target.lanes / self.target.multiply_rate
        return (each + 2 * self.effort) * self.zoom * self.output_vectors

    @property
    def _line(self) -> int:
        width = self.window.padded(self.source.shape).w + self.target.lanes - 1
        return whole_lines(max(width, 2 * calls.STEM_SUMS + 1))

    def room(self, rows: int) -> int:
        return (2 + 4 * self.source.shape.c) * self._line

    def _terms(self) -> Floats:
        """The weights as [group][line][column][filter]."""
        rows = self.filters.folded().transpose(2, 1, 3, 0)
        if not self.pooled:
            return rows.reshape(1, -1, 3, self.channels)
        with np.errstate(all="ignore"):
            points: Floats = np.einsum("pr,r...->p...", _TO_POINTS, rows)
        return points

    def _panels_of(self, terms: Floats) -> Iterator[tuple[range, Floats]]:
        for panel in self.panels(range(self.channels)):
            yield panel, lengthened(terms[..., panel], self.target.padded(len(panel))).ravel()

    def pack(self, packer: Packer) -> Packed:
        packed = self.empty()
        packed.weights[:] = np.concatenate(
            [own for _, own in self._panels_of(without_denormals(self._terms()))]
        )
        return packed

    def calls(self, box: Box) -> Iterator[Call]:
        for vectors, (panel, *others) in groupby(self.panels(box.channels), self.vectors):
            arguments = calls.Stem(
                box.x.at(),
                *self.source.shape,
                self.rows_read(box.rows).start,
                self.window.before[1],
                *box.out.rows_from(box.rows.start, panel.start),
                self.output.shape.w,
                len(box.rows),
                1 + len(others),
                self.weights_at(panel),
                self._filter_words * self.channel_step,
                self.bias_at(panel),
                self.slope,
                self.window.stride[0],
                self.pooled,
                input_levels(self._words * self.target.per_word, self.target),
                self._line,
                box.room,
                self.alarm.view.origin,
            )
            yield Call(arguments, vectors, self.target)


class IntegerStem(Stem):
    """On int16 at either integer precision: so few channels cannot bear coarser weights."""

    @property
    def weight_words(self) -> int:
        return self.target.padded(self.channels) * (calls.PANEL_HEADER + self._words)

    def pack(self, packer: Packer) -> Packed:
        packed, terms, depth, target = self.empty(), self._terms(), 2 * self._words, self.target
        (groups, lines), count = terms.shape[:2], self.channels
        pairs = terms[:, : lines - lines % 2].reshape(groups, -1, 2, 3, count).swapaxes(2, 3)
        odd = terms[:, -1, : 3 * (lines % 2)], np.zeros((groups, lines % 2, count))
        paired = np.concatenate([pairs.reshape(groups, -1, count), *odd], 1, dtype=np.float32)
        self._floats = []  # Tasks read them later.
        for panel, own in self._panels_of(paired):
            self._floats.append(lengthened(own, len(own) + rounding_room(depth, target)))
            floats, out = FloatPtr.to(self._floats[-1]), self.weights_at(panel, packed)
            packer.later(
                [quantize_panel(floats, depth, len(own) // depth, UNTRANSFORMED, out, target)]
            )
        return packed
