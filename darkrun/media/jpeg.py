"""Telling a JPEG that lacks only its end marker from one that lacks data."""

import re

_END = b"\xff\xd9"
_JUNK = bytes(range(131, 255, 2)) * 4  # Varied, since a short pattern can decode to no change.
_SCAN_HEADER = re.compile(rb"(?s)\xff\xda\0[\x08-\x0e]([\x01-\x04])(.{1,11})")


def two_endings(data: bytes) -> tuple[bytes, bytes]:
    """The file with its end marker, and with junk before that. If it is whole, they look alike."""
    data = data.removesuffix(b"\xff")
    restarts = re.findall(rb"\xff[\xd0-\xd7]", data.rpartition(b"\xff\xda")[2])
    next_restart = bytes([0xFF, 0xD0 + len(restarts) % 8])  # A decoder may be waiting for it.
    return data + _END, data + _JUNK + next_restart + _JUNK + _END


def has_every_scan(progressive: bytes, components: int) -> bool:
    """Whether scans have begun for the last bit of all 64 coefficients of each component."""
    finished = 0
    for count, rest in _SCAN_HEADER.findall(progressive.rpartition(b"\xff\xc2\0")[2]):
        if len(rest) >= 2 * count[0] + 3:
            first, last, bits = rest[2 * count[0] :][:3]
            finished += count[0] * (last - first + 1) * (bits % 16 == 0)
    return finished >= 64 * components
