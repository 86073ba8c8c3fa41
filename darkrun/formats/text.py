"""Text files as people save them."""

import codecs
import os
import re
from typing import TYPE_CHECKING

from darkrun.formats.files import reading
from darkrun.formats.sniff import identify
from darkrun.support.errors import ArgumentError, DarkrunError, DataError, PathLike, quoted
from darkrun.support.limits import TEXT_BYTES, Limit

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# Left to itself the detector reads short German names as Chinese.
_USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MOST_CHAOS = 0.2  # The detector's own bar for text that looks like a language.


def read_bytes(path: PathLike, what: str, error: type[DarkrunError], limit: Limit) -> bytes:
    """The contents of a file that is meant to be text."""
    with reading(path, what, error) as file:
        start = file.read(512)
        if found := identify(start):
            raise error(f"this is {found.name}, not {what}", found.cure or f"give {what}", path)
        size = os.fstat(file.fileno()).st_size  # A pipe or a device states none.
        limit.check(size, f"{what} has", path)
        data = bytearray(start)
        while more := file.read(1 << 20):
            data += more
            limit.check(len(data), f"{what} has at least", path)
    return bytes(data)


def decode_loosely(data: bytes) -> str:
    """For files whose meaning lies in ASCII, where any guess at the rest will do."""
    return str(_guess(data.removeprefix(codecs.BOM_UTF8), [*_USUAL_ENCODINGS, "latin_1"]) or "")


def read_lines(path: PathLike, what: str, encoding: str | None = None) -> list[str]:
    """The file's lines, stripped, without the blank ones at its end."""
    text = _decode(read_bytes(path, what, DataError, TEXT_BYTES), encoding)
    if text is None or "\0" in text:
        raise DataError(
            f"{what} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}",
            "name its encoding with --encoding (encoding= in Python), or save it as UTF-8",
            path,
        )
    lines = [line.strip() for line in split_lines(text)]
    while lines and not lines[-1]:
        lines.pop()
    return lines


def _decode(data: bytes, encoding: str | None) -> str | None:
    if encoding is None:
        match = _guess(data, _USUAL_ENCODINGS)
        return str(match) if match and (_is_unicode(match) or match.chaos < _MOST_CHAOS) else None
    try:
        # One encoding is given for all of a dataset's files, and a mark is surer.
        return data.decode("utf-8" if data.startswith(codecs.BOM_UTF8) else encoding)
    except UnicodeError:
        return None
    except (LookupError, TypeError, ValueError):
        cause = f"unknown encoding {quoted(str(encoding))}"
        raise ArgumentError(cause, "try utf-8, cp1251 or gbk") from None


def _guess(data: bytes, encodings: list[str]) -> "CharsetMatch | None":
    """Valid Unicode wins however odd it looks, as a list of symbols does."""
    from charset_normalizer import from_bytes

    matches = from_bytes(data, cp_isolation=encodings, threshold=float("inf"))
    return max(matches, key=_is_unicode, default=None)


def _is_unicode(match: "CharsetMatch") -> bool:
    return match.encoding.startswith("utf")


def split_lines(text: str) -> list[str]:
    """Lines as an editor counts them; ``str.splitlines`` also breaks at form feeds."""
    return re.split(r"\r{0,2}\n|\r", text.replace("\ufeff", "").removesuffix("\x1a"))
