"""Servers, stand-in models and generated objects, for tests and benchmarks."""
