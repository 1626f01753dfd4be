"""From a fit to a file, and pictures of assets."""
