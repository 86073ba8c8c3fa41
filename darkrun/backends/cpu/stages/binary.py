"""XNOR layers. Between two of them only bits reach memory; floats stay in a task's strips."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darkrun.backends.cpu.kernels.calls import BinaryMatmul, PackSigns
from darkrun.backends.cpu.memory import lengthened
from darkrun.backends.cpu.packing import Packed, Packer
from darkrun.backends.cpu.stages.base import Box, Stage
from darkrun.backends.cpu.stages.direct import Filtering
from darkrun.native.abi import Call, FloatPtr, IntPtr


@dataclass(eq=False, kw_only=True)
class Signs(Stage):
    """Its output's channels are words. Boxes count the source's channels."""

    name = "signs"

    @property
    def channels(self) -> int:
        return self.source.shape.c

    @property
    def channel_step(self) -> int:
        return self.target.signs_per_word

    def calls(self, box: Box) -> Iterator[Call]:
        first = box.channels.start
        planes = self.planes(box, first, first // self.channel_step)
        yield Call(PackSigns(*planes[:3], IntPtr(planes[3]), *planes[4:], len(box.channels)))


@dataclass(eq=False, kw_only=True)
class Xnor(Filtering):
    """A clear bit is −1, so zeros are the right padding."""

    name = "xnor"
    padded = True

    @property
    def _words(self) -> int:
        return self.window.taps * self.source.shape.c

    @property
    def weight_words(self) -> int:
        return self.target.padded(self.channels) * self._words

    @property
    def multiplies(self) -> int:
        return 0

    @property
    def cycles(self) -> float:
        return (self._words * (1 if self.target.lanes > 4 else 3) + 4) * self.output_vectors

    def pack(self, packer: Packer) -> Packed:
        packed, (count, depth) = self.empty(), self.filters.raw.shape[:2]
        signs = self.target.signs_per_word
        bits = np.zeros((count, self.window.taps, self.source.shape.c * signs), bool)
        bits[:, :, :depth] = self.filters.positive().reshape(count, depth, -1).transpose(0, 2, 1)
        by_byte = np.packbits(bits.reshape(count, -1, signs // 4), axis=2, bitorder="little")
        words = by_byte.reshape(count, -1).view("<u4")
        for panel in self.panels(range(count)):
            width = self.target.padded(len(panel))
            block = packed.weights[panel.start * self._words :][: width * self._words]
            block.view(np.uint32).reshape(-1, width)[:, : len(panel)] = words[panel].T
        return packed._replace(scale=lengthened(self.filters.magnitudes(), len(packed.bias)))

    def calls(self, box: Box) -> Iterator[Call]:
        for panel in self.panels(box.channels):
            arguments = BinaryMatmul(
                *self.planes(box, 0, panel.start),
                self.weights_at(panel),
                self.source.shape.c,
                *self.taps(box.x),
                self.filters.terms,
                FloatPtr.to(self.packed.scale) + panel.start,
                self.bias_at(panel),
                self.slope,
            )
            yield Call(arguments, self.vectors(panel))
