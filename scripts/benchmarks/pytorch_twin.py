"""``network.to_torch()`` made ready for check_gpu.py to time.

Batch normalisation is folded and cuDNN picks its fastest algorithms, as a careful user would have
it. PyTorch has no binary convolution, so an XNOR layer is a float one on signs.
"""

import torch
from torch.nn.utils import fuse_conv_bn_eval


class Twin:
    def __init__(self, network):
        self._device = "cuda" if network.backend.name == "cuda" else "cpu"
        self._module = network.to_torch().to(self._device)
        for layer, holder in zip(network.graph.layers, self._module.layers, strict=True):
            if layer.kind == "convolutional" and layer.batch_normalize and layer.arrays:
                holder.conv = fuse_conv_bn_eval(holder.conv, holder.norm)
                holder.norm = torch.nn.Identity()

    def resident(self, array):
        return torch.tensor(array, device=self._device)

    def __call__(self, x, tf32=False):
        """The outputs on the host. TF32 is PyTorch's default, but rounds operands to 11 bits."""
        cudnn = torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=tf32)
        with torch.inference_mode(), cudnn:
            return [output.cpu().numpy() for output in self._module(x)]
