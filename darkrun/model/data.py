"""The ``.data`` file and the lists of images that it names."""

import os
import re
from collections.abc import Iterable
from itertools import chain, islice, zip_longest
from pathlib import Path

from darkrun.model.cfg import Option
from darkrun.support.errors import DataError, PathLike, listed, shortened, warn
from darkrun.support.limits import TEXT_BYTES
from darkrun.support.text import (
    ENCODING_CURE,
    code_pages,
    decode_lines,
    decode_text,
    read_bytes,
    split_lines,
)
from darkrun.support.values import value

_READ_KEYS = {"names", "labels", "valid", "difficult", "top"}
_TRIED_LINES = 100  # Of a list, in each encoding that it may have.


def locate(written: str, beside: PathLike | None, beside_first: bool = False) -> Path | None:
    """The file that ``written`` names, from within the file ``beside``.

    Darknet looks only in the working folder, which people choose to suit their files. So that
    comes first, then the folder of the naming file, then the one above it. A tool's export was
    made for no working folder, and is read with ``beside_first``.
    """
    if "\0" in written:
        return None
    folders = [Path()]
    if beside is not None:
        folders += [Path(beside).parent, Path(os.path.abspath(beside)).parent.parent]
        if beside_first:
            folders[:2] = folders[1], folders[0]
    bare = _without_comment(written).strip().strip("\"'")
    # Windows writes backslashes, and Darknet deletes blanks.
    spellings = dict.fromkeys([written, bare.replace("\\", "/"), "".join(bare.split())])
    paths: Iterable[Path] = (
        folder / os.path.expanduser(name) for folder in folders for name in spellings
    )
    if beside is not None and bare.startswith("data/"):  # CVAT's name for the export's own folder.
        own = [Path(beside).parent / bare.removeprefix("data/")]
        paths = chain(own, paths) if beside_first else chain(paths, own)
    return next((path for path in paths if os.path.isfile(path)), None)


def _without_comment(line: str) -> str:
    return re.split(r"\s#", line)[0]


def is_data_file(path: PathLike) -> bool:
    return str(path).lower().endswith(".data")


@value
class DataFile:
    path: PathLike
    options: dict[str, Option]
    beside_first: bool = False  # See ``locate``.

    def file(self, *keys: str) -> Path:
        """The file named by the first of ``keys`` that is present."""
        option = next((self.options[key] for key in keys if key in self.options), None)
        if option is None:
            cause = f"there is no {listed(keys, 'or')} key"
            raise DataError(cause, f"add the line {keys[0]} = PATH", self.path)
        written = option.written or ""
        found = locate(written, self.path, self.beside_first)
        if found is None and "\ufffd" in _without_comment(written):
            cause = f"the path in {option.key} is not text in the file's encoding"
            raise DataError(cause, ENCODING_CURE, self.path, option.line)
        if found is None:
            raise DataError(
                f"{option.key} names {shortened(written, 200)}, which does not exist",
                "give its path from the working folder or from this file's",
                self.path,
                option.line,
            )
        return found

    def integer(self, key: str, default: int) -> int:
        option = self.options.get(key)
        if option is None:
            return default
        match = re.fullmatch(r"([0-9]{1,9})((?:#|;|//).*)?", option.value)
        if match is None:
            cause = f"{key} is {shortened(option.value)}"
            raise DataError(cause, "give a whole number", self.path, option.line)
        return int(match[1])


def _data_lines(path: PathLike, encoding: str | None) -> list[str]:
    """Comments and unused keys may be in any encoding, or none, without spoiling other lines."""
    data = read_bytes(path, "the .data file", DataError, TEXT_BYTES)
    text = decode_text(data, encoding, errors="replace")
    if "\0" in text:
        raise DataError("the .data file is not text", ENCODING_CURE, path)
    lines = split_lines(text)
    if encoding is None and b"\0" not in data:
        in_utf8 = split_lines(data.decode("utf-8", "replace"))
        lines = [
            detected if "\ufffd" in _without_comment(line) else line
            for line, detected in zip_longest(in_utf8, lines, fillvalue="")
        ]
    return [line.strip() for line in lines]


def read_data(path: PathLike, encoding: str | None = None) -> DataFile:
    options: dict[str, Option] = {}
    for number, line in enumerate(_data_lines(path, encoding), 1):
        key, _, written = (part.strip() for part in line.partition("="))
        if not written or line[0] in "#;":
            continue
        first = options.setdefault(key.lower(), Option(key.lower(), written, number))
        if first.written != written and first.key in _READ_KEYS:
            cause = f"{key} is set on lines {first.line} and {number}, and the first is used"
            warn(cause, "delete one", path, number)
    return DataFile(path, options)


def read_list(path: PathLike, encoding: str | None = None, beside_first: bool = False) -> list[str]:
    """The paths in a list file. One that cannot be found stays as written, to fail when read."""
    what = "the list of images"
    data = read_bytes(path, what, DataError, TEXT_BYTES)
    lines = decode_lines(data, path, what, encoding or code_page_of(data, path))
    return [
        str(locate(line, path, beside_first) or line) for line in lines if line and line[0] != "#"
    ]


def code_page_of(paths: bytes, beside: PathLike | None) -> str | None:
    """The code page in which ``paths`` name more files than in the detected encoding, if any.

    ``dir /b`` writes in the console's, which the few letters of a name are too little to detect.
    """

    def found(encoding: str | None) -> int:
        lines = split_lines(decode_text(paths, encoding, errors="replace"))
        telling = islice((line.strip(' "') for line in lines if not line.isascii()), _TRIED_LINES)
        return sum(bool(os.path.exists(line) or locate(line, beside)) for line in telling)

    pages = [] if paths.isascii() else code_pages()
    return max([None, *pages], key=found) if pages else None
