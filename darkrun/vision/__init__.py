"""From pixels to results: fitting, decoding, NMS, tiling and drawing."""
