"""Generating images and clips with a diffusion model."""
