"""Programs written against a release must keep working: interface.txt lists what they may use.

A line of that file may never change or go. After adding to the interface, add its lines with
``python -m tests.test_interface``.
"""

import dataclasses
import enum
import importlib
import inspect
import json
import tempfile
from pathlib import Path

import click

import darkrun
from darkrun.backends import PRECISION_VARIABLE
from darkrun.cli import main
from darkrun.server.access import KEY_VARIABLE
from darkrun.support import home, limits
from scripts.models.shapes.scenes import write_scenes
from tests.footage import ball, write_clip
from tests.serving import get, serving
from tests.workplace import json_lines, run

PINNED = Path(__file__).with_name("interface.txt")
MODULES = ["", ".ops", ".jobs", ".export", ".published", ".compat.dnn", ".compat.darknet"]

# Reachable, but undocumented, and so free to change.
INTERNAL = {
    "layer_error",
    "layer_indexes",
    "output_shape",
    "program",
    "recurrent",
    "require_fit",
    "revisions",
    "sections",
    "unwatched",
}


def parameters(name, function):
    """One line each, so that a new option breaks nothing."""
    yield f"{name}()"
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, p in enumerate(given):
        if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD):
            yield f"{name}({'*' if p.kind is p.VAR_POSITIONAL else '**'})"
        else:
            plain = isinstance(p.default, int | float | str | None)
            default = "" if p.default is p.empty else f"={p.default!r}" if plain else "=..."
            yield f"{name}({'*' if p.kind is p.KEYWORD_ONLY else place}: {p.name}{default})"


def members(name, kind):
    if issubclass(kind, Exception):
        yield from (
            f"{name} is a {base.__name__}" for base in kind.__mro__ if base.__name__[0] != "_"
        )
        return
    if dataclasses.is_dataclass(kind):
        fields = {field.name for field in dataclasses.fields(kind)} - INTERNAL
        yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
    elif not issubclass(kind, tuple) and kind is not darkrun.Network:
        yield from parameters(name, kind)
    for member, value in inspect.getmembers(kind):
        special = member in ("__len__", "__iter__", "__getitem__")
        if (special or not member.startswith("_")) and member not in INTERNAL:
            own = f"{name}.{member}"
            yield from parameters(own, value) if inspect.isfunction(value) else [own]


def library():
    for module in (importlib.import_module(f"darkrun{suffix}") for suffix in MODULES):
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            if hasattr(value, "from_param") or getattr(value, "__module__", "").endswith("ctypes"):
                yield name  # What ctypes makes has no signature, or one that varies with Python.
            elif inspect.isclass(value):
                yield from members(name, value)
            else:
                yield from parameters(name, value) if callable(value) else [name]
    graph = darkrun.read_cfg("shapes-xnor")
    for name, value, keys in [
        ("layer", graph.layers[0], "kind shape inputs bflops params"),
        ("network", darkrun.load(graph), "graph names"),
        ("error", darkrun.CfgError("cause"), "cause cure path line"),
    ]:
        yield from (f"{name}.{key}" for key in keys.split() if hasattr(value, key))


def flags(name, command):
    yield name
    for parameter in command.params:
        if isinstance(parameter, click.Option):
            unset = isinstance(parameter.default, enum.Enum) or parameter.default in (None, False)
            default = "" if unset else f" = {parameter.default}"
            yield from (
                f"{name} {flag}{default}" for flag in parameter.opts + parameter.secondary_opts
            )
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {word}", inner)


def keys(path, value):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from keys(f"{path}.{key}", inner)
    elif isinstance(value, list) and value:
        yield from keys(f"{path}[]", value[0])


def json_keys(folder):
    write_scenes(folder / "circle", range(2))
    picture, classifier = min(folder.glob("circle/*.jpg")), folder / "classifier.cfg"
    classifier.write_text(
        "[net]\nwidth=8\nheight=8\nchannels=3\n[connected]\noutput=2\n[softmax]\n"
    )
    classifier.with_suffix(".names").write_text("circle\nsquare\n")
    graph = darkrun.read_cfg(classifier)
    darkrun.load(graph, darkrun.random_weights(graph)).save_weights(folder / "classifier.weights")
    for label, words in {
        "summary": ["shapes-xnor"],
        "infer": ["shapes-xnor", picture],
        "infer classifier": [classifier, picture],
        "infer trial": ["yolov3-tiny", picture, "--size=64"],
        "eval": ["shapes-xnor", picture.parent],
        "eval classifier": [classifier, picture.parent],
        "eval coco": ["shapes-xnor", picture.parent, "--coco"],
        "anchors": ["shapes-xnor", picture.parent, "--count=2"],
        "bench": ["shapes-xnor", "--layers", "--seconds=0"],
        "pull": [],
    }.items():
        result = run(label.split()[0], *words, "--json")
        assert result.exit_code == 0, result.output
        yield from keys(f"json of {label}: ", json.loads(result.stdout))


def tracking_keys(folder):
    clip = write_clip(folder / "clip.mp4", [ball(x) for x in range(30, 226, 10)])
    places = ["--line", "NAME=128,0,128,128", "--zone", "NAME=175,0,256,0,256,128,175,128"]
    result = run("infer", "shapes-xnor", clip, *places, "--counts", folder / "c.json", "--json")
    assert result.exit_code == 0, result.output
    yield from keys("json of infer --track: ", json_lines(result.stdout)[-1])
    yield from keys("json of --counts: ", json.loads((folder / "c.json").read_text()))
    found = darkrun.load("shapes-xnor").detect(ball(99))
    live = dataclasses.replace(found, time=0, clock="2025-01-01T12:00:00+00:00")
    yield from keys("json of a live frame: ", live.to_dict())


def routes():
    with serving() as address:
        paths = get(f"{address}/openapi.json").json()["paths"]
        assert get(f"{address}/").ok
    yield "GET /"
    for path, methods in paths.items():
        for method, operation in methods.items():
            yield (route := f"{method.upper()} {path}")
            query = [p["name"] for p in operation.get("parameters", ()) if p["in"] == "query"]
            yield from (f"{route}?{name}" for name in query)


def variables():
    names = [value.variable for value in vars(limits).values() if isinstance(value, limits.Limit)]
    return [f"${name}" for name in (*names, PRECISION_VARIABLE, KEY_VARIABLE, home.VARIABLE)]


def interface(folder):
    outputs = {*json_keys(folder), *tracking_keys(folder)}
    return {*library(), *flags("$ darkrun", main), *outputs, *routes(), *variables()}


def pinned():
    return set(PINNED.read_text(encoding="utf-8").splitlines())


def test_the_interface_is_as_pinned(tmp_path):
    now = interface(tmp_path)
    assert not sorted(pinned() - now), "this breaks programs that use a release"
    assert not sorted(now - pinned()), "if these are meant to be public for good, pin them"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lines = sorted(pinned() | interface(Path(scratch)))
    PINNED.write_text("\n".join(lines) + "\n", encoding="utf-8")
