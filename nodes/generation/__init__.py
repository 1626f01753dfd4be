"""Nodes that start from pictures or text, or are guided by pictures."""
