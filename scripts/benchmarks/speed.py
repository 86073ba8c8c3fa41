"""Measure darkrun beside ncnn, OpenVINO, ONNX Runtime and OpenCV. Needs the extra ``bench``.

    python scripts/benchmark.py [PART...] [--also MODEL.cfg[:WxH]]... [--chart FILE]

Prints the Markdown tables of docs/performance.md. Run nothing else meanwhile. Memory is read
as Linux reports it.
"""

import argparse
import importlib.metadata
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import peers
from PIL import Image

import darkrun
from darkrun.native.cores import available_cores
from darkrun.native.target import current
from darkrun.timing import measure

HEADLINE = [
    *(
        f"{name}:416x416"
        for name in ("yolov3-tiny", "yolov4-tiny", "yolov7-tiny", "yolov3", "yolov4")
    ),
    "yolo-fastest-1.1:320x320",
]
OTHERS = """
    yolov3-tiny:320x320 yolov3-tiny:832x832 yolov4-tiny:608x352 yolov4-tiny:832x832
    yolov7-tiny:640x384 yolov3-spp:608x608 yolov4:320x320 yolov4:608x352 yolo-fastest-1.1:640x352
    yolo-fastest-1.1:832x832
""".split()
PEER_NAMES = {
    "ncnn": "ncnn",
    "openvino": "OpenVINO",
    "onnxruntime": "ONNX Runtime",
    "opencv": "OpenCV",
}

# A process that loads a model and runs it, then prints its time to a result, and its peak.
FIRST_RESULT = """
import json, sys, time
import numpy as np
runner, threads, side, frames, *files = sys.argv[1:]
x = np.ones((1, 3, int(side), int(side)), np.float32)
if runner == "darkrun":
    from darkrun import load
    start = time.perf_counter()
    run = load(*files, threads=int(threads)).forward
else:
    import onnxruntime
    start, options = time.perf_counter(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(files[0], options)
    run = lambda x: session.run(None, {"x": x})
run(x)
seconds = time.perf_counter() - start
for _ in range(int(frames) - 1):
    run(x)
peak = open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
print(json.dumps([seconds, int(peak) * 1024 / 1e6]))
"""


def race(runners, rounds=15, seconds=0.12):
    """Each runner's best time in ms. Turns are many and short, so that all meet a quiet moment.

    The pause lets spinning thread pools sleep.
    """
    best = dict.fromkeys(runners, float("inf"))
    for _ in range(rounds):
        for name, run in runners.items():
            time.sleep(0.15)
            run()
            stop = time.perf_counter() + seconds
            while (start := time.perf_counter()) < stop:
                run()
                best[name] = min(best[name], (time.perf_counter() - start) * 1e3)
    return best


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()


def peer_model(spec):
    name, size = re.fullmatch(r"(.*?)(?::(\d+x\d+))?", spec).groups()
    return peers.Model(darkrun.read_cfg(name).path, size and size.split("x"))


def against_peers(spec, threads, **more):
    """All runners get the same weights, and must give the same answers before they are timed."""
    model = peer_model(spec)
    network = darkrun.load(model.cfg, model.weights, threads=threads)
    runners = {name: peers.PEERS[name](model, threads) for name in PEER_NAMES}
    ours = network.forward(model.x, layers=[head - 1 for head in network.graph.heads])
    for outputs in (ours, runners["ncnn"](), runners["openvino"]()):
        for got, want in zip(outputs, runners["onnxruntime"](), strict=True):
            assert np.abs(got - want).max() < 2e-3 * np.abs(want).max(), spec
    times = race({"darkrun": lambda: network.forward(model.x), **runners, **more})
    label = (
        f"{Path(spec.split(':')[0]).name.removesuffix('.cfg')} {model.shape[3]}×{model.shape[2]}"
    )
    return label, times


def lead(times):
    return min(times[name] for name in PEER_NAMES) / times["darkrun"]


