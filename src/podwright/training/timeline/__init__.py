"""A step played pass by pass, for pictures and traces."""
