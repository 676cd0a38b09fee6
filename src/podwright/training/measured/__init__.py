"""Measured training runs: their tables, fits, scores and ranges."""