def compare(specs, threads):
    results = dict(against_peers(spec, threads) for spec in specs)
    rows = [
        [label, *(f"{ms:.2f}" if ms < 10 else f"{ms:.1f}" for ms in t.values()), f"{lead(t):.2f}×"]
        for label, t in results.items()
    ]
    mean = statistics.geometric_mean(map(lead, results.values()))
    rows.append(["Geometric mean", *[""] * 5, f"**{mean:.2f}×**"])
    table(["Network", "darkrun", *PEER_NAMES.values(), "Lead over the best peer"], rows)
    return results


def headline(args):
    results = compare(HEADLINE, args.threads)
    if args.chart:
        draw_chart(results, args)


def others(args):
    compare([*OTHERS, *args.also], args.threads)


def built_in(name, threads):
    graph = darkrun.read_cfg(name, size=416)
    return darkrun.load(graph, darkrun.random_weights(graph), threads=threads)


def like_trained(network, frame):
    """Random weights find objects everywhere. Gives biases and a threshold that leave 100 boxes."""
    graph, weights = network.graph, network.weights
    for index, head in graph.heads.items():
        weights.layers[index - 1]["bias"][head.coords :: head.entries] -= 4
        weights.layers[index - 1]["bias"][head.coords + 1 :: head.entries] += 8
    network = darkrun.load(graph, weights, threads=network.backend.threads)
    return network, network.detect(frame, threshold=0, nms=0)[100].confidence


def ratios(args):
    rng = np.random.default_rng(0)
    frame, x = rng.integers(0, 256, (720, 1280, 3), np.uint8), rng.random((1, 3, 416, 416), "f")
    xnor = built_in("yolov3-tiny_xnor", args.threads)
    _, v3 = against_peers(HEADLINE[0], args.threads, xnor=lambda: xnor.forward(x))
    v3_peer = min(v3[name] for name in PEER_NAMES)
    v4, threshold = like_trained(built_in("yolov4-tiny", args.threads), frame)
    single = built_in("yolov4-tiny", 1)
    grads = [np.ones_like(output) for output in v4.forward(x)]
    t = race(
        {
            "forward": lambda: v4.forward(x),
            "single": lambda: single.forward(x),
            "detect": lambda: v4.detect(frame, threshold=threshold),
            "gradient": lambda: v4.gradient(x, grads),
        },
        rounds=40,
    )
    pairs = [
        ("The best peer on yolov3-tiny, against yolov3-tiny_xnor", v3_peer, v3["xnor"]),
        ("yolov3-tiny, against yolov3-tiny_xnor", v3["darkrun"], v3["xnor"]),
        (f"yolov4-tiny on 1 thread, against {args.threads}", t["single"], t["forward"]),
        ("`detect` on 1280×720, against `forward`, yolov4-tiny", t["detect"], t["forward"]),
        ("`gradient`, against `forward`, yolov4-tiny", t["gradient"], t["forward"]),
    ]
    rows = [[what, f"{a:.2f}", f"{b:.2f}", f"{a / b:.2f}"] for what, a, b in pairs]
    table(["At 416×416", "ms", "ms", "Ratio"], rows)


def first_result(runner, model, threads, frames=1):
    files = [model.cfg, model.weights] if runner == "darkrun" else [model.onnx()]
    words = [runner, threads, model.shape[2], frames, *files]
    return json.loads(
        subprocess.check_output([sys.executable, "-c", FIRST_RESULT, *map(str, words)])
    )


def whole_process(model, cache):
    picture = model.dir / "picture.jpg"
    Image.effect_mandelbrot((768, 576), (-2, -1, 1, 1), 50).convert("RGB").save(picture)
    return seconds_of("infer", model.cfg, picture, "--threshold=0.9", DARKRUN_CACHE_DIR=cache)


