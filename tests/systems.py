"""What a test does differently on Windows, and what it cannot do there."""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from unittest.mock import patch

import pytest

WINDOWS = sys.platform == "win32"

_NO_PRIVILEGE = 1314
# Only a process on the same console can press its Ctrl-C, and that one must outlive it.
_PRESS_CTRL_C = """
import ctypes, sys
windows = ctypes.windll.kernel32
windows.FreeConsole()
assert windows.AttachConsole(int(sys.argv[1]))
assert windows.SetConsoleCtrlHandler(None, True)
assert windows.GenerateConsoleCtrlEvent(0, 0)
"""


def needs_posix(what):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {what}")


def own_terminal():
    """Keywords for ``Popen``, with which ``ctrl_c`` reaches that process and not the tests.

    A background job, as the tests may be, would pass on that Ctrl-C is ignored.
    """
    if WINDOWS:
        ctypes.windll.kernel32.SetConsoleCtrlHandler(None, False)
        return {"creationflags": subprocess.CREATE_NO_WINDOW}
    return {
        "start_new_session": True,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }


def ctrl_c(process):
    """As at a keyboard, its children get it too."""
    if WINDOWS:
        subprocess.run([sys.executable, "-c", _PRESS_CTRL_C, str(process.pid)], check=True)
    else:
        os.killpg(process.pid, signal.SIGINT)


def ask_to_end(process):
    """As a service manager does. Windows has no SIGTERM that a process could catch."""
    if WINDOWS:
        ctrl_c(process)
    else:
        process.terminate()


@contextmanager
def held_open(path):
    """As by a spreadsheet. Other systems would let the file be replaced, so there they pretend."""

    def refusing(move, code):
        def unless_held(source, target):
            if os.path.realpath(target) != os.path.realpath(path):
                return move(source, target)
            error = PermissionError(13, "Access is denied")
            error.winerror = code
            raise error

        return move if WINDOWS else unless_held

    moves = {"rename": refusing(os.rename, 32), "replace": refusing(os.replace, 5)}
    with open(path, "rb"), patch.multiple(os, **moves):
        yield


def symlink(target, link):
    try:
        os.symlink(os.path.normpath(target), link)
    except OSError as error:
        if WINDOWS and error.winerror == _NO_PRIVILEGE:
            pytest.skip("Windows makes links only in its Developer Mode")
        raise
    if WINDOWS and not os.path.lexists(link):
        pytest.skip("Wine 8 only pretends to make links")
