"""Light on a fixed mesh: its shadows, and the shading that views have painted in."""
