"""Measure darkrun beside ncnn, OpenVINO, ONNX Runtime and OpenCV. Needs the extra ``bench``.

    python -m scripts.benchmarks.speed [PART...] [--also MODEL.cfg[:WxH]]... [--chart FILE]

Prints the Markdown tables of docs/performance.md. Run nothing else meanwhile. Memory is read
as Linux reports it.
"""

import argparse
import json
import platform
import re
import statistics
import subprocess
import sys
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np

import darkrun
from darkrun.runtime.native.cores import available_cores
from darkrun.runtime.native.target import current
from scripts.benchmarks import conversion, depthwise, peers
from scripts.benchmarks.accuracy import resnet_errors
from scripts.benchmarks.chart import draw_chart
from scripts.benchmarks.commands import seconds_of
from scripts.benchmarks.tables import table
from scripts.benchmarks.versions import HEADLINE

OTHERS = """
    yolov3-tiny:320x320 yolov3-tiny:832x832 yolov4-tiny:608x352 yolov4-tiny:832x832
    yolov7-tiny:640x384 yolov3-spp:608x608 yolov4:320x320 yolov4:608x352 yolo-fastest-1.1:640x352
    yolo-fastest-1.1:832x832 mobilenet-v1 mobilenet-v2
""".split()
PRECISIONS = list(peers.RIVALS)

