"""What a new mesh inherits from the asset that it replaces."""
