"""The files that Darknet users hold. Bytes in, plain values out."""
