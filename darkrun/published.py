"""The public names of ``weights.published``."""

from darkrun.weights.published import NAMES, pull, pulled_weights

__all__ = ["NAMES", "pull", "pulled_weights"]
