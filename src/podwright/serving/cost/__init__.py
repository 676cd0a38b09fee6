"""A replica's steps and memory, and what stops it from starting."""
