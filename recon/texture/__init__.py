"""Re-texturing: the mesh is frozen, and its base colour is fused from views."""
