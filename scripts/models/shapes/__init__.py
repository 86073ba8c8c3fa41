"""The demo model shapes-xnor: its definition, the scenes that it learns from, and its training."""
