"""Writing a picture, whole or not at all."""

import os

from PIL import Image

from darkrun.errors import OutputError, PathLike
from darkrun.formats.files import replacing

_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "PDF", "PNG", "PPM", "TGA", "TIFF", "WEBP")


def format_for(path: PathLike) -> str:
    """The format that the suffix asks for. Call it before long work, to fail early."""
    found = Image.registered_extensions().get(os.path.splitext(path)[1].lower())
    if found not in _FORMATS:
        cure = "end its name in .png, .jpg, .webp, .tif or .bmp"
        raise OutputError("its suffix names no format of pictures", cure, path)
    return found


def save_image(image: Image.Image, path: PathLike) -> None:
    kind = format_for(path)
    with replacing(path) as draft:
        try:
            image.save(draft, kind, **({"quality": 90} if kind in ("JPEG", "WEBP") else {}))
        except ValueError as error:  # Too large for the format, as a rule.
            raise OutputError(f"cannot be written ({error})", "try .png", path) from None
