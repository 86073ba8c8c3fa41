"""The compiled steps round a forward pass. ``calls`` is plain Python; the rest import Numba."""
