"""Text files as people save them."""

import codecs
import os
import re

from charset_normalizer import from_bytes

from darkrun.errors import ArgumentError, DarkrunError, DataError, PathLike
from darkrun.formats.files import reading
from darkrun.limits import TEXT_BYTES, Limit

# Left to itself the detector reads short German names as Chinese.
USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_bytes(path: PathLike, what: str, error: type[DarkrunError], limit: Limit) -> bytes:
    with reading(path, what, error) as file:
        size = os.fstat(file.fileno()).st_size
        limit.check(size, f"{what} has", path)
        data = file.read(size or limit.value + 1)  # A pipe or a device states no size.
    limit.check(len(data), f"{what} has at least", path)
    return data


def decode_loosely(data: bytes) -> str:
    """For files whose meaning lies in ASCII, where any guess at the rest will do."""
    return str(from_bytes(data, cp_isolation=[*USUAL_ENCODINGS, "latin_1"], threshold=99).best())


def read_lines(path: PathLike, what: str, encoding: str | None = None) -> list[str]:
    """The file's lines, stripped, without the blank ones at its end."""
    data = read_bytes(path, what, DataError, TEXT_BYTES)
    text = _decode(data, encoding)
    if text is None or "\0" in text:
        raise DataError(
            f"{what} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}",
            "name its encoding with --encoding (encoding= in Python), or save it as UTF-8",
            path,
        )
    return [line.strip() for line in split_lines(text.rstrip())] if text.strip() else []


def _decode(data: bytes, encoding: str | None) -> str | None:
    if encoding is None:
        match = from_bytes(data, cp_isolation=USUAL_ENCODINGS).best()
        return None if match is None else str(match)
    try:
        return data.decode(codecs.lookup(encoding).name)
    except LookupError:
        raise ArgumentError(f"unknown encoding {encoding}", "try utf-8, cp1251 or gbk") from None
    except UnicodeError:
        return None


def split_lines(text: str) -> list[str]:
    """Lines as an editor counts them; ``str.splitlines`` also breaks at form feeds."""
    return re.split(r"\r{0,2}\n|\r", text.replace("\ufeff", "").removesuffix("\x1a"))
