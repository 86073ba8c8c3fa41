"""Labelled boxes, drawn in proportion to the picture."""

import colorsys
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from darkrun.support.errors import printable, quoted
from darkrun.weights.values import Floats

Colour = tuple[int, int, int]
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
Rectangle = tuple[int, int, int, int]

_GOLDEN = 0.618034  # Steps of this much of the colour wheel keep any few classes far apart.
# Pillow's own font has little beyond ASCII. These come with Windows, macOS and most Linuxes.
_WIDE_FONTS = ("Arial Unicode.ttf", "msyh.ttc", "NotoSansCJK-Regular.ttc", "DejaVuSans.ttf")
_CROWD = 200  # Past this many labels nothing can be read, so none is moved aside.


def colour_of(class_id: int) -> Colour:
    shade = (1, 0.85, 0.7)[class_id % 3]
    red, green, blue = colorsys.hsv_to_rgb((0.55 + class_id * _GOLDEN) % 1, 0.85, shade)
    return round(255 * red), round(255 * green), round(255 * blue)


@lru_cache(maxsize=32)
def _font(size: int, ascii_only: bool) -> Font:
    for name in () if ascii_only else _WIDE_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def font_for(text: str, size: int) -> Font:
    return _font(size, text.isascii())


def _text_size(image: Image.Image, boxes: Floats | None = None) -> int:
    """In proportion to the picture, but smaller where that would bury small objects."""
    size = sum(image.size) / 80
    if boxes is not None and len(boxes):
        size = min(size, float(np.median((boxes[:, 2:] - boxes[:, :2]).sum(axis=1))) / 14)
    return max(11, round(size))


def _tag(caption: str, class_id: int, size: int, image: Image.Image) -> Image.Image:
    """A caption on its class's colour, no larger than ``image``."""
    text = quoted(printable(caption), 80)
    font, colour = font_for(text, size), colour_of(class_id)
    ink = "black" if 0.3 * colour[0] + 0.6 * colour[1] + 0.1 * colour[2] > 130 else "white"
    tag = Image.new("RGB", (round(font.getlength(text) + size / 2), round(1.3 * size)), colour)
    ImageDraw.Draw(tag).text((size / 4, tag.height / 2), text, ink, font, "lm")
    tag.thumbnail(image.size)
    return tag


def draw_boxes(
    image: Image.Image, boxes: Floats, class_ids: Sequence[int], captions: Sequence[str]
) -> None:
    """``boxes`` are corners in pixels, best first. The best end up on top."""
    draw, size = ImageDraw.Draw(image), _text_size(image, boxes)
    corners = boxes.round().astype(int).clip(0, [image.width - 1, image.height - 1] * 2).tolist()
    for box, class_id in zip(corners[::-1], class_ids[::-1], strict=True):
        draw.rectangle(box, outline=colour_of(class_id), width=round(size / 6))
    tags = [_tag(*label, size, image) for label in zip(captions, class_ids, strict=True)]
    places: list[Rectangle] = []
    for tag, (left, top, _, _) in zip(tags, corners, strict=True):
        places.append(_free_place(image, tag, left, top, places if len(places) < _CROWD else []))
    for tag, place in zip(tags[::-1], places[::-1], strict=True):
        image.paste(tag, place)


def _free_place(
    image: Image.Image, tag: Image.Image, left: int, top: int, taken: Sequence[Rectangle]
) -> Rectangle:
    """Above the box's corner, or else a little way down inside it; always within the frame."""
    left = min(left, image.width - tag.width)
    start = top - tag.height if top >= tag.height else top
    tops = (min(start + line * tag.height, image.height - tag.height) for line in range(4))
    places = [(left, y, left + tag.width, y + tag.height) for y in tops]
    free = (a for a in places if not any(_intersect(a, b) for b in taken))
    return next(free, places[0])


def _intersect(a: Rectangle, b: Rectangle) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]


def draw_list(image: Image.Image, class_ids: Sequence[int], captions: Sequence[str]) -> None:
    """As many captions as fit, down from the top left corner."""
    top = 0
    for caption, class_id in zip(captions, class_ids, strict=True):
        tag = _tag(caption, class_id, _text_size(image), image)
        if top + tag.height > image.height:
            break
        image.paste(tag, (0, top))
        top += tag.height
