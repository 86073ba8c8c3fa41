"""Timing whole processes."""

import subprocess
import sys
import time


def seconds_of(*words, **options):
    """Of ``darkrun`` with these words. The options are those of ``subprocess.run``."""
    start, command = time.perf_counter(), [sys.executable, "-m", "darkrun", *words]
    subprocess.run(command, check=True, capture_output=True, **options)
    return time.perf_counter() - start
