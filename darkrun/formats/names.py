"""Class names: one a line."""

from darkrun.errors import PathLike
from darkrun.formats.data import is_data_file, read_data
from darkrun.formats.text import read_lines


def read_names(path: PathLike, encoding: str | None = None) -> list[str]:
    """The names in a names file, or in the one that a ``.data`` file points to."""
    if is_data_file(path):
        path = read_data(path, encoding).file("names", "labels")
    return read_lines(path, "the names file", encoding)
