"""Networks as values: layers, shapes and costs. Nothing here computes or imports NumPy."""
