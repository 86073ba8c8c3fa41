"""The one loop over many pictures."""
