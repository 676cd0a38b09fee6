"""Which layouts are valid, and the best of them."""
