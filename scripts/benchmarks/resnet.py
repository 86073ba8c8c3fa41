"""timm's trained ResNet-18 as a darkrun network: a deep one of 3×3 layers, to judge rounding by."""

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import darkrun

MEAN, SPREAD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
BATCH_NORM = {"scale": "weight", "bias": "bias", "mean": "running_mean", "variance": "running_var"}


def resnet18():
    """Its graph and weights. The last layer gives the logits."""
    trained = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    b, arrays = darkrun.GraphBuilder(width=224, height=224, channels=3), {}

    def convolve(name, norm, stride=1, activation="linear"):
        weights = trained[f"{name}.weight"]
        sizes = {"filters": len(weights), "size": weights.shape[-1], "stride": stride}
        index = b.convolutional(**sizes, pad=1, batch_normalize=1, activation=activation)
        arrays[index] = {ours: trained[f"{norm}.{its}"] for ours, its in BATCH_NORM.items()}
        arrays[index]["weights"] = weights
        return index

    convolve("conv1", "bn1", 2, "relu")
    last = b.maxpool(size=3, stride=2, padding=2)
    for block in (f"layer{stage}.{n}" for stage in range(1, 5) for n in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in trained else 1
        skip = last
        if stride == 2:
            skip = convolve(f"{block}.downsample.0", f"{block}.downsample.1", stride)
            b.route(layers=last)
        convolve(f"{block}.conv1", f"{block}.bn1", stride, "relu")
        convolve(f"{block}.conv2", f"{block}.bn2")
        last = b.shortcut(from_=skip, activation="relu")
    b.avgpool()
    logits = b.connected(output=1000, activation="linear")
    arrays[logits] = {"matrix": trained["fc.weight"], "bias": trained["fc.bias"]}
    graph = b.build()
    return graph, darkrun.Weights(tuple(arrays.get(i, {}) for i in range(len(graph.layers))))


def resnet_input(picture):
    pixels = np.float32(ImageOps.fit(Image.open(picture).convert("RGB"), (224, 224))) / 255
    return np.ascontiguousarray(((pixels - MEAN) / SPREAD).transpose(2, 0, 1)[None])


def logit_error(got, want):
    """The error's root mean square, over the logits' standard deviation."""
    return float(np.sqrt(np.mean((got - want) ** 2)) / want.std())
