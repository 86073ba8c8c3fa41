"""Darknet's recorded results: the tiny networks in data/layers, and the whole ones in ../shared."""

import hashlib
import json
import runpy
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

import darkrun

LAYERS = Path(__file__).parent / "data" / "layers"

# Named here, so that without ../shared each is reported as skipped.
NETS = """
    Gaussian_yolov3_BDD alexnet csresnext50-panet-spp darknet19 darknet53_448_xnor densenet201
    efficientnet_b0 enet-coco resnet18 resnet50 tiny-yolo_xnor yolo9000 yolov1-tiny-yolo
    yolov2-tiny yolov2 yolov3-spp yolov3-tiny-prn yolov3-tiny yolov3-tiny_xnor yolov3 yolov4-csp
    yolov4-sam-mish-csp-reorg-bfm yolov4-tiny yolov4-tiny_contrastive yolov4 yolov4x-mish
    yolov7-tiny yolov7
""".split()


def assert_close(got, want, tolerance, what="the tensor"):
    """The rule for all recorded tensors: the error is measured against the largest value."""
    assert got.shape == want.shape, f"{what} has the shape {got.shape}, not {want.shape}"
    error, peak = np.abs(got - want).max(initial=0), np.abs(want).max(initial=0)
    assert error <= tolerance * peak, f"{what} is off by {error:.3g}, and its peak is {peak:.3g}"


def assert_boxes_close(got, want, tolerance):
    assert got.shape == want.shape, f"the boxes have the shape {got.shape}, not {want.shape}"
    for what, columns in {"centres": np.s_[:2], "sizes": np.s_[2:4], "scores": np.s_[4:]}.items():
        assert_close(got[:, columns], want[:, columns], tolerance, f"the tensor of {what}")


def numbered(arrays, prefix):
    """``{3: arrays["out_3"], ...}`` for the prefix ``out_``."""
    found = {int(key.removeprefix(prefix)): arrays[key] for key in arrays if key.startswith(prefix)}
    return dict(sorted(found.items()))


def read_arrays(path):
    with np.load(path) as file:
        return dict(file)


def load_quietly(*args, **options):
    """Some recorded cfgs are odd on purpose. What darkrun says about that is tested elsewhere."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", darkrun.DarkrunWarning)
        return darkrun.load(*args, **options)


@dataclass(frozen=True)
class Case:
    """One tiny network. data/layers/README.md explains the fields and the arrays."""

    name: str
    tags: tuple[str, ...]
    tolerance: float
    steps: bool
    resize: dict | None

    def __str__(self):
        return self.name

    @property
    def cfg(self):
        return LAYERS / f"{self.name}.cfg"

    @property
    def weights(self):
        return LAYERS / f"{self.name}.weights"

    @cached_property
    def arrays(self):
        return read_arrays(LAYERS / f"{self.name}.npz")

    @property
    def input(self):
        return self.arrays["input"]

    @property
    def outputs(self):
        """The recorded output of each layer, by index."""
        return numbered(self.arrays, "out_")

    def load(self, **options):
        """The network, at the size of ``input``."""
        overlong = self.name == "header_0_2"
        network = load_quietly(self.cfg, self.weights, allow_partial=overlong, **options)
        return network.resize(**self.resize) if self.resize else network

    def forward(self, network, layers=None):
        """``network.forward`` of the input, a row at a time where the rows are steps in time."""
        network.reset()
        if not self.steps:
            return network.forward(self.input, layers=layers)
        steps = [network.forward(row[None], layers=layers) for row in self.input]
        return [np.concatenate(outputs) for outputs in zip(*steps, strict=True)]


def cases(tag=None):
    """All cases, or those with ``tag``. Parametrize with ``ids=str``."""
    return [
        Case(row["name"], tuple(row["tags"]), row["tolerance"], "steps" in row, row.get("resize"))
        for row in json.loads((LAYERS / "index.json").read_text(encoding="utf-8"))
        if tag is None or tag in row["tags"]
    ]


def case(name):
    return {case.name: case for case in cases()}[name]


class Net:
    """One whole network of ../shared/conformance/nets, whose README explains the arrays."""

    def __init__(self, shared, name):
        self._folder = shared / "conformance"
        self._recipe = json.loads((self._folder / "nets" / f"{name}.json").read_bytes())
        self.cfg = shared / self._recipe["cfg"]
        self.size = self._recipe["width"], self._recipe["height"]
        self.tolerance = self._recipe["tolerance"]
        self.arrays = read_arrays(self._folder / "nets" / f"{name}.npz")
        self.input = self.arrays["input"].astype(np.float32) / 255
        self.outputs = numbered(self.arrays, "out_")

    def weights(self):
        """The bytes of the weights file. All 28 would take 4 GB, so none is written to disk."""
        chunks = runpy.run_path(str(self._folder / "synth.py"))["chunks"]
        data = b"".join(chunks(self._recipe))
        assert hashlib.sha256(data).hexdigest() == self._recipe["sha256"]
        return data

    def load(self, **options):
        return load_quietly(self.cfg, self.weights(), size=self.size, **options)

    def assert_samples(self, network):
        """Compare 64 values of every layer. The first that fails locates a fault."""
        layers, places, values, peaks = (
            self.arrays[f"sample_{key}"] for key in ("layer", "index", "value", "peak")
        )
        outputs = network.forward(self.input, layers=layers.tolist())
        for layer, output, where, want, peak in zip(
            layers, outputs, places, values, peaks, strict=True
        ):
            error = np.abs(output.ravel()[where] - want).max()
            assert error <= self.tolerance * peak, f"layer {layer} is off by {error / peak:.3g}"
