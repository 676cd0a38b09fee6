"""The documents of `diagnose`."""
