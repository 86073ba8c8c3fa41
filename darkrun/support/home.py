"""Where darkrun keeps what it can rebuild or fetch again."""

import os
from pathlib import Path

VARIABLE = "DARKRUN_CACHE_DIR"


def cache_folder() -> Path:
    from platformdirs import user_cache_path

    return Path(os.environ.get(VARIABLE) or user_cache_path("darkrun", appauthor=False))
