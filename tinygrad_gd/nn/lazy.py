"""Layers that take their input size from the first batch."""
