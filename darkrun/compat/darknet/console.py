"""What hank-ai's library says about itself."""

from darkrun import __version__


def version_short() -> bytes:
    return __version__.encode()


def version_string() -> bytes:
    return b"darkrun " + version_short()


def show_version_info() -> None:
    print(version_string().decode())


def set_verbose(flag: int) -> None:
    """Nothing to do: darkrun keeps no log of loading or detecting."""


def set_output_stream(filename: object) -> None:
    """Nothing to do: there is no log to redirect, and problems are Python's warnings."""
