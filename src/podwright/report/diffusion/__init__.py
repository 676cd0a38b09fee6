"""The documents of diffusion models."""
