"""Chooses the cameras from which an asset is painted."""
