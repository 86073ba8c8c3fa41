"""Wide depthwise detectors, of which darkrun has none built in."""

import darkrun


def _convolve(b, filters, size=1, stride=1, groups=1, activation="leaky"):
    options = {"size": size, "stride": stride, "groups": groups, "activation": activation}
    return b.convolutional(filters=filters, pad=1, batch_normalize=1, **options)


def _detector(b):
    b.convolutional(filters=255, size=1, activation="linear")
    b.yolo(classes=80, num=3, mask=[0, 1, 2], anchors=[81, 82, 135, 169, 344, 319])
    return b.build()


def mobilenet_v1():
    b, channels = darkrun.GraphBuilder(width=416, height=416, channels=3), 32
    _convolve(b, channels, 3, 2)
    for filters, count, stride in [(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)]:
        for index in range(count):
            _convolve(b, channels, 3, 1 if index else stride, channels)
            _convolve(b, channels := filters)
    return _detector(b)


def mobilenet_v2():
    b, channels = darkrun.GraphBuilder(width=416, height=416, channels=3), 16
    _convolve(b, 32, 3, 2)
    _convolve(b, 32, 3, groups=32)
    last = _convolve(b, channels, activation="linear")
    for filters, count, stride in [
        (24, 2, 2),
        (32, 3, 2),
        (64, 4, 2),
        (96, 3, 1),
        (160, 3, 2),
        (320, 1, 1),
    ]:
        for index in range(count):
            _convolve(b, 6 * channels)
            _convolve(b, 6 * channels, 3, 1 if index else stride, 6 * channels)
            projected = _convolve(b, channels := filters, activation="linear")
            last = b.shortcut(from_=last, activation="linear") if index else projected
    _convolve(b, 1280)
    return _detector(b)


GRAPHS = {"mobilenet-v1": mobilenet_v1, "mobilenet-v2": mobilenet_v2}
