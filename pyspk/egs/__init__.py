"""Packing and reading chunks; samplers for batches, speaker groups and episodes."""
