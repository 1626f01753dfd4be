"""Readers of users' mesh files."""
