"""Measured serving runs: their tables, fits and scores."""
