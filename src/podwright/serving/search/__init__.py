"""The layouts, limits and counts that serve some traffic."""
