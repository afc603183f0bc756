"""Helpers that know nothing of tensors, for every other part to use."""
