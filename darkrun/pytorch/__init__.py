"""Networks as PyTorch modules. All but this file needs the extra ``torch``."""

import importlib.util

from darkrun.support.errors import BackendError


def require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        cure = 'in darkrun\'s checkout, run: pip install ".[torch]"'
        raise BackendError("this needs PyTorch, which is not installed", cure)
