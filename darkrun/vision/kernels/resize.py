"""Darknet's bilinear resize, bit for bit: no product is fused with the sum that follows it."""

from typing import Any

from numba import types

from darkrun.native.abi import FloatPtr
from darkrun.native.entry import inline, kernel
from darkrun.native.intrinsics import instruction, word
from darkrun.native.simd import FLOATS, INT, INTS, LANES, Block, BlockType, fma, load, pack, store
from darkrun.vision.kernels.calls import Resize

# A byte times the first part is exact, and adding the rest rounds just as dividing by 255 does.
MOST_OF_A_LEVEL = 257 / 65536
REST_OF_A_LEVEL = 1 / 255 - MOST_OF_A_LEVEL


@instruction(lambda *_: types.int32)
def load_word(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, INT.as_pointer()), align=1, typ=INT)


@instruction(lambda *_: BlockType(1, 1))
def load_byte_of_words(builder: Any, pointer: Any, byte: Any) -> Any:
    words = builder.load(builder.bitcast(pointer, INTS.as_pointer()), align=4, typ=INTS)
    bits = builder.trunc(builder.mul(word(byte), word(8)), INT)
    first = builder.insert_element(INTS(None), bits, INT(0))
    shifted = builder.lshr(words, builder.shuffle_vector(first, first, INTS(None)))
    return pack(builder, [[builder.sitofp(builder.and_(shifted, INTS([255] * LANES)), FLOATS)]])


@inline
def fraction(levels: Block) -> Block:
    return fma(levels, MOST_OF_A_LEVEL, levels * REST_OF_A_LEVEL)


@inline
def resize_line(r: Resize, line: int, out: FloatPtr) -> None:
    """Plain loads gather the pixels, since gather instructions are slower on many CPUs."""
    pixels = r.pixels + line * r.line
    for first in range(r.word_columns):
        second = first + r.padded
        r.words[first] = load_word(pixels + r.columns[first] * r.pixel)
        r.words[second] = load_word(pixels + r.columns[second] * r.pixel)
    for side in range(2):
        for tap in range(side * r.padded + r.word_columns, side * r.padded + r.width):
            pixel, joined = pixels + r.columns[tap] * r.pixel, 0
            for channel in range(r.channels):
                joined |= pixel[channel * r.channel] << (8 * channel)
            r.words[tap] = joined
    for channel in range(r.channels):
        for first in range(0, r.padded, LANES):
            second = first + r.padded
            left = fraction(load_byte_of_words(r.words + first, channel))
            right = fraction(load_byte_of_words(r.words + second, channel))
            blend = load(r.column_weights + first) * left + load(r.column_weights + second) * right
            store(out + (channel * r.padded + first), blend)


@kernel
def resize(r: Resize) -> None:
    """Source lines alternate between two buffers, so that each is resized only once."""
    size, whole = r.channels * r.padded, r.width - r.width % LANES
    newest = -1
    for row in range(r.height):
        upper, lower = r.rows[2 * row], r.rows[2 * row + 1]
        for line in range(max(upper, newest + 1), lower + 1):
            resize_line(r, line, r.lines + (line & 1) * size)
        newest = lower
        upper_weight, lower_weight = r.row_weights[2 * row], r.row_weights[2 * row + 1]
        for channel in range(r.channels):
            above = r.lines + ((upper & 1) * size + channel * r.padded)
            below = r.lines + ((lower & 1) * size + channel * r.padded)
            out = r.out + (row * r.out_line + channel * r.out_plane)
            for i in range(0, whole, LANES):
                store(out + i, load(above + i) * upper_weight + load(below + i) * lower_weight)
            for i in range(whole, r.width):
                out[i] = above[i] * upper_weight + below[i] * lower_weight
