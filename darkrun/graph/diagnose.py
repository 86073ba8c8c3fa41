"""Assembling a whole cfg, and tracing a failure back to its real cause."""

import warnings
from collections.abc import Iterable, Sequence

from darkrun.errors import CfgError, DarkrunError, DarkrunWarning, PathLike, listed
from darkrun.formats.cfg import Section
from darkrun.graph.assemble import Assembly
from darkrun.graph.keys import SizeError
from darkrun.graph.layers import layer_type

MOST_WARNINGS = 20


def assemble(sections: Sequence[Section], path: PathLike | None) -> Assembly:
    for section in sections[1:]:  # Another tool's dialect explains whatever else looks wrong.
        layer_type(section, path)
    assembly = Assembly(sections[0], path)
    try:
        _add_all(assembly, sections)
    except CfgError as error:
        cure = _working_sizes(assembly, sections) if isinstance(error, SizeError) else None
        cure = cure or error.cure + _suspect(assembly, error)
        raise type(error)(error.cause, cure, error.path, error.line) from None
    return assembly


def _add_all(assembly: Assembly, sections: Sequence[Section]) -> None:
    for section in sections[1:]:
        assembly.append(*assembly.read(section))


def _working_sizes(failed: Assembly, sections: Sequence[Section]) -> str | None:
    """The nearest sizes at which the cfg gets past the failing layer, found by trying them."""
    _, height, width = failed.input_shape
    for factor in (1, 2, 3, 4):  # The failing layer, or a later one, may shrink further.
        step_y, step_x = (stride * factor for stride in failed.total_stride)
        below = max(width // step_x, 1) * step_x, max(height // step_y, 1) * step_y
        above = -(-width // step_x) * step_x, -(-height // step_y) * step_y
        sizes = dict.fromkeys([below, above])
        if all(_fits(sections, failed.path, *size) for size in sizes):
            multiple = f"{step_x}" if step_x == step_y else f"{step_x} and {step_y}"
            nearest = listed((f"{w}x{h}" for w, h in sizes), "or")
            return (
                f"width and height ({width}x{height}) must be a multiple of {multiple}: "
                f"use {nearest}, in [net] or with --size"
            )
    return None


def _fits(sections: Sequence[Section], path: PathLike | None, width: int, height: int) -> bool:
    try:
        _add_all(Assembly(sections[0].updated({"width": width, "height": height}), path), sections)
    except DarkrunError as error:
        return isinstance(error, CfgError) and not isinstance(error, SizeError)
    return True


def _suspect(failed: Assembly, error: CfgError) -> str:
    """A pointer to the nearest line that was not read as written, which is often to blame."""
    doubts = [*failed.doubts, *failed.attempt.doubts]
    doubts = [d for d in doubts if d.line != error.line and not d.cause.startswith("activation")]
    return f" (the cause may be line {doubts[-1].line}: {doubts[-1].cause})" if doubts else ""


def report(doubts: Iterable[DarkrunWarning]) -> None:
    """Warn once of each kind of doubt, however many layers repeat it."""
    alike: dict[str, list[DarkrunWarning]] = {}
    for doubt in doubts:
        alike.setdefault(doubt.cause, []).append(doubt)
    for first, *others in list(alike.values())[:MOST_WARNINGS]:
        lines = sorted({other.line for other in others if other.line and other.line != first.line})
        shown = [*lines[:5], f"{len(lines) - 5} more"] if len(lines) > 5 else lines
        also = f" (also on line{'s' * (len(lines) > 1)} {listed(shown)})" if lines else ""
        again = DarkrunWarning(first.cause + also, first.cure, first.path, first.line)
        warnings.warn(again, stacklevel=4)
