"""Sliding windows, and what is built on them."""
