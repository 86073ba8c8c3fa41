"""Pictures and videos bear darkrun's mark, by which a later job tells them from a user's own."""

import io
import os
from pathlib import Path

from PIL import ExifTags, Image

FORMATS = {
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG"),
    **dict.fromkeys((".tif", ".tiff"), "TIFF"),
    ".png": "PNG",
    ".webp": "WEBP",
    ".bmp": "BMP",
    ".gif": "GIF",
    ".ppm": "PPM",
}
WITHOUT_METADATA = (".bmp", ".gif", ".ppm")

MARK = b"made by darkrun"
_REACH = 4096  # Each format keeps its metadata this near to one end of the file.


def encode(image: Image.Image, suffix: str) -> bytes:
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Software] = MARK.decode()
    kind = FORMATS[suffix]
    settings = {"JPEG": {"quality": 90}, "WEBP": {"quality": 90}, "PNG": {"compress_level": 3}}
    image.save(file, kind, exif=exif.tobytes(), **settings.get(kind, {}))
    return file.getvalue()


def mark_video(path: Path) -> None:
    """An MP4 file is a row of boxes, and players pass over one named ``free``."""
    if path.suffix.lower() in (".mp4", ".mov"):
        with path.open("ab") as file:
            file.write((8 + len(MARK)).to_bytes(4, "big") + b"free" + MARK)


def is_marked(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(_REACH)
        file.seek(max(file.seek(0, os.SEEK_END) - _REACH, 0))
        return MARK in start or MARK in file.read()
