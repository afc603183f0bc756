"""Layers that only rearrange or pad."""