def seconds_of(*words, **variables):
    start, command = time.perf_counter(), [sys.executable, "-m", "darkrun", *map(str, words)]
    subprocess.run(command, env=os.environ | variables, check=True, capture_output=True)
    return time.perf_counter() - start


def startup(args):
    tiny = peer_model(HEADLINE[0])
    with tempfile.TemporaryDirectory() as cache:
        first, *later = [whole_process(tiny, cache) for _ in range(6)]
    summary = min(seconds_of("summary", "yolov4") for _ in range(5))
    rows = [
        ["`darkrun summary yolov4`", f"{summary:.2f} s", ""],
        ["`darkrun infer`, yolov3-tiny, the very first time", f"{first:.1f} s", ""],
        ["`darkrun infer`, yolov3-tiny, afterwards", f"{min(later):.2f} s", ""],
    ]
    large = peer_model("yolov4:608x608")
    runs = [[first_result(r, large, args.threads) for r in ("darkrun", "ort")] for _ in range(3)]
    seconds, megabytes = np.min(runs, axis=0).T
    rows.append(["yolov4 at 608, loading and first result", *(f"{s:.2f} s" for s in seconds)])
    rows.append(["That process's peak memory", *(f"{mb:.0f} MB" for mb in megabytes)])
    for frames in (100, 10_000):
        peak = first_result("darkrun", tiny, args.threads, frames)[1]
        rows.append([f"Peak memory after {frames:,} frames of yolov3-tiny", f"{peak:.0f} MB", ""])
    table(["Work", "darkrun", "ONNX Runtime"], rows)


def tasks(args):
    """How finely each step is cut for machines larger than this one. Nothing is timed."""
    reports = [measure(built_in("yolov4-tiny", n), seconds=0, layers=True) for n in (16, 64)]
    convolutions = {
        index: f"{layer.size}×{layer.size}, {layer.shape.describe()}"
        for index, layer in enumerate(darkrun.read_cfg("yolov4-tiny").layers)
        if layer.kind == "convolutional"
    }
    rows = [
        [index, what]
        + [max(r["tasks"] for r in rep["layers"] if index in r["indexes"]) for rep in reports]
        for index, what in convolutions.items()
    ]
    table(["Layer", "Convolution and output", "16 threads", "64 threads"], rows)


def draw_chart(results, args):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 4.4), layout="constrained")
    colours = ["#d1495b", "#4f6d7a", "#7f98a3", "#a9bac1", "#cfd9dd"]
    for axes, (label, times) in zip(figure.subplots(2, 3).flat, results.items(), strict=True):
        rates = [1e3 / ms for ms in times.values()]
        bars = axes.barh(["darkrun", *PEER_NAMES.values()], rates, color=colours)
        axes.bar_label(bars, [f"{r:.0f}" if r > 20 else f"{r:.1f}" for r in rates], padding=3)
        axes.set_title(label, fontsize="medium")
        axes.set(xticks=[], xlim=(0, 1.2 * max(rates)))
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle(f"Frames a second, float32, {args.threads} threads ({current().name})")
    figure.savefig(args.chart, dpi=100)


def machine():
    info = Path("/proc/cpuinfo")
    keys = r"^(?:model name|cpu family|model)\s*: (.*)"
    found = re.findall(keys, info.read_text(), re.MULTILINE)[:3] if info.exists() else []
    return "{2} (family {0}, model {1})".format(*found) if found[2:] else platform.processor()


PARTS = {part.__name__: part for part in (headline, others, ratios, startup, tasks)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--also", action="append", default=[], help="one more network for others")
    parser.add_argument("--threads", type=int, default=available_cores())
    parser.add_argument("--chart", help="draw the headline table into this file")
    args = parser.parse_args()
    packages = "ncnn", "openvino", "onnxruntime", "opencv-python", "numba"
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    print(f"{machine()}, {current().name}, {args.threads} threads; {versions}\n")
    for part in args.parts or PARTS:
        PARTS[part](args)


if __name__ == "__main__":
    main()
