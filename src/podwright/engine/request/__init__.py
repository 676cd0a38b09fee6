"""From the arguments of `train` to an order for its ranks."""
