"""Continuous batching, event by event."""
