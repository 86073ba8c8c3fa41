"""Build the same Darknet network in each peer runtime, for side-by-side timing.

The conversion is independent of darkrun's exporter, so a slow export cannot flatter darkrun.
Peers stop at the convolution before each head; their head decoding is not timed.
"""

import contextlib
import io
import logging
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

sys.modules["openvino_telemetry"] = None  # Its usage reporting would try the network.


def sections(cfg):
    found = []
    for line in cfg.splitlines():
        line = "".join(line.split("#")[0].split())
        if line.startswith("["):
            found.append({"type": line[1:-1]})
        elif "=" in line:
            key, value = line.split("=", 1)
            found[-1].setdefault(key, value)
    return found


def number(section, key, default=1):
    return int(section.get(key, default))


class Model:
    """A cfg's text at one size with seeded weights: a list of ops, and .cfg and .weights files."""

    def __init__(self, cfg, size=None):
        net, *layers = sections(cfg)
        if size:
            net["width"], net["height"] = map(str, size)
        net["batch"] = net["subdivisions"] = "1"
        self.shape = (1, int(net["channels"]), int(net["height"]), int(net["width"]))
        self._scratch = tempfile.TemporaryDirectory()
        self.dir = Path(self._scratch.name)
        self.cfg, self.weights = self.dir / "net.cfg", self.dir / "net.weights"
        self.cfg.write_text(
            "".join(
                f"[{s['type']}]\n" + "".join(f"{k}={v}\n" for k, v in s.items() if k != "type")
                for s in [net, *layers]
            )
        )
        self.ops, self.heads = [], []
        with self.weights.open("wb") as out:
            out.write(np.array([0, 2, 5, 0, 0], "<i4").tobytes())
            self._lower(layers, out)
        self.x = np.random.RandomState(1).rand(*self.shape).astype("f")

    def _lower(self, layers, out):
        rng = np.random.RandomState(0)
        names, widths, name, c = [], [], "x", self.shape[1]

        def emit(kind, inputs, **attrs):
            self.ops.append((kind, inputs, f"t{len(self.ops)}", attrs))
            return self.ops[-1][2]

        for s in layers:
            num = partial(number, s)
            if s["type"] == "convolutional":
                n, k, g = num("filters"), num("size"), num("groups")
                w = (rng.randn(n, c // g, k, k) * np.sqrt(1.2 / (c // g * k * k))).astype("f")
                b = (rng.randn(n) * 0.1).astype("f")
                norm = [np.ones(n), np.zeros(n), np.ones(n)] if num("batch_normalize", 0) else []
                for block in (b, *norm, w):
                    out.write(block.astype("<f4").tobytes())
                name, c = (
                    emit(
                        "conv",
                        [name],
                        w=w,
                        b=b,
                        stride=num("stride"),
                        groups=g,
                        pad=k // 2 if num("pad", 0) else 0,
                        act=s["activation"],
                    ),
                    n,
                )
            elif s["type"] == "maxpool":
                name = emit("max", [name], size=num("size"), stride=num("stride"))
            elif s["type"] == "upsample":
                name = emit("up", [name], stride=num("stride", 2))
            elif s["type"] == "shortcut":
                name = emit("add", [name, names[num("from")]])
            elif s["type"] == "route":
                sources = [int(i) for i in s["layers"].split(",")]
                c = sum(widths[i] for i in sources) // num("groups")
                name = (
                    emit("cat", [names[i] for i in sources]) if sources[1:] else names[sources[0]]
                )
                if num("groups") > 1:
                    name = emit(
                        "slice", [name], lo=c * num("group_id", 0), hi=c * (num("group_id", 0) + 1)
                    )
            elif s["type"] == "yolo":
                self.heads.append(name)
            elif s["type"] != "dropout":
                raise NotImplementedError(s["type"])
            names.append(name)
            widths.append(c)

    def onnx(self):
        import onnx
        from onnx import helper, numpy_helper

        path = self.dir / "net.onnx"
        if path.exists():
            return str(path)
        nodes, constants = [], []

        def const(array):
            constants.append(numpy_helper.from_array(np.asarray(array), f"c{len(constants)}"))
            return constants[-1].name

        def node(op, inputs, output, **attrs):
            nodes.append(helper.make_node(op, inputs, [output], **attrs))
            return output

        for kind, ins, y, a in self.ops:
            if kind == "conv":
                z = node(
                    "Conv",
                    [ins[0], const(a["w"]), const(a["b"])],
                    y if a["act"] == "linear" else y + "z",
                    strides=[a["stride"]] * 2,
                    pads=[a["pad"]] * 4,
                    group=a["groups"],
                    kernel_shape=a["w"].shape[2:],
                )
                if a["act"] == "leaky":
                    node("LeakyRelu", [z], y, alpha=0.1)
                elif a["act"] == "swish":
                    node("Mul", [z, node("Sigmoid", [z], y + "s")], y)
                elif a["act"] != "linear":
                    node({"mish": "Mish", "logistic": "Sigmoid", "relu": "Relu"}[a["act"]], [z], y)
            elif kind == "max":
                lo, hi = (a["size"] - 1) // 2, a["size"] // 2 if a["stride"] == 1 else 0
                node(
                    "MaxPool",
                    ins,
                    y,
                    kernel_shape=[a["size"]] * 2,
                    strides=[a["stride"]] * 2,
                    pads=[lo, lo, hi, hi],
                )
            elif kind == "up":
                node(
                    "Resize",
                    [ins[0], "", const(np.array([1, 1, a["stride"], a["stride"]], "f"))],
                    y,
                    mode="nearest",
                    coordinate_transformation_mode="asymmetric",
                    nearest_mode="floor",
                )
            elif kind == "slice":
                node("Slice", [ins[0], const([a["lo"]]), const([a["hi"]]), const([1])], y)
            else:
                node(
                    *{"add": ("Add", ins, y), "cat": ("Concat", ins, y)}[kind],
                    **({"axis": 1} if kind == "cat" else {}),
                )
        tensor = lambda name, shape=None: helper.make_tensor_value_info(name, 1, shape)  # noqa: E731
        graph = helper.make_graph(
            nodes, "net", [tensor("x", self.shape)], [tensor(h) for h in self.heads], constants
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9)
        onnx.save(onnx.shape_inference.infer_shapes(model), path)
        return str(path)

    def ncnn_files(self):
        uses = {}
        for blob in [i for _, ins, _, _ in self.ops for i in ins] + self.heads:
            uses[blob] = uses.get(blob, 0) + 1
        lines, copies, blobs = [], {}, set()

        def layer(kind, inputs, output, params=""):
            inputs = [copies[i].pop() for i in inputs]
            lines.append(f"{kind} {output} {len(inputs)} 1 {' '.join(inputs)} {output} {params}")
            n = uses.get(output, 1)
            copies[output] = [f"{output}_{i}" for i in range(n)] if n > 1 else [output]
            blobs.update([output, *copies[output]])
            if n > 1:
                lines.append(f"Split {output}_split 1 {n} {output} {' '.join(copies[output])}")

        layer("Input", [], "x")
        with (self.dir / "net.bin").open("wb") as out:
            for kind, ins, y, a in self.ops:
                if kind == "conv":
                    w, swish = a["w"], a["act"] == "swish"
                    fused = {
                        "leaky": "9=2 -23310=1,0.1",
                        "mish": "9=5",
                        "logistic": "9=4",
                        "relu": "9=1",
                    }
                    layer(
                        "ConvolutionDepthWise" if a["groups"] > 1 else "Convolution",
                        ins,
                        y + "z" * swish,
                        f"0={len(w)} 1={w.shape[2]} 3={a['stride']} 4={a['pad']} 5=1 6={w.size} "
                        + f"7={a['groups']} " * (a["groups"] > 1)
                        + fused.get(a["act"], ""),
                    )
                    if swish:
                        layer("Swish", [y + "z"], y)
                    out.write(bytes(4) + w.tobytes() + a["b"].tobytes())
                elif kind == "max":
                    lo, hi = (a["size"] - 1) // 2, a["size"] // 2 if a["stride"] == 1 else 0
                    layer(
                        "Pooling",
                        ins,
                        y,
                        f"0=0 1={a['size']} 2={a['stride']} 3={lo} 13={lo} 14={hi} 15={hi} 5=1",
                    )
                elif kind == "up":
                    layer("Interp", ins, y, f"0=1 1={a['stride']}.0 2={a['stride']}.0")
                elif kind == "slice":
                    layer("Crop", ins, y, f"-23309=1,{a['lo']} -23310=1,{a['hi']} -23311=1,0")
                else:
                    layer({"add": "BinaryOp", "cat": "Concat"}[kind], ins, y, "0=0")
        (self.dir / "net.param").write_text(
            f"7767517\n{len(lines)} {len(blobs)}\n" + "\n".join(lines) + "\n"
        )
        return str(self.dir / "net.param"), str(self.dir / "net.bin")


def onnxruntime(path, inputs, threads):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda x: session.run(None, {name: x})


def onnxruntime_int8(path, inputs, threads):
    import onnx
    from onnxruntime import quantization

    name = onnx.load(path).graph.input[0].name
    feeds = ({name: x} for x in inputs)

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    logging.disable(logging.WARNING)
    quantized, unsigned = f"{path}.int8.onnx", quantization.QuantType.QUInt8
    quantization.quantize_static(
        path, quantized, Calibration(), per_channel=True, activation_type=unsigned
    )
    return onnxruntime(quantized, inputs, threads)


def openvino_default(model, inputs, threads, **settings):
    """Left to itself it computes in bfloat16, on CPUs that have that."""
    import openvino as ov

    if os.environ.get("ONEDNN_MAX_CPU_ISA") == "AVX2":  # It would still ask for bfloat16, and fail.
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    settings |= {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    request = ov.Core().compile_model(model, "CPU", settings).create_infer_request()
    return lambda x: list(request.infer([x], share_inputs=True, share_outputs=True).values())


def openvino(path, inputs, threads):
    return openvino_default(path, inputs, threads, INFERENCE_PRECISION_HINT="f32")


def openvino_int8(path, inputs, threads):
    import nncf
    import openvino as ov

    nncf.set_log_level(logging.ERROR)
    # Correcting biases changes no time, and needs more than the one picture that timing has.
    advanced = nncf.AdvancedQuantizationParameters(disable_bias_correction=len(inputs) == 1)
    with contextlib.redirect_stdout(io.StringIO()):
        quantized = nncf.quantize(
            ov.Core().read_model(path),
            nncf.Dataset(inputs),
            subset_size=len(inputs),
            preset=nncf.QuantizationPreset.MIXED,
            advanced_parameters=advanced,
        )
    return openvino_default(quantized, inputs, threads)


def ncnn(model, threads):
    import ncnn as nc

    net = nc.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = threads, False
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_bf16_storage = False
    param, weights = model.ncnn_files()
    net.load_param(param)
    net.load_model(weights)

    def run():
        with net.create_extractor() as extractor:
            extractor.input("x", nc.Mat(model.x[0]))
            return [np.array(extractor.extract(h)[1])[None] for h in model.heads]

    return run


def opencv(model, threads):
    """OpenCV 4 reads the cfg itself (and decodes the heads); OpenCV 5 reads the ONNX file."""
    import cv2

    cv2.setNumThreads(threads)
    if hasattr(cv2.dnn, "readNetFromDarknet"):
        net = cv2.dnn.readNetFromDarknet(str(model.cfg), str(model.weights))
    else:
        net = cv2.dnn.readNetFromONNX(model.onnx())
    outputs = net.getUnconnectedOutLayersNames()
    return lambda: (net.setInput(model.x), net.forward(outputs))[1]


def on_onnx(build):
    """``build`` takes an ONNX file and pictures to calibrate on, and gives a function of one."""
    return lambda model, threads: partial(build(model.onnx(), [model.x], threads), model.x)


REDUCED = {
    "OpenVINO default": openvino_default,
    "OpenVINO int8": openvino_int8,
    "ONNX Runtime int8": onnxruntime_int8,
}
FLOAT32 = {
    "ncnn": ncnn,
    "OpenVINO": on_onnx(openvino),
    "ONNX Runtime": on_onnx(onnxruntime),
    "OpenCV": opencv,
}
PEERS = FLOAT32 | {name: on_onnx(build) for name, build in REDUCED.items()}

# Whom each of darkrun's precisions is held against.
RIVALS = {"float32": [*FLOAT32], "int16": [*FLOAT32, "OpenVINO default"], "int8": [*PEERS]}
