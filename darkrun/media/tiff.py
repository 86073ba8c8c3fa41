"""The kinds of TIFF that Pillow refuses or misreads, by way of tifffile."""

import logging
from itertools import islice
from typing import IO, Any

import numpy as np
import tifffile
from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

from darkrun.media.levels import as_bytes
from darkrun.support.errors import ImageError, PathLike

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = 0, 1, 2  # The tag PhotometricInterpretation.
_SEPARATE_PLANES = 2  # The tag PlanarConfiguration.
_UNCOMPRESSED = 1
_MOST_PAGES = 100  # That are looked at. A damaged file's pages may form a circle.
_CURE = "save it as an 8-bit RGB or grey picture, or in Python give an array"


# Else it prints a line for each bad tag of a damaged file.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def open_tiff(file: IO[bytes], path: PathLike | None, by_pillow: Image.Image | None) -> Image.Image:
    """``by_pillow``, if Pillow opened the file and will decode it rightly."""
    if by_pillow is not None:
        tags = by_pillow.getexif()
        bands, deep = tags.get(Tag.SamplesPerPixel, 1), np.max(tags.get(Tag.BitsPerSample, 1)) > 8
        planes = tags.get(Tag.PlanarConfiguration) == _SEPARATE_PLANES
        raw_planes = planes and tags.get(Tag.Compression, _UNCOMPRESSED) == _UNCOMPRESSED
        grey = tags.get(Tag.PhotometricInterpretation) in (_WHITE_IS_ZERO, _BLACK_IS_ZERO)
        if not ((grey and bands > 2) or (deep and raw_planes and bands > 1)):
            return by_pillow
    file.seek(0)
    try:
        page = tifffile.TiffFile(file, name="picture").pages[0]
    except Exception:  # As with Pillow, damage raises many types.
        raise ValueError("its header cannot be read") from None
    return _Tiff(file, page, path)


def has_more_pages(file: IO[bytes]) -> bool:
    """Thumbnails, overviews and masks of the first do not count."""
    file.seek(0)
    pages: Any = tifffile.TiffFile(file, name="picture").pages
    later = islice(pages, 1, _MOST_PAGES)
    return any(page.dataoffsets and not (page.is_reduced or page.is_mask) for page in later)


class _Tiff(ImageFile.ImageFile):
    """The first page, decoded only when its pixels are wanted."""

    format = "TIFF"

    def __init__(self, file: IO[bytes], page: Any, path: PathLike | None) -> None:
        self._page, self._path, self._decoded = page, path, False
        super().__init__(file)

    def _open(self) -> None:
        page, bands = self._page, self._page.samplesperpixel
        if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB):
            colours = getattr(page.photometric, "name", page.photometric)
            raise self._refusal(f"has {page.bitspersample}-bit colours of the kind {colours}")
        if page.dtype is None or page.dtype.kind not in "uif" or page.imagedepth > 1:
            raise self._refusal("holds no plane of real numbers")
        if bands > (4 if page.photometric == _RGB else 3):
            raise self._refusal(f"has {bands} bands, not the three of RGB")
        tag = page.tags.get("Orientation")
        self._orientation = int(tag.value) if tag else 1
        self._mode = ("L", "LA", "RGB", "RGBA")[bands - 1]
        size = page.imagewidth, page.imagelength
        self._size = size[::-1] if self._orientation in (5, 6, 7, 8) else size

    def _refusal(self, cause: str) -> ImageError:
        return ImageError(f"this TIFF {cause}", _CURE, self._path)

    def load(self) -> Any:
        if not self._decoded:
            self.im, self._decoded = self._decode().im, True
        return Image.Image.load(self)

    def _decode(self) -> Image.Image:
        page = self._page
        try:
            values = page.asarray(maxworkers=1)
        except (ImportError, ValueError) as error:
            if "imagecodecs" not in str(error):
                raise
            cause = "this kind of TIFF needs another package for its compression"
            raise ImageError(cause, "run pip install imagecodecs", self._path) from None
        if page.axes[0] == "S":
            values = np.moveaxis(values, 0, -1)
        if values.dtype.kind == "u" and values.itemsize <= 2:
            values = values << (8 * values.itemsize - page.bitspersample)
        if values.dtype != np.uint8:
            sixteen_bits = values.dtype.kind == "u" and values.itemsize == 2
            values = as_bytes(values, sixteen_bits, self._path)
        if page.photometric == _WHITE_IS_ZERO:
            values = 255 - values
        if self._orientation in (5, 6, 7, 8):
            values = values.swapaxes(0, 1)
        rows = -1 if self._orientation in (3, 4, 7, 8) else 1
        columns = -1 if self._orientation in (2, 3, 6, 7) else 1
        return Image.fromarray(np.ascontiguousarray(values[::rows, ::columns]))
