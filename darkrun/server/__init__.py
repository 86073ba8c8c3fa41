"""Models behind HTTP: what ``darkrun serve`` runs."""

from importlib.util import find_spec

from darkrun.support.errors import BackendError

if not all(map(find_spec, ("fastapi", "prometheus_client", "python_multipart", "uvicorn"))):
    raise BackendError(
        "serving needs the extra serve", 'run pip install ".[serve]" in darkrun\'s checkout'
    )
