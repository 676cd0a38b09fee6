"""Measured runs of diffusion models, and what is fitted to them."""
