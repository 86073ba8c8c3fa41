"""The graph: an input shape and layers, with the sections that they came from."""

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from darkrun.errors import ArgumentError, CfgError, PathLike
from darkrun.formats.cfg import Section, format_sections, parse_sections, read_sections
from darkrun.graph import catalog
from darkrun.graph.assemble import Assembly
from darkrun.graph.diagnose import assemble, report
from darkrun.graph.keys import SizeError, float32
from darkrun.graph.layer import Layer
from darkrun.graph.layers.heads import Head
from darkrun.graph.layers.rearranging import Cost, Crop
from darkrun.graph.shape import Shape

Size = int | tuple[int, int]  # One side of a square, or (width, height).


@dataclass(frozen=True, repr=False)
class Graph:
    """A network without weights. Two graphs are equal if they compute the same."""

    input_shape: Shape
    layers: tuple[Layer, ...]
    letter_box: bool
    sections: tuple[Section, ...] = field(compare=False)  # [net], then one for each layer.
    path: PathLike | None = field(compare=False)
    _as_written: "Graph | None" = field(default=None, compare=False)

    @classmethod
    def from_assembly(cls, assembly: Assembly) -> "Graph":
        layers = assembly.finished_layers()
        sections = [assembly.net.section]
        for layer, keys in zip(layers, assembly.keys, strict=True):
            tree = getattr(layer, "tree", None)  # Its full path, so that it is found from anywhere.
            sections.append(keys.section.updated({"tree": tree.path}) if tree else keys.section)
        return cls(
            assembly.input_shape, layers, assembly.letter_box, tuple(sections), assembly.path
        )

    def __repr__(self) -> str:
        return f"<Graph of {len(self.layers)} layers on {self.input_shape.describe()}>"

    @property
    def bflops(self) -> float:
        return sum(layer.flops for layer in self.layers) / 1e9

    @property
    def params(self) -> int:
        """The floats in the weights file."""
        return sum(layer.params for layer in self.layers)

    @property
    def heads(self) -> dict[int, Head]:
        """The detection heads, by index."""
        return {i: layer for i, layer in enumerate(self.layers) if isinstance(layer, Head)}

    @property
    def outputs(self) -> tuple[int, ...]:
        """The layers whose outputs are the result: the heads, or the last but ``[cost]``."""
        results = [i for i, layer in enumerate(self.layers) if not isinstance(layer, Cost)]
        return tuple(self.heads) or tuple(results[-1:] or [0])

    @property
    def classes(self) -> int:
        """How many classes the heads find, or how many values the last layer gives."""
        heads = self.heads.values()
        return (
            max(head.classes for head in heads)
            if heads
            else self.layers[self.outputs[0]].shape.size
        )

    def line(self, index: int) -> int | None:
        """The line of the cfg on which layer ``index`` begins."""
        return self.sections[index + 1].line

    def layer_error(self, index: int, cause: str, cure: str) -> CfgError:
        cause = f"layer {index}, [{self.layers[index].kind}], {cause}"
        return CfgError(cause, cure, self.path, self.line(index))

    def resize(self, width: int | None = None, height: int | None = None) -> "Graph":
        """The same network on another input size. It takes the same weights."""
        width, height = as_size(
            (
                self.input_shape.w if width is None else width,
                self.input_shape.h if height is None else height,
            )
        )
        written = self._as_written or self
        if (height, width) == written.input_shape.plane:
            return written
        sections = [_sized(written.sections[0], written.input_shape.c, width, height)]
        for index, layer in enumerate(written.layers):
            section = written.sections[index + 1]
            if isinstance(layer, Crop):
                section = _scaled_crop(layer, section, assemble(sections, self.path))
            sections.append(section)
        resized = replace(Graph.from_assembly(assemble(sections, self.path)), _as_written=written)
        for index, (old, new) in enumerate(zip(self.layers, resized.layers, strict=True)):
            if old.arrays != new.arrays:
                raise self.layer_error(
                    index,
                    f"has weights for an input of {old.source.describe()}, which ties the network "
                    f"to its size of {self.input_shape.w}x{self.input_shape.h}",
                    "run it at that size",
                )
        return resized

    def summary(self) -> str:
        """A table of the layers, then the totals and the heads."""
        from darkrun.graph.summary import summarize

        return summarize(self)

    def to_cfg(self) -> str:
        """Text that parses to an equal graph. Training keys are kept; comment lines are not."""
        return format_sections(self.sections)


def as_size(size: Size) -> tuple[int, int]:
    """(width, height), checked."""
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2 or not all(isinstance(s, numbers.Integral) and s > 0 for s in sides):
        cure = "give whole numbers above 0, such as 608 or (608, 352) for width and height"
        raise ArgumentError(f"{size!r} is not a size", cure)
    return int(sides[0]), int(sides[1])


def _sized(net: Section, channels: int, width: int, height: int) -> Section:
    sized = net.updated({"width": width, "height": height, "channels": channels})
    return replace(sized, options=tuple(o for o in sized.options if o.key != "inputs"))


def _scaled_crop(crop: Crop, section: Section, before: Assembly) -> Section:
    """Darknet keeps the fraction of the height that was cropped, and uses it for both sides."""
    _, height, width = before.layers[-1].shape if before.layers else before.input_shape
    scale = float32(crop.crop_height / crop.source.h)
    sides = {"crop_height": height, "crop_width": width}
    return section.updated({key: max(int(float32(scale * n)), 1) for key, n in sides.items()})


def read_cfg(path: PathLike, *, size: Size | None = None) -> Graph:
    """Read a cfg file, or a built-in model by its name, optionally at another input size."""
    path = catalog.find_cfg(path)
    return _graph(read_sections(path), path, size)


def parse_cfg(text: str, *, size: Size | None = None) -> Graph:
    """Read the text of a cfg."""
    if not isinstance(text, str):
        raise ArgumentError(f"the cfg is a {type(text).__name__}", "give text, or use read_cfg")
    return _graph(parse_sections(text, "<cfg>"), "<cfg>", size)


def _graph(sections: list[Section], path: PathLike, size: Size | None) -> Graph:
    try:
        assembly = assemble(sections, path)
    except SizeError:
        if size is None:
            raise
        width, height = as_size(size)  # The cfg may work only at a size that its caller chooses.
        assembly = assemble(
            [sections[0].updated({"width": width, "height": height}), *sections[1:]], path
        )
    graph = Graph.from_assembly(assembly)
    graph = graph if size is None else graph.resize(*as_size(size))
    report(assembly.doubts)
    return graph
