"""`mvedit batch`."""
