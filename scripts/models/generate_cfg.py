"""Write the built-in models of ``cfg/``: ``python -m scripts.models.generate_cfg``.

Each YOLO is the architecture that its authors published, so their weights fit. Only what inference
reads is set: to train one in Darknet, add a schedule to its ``[net]``.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from darkrun import Graph, GraphBuilder
from scripts.models.shapes.model import shapes_xnor

FOLDER = Path(__file__).resolve().parents[2] / "cfg"
COCO_CLASSES, VOC_CLASSES = 80, 20

Anchors = Sequence[tuple[float, float]]

# fmt: off
V2_ANCHORS = [(0.57273, 0.677385), (1.87446, 2.06253), (3.33843, 5.47434), (7.88282, 3.52778),
              (9.77052, 9.16828)]
V2_TINY_VOC_ANCHORS = [(1.08, 1.19), (3.42, 4.41), (6.63, 11.38), (9.42, 5.11), (16.62, 10.52)]
TINY_ANCHORS = [(10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319)]
V3_ANCHORS = [(10, 13), (16, 30), (33, 23), (30, 61), (62, 45), (59, 119), (116, 90), (156, 198),
              (373, 326)]
V4_ANCHORS = [(12, 16), (19, 36), (40, 28), (36, 75), (76, 55), (72, 146), (142, 110), (192, 243),
              (459, 401)]
FASTEST_ANCHORS = [(12, 18), (37, 49), (52, 132), (115, 73), (119, 199), (242, 238)]
# fmt: on


# Blocks. Each returns the index of the layer that later ones may want to read.


def square_input(side: int) -> GraphBuilder:
    return GraphBuilder(width=side, height=side, channels=3)


def conv(
    net: GraphBuilder,
    filters: int,
    size: int,
    stride: int = 1,
    activation: str = "leaky",
    **keys: Any,
) -> int:
    """A padded convolution with batch normalisation."""
    return net.convolutional(
        filters=filters,
        size=size,
        stride=stride,
        pad=1,
        batch_normalize=True,
        activation=activation,
        **keys,
    )


def alternate(net: GraphBuilder, filters: int, count: int) -> int:
    """``count`` convolutions: 1×1 with ``filters`` and 3×3 with twice as many, in turns."""
    return [conv(net, *((2 * filters, 3) if i % 2 else (filters, 1))) for i in range(count)][-1]


def residual(net: GraphBuilder, hidden: int, filters: int, activation: str = "leaky") -> int:
    conv(net, hidden, 1, activation=activation)
    conv(net, filters, 3, activation=activation)
    return net.shortcut(from_=-3, activation="linear")


def pyramid_pooling(net: GraphBuilder, source: int, sizes: Sequence[int] = (5, 9, 13)) -> int:
    """``source``, which is the last layer, joined with its maxima over windows of each size."""
    parts = [source]
    for size in sizes:
        if len(parts) > 1:
            net.route(layers=source)
        parts.append(net.maxpool(size=size, stride=1))
    return net.route(layers=parts[::-1])


def upsample_beside(net: GraphBuilder, finer: int) -> int:
    """The last layer at twice its size, joined with the layer ``finer``."""
    net.upsample(stride=2)
    return net.route(layers=[-1, finer])


def top_down(net: GraphBuilder, filters: int, finer: int) -> int:
    """As ``upsample_beside``, with both first narrowed to ``filters``."""
    conv(net, filters, 1)
    enlarged = net.upsample(stride=2)
    net.route(layers=finer)
    return net.route(layers=[conv(net, filters, 1), enlarged])


def bottom_up(net: GraphBuilder, filters: int, coarser: int) -> int:
    """The last layer at half its size, joined with the layer ``coarser``."""
    return net.route(layers=[conv(net, filters, 3, stride=2), coarser])


def yolo_head(net: GraphBuilder, anchors: Anchors, mask: Sequence[int], **keys: Any) -> int:
    activation = "logistic" if keys.get("new_coords") else "linear"
    filters = len(mask) * (COCO_CLASSES + 5)
    net.convolutional(filters=filters, size=1, stride=1, pad=1, activation=activation)
    return net.yolo(classes=COCO_CLASSES, num=len(anchors), mask=mask, anchors=anchors, **keys)


def region_head(net: GraphBuilder, anchors: Anchors, classes: int) -> int:
    filters = len(anchors) * (classes + 5)
    net.convolutional(filters=filters, size=1, stride=1, pad=1, activation="linear")
    return net.region(classes=classes, num=len(anchors), anchors=anchors, coords=4, softmax=True)


def tiny_backbone(net: GraphBuilder, xnor: bool = False) -> int:
    """Seven convolutions between max-pools. Returns the one at a sixteenth of the size."""
    binary = {"xnor": True} if xnor else {}
    unactivated = {"xnor": True, "bin_output": True} if xnor else {}
    conv(net, 16, 3)
    for filters in (32, 64, 128):
        net.maxpool(size=2, stride=2)
        conv(net, filters, 3, **unactivated)
    net.maxpool(size=2, stride=2)
    sixteenth = conv(net, 256, 3, **binary)
    net.maxpool(size=2, stride=2)
    conv(net, 512, 3, **unactivated)
    net.maxpool(size=2, stride=1)
    conv(net, 1024, 3, **unactivated)
    return sixteenth


def tiny_heads(
    net: GraphBuilder, finer: int, fine_mask: Sequence[int], xnor: bool = False, **keys: Any
) -> None:
    binary = {"xnor": True} if xnor else {}
    neck = conv(net, 256, 1, **binary)
    conv(net, 512, 3)
    yolo_head(net, TINY_ANCHORS, (3, 4, 5), **keys)
    net.route(layers=neck)
    conv(net, 128, 1, **binary)
    upsample_beside(net, finer)
    conv(net, 256, 3, **binary)
    yolo_head(net, TINY_ANCHORS, fine_mask, **keys)


def darknet19_stage(net: GraphBuilder, filters: int, bottlenecks: int) -> int:
    net.maxpool(size=2, stride=2)
    conv(net, filters, 3)
    return alternate(net, filters // 2, 2 * bottlenecks)


def darknet53_stage(net: GraphBuilder, filters: int, residuals: int) -> int:
    conv(net, filters, 3, stride=2)
    return [residual(net, filters // 2, filters) for _ in range(residuals)][-1]


def cross_stage(net: GraphBuilder, filters: int, residuals: int, width: int) -> int:
    """A stage of CSPDarknet53: ``width`` channels go through the residuals, as many go round."""
    halved = conv(net, filters, 3, stride=2, activation="mish")
    bypass = conv(net, width, 1, activation="mish")
    net.route(layers=halved)
    conv(net, width, 1, activation="mish")
    for _ in range(residuals):
        residual(net, filters // 2, width, activation="mish")
    net.route(layers=[conv(net, width, 1, activation="mish"), bypass])
    return conv(net, filters, 1, activation="mish")


def tiny_cross_stage(net: GraphBuilder, filters: int) -> int:
    """A stage of YOLOv4-tiny, with its max-pool. Returns the last convolution."""
    whole = conv(net, filters, 3)
    net.route(layers=-1, groups=2, group_id=1)
    first, second = conv(net, filters // 2, 3), conv(net, filters // 2, 3)
    net.route(layers=[second, first])
    mixed = conv(net, filters, 1)
    net.route(layers=[whole, mixed])
    net.maxpool(size=2, stride=2)
    return mixed


def aggregation(net: GraphBuilder, filters: int) -> int:
    """YOLOv7's block: four branches of growing depth, joined and mixed."""
    bypass = conv(net, filters // 2, 1)
    net.route(layers=-2)
    net.route(layers=[bypass, *(conv(net, filters // 2, size) for size in (1, 3, 3))])
    return conv(net, filters, 1)


def separable(net: GraphBuilder, channels: int, filters: int, size: int, stride: int = 1) -> int:
    """A depthwise convolution, then a linear projection."""
    conv(net, channels, size, stride, groups=channels)
    return conv(net, filters, 1, activation="linear")


def inverted_stage(
    net: GraphBuilder, entry: int, stride: int, filters: int, hidden: int, residuals: int
) -> int:
    """Inverted bottlenecks: one ``entry`` channels wide, then residual ones ``hidden`` wide."""
    conv(net, entry, 1)
    last = separable(net, entry, filters, 3, stride)
    for _ in range(residuals):
        conv(net, hidden, 1)
        separable(net, hidden, filters, 3)
        net.dropout(probability=0.15)
        last = net.shortcut(from_=last, activation="linear")
    return last


# Models


def yolov2() -> Graph:
    net = square_input(416)
    conv(net, 32, 3)
    net.maxpool(size=2, stride=2)
    conv(net, 64, 3)
    *_, sixteenth, _ = [
        darknet19_stage(net, *stage) for stage in [(128, 1), (256, 1), (512, 2), (1024, 2)]
    ]
    conv(net, 1024, 3)
    coarse = conv(net, 1024, 3)
    net.route(layers=sixteenth)
    conv(net, 64, 1)
    net.route(layers=[net.reorg(stride=2), coarse])
    conv(net, 1024, 3)
    region_head(net, V2_ANCHORS, COCO_CLASSES)
    return net.build()


def yolov2_tiny(filters: int, anchors: Anchors, classes: int) -> Graph:
    net = square_input(416)
    tiny_backbone(net)
    conv(net, filters, 3)
    region_head(net, anchors, classes)
    return net.build()


def yolov3(side: int, spp: bool = False) -> Graph:
    net = square_input(side)
    conv(net, 32, 3)
    stages = [(64, 1), (128, 2), (256, 8), (512, 8), (1024, 4)]
    *_, eighth, sixteenth, _ = [darknet53_stage(net, *stage) for stage in stages]
    if spp:
        pyramid_pooling(net, alternate(net, 512, 3))
    neck = alternate(net, 512, 3 if spp else 5)
    conv(net, 1024, 3)
    yolo_head(net, V3_ANCHORS, (6, 7, 8))
    for filters, finer, mask in [(256, sixteenth, (3, 4, 5)), (128, eighth, (0, 1, 2))]:
        net.route(layers=neck)
        conv(net, filters, 1)
        upsample_beside(net, finer)
        neck = alternate(net, filters, 5)
        conv(net, 2 * filters, 3)
        yolo_head(net, V3_ANCHORS, mask)
    return net.build()


def yolov3_tiny(xnor: bool = False) -> Graph:
    net = square_input(416)
    tiny_heads(net, tiny_backbone(net, xnor), (0, 1, 2), xnor)
    return net.build()


def yolov4() -> Graph:
    net = square_input(608)
    conv(net, 32, 3, activation="mish")
    stages = [(64, 1, 64), (128, 2, 64), (256, 8, 128), (512, 8, 256), (1024, 4, 512)]
    *_, eighth, sixteenth, _ = [cross_stage(net, *stage) for stage in stages]
    pyramid_pooling(net, alternate(net, 512, 3))
    coarse = alternate(net, 512, 3)
    top_down(net, 256, sixteenth)
    middle = alternate(net, 256, 5)
    top_down(net, 128, eighth)
    for filters, mask, scale, coarser in [
        (128, (0, 1, 2), 1.2, middle),
        (256, (3, 4, 5), 1.1, coarse),
        (512, (6, 7, 8), 1.05, None),
    ]:
        neck = alternate(net, filters, 5)
        conv(net, 2 * filters, 3)
        yolo_head(net, V4_ANCHORS, mask, scale_x_y=scale, nms_kind="greedynms")
        if coarser is not None:
            net.route(layers=neck)
            bottom_up(net, 2 * filters, coarser)
    return net.build()


def yolov4_tiny() -> Graph:
    net = square_input(416)
    conv(net, 32, 3, stride=2)
    conv(net, 64, 3, stride=2)
    *_, sixteenth = [tiny_cross_stage(net, filters) for filters in (64, 128, 256)]
    conv(net, 512, 3)
    # The published weights were trained with masks that overlap and leave anchor 0 out.
    tiny_heads(net, sixteenth, (1, 2, 3), scale_x_y=1.05, nms_kind="greedynms")
    return net.build()


def yolov7_tiny() -> Graph:
    net = square_input(416)
    conv(net, 32, 3, stride=2)
    conv(net, 64, 3, stride=2)
    stages = [aggregation(net, 64)]
    for filters in (128, 256, 512):
        net.maxpool(size=2, stride=2)
        stages.append(aggregation(net, filters))
    _, eighth, sixteenth, last = stages
    bypass = conv(net, 256, 1)
    net.route(layers=last)
    pyramid_pooling(net, conv(net, 256, 1))
    net.route(layers=[bypass, conv(net, 256, 1)])
    coarse = conv(net, 256, 1)
    top_down(net, 128, sixteenth)
    middle = aggregation(net, 128)
    top_down(net, 64, eighth)
    necks = [aggregation(net, 64)]
    for filters, coarser in [(128, middle), (256, coarse)]:
        bottom_up(net, filters, coarser)
        necks.append(aggregation(net, filters))
    for level, neck in enumerate(necks):
        net.route(layers=neck)
        conv(net, 128 << level, 3)
        mask = range(3 * level, 3 * level + 3)
        yolo_head(net, V3_ANCHORS, mask, scale_x_y=2, nms_kind="diounms", new_coords=True)
    return net.build()


def yolo_fastest() -> Graph:
    net = square_input(320)
    conv(net, 8, 3, stride=2)
    stages = [
        (8, 1, 4, 8, 1),
        (24, 2, 8, 32, 2),
        (32, 2, 8, 48, 2),
        (48, 1, 16, 96, 4),
        (96, 2, 24, 136, 4),
        (136, 2, 48, 224, 5),
    ]
    *_, sixteenth, last = [inverted_stage(net, *stage) for stage in stages]
    pyramid_pooling(net, last, (3, 5, 9))
    neck = conv(net, 96, 1)

    def head(channels: int, mask: Sequence[int]) -> None:
        separable(net, channels, channels, 5)
        separable(net, channels, channels, 5)
        yolo_head(net, FASTEST_ANCHORS, mask, nms_kind="greedynms")

    head(96, (3, 4, 5))
    net.route(layers=neck)
    upsample_beside(net, sixteenth)
    head(120, (0, 1, 2))
    return net.build()


MODELS: dict[str, Callable[[], Graph]] = {
    "shapes-xnor": shapes_xnor,
    "yolo-fastest-1.1": yolo_fastest,
    "yolov2": yolov2,
    "yolov2-tiny": lambda: yolov2_tiny(512, V2_ANCHORS, COCO_CLASSES),
    "yolov2-tiny-voc": lambda: yolov2_tiny(1024, V2_TINY_VOC_ANCHORS, VOC_CLASSES),
    "yolov3": lambda: yolov3(416),
    "yolov3-spp": lambda: yolov3(608, spp=True),
    "yolov3-tiny": yolov3_tiny,
    "yolov3-tiny_xnor": lambda: yolov3_tiny(xnor=True),
    "yolov4": yolov4,
    "yolov4-tiny": yolov4_tiny,
    "yolov7-tiny": yolov7_tiny,
}


def cfg_text(name: str) -> str:
    return f"# {name}, written by scripts/models/generate_cfg.py\n\n{MODELS[name]().to_cfg()}"


if __name__ == "__main__":
    for name in MODELS:
        (FOLDER / f"{name}.cfg").write_text(cfg_text(name), encoding="utf-8", newline="\n")
