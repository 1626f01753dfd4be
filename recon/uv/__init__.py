"""Unwrapping, texels and baking."""
