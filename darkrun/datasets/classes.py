"""Matching a data set's classes with a model's, and finding a class in an image's path."""

import os
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from pathlib import Path

from darkrun.support.errors import DataError, printable

# The ids of COCO's 80 classes, in the order of Darknet's coco.names.
COCO_IDS = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]

# Darknet's coco.names has VOC's words for these.
_COCO_WORDS = {
    "aeroplane": "airplane",
    "motorbike": "motorcycle",
    "sofa": "couch",
    "tvmonitor": "tv",
}
# Data sets from release 0.1 have their joiners and wide spaces spelled out.
_SEPARATORS = re.compile(r"[\s:_\-\u200c-\u200f]|\\u(?:200[c-f]|202f|3000)|\\xa0")
_UNSPACED = "\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af"  # Thai, Lao, Japanese, Chinese and Korean.
_WORD = rf"\d+|[{_UNSPACED}]|[^\s\d{_UNSPACED}!-@\[-`{{-~]+"  # Slow to compile, and rarely needed.


def class_word(name: str) -> str:
    """What different spellings of a class's name have in common."""
    word = _SEPARATORS.sub("", unicodedata.normalize("NFKC", printable(name)).casefold())
    return _COCO_WORDS.get(word, word)


def is_unnamed(names: Sequence[str]) -> bool:
    """Whether the classes go only by their numbers."""
    return all(name in ("", str(number)) for number, name in enumerate(names))


def match_names(wanted: Sequence[str], offered: Sequence[str]) -> list[int | None]:
    """For each of ``wanted``, the place of that name in ``offered``, or None."""
    last_first = list(enumerate(offered))[::-1]
    exact = {name: place for place, name in last_first}
    alike = {class_word(name): place for place, name in last_first}
    return [
        place  # Two classes may share a name, as ImageNet's two cranes do.
        if place < len(offered) and offered[place] == name
        else exact.get(name, alike.get(class_word(name)))
        for place, name in enumerate(wanted)
    ]


def match_classes(wanted: Sequence[str], offered: Sequence[str]) -> list[int | None]:
    """By name, or by order if there are equally many and no name disagrees with that."""
    found = match_names(wanted, offered)
    in_order = all(match in (None, place) for place, match in enumerate(found))
    return list(range(len(wanted))) if in_order and len(wanted) == len(offered) else found


def classes_in_paths(pictures: Sequence[str], names: Sequence[str]) -> list[int]:
    """Each image's class: that of its folder, or else the one named nearest the path's end.

    Only whole words count. Darknet takes the first name that occurs anywhere, and so finds "cat"
    in dogs/vacation.jpg.
    """
    exact = {name: number for number, name in reversed(list(enumerate(names)))}
    spelled = {_words(name): number for name, number in reversed(exact.items())}
    for words, number in list(spelled.items()):
        if words and len(words[-1]) > 1 and not words[-1].isdecimal():
            last = words[-1]
            for plural in (f"{last}s", f"{last}es", re.sub("y$", "ies", last)):
                spelled.setdefault((*words[:-1], plural), number)
    spelled.pop((), None)

    def within(part: str) -> int | None:
        words = _words(part)
        spans = (words[start:end] for start, end in combinations(range(len(words) + 1), 2))
        longest = max(
            filter(spelled.__contains__, spans), key=lambda s: len(" ".join(s)), default=()
        )
        found = spelled.get(longest)
        if found is None or names[found] in part:
            return found
        # Classes may differ only in case, as letters do.
        twins = (n for name, n in exact.items() if name in part and _words(name) == longest)
        return next(twins, found)

    def class_of(picture: str) -> int:
        path = Path(os.path.abspath(picture))
        found = exact.get(path.parent.name, spelled.get(_words(path.parent.name)))
        for part in (path.stem, *reversed(Path(picture).parent.parts)):
            found = within(part) if found is None else found
        if found is None:
            cure = "name its folder after the class, or put the class as a word in its own name"
            raise DataError("the path holds none of the class names", cure, picture)
        return found

    return list(map(class_of, pictures))


@lru_cache(maxsize=4096)
def _words(text: str) -> tuple[str, ...]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", text))
    return tuple(re.findall(_WORD, spaced.casefold()))
