"""Arrays as callers bring them."""

import numpy as np


def _read_only(x):
    x = x.copy()
    x.flags.writeable = False
    return x


def _unaligned(x):
    return np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape)


# Each keeps the values of a float32 array of small whole numbers.
DISGUISES = {
    "float64": lambda x: x.astype(np.float64),
    "float16": lambda x: x.astype(np.float16),
    "uint8": lambda x: x.astype(np.uint8),
    "int64": lambda x: x.astype(np.int64),
    "big-endian": lambda x: x.astype(">f4"),
    "fortran": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=-1)[..., ::2],
    "backwards": lambda x: np.flip(np.flip(x).copy()),
    "read-only": _read_only,
    "unaligned": _unaligned,
    "lists": lambda x: x.tolist(),
}

NOT_NUMBERS = {
    "none": None,
    "text": "dog.jpg",
    "ragged": [[1, 2], [3]],
    "complex": np.zeros((1, 1, 2, 2), complex),
    "objects": np.zeros((1, 1, 2, 2), object),
}
