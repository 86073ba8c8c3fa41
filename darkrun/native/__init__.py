"""Running Numba kernels: compiling, caching, and calling them from a team of threads.

``simd``, ``scalars``, ``entry``, ``compiler`` and ``runner`` import Numba, and only the compiling
process imports them. The rest needs no more than the cached machine code.
"""
