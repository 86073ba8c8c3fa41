"""The pictures of a test set, and the truth about each."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from darkrun.formats.data import is_data_file, read_data, read_list
from darkrun.formats.labels import Label, find_labels, label_path, read_labels
from darkrun.media.sources import Item, find, in_list
from darkrun.support.errors import ArgumentError, DataError, ImageError, PathLike, warn


@dataclass(frozen=True)
class Dataset:
    pictures: list[str]
    encoding: str | None = None
    difficult: Sequence[str] = ()  # For each picture, a path that leads to its difficult boxes.
    top: int | None = None

    def labels(self, classes: int) -> list[list[Label]]:
        """Each picture's objects. As in Darknet, one without a label file has none."""
        files = [find_labels(picture) for picture in self.pictures]
        if None in files:
            lacking, example = files.count(None), label_path(self.pictures[files.index(None)])
            if lacking == len(files):
                cure = "put NAME.txt beside each picture, or in a folder labels beside images"
                raise DataError(
                    "it does not exist, nor has any other picture a label file", cure, example
                )
            cause = f"it does not exist, and {lacking} of {len(files)} pictures have no label file"
            warn(cause, "give an empty one to a picture that shows no object", example)
        return [read_labels(file, classes, self.encoding) if file else [] for file in files]

    def difficult_labels(self, classes: int) -> list[list[Label]]:
        files = map(find_labels, self.difficult) if self.difficult else [None] * len(self.pictures)
        return [read_labels(file, classes, self.encoding) if file else [] for file in files]

    def classes(self, names: Sequence[str]) -> list[int]:
        """Each picture's class, which a classifier's test set gives in the picture's path."""
        return [class_in_path(picture, names) for picture in self.pictures]


Data = PathLike | Iterable[PathLike] | Dataset


def class_in_path(picture: str, names: Sequence[str]) -> int:
    """The class that its folder is called after, or else the one named nearest the path's end.

    Darknet takes the first name that occurs anywhere, and so finds "one" in /home/someone/two.png.
    """
    path = Path(os.path.abspath(picture))
    if path.parent.name in names:
        return names.index(path.parent.name)
    for part in (path.stem, *reversed(Path(picture).parent.parts)):
        words = re.findall(r"[0-9]+", part)  # Class 1 is not named by picture 2810.
        found = [name for name in names if name in (words if name.isdecimal() else part)]
        for name in found:
            if not any(name != other and name in other for other in found):
                return names.index(name)
    cure = "put its class's name in the file's name, or name its folder after the class"
    raise DataError("the path holds none of the class names", cure, picture)


def read_dataset(data: Data, encoding: str | None = None) -> Dataset:
    """``data`` is a ``.data`` file, or what ``detect_many`` takes of folders, lists and globs."""
    if isinstance(data, Dataset):
        return data
    if isinstance(data, str | os.PathLike) and is_data_file(data):
        return read_data_dataset(data, encoding)
    return Dataset(_pictures(find(data, encoding)), encoding)


def read_data_dataset(data: PathLike, encoding: str | None = None) -> Dataset:
    """The test set of a ``.data`` file, whatever its suffix."""
    options = read_data(data, encoding)
    try:
        pictures = _pictures(in_list(options.file("valid"), encoding))
    except ImageError as error:  # The picture is absent, so the fault is the list's.
        raise DataError(*error.args) from None
    difficult = []
    if "difficult" in options.options:
        difficult = read_list(options.file("difficult"), encoding)
        if len(difficult) != len(pictures):
            cause = f"difficult lists {len(difficult)} files, and valid {len(pictures)}"
            raise DataError(
                cause, "give both a line for each picture", data, options.options["difficult"].line
            )
    return Dataset(pictures, encoding, difficult, options.integer("top", 0) or None)


def names_file(data: PathLike, encoding: str | None = None) -> Path | None:
    """The class names that a ``.data`` file points to, if ``data`` is one and it does."""
    if not is_data_file(data):
        return None
    options, keys = read_data(data, encoding), ("labels", "names")
    return options.file(*keys) if options.options.keys() & keys else None


def _pictures(items: Iterable[Item]) -> list[str]:
    pictures = []
    for item in items:
        if item.error:
            raise item.error
        if item.kind != "picture" or item.source is None:
            cure = "give a .data file, a list of pictures or a folder"
            raise ArgumentError("only picture files can have labels", cure, item.source)
        pictures.append(item.source)
    if not pictures:
        raise ArgumentError("there are no pictures to score", "give at least one")
    return pictures
