"""Small cfgs written on one line, for tests that care about little else."""

import warnings

import darkrun


def cfg(layers, net="width=32 height=32 channels=3"):
    """Each word becomes a line, and ``~`` a blank. By default the layers begin on line 5."""
    return "".join(f"{word.replace('~', ' ')}\n" for word in f"[net] {net} {layers}".split())


def graph(*args, **kwargs):
    return darkrun.parse_cfg(cfg(*args, **kwargs))


def with_warnings(function, *args, **kwargs):
    """The result of a call, and the warnings that it gave."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function(*args, **kwargs)
    return result, [warning.message for warning in caught]
