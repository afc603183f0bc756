"""Fused pieces of neural networks."""
