"""Mesh Deform: moves the user's own vertices until the mesh matches some views."""
