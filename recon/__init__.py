"""The 3D side: assets, cameras, kernels, fields, meshes and losses. Never imports ComfyUI."""
