"""What one request may ask for. Strangers send these, so they lie below the library's limits."""

from darkrun.support.limits import Limit

UPLOAD_BYTES = Limit("DARKRUN_MAX_UPLOAD_BYTES", 32 << 20, "bytes")
UPLOAD_PIXELS = Limit("DARKRUN_MAX_UPLOAD_PIXELS", 64_000_000, "pixels")
# JPEG's own. Each row costs memory besides its pixels, so a thin picture could take gigabytes.
UPLOAD_SIDE = Limit("DARKRUN_MAX_UPLOAD_SIDE", 65_500, "pixels")
UPLOAD_SECONDS = Limit("DARKRUN_MAX_UPLOAD_SECONDS", 20, "seconds")
TILES = Limit("DARKRUN_MAX_TILES", 256, "tiles")
BOXES = Limit("DARKRUN_MAX_BOXES", 250_000, "boxes")
DRAWN_BOXES = Limit("DARKRUN_MAX_DRAWN_BOXES", 2000, "boxes")
LIMITS = (UPLOAD_BYTES, UPLOAD_PIXELS, UPLOAD_SIDE, UPLOAD_SECONDS, TILES, BOXES, DRAWN_BOXES)

# All uploads under way may together hold as many bytes as this many of the largest.
LARGEST_UPLOADS_AT_ONCE = 8
# Below it nearly every anchor of every tile is a box, and joining those takes minutes.
LEAST_TILED_THRESHOLD = 0.01
