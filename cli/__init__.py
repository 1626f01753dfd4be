"""The `mvedit` command. Diffusion jobs run the shipped workflows through a ComfyUI server."""
