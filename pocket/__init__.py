"""A tiny diffusion model that needs no download: a demo and a test instrument."""
