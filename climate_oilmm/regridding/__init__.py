"""Sparse linear maps from a field's places to others, with the error that they add."""
