"""Attention, recurrence and state spaces side by side."""
