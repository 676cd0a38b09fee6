"""The work of a step, and its price in seconds and bytes."""
