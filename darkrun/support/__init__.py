"""What every part leans on: errors, limits, argument checks and the cache folder."""
