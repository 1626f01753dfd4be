"""Every call into ComfyUI's internals."""
