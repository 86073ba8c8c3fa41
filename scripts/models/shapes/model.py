"""The layers of shapes-xnor: yolov3-tiny_xnor, cut down until its weights fit in a megabyte."""

from darkrun import Graph, GraphBuilder

NAMES = ("circle", "square", "triangle", "star", "cross")
ANCHORS = ((24, 24), (46, 46))


def shapes_xnor() -> Graph:
    net = GraphBuilder(width=192, height=128, channels=3)

    def convolution(filters: int, size: int, activation: str = "leaky", **keys: int) -> int:
        return net.convolutional(
            filters=filters, size=size, pad=1, batch_normalize=True, activation=activation, **keys
        )

    def head(anchor: int) -> None:
        net.convolutional(filters=5 + len(NAMES), size=1, activation="linear")
        net.yolo(classes=len(NAMES), num=len(ANCHORS), mask=anchor, anchors=ANCHORS, scale_x_y=2)

    convolution(16, 3, stride=2)
    convolution(32, 3, "linear", stride=2)  # Only its signs are read.
    convolution(32, 3, xnor=True, bin_output=True)
    net.maxpool(size=2, stride=2)
    fine = convolution(64, 3, "linear", xnor=True)
    net.maxpool(size=2, stride=2)
    convolution(96, 3, xnor=True, bin_output=True)
    convolution(96, 3, xnor=True)
    coarse = convolution(64, 1)
    head(anchor=1)

    net.route(layers=coarse)
    convolution(32, 1, "linear")
    net.upsample(stride=2)
    net.route(layers=[-1, fine])
    convolution(64, 3, xnor=True)
    convolution(48, 1)
    head(anchor=0)
    return net.build()
