"""The pretrained models that the pack knows of, and their download."""