# A process that loads a model and runs it, then prints its time to a result, and its peak.
FIRST_RESULT = """
import json, sys, time
import numpy as np
runner, threads, side, frames, *files = sys.argv[1:]
x = np.ones((1, 3, int(side), int(side)), np.float32)
if runner != "onnxruntime":
    from darkrun import load
    start = time.perf_counter()
    run = load(*files, threads=int(threads), precision=runner).forward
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


def race(runners, rounds, seconds=0.1):
    """Each runner's best time in ms. Turns are many and short, so that all meet a quiet moment.

    The pause lets spinning thread pools sleep.
    """
    best = dict.fromkeys(runners, float("inf"))
    for _ in range(rounds):
        for name, run in runners.items():
            time.sleep(0.1)
            run()
            stop = time.perf_counter() + seconds
            while (start := time.perf_counter()) < stop:
                run()
                best[name] = min(best[name], (time.perf_counter() - start) * 1e3)
    return best


def peer_model(spec):
    name, size = re.fullmatch(r"(.*?)(?::(\d+x\d+))?", spec).groups()
    graph = depthwise.GRAPHS[name]() if name in depthwise.GRAPHS else darkrun.read_cfg(name)
    return conversion.Model(Path(name).name.removesuffix(".cfg"), graph.to_cfg(), size)


def times_on(model, threads, args, **more):
    """All runners get the same weights, and must give the same answers before they are timed."""
    names = [name for name in peers.PEERS if args.only in name]
    runners = {name: peers.PEERS[name](model, threads) for name in names}
    wanted = peers.FLOAT32["ONNX Runtime"](model, threads)()
    for name in {"ncnn", "OpenVINO"} & set(names):
        require_close(runners[name](), wanted, 2e-3, f"{name} on {model.label}")
    ours = {}
    for precision, tolerance in zip(PRECISIONS, (2e-3, 0.02, 0.3), strict=True):
        network = darkrun.load(model.cfg, model.weights, threads=threads, precision=precision)
        heads = network.forward(model.x, layers=[head - 1 for head in network.graph.heads])
        require_close(heads, wanted, tolerance, f"{precision} on {model.label}")
        ours[precision] = partial(network.forward, model.x)
    return race(ours | runners | more, args.rounds)


def against_peers(specs, args):
    return {model.label: times_on(model, args.threads, args) for model in map(peer_model, specs)}


def require_close(outputs, wanted, tolerance, what):
    for got, want in zip(outputs, wanted, strict=True):
        assert np.abs(got - want).max() < tolerance * np.abs(want).max(), what


def best_rival(times, precision):
    return min(times[name] for name in peers.RIVALS[precision] if name in times)


def compare(results, varied="size"):
    rows, leads = [], []
    for label, times in results.items():
        leads.append([best_rival(times, precision) / times[precision] for precision in PRECISIONS])
        figures = [f"{ms:.2f}" if ms < 10 else f"{ms:.1f}" for ms in times.values()]
        rows.append([label, *figures, *(f"{lead:.2f}×" for lead in leads[-1])])
    means = [f"**{statistics.geometric_mean(each):.2f}×**" for each in zip(*leads, strict=True)]
    rows.append(["Geometric mean", *[""] * len(times), *means])
    names = [f"darkrun {name}" if name in PRECISIONS else name for name in times]
    table([f"Network, {varied}", *names, *(f"Lead, {precision}" for precision in PRECISIONS)], rows)


def headline(args):
    compare(results := against_peers(HEADLINE, args))
    if args.chart:
        errors = resnet_errors(sorted(args.pictures.glob("*.jpg")), peers.REDUCED)
        draw_chart(results, errors, f"{args.threads} threads, {current().name}", args.chart)


def others(args):
    compare(against_peers(args.networks or [*OTHERS, *args.also], args))


def built_in(name, threads, precision="float32"):
    graph = darkrun.read_cfg(name, size=416)
    return darkrun.load(graph, darkrun.random_weights(graph), threads=threads, precision=precision)


def like_trained(network, frame):
    """Random weights find objects everywhere. Gives biases and a threshold that leave 100 boxes."""
    graph, weights = network.graph, network.weights
    for index, head in graph.heads.items():
        weights.layers[index - 1]["bias"][head.coords :: head.entries] -= 4
        weights.layers[index - 1]["bias"][head.coords + 1 :: head.entries] += 8
    network = darkrun.load(
        graph, weights, threads=network.backend.threads, precision=network.precision
    )
    return network, network.detect(frame, threshold=0, nms=0)[100].confidence


def ratios(args):
    rng = np.random.default_rng(0)
    frame, x = rng.integers(0, 256, (720, 1280, 3), np.uint8), rng.random((1, 3, 416, 416), "f")
    xnor = {
        f"xnor {p}": partial(built_in("yolov3-tiny_xnor", args.threads, p).forward, x)
        for p in ("float32", "int8")
    }
    v3 = times_on(peer_model(HEADLINE[0]), args.threads, args, **xnor)
    runners = {"single": partial(built_in("yolov4-tiny", 1).forward, x)}
    for precision in reversed(PRECISIONS):
        v4, threshold = like_trained(built_in("yolov4-tiny", args.threads, precision), frame)
        runners[precision] = partial(v4.forward, x)
        runners[f"detect {precision}"] = partial(v4.detect, frame, threshold=threshold)
    runners["gradient"] = partial(v4.gradient, x, [np.ones_like(y) for y in v4.forward(x)])
    t = race(runners, 2 * args.rounds)
    pairs = [
        (
            f"The best rival on yolov3-tiny, against yolov3-tiny_xnor in {p}",
            best_rival(v3, p),
            v3[f"xnor {p}"],
        )
        for p in ("float32", "int8")
    ]
    pairs += [
        (f"`detect` on 1280×720, against `forward`, yolov4-tiny in {p}", t[f"detect {p}"], t[p])
        for p in PRECISIONS
    ]
    pairs += [
        (f"yolov4-tiny on 1 thread, against {args.threads}", t["single"], t["float32"]),
        ("`gradient`, against `forward`, yolov4-tiny", t["gradient"], t["float32"]),
    ]
    rows = [[what, f"{a:.2f}", f"{b:.2f}", f"{a / b:.2f}"] for what, a, b in pairs]
    table(["At 416×416", "ms", "ms", "Ratio"], rows)


def first_result(runner, model, threads, frames=1):
    files = [model.cfg, model.weights] if runner in PRECISIONS else [model.onnx()]
    words = [runner, threads, model.shape[2], frames, *files]
    command = [sys.executable, "-c", FIRST_RESULT, *map(str, words)]
    return json.loads(subprocess.check_output(command))


def startup(args):
    large, columns = peer_model("yolov4:608x608"), []
    for runner in (*PRECISIONS, "onnxruntime"):
        tries = [first_result(runner, large, args.threads) for _ in range(3)]
        seconds, megabytes = np.min(tries, axis=0)
        columns.append([f"{seconds:.2f} s", f"{megabytes:.0f} MB"])
    work = ["Loading and first result", "That process's peak memory"]
    table(["yolov4 at 608", *PRECISIONS, "ONNX Runtime"], zip(work, *columns, strict=True))
    summary = min(seconds_of("summary", "yolov4") for _ in range(5))
    print(f"`darkrun summary yolov4`: {summary:.2f} s")


def memory(args):
    for frames in (100, 10_000):
        peak = first_result("int8", peer_model(HEADLINE[0]), args.threads, frames)[1]
        print(f"Peak memory after {frames:,} frames of yolov3-tiny in int8: {peak:.0f} MB")


def threads(args):
    """Every runner on 1, 2, 4 and so on, up to ``--threads``."""
    counts = [2**power for power in range(args.threads.bit_length())]
    for spec in args.networks or HEADLINE:
        model = peer_model(spec)
        compare({f"{model.label}, {n}": times_on(model, n, args) for n in counts}, "threads")


def machine():
    info = Path("/proc/cpuinfo")
    keys = r"^(?:model name|cpu family|model)\s*: (.*)"
    found = re.findall(keys, info.read_text(), re.MULTILINE)[:3] if info.exists() else []
    return "{2} (family {0}, model {1})".format(*found) if found[2:] else platform.processor()


PARTS = {part.__name__: part for part in (headline, others, ratios, startup, memory, threads)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--also", action="append", default=[], help="one more network for others")
    parser.add_argument("--networks", nargs="+", help="only these, for others and threads")
    parser.add_argument("--threads", type=int, default=available_cores())
    parser.add_argument("--chart", help="draw the headline table into this file")
    parser.add_argument("--pictures", type=Path, help="JPEGs, for the accuracy in the chart")
    parser.add_argument("--only", default="", help="leave out the peers without this in their name")
    parser.add_argument("--rounds", type=int, default=12, help="the turns that each runner gets")
    args = parser.parse_args()
    packages = "ncnn", "openvino", "nncf", "onnxruntime", "cv2", "numba"
    versions = ", ".join(f"{name} {import_module(name).__version__}" for name in packages)
    print(f"{machine()}, {current().name}, {args.threads} threads; {versions}\n")
    for part in args.parts or PARTS:
        PARTS[part](args)


if __name__ == "__main__":
    main()
