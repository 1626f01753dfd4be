"""StableSSDNeRF (section 5 of the paper): a text-to-triplane diffusion model, and its training."""
