"""Darknet's pooling and rearranging ops on NumPy arrays, for use without a network.

Each takes ``[N, C, H, W]`` arrays of any real type and returns new float32 ones. A ``size``,
``stride`` or ``padding`` is one number, or a (width, height) pair.
"""

from darkrun.ops.pooling import maxpool, maxpool_backward, maxunpool
from darkrun.ops.rearranging import col2im, im2col, reorg, reorg3d

__all__ = ["col2im", "im2col", "maxpool", "maxpool_backward", "maxunpool", "reorg", "reorg3d"]
