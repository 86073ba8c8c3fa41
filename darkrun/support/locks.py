"""Locks that last as long as the process."""

import os
import threading


class ForkSafe:
    """Holds a ``lock`` that is free in a forked child, where its owner would never release it."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self.lock = threading.RLock()
