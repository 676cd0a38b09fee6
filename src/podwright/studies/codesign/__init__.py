"""A model's shape, searched together with its machine."""
