"""A graph as a PyTorch module that computes what Darknet's inference does, and can be trained."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from darkrun import Graph, Weights
from darkrun.graph.layers.convolution import Convolutional

_ACTIVATIONS = {"linear": nn.Identity(), "leaky": nn.LeakyReLU(0.1)}


class Sign(torch.autograd.Function):
    """+1 above zero, else -1. The gradient passes straight through between -1 and 1."""

    @staticmethod
    def forward(ctx, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x.sign().sub_(0.5).sign_()

    @staticmethod
    def backward(ctx, grad: Tensor) -> Tensor:
        return torch.ops.aten.hardtanh_backward(grad, *ctx.saved_tensors, -1, 1)


class Convolution(nn.Module):
    def __init__(self, layer: Convolutional) -> None:
        super().__init__()
        self.layer = layer
        self.conv = nn.Conv2d(
            layer.source.c,
            layer.filters,
            layer.size,
            layer.stride,
            layer.padding,
            bias=not layer.batch_normalize,
        )
        self.norm = nn.BatchNorm2d(layer.filters) if layer.batch_normalize else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        y = self._xnor(x) if self.layer.xnor else self.conv(x)
        return _ACTIVATIONS[self.layer.activation](self.norm(y))

    def _xnor(self, x: Tensor) -> Tensor:
        """Darknet folds the normalisation's factor f into the weights w before it takes signs.

        As mean|fw| sign(fw) = f mean|w| sign(w), normalising this result comes to the same.
        """
        weights = self.conv.weight
        alpha = weights.detach().abs().mean((1, 2, 3), keepdim=True)
        signs = functional.pad(Sign.apply(x), [self.layer.padding] * 4, value=-1)
        return functional.conv2d(signs, alpha * Sign.apply(weights), stride=self.layer.stride)

    def arrays(self) -> dict[str, Tensor]:
        if not self.layer.batch_normalize:
            return {"bias": self.conv.bias, "weights": self.conv.weight}
        return {
            "bias": self.norm.bias,
            "scale": self.norm.weight,
            "mean": self.norm.running_mean,
            "variance": self.norm.running_var,
            "weights": self.conv.weight,
        }


class Twin(nn.Module):
    """It has only the kinds of layer that shapes-xnor has, and gives the heads' raw inputs."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph
        self.steps = nn.ModuleList()
        for layer in graph.layers:
            match layer.kind:
                case "convolutional":
                    self.steps.append(Convolution(layer))
                case "maxpool":
                    self.steps.append(nn.MaxPool2d(layer.size, layer.stride))
                case "upsample":
                    self.steps.append(nn.Upsample(scale_factor=layer.stride))
                case "route" | "yolo":
                    self.steps.append(nn.Identity())
                case other:
                    raise NotImplementedError(other)

    def forward(self, x: Tensor) -> list[Tensor]:
        outputs: list[Tensor] = []
        for layer, step in zip(self.graph.layers, self.steps, strict=True):
            inputs = [outputs[index] for index in layer.inputs] or [x]
            outputs.append(step(torch.cat(inputs, 1) if len(inputs) > 1 else inputs[0]))
        return [outputs[index].float() for index in self.graph.heads]

    def weights(self, seen: int) -> Weights:
        layers = [step.arrays() if isinstance(step, Convolution) else {} for step in self.steps]
        return Weights(
            tuple({k: v.detach().numpy().copy() for k, v in arrays.items()} for arrays in layers),
            seen,
        )
