"""The ``.data`` file and the lists of pictures that it names."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from darkrun.formats.cfg import Option
from darkrun.formats.text import read_lines
from darkrun.support.errors import DataError, PathLike, listed, quoted, warn

_READ_KEYS = {"names", "labels", "valid", "difficult", "top"}


def locate(written: str, beside: PathLike | None) -> Path | None:
    """The file that ``written`` names, from within the file ``beside``.

    Darknet looks only in the working folder, which people choose to suit their files. So that
    comes first, then the folder of the naming file, then the one above it.
    """
    if "\0" in written:
        return None
    folders = [Path()]
    if beside is not None:
        folders += [Path(beside).parent, Path(os.path.abspath(beside)).parent.parent]
    bare = re.split(r"\s#", written)[0].strip().strip("\"'")
    # Windows writes backslashes, and Darknet deletes blanks.
    spellings = dict.fromkeys([written, bare.replace("\\", "/"), "".join(bare.split())])
    paths = (folder / os.path.expanduser(name) for folder in folders for name in spellings)
    return next((path for path in paths if os.path.isfile(path)), None)


def is_data_file(path: PathLike) -> bool:
    return str(path).lower().endswith(".data")


@dataclass(frozen=True)
class DataFile:
    path: PathLike
    options: dict[str, Option]

    def file(self, *keys: str) -> Path:
        """The file named by the first of ``keys`` that is present."""
        option = next((self.options[key] for key in keys if key in self.options), None)
        if option is None:
            cause = f"there is no {listed(keys, 'or')} key"
            raise DataError(cause, f"add the line {keys[0]} = PATH", self.path)
        written = option.written or ""
        found = locate(written, self.path)
        if found is None:
            raise DataError(
                f"{option.key} names {quoted(written, 200)}, which does not exist",
                "give its path from the working folder or from this file's",
                self.path,
                option.line,
            )
        return found

    def integer(self, key: str, default: int) -> int:
        option = self.options.get(key)
        if option is None:
            return default
        match = re.fullmatch(r"([0-9]{1,9})(#.*)?", option.value)
        if match is None:
            cause = f"{key} is {quoted(option.value)}"
            raise DataError(cause, "give a whole number", self.path, option.line)
        return int(match[1])


def read_data(path: PathLike, encoding: str | None = None) -> DataFile:
    options: dict[str, Option] = {}
    for number, line in enumerate(read_lines(path, "the .data file", encoding), 1):
        key, _, written = (part.strip() for part in line.partition("="))
        if not written or line[0] in "#;":
            continue
        first = options.setdefault(key.lower(), Option(key.lower(), written, number))
        if first.written != written and first.key in _READ_KEYS:
            cause = f"{key} is set on lines {first.line} and {number}, and the first is used"
            warn(cause, "delete one", path, number)
    return DataFile(path, options)


def read_list(path: PathLike, encoding: str | None = None) -> list[str]:
    """The paths in a list file. One that cannot be found stays as written, to fail when read."""
    lines = read_lines(path, "the list of pictures", encoding)
    return [str(locate(line, path) or line) for line in lines if line and line[0] != "#"]
