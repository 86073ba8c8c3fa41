"""The syntax of a cfg file: sections of options, each with its line."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from darkrun.formats.text import decode_text, read_bytes, split_lines
from darkrun.support.errors import CfgError, PathLike, quoted
from darkrun.support.limits import CFG_BYTES, LAYERS

_DATA_KEYS = {"classes", "train", "valid", "names", "labels", "backup"}
_NO_BLANKS = str.maketrans("", "", " \t")


@dataclass(frozen=True, slots=True)
class Option:
    key: str
    written: str | None  # The text after "=", or None on a line without one.
    line: int | None = None

    @property
    def value(self) -> str:
        """The text as Darknet sees it: with every blank deleted."""
        return (self.written or "").translate(_NO_BLANKS)


@dataclass(frozen=True, slots=True)
class Section:
    name: str
    options: tuple[Option, ...]
    line: int | None = None

    @property
    def effective(self) -> dict[str, Option]:
        """The options that count: ``key=`` is dropped, the first wins, a bare key hides."""
        first: dict[str, Option] = {}
        for option in self.options:
            if option.written != "":
                first.setdefault(option.key, option)
        return {key: option for key, option in first.items() if option.written is not None}

    def updated(self, values: Mapping[str, object]) -> "Section":
        """A copy in which these keys have these values."""
        present = self.effective
        options = [
            replace(option, written=str(values[option.key])) if option.key in values else option
            for option in self.options
            if option.key in present or option.key not in values
        ]
        options += [Option(key, str(values[key])) for key in values if key not in present]
        return replace(self, options=tuple(options))


def read_sections(path: PathLike) -> list[Section]:
    data = read_bytes(path, "the cfg", CfgError, CFG_BYTES)
    return parse_sections(decode_text(data, errors="replace"), path)  # Only its ASCII matters.


def parse_sections(text: str, path: PathLike | None = None) -> list[Section]:
    CFG_BYTES.check(len(text), "the cfg has", path)
    LAYERS.check(len(re.findall(r"(?:^|[\r\n])[ \t]*\[", text)) - 1, "the cfg has", path)
    if "\0" in text.rstrip("\0"):
        cure = "give the network's .cfg file, saved as UTF-8"
        raise CfgError("this is not a cfg: it holds zero bytes, as no text does", cure, path)
    preamble: list[Option] = []
    found: list[tuple[str, list[Option], int]] = []
    for number, line in enumerate(split_lines(text.rstrip("\0")), 1):
        bare = line.strip()  # Also of the no-break spaces that come with text from a web page.
        if not bare or bare[0] in "#;":
            continue
        if bare[0] == "[":
            found.append((_section_name(bare, path, number), [], number))
            continue
        key, equals, written = line.partition("=")
        option = Option(key.translate(_NO_BLANKS), written.strip(" \t") if equals else None, number)
        (found[-1][1] if found else preamble).append(option)
    if not found:
        raise _no_sections(preamble, path)
    if preamble:
        cause = f"{quoted(preamble[0].key)} stands before the first section"
        raise CfgError(cause, "put [net] above it, or start it with #", path, preamble[0].line)
    return [Section(name, tuple(options), number) for name, options, number in found]


def _section_name(line: str, path: PathLike | None, number: int) -> str:
    match = re.fullmatch(r"\[([^\]]*)\](?:(?:[#;]|//).*)?", "".join(line.split()))
    if match is None:
        cure = "write the name in brackets, alone on its line"
        raise CfgError(f"{quoted(line)} is not the name of a section", cure, path, number)
    return match[1]


def _no_sections(options: list[Option], path: PathLike | None) -> CfgError:
    keys = {option.key for option in options}
    if not keys:
        looks = "it is empty"
    elif keys & _DATA_KEYS:
        looks = "it looks like a .data file, not a cfg"
    elif any(key.startswith(("nc:", "backbone:")) for key in keys):
        looks = "it looks like a YAML model of Ultralytics, which is not Darknet's format"
    elif keys & {"layer{", "layers{", "7767517"}:
        looks = "it looks like a model of Caffe or ncnn, which is not Darknet's format"
    elif all(option.written is None for option in options):
        looks = "it looks like a list of names or paths, not a cfg"
    else:
        looks = "it is not a Darknet cfg"
    return CfgError(f"there is no [net] section: {looks}", "give the network's .cfg file", path)


def format_sections(sections: Iterable[Section]) -> str:
    return "\n".join(
        f"[{section.name}]\n"
        + "".join(f"{key}={option.written}\n" for key, option in section.effective.items())
        for section in sections
    )
